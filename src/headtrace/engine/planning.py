"""Check a job against a model before any of it is read, and turn it into a call."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from headtrace.decoding import check_context_length, check_fit
from headtrace.engine.call import Call
from headtrace.engine.edits import STAGES, stages_of
from headtrace.engine.jobs import Job, Run, Tokens, token_ids
from headtrace.engine.placement import working_device
from headtrace.engine.recorder import Recorder
from headtrace.engine.rows import resolve_rows
from headtrace.errors import InputError
from headtrace.heads import Head, HeadsLike, as_heads

if TYPE_CHECKING:
    from headtrace.engine.model import Model


def plan(model: "Model", job: Job, answer_length: int) -> Call:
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


def finished(model: "Model", job: Job, answer: tuple[int, ...], logits: Tensor, call: Call) -> Run:
    """The run of a job whose call has been fed to its end."""
    recording = call.recorder.take(call.positions.stop) if call.recorder else None
    return Run(answer, logits.to(result_device(model, job)), recording)


def result_device(model: "Model", job: Job) -> torch.device:
    """Where the job's run is to lie."""
    return working_device(model.module.get_input_embeddings()) if job.on_device else torch.device("cpu")


def known_heads(model: "Model", names: HeadsLike) -> tuple[Head, ...]:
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


def check_budget(model: "Model", prompt: Tokens, max_new_tokens: int) -> None:
    """Refuse a limit on new tokens that is no count, or that the window cannot hold."""
    check_context_length(model, len(token_ids(prompt)), max_new_tokens)
