"""Change parts of an answer so that the rest stays byte for byte, and its Markdown stays whole."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, groupby, pairwise, takewhile
from typing import NamedTuple

import regex

from headtrace.text.claims import find_statements
from headtrace.text.documents import Offsets

_ONLY_MARKERS = regex.compile(r"(?:[\s>*_]|(?:[-+•]|#{1,6}|\d{1,3}[.)])(?=\s|$))*+")
_FENCE = regex.compile(
    r"(?ms)^[ \t>]*(?:(?:[-+*]|\d{1,3}[.)]) +)?(`{3,}+(?![^\n]*`)|~{3,}).*?(?:^[ \t>]*\1[`~]*[ \t\r]*$|\Z)"
)
_LINE, _NEXT_LINE = regex.compile(r"[^\n]*\n|[^\n]+"), regex.compile(r"[^\n]*\n?[^\n]*")
_UNDERLINE = regex.compile(r"[ \t\r]*\n=+[ \t\r]*(?=\n|\Z)")
_EMPHASIS = regex.compile(
    r"`[^`\n]*`|(?P<blank>\n\s*?\n)"
    r"|(?P<mark>\*{1,3}|~~|(?<![^\W_])_{1,3}|_{1,3}(?![^\W_]))|</?(?P<mark>[a-z]{1,6})>"
)
_REMOVED = regex.compile(rb"\0+")
_BLOCKS = {"code": "code", "header": "table", "row": "table"}


class Edit(NamedTuple):
    """`text` takes the place of `answer[start:end]`."""

    start: int
    end: int
    text: str = ""


def applied(answer: str, edits: Sequence[Edit]) -> str:
    """The edits are in order, and do not overlap."""
    for start, end, text in reversed(edits):
        answer = answer[:start] + text + answer[end:]
    return answer


def place_before(edits: Sequence[Edit], place: int) -> int:
    """Where a character of the edited answer was. One that an edit wrote is at that edit's start."""
    for start, end, text in edits:
        if place < start + len(text):
            return min(place, start)
        place += end - start - len(text)
    return place


def edits_for(answer: str, changes: Mapping[Offsets, str]) -> list[Edit]:
    """Each range gets its new text. One that gets none takes along what cannot stand without it."""
    is_kept = bytearray(b"\1" * len(answer))
    for start, end in _with_dependants(answer, [place for place, text in changes.items() if not text]):
        _remove(is_kept, start, end)
    _keep_in_pairs(answer, is_kept)
    _tidy(answer, is_kept)
    edits = [Edit(*run.span()) for run in _REMOVED.finditer(is_kept)]
    return sorted(
        edits + [Edit(*place, text) for place, text in changes.items() if text and is_kept[place[0]]]
    )


def _with_dependants(answer: str, ranges: list[Offsets]) -> Iterator[Offsets]:
    """Code with a line missing would mislead, and a heading, a lead-in or a header needs what it leads to."""
    statements = find_statements(answer)
    gone = {own for own in statements if any(start <= own.start and own.end <= end for start, end in ranges)}
    fences = [found.span() for found in _FENCE.finditer(answer)]
    for kind, run in groupby(statements, lambda own: _BLOCKS.get(own.kind)):
        first, *rest = block = list(run)
        is_emptied = first in gone or (bool(rest) and gone.issuperset(rest))
        if (kind == "code" and gone.intersection(block)) or (kind == "table" and is_emptied):
            gone.update(block)
    for at, lead in reversed(list(enumerate(statements))):
        if lead.kind == "heading" or lead.text.endswith((":", "：")):
            led = list(takewhile(lambda own: lead.text in own.topics, statements[at + 1 :]))  # noqa: B023
            gone.update([lead] if led and gone.issuperset(led) else [])
    yield from ranges
    for own in gone:
        rule = (_NEXT_LINE if own.kind == "header" else _UNDERLINE).match(answer, own.end)
        yield own.start, rule.end() if rule else own.end
        yield from (fence for fence in fences if own.kind == "code" and fence[0] <= own.start < fence[1])


def _tidy(answer: str, is_kept: bytearray) -> None:
    """Lines of which only markers are left go whole, and leave no two blank lines, nor one at an end."""
    is_after_blank, has_gap = True, False
    for line in _LINE.finditer(answer):
        start, end = line.span()
        left, is_touched = "".join(compress(line[0], is_kept[start:end])), 0 in is_kept[start:end]
        if (is_touched and _ONLY_MARKERS.fullmatch(left)) or (
            has_gap and is_after_blank and not left.strip()
        ):
            is_kept[start:end], has_gap = bytes(end - start), True
            continue
        _tidy_within_line(answer, is_kept, start, end)
        is_after_blank, has_gap = not left.strip(), False
    last = len(answer)
    while has_gap and last and (not is_kept[last - 1] or answer[last - 1].isspace()):
        is_kept[last := last - 1] = 0


def _tidy_within_line(answer: str, is_kept: bytearray, low: int, high: int) -> None:
    """Removed sentences take the spaces between them, and one of those beside them."""
    for one, other in pairwise(list(_REMOVED.finditer(is_kept, low, high))):
        if answer[one.end() : other.start()].isspace():
            _remove(is_kept, one.end(), other.start())
    for start, end in [run.span() for run in _REMOVED.finditer(is_kept, low, high)]:
        if " " in (answer[start], answer[end - 1]):
            continue
        if answer[end : end + 1] == " ":
            is_kept[end] = 0
        elif answer[start - 1 : start] == " ":
            is_kept[start - 1] = 0


def _keep_in_pairs(answer: str, is_kept: bytearray) -> None:
    """Both marks of an emphasis stay if any of its words does, and otherwise both go."""
    opened: dict[str, Offsets] = {}
    for found in _EMPHASIS.finditer(answer):
        (start, end), mark = found.span(), found["mark"]
        if found["blank"]:
            opened.clear()
        elif mark in opened and not answer[start - 1].isspace():
            first, inner = opened.pop(mark)
            if 0 in is_kept[first:end]:
                stays = any(map(str.strip, compress(answer[inner:start], is_kept[inner:start])))
                is_kept[first:inner], is_kept[start:end] = [stays] * (inner - first), [stays] * (end - start)
        elif mark and answer[end : end + 1].strip():
            opened[mark] = start, end


def _remove(is_kept: bytearray, start: int, end: int) -> None:
    is_kept[start:end] = bytes(end - start)
