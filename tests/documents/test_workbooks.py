import io
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from headtrace.documents.office.workbooks import read_sheets
from headtrace.logs import read_records
from headtrace.logs.columns import row_id

DAY = date(1987, 5, 4)
SHOWN = [
    (0.45, "0%", "45%"),
    (0.4567, "0.0%", "45.7%"),
    (2.5, '"$"#,##0.00', "$2.50"),
    (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
    (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
    (2.5, openpyxl.styles.numbers.BUILTIN_FORMATS[44], "$2.50"),
    (1234567, '0.0,,"M"', "1.2M"),
    (31901, "0.00E+00", "3.19E+04"),
    (1.5, "# ?/?", "1 1/2"),
    (501, "00000", "00501"),
    (412, '0 "m"', "412 m"),
    (0.1 + 0.2, "General", "0.3"),
    (123456789012345, "General", "123456789012345"),
    (1e300, "0.00", "1e+300"),
    (True, "General", "TRUE"),
    (DAY, "d mmmm yyyy", "4 May 1987"),
    (DAY, "[$-409]mmmm\\ d\\,\\ yyyy;@", "May 4, 1987"),
    (DAY, "DD.MM.YYYY", "04.05.1987"),
    (DAY, "mm-dd-yy", "1987-05-04"),  # the reader's own short date
    (datetime(1987, 5, 4, 21, 30), "d/m/yy h:mm AM/PM", "4/5/87 9:30 PM"),
    (time(9, 30), "h:mm", "9:30"),
    (timedelta(hours=30), "[h]:mm", "30:00"),
    ("=never computed", "General", "=never computed"),
]


def read(book):
    book.save(content := io.BytesIO())
    return {sheet.name: list(sheet.rows) for sheet in read_sheets(content, "book")}


@pytest.mark.parametrize("is_mac", [False, True])
def test_cells_are_read_as_excel_shows_them(is_mac):
    book = openpyxl.Workbook()
    if is_mac:
        book.epoch = CALENDAR_MAC_1904
    for number, (value, code, _) in enumerate(SHOWN, 1):
        book.active.cell(number, 1, value).number_format = code
    assert read(book) == {"Sheet": [[text] for *_, text in SHOWN]}


def test_merged_cells_reach_down_and_hidden_sheets_are_left_out():
    book = openpyxl.Workbook()
    for row in (["Title"], ["a", "shared"], ["b"], [], ["c", "own"]):
        book.active.append(row)
    for cells in ("A1:C1", "B2:C4"):
        book.active.merge_cells(cells)
    for state in ("hidden", "veryHidden"):
        book.create_sheet(state).sheet_state = state
    assert read(book) == {"Sheet": [["Title"], ["a", "shared"], ["b", "shared"], [], ["c", "own"]]}


def test_an_id_that_is_a_plain_number_stays_one(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "question"], [7, "A?"], ["7", "B?"], [7, "C?"]):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.save(tmp_path / "log.xlsx")
    assert [row_id(row.fields, {}) for row in read_records(tmp_path / "log.xlsx")] == [7, "7", "007"]
