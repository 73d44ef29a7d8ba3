"""Makes a tool of a plain function: its signature is the schema, and its docstring the description."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from docstring_parser import parse as parse_docstring
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json, to_jsonable_python

from misstep.environments.opened import OpenEnvironment
from misstep.recipe.user_code import load_reference
from misstep.records import TaskView
from misstep.records.errors import InputError, RunError
from misstep.tools.base import Tool, ToolContext
from misstep.user_code.threads import Raised, within

# As many as asyncio's own executor has. That one would never get back a thread that hangs.
THREADS_AT_ONCE = min(32, (os.cpu_count() or 1) + 4)
_THREADS: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

# Parameters that the episode fills in. The model never sees them.
_SUPPLIED: dict[str, Callable[[ToolContext], object]] = {
    "state": lambda context: context.state,
    "task": lambda context: TaskView.of(context.task),
    "env": lambda context: context.environment and context.environment.env,
}


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every prompt would pay for them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def tool_of(
    function: Callable[..., Any],
    *,
    check: Callable[[], None] | None = None,
    needs: str | None = None,
    has_environment: bool = False,
    own: bool = False,
) -> Tool:
    """Bad arguments and a ValueError are the agent's mistakes; any other exception breaks the run."""
    name = function.__name__
    parameters = inspect.signature(function, eval_str=True).parameters
    docstring = parse_docstring(inspect.getdoc(function) or "")
    supplied = _SUPPLIED.keys() & parameters
    if not (needs or has_environment):
        supplied.discard("env")
    asked = [parameter for parameter in parameters.values() if parameter.name not in supplied]
    model = _model(name, asked, {entry.arg_name: entry.description for entry in docstring.params})
    schema = model.model_json_schema(schema_generator=_Untitled)
    del schema["title"]

    async def run(context: ToolContext, arguments: dict[str, Any]) -> str:
        try:
            try:
                valid = model.model_validate(arguments)
            except ValidationError as error:
                return f"Error: {_problems(error)}. Call {name}({', '.join(schema['properties'])})."
            values = {parameter.name: value for parameter, (_, value) in zip(asked, valid, strict=True)}
            values |= {key: _SUPPLIED[key](context) for key in supplied}
            environment = context.environment if "env" in supplied else None
            if own and not environment:
                result = await call_within(context.timeout, function, **values)
            else:
                result = await call(function, environment, **values)
        except ValueError as error:
            return f"Error: {error}"
        except RunError:
            raise
        except (Exception, SystemExit) as error:
            raise RunError("tool", f"{name} raised {type(error).__name__}: {error}") from error
        return _text(name, result)

    description = " ".join((docstring.description or name.replace("_", " ")).split())
    return Tool(name, description, schema, run, "state" in supplied, "env" in supplied, needs, check)


async def call(
    function: Callable[..., Any], environment: OpenEnvironment | None, /, *args: Any, **kwargs: Any
) -> Any:
    """Await an async function, or run a sync one in a thread so that other episodes go on.

    With an environment, either kind runs where that was opened.
    """
    if environment:
        name = getattr(function, "__name__", "the function")
        return _unwrapped(await environment.call(partial(function, *args, **kwargs), name))
    if inspect.iscoroutinefunction(function):
        return await _awaited(function(*args, **kwargs))
    result = await asyncio.to_thread(_in_thread, function, args, kwargs)
    if inspect.isawaitable(result):
        return await _awaited(result)
    return result


async def call_within(seconds: float, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Like `call` with no environment, for a user's function. It is stopped if it takes too long."""
    name, bound = getattr(function, "__name__", "the function"), partial(function, *args, **kwargs)
    if inspect.iscoroutinefunction(function):
        result = bound()
    else:
        async with _THREADS.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(THREADS_AT_ONCE)):
            # In a tuple, so that an awaitable comes back to this loop.
            [result] = _unwrapped(await within(seconds, lambda: (bound(),), name))
    if not inspect.isawaitable(result):
        return result
    try:
        async with asyncio.timeout(seconds) as limit:
            return await _awaited(result)
    except TimeoutError:
        if limit.expired():
            raise RunError("timeout", f"{name} did not return within {seconds:g} s") from None
        raise


def _unwrapped(result: Any) -> Any:
    if isinstance(result, Raised):
        passes = isinstance(result.error, Exception | SystemExit) and type(result.error) is not StopIteration
        if passes:
            raise result.error
        raise RuntimeError(result)
    return result


async def _awaited(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        # Something that the function awaited was cancelled, and the episode was not.
        raise RuntimeError(Raised(error)) from error


def _in_thread(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:
        # A future cannot carry this exception, so whoever awaits it would wait for ever.
        raise RuntimeError("StopIteration") from error


def _model(name: str, parameters: list[inspect.Parameter], notes: dict[str, str | None]) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for position, parameter in enumerate(parameters):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {parameter.name!r} cannot be passed by name")
        kind = Any if parameter.annotation is parameter.empty else parameter.annotation
        note: dict[str, Any] = {"description": notes[parameter.name]} if notes.get(parameter.name) else {}
        # Aliases let a parameter have a name that pydantic reserves, such as `schema` or `_id`.
        fields[f"field_{position}"] = (
            Annotated[kind, Field(alias=parameter.name, **note)],
            ... if parameter.default is parameter.empty else parameter.default,
        )
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return create_model(name, __config__=config, **fields)


def _problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        for problem in error.errors()[:3]
    )


def _text(name: str, result: object) -> str:
    if isinstance(result, str):
        return result.encode(errors="replace").decode()
    if result is None:
        return "Done."
    try:
        return to_json(_ordered(result)).decode()
    except ValueError as error:
        kind = type(result).__name__
        raise RunError("tool", f"{name} returned a {kind}, which is neither text nor JSON") from error


def _ordered(value: object) -> object:
    """Sort sets, whose order differs from one process to the next."""
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=to_json)
    if isinstance(value, dict):
        return {key: _ordered(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_ordered(item) for item in value]
    return to_jsonable_python(value)


def own_tool(reference: str, has_environment: bool) -> Tool:
    function = load_reference(reference)
    try:
        return tool_of(function, has_environment=has_environment, own=True)
    except (PydanticUserError, TypeError, NameError, AttributeError, ValueError) as error:
        reason = str(error).partition("\n")[0].partition(". Set `")[0].rstrip(".")
        raise InputError(
            f"Cannot use {reference!r} as a tool: {reason}. Write a function whose parameters have names "
            "and types that JSON can carry, such as str, int, float, bool, lists and pydantic models."
        ) from error
