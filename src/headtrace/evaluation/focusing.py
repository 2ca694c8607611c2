"""The figures of `headtrace eval --task focus` and `--task rerank`, each with a wrong-question control."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headtrace.answering.focus import stress_edits, stressed_by_logits
from headtrace.answering.pipeline import Pipeline
from headtrace.answering.ranking import SHORTLIST, Ranker
from headtrace.backends.engines import runner_for
from headtrace.backends.local.backend import LocalBackend, LocalSession
from headtrace.datasets.retrieval import Retrieval, fitting, has_answer, ndcg, wrong_questions
from headtrace.datasets.rows import in_split
from headtrace.encoders.cross_encoder import is_understood, titled
from headtrace.engine import Edit, Job
from headtrace.errors import InputError
from headtrace.evaluation.report import Figure, Report, change_of, figure_of, report_of, settings_of
from headtrace.evaluation.steering_baselines import replies, run_sessions
from headtrace.jobs.runner import Progress
from headtrace.request import Request
from headtrace.text.search import bm25_scores
from headtrace.text.stress import Focus, stressed_by_user

_NEW_TOKENS = 32
_ENCODER = "cross-encoder"
_Scores = dict[str, list[float]]  # by method: one for each passage
_log = logging.getLogger("headtrace")


def evaluate_rerank(pipeline: Pipeline, rows: Sequence[Retrieval], progress: Progress) -> Report:
    """How well `rerank` orders each row's passages."""
    rows = _fitting(pipeline, rows, 0)
    is_long = any(len(row.documents) > SHORTLIST for row in rows)
    scored = _each("Ranking", pipeline, rows, _shortlisted_scores if is_long else _scores, progress)
    return report_of(pipeline, _ranking_figures(rows, scored))


def _ranking_figures(rows: Sequence[Retrieval], scored: Sequence[_Scores]) -> list[Figure]:
    first, gains = defaultdict[str, list[bool]](list), defaultdict[str, list[float]](list)
    for row, methods in zip(rows, scored, strict=True):
        for method, scores in (methods | {"as given": [0] * len(row.grades)}).items():
            order = np.argsort(-np.array(scores), kind="stable").tolist()
            first[method].append(row.grades[order[0]] == max(row.grades))
            gains[method].append(ndcg(order, row.grades))
    groups = [row.question for row in rows]
    figures = [
        figure_of("The best passage is first", groups, first),
        change_of("Against the wrong question", first["headtrace"], first["wrong question"]),
        figure_of("nDCG@10", groups, gains),
        change_of("nDCG@10, less BM25's", gains["headtrace"], gains["BM25"]),
    ]
    if _ENCODER in first:
        figures += [
            change_of("First, against the cross-encoder", first["headtrace"], first[_ENCODER]),
            change_of("nDCG@10, less the cross-encoder's", gains["headtrace"], gains[_ENCODER]),
        ]
    return figures


def evaluate_focus(pipeline: Pipeline, rows: Sequence[Retrieval], progress: Progress) -> Report:
    """With the figures of reranking, which cost nothing more: focus can be no better than its choice."""
    if not all(row.answers for row in rows):
        raise InputError('Focus is measured on rows with "answers". For graded passages, use --task rerank.')
    if pipeline.profile.summary.chooser and any(in_split("dev", row.question) for row in rows):
        _log.warning("Focus may have been trained or tuned on these rows. Add --split test.")
    rows = _fitting(pipeline, rows, _NEW_TOKENS)
    found = _each("Answering", pipeline, rows, _answers, progress)
    right = defaultdict[str, list[bool]](list)
    for row, (said, _), alone in zip(rows, found, _gold_alone(pipeline, rows, progress), strict=True):
        for name, reply in (said | {"the gold passage alone": alone}).items():
            right[name].append(has_answer(reply, row.answers))
    figures = [figure_of("Right answers", [row.question for row in rows], right)]
    for name in right:
        if name != "no focus":
            label = "focus=True" if name == "headtrace" else name
            figures.append(change_of(f"Change with {label}", right[name], right["no focus"]))
    return report_of(pipeline, figures + _ranking_figures(rows, [scores for _, scores in found]))


def _fitting(pipeline: Pipeline, rows: Sequence[Retrieval], new_tokens: int) -> list[Retrieval]:
    def length(row: Retrieval) -> int:
        return len(pipeline.backend.prompt_format.prompt(row.question, row.documents).ids) + new_tokens

    return fitting(rows, length, pipeline.backend.model.window, len(rows))


