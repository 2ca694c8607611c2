"""An xlsx workbook's visible sheets, as the text that Excel shows."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from headtrace.errors import InputError, needs_extra
from headtrace.files.archives import damage_named

MAX_UNPACKED_BYTES = 2**30
# Built-in formats by number. Excel shows most of these as the reader's own country does, so they get a form
# that means one thing everywhere. openpyxl lacks the East Asian ones, and misspells 44 and 47.
_BUILT_IN = {
    **dict.fromkeys([14, 27, 28, 29, 30, 31, 36, 50, 51, 54, 57, 58], "yyyy-mm-dd"),
    22: "yyyy-mm-dd h:mm",
    32: "h:mm",
    33: "h:mm:ss",
    44: '"$"#,##0.00;"$"(#,##0.00)',
    47: "mm:ss.0",
}
_DOT_IN_DATE = re.compile(r"(?<=[dmyh])\.", re.IGNORECASE)  # xlfmt drops it, unless it is escaped


class Sheet(NamedTuple):
    """A sheet's rows from the first on, blank ones too. They can be gone through once."""

    name: str
    rows: Iterator[list[str]]  # of differing lengths


class Merged(str):
    """A cell's text, where it comes from a merged cell that begins in a row above."""


class Digits(str):
    """A cell's text, where the cell is a whole number with no format."""


def read_sheets(file: IO[bytes], name: object) -> list[Sheet]:
    """The visible sheets. Their rows are read on demand, so `file` must stay open.

    A merged cell's text stands in its first column, in each of its rows that holds something else too.
    """
    with needs_extra("files", "Reading xlsx"):
        import openpyxl
        import xlfmt  # noqa: F401
    with damage_named(f"{name} as an xlsx workbook"):
        if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{name} unpacks to more than 1 GiB. Save it as CSV or Parquet.")
        values, formulas = (
            openpyxl.load_workbook(file, read_only=True, data_only=computed) for computed in (True, False)
        )
    return [
        Sheet(sheet.title, _rows(sheet, formulas[sheet.title], name))
        for sheet in values.worksheets
        if sheet.sheet_state == "visible"
    ]


def _rows(values: Any, formulas: Any, name: object) -> Iterator[list[str]]:
    with damage_named(f"{name} as an xlsx workbook"):
        merges = _merges(values)
        for sheet in (values, formulas):
            sheet.reset_dimensions()  # some writers state them wrongly
        carried: dict[int, tuple[int, str]] = {}  # by column: the merged cell's last row, and its text
        both = zip(values.iter_rows(), formulas.iter_rows(values_only=True), strict=True)
        for number, (cells, written) in enumerate(both, 1):
            row = [_shown(cell, formula) for cell, formula in zip(cells, written, strict=True)]
            carried = {column: merge for column, merge in carried.items() if merge[0] >= number}
            if any(text for column, text in enumerate(row) if column not in carried):
                row += [""] * (max(carried, default=-1) + 1 - len(row))
                row = [carried[column][1] if column in carried else text for column, text in enumerate(row)]
            else:
                row = []
            carried |= {at: (last, Merged(row[at])) for at, last in merges.pop(number, ()) if at < len(row)}
            yield row


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, each merged cell's column from 0 and its last row. A read-only sheet does not tell."""
    from openpyxl.utils import range_boundaries

    merges = defaultdict(list)

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            column, first, _, last = range_boundaries(attributes["ref"])
            if column and first:
                merges[first].append((column - 1, last))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with sheet._get_source() as source:  # noqa: SLF001
        parser.ParseFile(source)
    return merges


def _shown(cell: Any, formula: object) -> str:
    from openpyxl.utils.escape import unescape
    from xlfmt import format_value

    value = cell.value
    if value is None:
        # Text that begins with = may never have been computed. A formula that gave "" has the type "str".
        value = formula if isinstance(formula, str) and cell.data_type != "str" else ""
    if isinstance(value, str):
        return unescape(value)
    code = _BUILT_IN.get(cell.style_array.numFmtId, cell.number_format)
    if code in ("General", "@") and type(value) is int:
        return Digits(value)  # Excel shortens a long one, such as an id, to fit its column
    if isinstance(value, timedelta):
        value /= timedelta(days=1)
    if cell.is_date:
        code = _DOT_IN_DATE.sub(r"\\.", code)
    try:
        return str(format_value(value, code, date1904=cell.parent.parent.epoch.year == 1904)).strip()
    except (ArithmeticError, ValueError):  # too many digits for the format
        return str(value)
