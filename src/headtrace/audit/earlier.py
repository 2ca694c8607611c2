"""What earlier runs left, and whether this run may go on from it."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from headtrace.audit.fingerprints import fingerprint
from headtrace.audit.ledger import Ledger, Match, is_in_place
from headtrace.audit.output import Output, earlier_records
from headtrace.audit.reading import digest_of
from headtrace.audit.record import FORMAT_VERSION, AuditRecord
from headtrace.errors import InputError
from headtrace.results.support import judged_part

_REPLACED = {
    "model": "the weights or the tokenizer of {} have changed",
    "checker": "the weights or the tokenizer of the checker {} have changed",
    "retriever": "the weights or the settings of the retriever {} have changed",
    "profile": "the model's profile has changed",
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
    is_same_run: Callable[[AuditRecord], bool]
    generates: bool
    has_checker: bool
    format_1: list[Path] = field(default_factory=list)
    is_tidy: bool = True  # the records are those of the log's first rows, each once and in order
    has_mended_rows: bool = False
    has_old_format: bool = False
    judges: set[str] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)

    def read(self) -> None:
        """Take in the results, or raise `CannotResumeError`."""
        runs: set[str] = set()
        for path in self.output.earlier_files():
            for number, (record, line) in enumerate(earlier_records(path), 1):
                if record and record.run not in runs:
                    if not self.is_same_run(record):
                        raise CannotResumeError(
                            f"{path} is from other input or settings, such as another model or profile"
                        )
                    runs.add(record.run)
                if record and record.format_version == 1:
                    self._note_format_1(path)
                    break
                self.is_tidy &= record is not None and self._take(path, record, line) == number
        self._check_files({})

    def _note_format_1(self, path: Path) -> None:
        if os.path.lexists(kept := self.output.format_1_name(path)):
            raise InputError(
                f"{path} has format 1, in which claims were not judged, and cannot be kept as {kept}, "
                "which exists. Move one of them, give another --out, or add --restart to replace it."
            )
        self.format_1.append(path)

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
        if not self._stands(record, row):
            self.has_mended_rows = True
            return None
        if not row.is_done:
            self.ledger.adopt(record, line, row)
        self.judges.add(record.judge)
        self.files |= record.files
        self.has_old_format |= record.format_version < FORMAT_VERSION
        return row.place if line.endswith(b"\n") and is_in_place(record, row) else None

    def _stands(self, record: AuditRecord, row: Match) -> bool:
        """Whether a stored verdict is one that this audit could give. Any other row is judged again."""
        if (result := record.result) is None:
            return True
        # Format 2 has no digest of a row, which may have been read otherwise then.
        is_of_row = record.row or row.answer == digest_of(None if record.generated else result.answer)
        is_partly_hidden = result.reasoning and not record.generated and not judged_part(result).start
        lacks_checker = self.has_checker and not result.checker
        return bool(record.checked and is_of_row and not is_partly_hidden and not lacks_checker)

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
        for path in self.format_1:
            self.output.set_aside(path)
        if discards:
            self.output.discard()
        elif not self.is_tidy or self.has_old_format or self.output.journal != self.output.path:
            self.output.rewrite(self.ledger.lines())

    def note_reuse(self) -> None:
        """Say that nothing was traced, and where it cannot be told whether the same files would judge now."""
        absent = [
            key.replace(":", " ", 1) for key, digest in self.files.items() if digest and not fingerprint(key)
        ]
        doubt = (
            f" Whether its {absent[0]} has changed cannot be told, since that is not here." if absent else ""
        )
        if not self.files:  # as in format 2
            doubt = " It has no digest of the model's files. If those have changed, add --restart."
        logging.getLogger("headtrace").warning("%s already has every row.%s", self.output.path, doubt)


def prefix_digests(log: Path) -> Iterator[str]:
    """Formats 1 and 2 knew a log by its bytes. These are its digests as it may have been before it grew."""
    content = hashlib.sha256()
    with log.open("rb") as file:
        for line in file:
            text = line.rstrip(b"\r\n")
            for part in (text, line[len(text) :]):
                content.update(part)
                yield content.hexdigest()
