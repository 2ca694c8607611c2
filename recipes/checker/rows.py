"""The labelled rows that the checker and the combiners learn from, and which of them each may see."""

import gzip
import json
import random
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from marked import Item, items_in

from headtrace.datasets.claim_loading import load_claim_rows, written_rows
from headtrace.datasets.rows import LabelledRow, whole
from headtrace.text.documents import Document
from headtrace.text.sentences import split_sentences

OWN = Path(__file__).with_name("data")
_KEPT_FOR_TESTS = 500  # the first questions of lost-in-the-middle
# RAGTruth has few labelled summaries and overviews, and only they show how its tests are labelled.
_HELD_OUT = {"ragtruth summary": 0.5, "ragtruth data2txt": 0.4, "summedits": 0.12}
# The most sources or rows of each set, which keep the whole recipe within a few hours of one core.
_RAGTRUTH_SOURCES, _WRITTEN_SOURCES = 380, 10
_FOR_CHECKER = {
    "ragtruth summary": 0,
    "business": 260,
    "chat": 334,
    "brief": 400,
    "news": 70,
    "summedits": 100,
    "short answers": 140,
}
_FOR_COMBINERS = {
    "ragtruth qa": 170,
    "ragtruth summary": 54,
    "ragtruth data2txt": 48,
    "chat": 80,
    "brief": 80,
    "business": 24,
    "languages": 60,
    "manuals": 60,
    "news": 18,
    "records": 50,
    "summedits": 30,
    "short answers": 50,
}
_FOR_READINGS = {
    "ragtruth qa": 84,
    "ragtruth summary": 24,
    "ragtruth data2txt": 24,
    "chat": 60,
    "business": 12,
}
_SENTENCE_LABELS = {"none": "no_claim", "claim": "unsupported"}


def is_held_out(row: LabelledRow) -> bool:
    """Whether the checker never sees its source, so that the combiners can learn how far to trust it."""
    return zlib.crc32(row.group.encode()[::-1]) % 1000 < 1000 * _HELD_OUT.get(row.dataset, 0.2)


def _first_of_each_set(rows: Iterable[LabelledRow], most: Mapping[str, int]) -> list[LabelledRow]:
    counts, kept = Counter(), []
    for row in rows:
        counts[row.dataset] += 1
        kept += [row] * (counts[row.dataset] <= most.get(row.dataset, counts[row.dataset]))
    return kept


def _lines(path: Path) -> list[dict]:
    with gzip.open(path) as file:
        return list(map(json.loads, file))


