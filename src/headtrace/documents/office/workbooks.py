"""An xlsx workbook's visible sheets, as the text that Excel shows."""

import re
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from typing import IO, Any, NamedTuple

from headtrace.documents.archives import damage_named, parsed
from headtrace.documents.office.sheet_layout import SheetLayout
from headtrace.documents.runs import LEFT_OUT, finished, in_font, shifted
from headtrace.errors import InputError, needs_extra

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
_HEIGHTS = {"superscript": 1, "subscript": -1}


class Sheet(NamedTuple):
    """A sheet's rows from the first on, blank ones too. They can be gone through once."""

    name: str
    rows: Iterator[list[str]]  # of differing lengths


class Merged(str):
    """A cell's text, where it comes from a merged cell that begins in a row above."""


class Digits(str):
    """A cell's text, where the cell is a whole number with no format."""


class Uncomputed(str):
    """A formula, where the file does not hold its result."""


def read_sheets(file: IO[bytes], name: object) -> list[Sheet]:
    """The visible sheets. Their rows are read on demand, so `file` must stay open.

    A merged cell's text stands in its first column, in each of its rows that holds something else too.
    """
    values, formulas, is_stale = _opened(file, name)
    return [
        Sheet(sheet.title, _rows(sheet, formulas[sheet.title], name, is_stale))
        for sheet in values.worksheets
        if sheet.sheet_state == "visible"
    ]


def seen_sheets(file: IO[bytes], name: object) -> Iterator[tuple[Sheet, SheetLayout]]:
    """The same, without hidden rows and columns, and without struck or white text."""
    values, formulas, is_stale = _opened(file, name)
    for sheet in (sheet for sheet in values.worksheets if sheet.sheet_state == "visible"):
        layout, styles = _layout(sheet), values._differential_styles  # noqa: SLF001
        if any(styles[at].font and styles[at].font.strike for at in layout.conditional_formats):
            raise InputError(
                f"{name} strikes cells of the sheet {sheet.title} by a conditional format, which only Excel "
                "can work out. Remove that rule, or save the sheet as PDF."
            )
        rows = enumerate(_rows(sheet, formulas[sheet.title], name, is_stale, layout), 1)
        yield Sheet(sheet.title, _without_hidden(rows, layout)), layout


def _without_hidden(rows: Iterator[tuple[int, list[str]]], layout: SheetLayout) -> Iterator[list[str]]:
    for number, row in rows:
        if number not in layout.hidden_rows:
            yield [text for column, text in enumerate(row) if column not in layout.hidden_columns]


def _opened(file: IO[bytes], name: object) -> tuple[Any, Any, bool]:
    """The workbook with its values, and with its formulas, and whether Excel is to compute them anew."""
    with needs_extra("files", "Reading xlsx"):
        import openpyxl
        import xlfmt  # noqa: F401
    with damage_named(f"{name} as an xlsx workbook"):
        archive = zipfile.ZipFile(file)
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{name} unpacks to more than 1 GiB. Save it as CSV or Parquet.")
        values = openpyxl.load_workbook(file, read_only=True, data_only=True, rich_text=True)
        formulas = openpyxl.load_workbook(file, read_only=True)
        books = (parsed(archive.read(part)) for part in archive.namelist() if part == "xl/workbook.xml")
        asked = (own.get("fullCalcOnLoad") for book in books for own in book.iter("{*}calcPr"))
        return values, formulas, any(value in ("1", "true") for value in asked)


def _layout(sheet: Any) -> SheetLayout:
    with sheet._get_source() as source:  # noqa: SLF001
        return SheetLayout(source)


def _rows(
    values: Any, formulas: Any, name: object, is_stale: bool, seen_by: SheetLayout | None = None
) -> Iterator[list[str]]:
    with damage_named(f"{name} as an xlsx workbook"):
        merges = (seen_by or _layout(values)).merges
        for sheet in (values, formulas):
            sheet.reset_dimensions()  # some writers state them wrongly
        carried: dict[int, tuple[int, str]] = {}  # by column: the merged cell's last row, and its text
        both = zip(values.iter_rows(), formulas.iter_rows(values_only=True), strict=True)
        for number, (cells, written) in enumerate(both, 1):
            row = [_shown(cell, formula, is_stale) for cell, formula in zip(cells, written, strict=True)]
            if seen_by:
                row = [text and _seen(text, cell, seen_by) for text, cell in zip(row, cells, strict=True)]
            carried = {column: merge for column, merge in carried.items() if merge[0] >= number}
            if any(text for column, text in enumerate(row) if column not in carried):
                row += [""] * (max(carried, default=-1) + 1 - len(row))
                row = [carried[column][1] if column in carried else text for column, text in enumerate(row)]
            else:
                row = []
            carried |= {at: (last, Merged(row[at])) for at, last in merges.pop(number, ()) if at < len(row)}
            yield row


def _seen(text: str, cell: Any, layout: SheetLayout) -> str:
    """A run with a font of its own takes nothing from the cell's."""
    from openpyxl.utils.escape import unescape
    from xlfmt import format_value

    def formatted(words: str, font: Any) -> str:
        colour, is_on_white = font.color, not (layout.has_tables or layout.conditional_formats)
        is_white = colour and (
            colour.value == 0 if colour.type == "theme" else str(colour.value)[2:] == "FFFFFF"
        )
        if font.strike or (is_white and is_on_white and not cell.fill.fill_type):
            return LEFT_OUT
        name = font.rFont if hasattr(font, "rFont") else font.name
        return shifted(in_font(words, name), _HEIGHTS.get(font.vertAlign, 0))

    if isinstance(text, Uncomputed):
        return text
    if isinstance(runs := layout.rich_texts.get((cell.row, cell.column - 1), cell.value), list):
        text = "".join(formatted(unescape(str(run)), getattr(run, "font", cell.font)) for run in runs)
    else:
        text = formatted(text, cell.font)
    text = finished(text)
    # A format can hide text, or add to it.
    is_formatted = cell.data_type == "s" and ("@" in cell.number_format or cell.number_format.count(";") > 2)
    return str(format_value(text, cell.number_format)).strip() if text and is_formatted else text


def _shown(cell: Any, formula: object, is_stale: bool) -> str:
    from openpyxl.utils.escape import unescape
    from xlfmt import format_value

    value = cell.value
    # A formula that gave "" has the type "str". XlsxWriter gives every formula the result 0.
    is_missing = (value is None and cell.data_type != "str") or (is_stale and value == 0)
    if is_missing and isinstance(written := getattr(formula, "text", formula), str):
        return Uncomputed(written)
    if value is None or isinstance(value, str | list):
        return unescape(str(value or ""))
    code = _BUILT_IN.get(cell.style_array.numFmtId, cell.number_format)
    if code in ("General", "@") and type(value) is int:
        return Digits(value)  # Excel shortens a long one, such as an id, to fit its column
    if isinstance(value, timedelta):
        value /= timedelta(days=1)
    if cell.is_date:
        code = _DOT_IN_DATE.sub(r"\\.", code)
    try:
        text = str(format_value(value, code, date1904=cell.parent.parent.epoch.year == 1904)).strip()
    except (ArithmeticError, ValueError):  # too many digits for the format
        return str(value)
    # Some formats tell a negative number only by its colour.
    is_unsigned = isinstance(value, int | float) and value < 0 and not re.search(r"[-−(▼↓▲△]", text)
    return f"-{text}" if is_unsigned and "[red]" in code.lower() and re.search("[1-9]", text) else text
