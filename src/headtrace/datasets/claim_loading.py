"""Read files of labelled claims, whichever of the known sets each is."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from headtrace.datasets import ragtruth
from headtrace.datasets.own_claims import is_own, own_rows
from headtrace.datasets.public_claims import PUBLIC_SETS, PublicRecord
from headtrace.datasets.rows import LabelledRow, Split, in_split
from headtrace.errors import InputError
from headtrace.logs import RawRow, parse_records, read_records, stream_records
from headtrace.logs.columns import Columns


def has_claim_labels(path: Path) -> bool:
    """Whether `load_claim_rows` knows this file's kind, going by its first row. A pipe is not looked at."""
    if path.is_fifo():  # it can be read only once
        return False
    with closing(stream_records(path)) as rows:
        fields = next(rows).fields
    return any(knows(fields) for knows in (is_own, ragtruth.is_ragtruth, ragtruth.is_official, _set_of))


def load_claim_rows(
    paths: Sequence[Path], *, split: Split = "all", limit: int | None = None, columns: Columns | None = None
) -> list[LabelledRow]:
    """The rows of `split`. `limit` keeps a fixed random choice of that many groups of each set."""
    files = [read_records(path) for path in paths]
    official = [row for raw in files if ragtruth.is_official(raw[0].fields) for row in raw]
    rows = list(ragtruth.official_rows(official)) if official else []
    for raw in files:
        rows += () if ragtruth.is_official(raw[0].fields) else _rows_of_file(raw, columns or {})
    sets: dict[str, dict[str, list[LabelledRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if in_split(split, row.group) if row.split == "all" else split in ("all", row.split):
            sets[row.dataset][row.group].append(row)
    chosen = [
        row for groups in sets.values() for name in sorted(groups, key=_lot)[:limit] for row in groups[name]
    ]
    if not chosen:
        raise InputError(
            f"No labelled answers are left for the split {split!r}. Give more rows, or use 'all'."
        )
    return chosen


def written_rows(limit: int | None = None) -> list[LabelledRow]:
    """The model-written rows that come with headtrace, from `limit` sets of documents of each file."""
    rows = load_claim_rows(sorted((Path(__file__).parent / "written").glob("*.jsonl")), limit=limit)
    # They have few claims each, and would otherwise be drowned by a set of long answers.
    return [replace(row, weight=2.0) for row in rows]


@cache
def self_check_rows() -> list[LabelledRow]:
    """A few model-written rows on one set of documents, on which nothing is fitted."""
    return load_claim_rows([Path(__file__).parent / "built_in" / "self_check.jsonl"])


def _lot(group: str) -> bytes:
    """A fixed random order, in which a larger limit keeps all that a smaller one did."""
    return hashlib.sha256(group.encode(errors="replace")).digest()[1:]


def _set_of(fields: Mapping[str, Any]) -> type[PublicRecord] | None:
    return next((shape for shape in PUBLIC_SETS if shape.recognises(fields)), None)


def _rows_of_file(raw: Sequence[RawRow], columns: Columns) -> Iterator[LabelledRow]:
    fields = raw[0].fields
    if is_own(fields):
        return own_rows(raw, columns)
    if ragtruth.is_ragtruth(fields):
        return ragtruth.joined_rows(raw)
    if shape := _set_of(fields):
        return (row for record in parse_records(shape, raw) for row in record.rows())
    raise InputError(
        f'{raw[0].where} has no claim label, only {", ".join(fields)}. Add a "support" column, or give '
        "one of the sets in docs/data.md."
    )
