"""The `ablation` and `transfer` parts: recall when some heads put out nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headtrace.engine import Ablate, Head
from headtrace.studies.atlas.bench import Bench, Condition
from headtrace.studies.atlas.items import Question
from headtrace.studies.atlas.ranking import Kind, score_heads
from headtrace.studies.intervals import difference, estimate

_KINDS: tuple[Kind, ...] = ("in-context", "parametric", "AWR")
_SEEDS = (0, 1, 2)
_STEPS = (0.25, 0.5, 1.0)  # of the full count


def ablation(bench: Bench) -> list[dict[str, Any]]:
    """Recall on held-out questions without the in-context, parametric, AWR or random heads, by condition.

    `removed` has the full count of heads on all rows, with the paired `change` and `against_random`. `curve`
    has several counts on the first quarter of the rows. Random heads are the mean of three seeds.
    """
    questions = bench.questions("test", bench.limit)
    return [_removal(bench, questions, one, _STEPS) for one in ("closed-book", "oracle", "counterfactual")]


def transfer(bench: Bench) -> list[dict[str, Any]]:
    """`ablation` of the same heads on other questions, such as TriviaQA's, at the full count alone."""
    questions = bench.material.transfer[: bench.limit]
    return [_removal(bench, questions, one, _STEPS[-1:]) for one in ("closed-book", "oracle")]


def _removal(
    bench: Bench, questions: Sequence[Question], condition: Condition, steps: Sequence[float]
) -> dict[str, Any]:
    found, cases = score_heads(bench), [bench.posed(question, condition) for question in questions]
    counts = sorted({max(1, round(step * len(found.best("in-context")))) for step in steps})
    first, rest = cases[: bench.fewer(4)], cases[bench.fewer(4) :]

    def recall(name: str, removed: Sequence[Head], whole: bool) -> np.ndarray:
        stage, edits = (
            f"{condition}, without {len(removed)} {name} heads",
            [Ablate(removed)] if removed else [],
        )
        stage = stage if removed else f"{condition}, with all heads"
        return np.concatenate(
            [bench.recall(stage, part, [edits] * len(part)) for part in [first, rest][: 1 + whole]]
        )

    def draws(count: int) -> list[np.ndarray]:
        return [
            recall(f"random ({seed + 1})", bench.random_heads(count, seed), count == counts[-1])
            for seed in _SEEDS
        ]

    def by_kind(count: int) -> dict[str, np.ndarray]:
        scores = {str(kind): recall(kind, found.best(kind, count), count == counts[-1]) for kind in _KINDS}
        return scores | {"random": np.mean(drawn[count], 0)}

    intact, drawn = recall("", (), True), {count: draws(count) for count in counts}
    by_count = [by_kind(count) for count in counts]
    full = by_count[-1]
    return {
        "condition": condition,
        "heads": counts[-1],
        "intact": estimate(intact),
        "removed": {
            kind: {
                "recall": estimate(scores),
                "change": difference(scores, intact),
                "against_random": None if kind == "random" else difference(scores, full["random"]),
            }
            for kind, scores in full.items()
        },
        "random_draws": list(map(estimate, drawn[counts[-1]])),
        "in_context_against_awr": difference(full["in-context"], full["AWR"]),
        "curve": {
            "heads": [0, *counts],
            "recall": {
                kind: [
                    estimate(scores[: len(first)]) for scores in (intact, *(one[kind] for one in by_count))
                ]
                for kind in full
            },
        },
    }
