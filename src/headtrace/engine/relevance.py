"""Layer-wise relevance propagation for transformers (AttnLRP, arXiv 2402.05602).

LRP's authors give a patent notice: see docs/atlas.md. So all of it is in this module, which only the atlas
study and `calibrate --method lrp` import.

Relevance is an activation times a modified gradient. The rules are hooks that change no forward value, and
they are on the model only while `explain` runs.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from headtrace.engine.anatomy import is_norm
from headtrace.engine.attachment import attention_set_to, exclusively, without_dropout
from headtrace.engine.attention import Inputs, attention, explicit_weights, register
from headtrace.engine.call import Call
from headtrace.engine.jobs import Tokens, token_ids
from headtrace.engine.linears import pushed_through
from headtrace.engine.model import Model
from headtrace.engine.norms import frozen_norm, norm_scale
from headtrace.engine.placement import working_device
from headtrace.engine.planning import check_fit
from headtrace.engine.rows import within
from headtrace.errors import InputError, ModelError

Rule = Literal["attnlrp", "cp-lrp"]
_NAME = "headtrace-relevance"
_DIVISORS = {"attnlrp": (4, 4, 2), "cp-lrp": (math.inf, math.inf, 1)}  # of the gradients of q, k and v
_ACTIVATIONS = ("act_fn", "act", "activation_fn", "activation")
_GATES = ("gate_proj", "gate_up_proj", "input_linear")


@dataclass(frozen=True, eq=False)
class Relevance:
    """What made one logit. Heads are in the order of `Model.heads`."""

    logit: float  # the quantity explained
    inputs: Tensor  # [tokens], with its sign
    heads: Tensor  # [heads]: the positive part of each element of the head's output, summed
    attention: Tensor  # [heads, tokens]: the positive part of each weight on a token, summed over rows


@dataclass
class _Pass:
    divisors: tuple[float, float, float]
    embedded: Tensor | None = None
    heads: dict[int, Tensor] = field(default_factory=dict)  # by layer
    attention: dict[int, Tensor] = field(default_factory=dict)


_PASS: ContextVar[_Pass | None] = ContextVar("headtrace_relevance", default=None)


def explain(model: Model, prompt: Tokens, token: int, *, rule: Rule = "attnlrp") -> Relevance:
    """Explain the logit of `token` after `prompt`; if it is negative, as on GPT-2, less the mean logit.

    "cp-lrp" holds the attention weights constant. In a model without biases its inputs sum to the logit.
    Other runs wait until this returns.
    """
    ids, module = token_ids(prompt), model.module
    if rule not in _DIVISORS:
        raise InputError(f"rule is {rule!r}. Give {' or '.join(map(repr, _DIVISORS))}.")
    vocabulary = len(module.get_input_embeddings().weight)
    if not all(0 <= token_id < vocabulary for token_id in (*ids, token)):
        raise InputError(
            f"{model.name} has {vocabulary} tokens, and an id is outside them. Use its tokenizer."
        )
    check_fit(model, len(ids), 0)
    check_supported(model)
    register(_NAME, _attention)
    state, only_last = _Pass(_DIVISORS[rule]), model.anatomy.logits_argument(1)
    with (
        exclusively(module),
        attention_set_to(module, _NAME),
        _rules_on(model, state),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        fed = torch.tensor([ids], device=working_device(module.get_input_embeddings()))
        logits = module(input_ids=fed, use_cache=False, **only_last).logits[0, -1].float()
        target = logits[token] if logits[token] > 0 else logits[token] - logits.mean()
        assert state.embedded is not None
        (gradient,) = torch.autograd.grad(target, state.embedded)
    inputs = (state.embedded.detach().float() * gradient.float())[0].sum(-1).cpu()
    by_head = (torch.cat([part[at].cpu() for at in model.layers]) for part in (state.heads, state.attention))
    return Relevance(float(target.detach()), inputs, *by_head)


def check_supported(model: Model) -> None:
    """Raise if the model has parts for which there is no rule."""
    _mlps(model)
    if model.anatomy.is_quantised and not _passes_gradients(model):
        raise ModelError(
            f"Relevance needs gradients, which the quantised layers of {model.name} do not give here. "
            "Load the model without quantisation."
        )


def _passes_gradients(model: Model) -> bool:
    """A linear layer's output is its input times its gradient. Some quantised kernels have no gradient."""
    module, layer = model.module, model.anatomy.layers[model.layers[0]]
    with exclusively(module), without_dropout(module), torch.inference_mode(False), torch.enable_grad():
        row = torch.ones(1, layer.heads * layer.head_width, requires_grad=True)
        try:
            size = pushed_through(module, layer.projection, row).abs().sum()
            (gradient,) = torch.autograd.grad(size, row)
        except (RuntimeError, LookupError):
            return False
    return math.isclose(gradient.sum().item(), size.item(), rel_tol=0.1)


