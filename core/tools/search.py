"""Search and read the paragraphs in a task's context. These are sync, so they run in a thread."""

import logging
import re
from collections.abc import Sequence
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError

from misstep.records import TaskView
from misstep.records.errors import RunError
from misstep.tools.functions import tool_of

_HITS = 3
_SENTENCE_LENGTH = 300
_PAGE_LENGTH = 4000
# Not after an initial or a short title, as in "John F. Kennedy" and "Dr. No".
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][rst]\.)\s+(?=[A-Z\"(])")


class _Paragraph(BaseModel, coerce_numbers_to_str=True):
    title: str
    text: str


class _Context(BaseModel):
    paragraphs: list[_Paragraph]


def search(query: str, task: TaskView) -> str:
    """Search the documents. Gives the best titles, each with its most relevant sentence."""
    if not query.strip():
        raise ValueError("give some words to search for.")
    paragraphs = _paragraphs(task)
    lines = []
    for position in _ranked(query, [f"{page.title}. {page.text}" for page in paragraphs])[:_HITS]:
        page = paragraphs[position]
        sentences = _SENTENCE_END.split(" ".join(page.text.split()))
        best = next(iter(_ranked(query, sentences)), 0)
        lines.append(f"{page.title}: {_cut(sentences[best], _SENTENCE_LENGTH)}")
    return "\n".join(lines) or "No document matches. Try other words."


def read(title: str, task: TaskView) -> str:
    """Read the document with this title."""
    pages: dict[str, list[_Paragraph]] = {}
    for page in _paragraphs(task):
        pages.setdefault(_key(page.title), []).append(page)
    found = pages.get(_key(title))
    if found:
        found = [page for page in found if page.title == title] or found
        return _cut("\n".join(page.text.strip() for page in found), _PAGE_LENGTH)
    near = get_close_matches(_key(title)[:200], pages, n=1, cutoff=0.5)
    fix = f"Did you mean {pages[near[0]][0].title!r}?" if near else "Use search to find titles."
    raise ValueError(f"no document has the title {_cut(title, 80)!r}. {fix}")


def _paragraphs(task: TaskView) -> list[_Paragraph]:
    try:
        return _Context.model_validate(task.context).paragraphs
    except ValidationError as error:
        raise RunError("tool", f"task {task.id!r} has no `paragraphs`, a list of {{title, text}}") from error


def _ranked(query: str, texts: Sequence[str]) -> list[int]:
    """Positions of the texts that match, best first. Ties keep the texts' order."""
    import bm25s

    # bm25s sets its own logger to DEBUG.
    logging.getLogger("bm25s").setLevel(logging.WARNING)
    words, *corpus = bm25s.tokenize([query, *texts], return_ids=False, show_progress=False)
    if not words or not any(corpus):
        return []
    index = bm25s.BM25()
    index.index(corpus, show_progress=False)
    scores = index.get_scores(words)
    return sorted((at for at in range(len(texts)) if scores[at] > 0), key=lambda at: -scores[at])


def _key(title: str) -> str:
    return " ".join(title.casefold().split()).strip("\"' ")


def _cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return text[:length].rsplit(" ", 1)[0] + " ..."


SEARCH = tool_of(search)
READ = tool_of(read)
