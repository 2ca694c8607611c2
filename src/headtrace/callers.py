"""Whose request is being served. Caches are kept by caller, or a quick reply would show what others sent."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
caller: ContextVar[str] = ContextVar("headtrace_caller", default="")  # only the server sets it


def kept_by_caller(most: int) -> Callable[[Callable[Arguments, Value]], Callable[Arguments, Value]]:
    """`lru_cache` for a function of users' text."""

    def decorate(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        kept: Any = lru_cache(most)(lambda _, *arguments, **named: function(*arguments, **named))
        return wraps(function)(lambda *arguments, **named: kept(caller.get(), *arguments, **named))

    return decorate
