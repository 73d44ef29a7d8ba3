"""Keeps keys and home folders out of what is released, logged or printed."""

import os
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from misstep.records.key_shapes import COLOUR, Span, key_spans, may_hold_key, secret_words
from misstep.records.marks import Marks
from misstep.records.spellings import as_bytes, as_text, in_json, spelt_in, usual_spellings

KEY = "[key]"
_HOMES = r"/(?:home|Users)/[A-Za-z0-9_][A-Za-z0-9_.-]*|[A-Z]:\\+Users\\+[A-Za-z0-9_][A-Za-z0-9_.-]*"
# A path starts here: not in the middle of a URL or of a longer path. "\n" is a line break inside JSON.
_PATH_START = rf"(^|\\[nt]|file://|{COLOUR}|[^A-Za-z0-9_./~-])"
_COLOUR = re.compile(COLOUR.encode())
# It begins with one fixed character, so it is many times quicker to look for.
_COLOUR_SIGN = re.compile(rb"\[(?:(?<=\x1b.)|(?<=1[bB].)|(?<=033.)|(?<=\\e.))")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# A shorter value, such as vLLM's customary "EMPTY", is a placeholder that may be an ordinary word.
SHORTEST, _LONG = 8, 16
_NO_MARKS = Marks()


def secret_variables(variables: Iterable[str | None] = ()) -> dict[str, list[str]]:
    """The secrets in the environment, by variable. Those in `variables` are keys, whatever their names."""
    named, found = set(variables), {}
    for name, padded in os.environ.items():
        value = padded.strip()
        passwords = {form for each in _URL_PASSWORD.findall(value) for form in (each, unquote(each))}
        secrets = [each for each in passwords if could_be_password(each)]
        if len(value) >= SHORTEST and (name in named or _named_as_secret(name, value)):
            secrets.append(value)
        if secrets:
            found[name] = secrets
    return found


def known_secrets(variables: Iterable[str | None] = ()) -> list[str]:
    return sorted({secret for secrets in secret_variables(variables).values() for secret in secrets})


def could_be_password(value: str) -> bool:
    """A short word or number, such as "postgres", would be hidden wherever else it stands."""
    return len(value) >= _LONG or (len(value) >= SHORTEST and _is_mixed(value))


def _named_as_secret(name: str, value: str) -> bool:
    # OPENAI_API_VERSION is no secret, and gitleaks lacks the short forms of "password".
    endings = tuple({*secret_words(), "pass", "passphrase", "pwd"} - {"api", "access"})
    words = re.findall("[a-z]+", name.lower())
    telling = [word.endswith(endings) or word.removesuffix("s") in ("key", "secret") for word in words]
    if not any(telling) or (value.startswith("/") and os.path.lexists(value)):
        return False
    if telling[-1]:
        return could_be_password(value)
    # SECRET_KEY_BASE is one, while TOKEN_URL and AUTH_MODE are settings.
    return len(value) >= _LONG and _is_mixed(value) and "://" not in value


def _is_mixed(value: str) -> bool:
    """Whether it has letters, and also a digit or a sign that names and paths do not have."""
    return bool(re.search(r"[^\W\d_]", value) and re.search(r"\d|[^\w ./-]", value))


def home_pattern() -> str:
    """Its first group is what precedes the path."""
    home = Path.home()
    own = rf"|{re.escape(str(home))}\b" if len(home.parts) > 1 else ""
    return f"{_PATH_START}(?:{_HOMES}{own})"


