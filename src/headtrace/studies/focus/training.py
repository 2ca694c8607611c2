"""The `directions` part: train a shift of each contextual head's query, towards the relevant passage.

The paper trains a shift of the keys too. That adds one constant to a row of scores, which softmax cancels.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headtrace.datasets.retrieval import Retrieval, wrong_questions
from headtrace.engine import Edit, Head, Job, Model, Prefix, Record, ShiftQuery
from headtrace.engine.rows import Rows
from headtrace.jobs.runner import Arrays, Runner
from headtrace.studies.focus.bench import Bench, Setting, unedited
from headtrace.studies.focus.contextual import SPANS, contextual_heads, passage_bounds, span_shares
from headtrace.studies.focus.sharing import by_context
from headtrace.studies.passes import job_key, stack
from headtrace.studies.scores import difference, estimate, plain

_EPOCHS, _MOST_STEPS, _RATE = 20, 4000, 0.03  # the paper takes 66,000 steps at 0.001
_ALPHAS = (-0.5, -0.2, 0.0, 0.2, 0.5, 1.0)


@dataclass(frozen=True, eq=False)
class Trained:
    """A focus direction for each contextual head. Make it with `train_directions`."""

    heads: tuple[Head, ...]  # best first
    vectors: Tensor  # [heads, head width]

    def edits(self, count: int, alpha: float, rows: Rows = "answer") -> list[Edit]:
        """Shift the queries of the first `count` heads by `alpha` times their directions."""
        return [ShiftQuery(self.heads[:count], self.vectors[:count], alpha, rows=rows)] if alpha else []

    def setting(self, count: int, alpha: float, bench: Bench) -> Setting:
        """The same edits in every prompt, where the bench's act."""
        return lambda prompt, _: self.edits(count, alpha, bench.acting(prompt))

    @property
    def counts(self) -> list[int]:
        """All the heads, and the better half."""
        return sorted({len(self.heads), max(1, len(self.heads) // 2)}, reverse=True)


def train_directions(bench: Bench) -> Trained:
    """Maximise attention on the gold passage, at the rows of the reply that it gives alone.

    The model runs once for each training row. A second call loads the first's work.
    """
    return train_with_control(bench)[0]


def train_with_control(bench: Bench) -> tuple[Trained, Trained]:
    """Directions for the contextual heads, and for as many others at random. One pass serves both."""
    heads, rows = contextual_heads(bench), bench.training
    rest = [head for head in bench.model.heads if head not in heads] or heads
    others = tuple(random.Random(0).sample(rest, len(heads)))
    jobs, bounds = _teacher_forced(bench, rows, Record(heads + others, keys=True))
    golds = [own[0] for own in bounds]

    def fit(_: object) -> list[Arrays]:
        cached = by_context(bench.passes, "Caching keys", [[job] for job in jobs], _cached)
        vectors = fit_directions(cached, golds, partial(bench.passes.progress, "Training"))
        return [{"vectors": vectors.numpy()}]

    silent = Runner(bench.passes.runner.folder)
    (fitted,) = silent.run("", fit, [jobs], lambda jobs: list(map(job_key, jobs)), golds)
    ours, control = torch.tensor(fitted["vectors"]).split(len(heads))
    return Trained(heads, ours), Trained(others, control)


@torch.inference_mode(False)
@torch.enable_grad()
def fit_directions(
    cached: Sequence[Arrays], golds: Sequence[tuple[int, int]], progress: Callable[[int, int], None]
) -> Tensor:
    """Each head trains alone, on unsteered attention: a shift d multiplies a weight by exp(key . d)."""
    heads, _, width = cached[0]["keys"].shape
    vectors = torch.zeros(heads, width, requires_grad=True)
    optimiser, rng = torch.optim.AdamW([vectors], _RATE), random.Random(0)
    steps = min(_EPOCHS * len(cached), _MOST_STEPS)
    for step in range(steps):
        at = rng.randrange(len(cached))
        keys, logs = (torch.tensor(cached[at][name]).float() for name in ("keys", "logs"))
        shifted = (logs + (keys @ vectors[..., None]).mT).softmax(-1)
        optimiser.zero_grad()
        (-shifted[..., slice(*golds[at])].sum(-1).mean(1).sum()).backward()
        optimiser.step()
        progress(step + 1, steps)
    return vectors.detach()


def choose_strength(bench: Bench, trained: Trained) -> dict[str, Any]:
    """The count of heads and the positive alpha that answer the validation rows best.

    The best of several settings gains by chance too, so each is charged a standard error. `is_clear` says
    whether it still wins.
    """
    grid = [(count, alpha) for alpha in _ALPHAS if alpha > 0 for count in trained.counts]
    settings = [trained.setting(*point, bench) for point in grid]
    base, *right = bench.accuracy("Choosing alpha", bench.validation, [unedited, *settings])
    gains = np.array(right) - base
    margins = (gains.sum(1) - np.sqrt(np.abs(gains).sum(1))).round(6)
    count, alpha = grid[best := int(margins.argmax())]
    validated = difference(right[best], base)
    return {"heads": count, "alpha": alpha, "is_clear": bool(margins[best] > 0), "validated": validated}


def directions(bench: Bench) -> dict[str, Any]:
    """Train, choose the count and alpha on validation rows, and report on held-out ones.

    `best` is the best positive alpha. `chosen` is the same, or alpha 0 where its gain was not clear.
    `attention` has the heads' mean share of each span by alpha, and the relevant passage's before the reply,
    under its own question (`asked`) and another row's (`control`). Those two, and `sweep`, which has
    accuracy by count and alpha, are on fewer rows.
    """
    trained, rows = train_directions(bench), bench.held_out
    first, best = rows[: bench.swept], choose_strength(bench, trained)
    grid = sorted(product(trained.counts, _ALPHAS), key=lambda point: (abs(point[1]), -point[1]))
    grid = [point for point in grid if point[1] or point == grid[0]]
    settings = [trained.setting(*point, bench) for point in grid]
    swept, at = bench.accuracy("Sweeping alpha", first, settings), grid.index((best["heads"], best["alpha"]))
    rest = bench.accuracy("With the chosen alpha", rows[bench.swept :], [settings[0], settings[at]])
    base, ours = np.concatenate([swept[[0, at]], rest], 1)
    (count, alpha), kept = (grid[at], ours) if best["is_clear"] else (grid[0], base)
    shares = _attention(bench, trained, rows, rows, True)
    asked = _attention(bench, trained, first, first, False)
    control = _attention(bench, trained, first, wrong_questions(rows)[: bench.swept], False)
    zero = _ALPHAS.index(0)
    return {
        "heads": list(map(str, trained.heads)),
        "trained_on": len(bench.training),
        "norm": plain(float(trained.vectors.norm(dim=-1).mean())),
        "chosen": {
            "heads": count,
            "alpha": alpha,
            "accuracy": estimate(kept),
            "change": difference(kept, base),
        },
        "best": best | {"accuracy": estimate(ours), "change": difference(ours, base)},
        "unedited": estimate(base),
        "sweep": [
            {"heads": count, "alpha": alpha, "accuracy": estimate(scores)}
            for (count, alpha), scores in zip(grid, swept, strict=True)
        ],
        "attention": [
            {
                "alpha": value,
                **{span: estimate(shares[:, at, number]) for number, span in enumerate(SPANS)},
                "relevant_change": difference(shares[:, at, 0], shares[:, zero, 0]),
                "sink_change": difference(shares[:, at, -1], shares[:, zero, -1]),
                "asked": estimate(asked[:, at, 0]),
                "asked_change": difference(asked[:, at, 0], asked[:, zero, 0]),
                "control": estimate(control[:, at, 0]),
                "control_change": difference(control[:, at, 0], control[:, zero, 0]),
            }
            for at, value in enumerate(_ALPHAS)
        ],
    }


def _teacher_forced(
    bench: Bench, rows: Sequence[Retrieval], record: Record, asked: Sequence[Retrieval] = ()
) -> tuple[list[Job], list[list[tuple[int, int]]]]:
    """Each whole prompt, or that of `asked`, with the reply that the gold passage gives alone."""
    prompts, replies = list(map(bench.prompt, asked or rows)), bench.replies("Gold alone", rows, True)
    pairs = zip(prompts, replies, strict=True)
    jobs = [Job(prompt, reply.ids[:-1], record=record) for prompt, reply in pairs]
    return jobs, list(map(passage_bounds, prompts, rows))


def _cached(model: Model, jobs: Sequence[Job], prefix: Prefix | None) -> Arrays:
    recording = model.run_batch(jobs, prefix=prefix)[0].recording
    assert recording is not None
    return {"keys": recording.keys.half().numpy(), "logs": recording.patterns.log().half().numpy()}


def _attention(
    bench: Bench, trained: Trained, rows: Sequence[Retrieval], asked: Sequence[Retrieval], with_reply: bool
) -> np.ndarray:
    """[rows, alphas, SPANS]. Without the reply, which gives the passage away, it is the last row alone."""
    jobs, bounds = _teacher_forced(bench, rows, Record(trained.heads), asked)
    settings = [trained.setting(len(trained.heads), alpha, bench) for alpha in _ALPHAS]
    jobs = jobs if with_reply else [replace(job, answer=()) for job in jobs]
    shifted = [
        [replace(job, edits=edits(bench.prompt(row), row)) for edits in settings]
        for job, row in zip(jobs, asked, strict=True)
    ]
    return stack(by_context(bench.passes, "Following attention", shifted, _by_alpha, bounds), "shares")


def _by_alpha(
    model: Model, jobs: Sequence[Job], prefix: Prefix | None, bounds: Sequence[Sequence[int]]
) -> Arrays:
    runs = model.run_batch(jobs, prefix=prefix)
    shares = [span_shares(run.recording.patterns, bounds).mean(1) for run in runs if run.recording]
    return {"shares": np.stack(shares)}
