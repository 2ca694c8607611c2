"""One model with the study's material: its three sets of rows, their prompts, and accuracy under edits."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal, get_args

import numpy as np

from headtrace.datasets.retrieval import Retrieval, fitting, has_answer, with_passages
from headtrace.datasets.rows import in_split
from headtrace.engine import Edit, Job, Model, Prompt
from headtrace.engine.rows import Rows
from headtrace.errors import InputError
from headtrace.jobs.runner import Progress, no_progress
from headtrace.prompts.prompt_format import PromptFormat, document_span, title_span
from headtrace.studies.focus.material import Material, load_material
from headtrace.studies.focus.sharing import replies_by_setting
from headtrace.studies.passes import Passes

NEW_TOKENS = 24
_BRIEFLY = "Give the answer alone, in a few words."
SINK = 2  # positions
_RANKING_ROWS = 30  # among retrieved passages, where every prompt is read anew
Acting = Literal["answer", "question", "all"]
Among = Literal["golds", "retrieved"]
Setting = Callable[[Prompt, Retrieval], Sequence[Edit]]


@dataclass(frozen=True)
class Bench:
    """What every part works on. Make it with `prepare`."""

    model: Model
    material: Material
    limit: int
    passages: int
    rows: Acting  # where edits act
    passes: Passes
    learn_among: Among = "golds"

    @cached_property
    def held_out(self) -> list[Retrieval]:
        """The test questions that figures are reported on, each among its own distractors."""
        return self._fitting(with_passages(self._distracted("test"), self.passages), self.limit)

    @cached_property
    def validation(self) -> list[Retrieval]:
        """Development questions with their own distractors, for choosing alpha."""
        if self.learn_among == "retrieved":
            return self.training[: self.swept]
        rows = self._distracted("dev")
        count = self.limit // 2 if self.material.training else min(self.swept, len(rows) // 3 + 1)
        rows = rows[:count]
        return self._fitting(with_passages(rows, self.passages), self.limit)

    @cached_property
    def training(self) -> list[Retrieval]:
        """Questions among each other's gold passages, so that style gives nothing away.

        They are the material's own for training, or else the development questions that choose nothing.
        The paper's are among their own retrieved passages, as `learn_among` can ask.
        """
        if self.learn_among == "retrieved":
            return self._fitting(with_passages(self._distracted("dev"), self.passages), self.limit)
        if self.material.training:
            return self._fitting(_in_shared_contexts(self.material.training, self.passages), self.limit)
        rows, rng = self._split("dev"), random.Random(0)
        placed, validated = [], {row.question for row in self.validation}
        for at, row in enumerate([row for row in rows if row.question not in validated][: self.limit]):
            golds = (other.documents[other.gold] for other in rng.sample(rows, len(rows)) if other is not row)
            others = (gold for gold in golds if not has_answer(gold.text, row.answers))
            placed.append(row.among(list(islice(others, self.passages - 1)), at))
        return self._fitting(placed, self.limit)

    @property
    def ranking(self) -> list[Retrieval]:
        """The training rows that pick the contextual heads."""
        return self.training[: _RANKING_ROWS if self.learn_among == "retrieved" else None]

    @property
    def swept(self) -> int:
        """How many held-out rows a sweep gets."""
        return max(self.limit // 4, min(self.limit, 8))

    def prompt(self, row: Retrieval) -> Prompt:
        """It begins as that of `ask` does."""
        usual, question = PromptFormat(self.model.tokenizer), row.question.rstrip("? ") + "?"
        if not usual.is_chat:
            return usual.prompt(question, row.documents)
        return usual.prompt(f"{question} {_BRIEFLY}", row.documents).extended(usual.tokenizer, "Answer:")

    def acting(self, prompt: Prompt) -> Rows:
        """Where edits act in this prompt."""
        return slice(prompt.span("question").start, None) if self.rows == "question" else self.rows

    def accuracy(self, stage: str, rows: Sequence[Retrieval], settings: Sequence[Setting]) -> np.ndarray:
        """[settings, rows]: whether the reply has an answer."""
        prompted = zip(map(self.prompt, rows), rows, strict=True)
        jobs = [[Job(prompt, edits=edits(prompt, row)) for edits in settings] for prompt, row in prompted]
        said = replies_by_setting(self.passes, stage, jobs, NEW_TOKENS, until=[row.answers for row in rows])
        answered = zip(rows, said, strict=True)
        right = [[has_answer(reply, row.answers) for reply in replies] for row, replies in answered]
        return np.array(right, dtype=float).reshape(len(rows), len(settings)).T

    def replies(self, stage: str, rows: Sequence[Retrieval], gold: bool) -> list[Prompt]:
        """With the gold passage alone, or with the distractors alone."""
        kept = [(row.documents[row.gold],) if gold else row.distractors for row in rows]
        jobs = [Job(self.prompt(replace(row, documents=own))) for row, own in zip(rows, kept, strict=True)]
        return self.passes.replies(stage, jobs, NEW_TOKENS)

    def _split(self, split: Literal["dev", "test"]) -> list[Retrieval]:
        """A question that is given twice counts once, with the most passages."""
        rows: dict[str, Retrieval] = {}
        for row in (row for row in self.material.questions if in_split(split, row.question)):
            rows[row.question] = max(rows.get(row.question, row), row, key=lambda kept: len(kept.documents))
        return list(rows.values())

    def _distracted(self, split: Literal["dev", "test"]) -> list[Retrieval]:
        rows = [row for row in self._split(split) if len(row.distractors) >= self.passages - 1]
        if len(rows) < 2:
            raise InputError(
                f"Too few questions have {self.passages} passages to hold some out. Give 20 or more, "
                "or fewer passages."
            )
        return rows

    def _fitting(self, rows: Sequence[Retrieval], count: int) -> list[Retrieval]:
        return fitting(rows, lambda row: len(self.prompt(row).ids) + NEW_TOKENS, self.model.window, count)


def prepare(
    model: Model,
    material: Material | None = None,
    *,
    limit: int = 200,
    passages: int = 6,
    rows: Acting = "answer",
    learn_among: Among = "golds",
    progress: Progress = no_progress,
) -> Bench:
    """Choose the rows.

    Args:
        limit: Held-out questions behind each headline figure, where there are as many.
        passages: In each prompt, with the gold one.
        rows: "answer" edits from the prompt's last token on, so that a prompt is read once for a whole
            sweep. "question" edits from the question on, so that the passages are. "all" edits every
            position, as the paper does.
        learn_among: What stands beside a gold passage in training: other questions' gold passages, or its
            own retrieved ones, as in the paper.
    """
    if limit < 2 or passages < 2 or rows not in get_args(Acting) or learn_among not in get_args(Among):
        raise InputError(
            f"Give a limit and passages of 2 or more, rows from {get_args(Acting)}, and learn_among from "
            f"{get_args(Among)}."
        )
    material = material or load_material()
    if material.training and learn_among == "retrieved":
        raise InputError("Among retrieved passages, development questions are learned on. Leave out --train.")
    return Bench(model, material, limit, passages, rows, Passes(model, progress), learn_among)


def _in_shared_contexts(rows: Sequence[Retrieval], size: int) -> list[Retrieval]:
    """Each context is the gold passages of `size` questions, and is asked each of them."""

    def answers(row: Retrieval, other: Retrieval) -> bool:
        return has_answer(row.documents[row.gold].text, other.answers)

    placed, group = list[Retrieval](), list[Retrieval]()
    for row in rows:
        if not any(answers(row, other) or answers(other, row) for other in group):
            group.append(row)
        if len(group) == size:
            golds = tuple(own.documents[own.gold] for own in group)
            for at, own in enumerate(group):
                grades = tuple(int(place == at) for place in range(size))
                placed.append(replace(own, documents=golds, grades=grades))
            group = []
    if not placed:
        raise InputError(f"Too few questions to train on: a prompt takes {size}, with different answers.")
    return placed


def passage_span(prompt: Prompt, index: int) -> range:
    """A passage's tokens, with its title. The sink, which a first passage may hold, is left out."""
    start, end = prompt.spans.get(document_span(index), (0, 0))
    tokens = prompt.tokens(prompt.spans.get(title_span(index), (start,))[0], end)
    return range(max(tokens.start, SINK), max(tokens.stop, SINK))


def unedited(_: Prompt, __: Retrieval) -> list[Edit]:
    """The baseline setting."""
    return []
