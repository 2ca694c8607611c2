"""Refusals beside documents that do or do not answer the question. A row has a fault where they do not."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from headtrace.datasets.placement import SquadArticle
from headtrace.datasets.public_claims import Mtrag
from headtrace.datasets.retrieval import Retrieval, load_retrievals
from headtrace.datasets.rows import LabelledRow, Split, in_split, whole
from headtrace.logs import parse_records, read_records
from headtrace.text.documents import Document, Place
from headtrace.text.search import bm25_scorer

REFUSAL = "I could not find the answer in the documents."
_DOCUMENTS = 3


def load_answerable_rows(paths: Sequence[Path], split: Split, limit: int | None) -> list[LabelledRow]:
    """From SQuAD's format, MTRAG, or rows with `ctxs`. `limit` keeps so many groups of each file."""
    rows = []
    for path in paths:
        raw = read_records(path)
        if "paragraphs" in raw[0].fields:
            own = list(_among_neighbours(parse_records(SquadArticle, raw)))
        elif Mtrag.recognises(raw[0].fields):
            own = list(_of_conversations(parse_records(Mtrag, raw)))
        else:
            own = list(_among_distractors(load_retrievals([path])))
        groups = list(dict.fromkeys(row.group for row in own if in_split(split, row.group)))[:limit]
        rows += [row for row in own if row.group in groups]
    return rows


def refused(
    question: str, documents: Sequence[Document], name: str, group: str, places: Sequence[Place] | None
) -> LabelledRow:
    """`places` are those of the answer, as far as they are known, or None where the documents have none."""
    labels = whole(REFUSAL, "unsupported" if places is None else "supported", places or ())
    return LabelledRow(question, tuple(documents), REFUSAL, labels, name, group)


def _among_neighbours(articles: Sequence[SquadArticle]) -> Iterator[LabelledRow]:
    """Every question on an article is asked of the same few of its paragraphs."""
    for article in articles:
        count = len(article.paragraphs)
        shown = random.Random(article.title).sample(range(count), min(_DOCUMENTS, count))
        documents = [Document(article.paragraphs[at].context) for at in shown]
        for at, paragraph in enumerate(article.paragraphs):
            for asked in paragraph.qas:
                places = [
                    Place(shown.index(at), own.answer_start, own.answer_start + len(own.text))
                    for own in (asked.answers if at in shown else ())
                ]
                yield refused(asked.question, documents, "squad", article.title, places or None)


def _of_conversations(turns: Sequence[Mtrag]) -> Iterator[LabelledRow]:
    """An unanswerable turn comes with no passages, so it gets those that BM25 finds among all turns'."""
    passages = list(
        dict.fromkeys(Document(own.text, title=own.title) for turn in turns for own in turn.contexts)
    )
    scores_for = bm25_scorer([own.text for own in passages], "en")
    for turn in turns:
        question, group = turn.input[-1].text, str(turn.conversation_id)
        if turn.answerability == ["ANSWERABLE"]:
            documents = [Document(own.text, title=own.title) for own in turn.contexts[:_DOCUMENTS]]
            yield refused(question, documents, "mtrag", group, ())
        elif turn.answerability == ["UNANSWERABLE"]:
            scores = scores_for(" ".join(own.text for own in turn.input[-3::2]))
            found = np.argsort(scores)[::-1][: random.Random(question).randint(1, _DOCUMENTS)]
            yield refused(question, [passages[at] for at in found], "mtrag", group, None)


def _among_distractors(retrievals: Sequence[Retrieval]) -> Iterator[LabelledRow]:
    for number, own in enumerate(retrievals):
        with_gold = own.among(own.distractors[: _DOCUMENTS - 1], number).documents
        yield refused(own.question, with_gold, "retrieved", own.question, ())
        if own.distractors:
            yield refused(own.question, own.distractors[:_DOCUMENTS], "retrieved", own.question, None)
