"""The text of PDF and HTML files. Offsets in results count the characters of what is returned here."""

import io
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from headtrace.errors import InputError, first_line, needs_extra
from headtrace.files.decoding import markup_of
from headtrace.files.table_text import MOST_COLUMNS, repeated
from headtrace.text.documents import Document

MAX_DOCUMENT_BYTES = 16 * 2**20  # several times the longest window of any model
MAX_PAGES = 5000
_UNSEEN = "//*[@hidden] | //template | //noscript | //del | //title"
# `head` is a block too, since lxml leaves HTML5 elements inside it where a page omits its <body> tag.
# inscriptis would lay cells side by side and number items. Sentences need each block in a paragraph.
_BLOCKS = (
    "article aside blockquote br button caption dd details div dl dt figcaption footer head header li main "
    "nav ol option section summary table tr ul"
)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_LONGEST_CELL = 2000  # characters


class Extracted(NamedTuple):
    """A file's text, and what its reader should know, such as which parts were left out."""

    document: Document
    warnings: Sequence[str] = ()  # whole sentences that name the file


def paged(texts: Sequence[str]) -> Document:
    """Pages are joined by a blank line, and `pages` has the offset of each."""
    starts = accumulate((len(text) + 2 for text in texts[:-1]), initial=0)
    return Document("\n\n".join(texts), pages=tuple(starts))


def pdf_document(content: bytes, name: object) -> Extracted:
    """The text of each page."""
    with needs_extra("files", "Reading PDF"):
        import pypdf
    try:
        pages = pypdf.PdfReader(io.BytesIO(content)).pages
        texts = [page.extract_text().strip() for page in pages] if len(pages) <= MAX_PAGES else None
    except Exception as error:  # a damaged file can make pypdf raise nearly anything
        raise InputError(
            f"Cannot read the PDF {name}: {first_line(error)}. If it has a password, remove that first."
        ) from error
    if texts is None:
        raise InputError(f"{name} has more than {MAX_PAGES:,} pages. Split it.")
    if not any(texts):
        raise InputError(f"{name} has no text, only pictures perhaps. Run OCR on it first.")
    blank = ", ".join(str(number) for number, text in enumerate(texts, 1) if not text)
    warnings = [f"{name} has no text on page {blank}. If that is a scan, run OCR on it."] * bool(blank)
    # Fonts may map to lone surrogates.
    return Extracted(paged([text.encode(errors="replace").decode() for text in texts]), warnings)


def html_document(content: bytes, name: object) -> Extracted:
    """What a browser shows, with a blank line between blocks. The title is that of the page."""
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml import html

    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    markup, warnings = markup_of(content, name)
    # A browser shows what follows these end tags, and lxml would drop it.
    markup = re.sub(r"(?i)</(?:body|html)\s*>", "", markup)
    # In XHTML these may close themselves. As HTML they would swallow the rest of the page.
    markup = re.sub(r"(?i)<(?:title|script|style|iframe|textarea)\b[^<>]*/>", "", markup)
    tree = html.document_fromstring(b"<html>" + markup.encode(), parser)
    title = " ".join(tree.xpath("string(//title[not(ancestor::svg)])").split())
    for element in tree.xpath(_UNSEEN):
        element.drop_tree()
    for element in tree.xpath("//tr/*/p[last() = 1] | //tr/*/div[last() = 1]"):  # a cell's only paragraph
        element.drop_tag()
    for element in tree.iter("sup"):  # without its mark, 10 to the 6th would read as 106
        element.text = "^" + (element.text or "")
    for table in tree.xpath("//table[not(.//table)]"):
        _level_rows(table)
    for row in tree.iter("tr"):
        for element in row.findall("*")[1:]:
            element.text = " | " + (element.text or "")
    for element in list(tree.iter("td", "th", *_BLOCKS.split())):
        element.tag = "span" if element.tag in ("td", "th") else "p"
    for element in tree.xpath("//pre"):
        element.set("style", "margin-top: 1em; margin-bottom: 1em")
    text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    return Extracted(Document(re.sub(r"\n\s*\n", "\n\n", text).strip(), title=title or None), warnings)


def _level_rows(table: Any) -> None:
    """Make each row one line with a cell for every column. A table that lays out a page keeps its blocks."""
    carried: dict[int, tuple[int, str]] = {}  # by column: the merged cell's last row, and its text
    room = MOST_COLUMNS + 8 * len(table.xpath(".//td | .//th"))  # so that a small page stays small
    for number, row in enumerate(table.iter("tr")):
        cells = row.xpath("td | th")
        carried = {column: merge for column, merge in carried.items() if merge[0] >= number}
        if room <= 0:
            carried = {}
        if len(cells) + len(carried) < 2 or any(len(cell.text_content()) > _LONGEST_CELL for cell in cells):
            continue
        column = 0
        for cell in [*cells, None]:
            while column in carried and (room := room - 1) > 0:
                added = row.makeelement("td")
                added.text, column = carried[column][1], column + 1
                row.append(added) if cell is None else cell.addprevious(added)
            if cell is not None:
                for block in cell.iterdescendants("p", "pre", *_HEADINGS, *_BLOCKS.split()):
                    block.tag, block.text, block.tail = "span", f" {block.text or ''}", f" {block.tail or ''}"
                merge = (number + _span(cell, "rowspan") - 1, repeated(cell.text_content()))
                width = min(_span(cell, "colspan"), MOST_COLUMNS)
                carried |= dict.fromkeys(range(column, column + width), merge)
                column += 1


def _span(cell: Any, way: str) -> int:
    digits = re.match(r"\s*([1-9][0-9]{0,8})", cell.get(way, ""))
    return int(digits[1]) if digits else 1
