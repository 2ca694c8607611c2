"""A GGUF model with its prompt format, observed on whole answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.llamacpp.generation import LlamaObserver
from headtrace.backends.llamacpp.model import GgufModel
from headtrace.backends.llamacpp.prefixes import Prefixes
from headtrace.backends.llamacpp.run import Run, Watch
from headtrace.backends.llamacpp.session import LlamaSession, greedy
from headtrace.backends.protocols import Continuation
from headtrace.backends.token_limits import refuse_far_too_long
from headtrace.decoding import check_cache_tokens
from headtrace.judge.observation import Observation
from headtrace.request import GENERATION_CONTROLS, Request
from headtrace.text.sample import Sample


@dataclass(frozen=True)
class LlamaBackend(Backend):
    """llama.cpp lets heads be read but not edited, so there is no focus."""

    engine = "llama.cpp"
    controls = frozenset(GENERATION_CONTROLS) - {"focus"}

    model: GgufModel
    prefixes: Prefixes | None = None

    @staticmethod
    def identify(model: GgufModel) -> Fingerprint:
        return Fingerprint(signs=model.file.fingerprint, sizes=[])

    def keeping(self, tokens: int) -> Self:
        check_cache_tokens(tokens)
        return replace(self, prefixes=Prefixes(tokens))

    def session(self, request: Request) -> LlamaSession:
        return LlamaSession(self, request)

    def observe(self, samples: Sequence[Sample], *, closed_book: bool = True) -> Iterator[Observation]:
        """Neighbours that share their documents have them read once."""
        recent = Prefixes(self.model.window or 0) if len(samples) > 1 else None
        for sample in samples:
            refuse_far_too_long(self, sample)
            session = LlamaSession(self, Request(sample.question, sample.documents), recent=recent)
            yield LlamaObserver(session, closed_book=closed_book).observe(sample.answer)

    def last_attention(self, sequences: Sequence[Sequence[int]], rows: int) -> list[np.ndarray]:
        runs = (Run(self.model, ids, watch=Watch(self.heads, len(ids) - rows)) for ids in sequences)
        return [run.take().attention for run in runs]

    def continued(self, sequences: Sequence[Sequence[int]], budget: int) -> list[Continuation]:
        return [greedy(Run(self.model, ids), budget, lambda *_: False) for ids in sequences]
