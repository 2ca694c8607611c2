"""Find the question, the documents and the answer in a row, whichever tool wrote it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from headtrace.errors import InputError
from headtrace.files.rows.cells import as_text, structured
from headtrace.files.rows.documents import documents_in
from headtrace.files.rows.messages import chat_in, reply_in
from headtrace.files.rows.names import NAMES, Role, bare, is_question
from headtrace.files.rows.paths import first_of, is_blank, value_at
from headtrace.files.rows.raw import RawRow
from headtrace.files.workbooks import Digits
from headtrace.text.conversation import read_conversation, split_answer
from headtrace.text.documents import Document, check_text

Columns = Mapping[Role, str]  # the user's own choices; a name may be a path, as in "request.question"
# A row that was joined from several has a field for each role, and this one, with "history", "system" and
# "faults". Those say by role why a field is missing, so that `--column` can still supply it.
JOINED = "(trace)"
_GOLD = ("answers", "subanswer", "organswer")  # how names end whose lists give one answer in several forms


@dataclass(frozen=True)
class LoggedRow:
    """What a log says was asked, retrieved and answered."""

    question: str
    documents: tuple[Document, ...]
    answer: str | None  # None where the row has none
    history: tuple[tuple[str, str], ...] = ()
    system: str | None = None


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
            questions = []
        yield from (row._replace(fields=fields) for fields in questions or [row.fields])


def column_of(fields: Mapping[str, Any], role: Role, columns: Columns) -> str | None:
    """The name under which a row has this role. A chat's messages may have the documents and the answer."""
    if role in columns:
        _value(fields, columns[role])
        return columns[role]
    if JOINED in fields:
        if fault := fields[JOINED]["faults"].get(role):
            raise InputError(fault)
        return role
    if name := _named(fields, role):
        return name
    if role in ("documents", "answer") and (name := _nested(fields, role)):
        return name
    if role in ("documents", "answer") and (name := _chat_column(fields, columns)):
        is_answered = split_answer(chat_in(_value(fields, name)) or [], lenient=True)[1] is not None
        return name if role == "documents" or is_answered else None
    if role in ("question", "documents"):
        raise InputError(
            f"No column holds the {role}; the row has {', '.join(fields) or 'none'}. "
            f"Name it with --column {role}=NAME."
        )
    return None


def has_columns(fields: Mapping[str, Any], columns: Columns) -> bool:
    """Whether the row has each column that the user names, with a question and documents in theirs."""
    try:
        values = {role: _value(fields, name) for role, name in columns.items()}
    except InputError:
        return False
    return not _is_empty(values["question"]) and not _is_empty(values["documents"])


def row_id(fields: Mapping[str, Any], columns: Columns) -> str | int | None:
    """The row's own id, or None if it has none or several that differ."""
    try:
        name = column_of(fields, "id", columns)
    except InputError:
        return None
    value = _value(fields, name) if name else None
    if _is_empty(value):
        return None
    if type(value) is int or isinstance(value, Digits):
        return int(value)
    return as_text(value).encode(errors="backslashreplace").decode()


def logged_row(fields: Mapping[str, Any], columns: Columns) -> LoggedRow:
    """Raise `InputError` if the row lacks a question or a column of documents."""
    names = {role: column_of(fields, role, columns) or "" for role in NAMES}
    values = {role: _value(fields, name) if name else None for role, name in names.items()}
    if _is_empty(values["question"]):
        raise InputError(f"The question, in {names['question']}, is empty. Fill it in.")
    chat = _chat_column(fields, columns)
    has_documents = names["documents"] != chat and not is_blank(values["documents"])
    documents = _documents(fields, values["documents"], names) if has_documents else None
    has_answer = names["answer"] != chat and not _is_empty(values["answer"])
    answer = _answer(values["answer"], names["answer"], chat is not None) if has_answer else None
    question = "" if names["question"] == chat else _text(values["question"], names["question"])
    if chat is None:
        joined = fields.get(JOINED, {})
        history = tuple(map(tuple, joined.get("history", ())))
        return LoggedRow(question, documents or (), answer, history, joined.get("system"))
    messages, said = split_answer(chat_in(_value(fields, chat)) or [], lenient=True)
    read = read_conversation(messages, documents, lenient=True)
    if answer is None and said is not None and not said.strip():
        raise InputError("The assistant's last message has no text, as when it calls a tool. Log its answer.")
    return LoggedRow(question or read.question, read.documents, answer or said, read.history, read.system)


