"""The text of a Word file. python-docx opens it, but its own `text` drops insertions, notes and boxes."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from zipfile import ZipFile

from headtrace.documents.archives import keep_first_choices, parsed, unread_parts
from headtrace.documents.extraction import Extracted
from headtrace.documents.office.drawings import diagram_lines
from headtrace.documents.office.equations import office_equation
from headtrace.documents.office.word_fields import Fields, symbol_field
from headtrace.documents.office.word_numbers import Numbering, W, setting
from headtrace.documents.office.word_styles import (
    OFF,
    Format,
    Styles,
    TablePlace,
    height,
    is_left_out,
    table_place,
)
from headtrace.documents.runs import LEFT_OUT, finished, in_font, is_private_symbol, shifted
from headtrace.documents.table_text import MOST_COLUMNS, repeated, table_text
from headtrace.errors import InputError, needs_extra
from headtrace.text.documents import Document

_UNREAD = {"charts": "word/charts/", "embedded files": r"word/embeddings/|(?i:.*afchunk)"}
_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_REMOVED = (f"{W}del", f"{W}moveFrom")
_LINK = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def word_document(content: bytes, archive: ZipFile, name: object) -> Extracted:
    """Page headers, the body and page footers. A note or a text box follows its paragraph or table."""
    with needs_extra("files", "Reading docx"):
        from docx.opc.package import OpcPackage

    main = OpcPackage.open(io.BytesIO(content)).main_document_part
    reader = _Reader(main, root := _root(main), name)
    body = list(reader.blocks(root, main))
    headers, footers = (
        dict.fromkeys(
            block for part in _in_use(main, root, kind) for block in reader.blocks(_root(part), part)
        )
        for kind in ("header", "footer")
    )
    warnings = unread_parts(archive, name, _UNREAD)
    if next(root.iter(f"{W}ins", *_REMOVED), None) is not None:
        warnings.append(f"{name} has tracked changes, which are read as if they were accepted.")
    return Extracted(Document("\n\n".join([*headers, *body, *footers]).strip()), warnings)


def _in_use(main: Any, root: Any, kind: str) -> list[Any]:
    """Word keeps the header or footer of first or even pages after it has been switched off."""
    has_even = any(setting(_root(part), "evenAndOddHeaders") not in OFF for part in _parts(main, "settings"))
    links, shown = dict[str, str](), list[str]()  # a section keeps the links of the one before it
    for section in root.iter(f"{W}sectPr"):
        if section.getparent().tag != f"{W}sectPrChange":
            links |= {own.get(f"{W}type"): own.get(_LINK) for own in section.iterfind(f"{W}{kind}Reference")}
            is_on = {"first": setting(section, "titlePg") not in OFF, "even": has_even}
            shown += [link for pages, link in links.items() if is_on.get(pages, True)]
    return [main.rels[link].target_part for link in dict.fromkeys(shown) if link in main.rels]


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


@dataclass(frozen=True)
class _Context:
    """What surrounds the element that is being read."""

    part: Any
    attached: list[str]  # notes and boxes, which are gathered to follow the paragraph or table
    fields: Fields
    place: TablePlace | None = None
    paragraph_style: str | None = None
    is_on_white: bool = False  # for certain


class _Reader:
    def __init__(self, main: Any, root: Any, name: object) -> None:
        self._name, self._styles = name, Styles([_root(part) for part in _parts(main, "styles")])
        pages = [root, *map(_root, _parts(main, "header"))]
        backdrops = (own for page in pages for own in page.iter(f"{W}background", f"{W}pict", "{*}anchor"))
        self._is_paper_white = next(backdrops, None) is None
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
        context, begun = _Context(part, [], Fields(), is_on_white=self._is_paper_white), list[str]()
        for element in _within(container, "p", "tbl"):
            if element.tag == f"{W}tbl":
                yield from filter(None, ["".join(begun).strip(), table_text(self._rows(element, context))])
            else:
                begun.append(self._paragraph(element, context, is_continued=any(begun[-1:])))
                if _loses_its_end(element):
                    begun = begun if begun[-1] else begun[:-1]
                    continue
                yield from filter(None, ["".join(begun).strip()])
            yield from filter(None, context.attached)
            begun.clear()
            context.attached.clear()
        if context.fields.is_in_code:
            raise ValueError("a field never ends")
        yield from filter(None, ["".join(begun).strip(), *context.attached])

    def _paragraph(self, element: Any, context: _Context, is_continued: bool = False) -> str:
        own = element.find(f"{W}pPr")
        styles = self._styles.lineage(style := setting(own, "pStyle"), "paragraph")
        lineage = [
            group for group in (own, *(style.find(f"{W}pPr") for style in styles)) if group is not None
        ]
        is_on_white = context.is_on_white and not any(setting(group, "shd") for group in lineage)
        context = replace(context, paragraph_style=style, is_on_white=is_on_white)
        text = finished(self._inline(element, context))
        if is_continued or (not text.strip() and (own is None or _loses_its_end(element))):
            return text
        list_id, depth = (
            next(filter(None, (setting(group, "numPr", key) for group in lineage)), "0")
            for key in ("numId", "ilvl")
        )
        # A struck clause keeps its number, and a hidden one gives it up.
        if not text.strip() and self._styles.format(own, style, context.place).get("vanish") not in OFF:
            return ""
        label = self._numbering.label(list_id, int(depth)) if self._numbering else ""
        heading = (
            re.fullmatch(r"(?i)heading ([1-6])|title", setting(styles[0], "name") or "") if styles else None
        )
        marks = "#" * int(heading[1] or 1) if heading and not context.place else ""
        return " ".join(filter(None, (marks, label, text.lstrip()))) if text.strip() else ""

    def _inline(self, element: Any, context: _Context) -> str:
        kind = str(element.tag).rpartition("}")[2]
        if element.tag in _REMOVED:
            return LEFT_OUT
        if kind in ("pPr", "rPr", "rt") or _is_hidden_shape(element, kind):
            return ""
        if kind == "r":
            return self._run(element, context)
        if kind == "oMath":
            text = office_equation(element, lambda run: self._run(run, context).replace(LEFT_OUT, ""))
            return f"{LEFT_OUT} {text} {LEFT_OUT}" if element.getparent().tag.endswith("oMathPara") else text
        if kind in ("txbxContent", "relIds"):
            read = diagram_lines if kind == "relIds" else self.blocks
            context.attached.extend(read(element, context.part))
            return ""
        if kind.endswith("Reference") and (key := (kind, element.get(f"{W}id"))) in self._notes:
            return self._note(*self._notes.pop(key), context.attached)
        text = "".join(self._inline(child, context) for child in element)
        return text or symbol_field(element.get(f"{W}instr", ""))

    def _run(self, run: Any, context: _Context) -> str:
        found = self._styles.format(run, context.paragraph_style, context.place)
        is_seen = not is_left_out(found) and not (context.is_on_white and _is_white(found))
        texts = []
        for child in run.iterchildren("{*}*"):
            if (kind := child.tag.rpartition("}")[2]) in ("fldChar", "instrText"):
                texts.append(context.fields.read(child))
            elif not is_seen or context.fields.is_in_code:
                continue
            elif kind == "t":
                texts.append(in_font(child.text or "", found.get("rFonts")))
            elif kind in ("sym", "symEx"):
                texts.append(self._symbol({key.rpartition("}")[2]: value for key, value in child.items()}))
            else:
                texts.append(_CHARACTERS.get(kind) or self._inline(child, context))
        text = "".join(texts)
        # The mark of a note is raised too, but is no power.
        return shifted(text, 0 if "[^" in text else height(found)) if is_seen else LEFT_OUT

    def _symbol(self, given: dict[str, str]) -> str:
        shown = in_font(chr(int(given["char"], 16)), font := given.get("font"))
        if is_private_symbol(shown):
            raise InputError(
                f"{self._name} has a symbol from the font {font}, whose meaning is not known. "
                "Replace it with a Unicode character."
            )
        return shown

    def _note(self, note: Any, part: Any, attached: list[str]) -> str:
        """Attach its text, and give the mark that stands for it."""
        text = "\n\n".join(self.blocks(note, part))
        if note.tag == f"{W}comment":
            attached.append(f"Comment by {note.get(f'{W}author') or 'a reader'}: {text}")
            return ""
        self._noted += 1
        attached.append(f"[^{self._noted}]: {text}")
        return f"[^{self._noted}]"

    def _rows(self, table: Any, context: _Context) -> list[list[str]]:
        rows: list[list[str]] = [[]]
        elements = [row for row in _within(table, "tr") if setting(row, "trPr", "del") is None]
        properties = next(table.iterchildren(f"{W}tblPr"), None)
        for down, element in enumerate(elements):
            row = [""] * min(int(setting(element, "trPr", "gridBefore") or 0), MOST_COLUMNS)
            for across, cell in enumerate(cells := list(_within(element, "tc"))):
                place = table_place(properties, (down, len(elements)), (across, len(cells)))
                text = self._cell(cell, replace(context, place=place, is_on_white=False))
                if setting(cell, "tcPr", "vMerge") not in (None, "restart") and len(row) < len(rows[-1]):
                    text = repeated(rows[-1][len(row)]) or text
                span = min(int(setting(cell, "tcPr", "gridSpan") or 1), MOST_COLUMNS)
                row += [text, *[repeated(text)] * (span - 1)]
            rows.append(row)
        return rows

    def _cell(self, cell: Any, context: _Context) -> str:
        """A table within it has commas between its cells, and semicolons between its rows."""
        texts = (
            self._paragraph(element, context).strip()
            if element.tag == f"{W}p"
            else "; ".join(", ".join(row) for row in self._rows(element, context) if any(row))
            for element in _within(cell, "p", "tbl")
        )
        return "\n\n".join(filter(None, texts))


def _loses_its_end(paragraph: Any) -> bool:
    """Whether a tracked change joins it to the next one."""
    return any(setting(paragraph, "pPr", "rPr", kind) for kind in ("del", "moveFrom"))


def _is_white(found: Format) -> bool:
    return found.get("color", "").upper() == "FFFFFF" and not found.keys() & {"shd", "highlight"}


def _is_hidden_shape(element: Any, kind: str) -> bool:
    if kind in ("anchor", "inline", "wsp", "grpSp"):
        return any(own.get("hidden") not in OFF for own in element.iterchildren("{*}docPr", "{*}cNvPr"))
    return "visibility:hidden" in (element.get("style") or "").replace(" ", "")  # the older kind of shape
