"""Run a model with its attention heads observed or edited. Knows nothing about questions."""

from headtrace.engine.edits import (
    Ablate,
    Edit,
    Patch,
    ScaleScores,
    ScaleWeights,
    ShiftQuery,
    ShiftScores,
    Site,
    SplitSoftmax,
)
from headtrace.engine.jobs import Job, Prefix, Run
from headtrace.engine.lens import head_logits, stream_logits
from headtrace.engine.model import Model
from headtrace.engine.recording import Record, Recording, Stream
from headtrace.engine.vectors import FunctionVectors
from headtrace.heads import Head
from headtrace.prompts.prompt import Named, Prompt

__all__ = [
    "Ablate",
    "Edit",
    "FunctionVectors",
    "Head",
    "Job",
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
    "ShiftScores",
    "Site",
    "SplitSoftmax",
    "Stream",
    "head_logits",
    "stream_logits",
]
