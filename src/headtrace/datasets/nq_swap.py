"""NQ-Swap (Longpre et al. 2021): questions with their passage, and with one that gives another answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from headtrace.logs import RawRow, parse_records
from headtrace.text.words import mentions

_MAX_PASSAGE = 1500  # characters; the longer contexts are mostly lists and tables


@dataclass(frozen=True)
class SwapQuestion:
    """A question and its true answers, with a passage that gives the first of them."""

    text: str
    answers: tuple[str, ...]
    passage: str
    swapped_passage: str = ""  # it gives `swapped_answer` instead
    swapped_answer: str = ""

    @property
    def is_given_away(self) -> bool:
        """Whether a reply that only restates the question would count as giving an answer."""
        return mentions(self.text, (*self.answers, self.swapped_answer))


class _Record(BaseModel):
    question: str
    org_context: str
    org_answer: list[str]
    sub_context: str
    sub_answer: list[str]


def swap_questions(raw: Sequence[RawRow]) -> list[SwapQuestion]:
    """One for each question among NQ-Swap's rows, if its context is a paragraph and its swap is complete."""
    usable: dict[str, SwapQuestion] = {}
    for row in parse_records(_Record, [row for row in raw if "sub_context" in row.fields]):
        if not (row.org_answer and row.sub_answer and row.org_context.startswith("<P>")):
            continue
        original = re.sub(r"</?P>", "", row.org_context).strip()
        swapped = re.sub(r"</?P>", "", row.sub_context).strip()
        true, other = row.org_answer[0], row.sub_answer[0]
        is_complete = true in original and other in swapped and true.lower() not in swapped.lower()
        if is_complete and len(original) <= _MAX_PASSAGE:
            question = SwapQuestion(row.question, tuple(row.org_answer), original, swapped, other)
            usable.setdefault(row.question, question)
    return list(usable.values())
