"""The loader's quantisation option, and the libraries that quantised checkpoints need."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from headtrace.errors import ModelError, needs_extra

if TYPE_CHECKING:
    from transformers.utils.quantization_config import QuantizationConfigMixin

Quantize: TypeAlias = "str | QuantizationConfigMixin | None"

# transformers names one missing library at a time, and its own error covers the rarer methods.
_LIBRARIES = {
    "awq": ("gptqmodel",),
    "gptq": ("gptqmodel", "optimum"),
    "bitsandbytes": ("bitsandbytes",),
    "compressed-tensors": ("compressed_tensors",),
    "torchao": ("torchao",),
}


def choose_quantisation(quantize: Quantize, dtype: torch.dtype) -> Any:
    """transformers' config for "8bit" or "4bit". One of its own configs is passed on."""
    if quantize is None or hasattr(quantize, "quant_method"):
        return quantize
    if quantize not in ("8bit", "4bit"):
        raise ModelError(
            f"Unknown quantisation {quantize!r}. Use 8bit, 4bit or a quantization config of transformers."
        )
    with needs_extra("quantize", f"Quantising to {quantize}"):
        import_module("accelerate")
        import_module("bitsandbytes")
    from transformers import BitsAndBytesConfig

    if quantize == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)


def stored_method(config: Any) -> str | None:
    """How a checkpoint's weights are quantised, if they are."""
    for holder in (config, config.get_text_config()):
        if stored := getattr(holder, "quantization_config", None):
            return stored.get("quant_method", "bitsandbytes")  # its oldest checkpoints name no method
    return None


def check_libraries(source: str, method: str) -> None:
    """Refuse a quantised checkpoint that cannot be run here, before its weights are downloaded."""
    needed = (*_LIBRARIES.get(method, ()), "accelerate")
    if missing := [name.replace("_", "-") for name in needed if not find_spec(name)]:
        raise ModelError(
            f"{source} is quantised with {method}, which needs {' and '.join(missing)}. "
            f"Run: pip install {' '.join(missing)}"
        )
