"""Find the question, the documents and the answer in a row, whichever tool wrote it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from headtrace.errors import InputError
from headtrace.files.rows.cells import items_in
from headtrace.files.rows.names import NAMES, Role, bare, is_question
from headtrace.files.rows.raw import RawRow
from headtrace.text.documents import Document, as_documents, check_text, page_offsets_in

Columns = Mapping[Role, str]  # the user's own choices; a name may be a path, as in "request.question"
# Bars that are part of the text: "or" in code, a line that opens with one, or two lines with spaced ones.
_TABLE = re.compile(r"\|\||^[ \t]*\|| \| [^\n|]*\n\s*[^\n|]* \| ", re.MULTILINE)
_TEXT_KEYS = ("text", "pagecontent", "content", "passage", "snippet")
_ID_KEYS = ("id", "docid", "nodeid", "chunkid")


@dataclass(frozen=True)
class LoggedRow:
    """What a log says was asked, retrieved and answered."""

    question: str
    documents: tuple[Document, ...]
    answer: str | None  # None where the row has none


def parse_columns(choices: Iterable[str]) -> dict[Role, str]:
    """From the command line's ROLE=NAME."""
    columns: dict[Role, str] = {}
    for choice in choices:
        role, _, name = choice.partition("=")
        roles = [known for known, tiers in NAMES.items() if any(bare(role) in tier for tier in tiers)]
        if not roles or not name.strip():
            raise InputError(f"--column {choice!r} is not ROLE=NAME. The roles are {', '.join(NAMES)}.")
        columns[roles[0]] = name.strip()
    return columns


def expanded(rows: Iterable[RawRow]) -> Iterator[RawRow]:
    """A SQuAD article becomes a row for each question, and a row comes out of a wrapper of its own."""
    for row in rows:
        objects = [cell for cell in row.fields.values() if isinstance(cell, dict)]
        inner = [fields for fields in objects if any(map(is_question, fields))]
        if len(inner) == 1 and not any(map(is_question, row.fields)):
            unwrapped = {str(key).lower(): value for key, value in inner[0].items()}
            row = row._replace(fields=row.fields | unwrapped)
        try:
            questions = [
                {"title": row.fields.get("title"), "context": paragraph["context"], **asked}
                for paragraph in row.fields["paragraphs"]
                for asked in paragraph["qas"]
            ]
        except (KeyError, TypeError):
            questions = [row.fields]
        yield from (row._replace(fields=fields) for fields in questions)


def column_of(fields: Mapping[str, Any], role: Role, columns: Columns) -> str | None:
    """The name under which a row has this role."""
    if role in columns:
        _value(fields, columns[role])
        return columns[role]
    for tier in NAMES[role]:
        found = [name for name in fields if bare(name) in tier]
        filled = [name for name in found if not _is_empty(fields[name])]
        if any(fields[name] != fields[filled[0]] for name in filled):
            raise InputError(
                f"Both {' and '.join(filled)} could be the {role}. Choose with --column {role}=NAME."
            )
        # An empty column of retrieved documents, or of answers, does not hand its role to the reference ones.
        if found:
            return (filled or found)[0]
    if role in ("question", "documents"):
        raise InputError(
            f"No column holds the {role}; the row has {', '.join(fields) or 'none'}. "
            f"Name it with --column {role}=NAME."
        )
    return None


def row_id(fields: Mapping[str, Any], columns: Columns) -> str | int | None:
    """The row's own id, or None if it has none or several that differ."""
    try:
        name = column_of(fields, "id", columns)
    except InputError:
        return None
    value = _value(fields, name) if name else None
    if _is_empty(value):
        return None
    return value if type(value) is int else _as_text(value).encode(errors="backslashreplace").decode()


def logged_row(fields: Mapping[str, Any], columns: Columns) -> LoggedRow:
    """Raise `InputError` if the row lacks a question or a column of documents."""
    names = {role: column_of(fields, role, columns) for role in NAMES}
    values = {role: _value(fields, name) if name else None for role, name in names.items()}
    if _is_empty(values["question"]):
        raise InputError(f"The question, in {names['question']}, is empty. Fill it in.")
    # One column of "context" is one text, but DeepEval (whose question is "input") joins several with bars.
    column = bare(names["documents"])
    joined = not column.endswith("context") or column.startswith("retriev")
    documents = documents_in(values["documents"], joined or bare(names["question"]) == "input")
    answer = None if _is_empty(values["answer"]) else _text(values["answer"], names["answer"] or "")
    return LoggedRow(_text(values["question"], names["question"] or ""), documents, answer)


def documents_in(value: Any, may_be_joined: bool = True) -> tuple[Document, ...]:
    """The documents of one cell. With `may_be_joined`, bars in plain text part several."""
    if _is_empty(value):
        return ()
    if isinstance(value, str):
        value = items_in(value, "|" if may_be_joined and not _TABLE.search(value) else None)
        value = value[0] if len(value) == 1 and isinstance(value[0], dict) else value
    if isinstance(value, dict) and isinstance(value.get("sentences"), list):  # HotpotQA, by columns
        titles = value.get("title") or [None] * len(value["sentences"])
        value = list(zip(titles, value["sentences"], strict=False))
    return as_documents(map(_document, value if isinstance(value, list) else [value]))


def _document(item: Any) -> Any:
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[1], list):  # HotpotQA
        return {"title": item[0], "text": " ".join(str(sentence).strip() for sentence in item[1])}
    if not isinstance(item, dict):
        return _as_text(item) if isinstance(item, int | float) else item
    own = item["node"] if isinstance(item.get("node"), dict) else item  # LlamaIndex
    about: Any = next((own[key] for key in ("metadata", "meta") if isinstance(own.get(key), dict)), {})
    fields = {bare(key): value for key, value in {**about, **own}.items() if value is not None}
    text = next((fields[key] for key in _TEXT_KEYS if key in fields), None)
    if text is None:
        return item
    identifier = next((fields[key] for key in _ID_KEYS if key in fields), None)
    labels = {key: _as_text(fields[key]) for key in ("title", "url") if key in fields}
    return {"text": text, "id": identifier, "pages": page_offsets_in(fields)} | labels


def _value(fields: Mapping[str, Any], name: str) -> Any:
    if name.lower() in fields:
        return fields[name.lower()]
    value: Any = fields
    for part in name.split("."):
        keys = [key for key in value if bare(key) == bare(part)] if isinstance(value, Mapping) else []
        if not keys:
            raise InputError(f"There is no column {name!r}; the row has {', '.join(fields)}. Check --column.")
        value = value[keys[0]]
    return value


def _is_empty(value: object) -> bool:
    is_blank = isinstance(value, str) and not value.strip()
    return value is None or value == [] or is_blank or (isinstance(value, float) and math.isnan(value))


def _as_text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _text(value: Any, column: str) -> str:
    """A number is read as its digits, and a message's parts are joined. Gold answers give their first."""
    if isinstance(value, list) and all(
        isinstance(part, dict) and part.get("type") == "text" for part in value
    ):
        value = "\n".join(_text(part, column) for part in value)
    while isinstance(value, list | dict):
        if isinstance(value, dict):
            inner = value.get("text", value.get("content"))
        else:
            inner = value[0] if value and (len(value) == 1 or "answer" in bare(column)) else None
        if inner is None:
            raise InputError(f"{column!r} is not one text. Join it, or name a text with --column.")
        value = inner
    return check_text(value if isinstance(value, str | bytes) else _as_text(value), repr(column))