def _mlps(model: Model) -> list[tuple[nn.Module, nn.Module]]:
    """Each layer's MLP and its activation."""
    found = []
    for layer in model.anatomy.layers.values():
        mlp = getattr(layer.block, "mlp", getattr(layer.block, "shared_mlp", layer.block))
        acts = [part for name in _ACTIVATIONS if isinstance(part := getattr(mlp, name, None), nn.Module)]
        if acts and not any("experts" in name for name, _ in layer.block.named_modules()):
            found.append((mlp, acts[0]))
    if len(found) != (model.anatomy.depth or len(model.layers)):
        raise ModelError(
            f"Relevance has no rules for {model.name}: each layer must have attention and one plain or gated "
            "MLP, with no mixture of experts. Use a dense model such as Llama, Mistral, Qwen, Gemma or GPT-2."
        )
    return found


@contextmanager
def _rules_on(model: Model, state: _Pass) -> Iterator[None]:
    hooks: list[tuple[nn.Module, Any]] = [(model.module.get_input_embeddings(), _start)]
    hooks += [(part, _frozen_denominator) for part in model.module.modules() if is_norm(part)]
    for mlp, activation in _mlps(model):
        hooks.append((activation, _secant_slope))
        if any(hasattr(mlp, name) for name in _GATES):
            hooks.append((mlp, _halved))  # the same as at the product, since only a linear map follows it

    def ours_only(rule: Any, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return rule(part, inputs[0], output) if _PASS.get() is state else output

    with ExitStack() as stack:
        for part, rule in dict(hooks).items():
            stack.enter_context(part.register_forward_hook(partial(ours_only, rule)))
        stack.callback(_PASS.reset, _PASS.set(state))
        yield


def _with_gradient_of(stand_in: Tensor, value: Tensor) -> Tensor:
    return value.detach() + (stand_in - stand_in.detach()).to(value.dtype)


def _divided(tensor: Tensor, by: float) -> Tensor:
    return _with_gradient_of(tensor / by, tensor)


def _start(_: nn.Module, __: Tensor, output: Tensor) -> Tensor:
    state = _PASS.get()
    assert state is not None
    state.embedded = output.detach().requires_grad_()
    return state.embedded.clone()  # some models scale it in place


def _frozen_denominator(norm: nn.Module, hidden: Tensor, output: Tensor) -> Tensor:
    rows = hidden.flatten(0, -2).float()
    return _with_gradient_of(frozen_norm(norm, rows, norm_scale(norm, rows.detach())).view_as(output), output)


def _secant_slope(_: nn.Module, hidden: Tensor, output: Tensor) -> Tensor:
    return _with_gradient_of(hidden * (output / hidden).detach().nan_to_num(0, 0, 0), output)


def _halved(_: nn.Module, __: Tensor, output: Tensor) -> Tensor:
    return _divided(output, 2)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if (state := _PASS.get()) is None:
        return attention(module, query, key, value, attention_mask, **kwargs)
    batch = (query.detach(), key.detach(), value.detach(), attention_mask)
    inputs = Inputs.of(module.layer_idx, batch, 0, range(query.shape[2]), **kwargs)
    divided = [_divided(*pair) for pair in zip((query, key, value), state.divisors, strict=True)]
    # Run again on the way back, so that no layer's weights are kept where they are spelled out.
    z, _ = checkpoint(partial(attention, module, **kwargs), *divided, attention_mask, use_reentrant=False)
    z.register_hook(partial(_note, state, inputs, z.detach()))
    return z, None


def _note(state: _Pass, inputs: Inputs, z: Tensor, gradient: Tensor) -> None:
    """From the gradient at one layer's head outputs, [1, rows, heads, width], a block of rows at a time."""
    z, gradient = z[0].transpose(0, 1).float(), gradient[0].transpose(0, 1).float()
    heads = range(len(z))
    values = inputs.shared(inputs.value, heads).transpose(1, 2)
    share = 1 - 1 / state.divisors[2]  # of the product's relevance, what does not go to the values
    state.heads[inputs.layer] = (z * gradient).clamp(min=0).sum((1, 2))
    total = z.new_zeros(len(heads), len(inputs.columns))
    for block, weights in explicit_weights(inputs, heads, inputs.rows, Call()):
        total += (weights * (gradient[:, within(block, inputs.rows)] @ values)).clamp(min=0).sum(1)
    state.attention[inputs.layer] = share * total
