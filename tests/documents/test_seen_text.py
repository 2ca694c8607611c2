"""A document's text says what a person who opens the file sees."""

import io
import zipfile
from pathlib import Path

import docx
import openpyxl
import pptx
import pytest
import xlsxwriter
from docx.oxml import parse_xml
from lxml import etree
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Font, PatternFill
from pptx.util import Cm

from headtrace import InputError, read_documents
from headtrace.documents.reading import extract

NAMES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
)
A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
RAISED, LOWERED = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
SAMPLES = {
    "symbol.docx": "The daily dose is 5 µg. Store the vial at −20 °C.",
    "strike.docx": "Lorries are allowed on the bridge.",
    "hidden_by_style.docx": "lorries are allowed. Price 25 euros.\n\nDirect hidden:\n\nChar style:\n\nSymbol",
    "hidden_shape.pptx": "Basic plan\n\nCosts 5 euros.\n\nPro plan\n\nCosts 50 euros.\n\nNotes:",
    "hidden_column.xlsx": "prices in thousands\n\n| Item | Price | Total |\n| Car | 4.5 |  |",
    "struck_and_hidden.html": "Price 25 euros.\n\n5. Clause five",
    "two_columns.pdf": "The Velmor bridge opened in 1987 and is closed to lorries.\n\nThe Arle tunnel opened",
    "page-break.pdf": "switch the pump off and wait for twenty minutes before restarting it.",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_samples(name):
    (document,) = read_documents(Path(__file__).parent / "misread" / name)
    assert SAMPLES[name] in document.text and "SECRET" not in document.text


def text_of(file):
    file.save(content := io.BytesIO())
    return extract(content.getvalue(), "upload").document.text


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def style(name, kind, formats="", base=None, more=""):
    based = f'<w:basedOn w:val="{base}"/>' if base else ""
    return f'<w:style w:type="{kind}" w:styleId="{name}">{based}<w:rPr>{formats}</w:rPr>{more}</w:style>'


def word_file(body, styles=""):
    file = docx.Document()
    for element in list(parse_xml(f"<w:body {NAMES}>{body}</w:body>")):
        file.element.body.sectPr.addprevious(element)
    file.styles.element.extend(parse_xml(f"<w:styles {NAMES}>{styles}</w:styles>"))
    return file


def field(*parts):
    marks = ("begin", "separate", "end")
    return "".join(f'<w:r><w:fldChar w:fldCharType="{p}"/></w:r>' if p in marks else p for p in parts)


@pytest.mark.parametrize("kind", ["strike", "dstrike", "vanish"])
def test_word_leaves_out_text_by_any_style(kind):
    on, off = f"<w:{kind}/>", f'<w:{kind} w:val="0"/>'
    header = f'<w:tblStylePr w:type="firstRow"><w:rPr>{on}</w:rPr></w:tblStylePr>'
    styles = style("C0", "character", on) + style("C", "character", base="C0")
    styles += style("P0", "paragraph", on) + style("P", "paragraph", base="P0")
    styles += (
        style("Back", "paragraph", off, "P") + style("T", "table", on) + style("H", "table", more=header)
    )
    rows = (
        f"<w:tr><w:tc><w:p>{run('no')}</w:p></w:tc></w:tr><w:tr><w:tc><w:p>{run('five')}</w:p></w:tc></w:tr>"
    )
    by_character = run("no", '<w:rStyle w:val="C"/>')
    body = f"<w:p>{run('one ')}{run('no', on)}{run(' ')}{by_character}{run(' two')}</w:p>"
    body += f'<w:p><w:pPr><w:pStyle w:val="P"/></w:pPr>{run("no")}{run("three", off)}</w:p>'
    body += f'<w:p><w:pPr><w:pStyle w:val="Back"/></w:pPr>{run("four")}</w:p>'
    body += "".join(f'<w:tbl><w:tblPr><w:tblStyle w:val="{own}"/></w:tblPr>{rows}</w:tbl>' for own in "TH")
    assert text_of(word_file(body, styles)) == "one two\n\nthree\n\nfour\n\nfive"
    for place in ("w:docDefaults/w:rPrDefault/w:rPr", "w:style[@w:styleId='Normal']"):
        file = word_file(f"<w:p>{run('no')}{run('yes', off)}</w:p>")
        formats = parse_xml(f"<w:rPr {NAMES}>{on}</w:rPr>")
        file.styles.element.xpath(place)[0].append(formats if "Normal" in place else formats[0])
        assert text_of(file) == "yes"


def test_two_kinds_of_style_that_strike_cancel_out():
    styles = style("C", "character", "<w:strike/>") + style("P", "paragraph", "<w:strike/>")
    both = run("yes", '<w:rStyle w:val="C"/>')
    assert text_of(word_file(f'<w:p><w:pPr><w:pStyle w:val="P"/></w:pPr>{both}</w:p>', styles)) == "yes"


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 µg"),
        (run("\uf0b3\uf0b1", '<w:rFonts w:ascii="Symbol"/>'), "≥±"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FC"/><w:sym w:font="Symbol" w:char="00A3"/></w:r>', "✓≤"),
        (field("begin", '<w:r><w:instrText>SYMBOL 109 \\f "Symbol"</w:instrText></w:r>', "end"), "µ"),
        (
            f"{run('5')}<w:r><w:noBreakHyphen/></w:r>{run('10 hy')}<w:r><w:softHyphen/></w:r>{run('phen')}",
            "5-10 hyphen",
        ),
        (run("\u201120 de\u00adgrees"), "-20 degrees"),
        (run("10") + run("−", RAISED) + run("1", RAISED) + run("2", RAISED), "10^−12"),
        (run("10") + run("6", '<w:rStyle w:val="Up"/>'), "10^6"),
        (run("10") + run("6", '<w:position w:val="8"/>'), "10^6"),
        (run("2") + run("n", RAISED) + run(" on the 1") + run("st", RAISED), "2^n on the 1st"),
        (run("101") + run("2", LOWERED) + run(" H") + run("2", LOWERED) + run("O"), "101_2 H2O"),
        (run("1") + run("1", RAISED) + run("/") + run("2", LOWERED), "1 1/2"),
        (field("begin", "begin", "separate", run("no"), "end", "separate", run("yes"), "end"), "yes"),
        (run("yes") + run("no", '<w:color w:val="FFFFFF"/>'), "yes"),
        (run("yes", '<w:color w:val="FFFFFF"/><w:shd w:fill="000000"/>'), "yes"),
        (
            f"<w:pPr><w:rPr><w:del/></w:rPr></w:pPr>{run('It is not ')}</w:p><w:p>{run('open.')}",
            "It is not open.",
        ),
        (
            '<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:checkBox><w:default w:val="0"/><w:checked/>'
            f"</w:checkBox></w:ffData></w:fldChar></w:r>{field('end')}{run(' Insured')}",
            "☒ Insured",
        ),
    ],
)
def test_word_s_runs(runs, text):
    assert text_of(word_file(f"<w:p>{runs}</w:p>", style("Up", "character", RAISED))) == text


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ('<w:r><w:sym w:font="MT Extra" w:char="F06D"/></w:r>', "font MT Extra.*Replace it"),
        (field("begin") + run("lost"), "never ends"),
    ],
)
def test_a_word_file_whose_words_are_in_doubt_is_refused(runs, message):
    with pytest.raises(InputError, match=message):
        text_of(word_file(f"<w:p>{runs}</w:p>"))


