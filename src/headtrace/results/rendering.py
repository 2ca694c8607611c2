"""A result's answer as rendered Markdown, with marks on ranges of it."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, Protocol

from markupsafe import Markup, escape

from headtrace.results.escaping import printable
from headtrace.results.markdown import Element, Leaf, Run, blocks_of
from headtrace.results.pieces import cut
from headtrace.results.support import judged_part
from headtrace.results.types import Result
from headtrace.text.documents import Offsets

_FAULT = Markup('<mark class="ht-fault" title="The documents do not back these words.">'), Markup("</mark>")
_MISCITED = Markup('<mark class="ht-miscited" title="This citation marker is wrong.">'), Markup("</mark>")


class Range(Protocol):
    """Anything with offsets into the answer, such as a claim or a span."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


class Stretch(NamedTuple):
    """Markup that lies in the range of this number, or in none. A range has one in each of its blocks."""

    markup: Markup
    number: int | None = None
    is_first: bool = False
    is_last: bool = False


class Rendering:
    """Offsets are the result's own, which count any reasoning before the answer."""

    def __init__(self, result: Result, shows_faults: bool = True) -> None:
        _, answer, start = judged_part(result)
        self._blocks = blocks_of(answer, start)
        self._leaves = [block for block in self._blocks if isinstance(block, Leaf) and block.runs]
        self._starts = [leaf.runs[0].start for leaf in self._leaves]
        claims = (result.judged_claims or []) if shows_faults else []
        self._marks = [(own.start, own.end, _FAULT) for claim in claims for own in claim.faults]
        self._marks += [
            (own.start, own.end, _MISCITED) for claim in claims for own in claim.markers if not own.is_right
        ]

    def stretches(self, marked: Sequence[Range]) -> list[Stretch]:
        """All of the answer. The ranges are in order, and do not overlap."""
        ranges = [(own.start, own.end) for own in marked]
        ends, found = [end for _, end in ranges], list[tuple[Markup, int | None]]()
        for block in self._blocks:
            if isinstance(block, Markup):
                found.append((block, None))
                continue
            pieces = [piece for run in block.runs for piece in self._pieces(run, ranges, ends)]
            for index, own in groupby(pieces, itemgetter(1)):
                found.append((Markup().join(markup for markup, _ in own), index))
        last = {index: at for at, (_, index) in enumerate(found)}
        first = {index: at for at, (_, index) in reversed(list(enumerate(found)))}
        return [
            Stretch(own, index, first[index] == at, last[index] == at)
            for at, (own, index) in enumerate(found)
        ]

    def within(self, part: Range | None = None) -> Markup:
        """One range or else all, with no blocks. Each cell of a table gets its column's name."""
        start, end = (part.start, part.end) if part else (0, sys.maxsize)
        parts, is_after_cell = list[Markup](), False
        low, high = max(bisect_right(self._starts, start) - 1, 0), bisect_left(self._starts, end)
        for leaf in self._leaves[low:high]:
            runs = (run for run in leaf.runs if run.start < end and start < run.start + len(run.text))
            pieces = (piece for run in runs for piece in self._pieces(run, [(start, end)], [end]))
            if markup := Markup().join(markup for markup, index in pieces if index is not None):
                name = Markup("<small>{}:</small> ").format(printable(leaf.column)) if leaf.column else ""
                parts += [Markup("; " if is_after_cell else " "), name + markup]
                is_after_cell = leaf.column is not None
        return Markup().join(parts[1:])

    def _pieces(
        self, run: Run, ranges: Sequence[Offsets], ends: list[int]
    ) -> Iterator[tuple[Markup, int | None]]:
        stop = run.start + len(run.text)
        near = range(bisect_right(ends, run.start), min(bisect_left(ends, stop) + 1, len(ends)))
        tagged: list[tuple[int, int, int | Element]] = [(*ranges[index], index) for index in near]
        tagged += [mark for mark in self._marks if mark[0] < stop and run.start < mark[1]]
        for text, tags in cut(
            run.text, [(low - run.start, high - run.start, tag) for low, high, tag in tagged]
        ):
            elements = [*run.elements, *dict.fromkeys(tag for tag in tags if not isinstance(tag, int))]
            yield _inside(elements, text), next((tag for tag in tags if isinstance(tag, int)), None)


def _inside(elements: Iterable[Element], text: str) -> Markup:
    markup = escape(printable(text))
    for opening, closing in reversed(list(elements)):
        markup = opening + markup + closing
    return markup
