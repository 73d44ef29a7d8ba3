import asyncio
import sys

import pytest

from misstep.records import Task
from misstep.records.errors import InputError, RunError
from misstep.tools import ToolContext, make_tools

TASK = Task("t1", "How warm is it?", "gold", '{"city": "Tarn"}', '{"tests": "hidden"}')
MODULE = '''
from __future__ import annotations
import threading
from typing import Literal

def forecast(days: int, unit: Literal["C", "F"] = "C"):
    """Look up the weather.

    Args:
        days: How far ahead.
    """
    if days > 7:
        raise ValueError("at most 7 days.")
    return {"days": days, "unit": unit, "sky": {"sun", "rain", "fog"}}

async def note(schema, state):
    state.setdefault("notes", []).append(schema)

def look(task): return f"{task} {task!r}"
def in_main_thread(): return threading.current_thread() is threading.main_thread()
def broken(): return {}["key"]
def opaque(): return object()
def calculator(expression: str): return "0"
def loose(*words): pass
def odd(lock: threading.Thread): pass
'''


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    (tmp_path / "own_tools.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_tools", None)


def tool(name):
    return make_tools([f"own_tools:{name}"])[0]


def call(name, tool_context=None, **arguments):
    return asyncio.run(tool(name).run(tool_context or ToolContext(TASK), arguments))


def test_schema_comes_from_the_signature_and_docstring():
    forecast = tool("forecast")
    assert (forecast.name, forecast.description, forecast.uses_state) == (
        "forecast",
        "Look up the weather.",
        False,
    )
    assert forecast.parameters == {
        "type": "object",
        "properties": {
            "days": {"type": "integer", "description": "How far ahead."},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
        },
        "required": ["days"],
        "additionalProperties": False,
    }


def test_results_and_mistakes():
    assert call("forecast", days="2") == '{"days":2,"unit":"C","sky":["fog","rain","sun"]}'
    assert call("forecast", days=9) == "Error: at most 7 days."
    assert call("forecast", days=1, unit="K") == (
        "Error: unit: Input should be 'C' or 'F'. Call forecast(days, unit)."
    )
    assert call("in_main_thread") == "false"


def test_state_is_the_episodes_and_not_the_models():
    tool_context = ToolContext(TASK)
    assert [call("note", tool_context, schema=text) for text in "ab"] == ["Done.", "Done."]
    assert call("note", tool_context, schema="c", state={}).startswith("Error: state: Extra inputs")
    assert tool_context.state == {"notes": ["a", "b"]}
    assert tool("note").uses_state


def test_task_hides_the_answer():
    assert call("look") == (
        "How warm is it? TaskView(id='t1', question='How warm is it?', context={'city': 'Tarn'})"
    )


@pytest.mark.parametrize(
    ("name", "detail"), [("broken", "raised KeyError"), ("opaque", "neither text nor JSON")]
)
def test_a_broken_tool_is_an_error(name, detail):
    with pytest.raises(RunError, match=f"^tool: {name} .*{detail}"):
        call(name)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("loose", "cannot be passed by name"),
        ("odd", "types that JSON can carry"),
        ("calculator", "both give"),
    ],
)
def test_unusable_functions_are_refused(name, problem):
    with pytest.raises(InputError, match=problem):
        make_tools(["calculator", f"own_tools:{name}"])
