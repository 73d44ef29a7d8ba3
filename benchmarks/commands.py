"""Times every command and the library's calls, on a small input and on one a hundred times larger.

    python benchmarks/commands.py [NAME ...] [--sizes small large] [--folder DIR]

The small input is 2 tasks with 2 rollouts of 4 steps, 8 traces of 40 steps, and for `System` a run of 2
steps. The model is a scripted server with no latency. Its prompts are 1.5 kB and its replies about 0.6 kB.
Recipes have the default injections, searches and judges.

Each figure is of a whole process, with its imports. CPU is that of all its processes, without the server.
`train` and `diagnose` need the tracer extra, and use a tiny encoder. It runs on Linux only. A whole run
takes about seven minutes on two busy cores, of which those two take one and a half.
"""

import argparse
import compileall
import json
import os
import random
import re
import select
import shlex
import socket
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import psutil
from simulated_server import SLOTS, reply_to, serve, simulated_server

import misstep

HERE = Path(__file__).resolve().parent
SIZES = {"small": 1, "large": 100}
TASKS, STEPS, TRACES, LIBRARY_STEPS = 2, 4, 8, 2
SLIP, TICK = 0.4, 0.05
WORDS = re.findall(r"[a-z]+", " ".join(topics.values()))


@dataclass(frozen=True)
class Case:
    command: str
    """The arguments of `misstep`, or `call` and a function of `library_calls.py`."""
    needs: str | None = "build"


CASES = {
    "init": Case("init project", None),
    "plan": Case("plan recipe.yaml", None),
    "build": Case("build recipe.yaml", None),
    "rebuild": Case("build recipe.yaml"),
    "misstep.build": Case("call build"),
    "status": Case("status recipe.yaml"),
    "ui": Case("ui --port {port}"),
    "validate": Case("validate out"),
    "verify": Case("verify out --recipe recipe.yaml --sample {scale} --runs 10 --seed 0 --min-share 0"),
    "report": Case("report out"),
    "patterns": Case("patterns out"),
    "retest": Case("retest out --recipe changed.yaml --fail-on never"),
    "query": Case("query out 'SELECT decisive_agent, count(*) FROM failures GROUP BY ALL'"),
    "publish": Case("publish out --url file://{folder}/published"),
    "export": Case("export out --format atif --out exported"),
    "judges": Case("diagnose out --recipe recipe.yaml --split all --out predictions.jsonl"),
    "score": Case("score out predictions.jsonl --split all", "judges"),
    "train": Case("train out --config ranker.yaml --out tracer"),
    "diagnose": Case("diagnose out --tracer tracer --split all --out traced.jsonl", "train"),
    "Release.open": Case("call open_release"),
    "rows": Case("call read_rows"),
    "backfill": Case("backfill wider.yaml"),
    "compare": Case("compare {first_release} out", "backfill"),
    "clean": Case("clean wider.yaml", "backfill"),
    "import": Case("import traces.json --out imported", None),
    "read_traces": Case("call read_traces", None),
    "System.run": Case("call run", None),
    "Run.save": Case("call save_failure", None),
    "System.replay": Case("call replay", "Run.save"),
    "System.explain": Case("call explain", "Run.save"),
}
TITLES = {
    "rebuild": "`build`, with nothing to do",
    "misstep.build": "`misstep.build`, with nothing to do",
    "ui": "`ui`, to its first page",
    "judges": "`diagnose`, by judges",
    "rows": "`Release.connect`, and every run",
    "backfill": "`backfill`, of half as many tasks",
    "Run.save": "`System.run` to a failure, and `Run.save`",
    "System.replay": "`System.replay`, 8 times",
}


def prose(rng: random.Random, words: int) -> str:
    start = rng.randrange(len(WORDS) - words)
    return " ".join(WORDS[start : start + words])


def answer_to(task: int) -> int:
    return 42 + 13 * task


def script(body: dict[str, Any], rng: random.Random) -> str:
    """Agents pass an answer on, and may spoil it at the step that the task names."""
    if "response_format" in body:
        return reply_to(body, rng)
    view = "\n".join(message["content"] for message in body["messages"])
    step = re.search(r"This is step (\d+)\.", view)
    answers = re.findall(r"Answer: (\S+)", view)
    slips = step and f"hard at {step[1]}." in view and rng.random() < SLIP
    task = re.search(r"Task (\d+)", view)
    if not task:
        return prose(rng, 100)
    answer = answer_to(int(task[1]))
    if slips or answers[-1:] not in ([], [str(answer)]):
        answer += 7
    return f"{prose(rng, rng.randrange(50, 150))}. Answer: {answer}"


