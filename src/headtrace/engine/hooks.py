"""Read and edit head outputs where they enter the output projection, since some families gate them first."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.call import CURRENT
from headtrace.engine.norms import norm_scale
from headtrace.engine.rows import within


@contextmanager
def hooks_on(anatomy: Anatomy) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(anatomy.final_norm.register_forward_pre_hook(partial(_before_norm, None)))
        for number, layer in anatomy.layers.items():
            hook = partial(_before_projection, number, layer.heads)
            stack.enter_context(layer.projection.register_forward_pre_hook(hook))
            if layer.norm_after is not None:
                stack.enter_context(layer.norm_after.register_forward_pre_hook(partial(_before_norm, number)))
        yield


def _before_projection(
    layer: int, heads: int, _: nn.Module, inputs: tuple[Tensor, ...]
) -> tuple[Tensor, ...] | None:
    call = CURRENT.get()
    if call is None:
        return None
    recorder, edited = call.recorder, call.active(layer, "output")
    recorded = recorder and recorder.record.outputs and layer in recorder.indices and call.recorded_rows()
    if not (edited or recorded):
        return None
    z = inputs[0].reshape(len(call.positions), heads, -1).transpose(0, 1)  # [heads, rows, width]
    z = call.apply(layer, "output", z, range(heads), call.positions, range(0))
    if recorder and recorded:
        recorder.add_output(layer, z[recorder.indices[layer], within(recorded, call.positions)])
    return (z.transpose(0, 1).reshape(inputs[0].shape), *inputs[1:]) if edited else None


def _before_norm(layer: int | None, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    call = CURRENT.get()
    if call and call.recorder and call.recorder.record.outputs and (rows := call.recorded_rows()):
        hidden = inputs[0].reshape(len(call.positions), -1)[within(rows, call.positions)]
        call.recorder.add_scale(layer, norm_scale(norm, hidden))
