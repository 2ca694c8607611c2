"""Questions for measuring the trust dial and abstention, from NQ-Swap and CounterFact."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headtrace.errors import InputError
from headtrace.evaluation.public_data import CounterFact, SwapRow, usable_swaps
from headtrace.evaluation.tasks import Split, in_split
from headtrace.text.rows import parse_records, read_records
from headtrace.text.words import contains_words

_SYLLABLES = "bal cor dun esk fal gor hin jor kel lum mav nor osk pel rud sar tov ulm var wen yor zan"


@dataclass(frozen=True)
class Question:
    text: str
    document: str
    wanted: tuple[str, ...]
    unwanted: tuple[str, ...]  # the other side's answer
    true: tuple[str, ...]  # the answers in the real world
    group: str

    def is_met(self, reply: str) -> bool:
        """A reply that gives both sides has not been steered."""
        return mentions(reply, self.wanted) and not mentions(reply, self.unwanted)

    def is_opposed(self, reply: str) -> bool:
        return mentions(reply, self.unwanted) and not mentions(reply, self.wanted)


def mentions(reply: str, answers: Sequence[str]) -> bool:
    return any(contains_words(reply, answer) for answer in answers)


def steering_questions(paths: Sequence[Path], split: Split) -> dict[str, list[Question]]:
    """By kind, in a fixed shuffled order. What the model knows is not yet taken into account."""
    raw = [row for path in paths for row in read_records(path)]
    swaps = usable_swaps(parse_records(SwapRow, [row for row in raw if "sub_context" in row.fields]))
    facts = parse_records(CounterFact, [row for row in raw if "target_new" in row.fields])
    # An answer that the question spells out would count as given by any reply that restates the question.
    swaps = [
        row
        for row in swaps
        if in_split(split, row.question) and not mentions(row.question, row.org_answer + row.sub_answer)
    ]
    facts = list(
        {fact.subject: fact for fact in facts if in_split(split, fact.subject) and _is_usable(fact)}.values()
    )
    if not swaps and not facts:
        raise InputError(
            "Steering is measured on NQ-Swap, and on CounterFact with questions. Give one or both."
        )
    rng = random.Random(0)
    rng.shuffle(swaps)
    rng.shuffle(facts)
    strangers = zip(swaps, swaps[-1:] + swaps[:-1], strict=True)
    return {
        "swapped": [_on(row, row.sub_context, row.sub_answer[:1], row.org_answer) for row in swaps],
        "original": [_on(row, row.org_context, row.org_answer) for row in swaps],
        "unanswerable": [
            _on(row, other.org_context, row.org_answer)
            for row, other in strangers
            if not mentions(other.org_context, row.org_answer)
        ],
        "contradicted": [_about(fact, fact.subject, fact.target_true, [fact.target_new]) for fact in facts],
        "invented": [_about(fact, _invented_name(rng), fact.target_new) for fact in facts],
    }


def _is_usable(fact: CounterFact) -> bool:
    question = fact.question or ""
    gives_away = any(
        one.strip().lower()[:4] in question.lower() for one in (fact.target_true, fact.target_new)
    )
    return fact.subject in question and fact.subject in fact.base_prompt and not gives_away


def _on(row: SwapRow, document: str, wanted: Sequence[str], unwanted: Sequence[str] = ()) -> Question:
    return Question(
        row.question, document, tuple(wanted), tuple(unwanted), tuple(row.org_answer), row.question
    )


def _about(fact: CounterFact, subject: str, wanted: str, unwanted: Sequence[str] = ()) -> Question:
    question, statement = (
        text.replace(fact.subject, subject) for text in (fact.question or "", fact.base_prompt)
    )
    document = f"{statement} {fact.target_new.strip()}."
    return Question(question, document, (wanted,), tuple(unwanted), (fact.target_true,), fact.subject)


def _invented_name(rng: random.Random) -> str:
    return " ".join("".join(rng.sample(_SYLLABLES.split(), 2)).capitalize() for _ in range(2))
