"""Runs that are kept as a folder: a Harbor trial, or OpenHands' file for each event."""

from pathlib import Path
from typing import Any

from misstep.traces.documents import Item, whole_file
from misstep.traces.formats import harbor, openhands
from misstep.traces.records import BadRecord
from misstep.traces.values import dig

_MOST_CONTINUATIONS = 1000


def is_trial(folder: Path) -> bool:
    """A trial that was stopped has no result.json."""
    has_result = (folder / "result.json").is_file()
    return (folder / "agent").is_dir() and (has_result or (folder / "verifier").is_dir())


def is_run(folder: Path) -> bool:
    return is_trial(folder) or ((folder / "base_state.json").is_file() and (folder / "events").is_dir())


def run_in(folder: Path) -> Item:
    try:
        if is_trial(folder):
            return Item("the trial", _trial(folder))
        events = [whole_file(path) for path in sorted(folder.glob("events/*.json"))]
        return Item("the events", openhands.record_of(folder.name, events))
    except (BadRecord, OSError) as error:
        return Item("the folder", None, str(error))


def _trial(folder: Path) -> dict[str, Any]:
    parts = _trajectories(folder / "agent")
    result = whole_file(folder / "result.json") if (folder / "result.json").exists() else {}
    rewards = dig(result, "verifier_result", "rewards")
    rewards = rewards or _written_rewards(folder / "verifier", otherwise=rewards)
    task = dig(result, "task_name") or folder.name.rpartition("__")[0] or folder.name
    return harbor.record_of(task, parts, rewards, dig(result, "exception_info", "exception_type"))


def _trajectories(agent: Path) -> list[Any]:
    """The trajectory and its continuations. The folder's other files repeat the same run."""
    paths = [
        path for path in (agent / "trajectory.json", *sorted(agent.glob("*.traj*.json"))) if path.is_file()
    ]
    if not paths:
        raise BadRecord("it is a Harbor trial with no agent/trajectory.json")
    parts = [whole_file(paths[0])]
    while (name := dig(parts[-1], "continued_trajectory_ref")) and len(parts) < _MOST_CONTINUATIONS:
        parts.append(whole_file(agent / Path(str(name)).name))
    return parts


def _written_rewards(verifier: Path, otherwise: Any) -> Any:
    if (verifier / "reward.txt").exists():
        return {"reward": (verifier / "reward.txt").read_text("utf-8-sig", "replace")}
    if (verifier / "reward.json").exists():
        return whole_file(verifier / "reward.json")
    return otherwise
