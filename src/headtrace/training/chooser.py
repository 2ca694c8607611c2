"""Train the passage chooser on questions whose answering sentence is known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

from headtrace.backends.backend import Backend
from headtrace.backends.engines import runner_for
from headtrace.datasets.retrieval import Retrieval, has_answer
from headtrace.errors import InputError
from headtrace.jobs.batching import neighbours
from headtrace.jobs.runner import Arrays, Progress
from headtrace.judge.chooser import Chooser, sentence_attention
from headtrace.text.sample import Sample, sentences_of

_MOST_HEADS = 160  # their attention is held while documents are ranked
_PENALTY_OF_ALL, _PENALTY_OF_KEPT = 1000.0, 600.0  # on features of unit variance
_SHARPENING = 1.3  # so strong a penalty leaves the probabilities too even
_MOST_TOGETHER = 8  # questions on the same documents


def train_chooser(backend: Backend, rows: Sequence[Retrieval], progress: Progress) -> Chooser:
    """Watch every head on the rows. Neighbours that share their documents have them read once."""
    if not (rows := [row for row in rows if answering_sentences(row).any()]):
        raise InputError("No row has an answer within one sentence of its gold passage. Give rows that do.")
    backend = replace(backend, heads=backend.model.heads, probed_layers=())
    batches = neighbours([row.documents for row in rows], _MOST_TOGETHER)
    runner, settings = runner_for(backend.model, progress), backend.prompt_format.digest()
    recorded = runner.run("Reading questions", partial(_attention, backend), rows, repr, settings, batches)
    views = [arrays["views"] for arrays in recorded]
    return fit_chooser(list(map(str, backend.heads)), views, list(map(answering_sentences, rows)))


def answering_sentences(row: Retrieval) -> np.ndarray:
    """[sentences]: whether each is in a relevant passage, and has an answer."""
    sentences = sentences_of(row.documents)
    texts = [(own.document, row.documents[own.document].text[own.start : own.end]) for own in sentences]
    return np.array([row.grades[at] > 0 and has_answer(text, row.answers) for at, text in texts], bool)


def fit_chooser(heads: Sequence[str], views: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> Chooser:
    """Fit on all heads, and again on those that got the most weight."""
    weights, scale = _fitted(views, right, _PENALTY_OF_ALL)
    kept = np.sort(np.argsort(-((weights * scale) ** 2).sum(0))[:_MOST_HEADS])
    weights, _ = _fitted([own[:, kept] for own in views], right, _PENALTY_OF_KEPT)
    question, ending = (_SHARPENING * weights).round(5).tolist()
    return Chooser(heads=[heads[at] for at in kept], weights=(question, ending), rows=len(views))


def _attention(backend: Backend, rows: list[Retrieval]) -> Iterator[Arrays]:
    samples = [Sample(row.question, row.documents, "") for row in rows]
    for sample, observation in zip(samples, backend.observe(samples), strict=True):
        yield {"views": sentence_attention(sample, observation)}


def _fitted(
    views: Sequence[np.ndarray], right: Sequence[np.ndarray], penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Weights that put the softmax on any of each row's right sentences, and the features' spread."""
    centred = np.concatenate([own - own.mean(-1, keepdims=True) for own in views], -1)
    scale = centred.std(-1) + 0.01
    x, is_right = (centred / scale[..., None]).reshape(scale.size, -1), np.concatenate(right)
    sizes = [len(own) for own in right]
    starts = np.cumsum([0, *sizes[:-1]])

    def softmax(logits: np.ndarray) -> tuple[float, np.ndarray]:
        totals = np.logaddexp.reduceat(logits, starts)
        return totals.sum(), np.exp(logits - np.repeat(totals, sizes))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (weights.astype(x.dtype) @ x).astype(float)
        (of_all, chances), (of_right, wanted) = softmax(logits), softmax(np.where(is_right, logits, -np.inf))
        gradient = x @ (chances - wanted).astype(x.dtype)
        return of_all - of_right + penalty * weights @ weights / 2, gradient + penalty * weights

    return minimize(loss, np.zeros(len(x)), jac=True, method="L-BFGS-B").x.reshape(scale.shape) / scale, scale
