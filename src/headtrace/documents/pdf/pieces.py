"""A PDF has no lines or paragraphs, only text at places. Lengths are in points, from the top left."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

WIDE_GAP = 0.75  # of the type's size; a space is narrower, and the gap between columns wider
LIST_MARK = re.compile(r"[^\w\s]|\(?(?:\d{1,3}|[a-z]|[ivx]{2,4})[.)]|\[\w{1,8}]")


class Piece(NamedTuple):
    """Words on one line, with no wide gap between them."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int  # in which the file draws it


Row = list[Piece]


class Page(NamedTuple):
    """A page, turned so that most of its text is upright."""

    rows: list[Row]
    height: float
    slanted: list[str]  # text that runs another way, such as a watermark or the label of an axis


def rows_of(pieces: Iterable[Piece]) -> list[Row]:
    """Those that stand side by side, from the top left."""
    rows: list[Row] = []
    for piece in sorted(pieces, key=lambda piece: piece.baseline):
        if not rows or piece.baseline - rows[-1][0].baseline > 0.5 * min(piece.size, rows[-1][0].size):
            rows.append([])
        rows[-1].append(piece)
    return [_closed_up(sorted(row, key=lambda piece: piece.left)) for row in rows]


def usual_size(pieces: Iterable[Piece]) -> float:
    """The size in which most letters are set."""
    sizes = Counter[float]()
    for piece in pieces:
        sizes[round(piece.size, 1)] += len(piece.text)
    return max(sizes, key=sizes.__getitem__, default=0)


def _closed_up(row: Row) -> Row:
    """Join pieces that touch, and give a bullet to its item."""
    groups = [[row[0]]]
    for piece in row[1:]:
        last = groups[-1][-1]
        is_item = LIST_MARK.fullmatch(last.text) and (
            len(row) == 2 or not last.text.startswith(("-", "–", "—"))
        )
        if piece.left - last.right < (2.5 if is_item else WIDE_GAP) * min(piece.size, last.size):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return [
        max(group, key=lambda piece: len(piece.text))._replace(
            text=" ".join(piece.text for piece in group),
            left=group[0].left,
            right=max(piece.right for piece in group),
        )
        for group in groups
    ]
