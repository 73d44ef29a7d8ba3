"""JSON values of unknown quality."""

import json
import re
from typing import Any

from misstep.traces.records import BadRecord

Raw = dict[str, Any]
"""An object as a trace file has it."""
MAX_DEPTH = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


def clean(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot store."""
    if text.isascii():
        return text
    return _SURROGATE.sub("\ufffd", text)


def text_of(value: Any) -> str:
    """A string as it is, null as nothing, and anything else as JSON."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def parsed(value: Any) -> Any:
    """What a string of JSON holds. Any other value comes back as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def dig(value: Any, *keys: str) -> Any:
    """The value under nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first(record: Any, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    if isinstance(record, dict):
        for key in keys:
            if record.get(key) is not None:
                return record[key]
    return None


def listed(value: Any) -> list[Any]:
    """A list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def has(record: Any, *keys: str) -> bool:
    return isinstance(record, dict) and all(key in record for key in keys)


def objects(value: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRecord(f"`{name}` must be a list of objects")
    return value


def whole_number(value: Any, name: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,18}(\.0)?\s*", str(value)):
        raise BadRecord(f"`{name}` must be a whole number, not {text_of(value)[:40]!r}")
    return int(str(value).partition(".")[0])


def too_deep(value: Any, most: int = MAX_DEPTH) -> bool:
    level = [value]
    for _ in range(most + 1):
        groups = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        if not groups:
            return False
        level = [item for group in groups for item in group]
    return True
