"""The kinds of row that the study asks about."""

from collections.abc import Sequence
from dataclasses import dataclass

from headtrace.text.words import contains_words


@dataclass(frozen=True)
class Question:
    text: str
    answers: tuple[str, ...]
    passage: str
    swapped_passage: str = ""  # it gives `swapped_answer` instead
    swapped_answer: str = ""


@dataclass(frozen=True)
class Biography:
    name: str
    text: str
    attributes: dict[str, str]  # by the question that asks for each


@dataclass(frozen=True)
class Memory:
    """A fact that the model may know. Those of one `relation` can stand in for each other."""

    subject: str
    cloze: str
    question: str
    answer: str
    relation: str


def gives_away(question: str, answers: Sequence[str]) -> bool:
    return any(contains_words(question, answer) for answer in answers)
