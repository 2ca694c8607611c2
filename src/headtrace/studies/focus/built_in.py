"""Model-written rows, for a study without data."""

import random
import uuid
from dataclasses import replace
from functools import cache
from itertools import starmap

from headtrace.datasets.built_in.corpus import MARK, Article, load_corpus
from headtrace.datasets.retrieval import Retrieval
from headtrace.studies.focus.long_rows import (
    CATEGORIES,
    Category,
    LongRow,
    long_qa_row,
    long_rows,
    passages_row,
)
from headtrace.text.documents import Document
from headtrace.text.sentences import split_sentences


def _articles() -> list[Article]:
    return [article for article in load_corpus().article if article.language == "en"]


@cache
def built_in_questions() -> list[Retrieval]:
    """Passages are two sentences. The article's other paragraphs give the first distractors."""
    rng, rows, articles = random.Random(0), [], _articles()

    split = cache(split_sentences)

    def snippet(article: Article, paragraph: str, key: str = "") -> Document:
        text, mark = MARK.sub(r"\2", paragraph), paragraph.find(f"[[{key}|")
        sentences = split(text)
        place = len(MARK.sub(r"\2", paragraph[:mark])) if key else rng.randrange(len(text))
        at = max(0, sum(end <= place for _, end in sentences) - 1)
        end = sentences[min(at + 1, len(sentences) - 1)][1]
        return Document(text[sentences[at][0] : end], title=article.title)

    for article in articles:
        for question in article.questions:
            paragraph = next(text for text in article.paragraphs if f"[[{question.key}|" in text)
            answer = dict(MARK.findall(paragraph))[question.key]
            others = [(article, other) for other in article.paragraphs if other != paragraph]
            strangers = [other for other in rng.sample(articles, 20) if other is not article]
            others += [(other, rng.choice(other.paragraphs)) for other in strangers]
            distractors = [passage for passage in starmap(snippet, others) if answer not in passage.text][:19]
            documents = (snippet(article, paragraph, question.key), *distractors)
            rows.append(Retrieval(question.ask, (answer,), documents, (1, *[0] * len(distractors))))
    return rng.sample(rows, len(rows))


@cache
def built_in_tasks() -> dict[str, tuple[Category, list[LongRow]]]:
    """One small task for each of HELMET's categories, by name."""
    rng, articles = random.Random(0), _articles()
    passages = list(map(passages_row, built_in_questions()))
    recalled = []
    for _ in range(50):
        pairs = [[str(uuid.UUID(int=rng.getrandbits(128)))[:8] for _ in "kv"] for _ in range(40)]
        key, value = rng.choice(pairs)
        recalled += [row for _, row in long_rows({"ordered_kv_records": pairs, "key": key, "value": value})]
    kinds = ("person", "place", "year", "number")
    labelled, read = [], []
    for article in articles:
        marked = "\n\n".join(article.paragraphs)
        answers, text = dict(MARK.findall(marked)), MARK.sub(r"\2", marked)
        labelled += [LongRow(asked.ask, (asked.kind,)) for asked in article.questions if asked.kind in kinds]
        read += [long_qa_row(asked.ask, (answers[asked.key],), text, False) for asked in article.questions]
    ranked = [replace(row, metric="nDCG@10") for row in passages]
    rows = (recalled, passages, ranked, labelled, rng.sample(read, len(read)))
    return {f"built-in {name}": (name, own) for name, own in zip(CATEGORIES, rows, strict=True)}
