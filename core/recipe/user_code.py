"""Loads the user's own code, which a recipe names as `module:function`."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from misstep.records.errors import InputError, suggest

Load = Callable[[str], Callable[..., Any]]
"""Finds the function that a `module:function` names."""


def is_reference(name: str) -> bool:
    return ":" in name


def search_in(folder: Path) -> None:
    """Let references name the modules that lie beside a recipe."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def put_before(folder: Path, other: Path) -> None:
    """Where two recipes' folders have a module of the same name, let references name the one in `folder`."""
    if str(other) in sys.path:
        sys.path.remove(str(other))
        search_in(folder)
        search_in(other)
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        is_others = str(getattr(module, "__file__", "")).startswith(str(other / package))
        if is_others and PathFinder.find_spec(package, [str(folder)]):
            del sys.modules[name]


def work_in(folder: Path) -> None:
    """Have this process take its modules and its relative paths from this folder, before any other."""
    sys.path.insert(0, str(folder))
    os.chdir(folder)


def load_reference(reference: str) -> Callable[..., Any]:
    module_name, _, name = reference.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot load {reference!r}: there is no module {error.name!r}. "
            "Put it beside the recipe, or install it in this environment."
        ) from error
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot load {reference!r}: importing {module_name!r} raised {type(error).__name__}: {error}"
        ) from error
    found = getattr(module, name, None)
    if not callable(found):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module_name]
        raise InputError(f"Module {module_name!r} has no function {name!r}. {suggest(name, own)}")
    function: Callable[..., Any] = found
    return function


def load_function(
    reference: str, *parameters: str, env: bool | None = None, load: Load = load_reference
) -> Callable[..., Any]:
    """A function that takes these parameters. `env` says whether there is an environment that it may name."""
    function = load(reference)
    try:
        signature = inspect.signature(function)
    except ValueError:
        return function
    try:
        signature.bind(*parameters, **({"env": None} if env and takes_env(function) else {}))
    except TypeError:
        if env is False and takes_env(function):
            raise InputError(
                f"{reference} takes `env`, and the domain has no `environment`. Add one."
            ) from None
        optional = ", and may take a parameter named `env` after them" if env else ""
        raise InputError(f"{reference} must take ({', '.join(parameters)}){optional}.") from None
    return function


def takes_env(function: Callable[..., Any]) -> bool:
    try:
        return "env" in inspect.signature(function).parameters
    except ValueError:
        return False
