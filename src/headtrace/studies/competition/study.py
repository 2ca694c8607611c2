"""Run the study's parts, and write its folder."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from headtrace.heads import HeadsLike, as_heads
from headtrace.studies.competition import (
    Trials,
    attribution,
    domain,
    factual_heads,
    familiarity,
    lens,
    premise,
    steer,
    suppression,
)
from headtrace.studies.competition.sections import report_of
from headtrace.studies.competition.steering import Scale, Sweep
from headtrace.studies.report import (
    Report,
    check_same_run,
    digest_of,
    setting_of,
    write_report,
    write_results,
)

PARTS = ("lens", "attribution", "suppression", "steer", "premise", "domain", "familiarity")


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
    rows = [(row.ids, row.answers) for row in trials.rows]
    setting = setting_of("competition", model, rows, **trials.summary())
    given = heads if isinstance(heads, int) else list(map(str, as_heads(heads)))
    sweep = {"heads": given, "alphas": alphas, "scale": scale}
    steered = {
        "suppression": sweep,
        "steer": sweep,
        "premise": sweep | {"words": words},
        "domain": sweep | {"domains": digest_of([row.fact.domain for row in trials.rows])},
    }
    options = {part: own for part, own in steered.items() if part in only}
    check_same_run(folder, setting, options)
    if options and isinstance(heads, int):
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
        "familiarity": lambda: familiarity(trials),
    }
    found = {name: parts[name]() for name in PARTS if name in only}
    return write_report(folder, report_of(write_results(folder, setting, found, PARTS, options)))