def _each(
    stage: str, pipeline: Pipeline, rows: Sequence[Retrieval], work: Callable[..., Any], progress: Progress
) -> list[Any]:
    def alone(batch: list[tuple[Retrieval, Retrieval]]) -> list[Any]:
        ((row, control),) = batch
        request = Request(row.question, row.documents, max_new_tokens=_NEW_TOKENS, focus=True)
        return [work(LocalSession(backend, request), ranker, control.question, row.gold)]

    backend, ranker = LocalBackend.of(pipeline.backend, "This task"), _ranker_for(pipeline, rows)
    pairs = list(zip(rows, wrong_questions(rows), strict=True))
    settings = [work.__name__, settings_of(replace(pipeline, checkers=None)), bool(ranker.cross_encoder)]
    return list(runner_for(backend.model, progress).run(stage, alone, pairs, repr, settings))


def _ranker_for(pipeline: Pipeline, rows: Sequence[Retrieval]) -> Ranker:
    """Without the cross-encoder if that knows none of the rows' languages."""
    ranker, known = pipeline.ranker, [row for row in rows if is_understood(row.question, row.documents)]
    if not (known and ranker.cross_encoder):
        return Ranker(ranker.profile)
    if unknown := len(rows) - len(known):
        _log.warning(
            "The cross-encoder knows only English, so it keeps the given order in %d of the rows.", unknown
        )
    return ranker


def _scores(session: LocalSession, ranker: Ranker, wrong: str, _: int) -> _Scores:
    """Each method's, with the row's question and for some with the wrong one. The documents are read once."""
    own, suited = session.request, ranker.suited_to(session.request)
    readings = list(suited.readings(session, [own.question, wrong]))
    by_encoder = [suited.by_cross_encoder(question, own.documents) for question in (own.question, wrong)]
    ours = list(map(suited.blended, map(suited.by_sentences, readings), by_encoder))
    pairs: dict[str, Sequence[np.ndarray | None]] = {"headtrace": ours}
    if ranker.cross_encoder:
        pairs |= {"heads alone": [reading.logits() for reading in readings], _ENCODER: by_encoder}
    probed = {"relevance probe": readings[0].by_probe.tolist()} if ranker.profile.summary.chooser else {}
    return _with_controls(own, pairs) | probed


def _shortlisted_scores(session: LocalSession, ranker: Ranker, wrong: str, gold: int) -> _Scores:
    """Each question has a shortlist of its own. No heads read the rest, so they have no scores alone."""
    if not ranker.cross_encoder:
        return _scores(session, ranker, wrong, gold)
    own = session.request
    requests = [Request(question, own.documents) for question in (own.question, wrong)]
    ours = [ranker.logits(session.backend.session(request), SHORTLIST) for request in requests]
    by_encoder = [ranker.suited_to(it).by_cross_encoder(it.question, own.documents) for it in requests]
    return _with_controls(own, {"headtrace": ours, _ENCODER: by_encoder})


def _with_controls(request: Request, pairs: Mapping[str, Sequence[np.ndarray | None]]) -> _Scores:
    """`pairs` has each method's logits for the question and for the wrong one. BM25 joins them."""
    scores = {}
    for name, pair in pairs.items():
        control = "wrong question" if name == "headtrace" else f"{name} with a wrong question"
        for key, logits in zip((name, control), pair, strict=True):
            scores[key] = [0.0] * len(request.documents) if logits is None else logits.tolist()
    return scores | {"BM25": bm25_scores(request.question, list(map(titled, request.documents)))}


def _answers(session: LocalSession, ranker: Ranker, wrong: str, gold: int) -> tuple[dict[str, str], _Scores]:
    prompt, profile, documents = session.prompt, ranker.profile, session.request.documents
    scores = _scores(session, ranker, wrong, gold)

    def chosen_by(method: str) -> list[Edit]:
        return stress_edits(prompt, profile, stressed_by_logits(np.array(scores[method]), documents))

    def given(focus: Focus) -> list[Edit]:
        return stress_edits(prompt, profile, stressed_by_user(focus, documents))

    edits = {
        "headtrace": chosen_by("headtrace"),
        "no focus": [],
        "focus by a wrong question": chosen_by("wrong question"),
        "focus by BM25": given(scores["BM25"]),
        "focus on the gold passage": given([gold]),
    }
    if _ENCODER in scores:
        edits["focus by the cross-encoder"] = chosen_by(_ENCODER)
    distinct = [name for name in edits if edits[name] or name == "no focus"]
    jobs = [Job(prompt, edits=edits[name]) for name in distinct]
    said = dict(zip(distinct, replies([session], jobs, prefix=session.prefix), strict=True))
    return {name: said.get(name, said["no focus"]) for name in edits}, scores


def _gold_alone(pipeline: Pipeline, rows: Sequence[Retrieval], progress: Progress) -> list[str]:
    def answered(batch: list[LocalSession]) -> list[str]:
        return replies(batch, [Job(session.prompt) for session in batch])

    requests = [Request(row.question, (row.documents[row.gold],), max_new_tokens=_NEW_TOKENS) for row in rows]
    return run_sessions("Answering from the gold passage alone", pipeline, requests, answered, progress)
