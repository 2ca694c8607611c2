"""The figures for origin on short answers: verdicts, conflicts and citations."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headtrace.answering.pipeline import Pipeline
from headtrace.datasets.rows import LabelledRow
from headtrace.evaluation.outcomes import Outcome, outcome_of
from headtrace.evaluation.report import Figure, Report, figure_of, report_of
from headtrace.jobs.runner import Progress
from headtrace.judge.origin.features import OriginFeatures
from headtrace.stats import auc, balanced_accuracy, calibration_error
from headtrace.training.origin.closed_book import closed_book_answers
from headtrace.training.recording import record_origins


def evaluate_origins(pipeline: Pipeline, rows: Sequence[LabelledRow], progress: Progress) -> Report:
    """Every head is recorded, since one baseline reads them all."""
    backend, heads = pipeline.backend, pipeline.backend.model.heads
    own = list(map(heads.index, backend.heads))
    judge = pipeline.profile.judge(backend.model.name, pipeline.checkers)
    mixes = pipeline.profile.mixes_over(list(map(str, heads)))
    questions = list(dict.fromkeys(row.question for row in rows if row.dataset != "citation"))
    recalled, outcomes = closed_book_answers(backend, questions, progress), []
    recorded = record_origins(replace(backend, heads=heads), rows, progress, mixes)
    for row, (features, inputs) in zip(rows, recorded, strict=True):
        assert inputs is not None
        observed = OriginFeatures(features.sample, features.pooled.of_heads(own))
        found = judge.with_claims(observed, inputs)
        outcomes.append(outcome_of(row, features, found, recalled.get(row.question)))
    judged = [case for case in outcomes if case.row.dataset != "citation"]
    placed = [case for case in outcomes if case.stated and case.gold]
    sourced = [case for case in placed if case.row.dataset in ("citation", "own")]
    figures = [*_verdict_figures(judged), *_conflict_figures(judged), *_citation_figures(sourced)]
    cells: dict[str, Counter[str]] = {}
    for case in sorted(judged, key=lambda case: (not case.stated, case.known)):
        cell = f"{'stated' if case.stated else 'not stated'}, {'known' if case.known else 'not known'}"
        cells.setdefault(cell, Counter())[case.source or "no span"] += 1
    return report_of(pipeline, figures).model_copy(update={"cells": cells})


def _figure(
    name: str,
    metric: Callable[..., float],
    outcomes: Sequence[Outcome],
    by_method: Mapping[str, Any],
    labels: Sequence[bool] | None = None,
) -> Figure:
    return figure_of(name, [case.row.group for case in outcomes], by_method, metric, labels)


def _columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {method: [record[method] for record in records] for method in (records[0] if records else ())}


def _verdict_figures(outcomes: Sequence[Outcome]) -> Iterator[Figure]:
    def ranking(name: str, rows: Sequence[Outcome]) -> Figure:
        scores, stated = _columns([case.scores for case in rows]), [case.stated for case in rows]
        return _figure(name, auc, rows, scores, stated)

    if not outcomes:
        return
    stated, scores = [case.stated for case in outcomes], _columns([case.scores for case in outcomes])
    yield ranking("Read or not: AUC", outcomes)
    right = {method: _right_at_best_threshold(stated, values) for method, values in scores.items()}
    right["headtrace"] = [
        case.source in (("context", "both") if case.stated else ("memory",)) for case in outcomes
    ]
    yield _figure("Read or not: balanced accuracy", balanced_accuracy, outcomes, right, stated)
    yield ranking("Answer string in the documents: AUC", [case for case in outcomes if case.found_in])
    tasks = sorted({case.row.dataset for case in outcomes})
    for task in tasks if len(tasks) > 1 else ():
        yield ranking(f"Read or not, {task}: AUC", [case for case in outcomes if case.row.dataset == task])
    ours = {"headtrace": scores["headtrace"]}
    yield _figure("Calibration error", calibration_error, outcomes, ours, stated)
    read = [case for case in outcomes if case.stated and case.source in ("context", "both")]
    agrees = {"headtrace": [(case.source == "both") == case.known for case in read]}
    known = [bool(case.known) for case in read]
    yield _figure("Both or context: balanced accuracy", balanced_accuracy, read, agrees, known)


def _right_at_best_threshold(stated: Sequence[bool], scores: Sequence[float]) -> list[bool]:
    """A baseline gets the threshold that suits these very rows best, which flatters it."""
    labels, values = np.array(stated), np.array(scores)
    options = [(values >= threshold) == labels for threshold in np.unique(np.percentile(values, range(101)))]
    return max(options, key=lambda right: balanced_accuracy(labels, right)).tolist()


def _conflict_figures(outcomes: Sequence[Outcome]) -> Iterator[Figure]:
    unstated = [case for case in outcomes if not case.stated]
    opposed = [case for case in unstated if case.gold]
    found = {"headtrace": [case.found_gold_conflict for case in opposed]}
    yield _figure("Conflict found", np.mean, opposed, found)
    # A user's row with no evidence may still have a conflict that nobody marked.
    alone = [case for case in unstated if not case.gold and case.row.dataset != "own"]
    listed = {"headtrace": [bool(case.conflict) for case in alone]}
    yield _figure("Conflict listed where none is", np.mean, alone, listed)


def _citation_figures(outcomes: Sequence[Outcome]) -> Iterator[Figure]:
    several = [case for case in outcomes if case.found_in > 1]
    for name, rows in (("First citation is gold", outcomes), ("Answer string in several sentences", several)):
        yield _figure(name, np.mean, rows, _columns([case.cited_gold for case in rows]))
