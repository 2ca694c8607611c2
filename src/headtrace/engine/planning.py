"""Examine a model, and check a job against it before any of the job is read."""

from typing import Any

import torch
from torch import Tensor

from headtrace.decoding import check_fit
from headtrace.engine.adapters import unwrapped
from headtrace.engine.anatomy import examine
from headtrace.engine.call import Call
from headtrace.engine.checking import checked
from headtrace.engine.edits import STAGES, stages_of
from headtrace.engine.int8 import is_int8
from headtrace.engine.jobs import Job, Run, token_ids
from headtrace.engine.placement import working_device
from headtrace.engine.recorder import Recorder
from headtrace.engine.rows import resolve_rows
from headtrace.errors import InputError
from headtrace.heads import Head, HeadsLike, as_heads


class ModelParts:
    """What is known of a model before any run. `Model` adds the ways to run it."""

    def __init__(self, module: Any, tokenizer: Any = None) -> None:
        self.module = module = unwrapped(module)
        self.tokenizer = tokenizer
        self.anatomy, probe = examine(module)
        self.anatomy = checked(module, self.anatomy, probe)
        self.name: str = getattr(module, "name_or_path", "") or type(module).__name__
        self.window = self.anatomy.window
        self.layers = tuple(sorted(self.anatomy.layers))  # those with attention
        layers = self.anatomy.layers
        self.heads = tuple(Head(layer, at) for layer in self.layers for at in range(layers[layer].heads))

    @property
    def precision(self) -> str:
        """The name of the weights' dtype, such as "float32"."""
        return "int8" if is_int8(self.module) else str(self.module.dtype).removeprefix("torch.")

    @property
    def end_tokens(self) -> set[int]:
        """The checkpoint's end tokens, as transformers' `generate` uses them."""
        for holder in (getattr(self.module, "generation_config", None), self.tokenizer):
            if (ends := getattr(holder, "eos_token_id", None)) is not None:
                return {ends} if isinstance(ends, int) else set(ends)
        return set()


def plan(model: ModelParts, job: Job, answer_length: int) -> Call:
    """The call for a job whose answer takes at most this many tokens."""
    prompt_length = len(token_ids(job.prompt))
    check_fit(model, prompt_length, answer_length)
    call, length, record = Call(), prompt_length + answer_length, job.record
    for edit in job.listed_edits:
        name = type(edit).__name__
        if not stages_of(edit):
            raise InputError(f"{name} would do nothing. Override one of: {', '.join(STAGES)}.")
        known_heads(model, edit.heads)
        edit.check(length)
        call.add(edit, resolve_rows(edit.rows, prompt_length, length, f"{name}'s rows"))
    if record is not None:
        heads = model.heads if record.heads is None else known_heads(model, record.heads)
        if unknown := set(record.states) - set(model.layers):
            raise InputError(f"{model.name} has no attention layer {min(unknown)}. Model.layers lists them.")
        rows = resolve_rows(record.rows, prompt_length, length, "Record's rows")
        call.recorder = Recorder(record, heads, rows, result_device(model, job))
    return call


def plan_reading(model: ModelParts, job: Job) -> Call:
    """The call for a job whose answer is given whole."""
    call = plan(model, job, len(job.answer))
    if call.recorder:
        call.recorder.reserve(len(token_ids(job.prompt)) + len(job.answer))
    return call


def finished(model: ModelParts, job: Job, answer: tuple[int, ...], logits: Tensor, call: Call) -> Run:
    """The run of a job whose call has been fed to its end."""
    recording = call.recorder.take(call.positions.stop) if call.recorder else None
    return Run(answer, logits.to(result_device(model, job)), recording)


def result_device(model: ModelParts, job: Job) -> torch.device:
    """Where the job's run is to lie."""
    return working_device(model.module.get_input_embeddings()) if job.on_device else torch.device("cpu")


def known_heads(model: ModelParts, names: HeadsLike) -> tuple[Head, ...]:
    """The named heads, all of which the model has."""
    heads, layers = as_heads(names), model.anatomy.layers
    if not heads:
        raise InputError("No heads are named. Name at least one, as in L10H7.")
    for head in heads:
        if head.layer not in layers or not 0 <= head.index < layers[head.layer].heads:
            raise InputError(
                f"{model.name} has no head {head}. Its heads run from {model.heads[0]} to "
                f"{model.heads[-1]}; Model.heads lists them."
            )
    return heads
