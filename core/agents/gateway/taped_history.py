"""Puts the taped history in place of the one that a program made when it ran its prefix again."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from misstep.records import Message
from misstep.records.errors import RunError
from misstep.records.ids import digest

Messages = tuple[Message, ...]
# A shorter word, such as a count or a duration, recurs by chance.
_WORD = re.compile(r"\w{6,}")


class TapedHistory:
    """One for all of a program's agents, since one of them may be shown the history of another."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, ...], Messages] = {}
        """For each conversation: the contents of its latest request, and what was sent in its place."""
        self._sent: dict[tuple[str, str], dict[int, Message]] = defaultdict(dict)
        """What was sent for a message: by the reply before it and its content, and then by its position."""
        self._made: set[Message] = set()
        self._taped: set[Message] = set()

    def add(self, made: Messages, taped: Messages) -> None:
        """A request of the prefix, and the one on the tape that it stands for."""
        self._made.update(made)
        self._taped.update(taped)
        self._remember(made, taped)

    def continued(self, live: Messages) -> Messages:
        """What to send for a request after the prefix."""
        if not self._made:
            return live
        now = tuple(map(_content, live))
        known = max((made for made in self._latest if now[: len(made)] == made), key=len, default=())
        sent, reply = list(self._latest.get(known, ())), ""
        last_reply = max((at for at, m in enumerate(live) if m.role == "assistant"), default=len(live))
        for at, (content, message) in enumerate(zip(now, live, strict=True)):
            if message.role == "assistant":
                reply = content
            if at < len(known):
                continue
            if at >= last_reply and (known or (reply, reply) not in self._sent):
                sent.append(message)
            # The program has shortened or rewritten its history, or begun another.
            elif places := self._sent.get((reply, content)):
                sent.append(places.get(at, places[max(places)]))
            else:
                self._check(message)
                sent.append(message)
        self._remember(live, tuple(sent))
        return tuple(sent)

    def _remember(self, made: Messages, sent: Messages) -> None:
        now = tuple(map(_content, made))
        self._latest = {old: kept for old, kept in self._latest.items() if now[: len(old)] != old}
        self._latest[now] = sent
        theirs, ours = [*_turns(made)], [*_turns(sent)]
        for turn, other in zip(theirs, ours, strict=False):
            if len(turn) == len(other):
                reply = now[turn[0]] if made[turn[0]].role == "assistant" else ""
                for at, place in zip(turn, other, strict=True):
                    self._sent[reply, now[at]][at] = sent[place]

    def _check(self, rewritten: Message) -> None:
        """The model must not read what the prefix's commands gave this time: the files do not agree."""
        found = _words([rewritten]) & _words(self._made - self._taped)
        if found:
            found -= _words(self._taped)
        if found:
            raise RunError(
                "divergence",
                f"the program rewrote its history, and kept {min(found)[:80]!r}, which is not on the tape",
            )


def _turns(messages: Sequence[Message]) -> Iterator[list[int]]:
    """The positions of the opening messages, and then of each reply with what follows it."""
    replies, counts = 0, []
    for message in messages:
        replies += message.role == "assistant"
        counts.append(replies)
    return (list(turn) for _, turn in groupby(range(len(messages)), counts.__getitem__))


def _words(messages: Sequence[Message] | set[Message]) -> set[str]:
    # An escaped line break, as in JSON, ends a word too.
    return {word for message in messages for word in _WORD.findall(message.text.replace("\\n", " "))}


def _content(message: Message) -> str:
    """Without the provider's fields, since programs move their cache marks from request to request."""
    parts = [part for part in message.parts if part.kind != "reasoning"]
    return digest(message.role, [(part.kind, part.id, part.name, part.text) for part in parts])
