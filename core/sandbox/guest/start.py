"""The first thing to run in a sandbox: reads the job, sets the limits and hands over to the job's role."""

import importlib
import json
import os
import random
import resource
import site
import sys

READY = b"\0ready\0"
"""Written before any model-written code runs. What ends a sandbox earlier is not that code's fault."""


def main() -> None:
    job = json.load(sys.stdin)
    role = importlib.import_module(f".{job['role']}", __package__)
    for name, cap in {**job["caps"], "NOFILE": 64, "CORE": 0}.items():
        kind = getattr(resource, f"RLIMIT_{name}")
        resource.setrlimit(kind, (cap, cap))
    random.seed(0)
    site.setquit()
    sys.argv = ["main.py"]
    os.write(1, READY)
    role.run(job)
    os._exit(0)
