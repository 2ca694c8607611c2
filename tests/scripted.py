"""A claim check whose verdicts a test chooses, whatever the shipped weights are."""

import numpy as np

from headtrace.judge.network import Network
from headtrace.judge.probe import Probe
from headtrace.judge.support.weights import STOCK, UNCHECKED, Combiner, general_weights

SUPPORTED, UNSUPPORTED, CONTRADICTED, NO_CLAIM = np.eye(4)


def _combiner(fault, contradiction):
    word = Probe({"word_absent": 8.0}, -4.0)
    inputs = {name: [weight] for name, weight in fault.weights.items()}
    fault = Network(inputs=inputs, offsets=[fault.bias], outputs=[4.0], bias=0.0)
    return Combiner(fault=fault, flag_from=0.5, contradiction=contradiction, word=word, further_claims=0.5)


_OBEDIENT = {
    STOCK: _combiner(
        Probe({"neutral": 8.0, "contradicted": 8.0}, -4.0), Probe({"contradicted": 8.0, "neutral": -8.0})
    ),
    UNCHECKED: _combiner(Probe({"absent": 40.0}, -4.0), Probe({}, -4.0)),
}


class ScriptedChecker:
    name, is_tuned = "scripted", False

    def __init__(self, verdict_of):
        self.verdict_of, self.pairs = verdict_of, []

    def __call__(self, pairs):
        self.pairs += pairs
        return np.array([self.verdict_of(claim) for _, claim in pairs]).reshape(-1, 4)


def by_cue(claim):
    """Against the bridge's document: 1978 is contradicted, a few words are made up, and all else holds."""
    if any(words in claim for words in ("don't know", "Bye!")):
        return NO_CLAIM
    is_made_up = any(word in claim for word in ("granite", "Zork", "Quux", "Xyzzy"))
    return CONTRADICTED if "1978" in claim else UNSUPPORTED if is_made_up else SUPPORTED


def doubting(claim):
    """That it is old gets a `p_supported` of 0.35, and that it is long 0.65."""
    lean = {"It is old.": -0.02, "It is long.": 0.02}.get(claim[claim.rfind("It is") :])
    return np.array([0.5 + lean, 0.5 - lean, 0, 0]) if lean else by_cue(claim)


def script_verdicts(monkeypatch, tracer, verdict_of=by_cue):
    """Each claim gets `verdict_of` its text. With check=False, one word that its evidence lacks flags it."""
    weights = general_weights().model_copy(update={"combiners": general_weights().combiners | _OBEDIENT})
    monkeypatch.setattr("headtrace.profiles.profile.general_weights", lambda: weights)
    checker = ScriptedChecker(verdict_of)
    monkeypatch.setattr(tracer.pipeline, "checkers", lambda _: checker)
    return checker
