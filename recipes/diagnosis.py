"""Fit judge/diagnosis.json, from rows with and without the passage that answers. A run resumes.

    python recipes/diagnosis.py DATA

It takes the development third of XQuAD and MTRAG, and questions of Natural Questions that no test uses.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from headtrace import Tracer
from headtrace.cli.console import progress_display
from headtrace.datasets.answerable import load_answerable_rows, refused
from headtrace.datasets.retrieval import load_retrievals
from headtrace.defaults import DEFAULT_MODEL
from headtrace.judge.diagnosis import WEIGHTS_FILE, Weights, candidates_of, overall, signs_of
from headtrace.judge.probe import fit_binary, fit_choice, stacked
from headtrace.text.documents import Place
from headtrace.text.search import bm25_scorer
from headtrace.text.sentences import split_sentences
from headtrace.training.recording import record_origins, rows_that_fit

_KEPT_FOR_TESTS, _PENALTY = 500, 3.0
_ARTICLES, _CONVERSATIONS, _QUESTIONS = 4, 120, 50  # MTRAG has one turn of each conversation


def natural_questions(path: Path, count: int):
    """The hardest neighbour of a passage is the same passage without the sentences that answer."""
    rows = load_retrievals([path])[_KEPT_FOR_TESTS:]
    passages = [row.documents[0] for row in rows]
    scores_for = bm25_scorer([f"{own.title} {own.text}" for own in passages], "en")
    for number, row in enumerate(rows[:count]):
        gold, answers, question = row.documents[0], row.answers, row.question.capitalize() + "?"
        near = (passages[at] for at in np.argsort(scores_for(question))[::-1][:6])
        others = [own for own in near if own.title != gold.title][:1]
        if (start := gold.text.find(answers[0])) < 0:
            continue
        if number % 2:
            yield refused(
                question, [*others, gold], "nq", question, [Place(1, start, start + len(answers[0]))]
            )
            continue
        sentences = (gold.text[low:high] for low, high in split_sentences(gold.text))
        rest = " ".join(own for own in sentences if not any(answer in own for answer in answers))
        yield refused(question, [*others, replace(gold, text=rest)], "nq", question, None)


def fitted(cases, relevance) -> Weights:
    signs = [signs_of(row.question, row.documents, found, relevance) for row, found in cases]
    labels, features = np.array([not row.has_fault for row, _ in cases]), stacked(list(map(overall, signs)))
    evenly = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    golds = [[row.is_evidence(own.document, own.start, own.end) for own, _ in found] for row, found in cases]
    options, right = zip(*((own, gold.index(True)) for own, gold in zip(signs, golds) if any(gold)))  # noqa: B905
    return Weights(
        answerable=fit_binary(features, labels, dict.fromkeys(features, 1), _PENALTY, evenly),
        sentence=fit_choice(options, right, dict.fromkeys(options[0], 0), _PENALTY),
    )


def recorded(pipeline, data: Path, limit: int | None):
    rows = load_answerable_rows([data / "xquad/xquad.en.json"], "dev", limit or _ARTICLES)[::2]
    rows += load_answerable_rows([data / "mtrag/reference.jsonl.gz"], "dev", limit or _CONVERSATIONS)
    rows += natural_questions(next(data.glob("lost-in-the-middle/nq*")), limit or _QUESTIONS)
    rows = rows_that_fit(pipeline.backend, rows)
    with progress_display() as progress:
        for row, (features, _) in zip(rows, record_origins(pipeline.backend, rows, progress), strict=True):
            yield row, candidates_of(features, pipeline.profile.origin_probes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--most", type=int, help="Groups of each set, for a trial.")
    parser.add_argument("--out", type=Path, default=WEIGHTS_FILE)
    given = parser.parse_args()
    own = Tracer.from_pretrained(given.model).pipeline
    every = list(recorded(own, given.data, given.most))
    weights = {
        "with cross-encoder": fitted(every, own.cross_encoder.logits),
        "heads alone": fitted(every, None),
    }
    given.out.write_bytes(TypeAdapter(dict[str, Weights]).dump_json(weights) + b"\n")
