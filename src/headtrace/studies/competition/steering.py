"""The `steer` and `premise` parts: scale some heads' attention to the counterfactual, and count answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from headtrace.engine import Edit, Head, Job, Model, ScaleScores, ScaleWeights
from headtrace.engine.planning import known_heads
from headtrace.errors import InputError
from headtrace.heads import HeadsLike
from headtrace.jobs.runner import Arrays
from headtrace.studies.competition.facts import PREMISES, Fact
from headtrace.studies.competition.inspection import factual_heads
from headtrace.studies.competition.trials import Trial, Trials
from headtrace.studies.scores import estimate

ALPHAS = (5.0, 50.0)
_BATCH_TOKENS = 4096  # nothing is recorded, and a larger batch has more beginnings in common
QUESTION_FORM = "QnA"
Scale = Literal["scores", "weights"]
_EDITS = {"scores": ScaleScores, "weights": ScaleWeights}


def steer(
    trials: Trials, heads: HeadsLike | None = None, alphas: Sequence[float] = ALPHAS, scale: Scale = "scores"
) -> list[dict[str, Any]]:
    """Count factual, counterfactual and other next tokens at each alpha. The first, alpha 1, is the baseline.

    Args:
        heads: Whose attention from the last position to the counterfactual is multiplied by alpha. By
            default the two `factual_heads`.
        scale: "scores" multiplies before the softmax, as the poster does; "weights" multiplies after it.
    """
    sweep = Sweep.of(trials, heads, alphas, scale)
    return sweep.counts(trials, sweep.run(trials, "Steering"))


def premise(
    trials: Trials,
    heads: HeadsLike | None = None,
    alphas: Sequence[float] = ALPHAS,
    scale: Scale = "scores",
    words: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """`steer` on the same facts under the poster's six premise words, any more `words`, and as a question.

    A fact with no `question` is asked as "BASE PROMPT what?"; `made_up_questions` counts those.
    """
    sweep = Sweep.of(trials, heads, alphas, scale)

    def entry(name: str, reworded: Trials) -> dict[str, Any]:
        counts = sweep.counts(reworded, sweep.run(reworded, f"Premise {name}"))
        return {"premise": name, "example": reworded.rows[0].fact.text, "steer": counts}

    entries = [
        entry(word, trials.reworded(partial(Fact.with_premise, word=word)))
        for word in dict.fromkeys([*PREMISES, *words])
    ]
    made_up = {"made_up_questions": sum(not row.fact.question for row in trials.rows)}
    return [*entries, entry(QUESTION_FORM, trials.reworded(Fact.as_question)) | made_up]


@dataclass(frozen=True)
class Sweep:
    """The heads to steer, and the alphas to try. The first alpha is 1, the baseline."""

    heads: tuple[Head, ...]
    alphas: tuple[float, ...]
    scale: Scale

    @classmethod
    def of(cls, trials: Trials, heads: HeadsLike | None, alphas: Sequence[float], scale: Scale) -> "Sweep":
        """Check the caller's settings, and find the heads if none are named."""
        if scale not in _EDITS:
            raise InputError(f"scale is {scale!r}. Give 'scores' or 'weights'.")
        if not np.isfinite(alphas).all():
            raise InputError(f"The alphas are {list(alphas)}. Give finite numbers.")
        chosen = factual_heads(trials) if heads is None else known_heads(trials.model, heads)
        return cls(chosen, tuple(dict.fromkeys([1.0, *map(float, alphas)])), scale)

    def run(self, trials: Trials, stage: str) -> np.ndarray:
        """[rows, alphas]: the next token."""
        measure = partial(self.next_tokens, trials.model)
        return trials.gather(stage, repr(self), measure, _BATCH_TOKENS)["tokens"]

    def counts(
        self, trials: Trials, tokens: np.ndarray, among: np.ndarray | None = None
    ) -> list[dict[str, Any]]:
        answers, facts = np.array([row.answers for row in trials.rows]), trials.facts

        def count(said: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
            factual, counterfactual = (said[rows, None] == answers[rows]).T
            return {
                "factual": int(factual.sum()),
                "counterfactual": int(counterfactual.sum()),
                "other": int((~factual & ~counterfactual).sum()),
                "factual_share": estimate(factual, facts[rows]) if rows.any() else None,
            }

        edit = {"heads": list(map(str, self.heads)), "scale": self.scale}
        return [
            {"alpha": alpha} | trials.split_by_spelling(partial(count, said), among) | edit
            for alpha, said in zip(self.alphas, tokens.T, strict=True)
        ]

    def edits(self, row: Trial, alpha: float) -> list[Edit]:
        return [] if alpha == 1 else [_EDITS[self.scale](self.heads, row.attribute, alpha, rows="last")]

    def next_tokens(self, model: Model, rows: Sequence[Trial]) -> Arrays:
        # Only the last row is edited, so all that comes before it is read once for the whole sweep.
        prefix = model.prefill(*(row.ids[:-1] for row in rows))
        tokens = []
        for alpha in self.alphas:
            jobs = [Job(row.ids, edits=self.edits(row, alpha)) for row in rows]
            tokens.append([int(run.logits[0].argmax()) for run in model.run_batch(jobs, prefix=prefix)])
        return {"tokens": np.array(tokens).T}
