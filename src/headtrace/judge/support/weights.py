"""The fitted numbers of the claim check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import logit

from headtrace.judge.checker import Checker
from headtrace.judge.network import Network
from headtrace.judge.probe import Probe
from headtrace.judge.support.inputs import ClaimInputs
from headtrace.results import Claim

GENERAL_FILE = Path(__file__).with_name("general_weights.json")
# The combiners in use, for our own checker, a stock one and none. Any others are baselines.
TUNED, STOCK, UNCHECKED = "tuned", "headtrace", "check=False"


class Combiner(BaseModel):
    """Turns a claim's features into its verdict."""

    fault: Network  # that it is contradicted or unsupported
    flag_from: float  # the probability of a fault at which a claim is flagged
    contradiction: Probe  # that a faulty claim is contradicted, and not just unsupported
    word: Probe  # that a word of a faulty claim is at fault
    further_claims: float  # faults come together, so each claim after the worst adds only this much to risk
    correction: Probe | None = Field(default=None, exclude_if=lambda own: own is None)  # from a user's labels

    @property
    def flag_below(self) -> float:
        """Rounded as `p_supported` is, so that a claim which equals it is never flagged."""
        return round(1 - self.flag_from, 4)

    def probability(self, features: Mapping[str, Any]) -> np.ndarray:
        """Of a fault."""
        fault = self.fault.probability(features)
        if self.correction is None:
            return fault
        return self.correction.probability({**features, "uncorrected": logit(np.clip(fault, 1e-4, 1 - 1e-4))})


def combiner_for(checker: Checker | None) -> str:
    """The name of the one that was fitted for this kind of checker."""
    return UNCHECKED if checker is None else TUNED if checker.is_tuned else STOCK


def risk_of_claims(claims: Sequence[Claim], further_claims: float) -> float:
    """The probability that some of these is contradicted or unsupported."""
    faults = [1 - (claim.p_supported or 0) for claim in claims if claim.support != "no_claim"]
    return round(risk_of(np.array(faults), further_claims), 4)


def risk_of(faults: np.ndarray, further_claims: float) -> float:
    """It is never below the worst claim's probability, and is 0 where there is no claim."""
    clean = np.sort(1 - np.asarray(faults))
    return float(1 - clean[0] * clean[1:].prod() ** further_claims) if len(clean) else 0.0


class GeneralWeights(BaseModel):
    """What serves every model, since it reads no particular head."""

    locator: Probe
    combiners: dict[str, Combiner]  # for a profile that has no claim probe


@cache
def general_weights() -> GeneralWeights:
    """Those that come with headtrace."""
    return GeneralWeights.model_validate_json(GENERAL_FILE.read_bytes())


class ClaimSettings(BaseModel):
    """A profile's own part of the claim check. Any probe's weights are the array "claims"."""

    layers: list[int]  # whose states the probe reads
    combiners: dict[str, Combiner]  # the general ones stand in for any that it lacks
    rows: dict[str, int]  # that it was fitted on, by data set


@dataclass(frozen=True)
class ClaimProbe:
    """Two linear probes on all heads and on the residual stream: one for claims, and one for words.

    A third is fitted on a user's own labels.
    """

    weights: np.ndarray  # [probes, features + 1]; the last column is the bias

    def scores(self, features: np.ndarray) -> np.ndarray:
        """[words, features] -> [words, probes]. Higher means more likely at fault."""
        return features @ self.weights[:, :-1].T + self.weights[:, -1]


def word_features(inputs: ClaimInputs, word_tokens: list[np.ndarray]) -> np.ndarray:
    """[words, features]: means over the rows that predict each word, and the row that has just read it."""
    assert inputs.shares is not None
    assert inputs.states is not None
    first, last = word_tokens[0][0], word_tokens[-1][-1] + 1
    shares, states = np.log(inputs.shares[first : last + 1] + 1e-3), inputs.states[first : last + 1]
    states = states / np.sqrt(np.square(states).mean(-1, keepdims=True) + 1e-6)
    rows = np.concatenate([shares.reshape(len(shares), -1), states.reshape(len(states), -1)], 1)
    return np.stack([rows[tokens[0] - first : tokens[-1] + 2 - first].mean(0) for tokens in word_tokens])
