"""All that the engine knows of architectures: it finds a model's parts by watching one forward pass."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from headtrace.engine.attachment import attention_set_to, exclusively
from headtrace.engine.attention import NAME
from headtrace.engine.call import Call, calling
from headtrace.engine.cpu import plain_linears
from headtrace.engine.int8 import PROJECTIONS, is_int8
from headtrace.engine.linears import is_quantised
from headtrace.engine.placement import working_device
from headtrace.errors import ModelError

_PROBE_TOKENS = 12


@dataclass(frozen=True)
class Layer:
    """The parts of one attention layer."""

    heads: int
    head_width: int  # of a head's output
    block: nn.Module  # attention and the MLP, from residual stream to residual stream
    attention: nn.Module
    projection_name: str
    norm_after: nn.Module | None  # Gemma 2, Gemma 3 and OLMo 2 normalise the attention output
    residual_scale: float
    later_scale: float  # Gemma 4 scales the whole residual stream at the end of each layer

    @property
    def projection(self) -> nn.Module:
        """Looked up each time, since adding or merging an adapter replaces it."""
        return getattr(self.attention, self.projection_name)


@dataclass(frozen=True)
class Anatomy:
    """A model's parts and limits, as `examine` found them."""

    layers: dict[int, Layer]  # by true layer number; hybrids have gaps
    depth: int  # all layers, also those without attention; 0 if unknown
    final_norm: nn.Module
    cache_argument: str
    keeps_logits: bool  # whether forward takes `logits_to_keep`
    window: int | None
    sliding_window: int | None
    rescales_past: int | None  # a pass that goes past so many tokens rotates all its keys otherwise
    rescaling: tuple[nn.Module, ...]  # the rotary embeddings that do so
    is_quantised: bool
    # Rounding to 8 bits turns a change in the last digit into a visible one. So a sequence must then be cut
    # into the same passes, and meet the same kernels, whatever else is running.
    is_int8: bool
    linears: tuple[nn.Module, ...]
    packed_windows: dict[int, int] | None = None  # by sliding layer; None if sequences cannot share a pass

    def logits_argument(self, rows: int) -> dict[str, slice]:
        """The argument that has forward compute only the last rows of logits.

        Given a count, Gemma 4 drops the other rows before its last layers. An index tensor would have to be
        on the last layer's device, and a slice needs none.
        """
        return {"logits_to_keep": slice(-rows, None)} if self.keeps_logits else {}


@dataclass(frozen=True)
class Probe:
    """A few tokens, with the logits that the model's own attention gives them in one pass."""

    ids: tuple[int, ...]
    logits: Tensor
    tolerance: float

    def drift(self, logits: Tensor, rows: Sequence[int]) -> float:
        """The median relative distance of `logits` from these rows."""
        stock = self.logits[list(rows)]
        return float(((logits.to(stock) - stock).norm(dim=-1) / stock.norm(dim=-1)).median())


def refuse(module: nn.Module, reason: str) -> NoReturn:
    """Raise the error for a model that the engine cannot observe."""
    raise ModelError(
        f"Cannot observe {type(module).__name__}: {reason}. Use a decoder-only model that is built on "
        "transformers' attention interface, such as Llama, Mistral, Qwen, Gemma, Phi-3, OLMo 2 or GPT-2."
    )


