"""Word, PowerPoint, Excel and EPUB files."""

import io
import struct
import zipfile
from datetime import date

import docx
import openpyxl
import pptx
import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from hypothesis import given, settings
from hypothesis import strategies as st
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Cm

from headtrace import InputError
from headtrace.documents.reading import extract
from headtrace.documents.table_text import table_text
from headtrace.judge.passages.splitting import find_passages

NAMES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
)
TOLLS = [["Bridge", "Vehicle", "Toll"], ["Velmor", "car", "€5"], ["", "lorry", "€9"]]
TOLL_ROWS = ["Bridge Velmor: Vehicle is car; Toll is €5.", "Bridge Velmor: Vehicle is lorry; Toll is €9."]


def saved(file):
    file.save(content := io.BytesIO())
    return content.getvalue()


def zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def rows_of(text):
    return [passage.text for passage in find_passages(text) if passage.kind == "row"]


def fill(table, rows):
    for down, row in enumerate(rows):
        for across, text in enumerate(row):
            table.cell(down, across).text = text


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def word_file(body):
    file = docx.Document()
    for element in list(parse_xml(f"<w:body {NAMES}>{body}</w:body>")):
        file.element.body.sectPr.addprevious(element)
    return file


def test_word_gives_its_parts_in_reading_order():
    file = docx.Document()
    file.sections[0].header.paragraphs[0].text = "Draft"
    file.sections[0].footer.paragraphs[0].text = "City works"
    file.add_heading("Tolls", 2)
    fill(table := file.add_table(3, 3), TOLLS)
    table.cell(1, 0).merge(table.cell(2, 0))
    fill(file.add_table(2, 3), [["Ferry", "Vehicle", "Fare"], ["Orl", "a|b", "€2"]])
    for style, text in (("List Bullet", "Cash"), ("List Number", "Stop"), ("List Number", "Pay")):
        file.add_paragraph(text, style)
    (document, warnings) = extract(saved(file), "a.docx")
    assert document.text.startswith("Draft\n\n## Tolls\n\n| Bridge | Vehicle | Toll |\n") and not warnings
    assert document.text.endswith("\n- Cash\n\n1. Stop\n\n2. Pay\n\nCity works")
    assert rows_of(document.text) == [*TOLL_ROWS, "Ferry Orl: Vehicle is a|b; Fare is €2."]


def test_word_loses_no_insertion_note_box_or_control():
    box = f"<w:pict><w:txbxContent><w:p>{run('Boxed.')}</w:p></w:txbxContent></w:pict>"
    half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    raised = '<w:vertAlign w:val="superscript"/>'
    file = word_file(
        f"<w:p>{run('It opened in ')}<w:del><w:r><w:delText>1978</w:delText></w:r></w:del>"
        f"<w:moveFrom>{run('moved')}</w:moveFrom><w:ins>{run('1987')}</w:ins>{run('unseen', '<w:vanish/>')}"
        f'<w:hyperlink>{run(".")}</w:hyperlink><w:r><w:footnoteReference w:id="7"/><mc:AlternateContent>'
        f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r></w:p>"
        f"<w:sdt><w:sdtContent><w:p>{run('10')}{run('6', raised)}{run(' and ')}<m:oMath>{half}</m:oMath>"
        "</w:p></w:sdtContent></w:sdt>"
    )
    notes = (
        f'<w:footnotes {NAMES}><w:footnote w:id="7"><w:p>{run("In May.")}</w:p></w:footnote></w:footnotes>'
    )
    part = Part(PackURI("/word/footnotes.xml"), "application/xml", notes.encode(), file.part.package)
    file.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    file.add_comment(file.add_paragraph("It is long.").runs, "Is it?", "Ada")
    document, (warning,) = extract(saved(file), "upload")
    assert document.text.split("\n\n") == [
        *("It opened in 1987.[^1]", "[^1]: In May.", "Boxed.", "10^6 and 1/2"),
        *("It is long.", "Comment by Ada: Is it?"),
    ]
    assert "tracked changes" in warning


