"""Cut a text wherever a range of it starts or ends, so that overlapping ranges can be styled."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TypeVar

from headtrace.results.types import Citation

Tag = TypeVar("Tag")


def cut(text: str, ranges: Iterable[tuple[int, int, Tag]]) -> list[tuple[str, list[Tag]]]:
    """Return pieces that join to `text`, each with the tags of the (start, end, tag) ranges over it."""

    def edge(offset: int) -> int:
        offset = min(max(offset, 0), len(text))
        # CRLF is one line break: cut in two, its first half would show as a stray control.
        return offset + 1 if text[offset - 1 : offset + 1] == "\r\n" else offset

    tagged = list(dict.fromkeys((edge(start), edge(end), tag) for start, end, tag in ranges))
    edges = sorted({0, len(text), *(offset for start, end, _ in tagged for offset in (start, end))})
    return [
        (text[left:right], [tag for start, end, tag in tagged if start <= left < end])
        for left, right in pairwise(edges)
    ]


def cut_quote(*citations: Citation) -> list[tuple[str, bool]]:
    """Return the pieces of the one sentence that `citations` quote, and whether each is exact words."""
    ranges = [(c.words.start - c.start, c.words.end - c.start, True) for c in citations if c.words]
    return [(piece, bool(tags)) for piece, tags in cut(citations[0].quote, ranges)]
