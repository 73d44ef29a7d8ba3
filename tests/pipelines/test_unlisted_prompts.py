import pytest

from misstep.execution.build import Build
from misstep.pipelines.projects import load_project
from misstep.pipelines.runner import Runner
from misstep.records.errors import InputError
from misstep.storage import cleaning, unlisted_prompts
from support.cli import write_recipe
from support.releases import NO_SERVER, scripted_release

DOMAIN = {"team": "math", "grader": "prompted_grader:grade"}
GRADER = """
from pathlib import Path

def grade(task, reply):
    return Path(__file__).with_name("prompt.txt").read_text() == "strict" and task.answer in reply
"""


def test_a_build_stops_at_a_changed_prompt_file_until_it_is_listed_put_back_or_redone(tmp_path):
    def check(**domain):
        recipe = write_recipe(tmp_path, NO_SERVER, 2, domain=DOMAIN | domain)
        build = Build(load_project(recipe), out)
        unlisted_prompts.check(build.store, out)
        return build

    out, prompt = tmp_path / "out", tmp_path / "prompt.txt"
    (tmp_path / "prompted_grader.py").write_text(GRADER)
    prompt.write_text("strict")
    scripted_release(tmp_path, 2, domain=DOMAIN)
    build = check()
    prompt.write_text("lenient")
    with pytest.raises(InputError, match=r"prompt\.txt, which has changed"), build:
        Runner(build).build()
    assert check(depends_on=["prompt.txt"]).store.out_of_date()
    prompt.write_text("strict")
    assert not check().store.out_of_date()
    prompt.write_text("lenient")
    cleaning.forget(build.store, "sums")
    assert check().store.out_of_date()
