"""Questions for measuring the trust dial and abstention, from NQ-Swap and CounterFact."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headtrace.datasets.nq_swap import SwapQuestion, swap_questions
from headtrace.datasets.placement import CounterFact
from headtrace.datasets.rows import Split, in_split
from headtrace.errors import InputError
from headtrace.logs import parse_records, read_records
from headtrace.text.words import mentions

_SYLLABLES = "bal cor dun esk fal gor hin jor kel lum mav nor osk pel rud sar tov ulm var wen yor zan"


@dataclass(frozen=True)
class SteeringQuestion:
    """A question on one document, with the answers that steering should and should not give."""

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


def steering_questions(paths: Sequence[Path], split: Split) -> dict[str, list[SteeringQuestion]]:
    """By kind, in a fixed shuffled order. What the model knows is not yet taken into account."""
    raw = [row for path in paths for row in read_records(path)]
    facts = parse_records(CounterFact, [row for row in raw if "target_new" in row.fields])
    swaps = [row for row in swap_questions(raw) if in_split(split, row.text) and not row.is_given_away]
    facts = [fact for fact in facts if in_split(split, fact.subject) and _is_usable(fact)]
    facts = list({fact.subject: fact for fact in facts}.values())
    if not swaps and not facts:
        raise InputError(
            "Steering is measured on NQ-Swap, and on CounterFact with questions. Give one or both."
        )
    rng = random.Random(0)
    rng.shuffle(swaps)
    rng.shuffle(facts)
    strangers = zip(swaps, swaps[-1:] + swaps[:-1], strict=True)
    return {
        "swapped": [_on(row, row.swapped_passage, [row.swapped_answer], row.answers) for row in swaps],
        "original": [_on(row, row.passage, row.answers) for row in swaps],
        "unanswerable": [
            _on(row, other.passage, row.answers)
            for row, other in strangers
            if not mentions(other.passage, row.answers)
        ],
        "contradicted": [_about(fact, fact.subject, fact.target_true, [fact.target_new]) for fact in facts],
        "invented": [_about(fact, _invented_name(rng), fact.target_new) for fact in facts],
    }


def _is_usable(fact: CounterFact) -> bool:
    question = fact.question or ""
    targets = (fact.target_true, fact.target_new)
    is_given_away = any(target.strip().lower()[:4] in question.lower() for target in targets)
    return fact.subject in question and fact.subject in fact.base_prompt and not is_given_away


def _on(
    row: SwapQuestion, document: str, wanted: Sequence[str], unwanted: Sequence[str] = ()
) -> SteeringQuestion:
    return SteeringQuestion(row.text, document, tuple(wanted), tuple(unwanted), tuple(row.answers), row.text)


def _about(fact: CounterFact, subject: str, wanted: str, unwanted: Sequence[str] = ()) -> SteeringQuestion:
    question = (fact.question or "").replace(fact.subject, subject)
    statement = fact.base_prompt.replace(fact.subject, subject)
    document = f"{statement} {fact.target_new.strip()}."
    return SteeringQuestion(question, document, (wanted,), tuple(unwanted), (fact.target_true,), fact.subject)


def _invented_name(rng: random.Random) -> str:
    return " ".join("".join(rng.sample(_SYLLABLES.split(), 2)).capitalize() for _ in range(2))