def write_inputs(folder: Path, url: str, scale: int) -> None:
    from large_import import run_of

    rng = random.Random(0)

    def domain(name: str, tasks: int, added: str = "") -> dict[str, Any]:
        rows = [
            {"question": f"Task {n} of {name} is hard at {n % STEPS}. {text}", "answer": answer_to(n)}
            for n, text in enumerate(prose(random.Random(n), 60) for n in range(tasks))
        ]
        (folder / f"{name}.json").write_text(json.dumps(rows))
        agents = [{"name": f"a{n}", "prompt": prompt + added} for n, prompt in enumerate(prompts)]
        return {"tasks": {"path": f"{name}.json"}, "team": {"agents": agents}, "rollouts": 2}

    prompts = [f"This is step {n}. {prose(rng, 250)}" for n in range(STEPS)]
    model = {"engine": "endpoint", "url": url, "model": "sim", "concurrency": SLOTS}
    recipes = {
        "recipe": {"one": domain("one", TASKS * scale)},
        "changed": {"one": domain("one", TASKS * scale, " Take care.")},
        "wider": {"one": domain("one", TASKS * scale), "two": domain("two", TASKS * scale // 2)},
    }
    for name, domains in recipes.items():
        recipe = {"name": "benchmark", "models": {"m": model}, "domains": domains}
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))
    (folder / "traces.json").write_text(json.dumps([run_of(n) for n in range(TRACES * scale)]))


def write_ranker(folder: Path) -> None:
    sys.path.append(str(HERE.parent / "tests"))
    from support.tiny_tracer import tiny_encoder

    tiny_encoder(folder / "encoder")
    (folder / "ranker.yaml").write_text(json.dumps({"kind": "ranker", "model": str(folder / "encoder")}))


def timed(command: list[str], folder: Path, ready: Callable[[], bool]) -> tuple[float, float]:
    """Wall and CPU seconds, until it ends or is `ready`. Ray's workers are in no parent's own count."""
    cpu: dict[int, float] = {}
    began, log = time.monotonic(), folder / "log"
    with log.open("w") as output, psutil.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
        handle, ended, served = os.pidfd_open(process.pid), False, False
        while not (ended or served):
            ended, served = bool(select.select([handle], [], [], TICK)[0]), ready()
            seconds = time.monotonic() - began
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    cpu[member.pid] = sum(member.cpu_times()[:2])
        os.close(handle)
        if served:
            stop(process)
    if process.returncode and not served:
        raise RuntimeError(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
    return seconds, sum(cpu.values())


def stop(process: psutil.Process) -> None:
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            member.kill()


def has_page(port: int) -> bool:
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/"):
            return True
    except OSError:
        return False


def run_case(name: str, folder: Path, url: str, scale: int) -> tuple[float, float]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    first_release = min(folder.glob("out/releases/v*"), default=None)
    values = {"port": port, "folder": folder, "scale": scale, "first_release": first_release}
    words = [word.format(**values) for word in shlex.split(CASES[name].command)]
    command = [str(Path(sys.executable).with_name("misstep")), *words]
    if words[0] == "call":
        command = [sys.executable, str(HERE / "library_calls.py"), words[1], url, str(LIBRARY_STEPS * scale)]
    if name == "train":
        write_ranker(folder)
    return timed(command, folder, lambda: name == "ui" and has_page(port))


def with_needs(names: list[str]) -> list[str]:
    wanted = set(names)
    for name, case in reversed(CASES.items()):
        if name in wanted and case.needs:
            wanted.add(case.needs)
    return [name for name in CASES if name in wanted]


def run_size(names: list[str], folder: Path, url: str, scale: int) -> dict[str, str]:
    """The two cells of each case. A command that fails has none, and its error is printed."""
    folder.mkdir(parents=True)
    write_inputs(folder, url, scale)
    cells = {}
    for name in with_needs(names):
        try:
            wall, cpu = run_case(name, folder, url, scale)
            cells[name] = f"{wall:.1f} | {cpu:.1f}"
        except RuntimeError as error:
            cells[name] = "failed | "
            print(error, file=sys.stderr)
        print(f"{folder.name} {name}: {cells[name]}", file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--folder", type=Path, help="a new folder, in which the inputs and outputs are kept")
    given = parser.parse_args()
    if unknown := set(given.names) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    names = given.names or list(CASES)
    if not find_spec("torch"):
        names = [name for name in names if name not in ("train", "diagnose")]
    compileall.compile_dir(Path(misstep.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as scratch, simulated_server(0, __file__) as url:
        root = (given.folder or Path(scratch)).resolve()
        columns = [run_size(names, root / size, url, SIZES[size]) for size in given.sizes]
    print("| Seconds |" + "".join(f" {size}: wall | CPU |" for size in given.sizes))
    print("|---|" + "--:|--:|" * len(columns))
    for name in names:
        print(f"| {TITLES.get(name, f'`{name}`')} | {' | '.join(cells[name] for cells in columns)} |")


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].isdigit():
        serve(script)
    else:
        main()
