"""Turn blocks of raw rows into records. Short rows go through the model together."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from headtrace.audit.record import AuditRecord
from headtrace.errors import InputError, first_line
from headtrace.results import Result
from headtrace.text.rows import RawRow
from headtrace.text.rows.columns import Columns, LoggedRow, logged_row, row_id

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer

Block = Sequence[tuple[int, RawRow]]  # rows, each with its place from 1
_BLOCK_CHARACTERS = 8000


def blocks_of(rows: Iterable[RawRow], most: int) -> Iterator[Block]:
    """They depend on the file alone, since a row's neighbours can change the last digit of its scores.

    The first ones are small, so that results show at once.
    """
    block: list[tuple[int, RawRow]] = []
    size = 0
    for place, row in enumerate(rows, 1):
        own = len(str(row.fields))
        if block and (size + own > _BLOCK_CHARACTERS or len(block) >= min(most, max(block[0][0] - 1, 1))):
            yield block
            block, size = [], 0
        block.append((place, row))
        size += own
    if block:
        yield block


def fields_of(row: RawRow) -> dict[str, object]:
    if row.fault:
        raise InputError(f"It {row.fault}")
    return row.fields


@dataclass(frozen=True)
class Worker:
    tracer: "Tracer"
    digest: str
    columns: Columns
    max_new_tokens: int
    top_k: int | None
    verify: bool

    def __call__(self, block: Block) -> list[tuple[int, str]]:
        """Each row's place, and its record as a line of JSON."""
        rows: dict[int, LoggedRow] = {}
        for place, raw in block:
            with suppress(Exception):  # `_record` meets it again, and reports it
                rows[place] = logged_row(fields_of(raw), self.columns)
        results: dict[int, Result] = {}
        if self.top_k is None and not self.verify:
            for is_asked in (False, True):
                alike = {place: row for place, row in rows.items() if (row.answer is None) == is_asked}
                with suppress(
                    Exception
                ):  # one bad row spoils its batch; alone, each shows whether it is that
                    results |= (
                        zip(alike, self._together(list(alike.values())), strict=True)
                        if len(alike) > 1
                        else ()
                    )
        return [(place, self._record(place, raw, results.get(place)).to_json()) for place, raw in block]

    @cached_property
    def _judge(self) -> str:
        identity = self.tracer._profile.summary.model_dump_json() + self.tracer.model.precision
        return hashlib.sha256(identity.encode()).hexdigest()[:8]

    def _together(self, rows: Sequence[LoggedRow]) -> list[Result]:
        from headtrace.answering.together import ask_together, trace_together

        if rows[0].answer is None:
            return ask_together(self.tracer, rows, self.max_new_tokens)
        return trace_together(self.tracer, rows)

    def _record(self, place: int, raw: RawRow, result: Result | None) -> AuditRecord:
        named = row_id(raw.fields, self.columns)
        record = partial(AuditRecord, self.digest, self._judge, place if named is None else named, raw.number)
        try:
            row = logged_row(fields_of(raw), self.columns)
            return record(result or self._alone(row), row.answer is None)
        except Exception as error:  # such as too little memory: one row must not stop every later run
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {first_line(error)}"
            return record(error=f"{raw.unit.capitalize()} {raw.number}: {cause}")

    def _alone(self, row: LoggedRow) -> Result:
        if row.answer is None:
            return self.tracer.ask(
                row.question, row.documents, self.max_new_tokens, top_k=self.top_k, verify=self.verify
            )
        return self.tracer.trace(
            row.question, row.documents, row.answer, top_k=self.top_k, verify=self.verify
        )
