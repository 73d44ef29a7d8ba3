"""The manual's links resolve, its reference is current, and the README's example runs."""

import random
import re
import runpy
from pathlib import Path

import pytest

from misstep.recipe.base import Section
from support.server import MODEL, ScriptedServer

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/README.md")])
PAGES += sorted(ROOT.glob("examples/*/README.md"))
REFERENCE = runpy.run_path(str(ROOT / "docs" / "recipe_reference.py"))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / (path or page.name)
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_pages_that_the_code_names_exist():
    files = [file for folder in ("core", "pipelines") for file in (ROOT / folder).rglob("*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_files_in_the_architecture_page_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", prose(ROOT / "docs" / "architecture.md"))
    assert named and [file for file in named if not (ROOT / "core" / file).exists()] == []


def test_the_recipe_reference_is_current():
    assert REFERENCE["PAGE"].read_text(encoding="utf-8") == REFERENCE["page"](), "Run `make docs`."


class HalfDescribed(Section):
    told: int = 1
    """It has a description."""
    untold: int = 2


def test_a_key_without_a_description_is_refused():
    with pytest.raises(ValueError, match=r"a docstring: untold$"):
        REFERENCE["entries"](HalfDescribed)


def counts_apples(body):
    prompt = body["messages"][-1]["content"]
    if "3 bags" in prompt:
        return random.Random(body["seed"]).choice(["Tom has 15 apples.", "Tom has 10 apples."])
    return re.search(r"\d+", prompt)[0]


def test_the_readme_explains_a_failure_and_tries_another_reply(capsys):
    code = "".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8")))
    with ScriptedServer(counts_apples) as server:
        model = {"url": server.url, "model": MODEL}
        exec(code.replace("model={}", f"model={model}, seed=1"), {})
    printed = capsys.readouterr().out
    assert "> 0 solver: Tom has 10 apples." in printed
    assert "Step 0 fixed: Tom has 15 apples." in printed
    assert printed.endswith(f"{['success'] * 8}\n")
