"""Graders decide whether a run succeeded. To add one, write a file beside the others and list it here."""

import pkgutil

from misstep.errors import InputError, suggest
from misstep.graders.base import Ask, Grade, Grader, Submission
from misstep.recipe.tasks import GraderSpec
from misstep.references import is_reference

__all__ = ["GRADERS", "Ask", "Grade", "Grader", "Submission", "make_grader"]

# Each is imported on first use, and is built from a GraderSpec.
GRADERS = {
    "numeric": "misstep.graders.numeric:NumericGrader",
    "math": "misstep.graders.symbolic:MathGrader",
    "exact": "misstep.graders.exact:ExactGrader",
    "choice": "misstep.graders.choice:ChoiceGrader",
    "f1": "misstep.graders.f1:F1Grader",
    "tests": "misstep.graders.tests:TestsGrader",
    "rubric": "misstep.graders.rubric:RubricGrader",
    "support": "misstep.graders.support:SupportGrader",
}
_OWN = "misstep.graders.own:OwnGrader"


def make_grader(spec: GraderSpec) -> Grader:
    if spec.name not in GRADERS and not is_reference(spec.name):
        raise InputError(
            f"There is no grader {spec.name!r}. {suggest(spec.name, GRADERS)} "
            "Name your own as module:function."
        )
    grader: Grader = pkgutil.resolve_name(GRADERS.get(spec.name, _OWN))(spec)
    return grader