def examine(module: Any) -> tuple[Anatomy, Probe]:
    """Find the model's parts, and prove that our attention gives the logits of its own eager attention."""
    if not hasattr(module, "config") or getattr(module, "get_output_embeddings", lambda: None)() is None:
        refuse(module, "it has no language-model head (load it with AutoModelForCausalLM)")
    if getattr(module.config, "is_encoder_decoder", False):
        refuse(module, "it is an encoder-decoder model")
    config = module.config.get_text_config()
    rescales_past = _longrope_limit(getattr(config, "rope_parameters", None) or {})
    length = min(_PROBE_TOKENS, rescales_past or _PROBE_TOKENS)
    parameters = inspect.signature(module.forward).parameters
    embeddings = module.get_input_embeddings().weight
    device = working_device(module.get_input_embeddings())
    ids = torch.linspace(3, len(embeddings) // 2, length).long()[None].to(device)
    call = Call(positions=range(length), callers=[])
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    # Not inference mode: some quantised layers repack their weights in the first pass, and keep them.
    with exclusively(module), torch.no_grad():
        with attention_set_to(module, "eager"):
            stock = module(ids, use_cache=False).logits[0].float()
        if not stock.isfinite().all():  # eager q.k can overflow float16
            with attention_set_to(module, "sdpa"):
                stock = module(ids, use_cache=False).logits[0].float()
        with attention_set_to(module, NAME), calling([call]), ExitStack() as hooks:
            for name, part in module.named_modules():
                if is_norm(part) or name.rpartition(".")[2] in PROJECTIONS:
                    hooks.enter_context(part.register_forward_hook(_remember(seen)))
            try:
                ours = module(ids, use_cache=False).logits[0].float()
            except (TypeError, ValueError, RuntimeError, AttributeError, KeyError) as error:
                refuse(module, f"it fails with a registered attention function ({error})")

    if not call.callers:
        refuse(module, "its layers never call a registered attention function")
    if not stock.isfinite().all():
        raise ModelError(f"{type(module).__name__} overflows in {module.dtype}. Use float32 or bfloat16.")
    quantised = is_quantised(module) or is_int8(module)
    is_rounded = quantised or embeddings.element_size() < 4
    # A GPU may do float32 products at lower precision.
    probe = Probe(
        tuple(ids[0].tolist()), stock, 0.2 if is_rounded else 1e-3 if device.type == "cpu" else 0.02
    )
    if not (drift := probe.drift(ours, call.positions)) < probe.tolerance:
        refuse(module, f"its attention is not plain causal attention (logits differ by {drift:.1%})")
    norms = [part for part in seen if is_norm(part)]
    if not norms:
        refuse(module, "it has no final norm")
    anatomy = Anatomy(
        layers=_layers(module, call.callers, seen),
        depth=getattr(config, "num_hidden_layers", 0),
        final_norm=norms[-1],
        # transformers 5.27 renamed the argument.
        cache_argument="cache" if "cache" in parameters else "past_key_values",
        keeps_logits="logits_to_keep" in parameters,
        window=getattr(config, "max_position_embeddings", None),
        sliding_window=getattr(config, "sliding_window", None),
        rescales_past=rescales_past,
        rescaling=tuple(part for part in module.modules() if rescales_past and hasattr(part, "rope_type")),
        is_quantised=quantised,
        is_int8=is_int8(module),
        linears=plain_linears(module),
    )
    return anatomy, probe


def _longrope_limit(rope: dict[str, Any]) -> int | None:
    """Dynamic rope has none: it rescales only past the window, where no run goes."""
    for settings in (rope, *rope.values()):  # they may be given for each kind of layer
        if isinstance(settings, dict) and settings.get("rope_type") == "longrope":
            return settings["original_max_position_embeddings"]
    return None


def is_norm(part: nn.Module) -> bool:
    """Told by the name of its class, since each family defines its own."""
    return type(part).__name__.endswith(("LayerNorm", "RMSNorm"))


def _remember(seen: dict[nn.Module, tuple[Tensor, Tensor]]) -> Callable[..., None]:
    def hook(part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs and isinstance(output, Tensor):
            seen[part] = (inputs[0].cpu().clone(), output.cpu().clone())

    return hook


def _layers(
    module: nn.Module, callers: list[tuple[nn.Module, int]], seen: dict[nn.Module, tuple[Tensor, Tensor]]
) -> dict[int, Layer]:
    parents = {child: parent for parent in module.modules() for child in parent.children()}
    layers: dict[int, Layer] = {}
    for attention, heads in callers:
        number = getattr(attention, "layer_idx", None)
        if not isinstance(number, int) or number in layers:
            refuse(module, "its attention layers do not each have one number and one attention call")
        name = next((name for name in PROJECTIONS if hasattr(attention, name)), "")
        if (projection := getattr(attention, name, None)) not in seen:
            refuse(module, f"{type(attention).__name__} has no known output projection")
        block = parents[attention]
        # The name post_attention_layernorm means different things by family, so follow the data instead.
        norms = [part for part in block.children() if part in seen and is_norm(part)]
        norm_after = next((norm for norm in norms if torch.equal(seen[norm][0], seen[projection][1])), None)
        scale = getattr(block, "residual_multiplier", 1.0)
        later = list(parents[block].children())[number:]
        later_scale = math.prod(float(getattr(part, "layer_scalar", 1.0)) for part in later)
        width = seen[projection][0].shape[-1] // heads
        layers[number] = Layer(heads, width, block, attention, name, norm_after, scale, later_scale)
    return layers
