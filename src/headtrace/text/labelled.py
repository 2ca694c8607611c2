"""Rows whose right verdicts are known, for calibration and evaluation."""

from dataclasses import dataclass
from typing import NamedTuple

from headtrace.text.documents import Document


class Place(NamedTuple):
    """A range of one document."""

    document: int
    start: int
    end: int


@dataclass(frozen=True)
class Label:
    """The truth about `answer[start:end]`."""

    start: int
    end: int
    stated: bool  # the documents give it as the answer; a passing mention does not count
    place: Place | None = None  # where they state it or, if they do not, where they say otherwise


@dataclass(frozen=True)
class LabelledRow:
    question: str
    documents: tuple[Document, ...]
    answer: str
    labels: tuple[Label, ...]  # the first answers the question
    group: str  # rows of one group share text, so they are held out and resampled together
    task: str = ""
    system: str | None = None
    part: int | None = None  # which part it is held out with, where that is fixed
