"""`headtrace eval` on labelled claims: the claim check beside each of its parts alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from headtrace.answering.pipeline import Pipeline
from headtrace.datasets.rows import LabelledRow
from headtrace.evaluation.report import Figure, Report, figure_of, report_of
from headtrace.jobs.runner import Progress
from headtrace.judge.support.review import DOUBTFUL
from headtrace.judge.support.verdicts import Assessment, Verdicts
from headtrace.judge.support.weights import TUNED, UNCHECKED, combiner_for
from headtrace.results import Claim
from headtrace.stats import auc, calibration_error, f1
from headtrace.text.search import bm25_scores
from headtrace.training.recording import record_claims, rows_that_fit
from headtrace.training.support.thresholds import trade_off

_FAULTS = ("contradicted", "unsupported")
_OURS, _BASELINES = "headtrace", (UNCHECKED, "words alone", "heads alone", "checker alone")


@dataclass(frozen=True)
class _Outcome:
    row: LabelledRow
    verdicts: dict[str, Verdicts]  # by method, ours first
    cites_gold: dict[str, bool]  # by method; empty unless the row is faithful and names its evidence


def evaluate_claims(
    pipeline: Pipeline, rows: Sequence[LabelledRow], progress: Progress, false_alarms: float | None = None
) -> Report:
    """Figures for each data set apart, since pooling would reward telling the sets apart. A run resumes."""
    judge, checkers, by_set = pipeline.profile.claim_judge, pipeline.checkers, defaultdict(list)
    for row, assessment, ours in judged_rows(pipeline, rows, progress):
        verdicts = {_OURS if checkers else UNCHECKED: ours}
        # Only our own conflicts are worth a further call of the checker.
        unchecked, is_tuned = replace(assessment, checker=None), combiner_for(assessment.checker) == TUNED
        for method in _BASELINES if is_tuned else _BASELINES[:-1] if checkers else _BASELINES[1:-1]:
            verdicts[method] = unchecked.decided(judge.combiners[method], checks_literals=method == UNCHECKED)
        by_set[row.dataset].append(_Outcome(row, verdicts, _cites_gold(row, assessment, verdicts)))
    figures = [
        figure.model_copy(update={"measure": f"{name}: {figure.measure}"})
        for name, outcomes in by_set.items()
        for kind in (_answer_figures, _claim_figures, _doubt_figures, _citation_figures)
        for figure in kind(outcomes)
    ]
    report = report_of(pipeline, figures)
    if false_alarms is not None:
        report.trade_off = trade_off(_labelled_claims(chain(*by_set.values())), false_alarms)
    return report


def judged_rows(
    pipeline: Pipeline, rows: Sequence[LabelledRow], progress: Progress
) -> Iterator[tuple[LabelledRow, Assessment, Verdicts]]:
    """Each row that fits the model's window, with the verdicts that `trace` would give."""
    judge, probes = pipeline.profile.claim_judge, pipeline.profile.origin_probes
    for row, inputs in record_claims(
        pipeline.backend, rows_that_fit(pipeline.backend, rows), progress, probes
    ):
        assessment = judge.assess(row.sample(), inputs, pipeline.checkers)
        combiner = judge.combiners[combiner_for(assessment.checker)]
        yield row, assessment, assessment.decided(combiner, True, pipeline.flag_below)


def _labelled_claims(outcomes: Iterable[_Outcome]) -> Iterator[tuple[LabelledRow, bool, float]]:
    for outcome in outcomes:
        for claim in next(iter(outcome.verdicts.values())).claims:
            if support := outcome.row.support_of(claim.start, claim.end):
                yield outcome.row, support in _FAULTS, claim.p_supported or 0


def _marked_claim(row: LabelledRow, verdicts: Verdicts) -> Claim | None:
    """The claim that holds most of the row's first label."""
    start, end, *_ = row.labels[0]
    return max(verdicts.claims, key=lambda claim: min(claim.end, end) - max(claim.start, start), default=None)


def _cites_gold(row: LabelledRow, assessment: Assessment, verdicts: dict[str, Verdicts]) -> dict[str, bool]:
    if row.has_fault or not row.evidence or not assessment.cases:
        return {}
    claim = _marked_claim(row, next(iter(verdicts.values())))
    cases = {statement.start: case for statement, (case, _) in assessment.cases.items()}
    assert claim is not None
    index, case = next(iter(cases.values())).view.index, cases.get(claim.start)

    def is_gold(scores: Any) -> bool:
        best = int(np.argmax(scores))
        owner, found = index.owners[best], index.passages[best]
        return row.is_evidence(owner, found.start, found.end)

    texts = [passage.text for passage in index.passages]
    return {
        _OURS: any(row.is_evidence(own.document, own.start, own.end) for own in claim.citations[:1]),
        "whatever the verdict": case is not None and is_gold(case.located.chances),
        "heads alone": case is not None and is_gold(case.view.features["after"]),
        "BM25": is_gold(bm25_scores(f"{row.question} {claim.text}", texts)),
        "BM25 without the question": is_gold(bm25_scores(claim.text, texts)),
    }


