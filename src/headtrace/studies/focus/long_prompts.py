"""HELMET's rows as prompts of a chosen length, each with its metric. Several rows can share one context."""

import itertools
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from headtrace.errors import PromptTooLongError
from headtrace.prompts.prompt import Named, Prompt
from headtrace.prompts.prompt_format import document_span
from headtrace.studies.asking import brief_prompt
from headtrace.studies.focus.long_rows import Category, LongRow
from headtrace.studies.focus.metrics import OF_ANSWERS, chain_ndcg, exact_match
from headtrace.text.documents import Document

NEW_TOKENS: dict[Category, int] = {"recall": 100, "rag": 24, "rerank": 64, "icl": 6, "long-qa": 48}
_FILLER_ROWS = 200
_RANK = "Order the passages by how well they answer the query, best first, as in: 3 > 1 > 2.\nQuery: "


@dataclass(frozen=True)
class Posed:
    """A row as the model is asked it, with the way to score its reply."""

    prompt: Prompt
    score: Callable[[str], float]  # of a reply
    is_cut: bool  # some of the row's own context did not fit, or no demonstration has its label


def posed(tokenizer: Any, category: Category, rows: Sequence[LongRow], at: int, tokens: int) -> Posed:
    """Row `at`, with as much context as fits `tokens` with its reply. Other rows supply further filler."""
    return _Poser(tokenizer, category, rows, [at], tokens).cases()[0]


def contexts(
    tokenizer: Any,
    category: Category,
    rows: Sequence[LongRow],
    chosen: Sequence[int],
    tokens: int,
    share: int,
) -> list[list[Posed]]:
    """The chosen rows, by context. One context is asked up to `share` questions.

    Questions on long documents share only their own document, and a ranking shares nothing.
    """
    related = defaultdict[object, list[int]](list)
    for at in chosen:
        related[{"long-qa": rows[at].pieces, "rerank": at}.get(category)].append(at)
    posers = []
    for waiting in related.values():
        while waiting:
            poser = _Poser(tokenizer, category, rows, waiting[:share], tokens)
            while len(poser.group) > 1 and poser.is_crowded():
                poser = _Poser(tokenizer, category, rows, poser.group[:-1], tokens)
            posers.append(poser)
            waiting = waiting[len(poser.group) :]
    return [poser.cases() for poser in posers]


