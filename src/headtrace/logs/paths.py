"""Reach a value inside a row, by a path such as `response.choices[0].text`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from headtrace.logs.cells import structured
from headtrace.logs.names import bare

_INDEX = re.compile(r"-?\d{1,9}")
_BRACKETS = re.compile(r"""\[["']?([^\]"']*)["']?\]""")


def value_at(value: Any, path: str) -> Any:
    """Raise `LookupError` if there is none. Keys may hold dots, and texts on the way may hold JSON."""
    return _walk(value, [step for step in _BRACKETS.sub(r".\1", path).split(".") if step])


def first_of(value: Any, *paths: str) -> Any:
    """What the first of these paths leads to, passing over null and "". None if there is nothing."""
    for path in paths:
        try:
            found = _walk(value, path.split("."))
        except LookupError:
            continue
        if not is_blank(found):
            return found
    return None


def is_blank(value: object) -> bool:
    """Null, NaN or nothing but spaces: what tables have in an empty cell."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _walk(value: Any, steps: Sequence[str]) -> Any:
    if not steps:
        return value
    value = structured(value)
    if isinstance(value, list):
        if _INDEX.fullmatch(steps[0]):
            return _walk(value[int(steps[0])], steps[1:])
        return [_walk(item, steps[1:] if steps[0] == "*" else steps) for item in value]
    if isinstance(value, Mapping):
        for size in range(len(steps), 0, -1):
            name = ".".join(steps[:size])
            key = name if name in value else next((key for key in value if bare(key) == bare(name)), None)
            if key is not None:
                return _walk(value[key], steps[size:])
    raise LookupError(steps[0])
