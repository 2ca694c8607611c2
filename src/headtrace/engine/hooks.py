"""Hooks on the residual stream and on head outputs.

Head outputs are read and edited where they enter the output projection, since some families gate them first.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.attachment import forward_set_to
from headtrace.engine.blockwise import blockwise_mlps
from headtrace.engine.call import CURRENT
from headtrace.engine.cpu import fast_products
from headtrace.engine.norms import norm_scale
from headtrace.engine.placement import index_select
from headtrace.engine.recorder import Recorder
from headtrace.engine.rows import within

_ROTATING = threading.Lock()


@contextmanager
def hooks_on(anatomy: Anatomy) -> Iterator[None]:
    """Put on all hooks and fast paths. They do nothing in a thread that has no run of ours."""
    with ExitStack() as stack:
        keep = stack.enter_context
        keep(fast_products(anatomy.linears))
        if torch.cuda.is_initialized():  # cuDNN's attention plans anew for each length, and so at each step
            keep(sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]))
        keep(blockwise_mlps(anatomy))
        keep(forward_set_to(anatomy.rescaling, _one_thread_at_a_time))
        keep(anatomy.final_norm.register_forward_pre_hook(partial(_before_norm, None)))
        for number, layer in anatomy.layers.items():
            keep(layer.projection.register_forward_pre_hook(partial(_before_projection, number, layer.heads)))
            if layer.norm_after is not None:
                keep(layer.norm_after.register_forward_pre_hook(partial(_before_norm, number)))
            writer = layer.norm_after or layer.projection
            keep(writer.register_forward_hook(partial(_after_attention, number, layer.residual_scale)))
            keep(layer.block.register_forward_hook(partial(_after_block, number), with_kwargs=True))
        yield


def _one_thread_at_a_time(rotary: Any, *given: Any, **named: Any) -> Any:
    """Longrope writes the frequencies for a pass into a buffer that all threads share, and then reads it."""
    with _ROTATING:
        return type(rotary).forward(rotary, *given, **named)


def _own_rows(hidden: Tensor, item: int) -> Tensor:
    """[rows, width]: one sequence's rows of a batch, without its padding."""
    calls = CURRENT.get()
    if packed := calls[item].packed:
        return hidden.view(-1, hidden.shape[-1])[packed.rows]
    return hidden.reshape(len(calls), -1, hidden.shape[-1])[item, -len(calls[item].positions) :]


def _recorded(hidden: Tensor, wants: Callable[[Recorder], object]) -> Iterator[tuple[Recorder, Tensor]]:
    """The recorded rows of each sequence whose recorder `wants` them."""
    for item, call in enumerate(CURRENT.get()):
        recorder = call.recorder
        if recorder and wants(recorder) and (rows := call.recorded_rows()):
            yield recorder, _own_rows(hidden, item)[within(rows, call.positions)]


def _wants_stream(recorder: Recorder) -> bool:
    return recorder.record.stream


def _before_projection(
    layer: int, heads: int, _: nn.Module, inputs: tuple[Tensor, ...]
) -> tuple[Tensor, ...] | None:
    hidden = inputs[0]
    if edited := [(item, call) for item, call in enumerate(CURRENT.get()) if call.active(layer, "output")]:
        hidden = hidden.clone(memory_format=torch.contiguous_format)
        for item, call in edited:
            z = _own_rows(hidden, item).unflatten(1, (heads, -1)).transpose(0, 1)  # [heads, rows, width]
            z.copy_(call.apply(layer, "output", z, range(heads), call.positions, range(0)))
    for recorder, rows in _recorded(hidden, lambda own: own.record.outputs and layer in own.indices):
        recorder.add(
            "outputs", layer, index_select(rows.unflatten(1, (heads, -1)), recorder.indices[layer], 1)
        )
    return (hidden, *inputs[1:]) if edited else None


def _before_norm(layer: int | None, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    for recorder, rows in _recorded(inputs[0], lambda own: own.record.outputs or own.record.stream):
        recorder.add("scales", layer, norm_scale(norm, rows))


def _after_attention(layer: int, scale: float, _: nn.Module, __: object, output: Tensor) -> None:
    for recorder, rows in _recorded(output, _wants_stream):
        recorder.add("attention", layer, rows.float() * scale)


def _after_block(
    layer: int, _: nn.Module, inputs: tuple[Tensor, ...], named: dict[str, Any], output: Any
) -> None:
    before = inputs[0] if inputs else named["hidden_states"]
    after = output if torch.is_tensor(output) else output[0]
    for part, hidden in (("before", before), ("after", after)):
        for recorder, rows in _recorded(hidden, _wants_stream):
            recorder.add(part, layer, rows.clone())
    for recorder, rows in _recorded(after, lambda own: layer in own.record.states):
        recorder.add("states", layer, rows.clone())
