"""Audit records that a running server appends, one for each answer."""

import os
import threading
from pathlib import Path

from headtrace.audit.record import SERVER_RUN, AuditRecord
from headtrace.audit.storage import TABLES, is_torn
from headtrace.errors import InputError
from headtrace.results import Result


class LiveLog:
    """A JSON Lines file that `read_audit` opens. It is opened for each record, so it can be rotated."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() in TABLES:
            raise InputError(f"A log grows a line at a time, which {path} cannot. Give a .jsonl file.")
        self._path, self._lock, self._lines = path, threading.Lock(), 0
        try:
            self._append(b"")
            if path.is_file():  # and not a pipe, such as standard output
                self._go_on()
        except OSError as error:
            raise InputError(f"Cannot write to {path}: {error.strerror}. Give another --log.") from error

    def add(self, judge: str, reply_id: str, result: Result) -> None:
        """Record a result. After an `OSError`, the file is as it was."""
        with self._lock:
            record = AuditRecord(SERVER_RUN, judge, reply_id, self._lines + 1, result)
            self._append(f"{record.to_json()}\n".encode())
            self._lines += 1

    def _go_on(self) -> None:
        """Count the lines, and mend the last one if its writer was killed."""
        last = b"\n"
        with self._path.open("r+b") as file:
            for last in file:
                self._lines += not is_torn(last)
            if is_torn(last):
                file.truncate(file.tell() - len(last))
            elif not last.endswith(b"\n"):
                file.write(b"\n")

    def _append(self, line: bytes) -> None:
        # It holds users' questions, so only its owner may read a new file.
        with open(self._path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            size = os.fstat(file.fileno()).st_size
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                if file.seekable():  # half a line would spoil the next record too
                    file.truncate(size)
                raise
