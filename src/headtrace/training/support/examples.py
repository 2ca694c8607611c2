"""Labelled claims with their signs, which is all that fitting needs of an observation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from headtrace.datasets.rows import LabelledRow
from headtrace.judge.checker import CheckerSource
from headtrace.judge.probe import Probe
from headtrace.judge.support.cases import ClaimFeatures, cases_of, checker_for, readings_of
from headtrace.judge.support.floors import least_fault
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.judge.support.literals import missing_literals
from headtrace.judge.support.no_claim import is_idle
from headtrace.judge.support.weights import word_features
from headtrace.results import Support


@dataclass(frozen=True)
class Example:
    """One claim whose right verdict is known."""

    row: LabelledRow
    start: int  # in the answer
    support: Support
    signs: ClaimFeatures
    features: np.ndarray  # [words, features], for the claim probe
    faulty_words: np.ndarray  # [words]
    least_fault: float = 0.0  # no weights can take its probability lower

    @property
    def is_faulty(self) -> bool:
        return self.support in ("contradicted", "unsupported")


def examples_of(
    observed: Iterable[tuple[LabelledRow, ClaimInputs]], locator: Probe, checkers: CheckerSource | None
) -> Iterator[Example]:
    """The labelled claims of each row, in order."""
    for row, inputs in observed:
        sample = row.sample()
        cases, checker = cases_of(sample, inputs, locator), checker_for(sample, checkers)
        readings = list(readings_of(cases, checker)) if checker else [None] * len(cases)
        faults = [label for label in row.labels if label.is_fault]
        for case, reading in zip(cases, readings, strict=True):
            view = case.view
            support = row.support_of(view.statement.start, view.statement.end)
            if support in (None, "no_claim") or is_idle(view.statement, reading):
                continue
            assert support is not None
            faulty = [
                any(label.start < word.end and word.start < label.end for label in faults)
                for word in view.words
            ]
            is_probed = inputs.states is not None
            features = (
                word_features(inputs, view.word_tokens).astype(np.float16) if is_probed else np.zeros(0)
            )
            signs = ClaimFeatures.of(case, reading)
            least = least_fault(case, signs.of_claim, any(missing_literals(view.statement, sample)))
            yield Example(row, view.statement.start, support, signs, features, np.array(faulty), least)