def test_word_s_clauses_have_their_numbers():
    forms = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)"), ("upperRoman", "%4")]
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="{4 if at == 3 else 1}"/><w:numFmt w:val="{form}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for at, (form, text) in enumerate(forms)
    )
    again = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    items = [(90, 0), (90, 1), (90, 1), (90, 2), (90, 2), (90, 3), (90, 0), (90, 1), (91, 0), (91, 0)]
    file = word_file(
        "".join(
            f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{own}"/></w:numPr></w:pPr>'
            f"{run('x')}</w:p>"
            for own, depth in items
        )
    )
    rules = f'<w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{own}"><w:abstractNumId w:val="90"/>{more}</w:num>'
        for own, more in ((90, ""), (91, again))
    )
    file.part.numbering_part.element.extend(parse_xml(f"<w:numbering {NAMES}>{rules}</w:numbering>"))
    labels = extract(saved(file), "a.docx").document.text.split()[::2]
    assert labels == ["1.", "1.1", "1.2", "(a)", "(b)", "IV", "2.", "2.1", "1.", "2."]


def test_a_word_cell_keeps_its_paragraphs_and_its_own_table_in_its_row():
    file = docx.Document()
    fill(table := file.add_table(3, 3), [["Prices", "", ""], TOLLS[0], ["Velmor", "car", "€5"]])
    table.cell(0, 0).merge(table.cell(0, 2))
    table.cell(2, 1).add_paragraph("or van")
    fill(table.cell(2, 2).add_table(2, 2), [["night", "€3"], ["Sunday", "€1"]])
    assert extract(saved(file), "a.docx").document.text == (
        "Prices\n\n| Bridge | Vehicle | Toll |\n| Velmor | car or van | €5 night, €3; Sunday, €1 |"
    )


def test_slides_are_pages_and_lose_no_group_note_or_chart():
    file = pptx.Presentation()
    first, hidden, _, last = (file.slides.add_slide(file.slide_layouts[5]) for _ in range(4))
    first.shapes.title.text, hidden.shapes.title.text = "Bridges", "Old plan"
    hidden.element.set("show", "0")
    group = first.shapes.add_group_shape().shapes.add_group_shape().shapes
    for shapes, left, top, text in (
        (group, 1, 9, "Low"),
        (first.shapes, 9, 4.9, "Right"),
        (first.shapes, 1, 5, "Left\vside"),
    ):
        shapes.add_textbox(Cm(left), Cm(top), Cm(3), Cm(1)).text_frame.text = text
    first.notes_slide.notes_text_frame.text = "Say 1987."
    fill(table := last.shapes.add_table(3, 3, 0, Cm(5), Cm(9), Cm(3)).table, TOLLS)
    table.cell(1, 0).merge(table.cell(2, 0))
    data = CategoryChartData("0%")
    data.categories = ["North", "South"]
    data.add_series("Share", [0.45, 0.55])
    last.shapes.add_chart(XL_CHART_TYPE.PIE, 0, Cm(9), Cm(5), Cm(5), data)
    document, warnings = extract(saved(file), "a.pptx")
    assert document.text.startswith("# Bridges\n\nLeft\nside\n\nRight\n\nLow\n\nNotes:\n\nSay 1987.\n")
    assert rows_of(document.text) == [*TOLL_ROWS, "North: Share is 45%.", "South: Share is 55%."]
    assert [document.page_at(document.text.index(word)) for word in ("Bridges", "1987", "lorry")] == [1, 1, 4]
    assert warnings == ["a.pptx hides slide 2, so that is not read.", "a.pptx has no text on slide 3."]


def test_a_workbook_gives_each_table_of_each_visible_sheet():
    file = openpyxl.Workbook()
    sheet = file.active
    sheet.title = "Tolls"
    for row in (["Prices"], [], *TOLLS[:2], [], ["Velmor", "lorry", "€9"], [], ["Bridge", "Opened", "Used"]):
        sheet.append([None, *row])
    sheet.append([None, "Orl", date(1987, 5, 4), 0.45])
    sheet["C9"].number_format, sheet["D9"].number_format = "d mmmm yyyy", "0%"
    file.create_sheet("Old").sheet_state = "hidden"
    file["Old"]["A1"] = "unseen"
    document, warnings = extract(saved(file), "a.xlsx")
    assert document.text.startswith("# Tolls\n\nPrices\n\n| Bridge |") and "unseen" not in document.text
    assert rows_of(document.text) == [*TOLL_ROWS, "Bridge Orl: Opened is 4 May 1987; Used is 45%."]
    assert warnings == ["a.xlsx hides the sheet Old, so that is not read."]