@dataclass(frozen=True)
class _Poser:
    tokenizer: Any
    category: Category
    rows: Sequence[LongRow]
    group: list[int]  # the rows that are asked
    tokens: int

    @cached_property
    def asked(self) -> list[LongRow]:
        return [self.rows[at] for at in self.group]

    @cached_property
    def others(self) -> list[LongRow]:
        return self._shuffled([row for at, row in enumerate(self.rows) if at not in self.group])

    @cached_property
    def needed(self) -> list[tuple[str, int]]:
        """The pieces that must stay, with their grades."""
        best = (pair for row in self.asked for pair in _graded(row) if pair[1] == max(row.grades))
        return list(dict.fromkeys(best))[: 1 if self.category == "rerank" else None]

    def is_crowded(self) -> bool:
        """Whether the questions' own pieces would leave under half of a haystack to distract from them."""
        if self.category not in ("recall", "rag"):
            return False
        own = Prompt.build(self.tokenizer, "\n".join(piece for piece, _ in self.needed))
        return 2 * len(own.ids) > self.tokens - NEW_TOKENS[self.category]

    def cases(self) -> list[Posed]:
        return {"icl": self._demonstrations, "long-qa": self._long_qa}.get(self.category, self._haystack)()

    def _demonstrations(self) -> list[Posed]:
        # Labels are shuffled to integers, so that their names teach nothing.
        names = self._shuffled(sorted({row.answers[0] for row in self.rows}))
        # One of each label in turn, so that as many labels are shown as fit.
        counters, questions = (
            {name: itertools.count() for name in names},
            {row.question for row in self.asked},
        )
        ranked = sorted(self.others, key=lambda row: next(counters[row.answers[0]]))
        ranked = [row for row in ranked if row.question not in questions]
        shots = [f"{row.question}\nlabel: {names.index(row.answers[0])}" for row in ranked]
        count, prompts = self._fitted(
            lambda count: "\n\n".join(self._shuffled(shots[:count])), min(1, len(shots)), len(shots)
        )
        unshown = set(names) - {row.answers[0] for row in ranked[:count]}
        return [
            Posed(own, partial(exact_match, [str(names.index(row.answers[0]))]), row.answers[0] in unshown)
            for own, row in zip(prompts, self.asked, strict=True)
        ]

    def _long_qa(self) -> list[Posed]:
        pieces = self.asked[0].pieces
        count, prompts = self._fitted(lambda count: " ".join(pieces[:count]), 1, len(pieces))
        pairs = zip(prompts, self.asked, strict=True)
        return [Posed(prompt, _scorer(row), count < len(pieces)) for prompt, row in pairs]

    def _haystack(self) -> list[Posed]:
        ranks = self.category == "rerank"
        # The best pieces come first, so that they are the last to be dropped. Each row's follow in turn.
        in_turn = itertools.chain(*itertools.zip_longest(*map(_graded, self.asked)))
        spare = [pair for pair in in_turn if pair and pair not in self.needed]
        pool = self.needed + (self._shuffled(spare) if ranks else spare)
        own = {piece for piece, _ in pool}
        answers = [answer for row in self.asked for answer in row.answers]
        filler = dict.fromkeys(piece for other in self.others[:_FILLER_ROWS] for piece in other.pieces)
        unused = (piece for piece in filler if piece not in own)
        pool += [(piece, 0) for piece in unused if not any(answer in piece for answer in answers)]

        def context(count: int) -> str:
            pieces = enumerate((piece for piece, _ in self._shuffled(pool[:count])), 1)
            return "\n".join(f"[ID: {at}] {piece}" if ranks else piece for at, piece in pieces)

        count, prompts = self._fitted(context, len(self.needed), len(pool))
        by_rank = partial(chain_ndcg, [grade for _, grade in self._shuffled(pool[:count])])
        dropped = {piece for piece, _ in pool[count:]}
        return [
            Posed(prompt, by_rank if ranks else _scorer(row), not dropped.isdisjoint(row.pieces))
            for prompt, row in zip(prompts, self.asked, strict=True)
        ]

    def _prompt(self, row: LongRow, context: str) -> Prompt:
        if self.category == "icl":
            # No chat template, as in HELMET: across a turn's end, a small model gives one label to all.
            shots, asked = Named(document_span(0), context), Named("question", row.question)
            return Prompt.build(self.tokenizer, shots, "\n\n", asked, "\nlabel:")
        lead = "Ranking:" if self.category == "rerank" else "Answer:"
        question = _RANK * (self.category == "rerank") + row.question
        return brief_prompt(
            self.tokenizer, question, [Document(context)], lead + " (" * (row.metric == "choice")
        )

    def _shuffled(self, items: list[Any]) -> list[Any]:
        return random.Random(self.group[0]).sample(items, len(items))

    def _fitted(self, context: Callable[[int], str], least: int, most: int) -> tuple[int, list[Prompt]]:
        """The largest count of pieces with which every prompt fits, and those prompts."""
        longest = max(self.asked, key=lambda row: len(self._prompt(row, "").ids))
        budget = self.tokens - NEW_TOKENS[self.category]
        counts = range(least, min(most, budget // 3) + 1)
        fitting = bisect_right(
            counts, budget, key=lambda count: len(self._prompt(longest, context(count)).ids)
        )
        if not fitting:
            raise PromptTooLongError(
                f"The row that asks {longest.question[:60]!r} does not fit. Give more --context-tokens."
            )
        return counts[fitting - 1], [self._prompt(row, context(counts[fitting - 1])) for row in self.asked]


def _graded(row: LongRow) -> list[tuple[str, int]]:
    return list(zip(row.pieces, row.grades, strict=True))


def _scorer(row: LongRow) -> Callable[[str], float]:
    return partial(OF_ANSWERS[row.metric], row.answers)
