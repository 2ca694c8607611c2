"""Turn blocks of raw rows into records. Short rows go through the model together."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from headtrace.audit.fingerprints import model_files, tracer_files
from headtrace.audit.reading import Reader
from headtrace.audit.record import AuditRecord
from headtrace.errors import HeadtraceError, InputError, first_line
from headtrace.logs import RawRow
from headtrace.request import Request
from headtrace.results import Result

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


@dataclass(frozen=True)
class Worker:
    """Audits blocks of rows with one tracer, here or on a cluster."""

    tracer: "Tracer"
    digest: str
    reader: Reader
    options: Mapping[str, Any] = field(default_factory=dict)  # of each request
    identity: Mapping[str, object] = field(default_factory=dict)  # of the tracer

    def __call__(self, block: Block) -> list[tuple[int, str]]:
        """Each row's place, and its record as a line of JSON."""
        requests: dict[int, Request] = {}
        for place, raw in block:
            with suppress(Exception):  # `_record` meets it again, and reports it
                requests[place] = self._request(raw)
        results: dict[int, Result] = {}
        try:
            if len(requests) > 1:
                results = dict(zip(requests, self._results(list(requests.values())), strict=True))
        except Exception as error:  # one bad row spoils its batch; alone, each shows whether it is that
            _stop_unless_of_a_row(error)
            logging.getLogger("headtrace").warning(
                "Rows %d to %d failed as a batch, and are read one by one. The cause was %s",
                block[0][0], block[-1][0], _cause(error),
            )  # fmt: skip
        return [(place, self._record(place, raw, results.get(place)).to_json()) for place, raw in block]

    @cached_property
    def _judge(self) -> str:
        return judge_digest(self.tracer)

    @cached_property
    def _files(self) -> Callable[[str | None], dict[str, str]]:
        """A record's `files`, for the entailment model that checked it. All are on disk once it has."""
        shared = tracer_files(self.tracer, self.identity)
        return cache(
            lambda checker: shared | (model_files("checker", checker.partition("+")[0]) if checker else {})
        )

    def _request(self, raw: RawRow) -> Request:
        row = self.reader.logged(raw)
        options = dict(self.options)
        if row.answer is not None:  # the limit on new tokens would only reserve room that is never used
            options.pop("max_new_tokens", None)
            options["answer"] = row.answer
        return Request.checked(row.question, row.documents, history=row.history, system=row.system, **options)

    def _results(self, requests: Sequence[Request]) -> list[Result]:
        from headtrace.answering.pipeline import warn_of_limit

        warn_of_limit(responses := self.tracer.pipeline.respond_all(requests))
        return [response.result for response in responses]

    def _record(self, place: int, raw: RawRow, result: Result | None) -> AuditRecord:
        row = self.reader.identified(place, raw)
        record = partial(AuditRecord, self.digest, self._judge, row.id, raw.number, row=row.digest)
        try:
            request = self._request(raw)
            result = result or self._results([request])[0]
            if not record(result).checked:
                raise InputError(result.error or "The answer has no sentence that can be checked.")
        except Exception as error:  # such as too little memory: one row must not stop every later run
            _stop_unless_of_a_row(error)
            return record(error=f"{raw.unit.capitalize()} {raw.number}: {_cause(error)}")
        return record(result, request.answer is None, files=self._files(result.checker))


def _stop_unless_of_a_row(error: Exception) -> None:
    """A model that cannot be loaded, or a profile that cannot be used, would fail every row alike."""
    if isinstance(error, HeadtraceError) and not isinstance(error, InputError):
        raise error


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {first_line(error)}"


def judge_digest(tracer: "Tracer") -> str:
    """A record's `judge`: a digest of the profile, the precision and whether there is a reviewer."""
    identity = tracer.pipeline.profile.summary.model_dump_json() + tracer.model.precision
    identity += "reviewed" if tracer.pipeline.reviewer else ""
    return hashlib.sha256(identity.encode()).hexdigest()[:8]
