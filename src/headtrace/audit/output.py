"""Where an audit writes: one run at a time, and never over a file that is not an audit's."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from headtrace.atomic_files import check_writable, claimed, real_path, replacing
from headtrace.audit.record import SERVER_RUN, AuditRecord
from headtrace.audit.storage import SUFFIXES, TABLES, opens_a_record, read_audit, stored_lines, write_table
from headtrace.errors import InputError


class Output:
    """The results, and the files that lie beside them while a run is under way."""

    def __init__(self, out: Path, log: Path) -> None:
        self.path = path = real_path(out)
        # The JSON Lines file that records are appended to. A table is made from it at the end.
        self.journal = path.with_name(f"{path.name}.partial") if out.suffix.lower() in TABLES else path
        self._restart_mark = path.parent / f".{path.name}.restarted"
        self._held, self._claimed = ExitStack(), set[tuple[int, int]]()
        if any(own.exists() and own.samefile(log) for own in (path, self.journal)):
            raise InputError(f"{out} is the input, which is never overwritten. Give another --out.")
        is_file = all(own.is_file() or not os.path.lexists(own) for own in (path, self.journal))
        if out.suffix.lower() not in SUFFIXES or path.suffix.lower() != out.suffix.lower() or not is_file:
            raise InputError(f"Cannot write {path}. Give a file that ends in {', '.join(SUFFIXES)}.")
        check_writable(path.parent, path.name, self.journal.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other audits out, under whatever name they reach the results."""
        try:
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=0), self._held:
                self._claim()
                yield
        except (Timeout, BlockingIOError):
            raise InputError(
                f"Another audit is writing {self.path}. Wait for it, or give another --out."
            ) from None

    def _claim(self) -> None:
        """The lock above goes by name, which a hard link gets around."""
        for path in filter(Path.exists, (self.path, self.journal)):
            if (file := (path.stat().st_dev, path.stat().st_ino)) not in self._claimed:
                self._held.enter_context(claimed(path))
                self._claimed.add(file)

    def earlier_files(self) -> list[Path]:
        """What earlier runs left."""
        paths = dict.fromkeys((self.path, self.journal))
        return [path for path in paths if path.exists() and path.stat().st_size]

    @property
    def is_restarting(self) -> bool:
        """Whether the records are of a run with --restart that has not finished."""
        return self._restart_mark.exists()

    def discard(self) -> None:
        """Begin a restart."""
        self.path.unlink(missing_ok=True)
        self.journal.unlink(missing_ok=True)
        self._restart_mark.touch()

    def end_restart(self) -> None:
        """From here on, --restart begins anew."""
        self._restart_mark.unlink(missing_ok=True)

    def kept_name(self, path: Path, version: int) -> Path:
        """Where the results or the journal go if they have an earlier format."""
        return path.with_name(f"{self.path.stem}.format-{version}{path.name.removeprefix(self.path.stem)}")

    def set_aside(self, path: Path, version: int) -> None:
        """Keep a file of an earlier format under its other name."""
        logging.getLogger("headtrace").warning(
            "%s has format %d, so an earlier release judged it, with another checker. It is kept as %s, and "
            "every row is audited again.",
            path, version, path.rename(self.kept_name(path, version)),
        )  # fmt: skip

    def rewrite(self, lines: Iterable[bytes]) -> None:
        """Replace the journal."""
        with replacing(self.journal) as scratch, scratch.open("wb") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())

    @contextmanager
    def appending(self) -> Iterator[BinaryIO]:
        """Open the journal at its end."""
        with self.journal.open("ab") as journal:
            self._claim()
            yield journal

    def make_table(self) -> None:
        """Turn the journal into the results, if those are a table."""
        if self.journal != self.path and self.journal.exists():
            write_table(read_audit(self.journal), self.path)
            self.journal.unlink()


def earlier_records(
    path: Path, is_to_be_rewritten: bool = False
) -> Iterator[tuple[AuditRecord | None, bytes]]:
    """Each record with its line, and None for one that was cut. Any other content is the user's own."""
    try:
        for where, line in stored_lines(path, is_to_be_rewritten):
            try:
                record = AuditRecord.from_json(line, where)
            except InputError:
                if not opens_a_record(line):
                    raise
                record = None
            if record and record.run == SERVER_RUN:
                raise InputError(f"{path} is a server's log, which an audit cannot make again.")
            yield record, line
    except InputError as error:
        raise InputError(f"{error} It is left as it is: mend it, or give another --out.") from None
