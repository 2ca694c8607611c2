"""Calibrate a model: record its heads on labelled rows, fit, and score on rows held out."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from headtrace.batch.resumable import check_writable
from headtrace.defaults import DEFAULT_SCENES
from headtrace.engine import Head, Model
from headtrace.engine.heads import as_heads
from headtrace.errors import InputError
from headtrace.mapping.built_in_rows import PARTS, built_in_rows
from headtrace.mapping.closed_book import closed_book_answers
from headtrace.mapping.dial_fitting import fit_dial
from headtrace.mapping.examples import examples_of
from headtrace.mapping.fitting import fit_judge
from headtrace.mapping.head_search import HEADS_PER_VIEW
from headtrace.mapping.held_out import held_out_scores
from headtrace.mapping.identity import identify
from headtrace.mapping.profile import Profile, Summary, Thresholds
from headtrace.mapping.profile_store import find_profile, user_folder
from headtrace.mapping.recorded import Progress, no_progress, record_rows
from headtrace.text.labelled import LabelledRow
from headtrace.text.prompt_format import PromptFormat

MIN_SCENES = 2 * PARTS
_RANKED = 40  # heads named in each ranking; the scores of all heads are stored too


def calibrate(
    model: Any,
    tokenizer: Any,
    *,
    template: str | None = None,
    scenes: int = DEFAULT_SCENES,
    out: str | os.PathLike[str] | None = None,
) -> Path:
    """Make the profile of a model held in memory, as `headtrace calibrate` does, and return its folder."""
    prompt_format = PromptFormat(tokenizer, template=template)
    return write_profile(
        Model(model, tokenizer), prompt_format, scenes, out=None if out is None else Path(out)
    )


def write_profile(
    model: Model,
    prompt_format: PromptFormat,
    scenes: int,
    own_rows: Sequence[LabelledRow] = (),
    out: Path | None = None,
    progress: Progress = no_progress,
    relevant_heads: Callable[[], Collection[Head]] | None = None,
) -> Path:
    """`relevant_heads` gives the only heads that the profile may read. By default it chooses among all."""
    if scenes < MIN_SCENES:
        raise InputError(
            f"{scenes} scenes are too few to fit and to hold some out. Give {MIN_SCENES} or more."
        )
    weights = identify(model.module)
    folder = out or user_folder(weights, prompt_format.digest())
    check_writable(folder)
    built_in = [row for row in built_in_rows(scenes) if _fits(model, prompt_format, row)]
    if len({row.documents for row in built_in}) < MIN_SCENES * 0.75:
        raise InputError(
            f"Too few scenes fit a window of {model.window} tokens. Give more, or use another model."
        )
    # The user's rows go first: one that is too long should stop the run now, not at its end.
    rows = [*own_rows, *built_in]
    allowed = np.array(sorted(map(model.heads.index, relevant_heads() if relevant_heads else model.heads)))
    readings = record_rows(model, prompt_format, rows, progress)
    if relevant_heads:
        readings = [replace(one, evidence=one.evidence.of_heads(allowed.tolist())) for one in readings]
    examples = examples_of(rows, readings)
    asked = Counter(row.question for row in built_in if row.task != "small talk")
    recalled = closed_book_answers(
        model, prompt_format, [one for one, _ in asked.most_common(scenes)], progress
    )

    thresholds = Thresholds()
    held_out = held_out_scores(examples, [_part(one.row) for one in examples], recalled, thresholds, progress)
    judge, head_scores = fit_judge(examples, recalled)
    observed = np.flatnonzero(sum(mix != 0 for mix in judge.mixes.values()))

    def names(indices: np.ndarray) -> list[str]:
        return [str(model.heads[index]) for index in allowed[indices]]

    summary = Summary(
        model=model.name,
        weights=weights,
        prompt_format=prompt_format.digest(),
        calibration={
            "headtrace": version("headtrace"),
            "template": prompt_format.turn_template,
            "dtype": model.precision,
            "method": "lrp" if relevant_heads else "attention",
            "scenes": scenes,
            "built_in_rows": len(built_in),
            "own_rows": len(own_rows),
        },
        held_out=held_out,
        retrieval_heads=names(np.argsort(-head_scores["copy"], kind="stable")[:_RANKED]),
        contextual_heads=names(np.argsort(-head_scores["claim"], kind="stable")[:_RANKED]),
        observed_heads=names(observed),
        thresholds=thresholds,
        probes=dict(judge.probes),
    )
    arrays = {f"mix.{view}": mix[observed] for view, mix in judge.mixes.items()}
    for view, scores in head_scores.items():
        arrays[f"score.{view}"] = np.full(len(model.heads), np.nan)
        arrays[f"score.{view}"][allowed] = scores
    profile = Profile(summary, {name: array.astype(np.float32) for name, array in arrays.items()})
    _with_dial(model, prompt_format, profile, progress).save(folder)
    return folder


def write_dial(model: Model, prompt_format: PromptFormat, out: Path | None, progress: Progress) -> Path:
    """Fit the dial alone, for the profile in `out` or, by default, the one that the model would use."""
    profile = find_profile(model, prompt_format, out)
    folder = out or user_folder(profile.summary.weights, prompt_format.digest())
    check_writable(folder)
    _with_dial(model, prompt_format, profile, progress).save(folder)
    return folder


def _with_dial(model: Model, prompt_format: PromptFormat, profile: Profile, progress: Progress) -> Profile:
    summary = profile.summary
    # The best retrieval heads are observed in any case, so steering records nothing more.
    heads = as_heads(summary.retrieval_heads[:HEADS_PER_VIEW])
    dial = fit_dial(model, prompt_format, heads, int(summary.calibration["scenes"]), progress)
    return replace(profile, summary=summary.model_copy(update={"dial": dial}))


def _fits(model: Model, prompt_format: PromptFormat, row: LabelledRow) -> bool:
    if model.window is None:
        return True
    prompt = replace(prompt_format, system=row.system).prompt(row.question, row.documents)
    return len(prompt.ids) + len(prompt_format.answer(prompt, row.answer).ids) <= model.window


def _part(row: LabelledRow) -> int:
    """Which held-out part a row is in. Built-in rows come in parts that share no text."""
    if row.part is not None:
        return row.part
    return hashlib.sha256(row.group.encode()).digest()[1] % PARTS
