"""Faults that the agent's own model writes, for the modes that no rule can."""

from misstep.labelling.inject.fault import Instruct, Rewrite, Site, fault


def _others_spoke(site: Site) -> bool:
    return any(step.agent != site.step.agent for step in site.earlier)


@fault("left_role", by_model=True)
def leaves_role(site: Site) -> Instruct | None:
    """Any step of a team of two or more."""
    team = {step.agent for step in site.steps if step.kind in ("message", "tool_call")}
    if len(team) > 1:
        return Instruct("Skip your own job this time, and hastily do a colleague's.")
    return None


@fault("lost_context", by_model=True)
def forgets_history(site: Site) -> Instruct | None:
    """From the third step on."""
    text = "You have lost track of what was found so far. Carry on from a wrong recollection of it."
    return Instruct(text) if len(site.earlier) > 1 else None


@fault("restart", by_model=True)
def starts_over(site: Site) -> Instruct | None:
    """From the third step on."""
    if len(site.earlier) > 1:
        return Instruct("Throw the progress away and begin the task afresh.")
    return None


@fault("unfounded_assumption", by_model=True)
def assumes(site: Site) -> Instruct | None:
    """Any step but the last."""
    text = "Take for granted one detail that nobody gave you and that changes the result, and build on it."
    return Instruct(text) if site.later else None


@fault("derailment", by_model=True)
def derails(site: Site) -> Instruct:
    """Any step."""
    return Instruct("Work on a closely related question that has a different answer.")


@fault("ignored_input", by_model=True)
def ignores_input(site: Site) -> Instruct | None:
    """A step after another agent's or a tool's."""
    text = "Disregard what the others reported, and go with a different guess of your own."
    return Instruct(text) if _others_spoke(site) else None


@fault("reasoning_mismatch", by_model=True)
def contradicts_itself(site: Site) -> Rewrite | None:
    """A step of eight words or more."""
    text = "Keep the reasoning, but end with a conclusion or action that does not follow from it."
    if len(site.step.content.split()) >= 8:
        return Rewrite(text)
    return None


@fault("wrong_check", kinds=["message"], by_model=True)
def misjudges(site: Site) -> Rewrite | None:
    """A message after another agent's step or a tool's."""
    text = "Find fault with a result that is in fact right, and put a different one in its place."
    return Rewrite(text) if _others_spoke(site) else None
