"""Stands in for `vllm serve`: it records how it was started, and serves the scripted model."""

import json
import os
import sys
import time
from pathlib import Path

from support import sums
from support.server import ScriptedServer


def install(folder):
    """Returns the environment in which `vllm` is this program."""
    program = folder / "vllm"
    lines = [f"#!{sys.executable}", "import sys", f"sys.path.insert(0, {str(Path(__file__).parents[1])!r})"]
    program.write_text("\n".join([*lines, "from support.fake_vllm import main", "main()"]))
    program.chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def starts(folder):
    return [json.loads(path.read_text()) for path in folder.glob("started-*.json")]


def main():
    arguments = sys.argv[1:]
    if "--crash" in arguments:
        sys.exit("ValueError: No available memory for the cache blocks.")
    record = Path(sys.argv[0]).with_name(f"started-{os.getpid()}.json")
    with ScriptedServer(sums.script, key=os.environ["VLLM_API_KEY"], port=int(arguments[-1])) as server:
        while True:
            facts = {"pid": os.getpid(), "arguments": arguments, "requests": len(server.requests)}
            facts["gpus"] = os.environ.get("CUDA_VISIBLE_DEVICES")
            record.with_suffix(".tmp").write_text(
                json.dumps(facts | {"stats": os.environ["VLLM_NO_USAGE_STATS"]})
            )
            record.with_suffix(".tmp").replace(record)
            time.sleep(0.1)