def math(kind, *parts):
    inner = (part if part.startswith("<") else f"<m:r><m:t>{part}</m:t></m:r>" for part in parts)
    return f"<m:{kind}>{''.join(inner)}</m:{kind}>"


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (["1", math("f", math("num", "1"), math("den", "2"))], "1 1/2"),
        ([math("f", math("num", "1"), math("den", "2x"))], "1/(2x)"),
        ([math("rad", math("deg", "3"), math("e", "8"))], "8^(1/3)"),
        ([math("rad", math("deg"), math("e", "2")), "5"], "√2 5"),
        ([math("sSup", math("e", "10"), math("sup", "-3"))], "10^-3"),
        ([math("d", '<m:dPr><m:begChr m:val="|"/><m:endChr m:val="|"/></m:dPr>', math("e", "x"))], "|x|"),
        (
            [math("nary", '<m:naryPr><m:chr m:val="∑"/></m:naryPr>', math("sub", "i"), math("e", "x"))],
            "∑_i x",
        ),
        ([math("m", math("mr", math("e", "1"), math("e", "2")), math("mr", math("e", "3")))], "1, 2; 3"),
        (["x=", "<m:r><w:rPr><w:strike/></w:rPr><m:t>4</m:t></m:r>", math("r", "<m:t>5</m:t>")], "x=5"),
    ],
)
def test_equations_keep_their_value(parts, text):
    assert text_of(word_file(f"<w:p>{math('oMath', *parts)}</w:p>")) == text


