"""Run a model with its attention heads observed or edited. Knows nothing about questions."""

from headtrace.engine.edits import (
    Ablate,
    Edit,
    Patch,
    ScaleScores,
    ScaleWeights,
    ShiftQuery,
    Site,
    SplitSoftmax,
)
from headtrace.engine.heads import Head
from headtrace.engine.lens import head_logits
from headtrace.engine.model import Model, Prefix, Run
from headtrace.engine.recording import Record, Recording
from headtrace.text.prompt import Named, Prompt

__all__ = [
    "Ablate",
    "Edit",
    "Head",
    "Model",
    "Named",
    "Patch",
    "Prefix",
    "Prompt",
    "Record",
    "Recording",
    "Run",
    "ScaleScores",
    "ScaleWeights",
    "ShiftQuery",
    "Site",
    "SplitSoftmax",
    "head_logits",
]
