"""Calling the wrong tool, or the right one wrongly."""

import re

from misstep.injectors.text import found_in, is_code, quoted, spliced
from misstep.labelling.inject.fault import Edit, Site, fault
from misstep.models.text_tools import find_call

_OPERANDS = re.compile(r"(\d+(?:\.\d+)?)( ?[-/] ?)(\d+(?:\.\d+)?)")
_VALUE = re.compile(r'(?<=:)\s*"?([^"{}\[\],\\]+)')
_IDENTIFIER = re.compile(r"[A-Za-z#_-]*\d[\w-]*")


@fault("wrong_tool", kinds=["tool_call"])
def wrong_tool(site: Site) -> Edit | None:
    """A tool call by an agent that has other tools: one of those gets the same arguments."""
    found = find_call(site.step.content, site.tools)
    others = [name for name in site.tools if found and name != found[0][1]]
    if not (found and others):
        return None
    new = site.rng.choice(others)
    return Edit(spliced(found[0], new, 1), f"It calls {new} where {found[0][1]} is needed.")


@fault("wrong_arguments", kinds=["tool_call"])
def wrong_argument(site: Site) -> Edit | None:
    """A tool call: operands change places, an id becomes another that was seen, or a query loses words."""
    content = site.step.content
    found = find_call(content, site.tools)
    if is_code(site) or not found:
        return None
    start, end = found[0].end(), found[1]
    values = [(start, end)]
    if content[start:end].lstrip().startswith("{"):
        values = [match.span(1) for match in _VALUE.finditer(content, start, end)]
    edits = []
    for begin, stop in values:
        new = _other_value(content[begin:stop], site)
        if new and new != content[begin:stop]:
            reason = f"It passes {quoted(new)} where {quoted(content[begin:stop])} is right."
            edits.append(Edit(content[:begin] + new + content[stop:], reason))
    return site.rng.choice(edits) if edits else None


def _other_value(value: str, site: Site) -> str | None:
    if _IDENTIFIER.fullmatch(value):
        texts = [site.question, *(step.content for step in site.earlier)]
        seen = set[str]().union(*(found_in(_IDENTIFIER, text) for text in texts))
        shape = re.sub(r"\d", "0", value)
        alike = sorted({other for other in seen if other != value and re.sub(r"\d", "0", other) == shape})
        return site.rng.choice(alike) if alike else None
    operands = _OPERANDS.search(value)
    if operands:
        return spliced(operands, operands[3] + operands[2] + operands[1])
    words = value.split()
    if len(words) > 2 and re.fullmatch(r"[\w\s'.?]+", value) and not any(map(str.isdigit, words)):
        return " ".join(words[len(words) // 2 + 1 :])
    return None
