"""Sentence boundaries, as offsets into the caller's own string."""

from collections.abc import Iterator
from itertools import pairwise

import regex
import sentencex

from headtrace.callers import kept_by_caller
from headtrace.text.documents import Offsets
from headtrace.text.words import guess_language

_LINE = regex.compile(r"[^\r\n\u2028\u2029\f]*(?:\r\n|[\r\n\u2028\u2029\f]|\Z)")
_LONE_RETURN = regex.compile(r"\r(?!\n)")
_ODD_SPACE = regex.compile(r"[^\S ]")
_BULLET = regex.compile(r"\s*(?:#{1,6}|[-*+•])[ \t]+")
_NUMBERED = regex.compile(r"\s*(\d{1,3})[.)][ \t]+(?=\S)")
_WHOLE_LINE = regex.compile(r"\s*(?:#{1,6}[ \t]|\||```|[-=_*]{3,}\s*$)")  # headings, table rows, rules
_WRAP_WIDTH = 55  # a shorter line before a capital was ended on purpose, not wrapped
# sentencex keeps a closing quotation joined to the sentence after it.
_AFTER_QUOTE = regex.compile(r"""(?<=\p{Ll}[.!?]["”]\s+)(?=\p{Lu})""")
# Past this length, a "sentence" is probably a list, a log, or text after a stray quotation mark.
_LONGEST = 600
_LONGEST_KEPT = 20_000  # characters
# sentencex's time grows with the square of a Chinese text's length. Near a window's end it lacks context.
_WINDOW, _UNSURE = 3000, 600
_RUN_ON, LONGEST_SENTENCE = 500, 2000  # characters; even a licence's sentences are shorter than the second
_PUNCTUATED = regex.compile(r"""(?s)\|.*|(?=.*[,，、]).*[.!?;:。！？；\]}]["”')）」]*""")  # or a table's row
# A piece ends with the text, a clause or a word, or at least not within a number or before an accent.
_PIECE = regex.compile(
    r"(?s)\S(?:.{0,300}\Z|.{150,300}(?:[,;](?=\s)|[，、；])|.{100,300}\S(?=\s)"
    r"|.{100,300}\S(?![\p{M}\p{N}A-Za-z])|\S{0,300})"
)
_PLAIN_BREAK = regex.compile(r"(?<=[\r\n]|\p{Ll}{2}[.!?] (?=\p{Lu}))")
_FIELD = regex.compile(r"[\w-]+: ")  # a line such as "port: 80"
_HAS_WORD = regex.compile(r"[\p{L}\p{N}]")
_CITATION = (
    r"(?:\[(?:\^\w{1,20}|(?:\p{L}{1,10}\.? ?)?\d[\d,; –-]{0,30}|citation needed)\](?!\()|【[^【】\n]{1,30}】"
    r"|[¹²³⁴⁵⁶⁷⁸⁹])"
)
_CITATIONS_AFTER_STOP = regex.compile(rf"""(?<=[.!?。！？]["”]?[ \t]{{0,2}})(?:[ \t]?{_CITATION})++[.,]?""")
_LAST_WORD = regex.compile(r"(?r)(?<![\w'’./-])(\p{L}[\p{L}.]{0,11})\.( ?\[[^\[\]]{1,30}\])? *")
_NEVER_LAST = regex.compile(r"approx|ca|cf|e\.g|i\.e|esp|excl|incl|viz|vs|bzw|vgl|ggf|inkl|z\.B|d\.h")
# A word without vowels or with a stop inside is an abbreviation by its shape. Others must be listed.
_ABBREVIATION = regex.compile(
    r"[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]{1,4}|(?:\p{L}{1,2}\.)+\p{L}|Tab|Art|Abs|Abb|No|"
    r"(?i:al|appt|assoc|ave|avg|chap|co|corp|dept|eqn?s?|est|etc|ext|figs?|govt|inc|max|min|misc|nos|oz|"
    r"para|refs?|resp|sec|suppl|tel|univ|usw|ver|vols?)"
)
_FIGURE = regex.compile(r"[(\[~]?\p{Sc}?\d")
_ITEM_NUMBER = regex.compile(r"\d{1,2}[.)] ")
_LOWER_CASE_WORD = regex.compile(r"\(?\p{Ll}+\b")


def with_line_feeds(text: str) -> str:
    """The text with a line feed where a carriage return alone ends a line, so offsets hold."""
    return _LONE_RETURN.sub("\n", text)


def split_sentences(text: str) -> list[Offsets]:
    """Ordered, trimmed ranges that each hold a word. Markdown headings, items and rows stand alone."""
    return list(_remembered(text)) if len(text) <= _LONGEST_KEPT else _split(text)


