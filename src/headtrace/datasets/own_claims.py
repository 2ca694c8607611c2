"""A user's own claim labels. docs/data.md describes the columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from headtrace.datasets.rows import Label, LabelledRow
from headtrace.errors import InputError
from headtrace.logs import RawRow, parse_records
from headtrace.logs.columns import Columns, logged_row
from headtrace.results import Support
from headtrace.text.documents import Document, Place, as_documents, check_text
from headtrace.text.words import occurrences

_VERDICT_NAMES = ("support", "expect")


class _Label(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    support: Support = Field(validation_alias=AliasChoices(*_VERDICT_NAMES))
    span: str | None = Field(default=None, validation_alias=AliasChoices("span", "claim", "value"))
    span_start: NonNegativeInt | None = None  # for words that the answer has more than once
    evidence: str | None = Field(default=None, validation_alias=AliasChoices("evidence", "cites"))
    is_complete: bool | None = None  # whether what has no label is known to be faithful, as it is by default

    @field_validator("span_start", "is_complete", mode="before")
    @classmethod
    def _empty_cell(cls, value: object) -> object:
        return None if isinstance(value, str) and not value.strip() else value

    @field_validator("support", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def is_own(fields: Mapping[str, Any]) -> bool:
    """Whether a row has a verdict on a claim, or lists answers that have."""
    return any(name in row for row in (fields, *_listed(fields)) for name in _VERDICT_NAMES)


def own_rows(raw: Sequence[RawRow], columns: Columns) -> Iterator[LabelledRow]:
    """Lines that label the same answer to the same question and documents become one row."""
    merged: dict[tuple[str, tuple[Document, ...], str], list[Label]] = defaultdict(list)
    incomplete = set()
    dataset = raw[0].path.name.partition(".")[0]
    for line in (part for row in raw for part in _answers(row)):
        (label,) = parse_records(_Label, [line])
        try:
            logged = logged_row(line.fields, columns)
            documents, answer = as_documents(logged.documents), check_text(logged.answer or "", "The answer")
            start, end = span_in(answer, label.span, label.span_start)
            evidence = tuple(evidence_in(documents, label.evidence))
        except InputError as error:
            raise InputError(f"{line.where}: {error}") from None
        merged[logged.question, documents, answer].append(Label(start, end, label.support, evidence))
        if label.is_complete is False:
            incomplete.add((logged.question, documents, answer))
    for (question, documents, answer), labels in merged.items():
        is_complete = (question, documents, answer) not in incomplete
        group = "\n".join(document.text for document in documents)
        yield LabelledRow(question, documents, answer, tuple(labels), dataset, group, is_complete)


def _listed(fields: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    answers = fields.get("answers")
    return [item for item in answers if isinstance(item, dict)] if isinstance(answers, list) else []


def _answers(row: RawRow) -> list[RawRow]:
    """Each item of "answers" takes what it lacks, such as the documents, from its row."""
    shared = {name: value for name, value in row.fields.items() if name != "answers"}
    items = [{name.strip().lower(): value for name, value in item.items()} for item in _listed(row.fields)]
    return [row._replace(fields=shared | item) for item in items] or [row]


def span_in(answer: str, span: str | None, start: int | None = None) -> tuple[int, int]:
    """Where the answer has the labelled words: at `start`, or else first. Without any, it is all of it."""
    if not answer.strip():
        raise InputError("The answer is empty. Fill it in, or remove the row.")
    if not span or not span.strip():
        return 0, len(answer)
    if start is not None:
        if not answer.startswith(span, start):
            raise InputError(
                f'The answer does not have {span!r} at "span_start" {start}. Correct or empty that.'
            )
        return start, start + len(span)
    if not (found := occurrences(answer, span)):
        raise InputError(f'"span" {span!r} is not part of the answer. Copy whole words from it.')
    return found[0]


def evidence_in(documents: Sequence[Document], quote: str | None, must_occur: bool = True) -> list[Place]:
    """Wherever the documents have the quote, if there is one."""
    texts = [document.text for document in documents]
    places = [Place(at, *found) for at, text in enumerate(texts) for found in occurrences(text, quote or "")]
    if must_occur and (quote or "").strip() and not places:
        raise InputError(f'"evidence" {quote!r} is in no document. Copy it exactly.')
    return places
