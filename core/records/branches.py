"""A branch: the steps of one replay, without the prefix that it shares with its failed run."""

import hashlib

from misstep.records.compression import to_bytes
from misstep.records.runs import steps_of
from misstep.records.tape import Tape


def pack_branch(tape: Tape, forked: Tape, step: int) -> bytes:
    """The steps of `tape`, which replayed `forked` from `step`, as compressed JSON.

    The failed run's steps before the first of these complete it. A fork by the clock draws the calls that
    overlapped the forked one anew, so its branch begins at the first of those.
    """
    began = forked[step].began
    start = 0
    for own, taped in zip(tape, forked[:step], strict=False):
        if own.agent != taped.agent or (taped.ended > began and own.action != taped.action):
            break
        start += 1
    return to_bytes(steps_of(tape, start))


def branch_name(scope: str, episode: str, branch: bytes) -> str:
    """An episode that is played again gets another name, so a name never stands for other steps."""
    return hashlib.blake2b(f"{scope}/{episode}/".encode() + branch, digest_size=16).hexdigest()
