"""The formatting that a run in a Word file has in the end, from itself and from its styles."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from headtrace.documents.office.word_numbers import W, setting

OFF = (None, "0", "false", "off")
_STYLE_DEPTH = 30  # styles that are based on each other may form a ring
_TOGGLES = ("strike", "vanish")
_LOOK_BITS = {"firstRow": 0x20, "lastRow": 0x40, "firstColumn": 0x80, "lastColumn": 0x100}
_LOOK_BITS |= {"noHBand": 0x200, "noVBand": 0x400}
Format = dict[str, str]  # by the name of a property


class TablePlace(NamedTuple):
    """A table's style, and those of its regions that a cell lies in, the strongest first."""

    style: str | None = None
    regions: tuple[str, ...] = ()


class Styles:
    """A document's styles and defaults."""

    def __init__(self, roots: list[Any]) -> None:
        styles = [style for root in roots for style in root.iterfind(f"{W}style")]
        self._styles = {style.get(f"{W}styleId"): style for style in styles}
        self._usual = {own.get(f"{W}type"): own for own in styles if own.get(f"{W}default") not in OFF}
        self._defaults = _format([own for root in roots for own in root.iterfind(f"*/{W}rPrDefault")])
        self.lineage, self._inherited = cache(self._lineage), cache(self._from_styles)

    def format(self, run: Any, paragraph_style: str | None, place: TablePlace | None) -> Format:
        """That of a run, or of a paragraph's mark."""
        own = _format([run])
        return self._inherited(own.get("rStyle"), paragraph_style, place) | own

    def _lineage(self, name: str | None, kind: str) -> list[Any]:
        """A style, and those that it is based on."""
        lineage, style = list[Any](), self._styles.get(name, self._usual.get(kind))
        while style is not None and len(lineage) < _STYLE_DEPTH:
            lineage.append(style)
            style = self._styles.get(setting(style, "basedOn"))
        return lineage

    def _from_styles(self, character: str | None, paragraph: str | None, place: TablePlace | None) -> Format:
        tables = self.lineage(place.style, "table") if place else []
        paths = [f"{W}tblStylePr[@{W}type='{region}']" for region in (place.regions if place else ())]
        regions = [region for path in paths for style in tables for region in style.iterfind(path)]
        lineages = (
            regions + tables,
            self.lineage(paragraph, "paragraph"),
            self.lineage(character, "character"),
        )
        found, layers = dict(self._defaults), list(map(_format, lineages))
        for layer in layers:
            found |= layer
        # ECMA-376 17.7.3: where two kinds of style both switch one of these on, they cancel out.
        for name in _TOGGLES:
            if given := [layer[name] not in OFF for layer in layers if name in layer]:
                found[name] = str(sum(given) % 2)
        return found


def is_left_out(found: Format) -> bool:
    """Whether text of this format is struck or hidden."""
    return any(found.get(name) not in OFF for name in ("strike", "dstrike", "vanish"))


def height(found: Format) -> int:
    """Positive above the line, and negative below it."""
    lift = found.get("position", "0")  # in half points; a smaller one only trims the line
    by_hand = int(lift) if lift.removeprefix("-").isdigit() and abs(int(lift)) > 3 else 0
    return {"superscript": 1, "subscript": -1}.get(found.get("vertAlign", ""), by_hand)


def table_place(properties: Any, row: tuple[int, int], column: tuple[int, int]) -> TablePlace:
    """`properties` are the table's. `row` and `column` each have the cell's index, and how many there are."""
    return TablePlace(setting(properties, "tblStyle"), tuple(_regions(properties, row, column)))


def _regions(properties: Any, row: tuple[int, int], column: tuple[int, int]) -> Iterator[str]:
    look = None if properties is None else properties.find(f"{W}tblLook")
    given = {} if look is None else look.attrib
    bits = int(given.get(f"{W}val", "04A0"), 16)
    on = {name for name, bit in _LOOK_BITS.items() if given.get(W + name, str(bits & bit)) not in OFF}
    for (at, count), name, region in ((row, "Row", "Row"), (column, "Column", "Col")):
        yield from [f"first{region}"] * (at == 0 and f"first{name}" in on)
        yield from [f"last{region}"] * (at == count - 1 and f"last{name}" in on)
    for at, name, way in ((row[0], "Row", "Horz"), (column[0], "Column", "Vert")):
        if f"no{way[0]}Band" not in on and (band := at - (f"first{name}" in on)) >= 0:
            yield f"band{band % 2 + 1}{way}"
    yield "wholeTable"


def _format(holders: list[Any]) -> Format:
    """What these elements set for runs. The first has the last word."""
    found = {}
    for holder in reversed(holders):
        for own in (own for group in holder.iterchildren(f"{W}rPr") for own in group.iterchildren(f"{W}*")):
            if (name := own.tag.removeprefix(W)) != "rFonts":
                found[name] = own.get(f"{W}val", "1")
            elif font := own.get(f"{W}asciiTheme") or own.get(f"{W}ascii"):
                found[name] = font
    return found
