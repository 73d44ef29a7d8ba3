"""Mixing up people, places and things."""

import re

from misstep.injectors.text import found_in, is_code, matches, spliced
from misstep.labelling.inject.fault import Edit, Site, fault

# Capitalised words in the middle of a sentence, where capitals mean a name.
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")


@fault("wrong_entity")
def wrong_entity(site: Site) -> Edit | None:
    """A step that repeats a name from the task or a tool: another name from there takes its place."""
    if is_code(site):
        return None
    sources = [site.question, *(step.content for step in site.earlier if step.kind == "tool_result")]
    names = sorted(set[str]().union(*(found_in(_NAME, text) for text in sources)), key=lambda n: (-len(n), n))
    present = [name for name in names if name in site.step.content]
    if not present or len(names) < 2:
        return None
    used = matches(re.compile(rf"\b(?:{'|'.join(present)})\b"), site)
    if not used:
        return None
    match = site.rng.choice(used)
    others = [name for name in names if not set(name.split()) & set(match[0].split())]
    if not others:
        return None
    new = site.rng.choice(others)
    return Edit(spliced(match, new), f"It names {new} where {match[0]} is meant.")
