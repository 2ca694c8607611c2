"""Train a profile's passage chooser, which `rerank` and `focus=True` use.

    python recipes/passage_chooser.py DATA [--model NAME] [--out FOLDER]

DATA holds the public sets `qed`, `mtrag` and `lost-in-the-middle`. The model's profile is written to
FOLDER with the chooser added, or else to the cache, where it becomes the model's default.
"""

import argparse
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from headtrace.backends.engines import backend_for
from headtrace.cli.console import progress_display
from headtrace.cli.options import load_model
from headtrace.datasets.retrieval import Retrieval, has_answer, load_retrievals
from headtrace.defaults import DEFAULT_MODEL
from headtrace.logs import read_records
from headtrace.profiles.finding import profile_to_update
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.documents import Document
from headtrace.text.search import bm25_scorer, bm25_scores
from headtrace.text.sentences import split_sentences
from headtrace.training.chooser import train_chooser
from headtrace.training.keeping import install, writable_folder

KEPT_FOR_TESTING = 500  # lines of lost-in-the-middle; they hold every question of nq-20docs
QUESTIONS_IN_A_SET = 5
MOST_WORDS = 100  # of a passage
SELF_CONTAINED_FROM = 8  # words; shorter follow-up questions lean on earlier turns


def sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in split_sentences(text)]


def row_of(question: str, answers: list[str], text: str, title: str | None) -> Retrieval:
    return Retrieval(question, tuple(answers), (Document(text, title=title),), (1,))


def qed_rows(path: Path) -> Iterator[Retrieval]:
    for row in (record.fields for record in read_records(path)):
        if selected := row["annotation"].get("selected_sentence"):
            answer = max(sentences(selected["string"]), key=len)
            yield row_of(row["question_text"], [answer], row["paragraph_text"], row["title_text"])


def mtrag_rows(path: Path) -> Iterator[Retrieval]:
    """The sentence that is most like the reference answer stands for the answer."""
    for row in (record.fields for record in read_records(path)):
        question = row["input"][-1]["text"].strip()
        stands_alone = len(row["input"]) == 1 or len(question.split()) >= SELF_CONTAINED_FROM
        found = [(own, passage) for passage in row["contexts"] for own in sentences(passage["text"])]
        if stands_alone and found and row["answerability"] == ["ANSWERABLE"]:
            scores = bm25_scores(row["targets"][0]["text"], [own for own, _ in found])
            answer, passage = found[np.argmax(scores)]
            yield row_of(question, [answer], passage["text"], None)


def halves(row: Retrieval, chance: random.Random) -> list[Document]:
    """The text around the answer, cut in two. The half without the answer is the hardest of distractors."""
    (passage,) = row.documents
    kept = sentences(passage.text)
    while len(" ".join(kept).split()) > MOST_WORDS and len(kept) > 1:
        options = [rest for rest in (kept[1:], kept[:-1]) if has_answer(" ".join(rest), row.answers)]
        if not options:
            return []
        kept = chance.choice(options)
    if len(kept) < 2 or not any(has_answer(sentence, row.answers) for sentence in kept):
        return []
    cut = (len(kept) + chance.randrange(2)) // 2
    return [Document(" ".join(half), title=passage.title) for half in (kept[:cut], kept[cut:])]


def sets_of(rows: list[Retrieval], count: int) -> Iterator[list[Retrieval]]:
    """Questions that BM25 finds alike, each with the passages of all. So style tells nothing of the gold."""
    chance = random.Random(0)
    cut = [(row, own) for row in rows if (own := halves(row, chance))]
    search = bm25_scorer([f"{row.question} {own[0].title or ''} {own[0].text}" for row, own in cut], "en")
    free = set(range(len(cut)))
    for _ in range(min(count, len(cut) // QUESTIONS_IN_A_SET)):
        scores = search(cut[chance.choice(sorted(free))][0].question)
        nearest = sorted(free, key=lambda at: (-scores[at], at))[:QUESTIONS_IN_A_SET]
        free -= set(nearest)
        passages = list(dict.fromkeys(half for at in nearest for half in cut[at][1]))
        documents = tuple(chance.sample(passages, len(passages)))
        yield [graded(*cut[at], documents) for at in nearest]


def graded(row: Retrieval, own: list[Document], documents: tuple[Document, ...]) -> Retrieval:
    """A neighbour's passage on the same subject may give the answer too."""
    title = own[0].title
    is_near = [passage in own or bool(title and passage.title == title) for passage in documents]
    grades = (
        int(near and has_answer(it.text, row.answers)) for it, near in zip(documents, is_near, strict=True)
    )
    return Retrieval(row.question, row.answers, documents, tuple(grades))


def training_rows(data: Path, most: int | None) -> list[Retrieval]:
    natural = load_retrievals([data / "lost-in-the-middle/nq-open-oracle.jsonl.gz"])
    taken = {row.question for row in natural}  # QED shares questions with it, those kept for testing too
    qed = [row for row in qed_rows(data / "qed/qed-dev.jsonl.gz") if row.question not in taken]
    mtrag = list(mtrag_rows(data / "mtrag/reference.jsonl.gz"))
    sources = (natural[KEPT_FOR_TESTING:], 60), (qed, 10), (mtrag, 8)
    return [row for rows, count in sources for own in sets_of(rows, most or count) for row in own]


def main(data: Path, name: str, out: Path | None, most: int | None) -> None:
    rows, model = training_rows(data, most), load_model(name, "auto", "auto")
    prompt_format = PromptFormat(model.tokenizer)
    profile, folder = profile_to_update(model, prompt_format, out), writable_folder(model, prompt_format, out)
    with progress_display() as progress:
        chooser = train_chooser(backend_for(model, prompt_format), rows, progress)
    install(replace(profile, summary=profile.summary.model_copy(update={"chooser": chooser})), folder)
    print(f"Trained on {chooser.rows} questions. Profile: {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--most", type=int, help="Sets of questions from each source, for a trial.")
    given = parser.parse_args()
    main(given.data, given.model, given.out, given.most)
