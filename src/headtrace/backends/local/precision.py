"""Load a model for the product, in the fastest precision that the processor runs well."""

import os
from typing import Any

from headtrace.backends.local.identity import identify
from headtrace.engine import int8
from headtrace.engine.linears import is_quantised
from headtrace.engine.loading import choose_device, choose_dtype, load


def load_fastest(
    name: str | os.PathLike[str], device: Any, dtype: Any, device_map: Any, quantize: Any
) -> tuple[Any, Any]:
    """As the engine's `load`, but on a CPU the default is 8-bit products, where the model is wide enough."""
    is_asked = str(dtype).removeprefix("torch.") == "int8"
    is_plain = device_map is None and quantize is None and choose_device(device).type == "cpu"
    if not ((is_asked or dtype in (None, "auto")) and is_plain and int8.is_available()):
        return load(name, device, dtype, device_map, quantize)
    module, tokenizer = load(name, device, None, as_stored=True)
    if is_quantised(module) or hasattr(module, "peft_config"):
        choose_dtype(dtype, module.device)  # which refuses int8
        return module, tokenizer
    weights = identify(module)
    # All layers or none, since one float32 product would make a result depend on its batch.
    int8.use_int8(module, 1 if is_asked or int8.has_wide_layers(module) else int8.NARROWEST)
    if int8.is_int8(module):
        module.exact_weights = weights
    return module, tokenizer
