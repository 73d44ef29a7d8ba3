"""A user's own tool, named in the recipe as `module:function`."""

from pydantic import PydanticUserError

from misstep.errors import InputError
from misstep.references import load_reference
from misstep.tools.base import Tool
from misstep.tools.functions import tool_of


def own_tool(reference: str) -> Tool:
    function = load_reference(reference)
    try:
        return tool_of(function)
    except (PydanticUserError, TypeError, NameError, AttributeError, ValueError) as error:
        reason = str(error).partition("\n")[0].partition(". Set `")[0].rstrip(".")
        raise InputError(
            f"Cannot use {reference!r} as a tool: {reason}. Write a function whose parameters have names "
            "and types that JSON can carry, such as str, int, float, bool, lists and pydantic models."
        ) from error
