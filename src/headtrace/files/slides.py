"""The text of a PowerPoint file, with a page for each slide."""

import io
from collections.abc import Iterable, Iterator
from typing import Any
from zipfile import ZipFile

from headtrace.errors import needs_extra
from headtrace.files.archives import diagram_lines, equation_text, keep_first_choices, unread_parts
from headtrace.files.extraction import Extracted, paged
from headtrace.files.table_text import repeated, table_text

_LINE_HEIGHT = 180_000  # half a centimetre; shapes whose tops are this close stand side by side


def slides_document(content: bytes, archive: ZipFile, name: object) -> Extracted:
    """Each slide's title, its other shapes from the top left, and its speaker's notes."""
    with needs_extra("files", "Reading pptx"):
        from pptx import Presentation

    texts, hidden, blank, unread = [], list[str](), list[str](), {"comments": "ppt/comments/"}
    for number, slide in enumerate(Presentation(io.BytesIO(content)).slides, 1):
        is_shown = slide.element.get("show") not in ("0", "false")
        texts.append("\n\n".join(filter(None, _slide(slide))) if is_shown else "")
        if slide.element.find(".//{*}oleObj") is not None:  # a chart's own workbook is kept there too
            unread["embedded files"] = "ppt/embeddings/"
        if not texts[-1]:
            (blank if is_shown else hidden).append(str(number))
    warnings = unread_parts(archive, name, unread)
    warnings += [f"{name} hides slide {', '.join(hidden)}, so that is not read."] * bool(hidden)
    warnings += [f"{name} has no text on slide {', '.join(blank)}."] * bool(blank)
    return Extracted(paged(texts), warnings)


def _slide(slide: Any) -> Iterator[str]:
    keep_first_choices(slide.element)
    title = slide.shapes.title
    if title is not None and (words := " ".join(" ".join(_shapes([title])).split())):
        yield f"# {words}"
    yield from _shapes(shape for shape in slide.shapes if shape != title)
    notes = slide.notes_slide.notes_placeholder if slide.has_notes_slide else None
    if notes is not None and (said := "\n\n".join(_shapes([notes]))):
        yield f"Notes:\n\n{said}"


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in _from_top_left(shapes):
        if hasattr(shape, "shapes"):  # a group
            yield from _shapes(shape.shapes)
        elif getattr(shape, "has_table", False):
            yield table_text(_rows(shape.element))
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        else:
            yield from _paragraphs(shape.element)
            yield from diagram_lines(shape.element, shape.part)


def _from_top_left(shapes: Iterable[Any]) -> list[Any]:
    placed, line = [], None
    for top, shape in sorted(((shape.top or 0, shape) for shape in shapes), key=lambda pair: pair[0]):
        line = top if line is None or top - line > _LINE_HEIGHT else line
        placed.append(((line, shape.left or 0), shape))
    return [shape for _, shape in sorted(placed, key=lambda pair: pair[0])]


def _paragraphs(element: Any) -> Iterator[str]:
    texts = ("".join(map(_run, paragraph)).strip() for paragraph in element.iter("{*}p"))
    return filter(None, texts)


def _run(run: Any) -> str:
    text = "\n" if run.tag.endswith("}br") else equation_text(run)
    # Without its mark, 10 to the 6th would read as 106.
    is_raised = any(style.get("baseline", "0")[0] not in "0-" for style in run.iterfind("{*}rPr"))
    return f"^{text}" if is_raised and text[:1].isdigit() else text


def _rows(table: Any) -> list[list[str]]:
    rows: list[list[str]] = []
    for element in table.iter("{*}tr"):  # python-pptx would seek each row from the first one
        row: list[str] = []
        for at, cell in enumerate(element.tc_lst):
            merged = rows[-1][at] if cell.vMerge else row[-1] if cell.hMerge else ""
            row.append("\n\n".join(_paragraphs(cell)) or repeated(merged))
        rows.append(row)
    return rows


def _chart(chart: Any) -> Iterator[str]:
    """Its titles, and a row of values for each category."""
    from xlfmt import format_value

    for title in chart.element.iter("{*}title"):
        yield from _paragraphs(title)
    columns: list[dict[str, str]] = []  # by the index of each point, and "" for the header
    for series in chart.element.iter("{*}ser"):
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
