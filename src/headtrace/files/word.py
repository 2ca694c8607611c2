"""The text of a Word file. python-docx opens it, but its own `text` drops insertions, notes and boxes."""

import io
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

from headtrace.errors import needs_extra
from headtrace.files.archives import diagram_lines, equation_text, keep_first_choices, parsed, unread_parts
from headtrace.files.extraction import Extracted
from headtrace.files.table_text import MOST_COLUMNS, repeated, table_text
from headtrace.files.word_numbers import Numbering, W, setting
from headtrace.text.documents import Document

_UNREAD = {"charts": "word/charts/", "embedded files": r"word/embeddings/|(?i:.*afchunk)"}
_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_REMOVED = (f"{W}del", f"{W}moveFrom")
_OFF = (None, "0", "false", "off")
_STYLE_DEPTH = 10  # styles that are based on each other may form a ring


def word_document(content: bytes, archive: ZipFile, name: object) -> Extracted:
    """Page headers, the body and page footers. A note or a text box follows its paragraph or table."""
    with needs_extra("files", "Reading docx"):
        from docx.opc.package import OpcPackage

    main = OpcPackage.open(io.BytesIO(content)).main_document_part
    reader = _Reader(main)
    body = list(reader.blocks(root := _root(main), main))
    headers, footers = (
        dict.fromkeys(block for part in _parts(main, kind) for block in reader.blocks(_root(part), part))
        for kind in ("header", "footer")
    )
    warnings = unread_parts(archive, name, _UNREAD)
    if next(root.iter(f"{W}ins", *_REMOVED), None) is not None:
        warnings.append(f"{name} has tracked changes, which are read as if they were accepted.")
    return Extracted(Document("\n\n".join([*headers, *body, *footers]).strip()), warnings)


def _parts(main: Any, kind: str) -> list[Any]:
    links = (link for link in main.rels.values() if not link.is_external)
    return list(dict.fromkeys(link.target_part for link in links if link.reltype.endswith(f"/{kind}")))


def _root(part: Any) -> Any:
    keep_first_choices(root := parsed(part.blob))
    return root


def _within(element: Any, *kinds: str) -> Iterator[Any]:
    """Its nearest descendants of these kinds. Content controls and insertions may stand between."""
    for child in element:
        if child.tag in (W + kind for kind in kinds):
            yield child
        elif child.tag not in _REMOVED:
            yield from _within(child, *kinds)


class _Reader:
    def __init__(self, main: Any) -> None:
        styles = (style for part in _parts(main, "styles") for style in _root(part).iterfind(f"{W}style"))
        self._styles = {style.get(f"{W}styleId"): style for style in styles}
        self._numbering = next((Numbering(_root(part)) for part in _parts(main, "numbering")), None)
        self._notes = {
            (f"{kind}Reference", note.get(f"{W}id")): (note, part)
            for kind in ("footnote", "endnote", "comment")
            for part in _parts(main, f"{kind}s")
            for note in _root(part)
        }
        self._noted = 0

    def blocks(self, container: Any, part: Any) -> Iterator[str]:
        """Its paragraphs and tables, each followed by what is attached to it."""
        for element in _within(container, "p", "tbl"):
            attached: list[str] = []
            read = self._paragraph if element.tag == f"{W}p" else self._table
            yield from filter(None, [read(element, part, attached), *attached])

    def _paragraph(self, element: Any, part: Any, attached: list[str]) -> str:
        if not (text := self._inline(element, part, attached).strip()) and not element.findall(f"{W}pPr"):
            return ""
        lineage = [element, self._styles.get(setting(element, "pPr", "pStyle"))]
        while lineage[-1] is not None and len(lineage) < _STYLE_DEPTH:
            lineage.append(self._styles.get(setting(lineage[-1], "basedOn")))
        list_id, depth = (
            next(filter(None, (setting(holder, "pPr", "numPr", key) for holder in lineage)), "0")
            for key in ("numId", "ilvl")
        )
        is_deleted = not text and any(setting(element, "pPr", "rPr", kind) for kind in ("del", "moveFrom"))
        label = self._numbering.label(list_id, int(depth)) if self._numbering and not is_deleted else ""
        heading = re.fullmatch(r"(?i)heading ([1-6])|title", setting(lineage[1], "name") or "")
        marks = "#" * int(heading[1] or 1) if heading and element.getparent().tag != f"{W}tc" else ""
        return text and " ".join(filter(None, (marks, label, text)))

    def _inline(self, element: Any, part: Any, attached: list[str]) -> str:
        kind = str(element.tag).rpartition("}")[2]
        if element.tag in _REMOVED or kind in ("pPr", "rPr", "rt"):
            return ""
        if element.tag == f"{W}t" or kind in _CHARACTERS:
            return _CHARACTERS.get(kind) or element.text or ""
        if kind == "oMath":
            return equation_text(element)
        if kind in ("txbxContent", "relIds"):
            attached += diagram_lines(element, part) if kind == "relIds" else self.blocks(element, part)
            return ""
        if kind.endswith("Reference") and (key := (kind, element.get(f"{W}id"))) in self._notes:
            return self._note(*self._notes.pop(key), attached)
        if kind == "r" and setting(element, "rPr", "vanish") not in _OFF:
            return ""
        text = "".join(self._inline(child, part, attached) for child in element)
        # Without its mark, 10 to the 6th would read as 106.
        is_power = kind == "r" and re.match(r"[-−]?\d", text) and setting(element, "rPr", "vertAlign")
        return f"^{text}" if is_power == "superscript" else text

    def _note(self, note: Any, part: Any, attached: list[str]) -> str:
        """Attach its text, and give the mark that stands for it."""
        text = "\n\n".join(self.blocks(note, part))
        if note.tag == f"{W}comment":
            attached.append(f"Comment by {note.get(f'{W}author') or 'a reader'}: {text}")
            return ""
        self._noted += 1
        attached.append(f"[^{self._noted}]: {text}")
        return f"[^{self._noted}]"

    def _table(self, table: Any, part: Any, attached: list[str]) -> str:
        return table_text(self._rows(table, part, attached))

    def _rows(self, table: Any, part: Any, attached: list[str]) -> list[list[str]]:
        rows: list[list[str]] = [[]]
        for element in _within(table, "tr"):
            row = [""] * min(int(setting(element, "trPr", "gridBefore") or 0), MOST_COLUMNS)
            for cell in _within(element, "tc"):
                text = self._cell(cell, part, attached)
                if setting(cell, "tcPr", "vMerge") not in (None, "restart") and len(row) < len(rows[-1]):
                    text = text or repeated(rows[-1][len(row)])
                span = min(int(setting(cell, "tcPr", "gridSpan") or 1), MOST_COLUMNS)
                row += [text, *[repeated(text)] * (span - 1)]
            rows += [row] * (setting(element, "trPr", "del") is None)
        return rows

    def _cell(self, cell: Any, part: Any, attached: list[str]) -> str:
        """A table within it has commas between its cells, and semicolons between its rows."""
        texts = (
            self._paragraph(element, part, attached)
            if element.tag == f"{W}p"
            else "; ".join(", ".join(row) for row in self._rows(element, part, attached) if any(row))
            for element in _within(cell, "p", "tbl")
        )
        return "\n\n".join(filter(None, texts))