def _named(fields: Mapping[str, Any], role: Role) -> str | None:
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
    return None


def _nested(fields: Mapping[str, Any], role: Role) -> str | None:
    """Documents as in "metadata.contexts", or an answer beside those. A plain "context" may be anything."""
    if _named(fields, "documents"):
        return None
    for name, cell in fields.items():
        if isinstance(inner := structured(cell), dict) and any(
            bare(key) in NAMES["documents"][0] for key in inner
        ):
            return f"{name}.{key}" if (key := _named(inner, role)) else None
    return None


def _chat_column(fields: Mapping[str, Any], columns: Columns) -> str | None:
    """Where the row has a chat's messages: in place of its question or, if it has no documents, beside it."""
    if JOINED in fields and "question" not in columns:
        return None
    name = columns.get("question") or _named(fields, "question")
    if name and chat_in(_value(fields, name)):
        return name
    has_documents = "documents" in columns or _named(fields, "documents")
    return "messages" if not has_documents and chat_in(fields.get("messages")) else None


def _documents(fields: Mapping[str, Any], value: Any, names: Mapping[Role, str]) -> tuple[Document, ...]:
    # One column of "context" is one text, but DeepEval (whose question is "input") joins several with bars.
    column = bare(names["documents"])
    is_joined = not column.endswith("context") or column.startswith("retriev")
    documents = documents_in(value, is_joined or bare(names["question"]) == "input")
    ids = structured(first_of(fields, f"{column.removesuffix('s')}_ids"))  # as RAGAS has them
    if not isinstance(ids, list) or len(ids) != len(documents):
        return documents
    named = (name if type(name) is int or name is None else as_text(name) for name in ids)
    return tuple(replace(document, id=name) for document, name in zip(documents, named, strict=True))


def _value(fields: Mapping[str, Any], name: str) -> Any:
    if name.lower() in fields:
        return fields[name.lower()]
    try:
        return value_at(fields, name)
    except LookupError:
        known = ", ".join(field for field in fields if field != JOINED)
        raise InputError(f"There is no column {name!r}; the row has {known}. Check --column.") from None


def _is_empty(value: object) -> bool:
    return is_blank(value) or value == []


def _answer(value: Any, column: str, follows_chat: bool) -> str:
    """Beside a chat, a table may hold the model's whole reply as JSON."""
    inner = structured(value) if follows_chat else value
    is_reply = isinstance(inner, dict) and first_of(inner, "choices", "generations", "role", "output")
    if not is_reply and not (isinstance(inner, list) and chat_in(inner)):
        return _text(value, column)
    if (value := reply_in(inner)) is None:
        raise InputError(f"The reply in {column!r} has no text, as when it calls a tool. Log its answer.")
    return _text(value, column)


def _text(value: Any, column: str) -> str:
    """A number is read as its digits, and a message's parts are joined. Gold answers give their first."""
    if isinstance(value, list) and all(
        isinstance(part, dict) and part.get("type") == "text" for part in value
    ):
        value = "\n".join(_text(part, column) for part in value)
    while isinstance(value, list | dict):
        if isinstance(value, dict):
            inner = value.get("text", value.get("content"))
        elif any(item != value[0] for item in value) and not bare(column).endswith(_GOLD):
            raise InputError(
                f"{column!r} is a list of {len(value)}, which is ambiguous: they may be parts of one text, "
                f"or alternatives. Join them, or choose one with --column, as in {column}[0]."
            )
        else:
            inner = value[0] if value else None
        if inner is None:
            raise InputError(f"{column!r} is not one text. Join it, or name a text with --column.")
        value = inner
    return check_text(value if isinstance(value, str | bytes) else as_text(value), repr(column))
