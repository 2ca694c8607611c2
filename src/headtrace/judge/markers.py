"""Find the answer's own citation markers, and tell whether each one's document backs its claim."""

from collections.abc import Iterator, Sequence
from functools import cache
from unicodedata import normalize

import numpy as np
import regex

from headtrace.judge.checker import ENTAILED, NO_CLAIM, Checker
from headtrace.judge.passages.index import index_of
from headtrace.judge.support.cases import FIRST_WORDS
from headtrace.judge.support.wording import for_stock_model, in_place, worded
from headtrace.results import Claim, Marker
from headtrace.text.claims import Statement
from headtrace.text.documents import Document
from headtrace.text.plain_words import NO_VALUE_DUE
from headtrace.text.words import find_words, guess_language, stop_words

_NOUN = r"(?:do[ck](?:ument)?|source|passage|context|ref(?:erence)?|cit(?:e|ation)|chunk|excerpt|quelle)[sn]?"
_NUMBER = rf"(?:{_NOUN}[ _:#.-]{{0,3}})?\^?(?P<number>\d{{1,3}})(?!\d)"
_NUMBERS = rf"{_NUMBER}(?:(?: ?[,;，、&–-] ?|,? (?:and|und) ){_NUMBER}){{0,20}}"
_LINK = r"(?:\([^()\s]{1,500}\))?"
_MARKER = regex.compile(
    r"`[^`]*`|(?<=\w)\[0\]"  # code, in which brackets mean something else
    rf"|{NO_VALUE_DUE}(?:\[{_NUMBERS}\]{_LINK}|［{_NUMBERS}］)"
    rf"|【(?:\d+:)?{_NUMBERS}(?:†[^】]{{0,80}})?】|<sup>\[?{_NUMBERS}\]?</sup>"
    rf"|(?:\((?:see )?|\b(?:according to|in|from|per|see|by|laut) |^)(?={_NOUN} ?#?\d){_NUMBERS}(?![.,]\d)"
    r"|(?<=[\p{Ll}]{3}|[.,;!?])(?P<raised>[¹²³⁴⁵⁶⁷⁸⁹][⁰¹²³⁴⁵⁶⁷⁸⁹]?)"
    r"|[\[(【](?P<named>(?:source|doc(?:ument)?|quelle) ?: ?)?\^?(?P<name>[^\[\]()【】\n]{2,120})[\])】]",
    regex.IGNORECASE,
)
_FILE_NAME = regex.compile(r"(?i)[\w .-]+\.(?:pdf|md|txt|docx|html?)")
_PAGE = regex.compile(r"(?i),? (?:p\.|pp\.|page) ?\d[\d–-]*$")
_DASH, _LONGEST_RANGE = regex.compile(r" ?[–-]"), 20
_BACKED, _SHARED, _SHARED_AMONG_SEVERAL = 0.5, 0.6, 0.3  # by the checker, and by the share of a claim's words


def markers_of(
    claim: Claim,
    statement: Statement,
    question: str,
    documents: Sequence[Document],
    checker: Checker | None,
    numbered: int = 0,
) -> list[Marker]:
    """The first `numbered` documents go by the ids that a front end gave them, and not by their places."""
    found = [] if statement.kind == "code" else list(_cited(claim.text, documents, numbered))
    cited = {document for _, _, document in found if document is not None}
    backing = cited if claim.support == "no_claim" else set()
    if claim.support == "supported":
        is_joint = len(cited) > 1
        backing = {at for at in cited if _backs(at, claim, statement, question, documents, checker, is_joint)}
    return [
        Marker(start=claim.start + start, end=claim.start + end, document=at, is_right=at in backing)
        for start, end, at in found
    ]


def _cited(text: str, documents: Sequence[Document], numbered: int) -> Iterator[tuple[int, int, int | None]]:
    """Each marker's place and document. One that lists several gives its own place for each."""
    by_number = {str(at + 1): at for at in range(len(documents))}
    by_number |= {str(own.id): at for at, own in enumerate(documents[:numbered])}
    by_name = cache(lambda: _names_of(documents))
    for found in _MARKER.finditer(text):
        if found["name"]:
            at = by_name().get(_PAGE.sub("", found["name"].strip()).casefold())
            if at is not None or (
                _FILE_NAME.fullmatch(found["name"]) and (found["named"] or found[0][0] != "(")
            ):
                yield *found.span(), at
        elif found["raised"]:
            yield *found.span(), by_number.get(normalize("NFKC", found["raised"]))
        yield from ((*found.span(), by_number.get(str(number))) for number in _numbers(found))


def _numbers(marker: regex.Match[str]) -> Iterator[int]:
    """With those inside a range, as in [1, 3-5]."""
    after = None  # the number before a dash
    for number, end in zip(map(int, marker.captures("number")), marker.ends("number"), strict=True):
        yield from range(after + 1, number)[:_LONGEST_RANGE] if after is not None else ()
        yield number
        after = number if _DASH.match(marker.string, end) else None


def _names_of(documents: Sequence[Document]) -> dict[str, int]:
    """Ids, files' names, titles and addresses. Each leads to the first document that has it."""
    names: dict[str, int] = {}
    for at, own in enumerate(documents):
        ids = [own.id, regex.split(r"[/\\]", own.id)[-1]] if isinstance(own.id, str) else []
        for name in filter(None, (*ids, own.title, own.url)):
            names.setdefault(name.casefold(), at)
    return {name: at for name, at in names.items() if not name.isdigit()}


def _backs(
    at: int,
    claim: Claim,
    statement: Statement,
    question: str,
    documents: Sequence[Document],
    checker: Checker | None,
    is_joint: bool,
) -> bool:
    """Where a claim cites several documents, each needs to back only a part of it."""
    sources = [citation.document for citation in claim.citations]
    if at in sources[:1]:
        return True
    # Several documents often say the same, and only one of them is among our own citations.
    index, stops = index_of((documents[at],)), stop_words(guess_language(statement.text))
    terms = list({word.stem for word in find_words(statement.text) if word.form not in stops})
    if not (index.passages and terms):
        return False
    best = np.argsort(-index.share(terms), kind="stable")
    chosen = best[: np.searchsorted(index.lengths[best].cumsum(), FIRST_WORDS) + 1].tolist()
    shared = (index.holding(terms)[:, chosen].max(1) > 0).mean()
    if is_joint and shared >= (_SHARED_AMONG_SEVERAL if at in sources else _SHARED):
        return True
    if checker is None:
        return bool(shared >= _SHARED)
    lead = (in_place if checker.is_tuned else for_stock_model)(statement, question)
    (reading,) = checker([(worded(index, chosen), lead + statement.text)])
    return bool(reading[ENTAILED] + reading[NO_CLAIM] > _BACKED)
