"""Tune an edit of chosen heads on development rows, then set it against random heads on held-out ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from headtrace.engine import Edit, Head, Prompt
from headtrace.studies.atlas.bench import Bench
from headtrace.studies.atlas.ranking import Kind, score_heads
from headtrace.studies.intervals import difference, estimate, plain


@dataclass(frozen=True)
class Attempt:
    """One row: the edits should make the model give `wanted` for this prompt."""

    prompt: Prompt
    wanted: str
    edits: Callable[[tuple[Head, ...], float], Sequence[Edit]]  # from the heads and the scale


def contest(
    bench: Bench,
    name: str,
    kind: Kind,
    rows: tuple[Sequence[Attempt], Sequence[Attempt]],
    shares: Sequence[float],
    scales: Sequence[float],
) -> dict[str, Any]:
    """`rows` are for tuning and for reporting. Each reported row gets its own draw of random heads."""
    found, (tuning, held_out) = score_heads(bench), rows

    def recall(stage: str, attempts: Sequence[Attempt], heads: Callable[[int], Any], scale: float) -> Any:
        edits = [one.edits(heads(at), scale) if heads(at) else [] for at, one in enumerate(attempts)]
        return bench.recall(f"{name}: {stage}", [(one.prompt, [one.wanted]) for one in attempts], edits)

    def chosen(stage: str, attempts: Sequence[Attempt], count: int, scale: float) -> Any:
        heads = found.best(kind, count)
        return recall(f"{stage} {count} heads at {scale:g}", attempts, lambda _: heads, scale)

    grid = list(product(dict.fromkeys(map(bench.share_of_heads, shares)), scales))
    tried = [chosen("trying", tuning, *setting).mean() if tuning else 0.0 for setting in grid]
    count, scale = grid[tried.index(max(tried))]
    ours = chosen("with", held_out, count, scale)
    drawn = recall("random heads", held_out, lambda at: bench.random_heads(count, at), scale)
    return {
        "name": name,
        "heads": list(map(str, found.best(kind, count))),
        "scale": scale,
        "chosen": estimate(ours),
        "random": estimate(drawn),
        "unedited": estimate(recall("unedited", held_out, lambda _: (), scale)),
        "against_random": difference(ours, drawn),
        "tuning": {
            "rows": len(tuning),
            "tried": [
                {"heads": count, "scale": scale, "recall": plain(score)}
                for (count, scale), score in zip(grid, tried, strict=True)
            ],
        },
    }
