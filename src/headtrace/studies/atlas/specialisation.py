"""The `roles` part: how many of the in-context heads are task or retrieval heads, and where each kind is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headtrace.engine import Head
from headtrace.studies.atlas.bench import Bench
from headtrace.studies.atlas.ranking import Kind, score_heads
from headtrace.studies.scores import estimate, plain

_KINDS: tuple[Kind, ...] = ("in-context", "parametric", "task", "retrieval")


def roles(bench: Bench) -> dict[str, Any]:
    """The overlap of the in-context heads with the task and retrieval heads, and the layers of each kind.

    `overlap` has the leading in-context heads (as many as there are task heads), all of them, and the
    parametric heads, which are relevant too and so are a control. Each entry counts its heads by role.
    `share` is of those with a role, `chance` the same for any heads, and `same_layers` for any heads of
    their layers. `depth` has each kind's count by layer and its mean layer, beside that of the heads that
    it was chosen from. Intervals are over heads.
    """
    found, layers = score_heads(bench), list(bench.model.layers)
    task, retrieval = set(found.best("task")), set(found.best("retrieval"))
    early = {head for head, can in zip(found.heads, found.candidates("task"), strict=True) if not can}
    has_role = np.array([head in task | retrieval for head in found.heads])
    layer_of = np.array([head.layer for head in found.heads])

    def overlap(kind: Kind, heads: Sequence[Head]) -> dict[str, Any]:
        chosen = set(heads)
        return {
            "kind": kind,
            "heads": len(heads),
            "roles": {
                "task": len(chosen & task - retrieval),
                "both": len(chosen & task & retrieval),
                "retrieval": len(chosen & retrieval - task),
                "neither": len(chosen - task - retrieval - early),
                "too early for either": len(chosen & early),
            },
            "share": estimate([head in task | retrieval for head in heads]),
            "chance": plain(has_role.mean()),
            "same_layers": plain(np.mean([has_role[layer_of == head.layer].mean() for head in heads])),
        }

    def depth(kind: Kind) -> dict[str, Any]:
        own = [head.layer for head in found.best(kind)]
        return {
            "by_layer": [own.count(layer) for layer in layers],
            "mean_layer": estimate(own),
            "chance": plain(layer_of[found.candidates(kind)].mean()),
        }

    return {
        "rows": found.rows,
        "layers": layers,
        "overlap": [
            overlap("in-context", found.best("in-context", len(task))),
            overlap("in-context", found.best("in-context")),
            overlap("parametric", found.best("parametric")),
        ],
        "depth": {kind: depth(kind) for kind in _KINDS},
    }
