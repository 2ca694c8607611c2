"""Rows from CSV, TSV, xlsx and Parquet."""

import csv
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

from headtrace.errors import InputError, first_line, needs_extra
from headtrace.text.rows.names import is_known
from headtrace.text.rows.raw import MAX_ROW_CHARACTERS, MAX_WHOLE_BYTES, RawRow, raw_row

_DELIMITERS = ",\t;"
_SAMPLE = 30  # rows among which the header is sought
_Record = tuple[int, Sequence[Any] | csv.Error]  # its first line, and its cells


def delimited_rows(text: TextIO, path: Path) -> Iterator[RawRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))

    def records(delimiter: str) -> Iterator[_Record]:
        text.seek(0)
        reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
        while True:
            line = reader.line_num + 1
            try:
                yield line, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield line, error

    def fit(delimiter: str) -> tuple[int, int]:
        sample = [cells for _, cells in islice(records(delimiter), _SAMPLE) if isinstance(cells, list)]
        widths = Counter(len(cells) for cells in sample if len(cells) > 1)
        return max((sum(map(is_known, cells)) for cells in sample), default=0), max(
            widths.values(), default=0
        )

    delimiter = max(_DELIMITERS, key=fit)
    if not fit(delimiter)[1]:
        raise InputError(f"{path} has no columns. Give JSON, JSON Lines, CSV, TSV, Parquet or xlsx.")
    return _under_header(records(delimiter), path, "line")


def workbook_rows(file: IO[bytes], path: Path) -> Iterator[RawRow]:
    with needs_extra("files", "Reading xlsx"):
        import openpyxl
    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_WHOLE_BYTES:
            raise InputError(f"{path} unpacks to more than 1 GiB. Save it as CSV or Parquet.")
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        heads = {sheet.title: list(islice(_cells(sheet), _SAMPLE)) for sheet in book.worksheets}
        filled = [name for name, rows in heads.items() if any(map(_filled, rows))]
        sheets = [
            name for name in filled if any(sum(map(is_known, row)) > 1 for row in heads[name])
        ] or filled
        if len(sheets) > 1:
            raise InputError(
                f"{path} has rows on several sheets: {', '.join(sheets)}. Save one in its own file."
            )
        for name in sheets:
            yield from _under_header(enumerate(_cells(book[name]), 1), path, "row", ragged=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{path} is not a whole xlsx workbook: {first_line(error)}. Save it again."
        ) from error


def parquet_rows(file: IO[bytes], path: Path) -> Iterator[RawRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(file, buffer_size=2**20).iter_batches(256, use_threads=False)
        for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
            yield raw_row(path, "row", number, row)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file: {first_line(error)}. Copy it again.") from error


def _cells(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    return (["" if cell is None else cell for cell in row] for row in sheet.iter_rows(values_only=True))


def _filled(cells: Sequence[Any] | csv.Error) -> int:
    return 0 if isinstance(cells, csv.Error) else sum(bool(str(cell).strip()) for cell in cells)


def _under_header(
    records: Iterable[_Record], path: Path, unit: str, ragged: bool = False
) -> Iterator[RawRow]:
    """Blank rows and titles above the header are skipped. `ragged` rows may leave out empty last cells."""
    rest = (record for record in records if isinstance(record[1], csv.Error) or _filled(record[1]))
    sample = list(islice(rest, _SAMPLE))
    readable = {at: cells for at, (_, cells) in enumerate(sample) if not isinstance(cells, csv.Error)}
    if not readable:
        return
    named = (at for at, cells in readable.items() if sum(map(is_known, cells)) > 1)
    # Otherwise, the first row that is about as full as the fullest: pandas leaves its index column unnamed.
    fullest = max(map(_filled, readable.values()))
    full = (at for at, cells in readable.items() if _filled(cells) >= min(fullest, max(2, fullest - 1)))
    top = next(chain(named, full))
    header = [str(cell).strip().lower() for cell in readable[top]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    needed = 0 if ragged else max(at for at, name in enumerate(header) if name) + 1
    for number, cells in chain(sample[top + 1 :], rest):
        if isinstance(cells, csv.Error):
            yield RawRow(path, unit, number, {}, f"is not valid CSV: {cells}. Check its quotation marks.")
        elif len(cells) < needed or _filled(cells[len(header) :]):
            fault = (
                f"has {len(cells)} cells under {len(header)} names. Quote any cell that holds the separator."
            )
            yield RawRow(path, unit, number, {}, fault)
        else:
            padded = zip(header, [*cells, *[""] * len(header)], strict=False)
            yield RawRow(path, unit, number, {name: cell for name, cell in padded if name})
