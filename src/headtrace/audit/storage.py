"""An audit's files: JSON Lines, which also serve as its journal, and Parquet or CSV made from those."""

import csv
import json
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from headtrace.answering.grounding import memory_share
from headtrace.answering.policy import as_written
from headtrace.atomic_files import replacing
from headtrace.audit.record import READABLE_VERSIONS, AuditRecord
from headtrace.audit.support import SUPPORTS, claim_counts, conflicts_of, flagged_claims, wrong_markers
from headtrace.errors import InputError
from headtrace.logs import stream_records
from headtrace.results import Result, printable

TABLES = (".parquet", ".csv")
SUFFIXES = (".jsonl", *TABLES)
_COLUMNS: dict[str, str] = {
    "format_version": "int64",
    "id": "string",
    "line": "int64",
    "question": "string",
    "answer": "string",
    "risk": "float64",
    "checker": "string",
    **dict.fromkeys(SUPPORTS, "int64"),  # how many claims have each
    "flagged_claims": "string",
    "claims": "string",
    "memory_share": "float64",
    "from_memory": "string",
    "conflicts": "string",
    "cited": "string",
    "flag_below": "float64",
    "p_answerable": "float64",
    "diagnosis": "string",
    "missed": "string",
    "wrong_markers": "string",
    "repair": "string",
    "repaired_answer": "string",
    "reviewed": "int64",
    "review_error": "string",
    "error": "string",
    "record": "string",  # the whole JSON line: the other columns are for reading and filtering
}


def read_audit(path: str | os.PathLike[str]) -> Iterator[AuditRecord]:
    """The records of a file that `headtrace audit` wrote, in any of its formats."""
    for where, line in stored_lines(Path(path)):
        try:
            yield AuditRecord.from_json(line, where)
        except InputError:
            if not is_torn(line):
                raise


def stored_lines(path: Path, is_to_be_rewritten: bool = False) -> Iterator[tuple[str, bytes]]:
    """Each record's place in the file, for messages, and its JSON."""
    try:
        if path.suffix.lower() not in TABLES:
            with path.open("rb") as file:
                yield from ((f"{path}, line {at}", line) for at, line in enumerate(file, 1) if line.strip())
            return
        for row in stream_records(path):
            if not isinstance(line := row.fields.get("record"), str):
                raise InputError(f"{row.where} is not an audit's result, or is damaged.")
            if is_to_be_rewritten and (added := row.fields.keys() - _COLUMNS.keys()):
                raise InputError(f"{path} has a column {min(added)!r} that an audit would not write again.")
            yield row.where, f"{line}\n".encode(errors="backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def opens_a_record(line: bytes) -> bool:
    """Whether it begins as a record does, however early it ends."""
    text = line.rstrip(b"\r\n")
    openings = (b'{"format_version": %d, "run": ' % version for version in READABLE_VERSIONS)
    return bool(text) and any(text[: len(start)] == start[: len(text)] for start in openings)


def is_torn(line: bytes) -> bool:
    """Whether it is the start of a record whose writer was killed."""
    return not line.endswith(b"\n") and opens_a_record(line)


def write_table(records: Iterable[AuditRecord], path: Path) -> None:
    """Write CSV or Parquet, as the name says. The file appears only when it is whole."""
    rows = map(_flat, records)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".csv":
            # The BOM tells spreadsheets that it is UTF-8.
            with scratch.open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.DictWriter(file, list(_COLUMNS))
                writer.writeheader()
                writer.writerows({name: _inert(cell) for name, cell in row.items()} for row in rows)
            return
        import pyarrow
        import pyarrow.parquet

        schema = pyarrow.schema(list(_COLUMNS.items()))
        with pyarrow.parquet.ParquetWriter(scratch, schema) as parquet:
            while batch := list(islice(rows, 1000)):
                parquet.write_table(pyarrow.Table.from_pylist(batch, schema))


def _flat(record: AuditRecord) -> dict[str, Any]:
    row: dict[str, Any] = {"format_version": record.format_version, "id": str(record.id), "line": record.line}
    row["record"] = record.to_json()
    if record.result is None:
        return row | {"error": printable(record.error or "")}
    if record.result.repairs:
        row |= {"repair": "repaired", "repaired_answer": record.result.answer}
    elif record.result.abstained:
        row["repair"] = "withheld"
    claims = (result := as_written(record.result)).claims()
    return row | {
        "question": result.question,
        "answer": result.answer,
        **_support_cells(record.checked),
        "memory_share": round(memory_share(result), 4),
        "from_memory": "\n".join(span.text for span in result.spans if span.source == "memory"),
        "conflicts": "\n".join(dict.fromkeys(conflict.quote for conflict in conflicts_of(result))),
        "cited": "\n".join(dict.fromkeys(cited.quote for claim in claims for cited in claim.citations)),
    }


def _support_cells(result: Result | None) -> dict[str, Any]:
    """Where claims were not judged the cells stay empty, so that none reads as "nothing was flagged"."""
    if result is None:
        return {}
    verdicts = [claim.model_dump(include={"text", "support", "p_supported"}) for claim in result.claims()]
    return {
        "risk": result.risk,
        "checker": result.checker,
        **{str(support): count for support, count in claim_counts(result).items()},
        "flagged_claims": "\n".join(claim.text for claim in flagged_claims(result)),
        "claims": json.dumps(verdicts),
        **result.model_dump(include={"flag_below", "p_answerable", "diagnosis", "review_error"}),
        "missed": "\n".join(citation.quote for citation in result.missed),
        "wrong_markers": "\n".join(result.answer[own.start : own.end] for own in wrong_markers(result)),
        "reviewed": sum(bool(claim.reviewed_by) for claim in result.claims()),
    }


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith("\t") else text
