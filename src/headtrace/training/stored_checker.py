"""Keep an entailment model's answers on disk, so that fitting and measuring again cost almost nothing."""

from collections.abc import Sequence
from functools import cache
from typing import cast

import numpy as np

from headtrace.encoders.entailment import EntailmentModel
from headtrace.jobs.runner import Runner, cache_folder
from headtrace.judge.checker import CheckerSource

_MOST_RECENT = 1000


class StoredChecker:
    """A `Checker` that asks its model only about batches that no run has asked about. It stores no text."""

    def __init__(self, model: EntailmentModel) -> None:
        self.name, self.is_tuned, self.identity = model.name, model.is_tuned, model.identity
        self._model, self._recent = model, dict[tuple[str, str], list[float]]()

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        runner = Runner(cache_folder() / "recordings" / "entailment")
        batches = [range(len(pairs))] if pairs else []
        scores = runner.run("", self._scores, pairs, list, self.identity, batches)
        return np.array(list(scores)).reshape(-1, 4)

    def _scores(self, pairs: list[tuple[str, str]]) -> list[list[float]]:
        """Answers that differ by an edit share most of their pairs, and come one after another."""
        if len(self._recent) > _MOST_RECENT:
            self._recent.clear()
        new = [pair for pair in pairs if pair not in self._recent]
        self._recent |= zip(new, self._model(new).tolist(), strict=True)
        return [self._recent[pair] for pair in pairs]


def stored_checkers(checkers: CheckerSource) -> CheckerSource:
    """The same models, for fitting and measuring."""
    return cache(lambda is_english: StoredChecker(cast(EntailmentModel, checkers(is_english))))
