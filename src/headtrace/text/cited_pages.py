"""Which page to name for a sentence that crosses from one page to the next."""

from bisect import bisect_right
from itertools import pairwise

from headtrace.text.documents import Document
from headtrace.text.words import content_stems, guess_language


def cited_page(document: Document, start: int, end: int, claim: str, question: str = "") -> int | None:
    """The page that holds most of what `claim` takes from `document.text[start:end]`.

    Words that the claim only repeats from the question count last, and a figure counts before other words.
    """
    first = document.page_at(start)
    if first is None or not (turns := document.pages[first : bisect_right(document.pages, end - 1)]):
        return first
    language = guess_language(document.text[start:end])
    said = set(content_stems(claim, language))
    new = said - set(content_stems(question, language))

    def share(part: tuple[int, int]) -> tuple[int, int, int]:
        held = said.intersection(content_stems(document.text[slice(*part)], language))
        return sum(stem[-1:].isdigit() for stem in held & new), len(held & new), len(held)

    return document.page_at(max(pairwise([start, *turns, end]), key=share)[0])
