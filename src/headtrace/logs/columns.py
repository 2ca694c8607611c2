"""Find the question, the documents and the answer in a row, whichever tool wrote it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headtrace.chat.conversation import read_conversation, split_answer
from headtrace.documents.office.workbooks import Digits
from headtrace.errors import InputError
from headtrace.logs.cells import as_text, structured
from headtrace.logs.documents import documents_in
from headtrace.logs.messages import chat_in, replies_in
from headtrace.logs.names import NAMES, Role, bare, is_question, named
from headtrace.logs.paths import first_of, is_blank, value_at
from headtrace.logs.raw import RawRow
from headtrace.text.documents import Document, check_text

Columns = Mapping[Role, str]  # the user's own choices; a name may be a path, as in "request.question"
# A row that was joined from several has a field for each role, and this one, with "history", "system" and
# "faults". Those say by role why a field is missing, so that `--column` can still supply it.
JOINED = "(trace)"
_CHOICE = "(choice)"  # which of its reply's choices a row stands for, from 0
_OF_A_REPLY = ("choices", "generations", "candidates", "role", "output")
_GOLD = ("answers", "subanswer", "organswer")  # how names end whose lists give one answer in several forms


@dataclass(frozen=True)
class LoggedRow:
    """What a log says was asked, retrieved and answered."""

    question: str  # empty where there is none, as for a summary
    documents: tuple[Document, ...]
    answer: str | None  # None where the row has none
    history: tuple[tuple[str, str], ...] = ()
    system: str | None = None


def parse_columns(choices: Iterable[str]) -> dict[Role, str]:
    """From the command line's ROLE=NAME. The question's name is empty where rows have none."""
    columns: dict[Role, str] = {}
    for choice in choices:
        role, equals, name = choice.partition("=")
        roles = [known for known, tiers in NAMES.items() if any(bare(role) in tier for tier in tiers)]
        if not roles or not (name.strip() or (equals and roles[0] == "question")):
            raise InputError(f"--column {choice!r} is not ROLE=NAME. The roles are {', '.join(NAMES)}.")
        columns[roles[0]] = name.strip()
    return columns


def expanded(rows: Iterable[RawRow]) -> Iterator[RawRow]:
    """A SQuAD article becomes a row for each question, and a row comes out of a wrapper of its own."""
    for row in rows:
        row = row._replace(fields=row.fields | _wrapped(row.fields))
        try:
            questions = [
                {"title": row.fields.get("title"), "context": paragraph["context"], **asked}
                for paragraph in row.fields["paragraphs"]
                for asked in paragraph["qas"]
            ]
        except (KeyError, TypeError):
            questions = []
        yield from (row._replace(fields=fields) for fields in questions or [row.fields])


def _wrapped(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the one object that holds the question, unless that is another call, as a grader's."""
    inner = [cell for cell in fields.values() if isinstance(cell, dict) and any(map(is_question, cell))]
    if len(inner) != 1 or any(is_question(name) or name.startswith("inputs.") for name in fields):
        return {}
    own = {str(key).lower(): value for key, value in inner[0].items()}
    is_prompted = not any(bare(key) in NAMES["question"][0] for key in own)
    is_beside_another = named(fields, "answer") or (is_prompted and named(fields, "documents"))
    return {} if named(own, "answer") and is_beside_another else own


def choices_of(row: RawRow, columns: Columns) -> list[RawRow]:
    """A row for each choice of its reply. A row that cannot be read stays as it is."""
    try:
        name = column_of(row.fields, "answer", columns)
        chat = _chat_column(row.fields, columns)
        count = (
            len(_answers(_value(row.fields, name), name, chat is not None)) if name and name != chat else 1
        )
    except InputError:
        return [row]
    return [row._replace(fields=row.fields | {_CHOICE: at}) for at in range(count)] if count > 1 else [row]


def column_of(fields: Mapping[str, Any], role: Role, columns: Columns) -> str | None:
    """The name under which a row has this role. A chat's messages may have the documents and the answer."""
    if role in columns:
        if columns[role]:
            _value(fields, columns[role])
        return columns[role] or None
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
    if role == "documents":
        raise InputError(f"{lacking(fields, role, columns)}.")
    if role == "question" and _unread(fields, columns):
        raise InputError(f"{lacking(fields, role, columns)}, or give --column question= if there is none.")
    return None


def lacking(fields: Mapping[str, Any], role: Role, columns: Columns) -> str:
    """The start of a message for a row with no column of this role."""
    unread = ", ".join(_unread(fields, columns))
    return (
        f"No column holds the {role}. {f'These are not read: {unread}. ' if unread else ''}"
        f"Name it with --column {role}=NAME"
    )


def _unread(fields: Mapping[str, Any], columns: Columns) -> list[str]:
    """An object that a path leads into is among them, since it may hold more."""
    read = [columns[role].lower() if role in columns else _named(fields, role) for role in NAMES]
    ids = {bare(_ids_column(name)) for name in read if name}
    return [name for name in fields if name not in (*read, JOINED, _CHOICE) and bare(name) not in ids]


