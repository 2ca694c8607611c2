"""For documents larger than the window: a request on some of their passages, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from headtrace.answering.choosing import chosen_excerpts, warn_of_choice
from headtrace.answering.offsets import Offsets
from headtrace.backends.backend import Backend
from headtrace.backends.protocols import Scorer
from headtrace.errors import InputError
from headtrace.request import Request
from headtrace.text.documents import Document
from headtrace.text.excerpts import Excerpt
from headtrace.text.stress import Stressed


@dataclass(frozen=True)
class ChosenPassages:
    """A request on the passages that will be read, and the way back to the caller's documents."""

    request: Request
    originals: tuple[Document, ...]
    places: list[Excerpt] | None = None  # of the passages; None where the documents are read whole

    @classmethod
    def of(cls, request: Request, backend: Backend | None = None, retriever: Scorer | None = None) -> Self:
        """Those that the request's `top_k` asks for, in the documents' order."""
        documents = request.documents
        if (chosen := chosen_excerpts(request, backend, retriever)) is None:
            return cls(request, documents)
        if backend and request.top_k == "auto":
            warn_of_choice(request, backend, f"only the documents' best passages ({len(chosen)}) are read")
        focus = _narrowed(request.focus, chosen) if isinstance(request.focus, tuple) else request.focus
        narrowed = replace(
            request, documents=tuple(place.cut_from(documents) for place in chosen), focus=focus
        )
        return cls(narrowed, documents, chosen)

    @property
    def offsets(self) -> Offsets:
        return Offsets(self.originals, self.places)


def _narrowed(parts: Sequence[Stressed], places: Sequence[Excerpt]) -> tuple[Stressed, ...]:
    """What is stressed in the documents, as parts of the passages."""
    inside = tuple(
        Stressed(number, max(part.start, place.start) + shift, min(part.end, place.end) + shift, part.weight)
        for number, place in enumerate(places)
        for shift in [place.lead - place.start]
        for part in parts
        if part.document == place.document and part.start < place.end and place.start < part.end
    )
    if parts and not inside:
        raise InputError("Nothing that focus names is among the retrieved passages. Raise top_k.")
    return inside
