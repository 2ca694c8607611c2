"""Compare citations with context-cite, AT2 and lxt: is the gold sentence first, and does the answer need it?

python benchmarks/peer_citations.py XQUAD_FILE [--rows N]

An interrupted run resumes.
"""

import argparse
import logging
import random
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from peers import case_of, peer

from headtrace import Tracer
from headtrace.backends.engines import runner_for
from headtrace.datasets.built_in.rows import built_in_rows
from headtrace.datasets.origin_loading import load_origin_rows
from headtrace.defaults import DEFAULT_SCENES
from headtrace.stats import measure
from headtrace.text.sample import Sample
from headtrace.text.search import bm25_scores


def held_out_rows(path: Path, count: int) -> list[tuple[Sample, int]]:
    """One question for each of `count` paragraphs, beside another of its article. With the gold sentence."""
    rows = load_origin_rows([path], task="citations", split="test")
    by_paragraph = {row.documents[row.labels[0].place.document]: row for row in rows}
    chance, found = random.Random(0), []
    for gold, row in chance.sample(list(by_paragraph.items()), count):
        documents = chance.sample(
            [gold, chance.choice([passage for passage in row.documents if passage != gold])], 2
        )
        sample = Sample(row.question, tuple(documents), row.answer)
        found.append((sample, sample.sentence_at(documents.index(gold), *row.labels[0].place[1:])))
    return found


def training_cases(tracer: Tracer, count: int) -> list[dict]:
    """Calibration's own rows whose answer the documents state."""
    samples = {
        row.documents: Sample(row.question, row.documents, row.answer)
        for row in built_in_rows(DEFAULT_SCENES)
        if row.labels[0].stated
    }
    return [case_of(tracer, sample) for sample in samples.values() if len(sample.sentences) >= 3][:count]


def our_sentence(tracer: Tracer, sample: Sample) -> int | None:
    """The result's best citation. A `memory` verdict has none, which counts as a miss."""
    result = tracer.trace(sample.question, sample.documents, sample.answer)
    best = max(
        (citation for span in result.spans for citation in span.citations),
        key=lambda citation: citation.score,
        default=None,
    )
    return best and sample.sentence_at(best.document, best.start, best.end)


def log_probability(tracer: Tracer, sample: Sample, without: int | None) -> float:
    documents = list(sample.documents)
    if without is not None:
        sentence = sample.sentences[without]
        text = documents[sentence.document].text
        rest = text[: sentence.start] + text[sentence.end :].lstrip(" ")
        documents[sentence.document] = replace(documents[sentence.document], text=rest)
    prompt = tracer.pipeline.backend.prompt_format.prompt(sample.question, documents)
    return float(
        tracer.model.run(prompt, tracer.pipeline.backend.prompt_format.answer(prompt, sample.answer).ids)
        .log_probs()
        .sum()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows_file", type=Path)
    parser.add_argument("--rows", type=int, default=60)
    parser.add_argument("--training-rows", type=int, default=32, help="for AT2")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--context-cite-dtype", default="bfloat16", help="on a GPU it casts to half precision itself"
    )
    given = parser.parse_args()
    logging.getLogger("headtrace").setLevel(logging.ERROR)
    tracer = Tracer.from_pretrained(given.model, device="cpu", cache_tokens=0, check=False)
    rows, runner = held_out_rows(given.rows_file, given.rows), runner_for(tracer.model)

    chosen = {"headtrace": [our_sentence(tracer, sample) for sample, _ in rows]}
    for name, dtype in (("lxt", "float32"), ("at2", "float32"), ("context-cite", given.context_cite_dtype)):
        with peer(name, given.model, dtype) as call:
            more = {}

            def stored(method: str, key=(name, dtype), call=call, **arguments):
                (value,) = runner.run(
                    "", lambda _: [call(method, **arguments)], [arguments], dict, [*key, method]
                )
                return value

            if name == "at2":
                more["weights"] = stored("train", cases=training_cases(tracer, given.training_rows))
            chosen[name] = [
                int(np.argmax(stored("scores", **case_of(tracer, sample), **more))) for sample, _ in rows
            ]
    chosen["BM25"] = [
        int(np.argmax(bm25_scores(f"{sample.question} {sample.answer}", texts)))
        for sample, _ in rows
        for texts in [[sample.documents[own.document].text[own.start : own.end] for own in sample.sentences]]
    ]

    @cache
    def without(row: int, sentence: int | None) -> float:
        return log_probability(tracer, rows[row][0], sentence)

    right = {name: np.equal(own, [gold for _, gold in rows]).astype(float) for name, own in chosen.items()}
    falls = {
        name: [without(row, None) - without(row, at) for row, at in enumerate(own)]
        for name, own in chosen.items()
    }
    score = partial(measure, np.mean, list(map(str, range(len(rows)))))
    sentences = np.mean([len(sample.sentences) for sample, _ in rows])
    print(f"{len(rows)} rows, with {sentences:.1f} sentences on average")
    print("Method | Gold sentence first | headtrace less this | Fall | Share of ContextCite's fall")
    for name in chosen:
        share = measure(
            lambda own, theirs: own.sum() / theirs.sum(), range(len(rows)), falls[name], falls["context-cite"]
        )
        print(
            name,
            score(right[name]),
            score(right["headtrace"] - right[name]),
            score(falls[name]),
            share,
            sep=" | ",
        )


if __name__ == "__main__":
    main()
