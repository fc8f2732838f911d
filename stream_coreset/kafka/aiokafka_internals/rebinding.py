"""Dependency injection for library functions that hard-code the classes they instantiate."""

from types import FunctionType
from typing import Any


def rebind_globals(function: Any, **replacements: Any) -> Any:
    """Return a copy of `function` that sees `replacements` in place of those module globals.

    The original function and its module are not modified. Raises `ImportError` if `function` does not
    use one of the names, so that an incompatible library version fails at import.
    """
    if unused_names := replacements.keys() - set(function.__code__.co_names):
        raise ImportError(f"{function.__module__}.{function.__qualname__} does not use {unused_names}")
    namespace = function.__globals__ | replacements
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