class Rows:
    """`most` bounds each set's sources, for a trial."""

    def __init__(self, data: Path, most: int | None = None) -> None:
        self._data, self._most = data, most

    @cached_property
    def items(self) -> list[Item]:
        unlabelled = _lines(self._data / "ragtruth/train-sources-unlabelled.jsonl.gz")
        sources = {str(line["source_id"]): line["source"] for line in unlabelled}
        files = dict.fromkeys(sorted(OWN.glob("chat/*.txt")), "chat")
        files |= {path: path.stem for path in sorted(OWN.glob("*.txt"))}
        return [
            item for path, name in files.items() for item in list(items_in(path, name, sources))[: self._most]
        ]

    @cached_property
    def ragtruth(self) -> list[LabelledRow]:
        paths = [self._data / f"ragtruth/train-{task}.jsonl.gz" for task in ("qa", "summary", "data2txt")]
        return load_claim_rows(paths, limit=self._most or _RAGTRUTH_SOURCES)

    @cached_property
    def for_words(self) -> list[LabelledRow]:
        """All that are not held out, for what learns from words alone and so needs no model to read them."""
        marked = [row for item in self.items for row in item.variants()]
        return [row for row in (*self.ragtruth, *marked, *self._others) if not is_held_out(row)]

    @cached_property
    def for_checker(self) -> list[LabelledRow]:
        return _first_of_each_set(self.for_words, _FOR_CHECKER)

    @cached_property
    def for_combiners(self) -> list[LabelledRow]:
        marked = [row for item in self.items for row in dict.fromkeys([*item.twins(), *item.variants()[-1:]])]
        held_out = filter(is_held_out, (*self.ragtruth, *marked, *self._others))
        return _first_of_each_set(held_out, _FOR_COMBINERS) + self._written

    @cached_property
    def for_readings(self) -> list[LabelledRow]:
        """Those held-out rows that the checkers read, which takes far longer than the rest."""
        return _first_of_each_set(self.for_combiners, _FOR_READINGS)

    @cached_property
    def for_probes(self) -> list[LabelledRow]:
        """A probe scores each row without having seen its source, so it may learn from both kinds."""
        others = [row for row in self.for_checker if row.dataset != "summedits"]
        others += [row for row in self.ragtruth if row.dataset != "ragtruth summary"]
        return list(dict.fromkeys(others + self.for_combiners))

    @cached_property
    def for_smaller_probes(self) -> list[LabelledRow]:
        return list(dict.fromkeys(self.for_probes[::12] + self.for_combiners[::2]))

    @cached_property
    def for_locator(self) -> list[LabelledRow]:
        """Rows that name their evidence."""
        qed = load_claim_rows([self._data / "qed/qed-dev.jsonl.gz"], split="dev", limit=self._most or 50)
        wice = load_claim_rows([self._data / "wice/tokens_train.jsonl.gz"])
        short_pages = [row for row in wice if len(row.documents[0].text) < 4000 and row.evidence]
        return self._written + qed + short_pages[: self._most or 50]

    @cached_property
    def sentences(self) -> list[LabelledRow]:
        """Single sentences without documents, of which those that claim something are thus unsupported."""
        lines = (line.split("\t") for line in (OWN / "sentences.tsv").read_text("utf-8").splitlines())
        return [
            LabelledRow("", (), text, whole(text, _SENTENCE_LABELS[label]), "sentences", text)
            for label, text in lines
        ][:: 20 if self._most else 1]

    @cached_property
    def _written(self) -> list[LabelledRow]:
        return written_rows(self._most or _WRITTEN_SOURCES)

    @cached_property
    def _others(self) -> list[LabelledRow]:
        return [*self._edited_summaries(), *self._short_answers()]

    def _edited_summaries(self) -> Iterator[LabelledRow]:
        """The label is the whole summary's, so only its sentences that were edited are labelled faulty."""
        lines, documents = _lines(self._data / "summedits/summedits.jsonl.gz"), {}
        for line in random.Random(0).sample(lines, len(lines)):
            documents.setdefault(line["doc"], []).append(line)
        for text, own in [(text, own) for text, own in documents.items() if len(text) < 4500][: self._most]:
            edited = []
            for line in own:
                sentences = [line["summary"][start:end] for start, end in split_sentences(line["summary"])]
                if len(new := [said for said in sentences if said not in line["original_summary"]]) == 1:
                    edited.append((new[0], "supported" if line["label"] else "unsupported"))
            for support in ("supported", "unsupported"):
                for said in [said for said, label in dict.fromkeys(edited) if label == support][:3]:
                    yield LabelledRow("", (Document(text),), said, whole(said, support), "summedits", text)

    def _short_answers(self) -> Iterator[LabelledRow]:
        """Real questions, answered beside their passage, and beside another that may mention the value."""
        lines = _lines(next(self._data.glob("lost-in-the-middle/nq*")))[_KEPT_FOR_TESTS:]
        rng, forms = random.Random(0), ("{}", "{}.", "It was {}.", "It is {}.", "The answer is {}.", "**{}**")
        asides = (
            "Its code name was {}.",
            "One visitor had once written about {}.",
            "A nearby shop is called {}.",
            "The file was labelled {}.",
        )
        lines = [line for line in lines if line["answers"][0] in line["ctxs"][0]["text"]][
            : 2 * (self._most or 200)
        ]
        for line, other in zip(lines[::2], lines[1::2], strict=False):
            question, value = line["question"].capitalize() + "?", line["answers"][0]
            own, unrelated = (
                Document(at["ctxs"][0]["text"], title=at["ctxs"][0]["title"]) for at in (line, other)
            )
            aside = rng.choice(asides).format(value) if rng.random() < 0.6 else ""
            answer = rng.choice(forms).format(value)
            for document, support in (
                (own, "supported"),
                (replace(unrelated, text=f"{unrelated.text} {aside}"), "unsupported"),
            ):
                yield LabelledRow(
                    question, (document,), answer, whole(answer, support), "short answers", question
                )
