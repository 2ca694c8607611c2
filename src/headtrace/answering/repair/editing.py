"""Change parts of an answer so that the rest stays byte for byte, and its Markdown stays whole."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, groupby, takewhile
from typing import NamedTuple

import regex

from headtrace.text.claims import find_statements
from headtrace.text.documents import Offsets

_ONLY_MARKERS = regex.compile(r"(?:[\s>*_]|(?:[-+•]|#{1,6}|\d{1,3}[.)])(?=\s|$))*+")
_FENCE = regex.compile(r"(?ms)^[ \t>]*(`{3,}|~{3,}).*?(?:^[ \t>]*\1[`~]*[ \t\r]*$|\Z)")
_LINE, _NEXT_LINE = regex.compile(r"[^\n]*\n|[^\n]+"), regex.compile(r"[^\n]*\n?[^\n]*")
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
        is_kept[start:end] = bytes(end - start)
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
        rule = own.kind == "header" and _NEXT_LINE.match(answer, own.end)
        yield own.start, rule.end() if rule else own.end
        yield from (fence for fence in fences if fence[0] <= own.start < fence[1])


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
        for run in list(_REMOVED.finditer(is_kept, start, end)):
            _tidy_within_line(answer, is_kept, *run.span())
        is_after_blank, has_gap = not left.strip(), False
    last = len(answer)
    while has_gap and last and (not is_kept[last - 1] or answer[last - 1].isspace()):
        is_kept[last := last - 1] = 0


def _tidy_within_line(answer: str, is_kept: bytearray, start: int, end: int) -> None:
    """A sentence takes one of the spaces beside it, and leaves a mark of emphasis whose pair stays."""
    is_unpaired = answer.count("**", start, end) % 2
    mark = answer.find("**", start, end) if answer.startswith("**", start) else answer.rfind("**", start, end)
    if answer[end : end + 1] == " " and not (is_unpaired and mark == end - 2):
        is_kept[end] = 0
    elif answer[start - 1 : start] == " ":
        is_kept[start - 1] = 0
    if is_unpaired:
        is_kept[mark : mark + 2] = b"\1\1"