def test_a_header_of_two_rows_is_joined():
    rows = [["Town", "2024", ""], ["Town", "Spring", "Autumn"], ["Orl", "5", "7"]]
    assert rows_of(table_text(rows)) == ["Town Orl: 2024 Spring is 5; 2024 Autumn is 7."]
    rows[:2] = [["Place", "Cars", ""], ["Town", "Spring", "Autumn"]]
    assert rows_of(table_text(rows)) == ["Place Town Orl: Cars Spring is 5; Cars Autumn is 7."]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("ab1 |\n", max_size=4), max_size=4), max_size=5))
def test_a_table_loses_no_word(rows):
    text = table_text(rows).replace("\\|", "|")
    assert all(word in text for row in rows for cell in row for word in cell.split())


def book(locked=None):
    files = {"b": "Text/one%20b.xhtml", "notes": "notes.xhtml", "a": "Text/../a.xhtml"}
    items = "".join(
        f'<item id="{key}" href="{path}" media-type="application/xhtml+xml"/>' for key, path in files.items()
    )
    page = '<?xml version="1.0"?><html><head><title/><script src="x"/></head><body><p>{}</p></body></html>'
    parts = {
        "META-INF/container.xml": '<container><rootfile full-path="O/p.opf"/></container>',
        "O/p.opf": '<package xmlns="http://www.idpf.org/2007/opf"><metadata><title>Bridges</title></metadata>'
        f'<manifest>{items}</manifest><spine><itemref idref="a"/><itemref idref="b"/></spine></package>',
        "O/a.xhtml": page.format("First."),
        "O/Text/one b.xhtml": page.format("Second&nbsp;é."),
        "O/notes.xhtml": page.format("A note."),
    }
    if locked:
        parts["META-INF/encryption.xml"] = f'<encryption><CipherReference URI="{locked}"/></encryption>'
    return zipped(parts)


@pytest.mark.parametrize("locked", [None, "O/font.otf"])
def test_a_book_gives_its_chapters_in_order(locked):
    document = extract(book(locked=locked), "a.epub").document
    assert (document.title, document.text.split()) == ("Bridges", ["First.", "Second", "é.", "A", "note."])


def test_a_book_that_lacks_a_listed_page_is_read_with_a_warning():
    with zipfile.ZipFile(io.BytesIO(book())) as whole:
        parts = {name: b"\n" + whole.read(name) for name in whole.namelist() if "notes" not in name}
    document, warnings = extract(zipped(parts), "a.epub")
    assert document.text.split() == ["First.", "Second", "é."] and "O/notes.xhtml" in warnings[0]


def understated(content):
    """The same archive, claiming that its last part unpacks to nine bytes."""
    at = content.rindex(b"PK\1\2") + 24
    return content[:at] + struct.pack("<I", 9) + content[at + 4 :]


BOMB = zipped({"word/document.xml": b" " * 2**21})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BOMB, "grows by more than 1 MiB"),
        (understated(BOMB), "grows by more than 1 MiB"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "has a password, or is in an older"),
        (book(locked="O/a.xhtml"), "DRM"),
        (book()[:-30], "may be damaged"),
        (b"", "may be damaged"),
        (zipped({"word/document.xml": "<"}), "may be damaged"),
        (zipped({"ppt/presentation.xml": "<"}), "may be damaged"),
        (zipped({"content.xml": ""}), "is no .docx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(monkeypatch, content, message):
    monkeypatch.setattr("headtrace.documents.archives.MAX_GROWTH_BYTES", 2**20)
    with pytest.raises(InputError, match=f"a.docx.*{message}"):
        extract(content, "a.docx")
