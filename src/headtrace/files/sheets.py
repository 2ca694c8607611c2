"""The text of an Excel workbook: each visible sheet under its name, as Excel shows its cells."""

import io
from collections.abc import Iterable, Iterator
from zipfile import ZipFile

from headtrace.errors import InputError
from headtrace.files.archives import parsed, unread_parts
from headtrace.files.extraction import MAX_DOCUMENT_BYTES, Extracted
from headtrace.files.table_text import has_figures, is_title, table_text
from headtrace.files.workbooks import read_sheets
from headtrace.text.documents import Document

_UNREAD = {"charts": "xl/charts/", "notes on cells": "xl/comments", "embedded files": "xl/embeddings/"}


def sheets_document(content: bytes, archive: ZipFile, name: object) -> Extracted:
    """Text boxes come last, under no sheet's name."""
    blocks, size = [], 0
    for sheet in read_sheets(io.BytesIO(content), name):
        rows = []
        for row in sheet.rows:
            rows.append(row if any(row) else [])
            # Many cells can share one long text, so a small file may hold a huge one.
            if (size := size + sum(map(len, row)) + len(rows[-1]) + 1) > MAX_DOCUMENT_BYTES:
                raise InputError(f"{name} has more than {MAX_DOCUMENT_BYTES // 2**20} MiB of text. Split it.")
        if tables := list(filter(None, map(table_text, _tables(rows)))):
            blocks += [f"# {sheet.name}", *tables]
    drawings = [part for part in archive.namelist() if part.startswith("xl/drawings/drawing")]
    lines = (line for part in drawings for line in parsed(archive.read(part)).iter("{*}p"))
    if boxes := list(filter(None, ("".join(line.itertext("{*}t")).strip() for line in lines))):
        blocks += ["# Text boxes", *boxes]
    listed = parsed(archive.read("xl/workbook.xml")).iter("{*}sheet")
    hidden = ", ".join(sheet.get("name") for sheet in listed if sheet.get("state", "visible") != "visible")
    warnings = [f"{name} hides the sheet {hidden}, so that is not read."] * bool(hidden)
    return Extracted(Document("\n\n".join(blocks).strip()), warnings + unread_parts(archive, name, _UNREAD))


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
