"""An answer whose origins are known, before its claims are checked. The dial may try several."""

from dataclasses import dataclass
from typing import Self

from headtrace.backends.session import Session
from headtrace.judge.judging import Judge
from headtrace.judge.observation import Observation
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.results import Result
from headtrace.text.prompt import Prompt


@dataclass(frozen=True)
class Draft:
    """`origins` is a result that has spans but no claims."""

    observation: Observation
    features: OriginFeatures
    origins: Result
    is_cut_short: bool  # by the limit on new tokens

    @classmethod
    def of(cls, session: Session, judge: Judge, observation: Observation, is_cut_short: bool = False) -> Self:
        """Judge the origins of an observed answer."""
        sample = session.sample(observation.answer.text)
        features = OriginFeatures(sample, pool_attention(sample, observation))
        return cls(observation, features, judge.origins(features), is_cut_short)

    @property
    def answer(self) -> Prompt:
        """Its text and tokens."""
        return self.observation.answer

    def result(self, judge: Judge) -> Result:
        """Check its claims."""
        inputs = judge.claim_inputs(self.features.sample, self.observation)
        return judge.with_claims(self.origins, self.features, inputs)
