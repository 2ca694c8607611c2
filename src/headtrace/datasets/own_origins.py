"""A user's own labels of where an answer came from. docs/data.md describes the columns."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

from headtrace.datasets.own_claims import evidence_in, is_own, span_in
from headtrace.datasets.rows import Label, LabelledRow
from headtrace.errors import InputError
from headtrace.logs import RawRow, parse_records
from headtrace.logs.columns import Columns, LoggedRow, logged_row
from headtrace.request import Request
from headtrace.text.documents import check_text


class _Origin(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    source: Literal["context", "both", "memory"] | None = None
    span: str | None = None
    evidence: str | None = None

    @field_validator("source", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.strip().lower() or None if isinstance(value, str) else value


def origin_rows(raw: RawRow, columns: Columns) -> list[LabelledRow]:
    """The row as labelled. One with no `source` is a gold answer, and is shown without its source too."""
    if is_own(raw.fields) and raw.path.is_fifo():
        raise InputError(f"{raw.where} labels a claim, but comes through a pipe. Save the rows in a file.")
    (origin,) = parse_records(_Origin, [raw])
    try:
        return _rows(logged_row(raw.fields, columns), origin)
    except InputError as error:
        raise InputError(f"{raw.where}: {error}") from None


def _rows(logged: LoggedRow, origin: _Origin) -> list[LabelledRow]:
    asked, answer = (
        Request.checked(logged.question, logged.documents),
        check_text(logged.answer or "", "The answer"),
    )
    start, end = span_in(answer, origin.span)
    stated, span = origin.source != "memory", origin.span or answer
    copies = evidence_in(asked.documents, span, must_occur=False)
    places = evidence_in(asked.documents, origin.evidence) or (copies if stated else [])
    if origin.source is None and not places:
        raise InputError(
            f'{span!r} is in no document, so its label is unknown. Add "source": "context" or "memory".'
        )
    label = Label.of_answer(start, end, stated, places[0] if len(places) == 1 else None)
    row = LabelledRow(asked.question, asked.documents, answer, (label,), "own", asked.question)
    sources = {place.document for place in places + copies}
    rest = tuple(document for at, document in enumerate(asked.documents) if at not in sources)
    if origin.source is None and any(document.text.strip() for document in rest):
        return [row, replace(row, documents=rest, labels=(Label.of_answer(start, end, False),))]
    return [row]
