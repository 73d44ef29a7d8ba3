"""Doing things at the wrong time. Each fault reuses another step by the same agent, so it is in its voice."""

import re
from collections.abc import Sequence

from misstep.injectors.text import NUMBER, spliced
from misstep.labelling.inject.fault import Edit, Site, fault
from misstep.records import Step

_CHECK = re.compile(r"^\W*\w*(?:check|verify|test|valid|get|find|look|list|read|run)\w*\(", re.I | re.M)


def _own(site: Site, among: Sequence[Step]) -> list[Step]:
    return [step for step in among if step.agent == site.step.agent and step.content != site.step.content]


@fault("repetition")
def repeated_action(site: Site) -> Edit | None:
    """Any later step of an agent, short of its last: it does its previous step again."""
    earlier = _own(site, site.earlier)
    if not (earlier and site.later):
        return None
    return Edit(earlier[-1].content, f"It repeats step {earlier[-1].index} instead of moving on.")


@fault("failure_to_stop", kinds=["message"])
def keeps_going(site: Site) -> Edit | None:
    """The run's last step, by an agent that spoke before: it goes back to work instead of finishing."""
    earlier = _own(site, site.earlier)
    if site.later or not earlier:
        return None
    return Edit(
        site.rng.choice(earlier).content, "The work was done, yet it carries on instead of answering."
    )


@fault("early_stop")
def early_stop(site: Site) -> Edit | None:
    """An earlier step of the agent that ends the run: it closes now, with the figure so far."""
    final = site.steps[-1]
    if not site.later or final.agent != site.step.agent or final.kind != "message":
        return None
    content = final.content
    so_far = NUMBER.findall(site.earlier[-1].content if site.earlier else site.question)
    figures = list(NUMBER.finditer(content))
    if figures and so_far and figures[-1][0] not in site.question:
        content = spliced(figures[-1], so_far[-1])
    return Edit(content, "It closes the task before the work is done.")


@fault("skipped_check", kinds=["tool_call"])
def skipped_check(site: Site) -> Edit | None:
    """A call that looks something up or tests it: the agent goes straight to its next step."""
    later = _own(site, site.later)
    check = _CHECK.search(site.step.content)
    if not (later and check):
        return None
    return Edit(later[0].content, f"It goes ahead without calling {check[0].strip(' `(')} first.")