def _figure(
    name: str,
    outcomes: Sequence[_Outcome],
    value: Callable[[LabelledRow, Verdicts], Any],
    metric: Callable[..., float] = np.mean,
    labels: Sequence[bool] | None = None,
) -> Figure:
    methods = outcomes[0].verdicts if outcomes else ()
    values = {method: [value(out.row, out.verdicts[method]) for out in outcomes] for method in methods}
    return figure_of(name, [outcome.row.group for outcome in outcomes], values, metric, labels)


def _is_flagged(_: LabelledRow, verdicts: Verdicts) -> bool:
    return any(claim.is_flagged for claim in verdicts.claims)


def _answer_figures(outcomes: Sequence[_Outcome]) -> Iterator[Figure]:
    outcomes = [outcome for outcome in outcomes if outcome.row.is_complete]
    labels = [outcome.row.has_fault for outcome in outcomes]
    faithful = [outcome for outcome in outcomes if not outcome.row.has_fault]
    if any(labels):
        yield _figure("answer AUC", outcomes, lambda _, verdicts: verdicts.risk, auc, labels)
        yield _figure("answer F1", outcomes, _is_flagged, f1, labels)
        yield _figure("span F1, by characters", outcomes, _character_counts, _pooled_f1)
        yield _figure(
            "flagged exactly when faulty", outcomes, lambda *at: _is_flagged(*at) == at[0].has_fault
        )
        yield _figure(
            "calibration error of risk", outcomes, lambda _, said: said.risk, calibration_error, labels
        )
    yield _figure("faithful answers with a warning", faithful, _is_flagged)
    yield _figure(
        "faulty answers with a fault flagged", [own for own in outcomes if own.row.has_fault], _is_caught
    )


def _is_caught(row: LabelledRow, verdicts: Verdicts) -> bool:
    return any(own.is_flagged and row.support_of(own.start, own.end) in _FAULTS for own in verdicts.claims)


def _character_counts(row: LabelledRow, verdicts: Verdicts) -> tuple[int, int]:
    """Twice the characters that are both marked and found, and the sum of the two counts."""
    marked = {at for label in row.labels if label.is_fault for at in range(label.start, label.end)}
    found = {
        at for claim in verdicts.claims for fault in claim.faults for at in range(fault.start, fault.end)
    }
    return 2 * len(marked & found), len(marked) + len(found)


def _pooled_f1(counts: np.ndarray) -> float:
    shared, total = counts.sum(0)
    return shared / total if total else np.nan


def _claim_figures(outcomes: Sequence[_Outcome]) -> Iterator[Figure]:
    groups, labels, faults = [], [], defaultdict(list)
    for outcome in outcomes:
        for claims in zip(*(verdicts.claims for verdicts in outcome.verdicts.values()), strict=True):
            if support := outcome.row.support_of(claims[0].start, claims[0].end):
                groups.append(outcome.row.group)
                labels.append(support in _FAULTS)
                for method, claim in zip(outcome.verdicts, claims, strict=True):
                    faults[method].append(1 - (claim.p_supported or 0))
    yield figure_of("sentence AUC", groups, faults, auc, labels)
    single = [outcome for outcome in outcomes if len(outcome.row.labels) == 1]
    if len(single) == len(outcomes):
        yield _figure("right verdict on the marked claim", single, _has_right_verdict)


def _doubt_figures(outcomes: Sequence[_Outcome]) -> Iterator[Figure]:
    """The ways past a gate, and what a reviewer would cost and could still find."""
    labelled = [
        (outcome.row.group, support, claim)
        for outcome in outcomes
        for claim in next(iter(outcome.verdicts.values())).claims
        if (support := outcome.row.support_of(claim.start, claim.end))
    ]
    method = next(iter(outcomes[0].verdicts))

    def figure(
        name: str, among: Sequence[str], value: Callable[[Claim], Any], metric: Any = np.mean
    ) -> Figure:
        chosen = [(group, value(claim)) for group, support, claim in labelled if support in among]
        return figure_of(name, [group for group, _ in chosen], {method: [own for _, own in chosen]}, metric)

    def is_sent(claim: Claim) -> bool:
        return DOUBTFUL[0] <= 1 - (claim.p_supported or 0) <= DOUBTFUL[1]

    yield figure("faulty claims taken for no claim", _FAULTS, lambda own: own.support == "no_claim")
    yield figure("median p_supported of contradictions", _FAULTS[:1], lambda own: own.p_supported, np.median)
    yield figure("claims that a reviewer would get", (*_FAULTS, "supported"), is_sent)
    yield figure("faulty claims flagged or reviewed", _FAULTS, lambda own: own.is_flagged or is_sent(own))


def _has_right_verdict(row: LabelledRow, verdicts: Verdicts) -> bool:
    """`contradicted` is right for `unsupported` too, since most sets do not tell the two apart."""
    claim, wanted = _marked_claim(row, verdicts), row.labels[0].support
    return claim is not None and (claim.support == wanted or (wanted == "unsupported" and claim.is_flagged))


def _citation_figures(outcomes: Sequence[_Outcome]) -> Iterator[Figure]:
    if cited := [outcome for outcome in outcomes if outcome.cites_gold]:
        values = {method: [outcome.cites_gold[method] for outcome in cited] for method in cited[0].cites_gold}
        yield figure_of("first citation is gold", [outcome.row.group for outcome in cited], values)
