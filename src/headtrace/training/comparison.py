"""Compare a new profile with the one in use, on the same rows, on which neither was fitted."""

from collections.abc import Iterator
from typing import NamedTuple

from headtrace.backends.backend import Backend
from headtrace.datasets.built_in.rows import built_in_rows
from headtrace.datasets.rows import LabelledRow
from headtrace.jobs.runner import Progress
from headtrace.judge.origin.examples import examples_of
from headtrace.profiles.folders import Standing, standing_of
from headtrace.profiles.profile import Profile, Summary
from headtrace.stats import Score, auc, measure
from headtrace.training.recording import record_origins

_SCENES, _SEED = 24, 1  # calibration draws its scenes with seed 0


class Comparison(NamedTuple):
    """The new profile is no worse where there is no shortfall."""

    figures: list[str]
    shortfalls: list[str]


def compare(backend: Backend, new: Profile, in_use: Profile, progress: Progress) -> Comparison:
    """The rows are other scenes than calibration's, though made of the same articles."""
    rows = [row for row in built_in_rows(_SCENES, _SEED) if row.dataset != "small talk"]
    rows = [row for row in rows if backend.in_chat(row.system).fits(row.question, row.documents, row.answer)]
    scores = [_scores(own.applied_to(backend), own, rows, progress) for own in (new, in_use)]
    figures, shortfalls = [], list(_losses(new.summary, in_use.summary))
    for name, ours, theirs in zip(("Read or not", "Faulty answers"), *scores, strict=True):
        if ours is None or theirs is None:
            shortfalls.append(f"too few rows fit the window to measure '{name}'")
            continue
        figures.append(f"{name}, AUC on {ours.rows} held-out rows: new {ours}, in use {theirs}")
        if round(ours.value, 3) < round(theirs.value, 3):
            shortfalls.append(f"it scores lower on '{name}'")
    return Comparison(figures, shortfalls)


def _losses(new: Summary, in_use: Summary) -> Iterator[str]:
    """What a few short rows cannot show, and what luck on them must not outweigh."""
    if (standing := standing_of(new)) < standing_of(in_use):
        yield "it is a quick one" if standing == Standing.QUICK else "it is a trial, or weak"
    ours, theirs = (sum(own.claims.rows.values()) if own.claims else 0 for own in (new, in_use))
    if ours < theirs:
        yield f"its claim check has learned from {ours} answers, against {theirs}"
    if int(new.calibration.get("own_rows", 0)) < int(in_use.calibration.get("own_rows", 0)):
        yield "it has fewer of your own rows"
    if in_use.chooser and not new.chooser:
        yield "it has no passage chooser"


def _scores(
    backend: Backend, profile: Profile, rows: list[LabelledRow], progress: Progress
) -> tuple[Score | None, Score | None]:
    """Of origins and of claims. The entailment model is the same for both profiles, so it is left out."""
    recorded = list(record_origins(backend, rows, progress, profile.origin_probes.mixes))
    tested = [own for own in examples_of(rows, [features for features, _ in recorded]) if own.is_main]
    read = [profile.origin_probes.phrase(own.features, own.phrase).read for own in tested]
    risks = [profile.claim_judge.judge(own.sample, inputs, None).risk for own, inputs in recorded if inputs]
    return (
        measure(auc, [own.row.group for own in tested], [own.stated for own in tested], read),
        measure(auc, [row.group for row in rows], [row.has_fault for row in rows], risks),
    )
