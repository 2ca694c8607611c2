"""The `heads` part: score every head by its relevance, and by the attention-weight baseline (AWR)."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from headtrace.engine import Head, Job, Model, Prompt, Record
from headtrace.engine.relevance import explain
from headtrace.jobs.runner import Arrays
from headtrace.studies.atlas.bench import Bench, Condition, answer_tokens, places
from headtrace.studies.passes import stack
from headtrace.studies.scores import plain

Kind = Literal["in-context", "parametric", "task", "retrieval", "AWR"]
# Of all heads. The paper takes 100, 100, 40, 40 and 100 of about 1,000.
SHARES: dict[Kind, float] = {
    "in-context": 0.1,
    "parametric": 0.1,
    "task": 0.04,
    "retrieval": 0.04,
    "AWR": 0.1,
}
_FEWEST = 8  # right replies
_EARLY = 1 / 8  # of the layers; their heads gather neighbouring tokens, whatever the task
_CLOSED_PER_ROW = 2  # few questions are answered with no passage, so more are asked


@dataclass(frozen=True)
class HeadScores:
    """Every head's score for each kind. Make it with `score_heads`."""

    heads: tuple[Head, ...]
    scores: dict[Kind, np.ndarray]  # higher is more of that kind
    rows: dict[str, int]  # explained, by condition
    forced: list[str]  # the conditions with too few right replies, in which given answers were explained
    example: dict[str, Any]  # one prompt's tokens, with their relevance

    def best(self, kind: Kind, count: int | None = None) -> tuple[Head, ...]:
        """The leading heads of a kind; by default, the paper's share of all heads."""
        scores = np.where(self.candidates(kind), self.scores[kind], -np.inf)
        count = count or max(1, round(SHARES[kind] * len(self.heads)))
        return tuple(self.heads[at] for at in np.argsort(-scores, kind="stable")[:count])

    def candidates(self, kind: Kind) -> np.ndarray:
        """A mask of the heads that can be of a kind. No task or retrieval head is in the earliest layers."""
        first = int(_EARLY * (self.heads[-1].layer + 1)) if kind in ("task", "retrieval") else 0
        return np.array([head.layer >= first for head in self.heads])


@dataclass(frozen=True)
class _Answered:
    prompt: Prompt
    answer: str
    reply: tuple[int, ...]  # up to the end of the answer
    first: int  # the place in `reply` of the answer's first token

    @property
    def job(self) -> Job:
        return Job(self.prompt.ids + self.reply[: self.first], self.reply[self.first :])

    @property
    def needle(self) -> list[int]:
        return answer_tokens(self.prompt, self.answer)


def heads(bench: Bench) -> dict[str, Any]:
    """The in-context, parametric, task, retrieval and AWR heads, best first, and every head's scores."""
    found = score_heads(bench)
    names = list(map(str, found.heads))
    return {kind: list(map(str, found.best(kind))) for kind in SHARES} | {
        "scores": {kind: dict(zip(names, plain(found.scores[kind]), strict=True)) for kind in SHARES},
        "rows": found.rows,
        "forced": found.forced,
        "example": found.example,
    }


def score_heads(bench: Bench) -> HeadScores:
    """From the development questions that the model answers rightly. A second call loads the first's work."""
    read, forced_read, open_book = _open_book(bench)
    recalled, forced_recalled = _answered(bench, "closed-book", _CLOSED_PER_ROW * bench.limit)
    each = bench.passes.each
    closed_book = each("Explaining answers from memory", [row.job for row in recalled], _relevance)
    recorded = [replace(row.job, record=Record()) for row in read]
    copying = each("Scoring attention weights", recorded, _copied, [row.needle for row in read])
    contrast = stack(open_book, "heads").mean(0) - stack(closed_book, "heads").mean(0)
    scores: dict[Kind, np.ndarray] = {
        "in-context": contrast,
        "parametric": -contrast,
        "task": stack(open_book, "question").mean(0),
        "retrieval": stack(open_book, "answer").mean(0),
        "AWR": stack(copying, "copied").mean(0),
    }
    rows = {"counterfactual": len(read), "closed-book": len(recalled)}
    forced = ["counterfactual"] * forced_read + ["closed-book"] * forced_recalled
    ids = read[0].prompt.ids + read[0].reply[: read[0].first]
    tokens = [bench.model.tokenizer.decode([token]) for token in ids]
    example = {"answer": read[0].answer, "tokens": tokens, "relevance": plain(open_book[0]["inputs"])}
    return HeadScores(bench.model.heads, scores, rows, forced, example)


def retrieval_heads(bench: Bench, count: int) -> tuple[Head, ...]:
    """The leading ones of `score_heads`, without the work that only the other kinds need."""
    scores: dict[Kind, np.ndarray] = {"retrieval": stack(_open_book(bench)[2], "answer").mean(0)}
    return HeadScores(bench.model.heads, scores, {}, [], {}).best("retrieval", count)


def _open_book(bench: Bench) -> tuple[list[_Answered], bool, list[Arrays]]:
    """What `_answered` gives with a counterfactual passage, and each answer's relevance."""
    read, forced = _answered(bench, "counterfactual", bench.fewer(2))
    questions, needles = [list(row.prompt.span("question")) for row in read], [row.needle for row in read]
    stage, jobs = "Explaining answers from the passage", [row.job for row in read]
    return read, forced, bench.passes.each(stage, jobs, _relevance, questions, needles)


def _answered(bench: Bench, condition: Condition, count: int) -> tuple[list[_Answered], bool]:
    """The right replies and False; or, if those are too few, the given answers and True."""
    posed = [bench.posed(question, condition) for question in bench.questions("dev", count)]
    replies = bench.replies(f"Asking, {condition}", [Job(prompt) for prompt, _ in posed])
    if len(right := _right(posed, replies)) >= min(_FEWEST, len(posed) // 2 + 1):
        return right, False
    logging.getLogger("headtrace").warning(
        "Only %d %s replies were right, so given answers are explained.", len(right), condition
    )
    given = [prompt.continuation(bench.model.tokenizer, answers[0], " ") for prompt, answers in posed]
    return _right(posed, given), True


def _right(posed: Sequence[tuple[Prompt, Sequence[str]]], replies: Sequence[Prompt]) -> list[_Answered]:
    right = []
    for (prompt, answers), reply in zip(posed, replies, strict=True):
        if found := [(place, answer) for answer in answers for place in places(reply.text, answer)]:
            place, answer = min(found)
            tokens = reply.tokens(*place)
            right.append(_Answered(prompt, answer, reply.ids[: tokens.stop], tokens.start))
    return right


def _relevance(model: Model, job: Job, question: Sequence[int] = (), needle: Sequence[int] = ()) -> Arrays:
    found = explain(model, job.prompt, job.answer[0])
    return {
        "heads": found.heads.numpy(),
        "question": found.attention[:, list(question)].sum(1).numpy(),
        "answer": found.attention[:, list(needle)].sum(1).numpy(),
        "inputs": found.inputs.numpy(),
    }


def _copied(model: Model, job: Job, needle: list[int]) -> Arrays:
    """[heads]: the share of the answer's tokens at which a head looked most at that very token."""
    recording = model.run(job.prompt, job.answer, record=job.record).recording
    assert recording is not None and not isinstance(job.prompt, Prompt)
    looked = recording.patterns[:, :-1].argmax(-1).numpy()
    same = np.array([*job.prompt, *job.answer])[looked] == np.array(job.answer)
    return {"copied": (same & np.isin(looked, needle)).mean(1)}
