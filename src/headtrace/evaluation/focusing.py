"""The figures of `headtrace eval --task focus` and `--task rerank`, each with a wrong-question control."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from headtrace.answering.focus import Stressed, direction_edits, stress_edits, stressed_by_heads
from headtrace.answering.turn import Turn
from headtrace.batch.grouping import like_lengths
from headtrace.engine import Job
from headtrace.errors import InputError
from headtrace.evaluation.report import Figure, Report, figure_of
from headtrace.evaluation.retrieved_rows import Retrieval, fitting, has_answer, ndcg, wrong_questions
from headtrace.evaluation.rivals import replies
from headtrace.evaluation.source import source_digest
from headtrace.evaluation.tasks import in_split
from headtrace.mapping.features import ReadingFeatures
from headtrace.mapping.profile import Profile
from headtrace.mapping.reader import Reader
from headtrace.mapping.recorded import Progress, work_store
from headtrace.mapping.scores import paired_change
from headtrace.text.exchange import Exchange
from headtrace.text.search import bm25_scores

_NEW_TOKENS, _BATCH_TOKENS = 32, 5120


def evaluate_rerank(
    reader: Reader, profile: Profile, rows: Sequence[Retrieval], progress: Progress
) -> Report:
    rows = _fitting(reader, rows, 0)
    scored = _each("Ranking", reader, profile, rows, _relevances, progress)
    return Report(model=reader.model.name, figures=_ranking_figures(rows, scored), cells={})


def _ranking_figures(rows: Sequence[Retrieval], scored: Sequence[list[list[float]]]) -> list[Figure]:
    scores: dict[str, Sequence[Sequence[float]]] = {
        "headtrace": [own for own, _ in scored],
        "wrong question": [control for _, control in scored],
        "BM25": [
            bm25_scores(row.question, [f"{one.title or ''}\n{one.text}" for one in row.documents])
            for row in rows
        ],
        "as given": [[0] * len(row.documents) for row in rows],
    }
    orders = {
        name: [np.argsort(np.negative(one), kind="stable") for one in own] for name, own in scores.items()
    }
    first = {
        name: [row.grades[order[0]] == max(row.grades) for row, order in zip(rows, own, strict=True)]
        for name, own in orders.items()
    }
    gains = {
        name: [ndcg(order.tolist(), row.grades) for row, order in zip(rows, own, strict=True)]
        for name, own in orders.items()
    }
    groups = [row.question for row in rows]
    return [
        figure_of("The best passage is first", groups, first),
        _change("Against the wrong question", first["headtrace"], first["wrong question"]),
        figure_of("nDCG@10", groups, gains),
        figure_of(
            "nDCG@10, less BM25's", groups, {"headtrace": np.subtract(gains["headtrace"], gains["BM25"])}
        ),
    ]


def evaluate_focus(reader: Reader, profile: Profile, rows: Sequence[Retrieval], progress: Progress) -> Report:
    """With the figures of reranking, which cost nothing more: focus can be no better than its choice."""
    if not all(row.answers for row in rows):
        raise InputError('Focus is measured on rows with "answers". For graded passages, use --task rerank.')
    if profile.summary.directions and any(in_split("dev", row.question) for row in rows):
        logging.getLogger("headtrace").warning(
            "The profile's directions may have been trained on these rows. Add --split test."
        )
    rows = _fitting(reader, rows, _NEW_TOKENS)
    found = _each("Answering", reader, profile, rows, _answers, progress)
    said, scored = [answers for answers, _ in found], [scores for _, scores in found]
    for own, reply in zip(said, _gold_alone(reader, profile, rows, progress), strict=True):
        own["the gold passage alone"] = reply
    right = {
        name: [has_answer(own[name], row.answers) for row, own in zip(rows, said, strict=True)]
        for name in said[0]
    }
    figures = [figure_of("Right answers", [row.question for row in rows], right)]
    for name in right:
        if name != "no focus":
            figures.append(
                _change(
                    f"Change with {'focus=True' if name == 'headtrace' else name}",
                    right[name],
                    right["no focus"],
                )
            )
    return Report(model=reader.model.name, figures=figures + _ranking_figures(rows, scored), cells={})


def _fitting(reader: Reader, rows: Sequence[Retrieval], new_tokens: int) -> list[Retrieval]:
    def length(row: Retrieval) -> int:
        return len(reader.prompt_format.prompt(row.question, row.documents).ids) + new_tokens

    return fitting(rows, length, reader.model.window, len(rows))


def _each(
    stage: str,
    reader: Reader,
    profile: Profile,
    rows: Sequence[Retrieval],
    work: Callable[..., Any],
    progress: Progress,
) -> list[Any]:
    store, done = work_store(reader.model), []
    for row, control in zip(rows, wrong_questions(rows), strict=True):
        turn = Turn(reader, profile, row.question, row.documents, _NEW_TOKENS)
        inputs = [
            stage,
            source_digest(),
            profile.summary.model_dump(),
            turn.prompt.ids,
            control.question,
            row.gold,
        ]
        done.append(store.get_json(inputs, partial(work, turn, control.question, row.gold)))
        progress(stage, len(done), len(rows))
    return done


def _relevances(turn: Turn, wrong: str, _: int) -> list[list[float]]:
    """With the row's question and with the wrong one. The documents are read once."""
    exchanges = [Exchange(question, turn.documents, "") for question in (turn.question, wrong)]
    readings = turn.reader.trace(exchanges, turn.documents_read)
    scored = (turn.profile.judge.relevance(ReadingFeatures(one)) for one in readings)
    return [[round(own.get(at, 0.0), 4) for at in range(len(turn.documents))] for own in scored]


def _answers(turn: Turn, wrong: str, gold: int) -> tuple[dict[str, str], list[list[float]]]:
    prompt, profile, scored = turn.prompt, turn.profile, _relevances(turn, wrong, gold)
    own, control = (stressed_by_heads(scores, turn.documents) for scores in scored)
    directions = direction_edits(prompt, profile)
    edits = {
        "headtrace": stress_edits(prompt, profile, own) + directions * bool(own),
        "no focus": [],
        "focus by a wrong question": stress_edits(prompt, profile, control) + directions * bool(control),
        "focus on the gold passage": stress_edits(
            prompt, profile, [Stressed(gold, 0, len(turn.documents[gold].text), 1)]
        ),
    }
    jobs = [Job(prompt, edits=one) for one in edits.values()]
    return dict(zip(edits, replies([turn], jobs, prefix=turn.documents_read), strict=True)), scored


def _gold_alone(reader: Reader, profile: Profile, rows: Sequence[Retrieval], progress: Progress) -> list[str]:
    turns = [Turn(reader, profile, row.question, (row.documents[row.gold],), _NEW_TOKENS) for row in rows]
    store, said = work_store(reader.model), dict[int, str]()
    for batch in like_lengths([turn.prompt.ids for turn in turns], _BATCH_TOKENS):
        inputs = ["gold alone", _NEW_TOKENS, [turns[at].prompt.ids for at in batch]]
        work = partial(replies, turns, [Job(turns[at].prompt) for at in batch])
        said |= zip(batch, store.get_json(inputs, work), strict=True)
        progress("Answering from the gold passage alone", len(said), len(rows))
    return [said[at] for at in range(len(rows))]


def _change(name: str, ours: Sequence[bool], base: Sequence[bool]) -> Figure:
    score = paired_change([int(one) - int(other) for one, other in zip(ours, base, strict=True)])
    return Figure(measure=name, rows=len(ours), methods={"headtrace": score} if score else {})