def has_columns(fields: Mapping[str, Any], columns: Columns) -> bool:
    """Whether the row has each column that the user names, with a question and documents in theirs."""
    try:
        values = {role: _value(fields, name) for role, name in columns.items() if name}
    except InputError:
        return False
    return not any(_is_empty(values[role]) for role in ("question", "documents") if role in values)


def row_id(fields: Mapping[str, Any], columns: Columns) -> str | int | None:
    """The row's own id, or None if it has none or several that differ. A second choice's ends in "-2"."""
    try:
        name = column_of(fields, "id", columns)
    except InputError:
        return None
    value = _value(fields, name) if name else None
    if _is_empty(value):
        return None
    if choice := fields.get(_CHOICE):
        value = f"{as_text(value)}-{choice + 1}"
    if type(value) is int or isinstance(value, Digits):
        return int(value)
    return as_text(value).encode(errors="backslashreplace").decode()


def logged_row(fields: Mapping[str, Any], columns: Columns) -> LoggedRow:
    """Raise `InputError` if the row's columns cannot be told or read."""
    names = {role: column_of(fields, role, columns) or "" for role in NAMES}
    values = {role: _value(fields, name) if name else None for role, name in names.items()}
    chat = _chat_column(fields, columns)
    has_documents = names["documents"] != chat and not is_blank(values["documents"])
    documents = _documents(fields, values["documents"], names) if has_documents else None
    has_answer = names["answer"] != chat and not _is_empty(values["answer"])
    answers = _answers(values["answer"], names["answer"], chat is not None) if has_answer else [None]
    if len(answers) > 1 and _CHOICE not in fields:
        raise InputError(f"The reply in {names['answer']!r} has {len(answers)} choices. Give a row for each.")
    if (answer := answers[fields.get(_CHOICE, 0)]) == "":
        raise InputError(
            f"The reply in {names['answer']!r} has no text, as when it calls a tool. Log its answer."
        )
    has_question = names["question"] != chat and not _is_empty(values["question"])
    question = _text(values["question"], names["question"]) if has_question else ""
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
    # An empty column of retrieved documents, or of answers, does not hand its role to the reference ones.
    found = next(iter(named(fields, role)), [])
    filled = [name for name in found if not _is_empty(fields[name])]
    if any(fields[name] != fields[filled[0]] for name in filled):
        raise InputError(
            f"Both {' and '.join(filled)} could be the {role}. Choose with --column {role}=NAME."
        )
    return next(iter(filled or found), None)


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
    if JOINED in fields and not columns.get("question"):
        return None
    name = columns.get("question") or _named(fields, "question")
    if name and chat_in(_value(fields, name)):
        return name
    has_documents = "documents" in columns or _named(fields, "documents")
    return "messages" if not has_documents and chat_in(fields.get("messages")) else None


def _documents(fields: Mapping[str, Any], value: Any, names: Mapping[Role, str]) -> tuple[Document, ...]:
    # One column of "context" is one text, but DeepEval (whose question is "input") joins several with bars.
    column = bare(names["documents"])
    is_joined = not column.endswith("context") or "retriev" in column
    documents = documents_in(value, is_joined or bare(names["question"]) == "input")
    ids = structured(first_of(fields, _ids_column(column)))
    if not isinstance(ids, list) or len(ids) != len(documents):
        return documents
    named = (name if type(name) is int or name is None else as_text(name) for name in ids)
    return tuple(replace(document, id=name) for document, name in zip(documents, named, strict=True))


def _ids_column(documents: str) -> str:
    return f"{documents.removesuffix('s')}_ids"  # as RAGAS has them


def _value(fields: Mapping[str, Any], name: str) -> Any:
    if name.lower() in fields:
        return fields[name.lower()]
    try:
        return value_at(fields, name)
    except LookupError:
        known = ", ".join(field for field in fields if field not in (JOINED, _CHOICE))
        raise InputError(f"There is no column {name!r}; the row has {known}. Check --column.") from None


def _is_empty(value: object) -> bool:
    return is_blank(value) or value == []


def _answers(value: Any, column: str, follows_chat: bool) -> Sequence[str | None]:
    """One for each choice. A table may hold the model's whole reply as JSON."""
    inner = structured(value)
    # An answer may itself be written in JSON, so beside a plain question only a reply's own keys count.
    keys = ("choices.0.message", "choices.0.text") if inner is not value and not follows_chat else _OF_A_REPLY
    is_reply = isinstance(inner, dict) and first_of(inner, *keys)
    if is_reply or (isinstance(inner, list) and (follows_chat or inner is value) and chat_in(inner)):
        return [check_text(reply, repr(column)) for reply in replies_in(inner)]
    text = _text(value, column)
    return [text if text.strip() else None]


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
