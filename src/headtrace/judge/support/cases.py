"""From an answer to a case for each claim, and from cases to all their features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headtrace.judge.checker import CONTRADICTED, NEUTRAL, Checker, CheckerSource
from headtrace.judge.probe import Probe
from headtrace.judge.support.evidence import views_of
from headtrace.judge.support.features import Case, entailment_features, probe_features, probe_features_by_word
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.text.sample import Sample
from headtrace.text.words import is_english

FIRST_WORDS, SECOND_WORDS = 72, 200  # of evidence, in the two readings of a claim
_DOUBT = 0.35  # the probability of a fault from which a claim is read again


def cases_of(sample: Sample, inputs: ClaimInputs, locator: Probe) -> list[Case]:
    """A case for each statement that is due, or none at all if the documents have no text."""
    views = [view for view in views_of(sample, inputs) if sample.is_due(view.statement.end)]
    return [Case(view, view.locate(locator)) for view in views]


def is_all_english(sample: Sample) -> bool:
    """One checker reads a whole answer. Later claims have no say, so that a stream's verdicts stay."""
    opening = " ".join([sample.question, *(statement.text for statement in sample.statements[:1])])
    return is_english(opening) and all(is_english(document.text[:400]) for document in sample.documents)


def checker_for(sample: Sample, source: CheckerSource | None) -> Checker | None:
    """The one for the sample's language."""
    return source and source(is_all_english(sample))


def readings_of(cases: Sequence[Case], checker: Checker) -> np.ndarray:
    """[cases, classes]. A doubt may be the evidence's fault, so such a claim is read again with more."""
    if not checker.is_tuned:
        return checker([case.pair_on(case.located.chosen, is_tuned=False) for case in cases])
    readings = checker(pairs := [case.pair(FIRST_WORDS) for case in cases])
    doubtful = np.flatnonzero(readings[:, NEUTRAL] + readings[:, CONTRADICTED] > _DOUBT).tolist()
    wider = {at: pair for at in doubtful if (pair := cases[at].pair(SECOND_WORDS)) != pairs[at]}
    readings[list(wider)] = checker(list(wider.values()))
    return readings


@dataclass(frozen=True)
class ClaimFeatures:
    """All that a combiner can read of one claim."""

    of_claim: dict[str, float]
    by_word: dict[str, np.ndarray]

    @classmethod
    def of(cls, case: Case, reading: np.ndarray | None) -> "ClaimFeatures":
        """Without those of a claim probe."""
        checked = {} if reading is None else entailment_features(reading)
        return cls(case.lexical_features() | case.attention_features() | checked, case.features_by_word())

    def with_probe(self, scores: np.ndarray) -> "ClaimFeatures":
        """These and what a claim probe's scores of the words add."""
        return ClaimFeatures(
            self.of_claim | probe_features(scores), self.by_word | probe_features_by_word(scores)
        )

    def for_words(self) -> dict[str, np.ndarray]:
        """[words]: each word's own features beside those of its claim."""
        count = len(self.by_word["place"])
        return {name: np.full(count, value) for name, value in self.of_claim.items()} | self.by_word
