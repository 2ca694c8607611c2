"""Where to cut a batch, so that what its sequences begin with in common is read once."""

import os
from collections.abc import Sequence
from itertools import pairwise

_PASS_COST = 24  # tokens; about what one more pass, and one more copy of the cache, cost


def shared_stages(rows: Sequence[Sequence[int]], limit: int) -> list[int]:
    """The cheapest columns, up to `limit`, at which to stop and let equal beginnings part."""
    agreed = [len(os.path.commonprefix(pair)) for pair in pairwise(sorted(map(tuple, rows)))]
    cheapest: dict[int, tuple[int, list[int]]] = {0: (0, [])}
    for stop in sorted({min(length, limit) for length in agreed} - {0}):
        distinct = 1 + sum(length < stop for length in agreed)
        cheapest[stop] = min(
            (cost + distinct * (stop - start) + _PASS_COST, [*stops, stop])
            for start, (cost, stops) in cheapest.items()
        )
    return min((cost - len(rows) * stop, stops) for stop, (cost, stops) in cheapest.items())[1]
