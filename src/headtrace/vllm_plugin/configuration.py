"""The plug-in's options, and the configurations of vLLM that it would misread."""

import shlex
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from headtrace.errors import ModelError
from headtrace.heads import as_heads
from headtrace.profiles.profile import Profile
from headtrace.vllm_plugin.store import Layout
from headtrace.vllm_plugin.wire import CONNECTOR, FLAGS, NAME, WORKER

RELEASE = "0.32"  # the one that was tested. Later ones change the interfaces that the plug-in uses.
# Their layers return what they add beside the residual stream, and have no norm or scale after attention.
_ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")


class Options(BaseModel):
    """From `--additional-config '{"headtrace": {...}}'`."""

    model_config = ConfigDict(extra="forbid")

    profile: Path | None = None
    answer_tokens: PositiveInt = 4096
    hold_seconds: PositiveFloat = 30
    origins: bool = True

    @classmethod
    def of(cls, config: Any) -> "Options":
        return cls.model_validate(config.additional_config.get(NAME, {}))


def layout_of(config: Any, profile: Profile) -> Layout:
    """For a `VllmConfig`."""
    model, text, claims = config.model_config, config.model_config.hf_text_config, profile.summary.claims
    sizes = text.num_hidden_layers, text.num_attention_heads, model.get_total_num_kv_heads()
    read = as_heads(profile.summary.observed_heads), tuple(claims.layers) if claims else ()
    return Layout(*sizes, model.get_head_size(), text.hidden_size, *read)


def refuse_untested(version: str) -> None:
    """Raise a `ModelError` for another release of vLLM."""
    if not version.startswith(f"{RELEASE}."):
        raise ModelError(
            f"The headtrace plug-in supports vLLM {RELEASE}, and this is {version}. Install that release, or "
            "start vLLM without the plug-in: headtrace serve --upstream then judges with a model of its own."
        )


def refuse_unsupported(config: Any) -> None:
    """Raise a `ModelError` that names every such part of a `VllmConfig`."""
    model, parallel, cache = config.model_config, config.parallel_config, config.cache_config
    if parallel.worker_cls != WORKER or getattr(config.kv_transfer_config, "kv_connector", "") != CONNECTOR:
        raise ModelError(
            "The headtrace plug-in needs its own worker and KV connector, with no KV offloading. "
            f"Start vLLM with: {shlex.join(FLAGS)}"
        )
    # A compressed-tensors checkpoint turns "auto" into FP8 only later, while its layers are built.
    has_scheme = getattr(config.quant_config, "kv_cache_scheme", None) is not None
    kinds = ("tensor", "pipeline", "data", "prefill_context", "decode_context")
    found = {
        f"{kind.replace('_', ' ')} parallelism": getattr(parallel, f"{kind}_parallel_size") > 1
        for kind in kinds
    } | {
        f"the architecture {model.architecture}": model.architecture not in _ARCHITECTURES,
        "a model run by vLLM's transformers backend": model.using_transformers_backend(),
        "scaled logits": getattr(model.hf_text_config, "logit_scale", 1) != 1,
        "hybrid layers": model.is_hybrid,
        "multi-head latent attention (MLA)": model.use_mla,
        "dual chunk attention": getattr(model.hf_text_config, "dual_chunk_attention_config", None),
        "a sliding window": model.get_sliding_window(),
        f"a KV cache and queries in {cache.cache_dtype}": cache.cache_dtype
        not in ("auto", "bfloat16", "float16"),
        "the checkpoint's FP8 KV cache (--kv-cache-dtype bfloat16 overrides it)": has_scheme
        and cache.cache_dtype == "auto",
        "--prefix-match-unit": cache.prefix_match_unit,  # a block that is copied would leave our part behind
        "speculative decoding": config.speculative_config,
        "LoRA adapters": config.lora_config,
        "micro-batches": parallel.use_ubatching,
        "attention fused with quantisation": config.compilation_config.pass_config.fuse_attn_quant,
    }
    if named := [name for name, is_used in found.items() if is_used]:
        raise ModelError(
            f"The headtrace plug-in would misread {', '.join(named)}. Start vLLM without that, or without "
            "the plug-in: headtrace serve --upstream then judges with a model of its own."
        )
