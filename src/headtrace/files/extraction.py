"""The text of PDF and HTML files. Offsets in results count the characters of what is returned here."""

import io
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from headtrace.errors import InputError, first_line, needs_extra
from headtrace.files.decoding import markup_of
from headtrace.text.documents import Document

MAX_PAGES = 5000
_UNSEEN = "//*[@hidden] | //template | //noscript | //del | //title"
# `head` is a block too, since lxml leaves HTML5 elements inside it where a page omits its <body> tag.
# inscriptis would lay cells side by side and number items. Sentences need each block in a paragraph.
_BLOCKS = (
    "article aside blockquote br button caption dd details div dl dt figcaption footer head header li main "
    "nav ol option section summary table tr ul"
)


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
    tree = html.document_fromstring(b"<html>" + markup.encode(), parser)
    title = " ".join(tree.xpath("string(//title[not(ancestor::svg)])").split())
    for element in tree.xpath(_UNSEEN):
        element.drop_tree()
    for element in tree.xpath("//tr/*/p[last() = 1] | //tr/*/div[last() = 1]"):  # a cell's only paragraph
        element.drop_tag()
    # Without its mark, 10 to the 6th would read as 106.
    for path, mark in (("//sup", "^"), ("//tr/*[position() > 1]", " | ")):
        for element in tree.xpath(path):
            element.text = mark + (element.text or "")
    for element in list(tree.iter("td", "th", *_BLOCKS.split())):
        element.tag = "span" if element.tag in ("td", "th") else "p"
    for element in tree.xpath("//pre"):
        element.set("style", "margin-top: 1em; margin-bottom: 1em")
    text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    return Extracted(Document(re.sub(r"\n\s*\n", "\n\n", text).strip(), title=title or None), warnings)