def test_a_header_that_is_switched_off_is_not_read():
    file = docx.Document()
    (section,) = file.sections
    section.first_page_header.paragraphs[0].text, section.even_page_header.paragraphs[0].text = (
        "First",
        "Even",
    )
    assert not text_of(file)
    section.different_first_page_header_footer = True
    assert text_of(file) == "First"


def test_slides_leave_out_what_is_struck_hidden_or_beside_them():
    file = pptx.Presentation()
    slide = file.slides.add_slide(layout := file.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = "no", "no"
    layout.slide_master.element.find(".//{*}titleStyle//{*}defRPr").set("strike", "dblStrike")
    level = etree.SubElement(layout.placeholders[1].element.find(f".//{A}lstStyle"), f"{A}lvl1pPr")
    etree.SubElement(level, f"{A}defRPr", strike="sngStrike")
    group = slide.shapes.add_group_shape()
    group.element.find(".//{*}cNvPr").set("hidden", "1")
    for shapes, left in ((group.shapes, 1), (slide.shapes, -9)):
        shapes.add_textbox(Cm(left), 0, Cm(3), Cm(1)).text_frame.text = "no"
    paragraph = slide.shapes.add_textbox(0, 0, Cm(3), Cm(1)).text_frame.paragraphs[0]
    for text, formats in (
        ("40", {"strike": "sngStrike"}),
        ("10", {}),
        ("-3", {"baseline": "30000"}),
        (" \uf06dg", {}),
    ):
        (added := paragraph.add_run()).text = text
        added.font._rPr.attrib.update(formats)
    etree.SubElement(added.font._rPr, f"{A}sym", typeface="Symbol")
    assert text_of(file) == "10^-3 µg"


def test_names_beside_their_values_on_a_slide_are_read_across():
    file = pptx.Presentation()
    shapes = file.slides.add_slide(file.slide_layouts[6]).shapes
    for left, top, text in ((1, 1, "Toll"), (1, 3, "Length"), (9, 1, "€5"), (9, 3, "412 m")):
        shapes.add_textbox(Cm(left), Cm(top), Cm(3), Cm(1)).text_frame.text = text
    assert text_of(file).split("\n\n") == ["Toll", "€5", "Length", "412 m"]


def test_a_workbook_gives_only_the_cells_that_are_seen():
    sheet = (file := openpyxl.Workbook()).active
    price = CellRichText(TextBlock(InlineFont(strike=True), "40"), "25")
    power = CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6"))
    for value in (price, power, "m", 40, "no", "no", "yes", -5, "no"):
        sheet.append([value, "no", "no"])
    sheet["A3"].font, sheet["A4"].font = Font(name="Symbol"), Font(strike=True)
    sheet["A5"].number_format, sheet["A8"].number_format = ";;;", "0;[Red]0"
    sheet["A6"].font = sheet["A7"].font = Font(color="FFFFFF")
    sheet["A7"].fill = PatternFill("solid", fgColor="000000")
    sheet.row_dimensions[9].hidden = True
    sheet.column_dimensions.group("B", "C", hidden=True)
    assert text_of(file).split("\n\n") == ["# Sheet", "25", "10^6", "µ", "yes", "-5"]
    sheet.conditional_formatting.add("A1:A9", FormulaRule(["$B1"], font=Font(strike=True)))
    with pytest.raises(InputError, match="strikes cells of the sheet Sheet by a conditional format"):
        text_of(file)


def test_a_workbook_s_shared_texts_boxes_and_unsaved_results():
    with xlsxwriter.Workbook(content := io.BytesIO()) as file:
        sheet, hidden = file.add_worksheet("Tolls"), file.add_worksheet()
        sheet.write_rich_string("A1", "It is ", file.add_format({"font_strikeout": True}), "not", " open.")
        sheet.write_column("A2", [0, "=2+3"])
        sheet.insert_textbox("C3", "Boxed.")
        hidden.insert_textbox("C3", "no")
        hidden.hide()
    document, warnings = extract(content.getvalue(), "a.xlsx")
    assert document.text.split("\n\n") == ["# Tolls", "It is open.", "0", "Boxed."]
    assert "no results for formulas of the sheet Tolls" in warnings[1]


@pytest.mark.parametrize(
    ("css", "markup"),
    [
        ("", "<s>no</s><strike>no</strike> <del><b>no</b></del>yes"),
        ("", '<i style="TEXT-DECORATION: red Line-Through">no<b style="text-decoration:none">no</b></i>yes'),
        ("s {text-decoration: none}", "<s>yes</s>"),
        (".a .b, #c {text-decoration-line: line-through}", "<p class=a><i class=b>no</i><i id=c>no</i>yes"),
        (".a {display: none} .a.b {display: block}", "<p class=a>no<p class='a b'>yes"),
        (".a {display: none !important}", "<p class=a style='display: block'>no<p>yes"),
        ("p {display: none}", "<p>no<p style='display: block'>yes"),
        ("", "<p style='visibility: hidden'>no<!-- -->no<b style='visibility: visible'>yes</b>no"),
        ("@media print {p {display: none}} @media screen {i {display: none}}", "<p>yes<i>no</i>"),
        (
            "@media (max-width: 600px) {p {display: none}} @media (min-width: 40em) {i {display: none}}",
            "<p>yes<i>no",
        ),
        ("i {display: none} @layer base {p i {display: inline}}", "<p>yes<i>no</i>"),
        ("p { & > i {display: none} } p:hover, p:unknown {display: none}", "<p>yes<i>no</i>"),
        ("b ~ i {display: none}", "<i>yes</i><b></b><u></u><i>no</i>"),
        ("i {opacity: 0} b {font-size: 0px} u {color: #fff}", "<i>no</i><b>no</b><u>no</u>yes"),
        ("p {font-size: 0} i {font-size: 1rem}", "<p>no<i>yes</i>"),
        ("p {background: url(a.png)} i {color: white}", "<p><i>yes</i>"),
        ("i {position: absolute; left: -9999px} p {height: 0; overflow: hidden}", "yes<i>no</i><p>no"),
        ("", "<dialog>no</dialog><p hidden>no</p><video>no</video><svg><desc>no</desc></svg>yes"),
        ("", "<table><tr><td><s>no</s><td><s>no</s></table>yes"),
    ],
)
def test_a_page_s_hidden_and_struck_text_is_left_out(css, markup):
    assert extract(f"<style>{css}</style>{markup}".encode(), "a.html").document.text == "yes"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("It is <s>not</s> open.", "It is open."),
        ("5 <font face=Symbol>m</font>g, 10<span style='vertical-align: super'>6</span>", "5 µg, 10^6"),
        ("10<sup>−<b>1</b>2</sup> on the 1<sup>st</sup>", "10^−12 on the 1st"),
        ("<style>i::before {content: '−'} b {display: block}</style><i>20</i><b>5</b>", "−20 5"),
        ("<math><mn>1</mn><mfrac><mn>1</mn><mn>2</mn></mfrac><annotation>x</annotation></math>", "1 1/2"),
        ("<ol type=a><li><p>x<li hidden>no<li><s>no</s><li>y</ol>", "a. x\n\nc. y"),
        ("<ol style='list-style: none'><li>x<li>y</ol>", "x\n\ny"),
        ("<table><tr><td hidden>no<td>a<td><s>no</s><td>b</table>", "a | | b"),
    ],
)
def test_a_page_s_formatting_keeps_its_meaning(markup, text):
    assert extract(markup.encode(), "a.html").document.text == text


