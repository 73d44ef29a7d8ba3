"""Runs that are kept as a folder: a Harbor trial, or OpenHands' file for each event."""

from contextlib import suppress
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
    """The other files under agent/ repeat the same run."""
    agent = folder / "agent"
    paths = [agent / "trajectory.json", *sorted(agent.glob("*.traj*.json"))]
    if not (path := next((each for each in paths if each.is_file()), None)):
        raise BadRecord("it is a Harbor trial with no agent/trajectory.json")
    parts = [whole_file(path)]
    while (name := dig(parts[-1], "continued_trajectory_ref")) and len(parts) < _MOST_CONTINUATIONS:
        parts.append(whole_file(agent / Path(str(name)).name))
    result = whole_file(folder / "result.json") if (folder / "result.json").exists() else {}
    rewards = dig(result, "verifier_result", "rewards")
    with suppress(FileNotFoundError):
        rewards = rewards or {
            "reward": (folder / "verifier" / "reward.txt").read_text("utf-8-sig", "replace")
        }
    if not rewards and (folder / "verifier" / "reward.json").exists():
        rewards = whole_file(folder / "verifier" / "reward.json")
    task = dig(result, "task_name") or folder.name.rpartition("__")[0] or folder.name
    return harbor.record_of(task, parts, rewards, dig(result, "exception_info", "exception_type"))
