"""Join a PDF's lines into paragraphs, so that a sentence stays whole across columns and pages."""

import re
from collections.abc import Sequence
from itertools import pairwise

import regex

from headtrace.documents.pdf.columns import HAS_SENTENCE, SENTENCE_END, Line, breaks_off
from headtrace.documents.pdf.pieces import LIST_MARK, usual_size
from headtrace.text.sentences import split_sentences
from headtrace.text.words import is_unspaced

_PARAGRAPH = "\n\n"
_ALIGNED = re.compile(r"\S {3,}\S|(?:\. ?){5}|^[\w-]+: \S+$")  # a row, a line of contents or a setting
_PLAIN_WORD = regex.compile(r"(?<!\S)[\p{Ll}\p{Lo}]{2,}")


def page_texts(pages: Sequence[tuple[list[str], list[Line], list[str]]]) -> list[str]:
    """From each page's heads, lines and feet. Each text ends with what parts it from the next."""
    bodies = [_without_footnotes(lines) for _, lines, _ in pages]
    texts, is_continued = [], False
    for at, ((heads, _, feet), (lines, notes)) in enumerate(zip(pages, bodies, strict=True)):
        following = bodies[at + 1][0] if at + 1 < len(pages) else []
        body, feet = _joined(lines), [*filter(None, [_joined(notes)]), *feet]
        end = _between(lines, len(lines) - 1, following[0], None) if lines and following else _PARAGRAPH
        if is_continued:
            heads, feet = [], heads + feet
        if is_continued := end != _PARAGRAPH:  # the feet move up, out of the way of the sentence or table
            last = body.rfind(_PARAGRAPH) + 1
            cut = last + (
                max(split_sentences(body[last:]), default=(0, 0))[0] if "\t" not in body[last:] else 0
            )
            parts = (
                [*heads, body[:cut].strip("\n "), *feet, body[cut:].strip("\n ")] if feet else [*heads, body]
            )
        else:
            parts = [*heads, body, *feet]
        texts.append(_PARAGRAPH.join(filter(None, parts)) + end)
    return texts


def _without_footnotes(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """Small print that closes a column, below a sentence that is not finished."""
    size, body, notes, small = (
        usual_size(line.piece for line in lines),
        list[Line](),
        list[Line](),
        list[Line](),
    )
    for line in [*lines, None]:
        if (
            line
            and line.piece.size < 0.93 * size
            and (not small or line.piece.baseline > small[-1].piece.baseline)
        ):
            small.append(line)
            continue
        closes_column = small and (line is None or line.piece.baseline < small[-1].piece.baseline)
        is_open = (
            body and not SENTENCE_END.search(body[-1].piece.text) and not body[-1].piece.text.endswith(":")
        )
        (notes if closes_column and is_open else body).extend(small)
        small = []
        body += [line] if line else []
    return body, notes


def _joined(lines: list[Line]) -> str:
    steps = ((other.piece.baseline - one.piece.baseline) / other.piece.size for one, other in pairwise(lines))
    pitches = sorted(step for step in steps if 0.8 < step < 3)
    pitch = pitches[len(pitches) // 4] if pitches else 1.2
    ends = [_between(lines, at, following, pitch) for at, following in enumerate(lines[1:])]
    return "".join(line.piece.text + end for line, end in zip(lines, [*ends, ""], strict=False))


def _between(lines: list[Line], at: int, following: Line, pitch: float | None) -> str:
    """What follows this line. `pitch` is the usual step from line to line, or None at the end of a page."""
    one, other = lines[at].piece, following.piece
    step = (other.baseline - one.baseline) / other.size
    is_leap = pitch is None or step < 0.3  # to another page or column
    is_far = pitch is not None and step > 1.25 * pitch
    if "\t" in one.text or "\t" in other.text:
        is_alike = one.text.count("\t") == other.text.count("\t")
        return "\n" if is_alike and (is_leap or not following.opens_table) else _PARAGRAPH
    if abs(one.size - other.size) > 0.12 * one.size and not (
        other.text[0].islower() and not is_far and not is_leap
    ):
        return _PARAGRAPH
    mark, _, item = other.text.partition(" ")
    is_item = (
        item and LIST_MARK.fullmatch(mark) and not (breaks_off(one.text) and _is_full(lines[at], following))
    )
    is_closed = SENTENCE_END.search(one.text) and not (other.text[0].islower() and not is_far)
    if is_closed or is_item or _ALIGNED.search(one.text) or _ALIGNED.search(other.text):
        return _PARAGRAPH if is_far or is_leap else "\n"
    is_evident = breaks_off(one.text) or (
        other.text[0].islower() and (is_leap or _is_full(lines[at], following))
    )
    if re.search(r"\w[-‐–]$", one.text) and not is_far:
        # Whether a hyphen between letters belongs to the word is settled later, from the whole document.
        return "\n" if other.text[0].islower() else ""
    is_unfinished = (
        is_leap and at > 0 and _is_wrapped(lines, at - 1, lines[at]) and not one.text.endswith(":")
    )
    if is_evident and (not is_far or (breaks_off(one.text) and other.text[0].islower())):
        return " "
    if not is_far and (_is_wrapped(lines, at, following) or is_unfinished):
        return "" if is_unspaced(one.text[-1]) and is_unspaced(other.text[0]) else " "
    return _PARAGRAPH if is_far or is_leap else "\n"


def _is_full(line: Line, following: Line) -> bool:
    """Whether the next line's first word would not have fitted."""
    text, width = following.piece.text, following.piece.right - following.piece.left
    word = 1 if is_unspaced(text[0]) else len(text.partition(" ")[0])
    return line.piece.right + width * (word + 3) / len(text) > line.edge


def _is_wrapped(lines: list[Line], at: int, following: Line) -> bool:
    """A list of names has a longest line too, but has neither sentences nor the small words of prose."""
    text, near = lines[at].piece.text, [*lines[max(0, at - 6) : at + 6], following]
    is_prose = len(_PLAIN_WORD.findall(text)) > 1 or any(
        HAS_SENTENCE.search(line.piece.text) for line in near
    )
    return is_prose and _is_full(lines[at], following) and not SENTENCE_END.search(text)
