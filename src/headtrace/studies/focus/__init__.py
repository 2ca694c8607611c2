"""Focus: the heads that decide whether a model is distracted, and how to turn them (arXiv 2503.23306).

Each part takes the `Bench` that `prepare` makes, and returns its section of results.json.
"""

from headtrace.studies.focus.bench import Bench, prepare
from headtrace.studies.focus.contextual import contextual_heads, heads, sparsity
from headtrace.studies.focus.gains import alignment, control
from headtrace.studies.focus.helmet import helmet
from headtrace.studies.focus.material import Material, load_material
from headtrace.studies.focus.reweighting import reweight
from headtrace.studies.focus.training import Trained, directions, train_directions

__all__ = [
    "Bench",
    "Material",
    "Trained",
    "alignment",
    "contextual_heads",
    "control",
    "directions",
    "heads",
    "helmet",
    "load_material",
    "prepare",
    "reweight",
    "sparsity",
    "train_directions",
]
