"""The text of a PDF, in the order in which a person reads it."""

import threading

from headtrace.documents.extraction import Extracted, paged
from headtrace.documents.pdf.columns import lines_of
from headtrace.documents.pdf.margins import without_margins
from headtrace.documents.pdf.paragraphs import page_texts
from headtrace.errors import InputError, first_line, needs_extra

MAX_PAGES = 5000
_MOST_UNKNOWN = 0.3  # of a page's characters; a formula or a few ornaments stay below it
_PDFIUM = threading.Lock()  # it must never be called from two threads at once


def pdf_document(content: bytes, name: object) -> Extracted:
    """`pages` has the offset at which each page begins, which may be within a sentence."""
    with needs_extra("files", "Reading PDF"):
        import pypdfium2

        from headtrace.documents.pdf.glyphs import read_page
    try:
        with _PDFIUM, pypdfium2.PdfDocument(content) as file:
            if len(file) > MAX_PAGES:
                raise InputError(f"{name} has more than {MAX_PAGES:,} pages. Split it.")
            file.init_forms()
            pages = [read_page(file, number) for number in range(len(file))]
    except InputError:
        raise
    except (pypdfium2.PdfiumError, ArithmeticError, ValueError) as error:  # a place may be no number
        cause = first_line(error).rstrip(".")
        raise InputError(
            f"Cannot read the PDF {name}: {cause}. If it has a password, remove that first."
        ) from error
    if not any(page.rows for page in pages):
        raise InputError(f"{name} has no text, only pictures perhaps. Run OCR on it first.")
    texts = ["".join(piece.text for row in page.rows for piece in row) for page in pages]
    for number, text in enumerate(texts, 1):
        if text.count("\ufffd") > _MOST_UNKNOWN * len(text):
            raise InputError(
                f"The fonts on page {number} of {name} do not name their letters. Run OCR on it."
            )
    blank = ", ".join(str(number) for number, text in enumerate(texts, 1) if not text)
    unknown = ", ".join(str(number) for number, text in enumerate(texts, 1) if "\ufffd" in text)
    warnings = [f"{name} has no text on page {blank}. If that is a scan, run OCR on it."] * bool(blank)
    warnings += [f"{name} does not name some characters on page {unknown}, which read as \ufffd."] * bool(
        unknown
    )
    laid_out = [(heads, lines_of(rows), feet) for heads, rows, feet in without_margins(pages)]
    return Extracted(paged(page_texts(laid_out)), warnings)
