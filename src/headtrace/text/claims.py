"""An answer's sentences, bullets, table rows and lines of code, each with the place in which it stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import regex
from markdown_it import MarkdownIt

from headtrace.callers import kept_by_caller
from headtrace.text.plain_words import without_markup
from headtrace.text.sentences import split_sentences, with_line_feeds

Kind = Literal["prose", "heading", "header", "row", "code"]
# These rules look ahead, or would swallow text. Chat models indent loosely, and mean no code by it.
_PARSER = (
    MarkdownIt("commonmark")
    .enable("table")
    .disable(["lheading", "reference", "code", "html_block", "inline"])
)
_HAS_WORD = regex.compile(r"[\p{L}\p{N}]")
_LINE_START = regex.compile(r"(?:[ \t>]|(?:[-*+•]|#{1,6}|(?P<number>\d{1,3})[.)])[ \t]+(?=\S))*+")
_CELL_BORDER = regex.compile(r"(?<!\\)\|")
_JSON = regex.compile(r'\s*[{\[]\s*[{"]')
_TITLE = regex.compile(r"(\*\*|__)[^*]+\1:?")
_LANGUAGE = regex.compile(r"\s*+(?:[A-Za-z][A-Za-z0-9_+#-]{0,20}\s*)?")
_SKIPPED = 3
_LONGEST_LINE = 400  # characters; a longer line of code or JSON is cut as prose is


@dataclass(frozen=True)
class Statement:
    """What stands at `answer[start:end]`, and gets one verdict."""

    start: int
    end: int
    text: str  # on one line, without emphasis or citation markers. A row has its columns' names.
    kind: Kind = "prose"
    topics: tuple[str, ...] = ()  # its headings, its lead-in and the bullets that it is nested in
    before: str = ""  # the sentence or the line of code that it follows


class _Block(NamedTuple):
    kind: Kind
    lines: range
    depth: int  # of a heading, its level; of anything else, how many list items it is in


@kept_by_caller(16)
def find_statements(answer: str) -> tuple[Statement, ...]:
    """Every word is in one, but for the numbers of a list and the language of a fence.

    A statement depends only on the answer up to its own end, so it can be judged while the rest streams.
    """
    text = with_line_feeds(answer)
    starts = [0, *(found.end() for found in regex.finditer("\n", text)), len(text)]
    reader = _Reader(text)
    for block in _blocks(text):
        reader.read(block, starts[block.lines.start], starts[block.lines.stop])
    return tuple(reader.statements)


def _blocks(text: str) -> Iterator[_Block]:
    lines, done, depth, is_head = text.split("\n"), 0, 0, False
    for token in () if _JSON.match(text) else _PARSER.parse(text):
        depth += {"list_item_open": 1, "list_item_close": -1}.get(token.type, 0)
        is_head ^= token.type in ("thead_open", "thead_close")
        if not token.map or token.type not in ("paragraph_open", "heading_open", "tr_open", "fence"):
            continue
        first, stop = token.map
        if done < first:  # such as "1987.", which is an empty item of a list
            yield _Block("prose", range(done, first), depth)
        if token.type == "fence":
            has_only_language = bool(_LANGUAGE.fullmatch(lines[first].partition(token.markup)[2]))
            yield from (
                _Block("code", range(at, at + 1), depth) for at in range(first + has_only_language, stop)
            )
        elif token.type == "heading_open":
            yield _Block("heading", range(first, stop), len(token.markup))
        elif token.type == "tr_open":
            yield _Block("header" if is_head else "row", range(first, stop), depth)
        else:
            yield _Block("prose", range(first, stop), depth)
        done = stop
    if _JSON.match(text):
        yield from (_Block("code", range(at, at + 1), 0) for at in range(len(lines)))
    else:
        yield _Block("prose", range(done, len(lines)), 0)


def _cells_of(row: str) -> list[str]:
    return [without_markup(cell) for cell in _CELL_BORDER.split(row.removeprefix("|").removesuffix("|"))]


class _Reader:
    """Keeps what the blocks so far leave for later ones to lean on."""

    def __init__(self, text: str) -> None:
        self.statements: list[Statement] = []
        self._text, self._numbers = text, {0, 1}
        self._headings: dict[int, str] = {}  # by level
        self._items: dict[int, str] = {}  # by depth: the words that anything deeper hangs from
        self._columns: list[str] = []
        self._before, self._last = "", _Block("heading", range(0), 0)

    def read(self, block: _Block, start: int, end: int) -> None:
        start = start if block.kind == "code" else self._after_markers(start, end)
        source = self._text[start:end]
        start, source = start + len(source) - len(source.lstrip()), source.strip()
        if block.kind == "header":
            self._columns = _cells_of(source)
        if not _HAS_WORD.search(source):
            return
        if block.kind in ("header", "row"):
            self._read_row(block, start, source)
        elif block.kind == "heading" or (
            block.kind == "prose" and not block.depth and _TITLE.fullmatch(source)
        ):
            level = block.depth if block.kind == "heading" else 7
            self._headings = {own: title for own, title in self._headings.items() if own < level}
            self._items, self._before = {}, ""
            self._add(start, source, without_markup(source), "heading", 0)
            self._headings[level] = without_markup(source)
        else:
            self._read_text(block, start, source)
        self._last = block

    def _read_text(self, block: _Block, start: int, source: str) -> None:
        is_code = block.kind == "code"
        # An item leans on its parents, and not on the item above it.
        if (block.depth and not is_code) or is_code != (self._last.kind == "code"):
            self._before = ""
        is_whole = is_code and len(source) <= _LONGEST_LINE
        first = len(self.statements)
        for low, high in [(0, len(source))] if is_whole else split_sentences(source):
            text = " ".join(source[low:high].split()) if is_code else without_markup(source[low:high])
            self._add(start + low, source[low:high], text, block.kind, block.depth + is_code)
            self._before = text
        if not is_code and (own := self.statements[first:]):
            self._items = {depth: words for depth, words in self._items.items() if depth < block.depth}
            self._items[block.depth] = own[0 if block.depth else -1].text

    def _read_row(self, block: _Block, start: int, source: str) -> None:
        cells, self._before = _cells_of(source), ""
        if block.kind == "header":
            self._add(start, source, without_markup(source), "header", block.depth + 1)
            return
        names = [*self._columns, *[""] * len(cells)]
        text = "; ".join(
            f"{name}: {cell}" if name else cell for name, cell in zip(names, cells, strict=False) if cell
        )
        self._add(start, source, text, "row", block.depth + 1)

    def _add(self, start: int, source: str, text: str, kind: Kind, depth: int) -> None:
        topics = [*self._headings.values(), *(words for own, words in self._items.items() if own < depth)]
        self.statements.append(
            Statement(start, start + len(source), text or source, kind, tuple(topics), self._before)
        )

    def _after_markers(self, start: int, end: int) -> int:
        """A number marks an item only where it carries on a count. Any other, as in "412.", is a claim's."""
        markers = _LINE_START.match(self._text, start, end)
        assert markers is not None
        for number, place in zip(map(int, markers.captures("number")), markers.starts("number"), strict=True):
            # A count may skip the few items that a repair has removed.
            if not self._numbers.intersection(range(number - _SKIPPED * bool(self.statements), number + 1)):
                return place
            self._numbers.add(number + 1)
        return markers.end()
