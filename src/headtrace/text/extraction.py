"""The text of PDF and HTML files. Offsets in results count the characters of what is returned here."""

import io
import logging
import re
from html.parser import HTMLParser
from itertools import accumulate

from headtrace.errors import InputError, first_line, needs_extra
from headtrace.text.documents import Document

MAX_PAGES = 5000
_BLOCKS = (
    "address article aside blockquote br caption dd details div dl dt figcaption footer form h1 h2 h3 h4 "
    "h5 h6 header hr li main nav ol p pre section summary table tr ul"
)
_UNSEEN = ("script", "style", "template", "noscript", "title")


def pdf_document(content: bytes, name: object) -> Document:
    """Pages are joined by a blank line, and `pages` has the offset of each."""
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
    if blank := [str(number) for number, text in enumerate(texts, 1) if not text]:
        logging.getLogger("headtrace").warning("%s has no text on page %s.", name, ", ".join(blank))
    texts = [text.encode(errors="replace").decode() for text in texts]  # fonts may map to lone surrogates
    starts = accumulate((len(text) + 2 for text in texts[:-1]), initial=0)
    return Document("\n\n".join(texts), pages=tuple(starts))


def html_document(markup: str) -> Document:
    """What a browser shows, with a blank line between blocks. The title is that of the page."""
    parser = _Visible()
    parser.feed(markup)
    parser.close()
    blocks = (re.sub(r"[ \t\r\n\f]+", " ", "".join(block)).strip() for block in parser.blocks)
    return Document("\n\n".join(filter(None, blocks)), title=" ".join(parser.title.split()) or None)


class _Visible(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[list[str]] = [[]]
        self.title = ""
        self._inside = ""  # an element whose content is not shown

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN:
            self._inside = self._inside or tag
        elif tag in _BLOCKS.split():
            self.blocks.append([])
        elif tag in ("td", "th") and "".join(self.blocks[-1]).strip():
            self.blocks[-1].append(" | ")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = ""
        elif tag in _BLOCKS.split():
            self.blocks.append([])

    def handle_data(self, data: str) -> None:
        if not self._inside:
            self.blocks[-1].append(data)
        elif self._inside == "title" and not self.title:
            self.title = data
