"""Finds keys by their shape, with gitleaks' rules. They come in secretscreen, whose code is not run."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import re2

Span = tuple[int, int]

# gitleaks knows only some lengths of these keys, and not the `sk-` of other model providers and proxies.
KEY_PATTERN = (
    r"\b(?:sk-[A-Za-z0-9_-]{20,}|hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_[A-Za-z0-9_]{30,}"
    r"|AKIA[0-9A-Z]{16}|AIza[A-Za-z0-9_-]{35}|xox[abprs]-[A-Za-z0-9-]{20,})"
)
COLOUR = r"(?:\x1b|\\+(?:u001[bB]|x1[bB]|033|e))\[[0-9;]*[A-Za-z]"
"""A terminal's colour code, as it is or escaped. Python and RE2 read the pattern alike."""

# These also match commit hashes, rows of ids, and the examples in a task's instructions.
_TOO_WIDE = {"sourcegraph-access-token", "facebook-access-token", "curl-auth-header", "curl-auth-user"}
# A rule with this in it takes any value that follows a word such as "key" or "twitter".
_ASSIGNMENT = "(?:=|>|"
# gitleaks wants white space or a quote after a key, and would miss one before a comma.
_ENDING = r"""(?:[\x60'"\s;]|\\[nr]|$)"""
_WORD_START = re.compile(
    rf"(?:^|\W|\\[nrt]|\\u[0-9a-fA-F]{{4}}|\\x[0-9a-fA-F]{{2}}|%(?:25)*[0-9a-fA-F]{{2}}|{COLOUR})\Z".encode()
)
_REST_OF_WORD = re.compile(rb"[A-Za-z0-9]*")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{40}")
_AROUND = 40


@dataclass(frozen=True)
class _Rule:
    """One entry of gitleaks' configuration."""

    entry: dict[str, Any]

    @cached_property
    def pattern(self) -> bytes:
        """Without its word boundaries, which `spans` checks in a way that knows of escapes."""
        return str(self.entry["regex"]).removesuffix(_ENDING).replace(r"\b", "").encode()

    @cached_property
    def _compiled(self) -> Any:
        return re2.compile(self.pattern, byte_options())

    def spans(self, data: bytes) -> Iterator[Span]:
        regex, at = self.entry["regex"], 0
        while match := self._compiled.search(data, at):
            group = int(match.re.groups == 1)
            start, end = match.span(group)
            if regex.removeprefix("(?i)").startswith(r"\b") and not _starts_word(data, start):
                at = match.start() + 1
                continue
            at = end
            rest = _REST_OF_WORD.match(data, end)
            assert rest
            if rest[0] and regex.endswith((_ENDING, r"\b")):
                continue
            if self._is_key(match[group]) and not _inside_base64(data, start, end):
                yield start, rest.end()

    def _is_key(self, found: bytes) -> bool:
        # Code that reads a key file names its first and last lines, with no key between them.
        if self.entry["id"] == "private-key" and not _BASE64.search(found):
            return False
        allowed = [regex for each in self.entry.get("allowlists", ()) for regex in each.get("regexes", ())]
        if any(re2.search(regex.encode(), found, byte_options()) for regex in allowed):
            return False
        return bool(_entropy(found) >= self.entry.get("entropy", 0))


def key_spans(data: bytes) -> Iterator[Span]:
    rules, all_at_once = _rules()
    for index in all_at_once.Match(data) or ():
        yield from rules[index].spans(data)


def may_hold_key(data: bytes) -> bool:
    """False only if no key is in the data, or in the strings that it holds as JSON."""
    return bool(_rules()[1].Match(data))


@cache
def secret_words() -> tuple[str, ...]:
    """Those that gitleaks takes for the name of a secret, such as "key" and "token"."""
    [generic] = (entry for entry in _gitleaks() if entry["id"] == "generic-api-key")
    return tuple(generic["keywords"])


def rules_version() -> str:
    return distribution("secretscreen").version


def byte_options() -> Any:
    """For RE2 to read any bytes, and to print nothing."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 64 * 2**20
    options.log_errors = False
    return options


def pattern_set(patterns: Iterable[bytes]) -> Any:
    """Its `Match` says which of the patterns are in some data, in one pass."""
    all_at_once = re2.Set.SearchSet(byte_options())
    for pattern in patterns:
        all_at_once.Add(pattern)
    all_at_once.Compile()
    return all_at_once


@cache
def _gitleaks() -> list[dict[str, Any]]:
    file = Path(str(distribution("secretscreen").locate_file("secretscreen/gitleaks.toml")))
    return list(tomllib.loads(file.read_text("utf-8"))["rules"])


@cache
def _rules() -> tuple[list[_Rule], Any]:
    rules = [_Rule({"id": "model-providers", "regex": KEY_PATTERN})]
    for entry in _gitleaks():
        if "path" not in entry and entry["id"] not in _TOO_WIDE and _ASSIGNMENT not in entry["regex"]:
            rules.append(_Rule(entry))
    return rules, pattern_set(rule.pattern for rule in rules)


def _starts_word(data: bytes, start: int) -> bool:
    return bool(_WORD_START.search(data[max(start - _AROUND, 0) : start]))


def _inside_base64(data: bytes, start: int, end: int) -> bool:
    """An encoded image is long enough to hold the shape of a key by chance."""
    if not re.fullmatch(rb"[A-Za-z0-9+/]+", data[start:end]):
        return False
    return bool(_BASE64.match(data, end) or _BASE64.fullmatch(data, max(start - _AROUND, 0), start))


def _entropy(found: bytes) -> float:
    shares = [count / len(found) for count in Counter(found).values()]
    return -sum(share * math.log2(share) for share in shares)
