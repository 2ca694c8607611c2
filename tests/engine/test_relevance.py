"""AttnLRP on tiny models, against its own laws and against a plain eager computation."""

import pytest
import torch
from tiny import FAMILIES, tiny_module

from headtrace import InputError, ModelError
from headtrace.engine import Model
from headtrace.engine.relevance import explain

EXPERTS = ["mixtral", "gpt_oss", "granitemoehybrid"]
DENSE = {name: {} for name in FAMILIES if name not in EXPERTS}
DENSE["granitemoehybrid"] = {"layer_types": ["attention"] * 3, "num_local_experts": 0}


@pytest.mark.parametrize("family", DENSE)
def test_relevance_is_conserved_without_biases_and_with_attention_held_constant(family, prompt):
    module = tiny_module(family, **DENSE[family])
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith("bias") or "wpe" in name:  # learned positions are a bias too
                parameter.zero_()
    model = Model(module)
    logits = model.run(prompt).logits[0]
    best = explain(model, prompt, int(logits.argmax()), rule="cp-lrp")
    assert best.logit == pytest.approx(float(logits.max()), rel=1e-3)
    assert float(best.inputs.sum()) == pytest.approx(best.logit, rel=5e-3)
    worst = explain(model, prompt, int(logits.argmin()), rule="cp-lrp")
    assert float(worst.inputs.sum()) == pytest.approx(float(logits.min() - logits.mean()), rel=5e-3)


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2"])
def test_attention_gets_half_of_a_heads_relevance(family, prompt):
    """With one token, a head's only weight is 1, so its relevance is that of the head's whole output."""
    model = Model(tiny_module(family))
    single = explain(model, prompt[:1], 7)
    assert (single.attention[:, 0] <= single.heads / 2 + 1e-5).all() and single.attention.sum() > 0
    whole = explain(model, prompt, 7)
    assert whole.attention.shape == (len(model.heads), len(prompt))
    assert (whole.attention >= 0).all() and (whole.heads > 0).all()
    if family == "mistral":  # in the last layer only the last row counts, and it sees five tokens
        assert not whole.attention[-4:, :-5].any() and whole.attention[-4:, -5:].any()


def test_a_head_that_writes_nothing_has_no_relevance(llama, prompt):
    with torch.no_grad():
        llama.module.model.layers[1].self_attn.o_proj.weight[:, 16:24] = 0
    found = explain(llama, prompt, 7)
    assert (found.heads == 0).nonzero().flatten().tolist() == [6]
    assert not found.attention[6].any()


def test_the_model_is_left_as_it_was(llama, prompt):
    def gradient():
        loss = llama.module(torch.tensor([prompt])).logits[0, -1, 7]
        return torch.autograd.grad(loss, llama.module.get_input_embeddings().weight)[0]

    before = gradient()
    with torch.inference_mode():
        explain(llama, prompt, 7)
    assert torch.equal(gradient(), before)
    assert all(parameter.grad is None for parameter in llama.module.parameters())
    assert not any(part._forward_hooks for part in llama.module.modules())


@pytest.mark.parametrize("family", EXPERTS)
def test_experts_are_refused(family, prompt):
    with pytest.raises(ModelError, match="mixture of experts"):
        explain(Model(tiny_module(family)), prompt, 7)


def test_bad_arguments(llama, prompt):
    with pytest.raises(InputError, match="outside"):
        explain(llama, prompt, 10**6)
    with pytest.raises(InputError, match="cp-lrp"):
        explain(llama, prompt, 7, rule="gradient")
