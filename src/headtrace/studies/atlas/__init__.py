"""The atlas of in-context learning: which heads read the prompt, and which recall (arXiv 2505.15807).

Each part takes the `Bench` that `prepare` makes, and returns its section of results.json.
"""

from headtrace.studies.atlas.bench import Bench, prepare
from headtrace.studies.atlas.copying import copy_span, needle
from headtrace.studies.atlas.functions import vectors
from headtrace.studies.atlas.material import Material, load_material
from headtrace.studies.atlas.provenance import probe
from headtrace.studies.atlas.ranking import HeadScores, heads, score_heads
from headtrace.studies.atlas.removal import ablation, transfer
from headtrace.studies.atlas.specialisation import roles

__all__ = [
    "Bench",
    "HeadScores",
    "Material",
    "ablation",
    "copy_span",
    "heads",
    "load_material",
    "needle",
    "prepare",
    "probe",
    "roles",
    "score_heads",
    "transfer",
    "vectors",
]
