"""A natural language inference model from transformers, as the judge's `Checker`."""

import threading
from collections.abc import Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from tokenizers import Encoding
from transformers import AutoModelForSequenceClassification

from headtrace.encoders.adapters import Adapter
from headtrace.encoders.encoder import Encoder, loading
from headtrace.errors import ModelError
from headtrace.jobs.scheduler import batched
from headtrace.judge.checker import CONTRADICTED, ENTAILED, NEUTRAL, NO_CLAIM

_LAG = 3  # steps of other requests for which a check waits, to share a batch with theirs


class EntailmentModel:
    """Checks (evidence, claim) pairs of any length. Threads can share it."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        """`name` is a stock model's, or the path of an adapter's file."""
        with loading(name) as source:
            adapter = Adapter.load(Path(source)) if name.endswith(".safetensors") else None
        base, change = (adapter.base, adapter.merge_into) if adapter else (name, None)
        self._encoder = Encoder(AutoModelForSequenceClassification, base, device, dtype, change=change)
        if not self._encoder.is_trained:
            raise ModelError("It is not a trained classifier.")
        self.name = f"{base}+{adapter.digest}" if adapter else name
        self.identity, self.is_tuned = [self.name, *self._encoder.identity], adapter is not None
        self._classes = np.eye(4) if adapter else classes_of(self._encoder.module.config.id2label)
        self._lock = threading.Lock()

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """For each (evidence, claim) pair, the probabilities of the four classes."""
        return batched(self._for_each, pairs, _LAG) if pairs else np.zeros((0, 4))

    def _for_each(self, asked: list[Sequence[tuple[str, str]]]) -> list[np.ndarray]:
        with self._lock:
            distinct = list(dict.fromkeys(chain(*asked)))
            found = dict(zip(distinct, self._checked(distinct), strict=True))
        return [np.array([found[pair] for pair in pairs]) for pairs in asked]

    def _checked(self, pairs: Sequence[tuple[str, str]]) -> list[np.ndarray]:
        """The least neutral window decides each part of a claim, and its worst part decides the claim."""
        grids = [self._encoder.pair_windows(*pair) for pair in pairs]
        scores = iter(self._classified([window for grid in grids for part in grid for window in part]))
        parts = [[min(islice(scores, len(part)), key=itemgetter(NEUTRAL)) for part in grid] for grid in grids]
        return [min(decided, key=lambda own: own[ENTAILED] + own[NO_CLAIM]) for decided in parts]

    def _classified(self, inputs: Sequence[Encoding]) -> np.ndarray:
        found = self._encoder.run(inputs, lambda output, _: output.logits.float().softmax(-1))
        return found.reshape(len(inputs), len(self._classes)) @ self._classes


def classes_of(labels: dict[int, str]) -> np.ndarray:
    """[the model's labels, 4]: which of our classes each is. Models differ in their order."""
    names = [labels[at].lower() for at in range(len(labels))]
    classes = [
        ENTAILED if name.startswith("entail") else CONTRADICTED if name.startswith("contradict") else NEUTRAL
        for name in names
    ]
    if ENTAILED not in classes:
        raise ModelError(f"Its labels are {', '.join(names)}, and none of them is entailment.")
    if set(classes) == {ENTAILED}:
        raise ModelError("It has no label but entailment, so every claim would pass.")
    return np.eye(4)[classes]
