"""Load a model and its tokenizer onto a device."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.utils import cached_file

from headtrace.engine.quantising import Quantize, check_libraries, choose_quantisation, stored_method
from headtrace.engine.tokenizing import load_tokenizer
from headtrace.errors import HeadtraceError, ModelError, first_line, needs_extra

DeviceMap = str | Mapping[str, str | int | torch.device] | None
_SPREADS = ("auto", "balanced", "balanced_low_0", "sequential")
_DTYPES = {
    **dict.fromkeys(("float32", "fp32"), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
}


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device if it is present. By default CUDA, then MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    if name in (None, "auto"):
        return torch.device(present[0])
    try:
        device = torch.device(str(name))
    except RuntimeError:
        raise ModelError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from None
    if (device.index or 0) >= counts.get(device.type, 0):
        raise ModelError(f"Device {name} is not available here. Use one of: {', '.join(present)}.")
    return device


def choose_dtype(name: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """The named precision, or by default the one that suits the device."""
    if name in (None, "auto"):
        # Most CPUs, and GPUs before Ampere, only emulate bfloat16. float16 overflows in some models.
        is_old_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
        return torch.float32 if device.type == "cpu" or is_old_gpu else torch.bfloat16
    key = str(name).removeprefix("torch.")
    if key == "int8":
        raise ModelError(
            "int8 is for checking answers on a CPU with AVX2, with no adapter, device map or quantisation. "
            "The engine and the studies stay exact. Use auto or float32."
        )
    if key not in _DTYPES:
        raise ModelError(f"Unknown dtype {name!r}. Use auto, int8, float32, bfloat16 or float16.")
    return _DTYPES[key]


def load(
    name: str | os.PathLike[str],
    device: str | torch.device | None,
    dtype: str | torch.dtype | None,
    device_map: DeviceMap = None,
    quantize: Quantize = None,
    as_stored: bool = False,
) -> tuple[Any, Any]:
    """A model and tokenizer from a hub name or a folder. Code in the checkpoint is never run.

    With `as_stored`, weights that are neither quantised nor adapted keep the checkpoint's precision.
    """
    target, places = _choose_places(device, device_map)
    precision = choose_dtype(dtype, target)
    quantisation = choose_quantisation(quantize, precision)
    source = str(Path(name).expanduser()) if str(name).startswith("~") else str(name)
    with _explaining(source, target):
        base = _base_of(source)
        config = AutoConfig.from_pretrained(base, trust_remote_code=False)
        if method := stored_method(config):
            if isinstance(quantize, str):
                raise ModelError(f"{base} is already quantised, with {method}. Load it without quantize.")
            check_libraries(base, method)
        if places is None and (method or quantisation):
            places = {"": target}  # most quantised weights cannot be moved once they are loaded
        options = {"device_map": places} | ({"quantization_config": quantisation} if quantisation else {})
        wanted = (
            "auto" if as_stored and not (method or _stored_json(source, "adapter_config.json")) else precision
        )
        module, report = _auto_class(config).from_pretrained(
            base, dtype=wanted, trust_remote_code=False, output_loading_info=True, **options
        )
        _check_complete(base, module, report["missing_keys"])
        if base != source:
            _check_complete(source, module, getattr(module.load_adapter(source), "missing_keys", ()))
            module.name_or_path = source
        has_tokenizer = base == source or _stored_json(source, "tokenizer_config.json")
        tokenizer = _with_chat_template(source if has_tokenizer else base, config)
        _fuse_gelu(module)
        return module if places else module.to(target), tokenizer


def _choose_places(device: str | torch.device | None, device_map: DeviceMap) -> tuple[torch.device, Any]:
    """The device that decides the default precision, and any map for accelerate."""
    if device_map is None:
        return choose_device(device), None
    if device not in (None, "auto"):
        raise ModelError("Both device and device_map say where the model goes. Give only one.")
    if not isinstance(device_map, Mapping) and device_map not in _SPREADS:
        try:
            return choose_device(device_map), None
        except ModelError as error:
            raise ModelError(f"{error} device_map can also be one of: {', '.join(_SPREADS)}.") from None
    with needs_extra("device-map", "device_map"):
        import_module("accelerate")
    if isinstance(device_map, str):
        return choose_device(None), device_map
    named = [f"cuda:{place}" if isinstance(place, int) else place for place in device_map.values()]
    devices = [choose_device(place) for place in named if place != "disk"]
    return next((one for one in devices if one.type != "cpu"), torch.device("cpu")), dict(device_map)


@contextmanager
def _explaining(source: str, target: torch.device) -> Iterator[None]:
    try:
        yield
    except HeadtraceError:
        raise
    except torch.OutOfMemoryError as error:
        raise ModelError(
            f"{source} does not fit on {target}. Quantise it, spread it with a device map, or use a smaller "
            "dtype, a smaller model or the CPU."
        ) from error
    except (ImportError, RuntimeError) as error:  # a quantiser's own, on the library or hardware it lacks
        raise ModelError(f"Cannot load the model {source!r} here: {first_line(error)}") from error
    except (OSError, ValueError, SafetensorError) as error:
        raise ModelError(
            f"Cannot load the model {source!r}: {first_line(error)}\nGive the Hugging Face name of a "
            "causal language model, or a folder that holds its config, weights and tokenizer."
        ) from error


def _stored_json(source: str, file: str) -> dict[str, Any]:
    """Empty if the checkpoint has no such file."""
    try:
        path = cached_file(source, file)
    except OSError:
        return {}
    return json.loads(Path(path).read_text(encoding="utf-8")) if path else {}


def _base_of(source: str) -> str:
    """The checkpoint with the weights: `source` itself, unless it holds only an adapter."""
    if not (adapter := _stored_json(source, "adapter_config.json")):
        return source
    with needs_extra("lora", f"The adapter {source}"):
        import_module("peft")
    if (Path(source) / "config.json").exists():
        return source  # transformers loads an adapter that lies beside its model
    if not (base := adapter.get("base_model_name_or_path")):
        raise ModelError(
            f"The adapter {source!r} names no model. Set base_model_name_or_path in its adapter_config.json."
        )
    return base


def _auto_class(config: Any) -> Any:
    """Some models that also read images are not listed as causal, though on text they are."""
    kind = type(config)
    is_unlisted = kind not in MODEL_FOR_CAUSAL_LM_MAPPING and kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return AutoModelForImageTextToText if is_unlisted else AutoModelForCausalLM


def _check_complete(source: str, module: Any, missing: Any) -> None:
    if missing:
        raise ModelError(
            f"The checkpoint {source!r} lacks {len(missing)} weights of {type(module).__name__}, such as "
            f"{min(missing)}. Use a complete causal language model."
        )


def _with_chat_template(source: str, config: Any) -> Any:
    tokenizer = load_tokenizer(source)
    if config.get_text_config() is not config and not getattr(tokenizer, "chat_template", True):
        # A multimodal checkpoint may keep its template with its processor, which needs image libraries.
        tokenizer.chat_template = _stored_json(source, "chat_template.json").get("chat_template")
    return tokenizer


def _fuse_gelu(module: torch.nn.Module) -> None:
    """GPT-2's activation is spelled out in eight operations, which take a fifth of its time on a CPU."""
    for name, part in list(module.named_modules()):
        if type(part).__name__ == "NewGELUActivation":
            module.set_submodule(name, torch.nn.GELU(approximate="tanh").eval())
