"""The `lens` and `attribution` parts. One pass over the prompts serves both."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from headtrace.engine import Head, Job, Model, Record, Recording, head_logits, stream_logits
from headtrace.engine.recording import join_rows
from headtrace.errors import InputError
from headtrace.jobs.runner import Arrays
from headtrace.stats import mean_and_margin
from headtrace.studies.competition.trials import GROUPS, Trial, Trials
from headtrace.studies.scores import plain

_LEADING = 5  # heads on each side whose attention is reported
_SHORT = 128  # tokens; beyond this, every row's attention takes too much memory to record with the rest


def lens(trials: Trials) -> dict[str, Any]:
    """The factual and the counterfactual logit after each layer, at each group of positions.

    `factual` and `counterfactual` are `[layer][group]`: means over a group, then over rows. The final
    norm is frozen at the last layer's scale, and the unembedding is centred.
    """
    summary = trials.split_by_spelling(partial(lens_of, trials, inspect(trials)))
    return {"layers": list(trials.model.layers), "groups": list(GROUPS)} | summary


def attribution(trials: Trials) -> dict[str, Any]:
    """What each attention block, MLP and head adds to the factual less the counterfactual logit.

    All at the last position. `attention` and `mlp` are by layer, and `heads` by name. `patterns` has the
    leading heads' attention on each group of positions.
    """
    summary = trials.split_by_spelling(partial(attribution_of, trials, inspect(trials)))
    return {"layers": list(trials.model.layers), "groups": list(GROUPS)} | summary


def factual_heads(trials: Trials, count: int = 2) -> tuple[Head, ...]:
    """The heads that favour the fact most: the ones that the poster steers."""
    heads = trials.model.heads
    if not 1 <= count <= len(heads):
        raise InputError(f"Cannot choose {count} heads. Give 1 to {len(heads)}.")
    return tuple(heads[at] for at in np.argsort(-inspect(trials)["heads"].mean(0), kind="stable")[:count])


def inspect(trials: Trials) -> Arrays:
    """Each row's lens logits, its blocks' and heads' contributions, and its attention patterns."""
    return trials.gather("Reading the residual stream", ["inspect", GROUPS], partial(_measure, trials.model))


def lens_of(trials: Trials, measured: Arrays, rows: np.ndarray) -> dict[str, Any]:
    """The lens of the rows in a mask, from what `inspect` measured."""
    logits = measured["lens"][rows]
    by_name = {"factual": logits[..., 0], "counterfactual": logits[..., 1]}
    return {"rows": int(rows.sum())} | means_by_fact(by_name, trials.facts[rows])


def attribution_of(trials: Trials, measured: Arrays, rows: np.ndarray) -> dict[str, Any]:
    """The attribution of the rows in a mask, from what `inspect` measured."""
    names, facts = list(map(str, trials.model.heads)), trials.facts[rows]
    summary = {"rows": int(rows.sum())}
    if not rows.any():
        return summary
    means = means_by_fact({name: measured[name][rows] for name in ("attention", "mlp", "heads")}, facts)
    ranked = np.argsort(means["heads"], kind="stable")[::-1]
    leading = dict.fromkeys([*ranked[:_LEADING], *ranked[-_LEADING:]])
    patterns = {names[at]: plain(measured["patterns"][rows, at].mean(0, dtype=float)) for at in leading}
    by_head = {key: dict(zip(names, means[key], strict=True)) for key in ("heads", "heads_margin")}
    return summary | means | by_head | {"patterns": patterns}


def means_by_fact(arrays: Arrays, facts: np.ndarray) -> dict[str, Any]:
    """Each array's mean over the rows, and its 95% margin under NAME_margin."""
    means = {}
    for name, values in arrays.items():
        means[name], means[f"{name}_margin"] = map(plain, mean_and_margin(values, facts))
    return means


def _measure(model: Model, rows: Sequence[Trial]) -> Arrays:
    def recorded(record: Record) -> list[Recording]:
        runs = model.run_batch([Job(row.ids, record=record) for row in rows])
        return [run.recording for run in runs if run.recording]

    short = all(len(row.ids) <= _SHORT for row in rows)
    recordings = recorded(Record(rows="all", patterns=short, outputs=True, stream=True))
    attending = recordings if short else recorded(Record(rows="last"))
    lengths, answers = [len(row.ids) for row in rows], torch.tensor([row.answers for row in rows])
    stream = stream_logits(model, join_rows(recordings), answers.repeat_interleave(torch.tensor(lengths), 0))
    last = torch.tensor(lengths).cumsum(0) - 1
    shares = {
        "attention": stream.attention[:, last],
        "mlp": stream.mlp[:, last],
        "heads": head_logits(model, join_rows(recordings, last_only=True), answers),
    }
    logits, patterns = [], []
    for row, recording, residual in zip(rows, attending, stream.residual.split(lengths, 1), strict=True):
        groups, attention = [list(group) for group in row.groups], recording.patterns[:, -1]
        # The mean of an empty group is NaN, which later means skip.
        logits.append(torch.stack([residual[:, group].mean(1) for group in groups], 1))
        patterns.append(torch.stack([attention[:, group].sum(1) for group in groups], 1))
    return {
        "lens": torch.stack(logits).numpy(),  # [rows, layers, groups, 2]
        "patterns": torch.stack(patterns).half().numpy(),  # [rows, heads, groups]
        **{name: (both[..., 0] - both[..., 1]).T.numpy() for name, both in shares.items()},
    }
