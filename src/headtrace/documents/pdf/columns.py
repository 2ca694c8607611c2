"""The order of a page's lines: columns of prose one after the other, and tables row by row."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import regex

from headtrace.documents.pdf.pieces import WIDE_GAP, Piece, Row, rows_of, usual_size

SENTENCE_END = re.compile(r"""[.!?。！？]["”’')\]）」]*(?:\^[\d,–-]+|\[[\d, –-]+])?$""")
HAS_SENTENCE = regex.compile(r"[\p{L}\d)][.!?](?:\s|$)|[。！？]")
_OPEN_END = re.compile(r"(?:,|(?<!\S)(?:an?|and|are|as|at|by|for|from|in|is|not|of|on|or|than|the|to|with))$")
_UNCASED = regex.compile(r"\p{Lo}")
_MOST_COLUMNS = 64
_DEEPEST = 3  # columns within columns
_LONGEST_CELL = 8  # lines
_SHORTEST_LINE = 12  # characters, on average
_Spans = list[tuple[float, float]]  # the left and right edge of each column


class Line(NamedTuple):
    """A line of prose, or a table's row with tabs between its cells."""

    piece: Piece
    edge: float  # at which its column's lines wrap
    opens_table: bool = False


def lines_of(rows: list[Row], depth: int = 0) -> list[Line]:
    """These rows' lines in reading order."""
    edge = max((row[-1].right for row in rows), default=0)
    lines = []
    for band, spans in _bands(_unstretched(rows, edge)):
        if len(spans) > 1 and sum(len(row) > 1 for row in band) + _is_staggered(band, spans) > 1:
            lines += _side_by_side(band, spans, depth)
        else:
            lines += [Line(_merged(row, " "), edge) for row in band]
    return lines


def breaks_off(text: str) -> bool:
    """Whether no sentence or heading could end as this line does."""
    return _OPEN_END.search(text, max(0, len(text) - 5)) is not None


def _unstretched(rows: list[Row], edge: float) -> list[Row]:
    """In a narrow justified column, the spaces of a line can be as wide as the gaps of a table."""
    flush = [row for row in rows if edge - row[-1].right < 1]
    if not any(len(row) == 1 and " " in row[0].text for row in flush):
        return rows

    def is_stretched(row: Row) -> bool:
        gaps = [other.left - one.right for one, other in pairwise(row)]
        are_words = gaps and edge - row[-1].right < 1 and not any(" " in piece.text for piece in row)
        return bool(are_words) and max(gaps) - min(gaps) < 1.5 and max(gaps) < 8 * row[0].size

    return [[_merged(row, " ")] if is_stretched(row) else row for row in rows]


def _bands(rows: list[Row]) -> Iterator[tuple[list[Row], _Spans]]:
    """Runs of rows through which the same gaps go down."""
    band, spans = list[Row](), _Spans()
    for row in rows:
        size = min(piece.size for piece in row)
        wider = _spans([*spans, *((piece.left, piece.right) for piece in row)], size)
        if band:
            is_far = row[0].baseline - band[-1][0].baseline > 2.2 * size
            # After a blank, other gaps mean another table, or columns below a table.
            cells = 1 + sum(other.left - one.right > 3 * size for one, other in pairwise(row))
            is_other = is_far and (len(wider) < min(len(spans), cells + 1) or cells > len(spans))
            if len(wider) < 2 or is_other or len(wider) > _MOST_COLUMNS or _is_title(band, row):
                yield from _trimmed(band, spans)
                band, wider = [], _spans([(piece.left, piece.right) for piece in row], size)
        band.append(row)
        spans = wider
    yield from _trimmed(band, spans)


def _spans(spans: _Spans, size: float) -> _Spans:
    joined: _Spans = []
    for left, right in sorted(spans):
        if joined and left - joined[-1][1] < WIDE_GAP * size:
            joined[-1] = (joined[-1][0], max(right, joined[-1][1]))
        else:
            joined.append((left, right))
    return joined


def _is_title(band: list[Row], row: Row) -> bool:
    """Whether the band is one large line, which may happen to fit above a column."""
    return len(band) == len(band[0]) == 1 and band[0][0].size > 1.25 * max(piece.size for piece in row)


def _trimmed(band: list[Row], spans: _Spans) -> Iterator[tuple[list[Row], _Spans]]:
    """Short lines below the columns fit the first one, but follow a blank and are drawn after the rest."""
    end = len(band)
    if len(spans) > 1:
        last, order = max((at, p.order) for at, row in enumerate(band) for p in row if p.left >= spans[1][0])
        for at in range(last + 1, len(band)):
            above, piece = band[at - 1][0], band[at][0]
            if piece.order > order and piece.baseline - above.baseline > 1.8 * piece.size:
                end = at
                break
    yield band[:end], spans
    yield band[end:], []


def _columns(band: list[Row], spans: _Spans) -> list[list[Piece]]:
    lefts, columns = [left for left, _ in spans], [list[Piece]() for _ in spans]
    for piece in (piece for row in band for piece in row):
        columns[bisect_right(lefts, piece.left) - 1].append(piece)
    return columns


def _is_staggered(band: list[Row], spans: _Spans) -> int:
    """2 if columns run beside each other, though their lines may never be level."""
    columns = [column for column in _columns(band, spans) if len(column) > 1]
    return 2 * any(
        one[0].baseline < other[-1].baseline and other[0].baseline < one[-1].baseline
        for one, other in pairwise(columns)
    )


