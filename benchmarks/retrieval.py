"""How often is the passage that holds the answer among those that are read? BM25 against retrievers.

python benchmarks/retrieval.py XQUAD_FILE [RETRIEVER ...] [--questions N]

Each of XQuAD's articles is one document, and every question is put to all of them. A question counts as
reworded if its passage has at most half of its content words.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np

from headtrace.answering.choosing import ranked
from headtrace.encoders import passage_scorer_for
from headtrace.stats import measure
from headtrace.text.excerpts import passage_ranges
from headtrace.text.words import content_stems


def passages_and_questions(path: Path) -> tuple[list[str], list[tuple[str, int, int]]]:
    """Each question comes with its article, and the passage in which its answer starts."""
    passages, questions = [], []
    for number, article in enumerate(json.loads(path.read_bytes())["data"]):
        text, asked = "", []
        for paragraph in article["paragraphs"]:
            asked += [
                (own["question"], len(text) + own["answers"][0]["answer_start"]) for own in paragraph["qas"]
            ]
            text += paragraph["context"] + "\n\n"
        ranges = list(passage_ranges(text))
        for question, start in asked:
            questions.append((question, number, len(passages) + sum(end <= start for _, end in ranges)))
        passages += [text[start:end] for start, end in ranges]
    return passages, questions


def shared_words(question: str, passage: str) -> float:
    """The share of the question's content words that the passage has."""
    asked = set(content_stems(question, "en"))
    return len(asked.intersection(content_stems(passage, "en"))) / max(len(asked), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("retrievers", nargs="*")
    parser.add_argument("--questions", type=int, default=300)
    arguments = parser.parse_args()
    passages, questions = passages_and_questions(arguments.file)
    questions = random.Random(0).sample(questions, arguments.questions)
    print(f"{len(questions)} questions on {len(passages)} passages")
    shared = np.array([shared_words(text, passages[gold]) for text, _, gold in questions])
    articles, is_reworded = np.array([article for _, article, _ in questions]), shared <= 0.5
    for name in [None, *arguments.retrievers]:
        retriever = name and passage_scorer_for(None, name)
        ranks = np.array([ranked([text], passages, retriever).index(gold) for text, _, gold in questions])
        for label, rows in (("all", slice(None)), ("reworded", is_reworded)):
            first, among = (measure(np.mean, articles[rows], ranks[rows] < count) for count in (1, 8))
            print(f"{name or 'BM25'}, {label} ({first.rows}): first {first}, among the first 8 {among}")


if __name__ == "__main__":
    main()
