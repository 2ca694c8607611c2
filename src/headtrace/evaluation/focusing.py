"""The figures of `headtrace eval --task focus` and `--task rerank`, each with a wrong-question control."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headtrace.answering.focus import direction_edits, stress_edits, stressed_by_heads
from headtrace.answering.pipeline import Pipeline
from headtrace.backends.engines import runner_for
from headtrace.backends.local.backend import LocalBackend
from headtrace.backends.local.session import LocalSession
from headtrace.datasets.retrieval import Retrieval, fitting, has_answer, ndcg, wrong_questions
from headtrace.datasets.rows import in_split
from headtrace.engine import Job
from headtrace.errors import InputError
from headtrace.evaluation.report import Figure, Report, change_of, figure_of, report_of, settings_of
from headtrace.evaluation.steering_baselines import replies, run_sessions
from headtrace.jobs.runner import Progress
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.profile import Profile
from headtrace.request import Request
from headtrace.text.search import bm25_scores
from headtrace.text.stress import Stressed

_NEW_TOKENS = 32


def evaluate_rerank(pipeline: Pipeline, rows: Sequence[Retrieval], progress: Progress) -> Report:
    """How well `rerank` orders each row's passages."""
    rows = _fitting(pipeline, rows, 0)
    scored = _each("Ranking", pipeline, rows, _relevances, progress)
    return report_of(pipeline, _ranking_figures(rows, scored))


def _ranking_figures(rows: Sequence[Retrieval], scored: Sequence[list[list[float]]]) -> list[Figure]:
    first, gains = defaultdict[str, list[bool]](list), defaultdict[str, list[float]](list)
    for row, (ours, control) in zip(rows, scored, strict=True):
        texts = [f"{passage.title or ''}\n{passage.text}" for passage in row.documents]
        bm25 = bm25_scores(row.question, texts)
        methods = {"headtrace": ours, "wrong question": control, "BM25": bm25, "as given": [0] * len(bm25)}
        for method, scores in methods.items():
            order = np.argsort(-np.array(scores), kind="stable").tolist()
            first[method].append(row.grades[order[0]] == max(row.grades))
            gains[method].append(ndcg(order, row.grades))
    groups = [row.question for row in rows]
    return [
        figure_of("The best passage is first", groups, first),
        change_of("Against the wrong question", first["headtrace"], first["wrong question"]),
        figure_of("nDCG@10", groups, gains),
        change_of("nDCG@10, less BM25's", gains["headtrace"], gains["BM25"]),
    ]


def evaluate_focus(pipeline: Pipeline, rows: Sequence[Retrieval], progress: Progress) -> Report:
    """With the figures of reranking, which cost nothing more: focus can be no better than its choice."""
    if not all(row.answers for row in rows):
        raise InputError('Focus is measured on rows with "answers". For graded passages, use --task rerank.')
    trained = pipeline.profile.summary.directions
    if trained and trained.alpha and any(in_split("dev", row.question) for row in rows):
        logging.getLogger("headtrace").warning(
            "The profile's directions may have been trained on these rows. Add --split test."
        )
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
        return [work(LocalSession(backend, request), pipeline.profile, control.question, row.gold)]

    backend = LocalBackend.of(pipeline.backend, "This task")
    runner = runner_for(backend.model, progress)
    pairs = list(zip(rows, wrong_questions(rows), strict=True))
    return list(runner.run(stage, alone, pairs, repr, [stage, settings_of(pipeline)]))


def _relevances(session: LocalSession, profile: Profile, wrong: str, _: int) -> list[list[float]]:
    """With the row's question and with the wrong one. The documents are read once."""
    samples = [session.sample(""), replace(session.sample(""), question=wrong)]
    pooled = map(pool_attention, samples, session.backend.observe(samples, session.prefix))
    scored = map(profile.origin_probes.relevance, map(OriginFeatures, samples, pooled))
    return [[round(own.get(at, 0.0), 4) for at in range(len(session.request.documents))] for own in scored]


def _answers(
    session: LocalSession, profile: Profile, wrong: str, gold: int
) -> tuple[dict[str, str], list[list[float]]]:
    prompt, scored = session.prompt, _relevances(session, profile, wrong, gold)
    own, control = (stressed_by_heads(scores, session.request.documents) for scores in scored)
    directions = direction_edits(prompt, profile)
    whole_gold = Stressed(gold, 0, len(session.request.documents[gold].text), 1)
    edits = {
        "headtrace": stress_edits(prompt, profile, own) + directions * bool(own),
        "no focus": [],
        "focus by a wrong question": stress_edits(prompt, profile, control) + directions * bool(control),
        "focus on the gold passage": stress_edits(prompt, profile, [whole_gold]),
    }
    if alone := direction_edits(prompt, profile, alone=True):
        edits['focus="directions"'] = alone
    jobs = [Job(prompt, edits=setting) for setting in edits.values()]
    return dict(zip(edits, replies([session], jobs, prefix=session.prefix), strict=True)), scored


def _gold_alone(pipeline: Pipeline, rows: Sequence[Retrieval], progress: Progress) -> list[str]:
    def answered(batch: list[LocalSession]) -> list[str]:
        return replies(batch, [Job(session.prompt) for session in batch])

    requests = [Request(row.question, (row.documents[row.gold],), max_new_tokens=_NEW_TOKENS) for row in rows]
    return run_sessions("Answering from the gold passage alone", pipeline, requests, answered, progress)
