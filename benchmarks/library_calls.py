"""The library's calls, as `commands.py` times them: `python library_calls.py NAME URL STEPS`."""

import json
import sys
import urllib.request
from pathlib import Path

import misstep

URL, STEPS = sys.argv[2], int(sys.argv[3])


def agents(task: "misstep.TaskView", base_url: str) -> str:
    """Four agents take turns. Each sees the task and the step before its own."""
    said = "Nothing yet. Answer: 42"
    for step in range(STEPS):
        prompt = f"{task.question}\nThis is step {step}.\n{said}"
        body = json.dumps({"model": "any", "messages": [{"role": "user", "content": prompt}]})
        url = f"{base_url}/agents/a{step % 4}/chat/completions"
        request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as response:
            said = json.load(response)["choices"][0]["message"]["content"]
    return said.rpartition("Answer: ")[2]


def system() -> "misstep.System":
    model = {"url": URL, "model": "sim"}
    return misstep.System(agents, model=model, grader="numeric", tools="live", max_steps=2 * STEPS)


def run() -> None:
    assert system().run(misstep.Task("t", "Task 0 is easy.", "42")).outcome == "success"


def save_failure() -> None:
    task = misstep.Task("t", f"Task 0 is hard at {STEPS * 3 // 4}.", "42")
    runs = map(system().run, [task] * 100)
    next(run for run in runs if run.outcome == "failure").save("failed.json")


def replay() -> None:
    assert len(system().replay(misstep.Run.load("failed.json"), step=STEPS // 2, times=8)) == 8


def explain() -> None:
    found = system().explain(misstep.Run.load("failed.json"))
    assert found.decisive_step == STEPS * 3 // 4, found


def build() -> None:
    misstep.build("recipe.yaml", "out")


def open_release() -> None:
    assert misstep.Release.open("out").manifest.counts["failures"]


def read_rows() -> None:
    connection = misstep.Release.open("out").connect()
    for config in ("failures", "successes", "unresolved"):
        connection.sql(f"FROM {config}").fetchall()


def read_traces() -> None:
    from misstep import traces

    assert all(isinstance(each, traces.Trace) for each in traces.read_traces([Path("traces.json")]))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
