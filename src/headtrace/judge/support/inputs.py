"""The part of an observation that the claim check reads. It is small enough to keep on disk."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from headtrace.judge.observation import Observation
from headtrace.prompts.prompt_format import document_span
from headtrace.text.sample import Sample

# The profile's mixes of heads that point at evidence, by the rows on which each was chosen.
POINTERS = ("claim", "copy", "after")


@dataclass(frozen=True)
class ClaimInputs:
    """Its rows are the T + 1 of the answer, as in `Observation`."""

    tokens: np.ndarray  # [T, 2]: where each token starts and ends in the answer
    places: np.ndarray  # [N, 3]: the document, start and end of each token of the documents
    attention: np.ndarray  # [pointers, rows, N]
    shares: np.ndarray | None = None
    states: np.ndarray | None = None
    remembered: float = 0.0  # where the answer opens with a value, how sure it is that this was not read

    @classmethod
    def of(cls, sample: Sample, observation: Observation, mixes: Mapping[str, np.ndarray]) -> Self:
        """`mixes` has, for each pointer, a weight for each observed head."""
        prompt, answer, places = observation.prompt, observation.answer, [np.zeros((0, 4), int)]
        for document in range(len(sample.documents)):
            if (name := document_span(document)) in prompt.spans:
                span, shift = prompt.span(name), prompt.spans[name][0]
                tokens = np.arange(max(span.start, 1), span.stop)  # idle heads rest on the first token
                offsets = (prompt.offset_array[tokens] - shift).clip(min=0)
                places.append(np.column_stack([tokens, np.full(len(tokens), document), offsets]))
        joined, weights = np.concatenate(places), np.stack([mixes[name] for name in POINTERS])
        return cls(
            answer.offset_array.astype(np.int32),
            joined[:, 1:].astype(np.int32),
            observation.mixed(weights.astype(np.float32)).take(joined[:, 0], -1),
            observation.shares,
            observation.states,
        )

    def tokens_in(self, start: int, end: int) -> np.ndarray:
        """The indices of the tokens that overlap `answer[start:end]`, or else of the nearest one."""
        first = min(int(np.searchsorted(self.tokens[:, 1], start, "right")), len(self.tokens) - 1)
        return np.arange(first, max(first + 1, int(np.searchsorted(self.tokens[:, 0], end))))
