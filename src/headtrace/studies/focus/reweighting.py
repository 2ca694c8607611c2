"""The `reweight` part: split softmax on the gold passage, which is given."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from headtrace.datasets.retrieval import Retrieval, has_answer
from headtrace.engine import Edit, Head, Prompt, SplitSoftmax
from headtrace.studies.focus.bench import Bench, Setting, passage_span, unedited
from headtrace.studies.focus.contextual import contextual_heads
from headtrace.studies.scores import difference, estimate

_RAISED, _LOWERED = 0.1, 3.0  # the headline taus, fixed beforehand
_TAUS, _COUNTS = (0.1, 0.3, 0.6, 1.5, 3.0), (5, 20, 50)


def split_softmax(bench: Bench, heads: Sequence[Head] | int, tau: float = _RAISED) -> Setting:
    """On the gold passage. A number stands for that many random heads, drawn anew for each question."""

    def edits(prompt: Prompt, row: Retrieval) -> list[Edit]:
        rng = random.Random(row.question)
        own = rng.sample(bench.model.heads, heads) if isinstance(heads, int) else heads
        return [SplitSoftmax(own, passage_span(prompt, row.gold), tau, rows=bench.acting(prompt))]

    return edits


def reweight(bench: Bench) -> dict[str, Any]:
    """Accuracy with the contextual heads turned to the gold passage or from it, and with random heads.

    The baselines have the gold passage alone, and the distractors alone. `settings` has each one's accuracy
    and paired change, also by the gold passage's position. `sweep` is over tau and the count. It and the
    distractors have fewer rows.
    """
    rows, chosen = bench.held_out, contextual_heads(bench)

    split = partial(split_softmax, bench)
    headline = {
        "all passages": unedited,
        f"tau {_RAISED:g}": split(chosen, _RAISED),
        f"tau {_LOWERED:g}": split(chosen, _LOWERED),
        f"tau {_RAISED:g}, random heads": split(len(chosen), _RAISED),
    }
    sets = {len(own): own for own in (contextual_heads(bench, count) for count in _COUNTS)}
    grid = list(product(sets, _TAUS))
    swept = [split(sets[count], tau) for count, tau in grid]
    first = bench.accuracy("Sweeping tau", rows[: bench.swept], [*headline.values(), *swept])
    rest = bench.accuracy("Reweighting", rows[bench.swept :], list(headline.values()))
    right = dict(zip(headline, np.concatenate([first[: len(headline)], rest], 1), strict=True))
    for name, own, wanted in (("gold alone", rows, True), ("distractors alone", rows[: bench.swept], False)):
        answered = zip(bench.replies(name.capitalize(), own, wanted), own, strict=True)
        right[name] = np.array([has_answer(reply.text, row.answers) for reply, row in answered])
    base, positions = right["all passages"], np.array([row.gold for row in rows])
    places = np.unique(positions)
    points = [*zip(grid, first[len(headline) :], strict=True), *(((count, 1.0), first[0]) for count in sets)]
    return {
        "heads": len(chosen),
        "positions": places.tolist(),
        "settings": {
            name: {
                "accuracy": estimate(scores),
                "change": None if scores is base else difference(scores, base[: len(scores)]),
                "by_position": [estimate(scores[positions[: len(scores)] == at]) for at in places],
            }
            for name, scores in right.items()
        },
        "sweep": [{"heads": count, "tau": tau, "accuracy": estimate(own)} for (count, tau), own in points],
    }
