"""Run the study's parts, and write its folder."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from headtrace.engine.heads import HeadsLike
from headtrace.studies.competition import (
    Trials,
    attribution,
    domain,
    factual_heads,
    lens,
    premise,
    steer,
    suppression,
)
from headtrace.studies.competition.sections import report_of
from headtrace.studies.competition.steering import Scale, Sweep
from headtrace.studies.report import Report, setting_of, write_report, write_results

PARTS = ("lens", "attribution", "suppression", "steer", "premise", "domain")


def run_study(
    trials: Trials,
    folder: Path,
    only: Sequence[str],
    heads: HeadsLike | int,
    alphas: Sequence[float],
    scale: Scale,
    words: Sequence[str],
) -> Report:
    """`heads` names the heads to steer, or says how many to find."""
    model = trials.model
    Sweep.of(trials, model.heads[0] if isinstance(heads, int) else heads, alphas, scale)  # fail early
    if {"suppression", "steer", "premise", "domain"} & set(only) and isinstance(heads, int):
        heads = factual_heads(trials, heads)
    named = None if isinstance(heads, int) else heads
    if "domain" in only and not any(row.fact.domain for row in trials.rows):
        logging.getLogger("headtrace").warning("No row has a domain. Name a --classifier to label them.")
    parts: dict[str, Callable[[], Any]] = {
        "lens": lambda: lens(trials),
        "attribution": lambda: attribution(trials),
        "suppression": lambda: suppression(trials, named, alphas, scale),
        "steer": lambda: steer(trials, named, alphas, scale),
        "premise": lambda: premise(trials, named, alphas, scale, words),
        "domain": lambda: domain(trials, named, alphas, scale),
    }
    rows = [(row.ids, row.answers) for row in trials.rows]
    setting = setting_of("competition", model, rows, **trials.summary())
    results = write_results(folder, setting, {name: parts[name]() for name in PARTS if name in only}, PARTS)
    return write_report(folder, report_of(results))
