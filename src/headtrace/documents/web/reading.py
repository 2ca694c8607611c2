"""The text of an HTML page, as a browser shows it."""

import re
from collections.abc import Callable
from typing import Any

from headtrace.documents.decoding import markup_of
from headtrace.documents.extraction import Extracted
from headtrace.documents.office.equations import mathml_equation
from headtrace.documents.office.word_numbers import list_number
from headtrace.documents.runs import LEFT_OUT, finished
from headtrace.documents.table_text import MOST_COLUMNS, repeated
from headtrace.errors import InputError
from headtrace.text.documents import Document

# `head` is a block too, since lxml leaves HTML5 elements inside it where a page omits its <body> tag.
# inscriptis would lay cells side by side and number items. Sentences need each block in a paragraph.
_BLOCKS = (
    "article aside blockquote br button caption dd details div dl dt figcaption footer head header li main "
    "nav ol option section summary table tr ul"
)
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_LONGEST_CELL = 2000  # characters
_LIST_FORMS = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}


def html_document(content: bytes, name: object, linked: Callable[[str], bytes]) -> Extracted:
    """What a browser shows, with a blank line between blocks. `linked` gives its style sheets."""
    try:
        return _document(content, name, linked)
    except RecursionError as error:
        raise InputError(f"{name} is nested too deeply. Close its tags, or print it as a PDF.") from error


def _document(content: bytes, name: object, linked: Callable[[str], bytes]) -> Extracted:
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml import html

    from headtrace.documents.web.styles import apply_styles

    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    markup, warnings = markup_of(content, name)
    # A browser shows what follows these end tags, and lxml would drop it.
    markup = re.sub(r"(?i)</(?:body|html)\s*>", "", markup)
    # In XHTML these may close themselves. As HTML they would swallow the rest of the page.
    markup = re.sub(r"(?i)<(?:title|script|style|iframe|textarea)\b[^<>]*/>", "", markup)
    tree = html.document_fromstring(b"<html>" + markup.encode(), parser)
    title = " ".join(tree.xpath("string(//title[not(ancestor::svg)])").split())
    apply_styles(tree, linked, name)
    for element in tree.xpath("//math[not(ancestor::math)]"):
        element.text, element[:] = mathml_equation(element), []
    for element in tree.iter("ol"):
        _number_items(element)
    for element in tree.xpath("//tr/*/p[last() = 1] | //tr/*/div[last() = 1]"):  # a cell's only paragraph
        element.drop_tag()
    for table in tree.xpath("//table[not(.//table)]"):
        _level_rows(table)
    for row in tree.iter("tr"):
        for element in row.xpath("td | th")[1:]:
            element.text = " | " + (element.text or "")
    for element in list(tree.iter("td", "th", *_BLOCKS.split())):
        element.tag = "span" if element.tag in ("td", "th") else "p"
    for element in tree.xpath("//pre"):
        element.set("style", "margin-top: 1em; margin-bottom: 1em")
    text = finished(Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text())
    text = re.sub(r"(?m)^[ |]+$|(?<=\S) $", "", text)  # where the words of a row or a line's end were struck
    return Extracted(Document(re.sub(r"\n\s*\n", "\n\n", text).strip(), title=title or None), warnings)


def _number_items(items: Any) -> None:
    """Clauses are cited by their numbers. A list of one item needs none, unless it states one."""
    entries, step = items.findall("li"), -1 if "reversed" in items.attrib else 1
    if len(entries) == 1 and not items.get("start") and not entries[0].get("value"):
        return
    number = _whole(items, "start", len(entries) if step < 0 else 1)
    for entry in entries:
        number, form = _whole(entry, "value", number), entry.get("type", items.get("type", ""))
        if form != "none" and any(text.strip(f"{LEFT_OUT} \t\r\n") for text in entry.itertext()):
            has_own_text = (entry.text or "").strip() or not len(entry) or entry[0].tag != "p"
            first = entry if has_own_text else entry[0]
            first.text = f"{list_number(number, _LIST_FORMS.get(form, ''))}. {first.text or ''}"
        number += step


def _level_rows(table: Any) -> None:
    """Make each row one line with a cell for every column. A table that lays out a page keeps its blocks."""
    carried: dict[int, tuple[int, str]] = {}  # by column: the merged cell's last row, and its text
    budget = MOST_COLUMNS + 8 * len(table.xpath(".//td | .//th"))  # so that a small page stays small
    for number, row in enumerate(table.iter("tr")):
        cells = row.xpath("td | th")
        carried = {column: merge for column, merge in carried.items() if merge[0] >= number}
        if budget <= 0:
            carried = {}
        if len(cells) + len(carried) < 2 or any(len(cell.text_content()) > _LONGEST_CELL for cell in cells):
            continue
        column = 0
        for cell in [*cells, None]:
            while column in carried and (budget := budget - 1) > 0:
                added = row.makeelement("td")
                added.text, column = carried[column][1], column + 1
                row.append(added) if cell is None else cell.addprevious(added)
            if cell is not None:
                for block in cell.iterdescendants("p", "pre", *_HEADINGS, *_BLOCKS.split()):
                    block.tag, block.text, block.tail = "span", f" {block.text or ''}", f" {block.tail or ''}"
                merge = (number + _whole(cell, "rowspan", 1) - 1, repeated(cell.text_content()))
                width = min(_whole(cell, "colspan", 1), MOST_COLUMNS)
                carried |= dict.fromkeys(range(column, column + width), merge)
                column += 1


def _whole(element: Any, attribute: str, default: int) -> int:
    digits = re.match(r"\s*([1-9][0-9]{0,8})", element.get(attribute, ""))
    return int(digits[1]) if digits else default
