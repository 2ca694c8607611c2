"""The text of an Excel workbook: each visible sheet under its name, as Excel shows its cells."""

import io
import posixpath
from collections.abc import Iterable, Iterator
from zipfile import ZipFile

from headtrace.documents.archives import keep_first_choices, parsed, unread_parts
from headtrace.documents.extraction import MAX_DOCUMENT_BYTES, Extracted
from headtrace.documents.office.drawings import is_hidden, shape_paragraphs
from headtrace.documents.office.workbooks import Uncomputed, seen_sheets
from headtrace.documents.table_text import has_figures, is_title, table_text
from headtrace.errors import InputError
from headtrace.text.documents import Document

_UNREAD = {"charts": "xl/charts/", "notes on cells": "xl/comments", "embedded files": "xl/embeddings/"}
_BOOK = "xl/workbook.xml"
_WARNINGS = (
    "hides the sheet {}, so that is not read.",
    "hides or filters rows or columns of the sheet {}, so those are not read.",
    "holds no results for formulas of the sheet {}, so their cells are empty. Open it and save it again.",
)


def sheets_document(content: bytes, archive: ZipFile, name: object) -> Extracted:
    """A sheet's printed header and footer come before its tables, and its text boxes after them."""
    blocks, size, partly_hidden, uncomputed = [], 0, list[str](), dict[str, None]()
    listed = {sheet.get("name"): sheet for sheet in parsed(archive.read(_BOOK)).iter("{*}sheet")}
    parts = _links(archive, _BOOK, "/worksheet")
    for sheet, layout in seen_sheets(io.BytesIO(content), name):
        rows = []
        for row in sheet.rows:
            if any(isinstance(text, Uncomputed) for text in row):
                row, uncomputed[sheet.name] = (
                    ["" if isinstance(text, Uncomputed) else text for text in row],
                    None,
                )
            rows.append(row if any(row) else [])
            # Many cells can share one long text, so a small file may hold a huge one.
            if (size := size + sum(map(len, row)) + len(rows[-1]) + 1) > MAX_DOCUMENT_BYTES:
                raise InputError(f"{name} has more than {MAX_DOCUMENT_BYTES // 2**20} MiB of text. Split it.")
        (link,) = (value for key, value in listed[sheet.name].items() if key.endswith("}id"))
        if own := list(filter(None, [*map(table_text, _tables(rows)), *_text_boxes(archive, parts[link])])):
            blocks += [f"# {sheet.name}", *filter(None, layout.margins), *own]
        partly_hidden += [sheet.name] * bool(layout.hidden_rows or layout.hidden_columns)
    hidden = [title for title, sheet in listed.items() if sheet.get("state", "visible") != "visible"]
    warnings = [
        f"{name} {warning.format(', '.join(titles))}"
        for warning, titles in zip(_WARNINGS, (hidden, partly_hidden, uncomputed), strict=True)
        if titles
    ]
    return Extracted(Document("\n\n".join(blocks).strip()), warnings + unread_parts(archive, name, _UNREAD))


def _links(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """By their ids, the parts of one kind that this part names."""
    folder, file = posixpath.split(part)
    try:
        links = parsed(archive.read(f"{folder}/_rels/{file}.rels")).iter("{*}Relationship")
    except KeyError:  # it names none
        return {}
    paths = {link.get("Id"): link.get("Target") for link in links if link.get("Type").endswith(kind)}
    return {key: posixpath.normpath(posixpath.join(folder, path)).lstrip("/") for key, path in paths.items()}


def _text_boxes(archive: ZipFile, sheet: str) -> Iterator[str]:
    for part in _links(archive, sheet, "/drawing").values():
        keep_first_choices(root := parsed(archive.read(part)))
        for shape in root.iter("{*}sp"):
            if not any(map(is_hidden, [shape, *shape.iterancestors("{*}grpSp")])):
                yield from shape_paragraphs(shape)


def _tables(rows: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    """After a blank row, a title or a header begins a new table. Any other row carries on under the old."""
    table: list[list[str]] = []
    after_blank = False
    for row in rows:
        if (
            after_blank
            and row
            and table
            and (is_title(row) or (has_figures(table[-1]) and not has_figures(row)))
        ):
            yield table
            table = []
        table += [row] * bool(row)
        after_blank = not row
    yield table
