"""An answer's Markdown as blocks of text, in which every run knows its offset into the answer.

markdown-it gives offsets only for lines. But it only ever drops characters, and here it may drop no letter or
digit, so each run is found by reading on from the one before. If that fails, the answer is shown as typed.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, link
from markdown_it.token import Token
from markupsafe import Markup

from headtrace.results.escaping import is_web_address
from headtrace.text.sentences import with_line_feeds

_WORD = re.compile(r"[^\W_]")
_MARKUP = re.compile(r"[\n\r`*_|\[\\~#>]|^\s*[-+\d]")
_JSON = re.compile(r'\s*[{\[]\s*[{"]')
_ALIGNED = {"text-align:center": ' class="ht-centre"', "text-align:right": ' class="ht-end"'}
# Each kind of block whose tags are not simply its own.
_TAGS = {
    "paragraph_open": '<p dir="auto">',
    "heading_open": '<h4 dir="auto">',
    "heading_close": "</h4>",
    "bullet_list_open": '<ul dir="auto">',
    "ordered_list_open": '<ol dir="auto">',
    "list_item_close": "</div></li>",
    "table_open": '<div class="ht-table"><table dir="auto">',
    "table_close": "</table></div>",
    "hr": "<hr>",
}

Element = tuple[Markup, Markup]  # its two tags


class Run(NamedTuple):
    """Text in one style. Only white space may differ from what the answer has at `start`."""

    start: int
    text: str
    elements: tuple[Element, ...] = ()


class Leaf(NamedTuple):
    """The text of a paragraph, a heading, a cell or a block of code, or the number of an item."""

    runs: list[Run]
    column: str | None = None  # for a cell, its column's name, which is empty in the header


class _HiddenTextError(Exception):
    """The Markdown would hide words, such as the cells of a row that has more than its header."""


def blocks_of(answer: str, offset: int = 0) -> list[Markup | Leaf]:
    """Return the tags of its blocks, and the text between them. The answer begins at `offset`."""
    whole = Leaf([Run(offset, answer)])
    if _JSON.match(answer):
        return [Markup("<pre>"), whole, Markup("</pre>")]
    try:
        if _MARKUP.search(answer):
            return list(_Reader(answer, offset).blocks())
    except _HiddenTextError:
        pass
    return [Markup(_TAGS["paragraph_open"]), whole, Markup("</p>")]


def _link_with_address(state: StateInline, silent: bool) -> bool:
    """markdown-it keeps only a cleaned address, and a fault may lie in the one that was typed."""
    start = state.pos
    if (is_link := link(state, silent)) and not silent:
        state.tokens[-1].content = state.src[state.md.helpers.parseLinkLabel(state, start) + 1 : state.pos]
    return is_link


# Its blocks are those by which claims are found. Without the rule for images, one shows as a link.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["lheading", "reference", "code", "image", "autolink", "entity", "text_join"])
)
_PARSER.inline.ruler.at("link", _link_with_address)


def _element(tag: str, attributes: str = "") -> Element:
    return Markup(f"<{tag}{attributes}>"), Markup(f"</{tag}>")


class _Reader:
    def __init__(self, answer: str, offset: int) -> None:
        self._answer, self._offset, self._at = answer, offset, 0
        # The parser would shorten CRLF, and this keeps every offset.
        self._text = with_line_feeds(answer).replace("\r", " ").replace("\0", "\ufffd")

    def blocks(self) -> Iterator[Markup | Leaf]:
        lines = [0, *(found.end() for found in re.finditer("\n", self._text))]
        header: list[str] = []
        columns: Iterator[str] = iter(())
        tokens = _PARSER.parse(self._text)
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.map and lines[token.map[0]] > self._at:
                self._skip_to(lines[token.map[0]])
            if token.type == "table_open":
                header = []
            elif token.type == "tr_open":
                columns = iter(header.copy())
            if before and token.type == "inline":
                runs = list(self._inline(token))
                header += ["".join(run.text for run in runs)] * (before.tag == "th")
                yield Leaf(runs, next(columns, "") if before.tag in ("th", "td") else None)
            else:
                yield from self._block(token)
        self._skip_to(len(self._text))

    def _block(self, token: Token) -> Iterator[Markup | Leaf]:
        if token.type == "fence":
            if token.info.strip():
                yield from (
                    Markup('<p class="ht-note">'),
                    Leaf(self._runs(token.info.strip())),
                    Markup("</p>"),
                )
            runs = [run for line in re.split("(\n)", token.content.rstrip()) for run in self._runs(line)]
            yield from (Markup("<pre>"), Leaf(runs), Markup("</pre>"))
        elif token.type == "list_item_open":
            # A number is shown as it was typed, since it may be a claim's, as in "1987."
            number = Leaf(self._runs(token.info + token.markup)) if token.info else Markup("•")
            yield from (Markup('<li><span class="ht-bullet">'), number, Markup("</span><div>"))
        elif not token.hidden:
            aligned = _ALIGNED.get(str(token.attrGet("style")), "")
            yield Markup(_TAGS.get(token.type) or f"<{'/' * (token.nesting < 0)}{token.tag}{aligned}>")

    def _inline(self, parent: Token) -> Iterator[Run]:
        elements: list[Element] = []
        children, address = parent.children or [], ""
        for token, after in zip(children, [*children[1:], None], strict=False):
            if token.type == "link_open":
                address = str(token.attrGet("href"))
            elif token.type == "link_close":
                anchor = Markup(' href="{}" target="_blank" rel="noopener noreferrer"').format(address)
                linked = [_element("a", anchor)] * is_web_address(address)
                yield Run(self._offset + self._at, " ")
                yield from self._runs(token.content, _element("small"), *linked)
            elif token.nesting:
                elements = [*elements, _element(token.tag)] if token.nesting > 0 else elements[:-1]
            elif token.type in ("softbreak", "hardbreak"):
                yield from self._runs("\n")
            elif token.type == "code_inline":
                yield from self._runs(token.content, *elements, _element("code"))
            else:
                is_before_image = token.type == "text" and after and after.type == "link_open"
                yield from self._runs(token.content.removesuffix("!" if is_before_image else ""), *elements)

    def _runs(self, text: str, *elements: Element) -> list[Run]:
        """Text that the parser has changed, as where code goes over two lines, is sought word by word."""
        if not text:
            return []
        word = _WORD.search(self._text, self._at)
        start = self._text.find(text, self._at, (word.start() if word else len(self._text)) + len(text))
        if start >= 0 and not _WORD.search(self._text, self._at, start):
            self._at = start + len(text)
            shown = text if "\ufffd" not in text else self._answer[start : self._at]
            return [Run(self._offset + start, shown, elements)]
        pieces = re.findall(r"\s+|\||[^\s|]+", text)
        if len(pieces) == 1 and not text.isspace():
            raise _HiddenTextError
        runs: list[Run] = []
        for piece in pieces:
            here = Run(self._offset + self._at, piece, elements)
            runs += [here] if piece.isspace() else self._runs(piece, *elements)
        return runs

    def _skip_to(self, place: int) -> None:
        if _WORD.search(self._text, self._at, place):
            raise _HiddenTextError
        self._at = place
