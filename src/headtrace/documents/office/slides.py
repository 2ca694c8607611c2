"""The text of a PowerPoint file, with a page for each slide."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from zipfile import ZipFile

from headtrace.documents.archives import keep_first_choices, unread_parts
from headtrace.documents.extraction import Extracted, paged
from headtrace.documents.office.drawings import diagram_lines, is_hidden, shape_paragraphs
from headtrace.documents.table_text import repeated, table_text
from headtrace.errors import needs_extra

_NEAR = 180_000  # half a centimetre; shapes whose tops are this close stand side by side
_STATEMENT = re.compile(r"\d|[.!?]$")


def slides_document(content: bytes, archive: ZipFile, name: object) -> Extracted:
    """Each slide's title, its other shapes from the top left, and its speaker's notes."""
    with needs_extra("files", "Reading pptx"):
        from pptx import Presentation

    texts, hidden, blank, unread = [], list[str](), list[str](), {"comments": "ppt/comments/"}
    for number, slide in enumerate((file := Presentation(io.BytesIO(content))).slides, 1):
        is_shown = slide.element.get("show") not in ("0", "false")
        texts.append("\n\n".join(filter(None, _slide(slide, file))) if is_shown else "")
        if slide.element.find(".//{*}oleObj") is not None:  # a chart's own workbook is kept there too
            unread["embedded files"] = "ppt/embeddings/"
        if not texts[-1]:
            (blank if is_shown else hidden).append(str(number))
    warnings = unread_parts(archive, name, unread)
    warnings += [f"{name} hides slide {', '.join(hidden)}, so that is not read."] * bool(hidden)
    warnings += [f"{name} has no text on slide {', '.join(blank)}."] * bool(blank)
    return Extracted(paged([f"{text}\n\n" for text in texts]), warnings)


def _slide(slide: Any, file: Any) -> Iterator[str]:
    keep_first_choices(slide.element)
    defaults = list(file.element.iterchildren("{*}defaultTextStyle"))
    title, shown = slide.shapes.title, [shape for shape in slide.shapes if not _is_beside(shape, file)]
    if title in shown and (words := " ".join(" ".join(_shapes([title], defaults)).split())):
        yield f"# {words}"
    yield from _shapes((shape for shape in shown if shape != title), defaults)
    notes = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
    if notes is not None and (said := "\n\n".join(shape_paragraphs(notes.element))):
        yield f"Notes:\n\n{said}"


def _is_beside(shape: Any, file: Any) -> bool:
    """Whether it lies off the slide, where no audience sees it."""
    if not (shape.width and shape.height and file.slide_width) or getattr(shape, "rotation", False):
        return False
    left, top = shape.left or 0, shape.top or 0
    return not (-shape.width < left < file.slide_width and -shape.height < top < file.slide_height)


def _shapes(shapes: Iterable[Any], defaults: list[Any]) -> Iterator[str]:
    for shape in _from_top_left([shape for shape in shapes if not is_hidden(shape.element)]):
        if hasattr(shape, "shapes"):  # a group
            yield from _shapes(shape.shapes, defaults)
        elif getattr(shape, "has_table", False):
            yield table_text(_rows(shape.element))
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        else:
            yield from shape_paragraphs(shape.element, _layout_styles(shape) + defaults)
            yield from diagram_lines(shape.element, shape.part)


def _layout_styles(shape: Any) -> list[Any]:
    """The lists of styles that a placeholder takes from its layout, and then from the master."""
    if not shape.is_placeholder:
        return []
    layout, own = shape.part.slide_layout, shape.placeholder_format

    def role(placeholder: Any) -> str:
        kind = placeholder.element.ph.get("type", "body")
        return (
            "title" if kind in ("title", "ctrTitle") else kind if kind in ("dt", "ftr", "sldNum") else "body"
        )

    above = [base for base in layout.placeholders if base.placeholder_format.idx == own.idx]
    above += [base for base in layout.slide_master.placeholders if role(base) == role(shape)]
    lists = [styles for base in above for styles in base.element.iter("{*}lstStyle")]
    return lists + layout.slide_master.element.findall(f"{{*}}txStyles/{{*}}{role(shape)}Style")


def _from_top_left(shapes: list[Any]) -> Iterator[Any]:
    """Line by line, but cards that stand side by side, such as plans above their prices, one at a time."""
    lines, line_top = list[list[tuple[int, int]]](), 0  # the left edge and the index of each shape
    for top, at in sorted((shape.top or 0, at) for at, shape in enumerate(shapes)):
        if not lines or top - line_top > _NEAR:
            lines.append([])
            line_top = top
        lines[-1].append((shapes[at].left or 0, at))
    for _, group in groupby(map(sorted, lines), key=len):
        grid = [[at for _, at in line] for line in group]
        columns = list(zip(*grid, strict=True))
        down = [at for column in columns for at in column]
        # Cards are drawn one after the other. So may a table's columns be, but its first holds only names.
        texts = (text for at in columns[0][1:] for text in shape_paragraphs(shapes[at].element))
        are_cards = down == sorted(down) and any(map(_STATEMENT.search, texts))
        yield from (shapes[at] for line in (columns if are_cards else grid) for at in line)


def _rows(table: Any) -> list[list[str]]:
    rows: list[list[str]] = []
    for element in table.iter("{*}tr"):  # python-pptx would seek each row from the first one
        row: list[str] = []
        for at, cell in enumerate(element.tc_lst):
            merged = rows[-1][at] if cell.vMerge else row[-1] if cell.hMerge else ""
            row.append("\n\n".join(shape_paragraphs(cell)) or repeated(merged))
        rows.append(row)
    return rows


def _chart(chart: Any) -> Iterator[str]:
    """Its titles, and a row of values for each category."""
    from xlfmt import format_value

    for title in chart.element.iter("{*}title"):
        yield from shape_paragraphs(title)
    columns: list[dict[str, str]] = []  # by the index of each point, and "" for the header
    for series in chart.element.iterfind(".//{*}plotArea/*/{*}ser"):  # filtered ones lie deeper
        for kind in ("cat", "xVal", "val", "yVal"):
            for data in series.iterfind(f"{{*}}{kind}"):
                code, points = data.findtext(".//{*}formatCode"), dict[str, Any]()
                for point in data.iter("{*}pt"):  # the finest level of categories comes first
                    value = point.findtext("{*}v") or ""
                    points.setdefault(point.get("idx"), format_value(float(value), code) if code else value)
                points[""] = series.findtext("{*}tx//{*}v") or "" if kind in ("val", "yVal") else ""
                columns += [points] * (points not in columns)
    keys = dict.fromkeys(["", *(key for column in columns for key in column)])
    yield table_text([[str(column.get(key, "")) for column in columns] for key in keys])
