"""Turn features into probabilities, with a profile's head mixes and probes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, softmax

from headtrace.judge.origin.features import Mixes, OriginFeatures
from headtrace.judge.probe import Features, Probe

# Where verdicts change on the scale of `p_context`, which is the same for every profile.
MEMORY_BELOW, CONTEXT_FROM = 0.45, 0.55


class Thresholds(BaseModel):
    """The probes' own outputs at which a phrase's verdict changes."""

    memory_below: float = MEMORY_BELOW  # between these two, a verdict is `unsure`
    context_from: float = CONTEXT_FROM
    known: float = 0.5
    conflict: float = 0.4
    further_citation: float = 0.25

    def p_context(self, read: float) -> float:
        """The source probe's output, stretched so that these thresholds fall on the common ones."""
        return float(
            np.interp(read, [0, self.memory_below, self.context_from, 1], [0, MEMORY_BELOW, CONTEXT_FROM, 1])
        )


@dataclass(frozen=True)
class PhraseScores:
    """What the probes say of one phrase."""

    read: float  # that it was read from the documents
    known: float  # that the model says it without them
    citation: np.ndarray  # [sentences], summing to 1: that this is where it was read
    conflict: np.ndarray  # [sentences]: that this one answers otherwise


@dataclass(frozen=True)
class OriginProbes:
    """The fitted part of a profile that tells reading from remembering."""

    mixes: Mixes
    probes: Mapping[str, Probe]  # citation, source, known, conflict and relevance
    thresholds: Thresholds = field(default_factory=Thresholds)

    def phrase(self, features: OriginFeatures, phrase: int) -> PhraseScores:
        sentences, own = features.sentences(phrase, self.mixes), features.phrase(phrase, self.mixes)
        citation = softmax(self.probes["citation"].logit(sentences))
        # A sentence that has the very words does not disagree with them.
        conflict = self.probes["conflict"].probability(sentences | own) * (1 - sentences["exact"])
        read = float(self.probes["source"].probability(features.at_source(phrase, citation, self.mixes)))
        return PhraseScores(
            read=self.thresholds.p_context(read),
            known=float(self.probes["known"].probability(own)),
            citation=citation,
            conflict=conflict,
        )

    def remembered(self, features: OriginFeatures) -> float:
        """Where an answer opens with a value, the probability that it was not read. Otherwise 0."""
        return 1 - self.phrase(features, 0).read if features.sample.opens_with_value else 0.0

    def relevance(self, features: OriginFeatures) -> dict[int, float]:
        """For each document that has text, the probability that it answers the question.

        Documents are ordered by their best sentence, less the attention that they draw before any question
        (after arXiv 2410.02642). The first then gets the probe's own highest probability.
        """
        probe, documents = self.probes["relevance"], by_document(features, self.mixes)
        logits, idle = probe.logit(features.asking(self.mixes)), features.idle(self.mixes)
        owners = np.array([sentence.document for sentence in features.sample.sentences])
        corrected = np.array([logits[owners == at].max() - idle[owners == at].max() for at in documents])
        highest = max(probe.logit(best) for best in documents.values())
        return dict(zip(documents, expit(corrected - corrected.max() + highest).tolist(), strict=True))


def by_document(features: OriginFeatures, mixes: Mixes) -> dict[int, Features]:
    """Each document's best value of every feature that does not depend on the answer."""
    asking = features.asking(mixes)
    owners = np.array([sentence.document for sentence in features.sample.sentences])
    return {
        document: {name: values[owners == document].max() for name, values in asking.items()}
        for document in sorted(set(owners.tolist()))
    }
