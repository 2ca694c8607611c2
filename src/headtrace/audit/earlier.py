"""What earlier runs left, and whether this run may go on from it."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from headtrace.audit.fingerprints import fingerprint
from headtrace.audit.ledger import Ledger, is_in_place
from headtrace.audit.output import Output, earlier_records
from headtrace.audit.record import FORMAT_VERSION, AuditRecord
from headtrace.audit.thresholds import threshold_name
from headtrace.errors import InputError

_REPLACED = {
    "model": "the weights or the tokenizer of {} have changed",
    "checker": "the weights or the tokenizer of the checker {} have changed",
    "retriever": "the weights or the settings of the retriever {} have changed",
    "profile": "the model's profile has changed",
    "release": "an upgrade has changed the weights that come with headtrace",
}


class CannotResumeError(InputError):
    """The results are an audit's, but another's. `--restart` replaces them."""

    def __init__(self, cause: str, fix: str = "Give another --out") -> None:
        super().__init__(f"{cause}, so it cannot be resumed. {fix}, or add --restart to replace it.")


@dataclass
class Earlier:
    """The state of the results. Their usable records go into the ledger."""

    output: Output
    ledger: Ledger
    run: str
    generates: bool
    older: dict[Path, int] = field(default_factory=dict)  # the files of an earlier format, with that
    is_tidy: bool = True  # the records are those of the log's first rows, each once and in order
    has_mended_rows: bool = False
    judges: set[str] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)
    thresholds: dict[float | None, None] = field(default_factory=dict)  # in order

    def read(self) -> None:
        """Take in the results, or raise `CannotResumeError`."""
        for path in self.output.earlier_files():
            for number, (record, line) in enumerate(earlier_records(path), 1):
                if record and record.format_version < FORMAT_VERSION:
                    self._note_older(path, record.format_version)
                    break
                if record and record.run != self.run:
                    raise CannotResumeError(
                        f"{path} is from other input or settings, such as another model, checker or "
                        "reviewer, or --repair"
                    )
                self.is_tidy &= record is not None and self._take(path, record, line) == number
        self._check_files({})

    def threshold(self, asked: float | None) -> float | None:
        """The one for new records: a file keeps that with which it was begun.

        The default depends on the profile and the checker, so flags cannot be brought back to it.
        """
        if asked is None and (given := [own for own in self.thresholds if own is not None]):
            raise CannotResumeError(
                f"{self.output.path} was made with {threshold_name(given[0])}, and now no threshold is given",
                "Give that one or any other",
            )
        return next(iter(self.thresholds), asked)

    def _note_older(self, path: Path, version: int) -> None:
        if os.path.lexists(kept := self.output.kept_name(path, version)):
            raise CannotResumeError(
                f"{path} is an earlier release's, and cannot be kept as {kept}, which exists",
                "Move one of them, give another --out",
            )
        self.older[path] = version

    def _take(self, path: Path, record: AuditRecord, line: bytes) -> int | None:
        """Return the place of the record's row, if the line can stay as it is."""
        if record.generated and not self.generates:
            raise CannotResumeError(
                f"{path} has answers that the audit wrote itself, as for line {record.line}",
                "Add --generate to keep them",
            )
        row = self.ledger.match(record)
        if record.result is None and not (row and is_in_place(record, row)):
            self.has_mended_rows = True
            return None  # a bad row that was mended, or has moved while its message names its line
        if row is None:
            raise CannotResumeError(
                f"{path} is from other input or settings: the log changed, or how it is read did. It no "
                f"longer has the row {record.id!r} as that was at line {record.line}"
            )
        if not row.is_done:
            self.ledger.adopt(record, line, row)
        self.judges.add(record.judge)
        self.files |= record.files
        if record.result:
            self.thresholds[record.result.flag_below] = None
        return row.place if line.endswith(b"\n") and is_in_place(record, row) else None

    def _check_files(self, of_worker: Mapping[str, str]) -> None:
        for key, digest in self.files.items():
            if (of_worker.get(key) or fingerprint(key)) not in ("", digest):
                role, _, name = key.partition(":")
                raise CannotResumeError(f"Since {self.output.path} was begun, {_REPLACED[role].format(name)}")

    def check_rewritable(self) -> None:
        """Refuse results that are not an audit's, or hold something of the user's that would be lost."""
        for path in self.output.earlier_files():
            any(record for record, _ in earlier_records(path, is_to_be_rewritten=True))

    def make_way(self, new: AuditRecord, discards: bool) -> None:
        """Ready the journal for new records, after checking what shows only once the model has loaded."""
        self._check_files(new.files)  # loading may have fetched a new version
        if self.judges - {new.judge}:
            raise CannotResumeError(f"{self.output.path} was begun with another profile or precision")
        for path, version in self.older.items():
            self.output.set_aside(path, version)
        if discards:
            self.output.discard()
        elif not self.is_tidy or self.output.journal != self.output.path:
            self.output.rewrite(self.ledger.lines())

    def note_reuse(self) -> None:
        """Say that nothing was traced, and where it cannot be told whether the same files would judge now."""
        absent = [
            key.replace(":", " ", 1) for key, digest in self.files.items() if digest and not fingerprint(key)
        ]
        doubt = (
            f" Whether its {absent[0]} has changed cannot be told, since that is not here." if absent else ""
        )
        logging.getLogger("headtrace").warning("%s already has every row.%s", self.output.path, doubt)
