"""The text of shapes, which slides, charts, SmartArt and a workbook's text boxes all write in one way."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from headtrace.documents.archives import parsed
from headtrace.documents.office.equations import office_equation
from headtrace.documents.runs import LEFT_OUT, finished, in_font, is_private_symbol, shifted

_A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"


def is_hidden(shape: Any) -> bool:
    """Whether this shape or group is switched off."""
    return any(own.get("hidden") in ("1", "true") for own in shape.iterfind("*/{*}cNvPr"))


def shape_paragraphs(element: Any, inherited: Sequence[Any] = ()) -> Iterator[str]:
    """Those within `element`. `inherited` has the lists of styles that it falls back on, nearest first."""
    for paragraph in element.iter(f"{_A}p"):
        depth = int(next((own.get("lvl", 0) for own in paragraph.iterchildren(f"{_A}pPr")), 0))
        lists = [*paragraph.getparent()[:2], *inherited]  # a body's own list follows its other settings
        levels = [level for styles in lists for level in styles.iterchildren(f"{_A}lvl{depth + 1}pPr")]
        levels = [*paragraph.iterchildren(f"{_A}pPr"), *levels]
        read = partial(_run, [style for level in levels for style in level.iterchildren(f"{_A}defRPr")])
        runs = (office_equation(run, read) if run.tag.endswith("}m") else read(run) for run in paragraph)
        if text := finished("".join(runs)).strip():
            yield text


def diagram_lines(root: Any, part: Any) -> Iterator[str]:
    """The words of the SmartArt within `root`, which stand in parts of their own."""
    for link in root.iter("{*}relIds"):
        (key,) = (value for attribute, value in link.items() if attribute.endswith("}dm"))
        yield from (f"- {text}" for text in shape_paragraphs(parsed(part.rels[key].target_part.blob)))


def _run(inherited: list[Any], run: Any) -> str:
    if not (text := run.findtext("{*}t")):
        return "\n" * (run.tag == f"{_A}br")
    styles = [*run.iterchildren(f"{_A}rPr"), *inherited]

    def setting(name: str, default: str) -> str:
        return next((style.get(name) for style in styles if style.get(name)), default)

    def font(kind: str) -> str | None:
        return next((own.get("typeface") for style in styles for own in style.iterchildren(_A + kind)), None)

    if setting("strike", "noStrike") != "noStrike":
        return LEFT_OUT
    if symbols := font("sym"):  # this font is only for the private characters
        text = "".join(in_font(letter, symbols) if is_private_symbol(letter) else letter for letter in text)
    return shifted(in_font(text, font("latin")), float(setting("baseline", "0").rstrip("%")))
