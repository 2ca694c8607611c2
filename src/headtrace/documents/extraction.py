"""What every reader gives. Offsets in results count the characters of this text."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from headtrace.text.documents import Document

MAX_DOCUMENT_BYTES = 16 * 2**20  # several times the longest window of any model


class Extracted(NamedTuple):
    """A file's text, and what its reader should know, such as which parts were left out."""

    document: Document
    warnings: Sequence[str] = ()  # whole sentences that name the file


def paged(texts: Sequence[str]) -> Document:
    """The pages one after the other, with the offset of each. Each text ends with its own separator."""
    whole = "".join(texts).rstrip()
    starts = accumulate(map(len, texts[:-1]), initial=0)
    return Document(whole, pages=tuple(min(start, len(whole)) for start in starts))
