"""The `suppression` part: whether the factual heads raise the fact's logit or lower the counterfactual's."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from headtrace.engine import Ablate, Edit, Head, Job, Model, Record, head_logits
from headtrace.heads import HeadsLike
from headtrace.jobs.runner import Arrays
from headtrace.studies.competition.inspection import means_by_fact
from headtrace.studies.competition.steering import ALPHAS, Scale, Sweep
from headtrace.studies.competition.trials import Trial, Trials


def suppression(
    trials: Trials, heads: HeadsLike | None = None, alphas: Sequence[float] = ALPHAS, scale: Scale = "scores"
) -> dict[str, Any]:
    """What the heads do to each answer's logit at the last position, above the mean of the vocabulary.

    Each list follows `effects`: what each head writes directly; what the model's logits lose when all of
    them are removed; the same for as many random heads of their layers; and what steering adds at each
    alpha. Beside `factual` and `counterfactual` stands a control, `other`: the answers of other rows with
    the same relation. `promotion` is factual less other, and `suppression` is other less counterfactual, so
    the two add up to the usual difference. The arguments are those of `steer`.
    """
    sweep, pools = Sweep.of(trials, heads, alphas, scale), _answers_by_relation(trials.rows)
    setting = [repr(sweep), hashlib.sha256(repr(pools).encode(errors="replace")).hexdigest()]
    measured = trials.gather("Reading both logits", setting, partial(_measure, trials.model, sweep, pools))
    factual, counterfactual, other = np.moveaxis(measured["effects"], -1, 0)
    logits = {
        "factual": factual,
        "counterfactual": counterfactual,
        "other": other,
        "promotion": factual - other,
        "suppression": other - counterfactual,
    }

    def summary(rows: np.ndarray) -> dict[str, Any]:
        own = {name: values[rows] for name, values in logits.items()}
        return {"rows": int(rows.sum())} | means_by_fact(own, trials.facts[rows])

    effects = [
        *(f"{head}, directly" for head in sweep.heads),
        "These heads, in all",
        "Random heads, in all",
        *(f"Steering, α = {alpha:g}" for alpha in sweep.alphas[1:]),
    ]
    return {"effects": effects} | trials.split_by_spelling(summary)


def _relation(row: Trial) -> str:
    return row.fact.base_prompt.replace(row.fact.subject, "")


def _answers_by_relation(rows: Sequence[Trial]) -> dict[str | None, list[int]]:
    """Under None are the answers of all relations."""
    pools = defaultdict[str | None, set[int]](set)
    for row in rows:
        for relation in (None, _relation(row)):
            pools[relation] |= set(row.answers)
    return {relation: sorted(tokens) for relation, tokens in pools.items()}


def _other_answers(row: Trial, pools: Mapping[str | None, list[int]]) -> list[int]:
    """Answers that the prompt lacks: its relation's, or any where that has no more."""
    taken = {*row.ids, *row.answers}
    return sorted(set(pools[_relation(row)]) - taken or set(pools[None]) - taken)


def _random_heads(model: Model, heads: Sequence[Head], row: Trial) -> list[Head]:
    """Each row has its own draw."""
    layers = {head.layer for head in heads}
    rest = [head for head in model.heads if head.layer in layers and head not in heads] or model.heads
    return random.Random(repr(row.ids)).sample(rest, min(len(heads), len(rest)))


def _measure(
    model: Model, sweep: Sweep, pools: Mapping[str | None, list[int]], rows: Sequence[Trial]
) -> Arrays:
    prefix = model.prefill(*(row.ids[:-1] for row in rows))

    def of_answers(row: Trial, logits: torch.Tensor) -> torch.Tensor:
        """[..., vocabulary] to [..., 3]. With no other answers the last is NaN, which later means skip."""
        centred = logits - logits.mean(-1, keepdim=True)
        other = centred[..., _other_answers(row, pools)].mean(-1, keepdim=True)
        return torch.cat([centred[..., list(row.answers)], other], -1)

    def under(edits: Sequence[Sequence[Edit]]) -> torch.Tensor:
        jobs = [Job(row.ids, edits=own) for row, own in zip(rows, edits, strict=True)]
        runs = model.run_batch(jobs, prefix=prefix)
        return torch.stack([of_answers(row, run.logits[0]) for row, run in zip(rows, runs, strict=True)])

    record = Record(sweep.heads, rows="last", patterns=False, outputs=True)
    plain, direct = [], []
    runs = model.run_batch([Job(row.ids, record=record) for row in rows], prefix=prefix)
    for row, run in zip(rows, runs, strict=True):
        assert run.recording is not None
        plain.append(of_answers(row, run.logits[0]))
        direct.append(of_answers(row, head_logits(model, run.recording)[:, 0]))
    unedited = torch.stack(plain)
    changes = [
        unedited - under([[Ablate(sweep.heads, rows="last")]] * len(rows)),
        unedited - under([[Ablate(_random_heads(model, sweep.heads, row), rows="last")] for row in rows]),
        *(under([sweep.edits(row, alpha) for row in rows]) - unedited for alpha in sweep.alphas[1:]),
    ]
    return {"effects": torch.cat([torch.stack(direct), torch.stack(changes, 1)], 1).numpy()}
