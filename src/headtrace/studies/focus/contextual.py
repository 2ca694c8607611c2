"""The `heads` and `sparsity` parts: where each head looks while the model answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headtrace.datasets.retrieval import Retrieval, has_answer, wrong_questions
from headtrace.engine import Head, Job, Model, Prefix, Prompt, Record
from headtrace.jobs.runner import Arrays
from headtrace.stats import measure
from headtrace.studies.focus.bench import NEW_TOKENS, SINK, Bench, passage_span
from headtrace.studies.focus.sharing import by_context
from headtrace.studies.passes import first_line_rule, stack
from headtrace.studies.scores import difference, estimate, plain, stored

SPANS = ("relevant", "irrelevant", "most attended distractor", "sink")
HEADS = 20
_THIRDS = ("early", "middle", "late")
_NOTABLE = 0.1  # of a head's attention


def heads(bench: Bench) -> dict[str, Any]:
    """Each head's attention on each of `SPANS`, and the contextual heads' for right and wrong answers.

    Contextual heads are those with most attention on the relevant passage of the training rows. All scores
    are from a sweep's held-out rows. `control` is their score on the relevant passage under another row's
    question.
    """
    chosen, rows, model = contextual_heads(bench), bench.held_out[: bench.swept], bench.model
    shares, replies = _measured(bench, "Reading held-out rows", rows)
    right = np.array([has_answer(reply, row.answers) for reply, row in zip(replies, rows, strict=True)])
    own = list(map(model.heads.index, chosen))
    control, _ = _measured(bench, "Reading with wrong questions", wrong_questions(rows))
    leading, misled = shares[..., own].mean(-1), control[:, 0, own].mean(-1)
    return {
        "contextual": list(map(str, chosen)),
        "scores": {
            span: dict(zip(map(str, model.heads), plain(scores), strict=True))
            for span, scores in zip(SPANS, shares.mean(0), strict=True)
        },
        **{
            name: {span: estimate(scores) for span, scores in zip(SPANS, leading[mask].T, strict=True)}
            for name, mask in (("right", right), ("wrong", ~right))
        },
        "control": {"relevant": estimate(misled), "change": difference(misled, leading[:, 0])},
    }


def sparsity(bench: Bench) -> dict[str, Any]:
    """Whether few heads attend to the relevant passage, and in which third of the layers they lie.

    It describes the training rows, whose passages are of one style. Each of `figures` has a control, which
    is the same figure for the mean distractor.
    """
    rows, model, chosen = bench.ranking, bench.model, contextual_heads(bench)
    shares = _measured(bench, "Finding contextual heads", rows)[0].astype(float)
    counts = np.array([max(1, len(row.distractors)) for row in rows])
    spans = {"relevant": shares[:, 0], "distractor": shares[:, 1] / counts[:, None]}
    thirds = np.array([3 * model.layers.index(head.layer) // len(model.layers) for head in model.heads])
    is_chosen = np.array([head in chosen for head in model.heads])
    masks = {"contextual": is_chosen} | {name: thirds == at for at, name in enumerate(_THIRDS)}
    metrics = {"notable": lambda scores: np.mean(scores.mean(0) >= _NOTABLE)}
    metrics |= {
        name: lambda scores, own=mask: scores[:, own].sum() / scores.sum() for name, mask in masks.items()
    }
    groups = [repr(row.documents) for row in rows]
    return {
        "contextual": list(map(str, chosen)),
        "scores": {
            span: dict(zip(map(str, model.heads), plain(scores.mean(0)), strict=True))
            for span, scores in spans.items()
        },
        "by_third": {name: int((masks[name] & is_chosen).sum()) for name in _THIRDS},
        "figures": {
            name: {span: stored(measure(metric, groups, scores)) for span, scores in spans.items()}
            for name, metric in metrics.items()
        },
    }


def contextual_heads(bench: Bench, count: int = HEADS) -> tuple[Head, ...]:
    """Best first. At most half of a small model's heads."""
    relevant = _measured(bench, "Finding contextual heads", bench.ranking)[0][:, 0].mean(0)
    ranked = np.argsort(-relevant, kind="stable")[: max(1, min(count, len(relevant) // 2))]
    return tuple(bench.model.heads[at] for at in ranked)


def passage_bounds(prompt: Prompt, row: Retrieval) -> list[tuple[int, int]]:
    """Of each passage's tokens, the gold one first."""
    order = sorted(range(len(row.documents)), key=lambda at: at != row.gold)
    return [(span.start, span.stop) for span in (passage_span(prompt, at) for at in order)]


def span_shares(patterns: Tensor, bounds: Sequence[Sequence[int]]) -> np.ndarray:
    """[heads, rows, tokens] -> [SPANS, heads]: summed over a span, and averaged over the rows."""
    attention = patterns.mean(1)
    gold, *others = (attention[:, start:stop].sum(-1) for start, stop in bounds)
    distractors = torch.stack(others or [0 * gold])
    return torch.stack([gold, distractors.sum(0), distractors.amax(0), attention[:, :SINK].sum(-1)]).numpy()


def _measured(bench: Bench, stage: str, rows: Sequence[Retrieval]) -> tuple[np.ndarray, list[str]]:
    """[rows, SPANS, heads], and the model's replies."""
    prompts = list(map(bench.prompt, rows))
    bounds = list(map(passage_bounds, prompts, rows))
    found = by_context(bench.passes, stage, [[Job(prompt)] for prompt in prompts], _answered, bounds)
    replies = [Prompt.from_ids(bench.model.tokenizer, arrays["reply"].tolist()).text for arrays in found]
    return stack(found, "shares"), replies


def _answered(
    model: Model, jobs: Sequence[Job], prefix: Prefix | None, bounds: Sequence[Sequence[int]]
) -> Arrays:
    run = model.generate(
        jobs[0].prompt, NEW_TOKENS, record=Record(), prefix=prefix, stop=first_line_rule(model)
    )
    assert run.recording is not None
    predicting = run.recording.patterns[:, : max(1, len(run.answer))]
    return {"shares": span_shares(predicting, bounds), "reply": np.array(run.answer, dtype=int)}
