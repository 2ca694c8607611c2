"""Pair each labelled phrase with its features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtrace.datasets.rows import Label, LabelledRow
from headtrace.errors import InputError
from headtrace.judge.origin.features import VIEWS, OriginFeatures
from headtrace.text.sample import Sample


@dataclass(frozen=True)
class Example:
    """One labelled phrase of a row, as the origin probes are fitted on it."""

    row: LabelledRow
    features: OriginFeatures
    phrase: int
    stated: bool
    sentence: int | None  # the one that states it or, if none does, the one that says otherwise
    is_main: bool  # the phrase that answers the row's question
    weight: float  # the phrases of one label count as one together

    @property
    def text(self) -> str:
        phrase = self.features.sample.phrases[self.phrase]
        return self.row.answer[phrase.start : phrase.end]

    @property
    def shows_conflicts(self) -> bool:
        """Whether it is unstated, and known what disagrees. In a user's row, an unmarked sentence may."""
        return not self.stated and (self.sentence is not None or self.row.dataset != "own")


def labelled_phrases(sample: Sample, label: Label) -> list[int]:
    """The phrases that a label covers, the longest first."""
    shared = {
        index: min(label.end, phrase.end) - max(label.start, phrase.start)
        for index, phrase in enumerate(sample.phrases)
    }
    return sorted((index for index in shared if shared[index] > 0), key=lambda index: -shared[index])


def examples_of(rows: Sequence[LabelledRow], recorded: Sequence[OriginFeatures]) -> list[Example]:
    """An example for each phrase that a label covers. A row whose documents are empty gives none."""
    examples = []
    for row, features in zip(rows, recorded, strict=True):
        if not features.sample.sentences:
            continue
        for number, label in enumerate(row.labels):
            sentence = features.sample.sentence_at(*label.place) if label.place else None
            phrases = labelled_phrases(features.sample, label)
            examples += [
                Example(row, features, phrase, label.stated, sentence, number == rank == 0, 1 / len(phrases))
                for rank, phrase in enumerate(phrases)
            ]
    return examples


def pointing_scores(examples: Sequence[Example]) -> dict[str, np.ndarray]:
    """By view and head: the mean attention on the source sentence, less that on the strongest other."""
    stated = [example for example in examples if example.is_main and example.stated]
    sourced = [(example, example.sentence) for example in stated if example.sentence is not None]
    if not sourced:
        raise InputError("Finding heads needs answers that the documents state. Give more scenes.")
    total = np.zeros(())
    for example, source in sourced:
        views = example.features.views(example.phrase)
        total = total + views[..., source] - np.delete(views, source, axis=-1).max(-1, initial=0)
    return dict(zip(VIEWS, total / len(sourced), strict=True))