class Scrubber:
    """Hides `secrets`, the earlier secrets that `marks` stand for, and whatever has the shape of a key.

    `seen` is told each of the secrets that it meets, and how it was spelt there.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        marks: Marks = _NO_MARKS,
        seen: Callable[[str, bytes], None] = lambda secret, spelling: None,
    ) -> None:
        self._secrets, self._seen = tuple(secrets), seen
        self._marks = marks.without(as_bytes(x) for secret in self._secrets for x in usual_spellings(secret))
        self._homes = re.compile(home_pattern(), re.ASCII)
        self._home_signs = ("/home/", "Users", str(Path.home()))
        self._json_signs = [in_json(sign) for sign in self._home_signs]

    def __call__(self, text: str) -> str:
        text = self.without_keys(text)
        while any(map(text.__contains__, self._home_signs)):
            text, replaced = self._homes.subn(r"\1~", text)
            if not replaced:
                break
        return text

    def without_keys(self, text: str) -> str:
        if len(text) < SHORTEST:
            return text
        data = as_bytes(text)
        hidden = self._hide(data)
        return text if hidden == data else as_text(hidden)

    def may_span(self, pieces: Iterable[str]) -> bool:
        """Whether a secret may lie across two pieces of a text, which are cut at white space."""
        has_phrases = any(len(secret.split()) > 1 for secret in self._secrets)
        return has_phrases or bool(self._marks) or any("PRIVATE KEY" in piece for piece in pieces)

    def suspects(self, json_text: str) -> bool:
        """A quick look at JSON: false only if none of its strings needs scrubbing."""
        if any(sign in json_text for sign in self._json_signs):
            return True
        data = as_bytes(json_text)
        return any(may_hold_key(view) or any(self._secret_spans(view)) for view in _views(data))

    def finds_private(self, data: bytes) -> bool:
        """For a file, which cannot be scrubbed. Every workspace has a /root, which names no one."""
        home = Path.home()
        named = len(home.parts) > 2 and os.fsencode(home) in data
        return named or any(self._spans(view) for view in _views(data))

    def watch(self, data: bytes) -> None:
        """Only tells `seen` of the secrets in the data."""
        for view in _views(data):
            self._known_spans(view)

    def deep(self, value: Any) -> Any:
        """Scrub every string in a JSON-like value. A row repeats many of them."""
        return _with_strings_changed(value, cache(self.__call__))

    @contextmanager
    def hiding_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.hide_in(error)
            raise

    def hide_in(self, error: BaseException) -> None:
        """Rewrites the messages of an error and of its causes, before they are logged or printed."""
        waiting: list[BaseException | None] = [error]
        done = set()
        while waiting:
            each = waiting.pop()
            if each is None or id(each) in done:
                continue
            done.add(id(each))
            each.args = tuple(map(self._argument, each.args))
            for name, value in list(vars(each).items()):
                vars(each)[name] = self._argument(value)
            if isinstance(each, OSError) and each.filename:
                each.filename = self._argument(each.filename)
            waiting += [each.__cause__, each.__context__]
            if isinstance(each, BaseExceptionGroup):
                waiting += each.exceptions

    def _argument(self, value: object) -> object:
        if not isinstance(value, str | bytes | list | tuple | dict):
            return value
        text = str(value)
        hidden = self.without_keys(text)
        return value if hidden == text else hidden

    def _hide(self, data: bytes) -> bytes:
        spans = self._spans(data)
        if _COLOUR_SIGN.search(data):
            spans += self._coloured_spans(data)
        if not spans:
            return data
        parts, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                parts += [data[done:start], KEY.encode()]
            done = max(done, end)
        return b"".join([*parts, data[done:]])

    def _coloured_spans(self, data: bytes) -> Iterator[Span]:
        """`grep --color` puts its codes inside a key."""
        spans = self._spans(_COLOUR.sub(b"", data))
        if not spans:
            return
        # For each code: its place in the data without codes, and the bytes of the codes up to its end.
        places, removed = [0], [0]
        for code in _COLOUR.finditer(data):
            places.append(code.start() - removed[-1])
            removed.append(removed[-1] + len(code[0]))
        for start, end in spans:
            yield start + removed[bisect(places, start) - 1], end + removed[bisect(places, end - 1) - 1]

    def _spans(self, data: bytes) -> list[Span]:
        return [*self._secret_spans(data), *key_spans(data)]

    def _secret_spans(self, data: bytes) -> list[Span]:
        return [*self._known_spans(data), *self._marks.spans(data)]

    def _known_spans(self, data: bytes) -> list[Span]:
        spans = []
        for secret, (start, end) in spelt_in(data, self._secrets):
            self._seen(secret, data[start:end])
            spans.append((start, end))
        return spans


def _with_strings_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _with_strings_changed(item, change) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_strings_changed(item, change) for item in value]
    return value


def _views(data: bytes) -> Iterator[bytes]:
    yield data
    if _COLOUR_SIGN.search(data):
        yield _COLOUR.sub(b"", data)
