"""Load a GGUF file, and check that what headtrace works out from its copies is what llama.cpp computed."""

from typing import Any

import numpy as np

from headtrace.backends.llamacpp.attention import cached, weight_blocks
from headtrace.backends.llamacpp.context import Context, Tap
from headtrace.backends.llamacpp.model import GgufModel
from headtrace.errors import ModelError

_TEXT = "The Velmor bridge over the Arle opened in 1987."
_PREFIX = 4  # tokens
# llama.cpp rounds queries to 16 bits, and a quantised layer's input to 8. A misreading is off by far more.
_ATTENTION_TOLERANCE, _LENS_TOLERANCE = 0.05, 0.2


def load_gguf(
    name: str, device: Any = None, dtype: Any = None, device_map: Any = None, quantize: Any = None
) -> GgufModel:
    """Takes the options of `Tracer.from_pretrained`, and refuses those that only transformers has."""
    if str(device or "auto") not in ("auto", "cpu"):
        raise ModelError(f"llama.cpp cannot honour device {device}. Give cpu, or auto for its build's GPU.")
    for option, value in {"dtype": dtype, "device_map": device_map, "quantize": quantize}.items():
        if value is not None and (option, value) != ("dtype", "auto"):
            raise ModelError(f"llama.cpp cannot honour {option}, and runs {name} as it is. Leave that out.")
    _check_reading(model := GgufModel(name, on_cpu=str(device) == "cpu"))
    return model


def _check_reading(model: GgufModel) -> None:
    """Read a few tokens as a request does: a restored prefix, then several at once, and then one."""
    ids, last = model.tokenizer.encode(_TEXT)[: model.window], model.layers[-1]
    before, middle, after = (
        name.encode() for name in (f"l_out-{last - 1}", f"ffn_inp-{last}", f"l_out-{last}")
    )
    prefix, tap = Context(model, len(ids)), Tap(model.layers, {before, middle, after})
    prefix.feed(ids[:_PREFIX])
    context, rows = Context(model, len(ids), prefix.save()), len(ids) - _PREFIX
    steps = ids[_PREFIX:-1], ids[-1:]
    logits = np.concatenate([context.feed(step, len(step), tap).copy() for step in steps])

    def compare(what: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
        if not np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs):
            raise _misread(model, f"{what} is not what llama.cpp computes")

    if tap.layer != last or not all(name in tap.pieces for name in tap.names):
        raise _misread(model, "its layers are not built as expected")
    for layer, (keys, values, scale) in tap.attended.items():
        outputs, own_values = tap.rows(("outputs", layer), rows), cached(values, len(ids))
        ours, queries = np.empty_like(outputs), tap.rows(("queries", layer), rows) * scale
        for heads, block, weights in weight_blocks(queries, cached(keys, len(ids))):
            group = heads.start // len(weights)
            ours[block, heads] = (weights @ own_values[group]).swapaxes(0, 1)
        compare(f"the attention of layer {layer}", ours, outputs, _ATTENTION_TOLERANCE)
    written = (outputs.swapaxes(0, 1) @ model.lens.projection(last).swapaxes(1, 2)).sum(0)
    added = tap.rows(middle, rows) - tap.rows(before, rows)
    compare("what its heads add", written + model.lens.bias(last), added, _LENS_TOLERANCE)
    states = tap.rows(after, rows)
    best = (model.lens.directions(logits.argmax(-1).tolist(), states) * states).sum(-1)
    compare(
        "the logit lens", best / (model.file.setting("{}.logit_scale") or 1), logits.max(-1), _LENS_TOLERANCE
    )


def _misread(model: GgufModel, cause: str) -> ModelError:
    return ModelError(
        f"headtrace would misread {model.name} on this build of llama.cpp: {cause}. "
        "Give its transformers checkpoint instead."
    )
