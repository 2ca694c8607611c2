"""What a worksheet says beside its cells' values. openpyxl tells none of it when it reads row by row."""

import re
from collections import defaultdict
from typing import IO, Any

_HEADER_CODE = re.compile(r'&(?:"[^"]*"|K[\dA-Fa-f]{2}[\dA-Fa-f+-]{4}|\d+|[^&])')
_LAST_COLUMN = 16_384


class SheetLayout:
    """Rows count from 1, and columns from 0."""

    def __init__(self, source: IO[bytes]) -> None:
        from lxml import etree

        self.merges = defaultdict[int, list[tuple[int, int]]](list)  # by first row: column and last row
        self.hidden_rows, self.hidden_columns = set[int](), set[int]()
        self.rich_texts: dict[tuple[int, int], Any] = {}  # those that stand in the sheet itself
        self.conditional_formats = set[int]()
        self.has_tables = False
        self.margins: list[str] = []  # the printed header and footer
        self._row = 0
        kinds = ("row", "col", "mergeCell", "cfRule", "tablePart", "oddHeader", "oddFooter")
        tags = [f"{{*}}{kind}" for kind in kinds]
        for _, element in etree.iterparse(source, tag=tags, resolve_entities=False):
            self._note(element.tag.rpartition("}")[2], element)
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]

    def _note(self, kind: str, element: Any) -> None:
        from openpyxl.cell.rich_text import CellRichText
        from openpyxl.utils import coordinate_to_tuple, range_boundaries

        size = element.get("ht") or element.get("width") or 1
        is_hidden = element.get("hidden") in ("1", "true") or float(size) == 0
        if kind == "row":
            self._row = int(float(element.get("r", self._row + 1)))
            self.hidden_rows.update([self._row] * is_hidden)
            for text in dict.fromkeys(run.getparent() for run in element.iter("{*}r")):
                place = (cell := text.getparent()).get("r")
                column = coordinate_to_tuple(place)[1] - 1 if place else element.index(cell)
                self.rich_texts[self._row, column] = CellRichText.from_tree(text)
        elif kind == "col" and is_hidden:
            last = min(int(element.get("max")), _LAST_COLUMN)
            self.hidden_columns.update(range(max(int(element.get("min")) - 1, 0), last))
        elif kind == "mergeCell":
            column, first, _, last = range_boundaries(element.get("ref"))
            if column and first:
                self.merges[first].append((column - 1, last))
        elif kind == "cfRule" and element.get("dxfId"):
            self.conditional_formats.add(int(element.get("dxfId")))
        elif kind.startswith("odd"):
            words = (_HEADER_CODE.sub(" ", part) for part in (element.text or "").split("&&"))
            self.margins.append(" ".join("&".join(words).split()))
        self.has_tables |= kind == "tablePart"
