"""Calibrate a model: record its heads on labelled rows, fit, and score on rows held out."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.engines import as_model, backend_for, fingerprint_of
from headtrace.backends.protocols import LanguageModel
from headtrace.datasets.built_in.rows import PARTS, built_in_rows
from headtrace.datasets.rows import LabelledRow
from headtrace.defaults import DEFAULT_SCENES
from headtrace.errors import InputError
from headtrace.heads import Head, as_heads
from headtrace.jobs.runner import Progress, no_progress
from headtrace.judge.origin.examples import Example, examples_of
from headtrace.judge.probe import Probe
from headtrace.profiles.profile import Profile, Summary
from headtrace.profiles.signature import signature_of
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.training.keeping import keep, writable_folder
from headtrace.training.origin.closed_book import closed_book_answers
from headtrace.training.origin.dial import fit_dial
from headtrace.training.origin.head_search import HEADS_PER_VIEW
from headtrace.training.origin.held_out import held_out_scores, held_out_verdicts
from headtrace.training.origin.probes import fit_origin_probes
from headtrace.training.origin.thresholds import fit_thresholds
from headtrace.training.recording import record_origins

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
    """Make the profile of a model held in memory, as `headtrace calibrate` does, and return its folder.

    Without `out`, later runs use it by themselves only if it is no worse than the profile in use. The figures
    of both are logged. Otherwise give the folder as `profile=`.
    """
    prompt_format, folder = PromptFormat(tokenizer, template=template), None if out is None else Path(out)
    writable_folder(loaded := as_model(model, tokenizer), prompt_format, folder)
    kept = keep(loaded, prompt_format, full_profile(loaded, prompt_format, scenes), folder, no_progress)
    for line in kept.account:
        logging.getLogger("headtrace").warning("%s", line)
    return kept.folder


def full_profile(
    model: LanguageModel,
    prompt_format: PromptFormat,
    scenes: int,
    own_rows: Sequence[LabelledRow] = (),
    progress: Progress = no_progress,
    relevant_heads: Callable[[], Collection[Head]] | None = None,
) -> Profile:
    """`relevant_heads` gives the only heads that the profile may read. By default it chooses among all."""
    among = sorted(relevant_heads()) if relevant_heads else model.heads
    backend = backend_for(model, prompt_format, tuple(among))
    examples, recalled, counts = _recorded(backend, scenes, own_rows, progress)
    made = {"method": "lrp" if relevant_heads else "attention", **counts}
    profile = fit_profile(backend, examples, recalled, made, progress)
    return with_dial(model, prompt_format, profile, scenes, progress)


def fit_profile(
    backend: Backend,
    examples: Sequence[Example],
    recalled: Mapping[str, str],
    made: Mapping[str, Any],
    progress: Progress = no_progress,
    priors: Mapping[str, Probe] | None = None,
) -> Profile:
    """From examples of the backend's heads: a profile that has no dial or claim probe yet."""
    model, prompt_format = backend.model, backend.prompt_format
    allowed = np.array([model.heads.index(head) for head in backend.heads])
    judged = held_out_verdicts(examples, recalled, progress, priors)
    probes, head_scores = fit_origin_probes(examples, recalled, priors=priors)
    observed = np.flatnonzero(sum(mix != 0 for mix in probes.mixes.values()))

    def names(indices: np.ndarray) -> list[str]:
        return [str(model.heads[index]) for index in allowed[indices]]

    summary = Summary(
        model=model.name,
        weights=fingerprint_of(model),
        prompt_format=prompt_format.digest(),
        calibration={
            "headtrace": version("headtrace"),
            "template": prompt_format.turn_template,
            "dtype": model.precision,
            **made,
        },
        held_out=held_out_scores(judged, recalled),
        retrieval_heads=names(np.argsort(-head_scores["copy"], kind="stable")[:_RANKED]),
        contextual_heads=names(np.argsort(-head_scores["claim"], kind="stable")[:_RANKED]),
        observed_heads=names(observed),
        thresholds=fit_thresholds(judged, recalled),
        probes=dict(probes.probes),
    )
    arrays = {f"mix.{view}": mix[observed] for view, mix in probes.mixes.items()}
    for view, scores in head_scores.items():
        arrays[f"score.{view}"] = np.full(len(model.heads), np.nan)
        arrays[f"score.{view}"][allowed] = scores
    profile = Profile(summary, {name: array.astype(np.float32) for name, array in arrays.items()})
    return _signed(profile, model)


def with_refitted_probes(
    model: LanguageModel, prompt_format: PromptFormat, profile: Profile, progress: Progress
) -> Profile:
    """Fit the origin probes and thresholds again. Its heads, dial and claim probe stay."""
    summary, backend = profile.summary, backend_for(model, prompt_format, model.heads)
    examples, recalled, counts = _recorded(backend, scenes_of(profile), (), progress)
    probes, _ = fit_origin_probes(examples, recalled, profile.mixes_over(list(map(str, model.heads))))
    judged = held_out_verdicts(examples, recalled, progress)
    refitted = {
        "calibration": {name: value for name, value in summary.calibration.items() if name != "size"}
        | counts,
        "held_out": held_out_scores(judged, recalled),
        "thresholds": fit_thresholds(judged, recalled),
        "probes": dict(probes.probes),
    }
    return _signed(replace(profile, summary=summary.model_copy(update=refitted)), model)


def with_dial(
    model: LanguageModel, prompt_format: PromptFormat, profile: Profile, scenes: int, progress: Progress
) -> Profile:
    """The profile with settings for `trust`, fitted on about as many facts as `scenes`."""
    summary = profile.summary
    # The best retrieval heads are observed in any case, so steering records nothing more.
    heads = as_heads(summary.retrieval_heads[:HEADS_PER_VIEW])
    dial = fit_dial(model, prompt_format, heads, scenes, progress)
    return replace(profile, summary=summary.model_copy(update={"dial": dial}))


def _signed(profile: Profile, model: LanguageModel) -> Profile:
    signature = signature_of(model, as_heads(profile.summary.observed_heads))
    return replace(profile, arrays=profile.arrays | {"signature": signature.astype(np.float16)})


def scenes_of(profile: Profile) -> int:
    """How many a part of this profile is fitted on again."""
    return DEFAULT_SCENES if profile.summary.is_quick else int(profile.summary.calibration["scenes"])


def _recorded(
    backend: Backend, scenes: int, own_rows: Sequence[LabelledRow], progress: Progress
) -> tuple[list[Example], dict[str, str], dict[str, int]]:
    """The examples, the model's own answers to their commonest questions, and the counts of their rows."""
    if scenes < MIN_SCENES:
        raise InputError(
            f"{scenes} scenes are too few to fit and to hold some out. Give {MIN_SCENES} or more."
        )
    rows = built_in_rows(scenes)
    built_in = [
        row for row in rows if backend.in_chat(row.system).fits(row.question, row.documents, row.answer)
    ]
    if len({row.documents for row in built_in}) < MIN_SCENES * 0.75:
        raise InputError(
            f"Too few scenes fit a window of {backend.model.window} tokens. Give more, or use another model."
        )
    # The user's rows go first: one that is too long should stop the run now, not at its end.
    rows = [*own_rows, *built_in]
    examples = examples_of(rows, [features for features, _ in record_origins(backend, rows, progress)])
    asked = Counter(row.question for row in built_in if row.dataset != "small talk")
    recalled = closed_book_answers(backend, [question for question, _ in asked.most_common(scenes)], progress)
    return examples, recalled, {"scenes": scenes, "built_in_rows": len(built_in), "own_rows": len(own_rows)}
