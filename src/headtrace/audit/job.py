"""Run an audit so that it can be killed at any moment: records are appended as soon as they are made."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from headtrace.audit.earlier import CannotResumeError, Earlier
from headtrace.audit.ledger import Ledger
from headtrace.audit.log_rows import log_rows
from headtrace.audit.output import Output
from headtrace.audit.reading import Reader, Rereading, Row, digest_of, fields_of
from headtrace.audit.record import AuditRecord
from headtrace.audit.storage import read_audit
from headtrace.audit.summary import Summary, summarise
from headtrace.audit.thresholds import at_threshold
from headtrace.audit.worker import Block, Worker, blocks_of
from headtrace.errors import InputError
from headtrace.jobs.parallel import Cluster, map_rows
from headtrace.jobs.runner import Progress
from headtrace.logs import RawRow
from headtrace.logs.columns import Columns, column_of, lacking
from headtrace.logs.names import NAMES
from headtrace.results.types import with_documents

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer

_SAMPLED = 100  # rows; if none of them can be used, the fault is the file's
_SYNCED_EVERY = 50  # records
_QUICK_REPORT = 1000  # rows; for more, its progress is shown
_note = logging.getLogger("headtrace").warning


@dataclass(frozen=True)
class Audit:
    """A log, the file that its records go to, and the settings that they are made with."""

    rows: Path
    out: Path
    load_tracer: "Callable[[], Tracer]"
    identity: Mapping[str, object]  # of the tracer: all that can change a verdict, but its threshold
    _: KW_ONLY
    columns: Columns = field(default_factory=dict)
    max_new_tokens: int = 128
    top_k: int | None = None
    verify: bool = False
    limit: int | None = None
    batch_rows: int = 16
    others: Sequence[Path] = ()  # further files, where the log is a batch
    generate: bool = False  # write an answer for a row that has none, which is otherwise a bad row
    flag_below: float | None = None  # results that were begun at another one are only read at this
    repair: bool = False
    remarks: Sequence[str] = ()  # the tracer's settings that change a record, but no verdict

    @cached_property
    def digest(self) -> str:
        """It changes with the settings, so that no file mixes two of them."""
        judging = digest_of([self.identity, self.max_new_tokens, self.top_k, self.verify])
        return "+".join([judging, *["repair"] * self.repair, *self.remarks])

    def run(
        self,
        progress: Progress,
        cluster: Cluster | None = None,
        restart: bool = False,
        report: Callable[[Iterable[AuditRecord], Summary], object] = summarise,
        on_change: Callable[[], object] = lambda: None,
    ) -> Summary:
        """Trace the rows that have no record yet, and give `report` all records to add to the summary.

        `restart` discards earlier records, unless they are of a restart that was interrupted. `on_change`
        is called before any row's record is written, since an earlier report is out of date from then on.
        """
        self._check_columns()
        try:
            output = Output(self.out, self.rows)
            with output.locked():
                complete = partial(self._complete, output, progress, cluster, on_change)
                try:
                    total, stored = complete(discards=restart and not output.is_restarting)
                except CannotResumeError:
                    if not restart:
                        raise
                    total, stored = complete(discards=True)
                summary = Summary(
                    flag_below=self.flag_below, stored_flag_below=stored, is_repairing=self.repair
                )
                report(self._records(total, progress, summary), summary)
                output.end_restart()
                return summary
        except (OSError, sqlite3.OperationalError) as error:
            raise InputError(f"The audit stopped: {error}. Mend that, and run it again to go on.") from error

    @property
    def reader(self) -> Reader:
        """How it takes the log's rows."""
        return Reader(self.columns, self.generate)

    def _raw_rows(self) -> Iterator[RawRow]:
        return log_rows(self.rows, self.columns, self.others)

    def first_rows(self) -> Iterator[RawRow]:
        """Enough of the log to tell what kind it is."""
        if self.rows.exists() and not self.rows.is_file():
            raise InputError(
                f"{self.rows} is not a file. An audit reads its rows again, so save them in one."
            )
        return islice(self._raw_rows(), _SAMPLED)

    def audited(self, total: int, log: Rereading | None = None) -> Iterator[tuple[AuditRecord, Row]]:
        """The first records of a finished run, at the threshold that was asked for, each with its row.

        This also shows whether the log still has the rows with which the run began.
        """
        log, stored = log or self._rereading(), read_audit(self.out)
        for _ in range(total):
            if (record := next(stored, None)) is None:
                raise InputError(f"{self.out} lost records during the audit. Run it again to mend that.")
            record, row = at_threshold(record, self.flag_below), log.next_row(record.row)
            for result in filter(None, (record.result, record.checked)):
                with_documents(result, row.logged.documents if row.logged else ())
            yield record, row

    def _rereading(self) -> Rereading:
        return Rereading(self.rows, self._raw_rows(), self.reader)

    def _records(self, total: int, progress: Progress, summary: Summary) -> Iterator[AuditRecord]:
        for record, row in self.audited(total, log := self._rereading()):
            if total > _QUICK_REPORT:
                progress("Reporting", row.place, total)
            yield record
        summary.late = sum(1 for _ in islice(log.rest(), self.limit and self.limit - total))
        summary.is_limited = next(log.rest(), None) is not None

    def _check_columns(self) -> None:
        causes = []
        for row in self.first_rows():
            try:
                names = {role: column_of(fields_of(row), role, self.columns) for role in NAMES}
                if not names["answer"] and not self.generate:
                    cause = lacking(row.fields, "answer", self.columns)
                    raise InputError(f"{cause}, or add --generate to have the model write the answers.")
            except InputError as error:
                causes.append(f"{row.where}: {error}")
                continue
            found = ", ".join(f"{role} in {name!r}" for role, name in names.items() if name)
            missing = "".join(f" It has no {role}." for role in ("question", "answer") if not names[role])
            _note("The first row has its %s.%s", found, missing)
            return
        raise InputError(causes[0] if causes else f"{self.rows} has no row to audit. Export its answers too.")

    def _complete(
        self,
        output: Output,
        progress: Progress,
        cluster: Cluster | None,
        on_change: Callable[[], object],
        discards: bool,
    ) -> tuple[int, float | None]:
        """Bring the results in line with the log. Return how many rows they have, and their threshold."""
        rows = (self.reader.identified(*numbered) for numbered in enumerate(self._raw_rows(), 1))
        with closing(Ledger(rows, self.limit)) as ledger:
            earlier = Earlier(output, ledger, self.digest, self.generate)
            if not discards:
                earlier.read()
            threshold = earlier.threshold(self.flag_below)
            if shared := ledger.shared_ids():
                _note("%s", shared)
            done = ledger.count_done()
            if done < ledger.total or not earlier.is_tidy:
                earlier.check_rewritable()
            progress("Auditing", done, ledger.total)
            if done < ledger.total:
                with closing(
                    map_rows(partial(_worker, self, threshold), self._due(earlier), cluster)
                ) as worked:
                    # Nothing is touched until the model has shown that it works.
                    first = next(worked)
                    earlier.make_way(AuditRecord.from_json(first[-1][1], "A record"), discards)
                    on_change()
                    _append(chain([first], worked), output, ledger, progress)
            else:
                earlier.note_reuse()
            if not earlier.is_tidy:
                output.rewrite(ledger.lines())
                _note("%s was brought in line with the log: one record for each row, in order.", output.path)
            output.make_table()
            return ledger.total, threshold

    def _due(self, earlier: Earlier) -> Iterator[Block]:
        """A row's neighbours can change the last digit of its scores, so a block with a row due is run whole.

        It then gives what an unbroken run would have. If the log has changed since, there was no such run.
        """
        ledger, log = earlier.ledger, self._rereading()
        written = [path.stat().st_mtime_ns for path in earlier.output.earlier_files()]
        is_newer = ledger.count_done() and self.rows.stat().st_mtime_ns >= max(written)
        rows = (log.next_row(ledger.digest_at(place)).raw for place in range(1, ledger.total + 1))
        blocks = blocks_of(chain(rows, log.rest()), self.batch_rows)
        for block in takewhile(lambda block: block[0][0] <= ledger.total, blocks):
            if due := [(place, raw) for place, raw in block if ledger.is_due(place)]:
                yield due if is_newer or earlier.has_mended_rows else block


def _append(
    worked: Iterator[list[tuple[int, str]]], output: Output, ledger: Ledger, progress: Progress
) -> None:
    done = ledger.count_done()
    with output.appending() as journal:
        for place, line in chain.from_iterable(worked):
            if ledger.is_due(place):
                journal.write(f"{line}\n".encode())
                journal.flush()
                ledger.add(place, line.encode())
                if (done := done + 1) % _SYNCED_EVERY == 0:
                    os.fsync(journal.fileno())
                progress("Auditing", done, ledger.total)


def _worker(audit: Audit, flag_below: float | None) -> Worker:
    options = {name: getattr(audit, name) for name in ("max_new_tokens", "top_k", "verify", "repair")}
    options["flag_below"] = flag_below
    return Worker(audit.load_tracer(), audit.digest, audit.reader, options, audit.identity)