def test_a_page_that_would_take_too_long_is_refused(monkeypatch):
    monkeypatch.setattr("headtrace.documents.web.style_sheets._MOST_SIBLING_PAIRS", 50)
    page = "<style>p:nth-of-type(odd) {background: black; color: white} .absent ~ p {display: none}</style>"
    page += "<p>a" * 9
    assert extract(page.encode(), "a.html").document.text.count("a") == 9
    for markup, message in (
        (f"{page}<style>b ~ p {{display: none}}</style>", "rule b ~ p"),
        ("<b>" * 1500, "nested"),
    ):
        with pytest.raises(InputError, match=message):
            extract(markup.encode(), "a.html")


def test_linked_style_sheets_count_in_a_folder_and_in_a_book(tmp_path):
    parts = {
        "text/a.html": '<link rel="stylesheet" href="../css/a%20b.css"/><p><i>no</i><b>no</b>yes</p>',
        "css/a b.css": '@import "c.css"; i {display: none}',
        "css/c.css": "@import url(c.css); b {text-decoration: line-through}",
        "META-INF/container.xml": '<container><rootfile full-path="p.opf"/></container>',
        "p.opf": '<package><manifest><item id="a" href="text/a.html"/></manifest></package>',
    }
    with zipfile.ZipFile(tmp_path / "a.epub", "w") as book:
        for name, part in parts.items():
            book.writestr(name, part)
        book.extractall(tmp_path)
    assert [own.text for own in read_documents([tmp_path / "a.epub", tmp_path / "text/a.html"])] == [
        "yes"
    ] * 2
    # An upload's name gives no access to the disk.
    assert extract(parts["text/a.html"].encode(), str(tmp_path / "text/a.html")).document.text == "nonoyes"
