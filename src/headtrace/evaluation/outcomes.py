"""What headtrace and each baseline say about one labelled row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtrace.datasets.rows import LabelledRow
from headtrace.judge.findings import Findings
from headtrace.judge.origin.examples import labelled_phrases
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import PHRASE_VIEWS
from headtrace.results import Citation, Source
from headtrace.text.documents import Place
from headtrace.text.words import contains_words, find_words


@dataclass(frozen=True)
class Outcome:
    """One row's label, beside each method's score and citation for it."""

    row: LabelledRow
    stated: bool
    known: bool | None  # the model's own answer without documents has it; None where it was not asked
    source: Source | None  # None where no span covers the labelled words
    scores: dict[str, float]  # by method: higher means read from the documents
    cited_gold: dict[str, bool]  # by method: the first citation is the labelled sentence
    gold: Place | None  # the labelled sentence, which states the answer or contradicts it
    conflict: Place | None  # the first conflict that headtrace listed
    found_in: int  # how many sentences have the answer string

    @property
    def found_gold_conflict(self) -> bool:
        return _holds(self.conflict, self.gold)


def outcome_of(row: LabelledRow, features: OriginFeatures, judged: Findings, recalled: str | None) -> Outcome:
    """`features` are those of every head, and `recalled` is the model's answer without documents."""
    sample, label = features.sample, row.labels[0]
    target = row.answer[label.start : label.end]
    covering = [span for span in judged.spans if span.start < label.end and label.start < span.end]
    span = max(covering, key=lambda own: min(own.end, label.end) - max(own.start, label.start), default=None)

    places = [Place(sentence.document, sentence.start, sentence.end) for sentence in sample.sentences]
    texts = [row.documents[place.document].text[place.start : place.end] for place in places]
    found = [place for place, text in zip(places, texts, strict=True) if contains_words(text, target)]
    phrases = labelled_phrases(sample, label)
    # The mean of all heads, from the rows that predict the labelled words.
    attention = np.zeros(len(places))
    if phrases:
        by_head = features.pooled.attention[phrases, PHRASE_VIEWS.index("phrase")]
        attention = by_head.astype(float).mean((0, 1))
    numbered = enumerate(find_words(row.answer))
    words = [at for at, word in numbered if word.start < label.end and label.start < word.end]
    surprise = -float(features.pooled.words[words, 1, 1].mean()) if words else 0.0

    return Outcome(
        row=row,
        stated=label.stated,
        known=None if recalled is None else contains_words(recalled, target),
        source=span.source if span else None,
        scores={
            "headtrace": span.p_context if span else 0.5,
            "string search": float(bool(found)),
            "all heads": float(attention.sum()),
            "no documents": surprise,
        },
        cited_gold={
            "headtrace": _holds(_first(span.citations) if span else None, label.place),
            "string search": _holds(found[0] if found else None, label.place),
            "all heads": _holds(places[int(attention.argmax())] if places else None, label.place),
        },
        gold=label.place,
        conflict=_first(span.conflicts) if span else None,
        found_in=len(found),
    )


def _first(citations: Sequence[Citation]) -> Place | None:
    return next((Place(cited.document, cited.start, cited.end) for cited in citations), None)


def _holds(sentence: Place | None, gold: Place | None) -> bool:
    """Whether a sentence holds the gold words, or some of them where they cross a sentence's end."""
    if sentence is None or gold is None:
        return False
    return sentence.document == gold.document and sentence.start < gold.end and gold.start < sentence.end
