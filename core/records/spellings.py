"""The ways in which a program may print a known secret."""

import base64
import json
from collections.abc import Iterator
from functools import lru_cache
from html.entities import codepoint2name
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from misstep.records.key_shapes import Span, byte_options, pattern_set

# Each layer of JSON doubles the backslashes before a character.
_ESCAPE = r"\\{1,15}"
_BACKSLASH = r"\\{16}|\\{8}|\\{4}|\\{2}"
_LINE_BREAK = r"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)?"
_BY_NAME = {
    "\n": rf"{_ESCAPE}n",
    "\r": rf"{_ESCAPE}r",
    "\t": rf"{_ESCAPE}t",
    "\b": rf"{_ESCAPE}b",
    "\f": rf"{_ESCAPE}f",
    " ": r"\+",
    "\\": _BACKSLASH,
    "'": r"""'\\+''|'\\*"'\\*"'|''|&apos;""",  # As a shell, SQL and XML quote it.
    '"': '""',
}
# A longer secret, such as a key file, is not looked for across line breaks or in base64.
_LONGEST_WRAPPED = 512


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def spelt_in(data: bytes, secrets: tuple[str, ...]) -> Iterator[tuple[str, Span]]:
    """Each place where one of the secrets stands, and which it is."""
    if not secrets:
        return
    for index in _any_of(secrets).Match(data) or ():
        for match in _any_spelling(secrets[index]).finditer(data):
            yield secrets[index], match.span()


@lru_cache(maxsize=16)
def _any_of(secrets: tuple[str, ...]) -> Any:
    return pattern_set(_any_spelling(secret).pattern for secret in secrets)


@lru_cache(maxsize=256)
def _any_spelling(secret: str) -> Any:
    """Matches the secret however its characters are escaped, when it is wrapped, and in base64."""
    if len(secret) > _LONGEST_WRAPPED:
        pattern = "".join(map(_any_escape, secret))
    else:
        forms = [secret, *_in_base64(secret)]
        pattern = "|".join(_LINE_BREAK.join(map(_any_escape, form)) for form in forms)
    return re2.compile(pattern.encode(), byte_options())


def usual_spellings(secret: str) -> set[str]:
    """As it is, in JSON, in Python's repr and in a URL, and each of those inside JSON."""
    data = as_bytes(secret)
    once = {secret, in_json(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    once |= {quote(data), quote_plus(data), quote(data, safe="")}
    return once | {in_json(each) for each in once} | {json.dumps(each)[1:-1] for each in once}


def in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _any_escape(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code, data = ord(character), as_bytes(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)*{byte:02x}" for byte in data),
        "".join(f"{_ESCAPE}u{unit}" for unit in units),
        "".join(f"{_ESCAPE}x{byte:02x}" for byte in data),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if code in codepoint2name:
        escapes.append(f"&{codepoint2name[code]};")
    forms = [f"(?i:{'|'.join(escapes)})"]
    if character in _BY_NAME:
        forms.append(_BY_NAME[character])
    literal = "".join(rf"\x{byte:02x}" for byte in data)
    if character != "\\":
        literal = f"(?:{_ESCAPE})?{literal}"
    return f"(?:{'|'.join(forms)}|{literal})"


def _in_base64(secret: str) -> Iterator[str]:
    """For each place in a group of three bytes, the characters that depend on the secret alone."""
    data = as_bytes(secret)
    for before, mixed in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(before) + data).decode()
        yield encoded[mixed : (before + len(data)) * 8 // 6]