def _side_by_side(band: list[Row], spans: _Spans, depth: int) -> list[Line]:
    columns = _columns(band, spans)
    records = _as_drawn(columns)
    tallest = max(
        (len(rows_of(cell)) for record in records if len(record) > 1 for cell in record.values()), default=1
    )
    prose = list(map(_is_prose, columns))
    if len(records) > 1 and tallest > 1:  # whole cells are drawn one after the other
        if tallest <= _LONGEST_CELL and not (all(prose) and len(records) < 3 and tallest > 3):
            return _table(records, len(columns), spans[-1][1])
        parts = [cell for record in records for cell in record.values()]
    elif (any(prose) and len(records) == 1) or (prose[0] and sum(prose) > len(prose) / 2):
        # Columns that are no prose stay together, since they may be a table beside it.
        groups = groupby(range(len(columns)), key=lambda at: at if prose[at] else -1)
        parts = [[piece for at in group for piece in columns[at]] for _, group in groups]
    else:
        return _table(_as_printed(band, spans), len(columns), spans[-1][1])
    if depth >= _DEEPEST:
        return [Line(piece, piece.right) for part in parts for piece in part]
    return [line for part in parts for line in lines_of(rows_of(part), depth + 1)]


def _as_drawn(columns: list[list[Piece]]) -> list[dict[int, list[Piece]]]:
    """Cells by their column. A new record begins where the file goes back to the side at which it began."""
    placed = sorted((piece.order, at, piece) for at, column in enumerate(columns) for piece in column)
    records, last = [defaultdict[int, list[Piece]](list)], placed[0]
    for entry in placed:
        if (
            entry[1] < last[1]
            and entry[2].baseline > min(cell[0].baseline for cell in records[-1].values()) + 1
        ):
            records.append(defaultdict(list))
        records[-1][entry[1]].append(entry[2])
        last = entry
    return [dict(sorted(record.items())) for record in records]


def _as_printed(band: list[Row], spans: _Spans) -> list[dict[int, list[Piece]]]:
    """A record for each row, unless the row only carries on the cells above it."""
    records: list[dict[int, list[Piece]]] = []
    for row in band:
        cells = {at: cell for at, cell in enumerate(_columns([row], spans)) if cell}
        above = records[-1] if records else {}
        if 0 not in cells and all(
            at in above and _runs_on(above[at][-1], cell[0]) for at, cell in cells.items()
        ):
            for at, cell in cells.items():
                above[at] += cell
        else:
            records.append(cells)
    return records


def _runs_on(line: Piece, following: Piece) -> bool:
    is_open = not SENTENCE_END.search(line.text)
    return is_open and (
        following.text[0].islower() or breaks_off(line.text) or bool(_UNCASED.match(following.text))
    )


def _is_prose(column: list[Piece]) -> bool:
    """Whether sentences run from line to line. A table's cells are short, or each is whole."""
    texts = [piece.text for piece in column]
    if len(texts) < 2 or sum(map(len, texts)) < _SHORTEST_LINE * len(texts):
        return False
    if all(map(SENTENCE_END.search, texts)):
        return True
    has_sentences = any(map(HAS_SENTENCE.search, texts)) or sum(map(breaks_off, texts)) > len(texts) / 4
    open_ends = [pair for pair in pairwise(column) if not SENTENCE_END.search(pair[0].text)]
    wraps = sum(_runs_on(*pair) for pair in open_ends)
    return has_sentences and wraps >= max(1, len(open_ends) / 3, len(texts) / 8)


def _table(records: list[dict[int, list[Piece]]], width: int, edge: float) -> list[Line]:
    lines: list[Line] = []
    for record in records:
        for cells in _split_record(record):
            merged = {at: _merged(cell, " ") for at, cell in cells.items()}
            piece = _merged(list(merged.values()), " ")
            text = "\t".join(merged[at].text if at in merged else "" for at in range(width))
            piece = piece if list(cells) == [0] else piece._replace(text=text)
            lines.append(Line(piece, edge, opens_table=not lines))
    return lines


def _split_record(record: dict[int, list[Piece]]) -> Iterator[dict[int, list[Piece]]]:
    """A caption, or a row with only its first cell, is drawn right before the next row's first cell."""
    (column, first), *others = record.items()
    rows = rows_of(first)
    cut = len(rows)
    if others:
        top = min(cell[0].baseline for _, cell in others)
        # A first cell may begin above the others too, where they stand at half its height.
        is_own = [
            one.baseline > top - one.size / 2
            or _runs_on(one, other)
            or 1 < top - one.baseline < 0.9 * one.size
            for (one, *_), (other, *_) in pairwise(rows)
        ]
        cut = max((at + 1 for at, own in enumerate(is_own) if not own), default=0)
    yield from ({column: row} for row in rows[:cut])
    if others:
        yield record | {column: [piece for row in rows[cut:] for piece in row]}


def _merged(pieces: list[Piece], separator: str) -> Piece:
    text = "".join(piece.text + ("" if re.search(r"\w-$", piece.text) else separator) for piece in pieces)
    left, right = min(piece.left for piece in pieces), max(piece.right for piece in pieces)
    return pieces[0]._replace(text=text.strip(), left=left, right=right, size=usual_size(pieces))
