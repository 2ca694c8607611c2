"""Run an audit so that it can be killed at any moment: each record is appended as soon as it is made."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from headtrace.audit.record import AuditRecord
from headtrace.audit.storage import SUFFIXES, TABLES, is_torn, read_audit, write_table
from headtrace.audit.worker import Worker, blocks_of, fields_of
from headtrace.batch.parallel import Cluster, map_rows
from headtrace.batch.resumable import check_writable, replacing
from headtrace.errors import InputError
from headtrace.text.rows import RawRow, stream_records
from headtrace.text.rows.columns import Columns, column_of, expanded
from headtrace.text.rows.names import NAMES

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer

_SAMPLED = 100  # rows; if none of them can be used, the fault is the file's
_CANNOT_RESUME = "so it cannot be resumed. Give another --out, or add --restart to replace it."
_SYNCED_EVERY = 50  # records


@dataclass(frozen=True)
class Audit:
    rows: Path
    out: Path
    load_tracer: "Callable[[], Tracer]"
    identity: Mapping[str, object]  # of the tracer: all that can change a result
    columns: Columns = field(default_factory=dict)
    max_new_tokens: int = 128
    top_k: int | None = None
    verify: bool = False
    limit: int | None = None
    batch_rows: int = 16

    @cached_property
    def digest(self) -> str:
        with self.rows.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        settings = [content, self.identity, self.columns, self.max_new_tokens, self.top_k, self.verify]
        return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def journal(self) -> Path:
        return (
            self.out.with_name(f"{self.out.name}.partial") if self.out.suffix.lower() in TABLES else self.out
        )

    def raw_rows(self) -> Iterator[RawRow]:
        return islice(expanded(stream_records(self.rows)), self.limit)

    def run(
        self, progress: Callable[[str, int, int], None], cluster: Cluster | None = None, restart: bool = False
    ) -> None:
        """Go on from whatever an earlier run of the same audit wrote. `restart` discards another audit's."""
        self._check()
        total, lock = sum(1 for _ in self.raw_rows()), self.out.with_name(f".{self.out.name}.lock")
        try:
            with FileLock(lock, timeout=0):
                first = self._first_record(restart)
                done = 0 if restart else self._resume()
                progress("Auditing", min(done, total), total)
                # Blocks are run whole, also where an earlier run or the limit ended inside one.
                blocks = blocks_of(expanded(stream_records(self.rows)), self.batch_rows)
                due = takewhile(lambda block: block[0][0] <= total, blocks if done < total else ())
                left = (block for block in due if block[-1][0] > done)
                with closing(map_rows(partial(_worker, self, self.digest), left, cluster)) as worked:
                    records = (line for block in worked for place, line in block if done < place <= total)
                    # Nothing is touched until the model has shown that it works.
                    for line in islice(records, 1):
                        self._admit(AuditRecord.from_json(line, "A record"), first, restart)
                        self._append(chain([line], records), done, partial(progress, "Auditing"), total)
                if self.journal != self.out:
                    write_table(read_audit(self.journal), self.out)
                    self.journal.unlink()
        except Timeout:
            raise InputError(
                f"Another audit is writing {self.out}. Wait for it, or give another --out."
            ) from None
        except OSError as error:
            raise InputError(f"The audit stopped: {error}. Mend that, and run it again to go on.") from error

    def _check(self) -> None:
        if self.rows.exists() and not self.rows.is_file():
            raise InputError(
                f"{self.rows} is not a file. An audit reads its rows twice, so save them in one."
            )
        sample = list(islice(expanded(stream_records(self.rows)), _SAMPLED))
        if any(path.exists() and path.samefile(self.rows) for path in (self.out, self.journal)):
            raise InputError(f"{self.out} is the input, which is never overwritten. Give another --out.")
        if self.out.suffix.lower() not in SUFFIXES or self.out.is_dir():
            raise InputError(f"Cannot write {self.out}. Give a file that ends in {', '.join(SUFFIXES)}.")
        check_writable(self.out.parent)
        causes = []
        for row in sample:
            try:
                names = {role: column_of(fields_of(row), role, self.columns) for role in NAMES}
            except InputError as error:
                causes.append(f"{row.where}: {error}")
                continue
            found = ", ".join(f"{role} in {name!r}" for role, name in names.items() if name)
            missing = "" if names["answer"] else " It has no answer, so one is generated."
            logging.getLogger("headtrace").warning("The first row has its %s.%s", found, missing)
            return
        raise InputError(causes[0])

    def _first_record(self, restart: bool) -> AuditRecord | None:
        """Of an earlier run. A file that this audit may not go on with is refused."""
        first = None
        for path in (path for path in (self.out, self.journal) if path.exists() and path.stat().st_size):
            try:
                first = next(read_audit(path), first)
            except InputError as error:
                raise InputError(f"{error} It is left as it is: give another --out.") from None
            if first and first.run != self.digest and not restart:
                raise InputError(f"{path} is from other input or settings, {_CANNOT_RESUME}")
        return first

    def _admit(self, new: AuditRecord, first: AuditRecord | None, restart: bool) -> None:
        if restart:
            self.out.unlink(missing_ok=True)
            self.journal.unlink(missing_ok=True)
        elif first and first.judge != new.judge:
            raise InputError(f"{self.out} was begun with another profile or precision, {_CANNOT_RESUME}")

    def _append(
        self, lines: Iterable[str], done: int, progress: Callable[[int, int], None], total: int
    ) -> None:
        with self.journal.open("a", encoding="ascii", newline="\n") as journal:
            for number, line in enumerate(lines, done + 1):
                journal.write(line + "\n")
                journal.flush()
                if number % _SYNCED_EVERY == 0:
                    os.fsync(journal.fileno())
                progress(number, total)

    def _resume(self) -> int:
        """Bring the journal to a whole record, and count those."""
        if not self.journal.exists():
            if not self.out.exists() or not self.out.stat().st_size:
                return 0
            with (
                replacing(self.journal) as scratch,
                scratch.open("w", encoding="ascii", newline="\n") as file,
            ):
                file.writelines(record.to_json() + "\n" for record in read_audit(self.out))
        done = size = 0
        with self.journal.open("a+b") as journal:
            journal.seek(0)
            for line in journal:
                if not is_torn(line):
                    if not line.endswith(b"\n") or self.digest.encode() not in line[:64]:
                        raise InputError(
                            f"{self.journal}, line {done + 1} is damaged. Delete it and all after it."
                        )
                    done, size = done + 1, size + len(line)
            journal.truncate(size)
        return done


def _worker(audit: Audit, digest: str) -> Worker:
    return Worker(audit.load_tracer(), digest, audit.columns, audit.max_new_tokens, audit.top_k, audit.verify)
