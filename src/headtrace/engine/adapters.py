"""PEFT adapters. LoRA replaces layers inside the model, so the engine needs nothing of PEFT's wrapper."""

from typing import Any

from headtrace.errors import ModelError


def unwrapped(module: Any) -> Any:
    """The transformers model, with any adapter's layers still in it."""
    for config in getattr(module, "peft_config", {}).values():
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise ModelError(
                f"Cannot observe a model with a {type(config).__name__} adapter that adds tokens or starts "
                "at certain ones. Use an adapter that only changes weights, such as plain LoRA."
            )
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def adapter_settings(module: Any) -> list[str]:
    """Which adapters are on, and how strongly. Changing that changes no parameter."""
    parts = module.modules() if hasattr(module, "peft_config") else ()
    return [
        repr((part.active_adapters, part.disable_adapters, getattr(part, "scaling", None)))
        for part in parts
        if hasattr(part, "base_layer")
    ]
