"""HELMET's rows as prompts of a chosen length, each with the metric of its category."""

import itertools
import random
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from headtrace.errors import PromptTooLongError
from headtrace.evaluation.retrieved_rows import has_answer, ndcg
from headtrace.studies.asking import brief_prompt
from headtrace.studies.focus.material import Category, LongRow
from headtrace.text.documents import Document
from headtrace.text.prompt import Prompt
from headtrace.text.words import find_words

NEW_TOKENS: dict[Category, int] = {"recall": 100, "rag": 24, "rerank": 64, "icl": 4, "long-qa": 48}
_RANK = "Order the passages by how well they answer the query, best first, as in: 3 > 1 > 2.\nQuery: "


@dataclass(frozen=True)
class Posed:
    prompt: Prompt
    score: Callable[[str], float]  # of a reply
    is_cut: bool  # some of the row's own context did not fit


def posed(tokenizer: Any, category: Category, rows: Sequence[LongRow], at: int, tokens: int) -> Posed:
    """Row `at`, with as much context as fits `tokens` with its reply. Other rows supply further filler."""
    row, rng = rows[at], random.Random(at)
    others = rng.sample([*rows[:at], *rows[at + 1 :]], len(rows) - 1)
    budget = tokens - NEW_TOKENS[category]

    def fitted(build: Callable[[int], Prompt], least: int, most: int) -> int:
        count = bisect_right(
            range(least, min(most, tokens // 4) + 1), budget, key=lambda count: len(build(count).ids)
        )
        if not count:
            raise PromptTooLongError(
                f"The row that asks {row.question[:60]!r} cannot fit {tokens} tokens. Give more."
            )
        return least + count - 1

    def prompt(question: str, pieces: Sequence[str], joint: str = "\n", lead: str = "Answer:") -> Prompt:
        return brief_prompt(tokenizer, question, [Document(joint.join(pieces))], lead)

    if category == "icl":
        # Labels are shuffled to integers, so that their names teach nothing.
        names = sorted({one.answers[0] for one in rows})
        number = dict(zip(rng.sample(names, len(names)), map(str, range(len(names))), strict=True))
        # One of each label in turn, so that the row's own is among them.
        turns = {name: itertools.count() for name in names}
        ranked = sorted(others, key=lambda one: next(turns[one.answers[0]]))
        shots = [
            f"{one.question}\nlabel: {number[one.answers[0]]}"
            for one in ranked
            if one.question != row.question
        ]

        def demonstrated(count: int) -> Prompt:
            return prompt(row.question, random.Random(at).sample(shots[:count], count), "\n\n", "label:")

        return Posed(
            demonstrated(fitted(demonstrated, min(1, len(shots)), len(shots))),
            partial(_first_is, r"\d+", [number[row.answers[0]]]),
            False,
        )
    if category == "long-qa":
        lead = "Answer: (" if row.is_choice else "Answer:"
        count = fitted(lambda count: prompt(row.question, row.pieces[:count], " ", lead), 1, len(row.pieces))
        score = (
            partial(_first_is, r"\b[A-H]\b", row.answers) if row.is_choice else partial(rouge_l, row.answers)
        )
        return Posed(prompt(row.question, row.pieces[:count], " ", lead), score, count < len(row.pieces))

    # The best pieces come first, so that they are the last to be dropped.
    graded = list(zip(row.pieces, row.grades, strict=True))
    needed = [one for one in graded if one[1] == max(row.grades)][: 1 if category == "rerank" else None]
    spare = [one for one in graded if one not in needed]
    pool = needed + (rng.sample(spare, len(spare)) if category == "rerank" else spare)
    pool += dict.fromkeys(
        (piece, 0)
        for one in others[:200]
        for piece in one.pieces
        if piece not in row.pieces and not any(answer in piece for answer in row.answers)
    )

    def drawn(count: int) -> list[tuple[str, int]]:
        return random.Random(at).sample(pool[:count], count)

    def listed(count: int) -> Prompt:
        if category != "rerank":
            return prompt(row.question, [piece for piece, _ in drawn(count)])
        numbered = [f"[ID: {number}] {piece}" for number, (piece, _) in enumerate(drawn(count), 1)]
        return prompt(_RANK + row.question, numbered, lead="Ranking:")

    count = fitted(listed, len(needed), len(pool))
    scores: dict[Category, Callable[[str], float]] = {
        "recall": lambda reply: sum(has_answer(reply, [one]) for one in row.answers) / len(row.answers),
        "rag": lambda reply: has_answer(reply, row.answers),
        "rerank": partial(chain_ndcg, [grade for _, grade in drawn(count)]),
    }
    return Posed(listed(count), scores[category], count < len(graded))


def _first_is(pattern: str, answers: Sequence[str], reply: str) -> float:
    match = re.search(pattern, reply)
    return match is not None and match[0] in answers


def chain_ndcg(grades: Sequence[int], reply: str) -> float:
    """Of the longest `id > id` chain. An id that is repeated or unknown is skipped."""
    chains = re.findall(r"\d+(?:\s*>\s*\d+)*", re.sub(r"[\[\]]|ID:", "", reply))
    named = dict.fromkeys(int(one) - 1 for one in re.findall(r"\d+", max(chains, key=len, default="")))
    return ndcg([at for at in named if 0 <= at < len(grades)], grades)


def rouge_l(references: Sequence[str], reply: str) -> float:
    """F1 of the longest common subsequence of word stems, against the best reference."""
    said, best = [word.stem for word in find_words(reply)], 0.0
    for reference in references:
        wanted, lengths = [word.stem for word in find_words(reference)], [0] * (len(said) + 1)
        for stem in wanted:
            above, lengths = lengths, [0]
            for at, own in enumerate(said):
                lengths.append(above[at] + 1 if own == stem else max(above[at + 1], lengths[at]))
        best = max(best, 2 * lengths[-1] / (len(said) + len(wanted) or 1))
    return best
