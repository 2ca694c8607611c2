"""A list or an object that a table holds as text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from headtrace.errors import InputError
from headtrace.logs.raw import is_too_deep

_LOOKS_LIKE_A_LIST = re.compile(
    r"""\[\s*(?:\]$|[uUbB]?["']|[\[{(]\s*["']|[\w.]+\((?:\w+=|["'\[])|(?:nan|None|null)\s*[,\]])"""
    r"""|\{["'](?:title|sentences)["']: (?:\[|array)"""
)
# As a Markdown link or a label begins: its bracket closes, and the text goes on.
_BRACKETED_WORDS = re.compile(r"""\[[^\[\]\n]*+\](?!["'\]]).""", re.DOTALL)
_MAY_BE_STRUCTURED = re.compile(r"\s*+[\[{]")
_ARRAY = re.compile(r"array\((\[.*\]),\s*dtype=[^()]*\)", re.DOTALL)
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_ITEM = re.compile(rf"\s*(?:np\.str_\(({_STRING})\)|({_STRING})|(\.\.\.))\s*,?", re.DOTALL)


def listed(cell: str) -> list[Any] | None:
    """The items of a JSON, Python or NumPy list, or None if the cell is plain text."""
    text = cell.strip()
    text = array[1] if (array := _ARRAY.fullmatch(text)) else text
    if not _LOOKS_LIKE_A_LIST.match(text):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about backslashes that escape nothing
        for read in (json.loads, _strings, ast.literal_eval, _langchain):
            try:
                if isinstance(items := read(text), list | dict):
                    return items if isinstance(items, list) else [items]
            except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError) as error:
                if isinstance(error, InputError):
                    raise
    if _BRACKETED_WORDS.match(text):
        return None
    raise InputError(
        f"The cell that begins {text[:30]!r} looks like a list, but is not a whole one of texts. "
        "A spreadsheet may have cut it short: export the rows as JSON Lines."
    )


def items_in(cell: str, separator: str | None = None) -> list[Any]:
    """The cell's list or, if it is plain text, its parts between any `separator`."""
    if (items := listed(cell)) is not None:
        return items
    return cell.split(separator) if separator else [cell]


def structured(value: Any) -> Any:
    """The list or object that a text holds, as JSON or as Python prints it. Anything else stays as it is."""
    if not isinstance(value, str) or not _MAY_BE_STRUCTURED.match(value):
        return value
    try:
        inner = json.loads(value)
    except (ValueError, RecursionError):
        inner = _printed(value.strip())
    return value if inner is None or is_too_deep(inner) else inner


def _printed(text: str) -> Any:
    with suppress(InputError):
        return (listed(f"[{text}]") or [None])[0] if text.startswith("{") else listed(text)
    return None


def as_text(value: object) -> str:
    """A whole number has no ".0", which tables add."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _strings(text: str) -> list[str] | None:
    """Strings with or without commas. NumPy writes none, and Python would then join them into one."""
    items, position = [], 1
    while item := _ITEM.match(text, position):
        if item[3]:
            raise InputError(
                "NumPy wrote '...' in place of some items of a list. Export the rows as JSON Lines."
            )
        items.append(ast.literal_eval(item[1] or item[2]))
        position = item.end()
    return items if text[position:].strip() == "]" else None


def _langchain(text: str) -> list[dict[str, Any]] | None:
    """As LangChain's documents print: `[Document(page_content=...), ...]`. Nothing is run."""
    items: list[Any] = getattr(ast.parse(text, mode="eval").body, "elts", [None])
    if not all(isinstance(item, ast.Call) and item.keywords for item in items):
        return None
    return [{str(named.arg): ast.literal_eval(named.value) for named in item.keywords} for item in items]
