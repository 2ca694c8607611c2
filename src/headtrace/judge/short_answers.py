"""An answer of one phrase. There the origin probes know things that the entailment model does not.

It readily accepts a value that the documents only mention, and takes an unrelated sentence for a denial.
"""

from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.probes import MEMORY_BELOW
from headtrace.judge.profile import Profile
from headtrace.judge.support.verdicts import Verdicts
from headtrace.results import Fault
from headtrace.text.sample import Sample

_SURE = 0.95  # of support; from here on the claim check stands, whatever the probes say
_NO_CONFLICT = 0.1


def is_short(sample: Sample) -> bool:
    """Whether the whole answer is one sentence with one phrase."""
    is_whole = sample.end > len(sample.answer)  # and not the part of a stream that has come so far
    return is_whole and len(sample.statements) == len(sample.phrases) == 1


def reconsidered(verdicts: Verdicts, features: OriginFeatures, profile: Profile) -> Verdicts:
    """The verdicts again, where the probes find that a short answer was not read from the documents."""
    if not (is_short(features.sample) and features.sample.sentences):
        return verdicts
    (claim,), (phrase,) = verdicts.claims, features.sample.phrases
    scores = profile.origin_probes.phrase(features, 0)
    if phrase.is_yes_or_no or scores.read >= MEMORY_BELOW:
        return verdicts
    if claim.support == "contradicted" and scores.conflict.max() < _NO_CONFLICT:
        unsupported = claim.model_copy(update={"support": "unsupported", "conflicts": []})
        return verdicts._replace(claims=[unsupported])
    # Where the documents have the very words, no rewording can explain the probes' doubt.
    is_unsure = claim.support == "supported" and (claim.p_supported or 0) < _SURE
    if is_unsure and features.phrase_words(0)["exact"].any():
        chance, faults = round(scores.read, 4), [Fault(start=phrase.start, end=phrase.end)]
        flagged = {"support": "unsupported", "p_supported": chance, "citations": [], "faults": faults}
        return verdicts._replace(claims=[claim.model_copy(update=flagged)], risk=round(1 - chance, 4))
    return verdicts
