"""`headtrace eval --task unsupported`: do `memory` spans find the unsupported words marked in RAGTruth?"""

from collections.abc import Sequence

import numpy as np

from headtrace.answering.grounding import remembered_share
from headtrace.answering.pipeline import Pipeline
from headtrace.datasets.rows import LabelledRow
from headtrace.evaluation.report import Report, figure_of, report_of
from headtrace.jobs.runner import Progress
from headtrace.judge.findings import Findings
from headtrace.stats import auc
from headtrace.text.words import find_words
from headtrace.training.recording import record_origins

# The last two are for answers only.
_METHODS = ("headtrace", "words the documents lack", "length", "the audit's share from memory")


def evaluate_unsupported(pipeline: Pipeline, rows: Sequence[LabelledRow], progress: Progress) -> Report:
    """A word scores 1 less its span's `p_context`, and an answer the sum over its words."""
    judge, words, answers = pipeline.profile.judge(pipeline.backend.model.name), [], []
    numbers = {row.group: number for number, row in enumerate(rows)}
    for row, (features, _) in zip(rows, record_origins(pipeline.backend, rows, progress), strict=True):
        table = _by_word(row, found := judge.origins(features))
        words.append(np.insert(table, 0, numbers[row.group], axis=1))
        scores = [*table[:, 1:3].sum(0), len(table), remembered_share(found.spans)]
        answers.append([numbers[row.group], row.has_fault, *scores])
    every, figures = np.concatenate(words), []
    tables = {
        "word in a span": every[every[:, -1] > 0, :-1],
        "word": every[:, :-1],
        "word, filling in between spans": np.concatenate(list(map(_filled_in, words)))[:, :-1],
        "answer": np.array(answers),
    }
    for unit, table in tables.items():
        groups, marked, *scores = table.T
        by_method = dict(zip(_METHODS, scores, strict=False))
        figures.append(figure_of(f"Unsupported, by {unit}: AUC", groups.tolist(), by_method, auc, marked > 0))
    return report_of(pipeline, figures)


def _by_word(row: LabelledRow, found: Findings) -> np.ndarray:
    """For each word: whether it is marked, our score, the baseline's, and whether it is in a span.

    The baseline gives 1 to a word that the documents lack. For both, a word outside all spans scores 0.
    """
    table, stems = [], {word.stem for document in row.documents for word in find_words(document.text)}
    for word in find_words(row.answer):
        span = next((span for span in found.spans if span.start <= word.start < span.end), None)
        is_marked = row.support_of(word.start, word.end) in ("contradicted", "unsupported")
        scores = [1 - span.p_context, word.stem not in stems, True] if span else [0, 0, False]
        table.append([is_marked, *scores])
    return np.array(table, dtype=float).reshape(-1, 4)


def _filled_in(table: np.ndarray) -> np.ndarray:
    """People mark whole clauses, but "the" and "of" are in no span. Give them their neighbours' scores."""
    filled, judged = table.copy(), np.flatnonzero(table[:, -1])
    for column in (2, 3) if len(judged) else ():
        filled[:, column] = np.interp(np.arange(len(table)), judged, table[judged, column])
    return filled
