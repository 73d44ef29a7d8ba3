"""Names an agent that did not name itself."""

import re
from typing import Any

from misstep.ids import digest
from misstep.models.replies import text_of
from misstep.tape.matching import Matcher

_LINKS = r"(?:who|that|and|in|of|for|with|on|to|at)\b"
_ROLE = re.compile(rf"\byou are (?:an? |the )?([a-z][\w-]*(?: (?!{_LINKS})[a-z][\w-]*)?)", re.I)


def name_by_prompt(first: dict[str, Any], question: str, matcher: Matcher) -> str:
    """The same in every episode: the task's text, ids and timestamps do not count."""
    if first["role"] not in ("system", "developer"):
        return "assistant"
    prompt = matcher.masked(text_of(first.get("content")).replace(question, ""))
    role = _ROLE.search(prompt[:200])
    words = role[1] if role else " ".join(re.findall(r"[^\W\d]+", prompt[:200])[:2])
    return "-".join([*words.lower().split(), digest(prompt)[:4]])
