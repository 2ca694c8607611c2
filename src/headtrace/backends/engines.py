"""The one place that chooses an engine. torch is imported only when it is used, since it takes seconds."""

import os
from typing import Any

from headtrace.backends.backend import Backend
from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.llamacpp.backend import LlamaBackend
from headtrace.backends.llamacpp.loading import load_gguf
from headtrace.backends.llamacpp.model import GgufModel, is_gguf
from headtrace.backends.protocols import LanguageModel
from headtrace.heads import Head
from headtrace.jobs.runner import Progress, Runner, cache_folder, no_progress
from headtrace.prompts.prompt_format import PromptFormat


def load_parts(
    name: str | os.PathLike[str], device: Any, dtype: Any, device_map: Any, quantize: Any
) -> tuple[Any, Any]:
    """The model and the tokenizer that a name stands for, as `as_model` takes them."""
    if is_gguf(name):
        model = load_gguf(os.fspath(name), device, dtype, device_map, quantize)
        return model, model.tokenizer
    from headtrace.backends.local.precision import load_fastest

    return load_fastest(name, device, dtype, device_map, quantize)


def as_model(model: Any, tokenizer: Any) -> LanguageModel:
    """Wrap a transformers model, after checking that its heads can be read."""
    if isinstance(model, GgufModel):
        return model
    from headtrace.engine import Model

    return Model(model, tokenizer)


def backend_for(model: LanguageModel, prompt_format: PromptFormat, heads: tuple[Head, ...] = ()) -> Backend:
    """The backend of this model's engine."""
    return _backend_type(model)(model, prompt_format, heads)


def fingerprint_of(model: LanguageModel) -> Fingerprint:
    """The fingerprint under which the model's profile is kept."""
    return _backend_type(model).identify(model)


def runner_for(model: LanguageModel, progress: Progress = no_progress) -> Runner:
    """A runner that keeps the work of these weights, at this precision."""
    weights = fingerprint_of(model)
    folder = f"{weights.signs}-{sum(weights.sizes):.4g}-{model.precision}"
    return Runner(cache_folder() / "recordings" / folder, progress)


def _backend_type(model: LanguageModel) -> type[Backend]:
    if isinstance(model, GgufModel):
        return LlamaBackend
    from headtrace.backends.local.backend import LocalBackend

    return LocalBackend
