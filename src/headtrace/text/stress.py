"""The parts of the documents that `focus` names."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import NamedTuple

from headtrace.errors import InputError
from headtrace.text.documents import Document, is_whole

Focus = bool | Iterable[int | str | float | tuple[int | str, int, int]]
_FORMS = (
    "True, or a list of document indices, ids, (document, start, end) spans, or a float for each document"
)


class Stressed(NamedTuple):
    """A range of a document that the heads are turned towards."""

    document: int
    start: int
    end: int
    weight: float  # up to 1


def stressed_by_user(focus: object, documents: Sequence[Document]) -> list[Stressed]:
    """Check a caller's `focus`, in any of its forms, and give the ranges that it names."""
    if isinstance(focus, str | bytes | dict) or not isinstance(focus, Iterable):
        raise InputError(f"focus is {focus!r}. Give {_FORMS}.")
    items = list(focus.tolist() if hasattr(focus, "tolist") else focus)
    if not items:
        raise InputError("focus is empty, so it would do nothing. Name something to stress, or give False.")
    if any(isinstance(item, Real) and not isinstance(item, Integral) for item in items):
        are_finite = all(isinstance(item, Real) and math.isfinite(item) for item in items)
        if len(items) != len(documents) or not are_finite:
            raise InputError(
                f"focus has {len(items)} values. Give a finite score for each of {len(documents)} documents."
            )
        return stressed_by_scores([item - min(items) for item in items], documents)
    return [part for item in items for part in _named(item, documents)]


def stressed_by_scores(scores: Sequence[float], documents: Sequence[Document]) -> list[Stressed]:
    """Scores of 0 or more. Where they prefer no document to another, nothing is stressed."""
    read = {at: score for at, score in enumerate(scores) if documents[at].text.strip()}
    if len(set(read.values())) < 2:
        return []
    best = max(read.values())
    # Squared, so that a few runners-up together do not outweigh the best.
    return [Stressed(at, 0, len(documents[at].text), (score / best) ** 2) for at, score in read.items()]


def _named(item: object, documents: Sequence[Document]) -> list[Stressed]:
    name, *span = item if isinstance(item, tuple | list) and len(item) == 3 else (item,)
    if not all(is_whole(offset) for offset in span) or not (isinstance(name, str) or is_whole(name)):
        raise InputError(f"focus has {item!r}. Give {_FORMS}.")
    keys = [document.id for document in documents] if isinstance(name, str) else range(len(documents))
    found = [at for at, key in enumerate(keys) if key == name]
    if not found:
        raise InputError(
            f"focus names {name!r}, but none of {len(documents)} documents has that id or index (from 0)."
        )
    ranges = {at: span or (0, len(documents[at].text)) for at in found}
    for at, (start, end) in ranges.items():
        if not 0 <= start < end <= len(documents[at].text) or not documents[at].text[start:end].strip():
            raise InputError(
                f"focus has {item!r}, which holds no text: that document has "
                f"{len(documents[at].text)} characters."
            )
    return [Stressed(at, start, end, 1) for at, (start, end) in ranges.items()]