def citable_sentences(text: str) -> Iterator[Offsets]:
    """The same for a document, where a transcript or other text with no full stops comes in pieces."""
    for start, end in split_sentences(text):
        size = end - start
        if size > LONGEST_SENTENCE or (size > _RUN_ON and not _PUNCTUATED.fullmatch(text, start, end)):
            yield from pieces(text, start, end)
        else:
            yield start, end


def pieces(text: str, start: int, end: int) -> Iterator[Offsets]:
    """A trimmed range in parts that are each about as long as a long sentence."""
    return (piece.span() for piece in _PIECE.finditer(text, start, end) if _HAS_WORD.search(piece[0]))


@kept_by_caller(512)  # a document is cut into sentences, and again into passages
def _remembered(text: str) -> list[Offsets]:
    return _split(text)


def _split(text: str) -> list[Offsets]:
    text, language = with_line_feeds(text), guess_language(text)
    sentences = []
    for start, end in _blocks(text):
        # Every space becomes one plain space, so that offsets hold and wrapped lines read as prose.
        block = _ODD_SPACE.sub(" ", text[start:end])
        cuts = set(_sentence_starts(block, language))
        cuts |= {match.start() for match in _AFTER_QUOTE.finditer(block)}
        cuts = _after_citations(text[start:end], cuts)
        cuts = {cut for cut in cuts if not _carries_on(block, cut)} | {0, len(block)}
        for low, high in pairwise(sorted(cuts)):
            if high - low > _LONGEST:
                breaks = _PLAIN_BREAK.finditer(text[start + low : start + high])
                cuts |= {low + match.start() for match in breaks}
        for low, high in pairwise(sorted(cuts)):
            piece = block[low:high]
            if _HAS_WORD.search(piece):
                sentences.append((start + high - len(piece.lstrip()), start + low + len(piece.rstrip())))
    return sentences


def _sentence_starts(block: str, language: str) -> Iterator[int]:
    start = sure = 0
    while sure < len(block):
        found = sentencex.get_sentence_boundaries(language, block[start : start + _WINDOW])
        sure = start + _WINDOW - _UNSURE if start + _WINDOW < len(block) else len(block)
        cuts = [start + sentence["start_index"] for sentence in found]
        yield from (cuts := [cut for cut in cuts if start < cut <= sure])
        start = max(cuts, default=sure - _UNSURE)


def _after_citations(block: str, cuts: set[int]) -> set[int]:
    """The cuts, moved so that citation markers after a full stop stay with the sentence that they follow."""
    moved = set(cuts)
    for markers in _CITATIONS_AFTER_STOP.finditer(block):
        if inside := moved.intersection(range(markers.start(), markers.end())):
            moved -= inside
            moved.add(markers.end())
    return moved


def _carries_on(block: str, cut: int) -> bool:
    """Whether the full stop before `cut` only ends an abbreviation."""
    last = _LAST_WORD.match(block, max(0, cut - 60), cut)
    if not last:
        return False
    word, citation = last.groups()
    following = block[cut : cut + 40].lstrip()
    if following.startswith((",", ";")) or _NEVER_LAST.fullmatch(word[0].lower() + word[1:]):
        return True
    is_abbreviation = _ABBREVIATION.fullmatch(word) is not None
    if _LOWER_CASE_WORD.match(following):
        # Lower case alone proves nothing, since reviews and chats open their sentences with it.
        return is_abbreviation or citation is not None or following.startswith("of ")
    opens_item = word.islower() and _ITEM_NUMBER.match(following)
    return is_abbreviation and not citation and not opens_item and _FIGURE.match(following) is not None


def _blocks(text: str) -> Iterator[Offsets]:
    """Runs of lines that a sentence may cross."""
    start, previous, items = 0, "", {0}
    for match in _LINE.finditer(text):
        line = match[0].strip()
        marker = _BULLET.match(match[0])
        # A number marks a list item only where it carries on a count. Otherwise it is part of the text.
        if (numbered := _NUMBERED.match(match[0])) and int(numbered[1]) - 1 in items and "\n" in text:
            marker = numbered
            items.add(int(numbered[1]))
        wrapped = line and previous and (line[0].islower() or len(previous) >= _WRAP_WIDTH)
        wrapped = wrapped and not (_FIELD.match(line) and _FIELD.match(previous))
        if marker or not wrapped or _WHOLE_LINE.match(line) or _WHOLE_LINE.match(previous):
            yield start, match.start()
            start = match.start() + (marker.end() if marker else 0)
        previous = line
    yield start, len(text)
