"""`headtrace eval --task diagnosis`: `p_answerable`, the diagnosis of a refusal, and `missed`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from headtrace.answering.pipeline import Pipeline
from headtrace.datasets.rows import LabelledRow
from headtrace.evaluation.report import Figure, Report, figure_of, report_of
from headtrace.jobs.runner import Progress
from headtrace.judge.diagnosis import Diagnosed, candidates_of, diagnosed
from headtrace.stats import auc, calibration_error
from headtrace.text.search import bm25_scores
from headtrace.training.recording import record_origins, rows_that_fit


def evaluate_diagnosis(pipeline: Pipeline, rows: Sequence[LabelledRow], progress: Progress) -> Report:
    """Each set apart, beside the heads alone and the cross-encoder alone."""
    rows, encoder, by_set = rows_that_fit(pipeline.backend, rows), pipeline.cross_encoder, defaultdict(list)
    methods = ({"headtrace": encoder.if_understood} if encoder else {}) | {"heads alone": None}
    for row, (features, _) in zip(rows, record_origins(pipeline.backend, rows, progress), strict=True):
        found = candidates_of(features, pipeline.profile.origin_probes)
        said = {name: diagnosed(row.question, row.documents, found, [], own) for name, own in methods.items()}
        by_set[row.dataset].append((row, said))
    figures = [
        figure.model_copy(update={"measure": f"{name}: {figure.measure}"})
        for name, outcomes in by_set.items()
        for figure in _figures(pipeline, *zip(*outcomes, strict=True))
    ]
    return report_of(pipeline, figures)


def _figures(
    pipeline: Pipeline, rows: Sequence[LabelledRow], said: Sequence[dict[str, Diagnosed]]
) -> Iterator[Figure]:
    groups, labels = [row.group for row in rows], np.array([not row.has_fault for row in rows])
    chances = {name: [own[name].p_answerable for own in said] for name in said[0]}
    baselines = {}
    if encoder := pipeline.cross_encoder:
        baselines["cross-encoder alone"] = [encoder.logits(row.question, row.documents).max() for row in rows]
    yield figure_of("p_answerable, AUC", groups, chances | baselines, auc, labels)
    yield figure_of("p_answerable, calibration error", groups, chances, calibration_error, labels)
    blames = {name: np.array([own[name].diagnosis == "generation" for own in said]) for name in said[0]}
    yield figure_of(
        "right diagnosis of a refusal", groups, {name: own == labels for name, own in blames.items()}
    )
    placed = [(row, own) for row, own in zip(rows, said, strict=True) if row.evidence]
    is_gold = {name: [_is_first(row, own[name]) for row, own in placed] for name in said[0]}
    is_gold["BM25"] = [_is_best_by_words(row) for row, _ in placed]
    yield figure_of("the first of missed is gold", [row.group for row, _ in placed], is_gold)


def _is_first(row: LabelledRow, said: Diagnosed) -> bool:
    return any(row.is_evidence(own.document, own.start, own.end) for own in said.missed[:1])


def _is_best_by_words(row: LabelledRow) -> bool:
    sentences = row.sample().sentences
    texts = [row.documents[own.document].text[own.start : own.end] for own in sentences]
    best = sentences[int(np.argmax(bm25_scores(row.question, texts)))]
    return row.is_evidence(best.document, best.start, best.end)
