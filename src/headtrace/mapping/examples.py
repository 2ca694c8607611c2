"""Pair each labelled phrase with its reading."""

from collections.abc import Sequence
from dataclasses import dataclass

from headtrace.mapping.features import ReadingFeatures
from headtrace.mapping.reader import Reading
from headtrace.text.exchange import Exchange
from headtrace.text.labelled import Label, LabelledRow


@dataclass(frozen=True)
class Example:
    row: LabelledRow
    reading: Reading
    features: ReadingFeatures
    phrase: int
    stated: bool
    sentence: int | None  # the one that states it or, if none does, the one that says otherwise
    is_main: bool  # the phrase that answers the row's question
    weight: float  # the phrases of one label count as one together

    @property
    def text(self) -> str:
        phrase = self.reading.exchange.phrases[self.phrase]
        return self.row.answer[phrase.start : phrase.end]


def labelled_phrases(exchange: Exchange, label: Label) -> list[int]:
    """The phrases that a label covers, the longest first."""
    shared = {
        index: min(label.end, phrase.end) - max(label.start, phrase.start)
        for index, phrase in enumerate(exchange.phrases)
    }
    return sorted((index for index in shared if shared[index] > 0), key=lambda index: -shared[index])


def examples_of(rows: Sequence[LabelledRow], readings: Sequence[Reading]) -> list[Example]:
    examples = []
    for row, reading in zip(rows, readings, strict=True):
        if not reading.exchange.sentences:
            continue
        features = ReadingFeatures(reading)
        for number, label in enumerate(row.labels):
            sentence = reading.exchange.sentence_at(*label.place) if label.place else None
            phrases = labelled_phrases(reading.exchange, label)
            examples += [
                Example(
                    row,
                    reading,
                    features,
                    phrase,
                    label.stated,
                    sentence,
                    number == rank == 0,
                    1 / len(phrases),
                )
                for rank, phrase in enumerate(phrases)
            ]
    return examples
