"""Running heads, footers and page numbers, which would cut a sentence that crosses to the next page."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from headtrace.documents.pdf.columns import HAS_SENTENCE, breaks_off
from headtrace.documents.pdf.pieces import Page, Row, usual_size

_MARGIN, _OUTER_MARGIN = 0.2, 0.1  # of the page's height
_MOST_ROWS = 4  # in one margin
_PAGE = r"\b(?:page|p\.|pg\.?|seite|p[aá]g(?:ina|\.)|sida|side|strona|стр\.)|第"
_NUMBER = re.compile(
    rf"(?i)(?:(?P<name>{_PAGE})|^|[-–—|·•\t(\[]) ?(?P<number>\d{{1,4}})"
    r"(?P<total> ?(?:of|/|von|de|di|sur|van|av|z|из) ?\d+| ?[页頁])?(?= ?(?:$|[-–—|·•\t)\]]))"
)
_ROMAN = re.compile(r"(?=[ivx])x{0,3}(?:ix|iv|v?i{0,3})")
_TRIMMINGS = " \t-–—|·•,()[]"


class _Edge(NamedTuple):
    """A row near the top or the bottom of a page."""

    words: str  # without the page's number
    has_number: bool
    is_outer: bool


def without_margins(pages: Sequence[Page]) -> Iterator[tuple[list[str], list[Row], list[str]]]:
    """Each page's heads, body and feet. Page numbers go, and other words stay where they first come."""
    near = [(_near(page.rows, 0, page), _near(page.rows[::-1], page.height, page)) for page in pages]
    # A page's number stands as far from its place in the file as those of other pages do.
    offsets = Counter(
        offset
        for at, (top, bottom) in enumerate(near)
        for offset in {int(own["number"]) - at for text, _ in top + bottom for own in _NUMBER.finditer(text)}
    )
    edges = [
        [[_edge(text, is_outer, at, offsets) for text, is_outer in side] for side in both]
        for at, both in enumerate(near)
    ]
    counts = [
        Counter(words for both in edges for words in {own.words for own in both[side]}) for side in (0, 1)
    ]
    seen = {""}
    for page, both in zip(pages, edges, strict=True):
        rows, margins = page.rows, []
        size = usual_size(piece for row in rows for piece in row)
        for side, way in enumerate((1, -1)):
            depth = _depth(inward := rows[::way], both[side], size, counts[side], len(pages))
            rows, found = inward[depth:][::way], [own.words for own in both[side][:depth]][::way]
            margins.append(
                [words for words in dict.fromkeys(found + page.slanted * side) if words not in seen]
            )
            seen.update(margins[-1])
        yield margins[0], rows, margins[1]


def _near(inward: list[Row], start: float, page: Page) -> list[tuple[str, bool]]:
    """The texts of the rows in this margin, and whether each lies in its outer part."""
    shares = ((row, abs(row[0].baseline - start) / page.height) for row in inward[:_MOST_ROWS])
    return [
        ("\t".join(p.text for p in row), share < _OUTER_MARGIN) for row, share in shares if share < _MARGIN
    ]


def _edge(text: str, is_outer: bool, at: int, offsets: Counter[int]) -> _Edge:
    def unless_page_number(match: re.Match[str]) -> str:
        offset, is_alone = int(match["number"]) - at, match[0].strip(_TRIMMINGS) == text.strip(_TRIMMINGS)
        is_named = match["name"] and (is_alone or match["total"])
        return "" if is_named or offsets[offset] > 1 or (offset == 1 and is_alone) else match[0]

    rest = "" if _ROMAN.fullmatch(text) else _NUMBER.sub(unless_page_number, text)
    return _Edge(" ".join((text if rest == text else rest.strip(_TRIMMINGS)).split()), rest != text, is_outer)


def _depth(inward: list[Row], edges: list[_Edge], size: float, counts: Counter[str], pages: int) -> int:
    """How many of these rows are no part of the body. `counts` tells on how many pages their words stand."""
    depth = 0
    for at, (row, (words, has_number, is_outer)) in enumerate(zip(inward, edges, strict=False)):
        steps = [abs(one[0].baseline - other[0].baseline) for one, other in pairwise(inward[at : at + 3])]
        gap, further = [*steps, 0, 0][:2]
        is_apart = not steps or gap > 4 * size or gap > max(1.7 * size, 1.3 * further)
        is_small = all(piece.size < 0.95 * size for piece in row)
        is_prose = breaks_off(words) or (words[:1].islower() and HAS_SENTENCE.search(words))
        share = counts[words] / pages if counts[words] > 1 and not is_prose else 0
        # One that comes only once, such as a chapter's name, is told by its look.
        is_label = at == 0 and is_outer and len(inward) > 3 and not is_prose and not words[:1].islower()
        is_label = (
            is_label and row[0].size < 1.02 * size and words.count(" ") < 6 and not HAS_SENTENCE.search(words)
        )
        if not (
            has_number or share > (0 if is_outer else 0.3) or (is_label and (is_small or gap > 2.5 * size))
        ):
            break
        # A table's header comes again too, but close above rows of as many cells.
        is_header = len(row) > 1 and len(row) in map(len, inward[at + 1 : at + 2])
        is_sure = (is_small and share) or (not is_header and share > 0.6 and (at == 0 or has_number))
        if is_apart or (is_sure and depth == at):
            depth = at + 1
    return depth
