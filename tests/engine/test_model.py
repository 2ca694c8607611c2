import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from tiny import tiny_module, tiny_tokenizer
from torch.testing import assert_close
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

from headtrace.engine import Ablate, Edit, Head, Model, Patch, Record, ScaleScores
from headtrace.errors import InputError, ModelError, PromptTooLongError


def test_heads_read_and_print_by_name():
    assert Head.parse("l10h7") == Head(10, 7)
    assert str(Head(10, 7)) == "L10H7"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"edits": [Ablate("L99H99")]}, "no head L99H99"),
        (lambda: {"record": Record("L0H4")}, "no head L0H4"),
        (lambda: {"edits": [Ablate("ten")]}, "'ten' does not name a head"),
        (lambda: {"edits": [Ablate([])]}, "Ablate has no heads"),
        (lambda: {"edits": [Ablate("L0H0,L0H0")]}, "L0H0 is named twice"),
        (lambda: {"edits": [ScaleScores("L0H0", range(3, 3), 2.0)]}, "ScaleScores's span is empty"),
        (lambda: {"edits": [ScaleScores("L0H0", range(90, 93), 2.0)]}, "outside the 13 tokens"),
        (lambda: {"edits": [ScaleScores("L0H0", range(3), float("nan"))]}, "factor is nan"),
        (lambda: {"edits": [Ablate("L0H0", rows=range(4, 4))]}, "Ablate's rows is empty"),
        (lambda: {"edits": [Ablate("L0H0", rows="first")]}, "one of all, last, answer"),
        (lambda: {"edits": [Edit("L0H0")]}, "would do nothing"),
        (lambda: {"edits": [Patch("L0H0", torch.zeros(2, 8))]}, r"one per head: \(1, 8\)"),
    ],
)
def test_a_control_that_cannot_act_is_named(llama, prompt, options, message):
    with pytest.raises(InputError, match=message):
        llama.run(prompt, **options())


def test_a_prefix_is_refused_where_it_would_hide_an_edit(llama, prompt):
    prefix = llama.prefill(prompt[:8])
    with pytest.raises(InputError, match="inside the prefix"):
        llama.run(prompt, edits=[Ablate("L0H0")], prefix=prefix)
    with pytest.raises(InputError, match="must continue it"):
        llama.run(prompt[::-1], prefix=prefix)


@pytest.mark.parametrize(("family", "name"), [("bloom", "BloomForCausalLM"), ("mamba", "MambaForCausalLM")])
def test_what_cannot_be_observed_is_refused_by_name(family, name):
    with pytest.raises(ModelError, match=f"Cannot observe {name}"):
        Model(tiny_module(family))


def test_attention_that_differs_from_ours_is_refused(monkeypatch):
    from transformers.models.llama import modeling_llama

    stock = modeling_llama.eager_attention_forward
    monkeypatch.setattr(
        modeling_llama, "eager_attention_forward", lambda m, q, *a, **k: stock(m, -q, *a, **k)
    )
    with pytest.raises(ModelError, match="logits differ"):
        Model(tiny_module())


def test_one_token_past_the_window_is_an_error_with_both_counts():
    model = Model(tiny_module(max_position_embeddings=20))
    assert len(model.run([3] * 18, [4, 5]).logits) == 3
    with pytest.raises(PromptTooLongError, match=r"21 in all.*holds 20"):
        model.run([3] * 19, [4, 5])
    with pytest.raises(PromptTooLongError, match=r"21 in all.*holds 20"):
        model.generate([3] * 19, 2)


def test_sampling_follows_its_seed_and_leaves_the_global_generator_alone(llama, prompt):
    state = torch.get_rng_state()
    first, again, other = (
        llama.generate(prompt, 12, temperature=1.5, seed=seed).answer for seed in (1, 1, 2)
    )
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), state)
    assert llama.generate(prompt, 12, temperature=1.5, top_p=1e-6).answer == llama.generate(prompt, 12).answer


def test_generation_ends_at_the_end_token_and_ignores_penalties(llama, prompt):
    plain = llama.generate(prompt, 6).answer
    llama.module.generation_config.update(repetition_penalty=50.0, eos_token_id=[plain[4], 999])
    assert llama.generate(prompt, 6).answer == plain[: plain.index(plain[4])]


def test_the_model_is_handed_back_as_it_was_even_after_an_exception(prompt):
    @dataclass(frozen=True, eq=False)
    class Fail(Edit):
        def weights(self, weights, site):
            raise KeyboardInterrupt

    module = tiny_module("gpt2").train()
    model = Model(module)
    baseline = model.generate(prompt, 5)
    with pytest.raises(KeyboardInterrupt):
        model.generate(prompt, 5, edits=[Ablate("L0H0"), Fail("L1H1")])
    assert module.config._attn_implementation == "eager"
    assert all(part.training and not part._forward_pre_hooks for part in module.modules())
    assert torch.equal(model.generate(prompt, 5).logits, baseline.logits)


def test_a_steered_run_touches_no_other_thread(llama, prompt):
    inside, release = threading.Event(), threading.Event()

    @dataclass(frozen=True, eq=False)
    class Wait(Edit):
        def output(self, z, site):
            inside.set()
            assert release.wait(30)
            return z * 0

    baseline, stock = llama.generate(prompt, 5), copy.deepcopy(llama.module)
    batch = {"input_ids": torch.tensor([prompt, prompt[::-1]]), "attention_mask": torch.ones(2, 13).long()}
    batch["attention_mask"][1, :4] = 0
    with ThreadPoolExecutor(1) as pool:
        steered = pool.submit(llama.generate, prompt, 5, edits=[Wait("L1H1")])
        assert inside.wait(30)
        meanwhile, owners = llama.generate(prompt, 5), llama.module(**batch).logits
        release.set()
    assert torch.equal(meanwhile.logits, baseline.logits)
    assert_close(owners[:, -1], stock(**batch).logits[:, -1], atol=1e-4, rtol=1e-4)
    assert torch.equal(steered.result().logits, llama.generate(prompt, 5, edits=[Ablate("L1H1")]).logits)


def test_a_model_without_its_tokenizers_files_is_refused(tmp_path):
    tiny_module("qwen2").save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="tokenizer's files are missing"):
        Model.from_pretrained(tmp_path)


def test_a_mistral_model_keeps_its_offsets_beside_mistral_common(tmp_path, monkeypatch):
    """transformers asks this function whether to use that library, which it does if tekken.json is there."""
    asked = "transformers.integrations.mistral.tokenizer.resolve_mistral_format"
    monkeypatch.setattr(asked, lambda *_, **__: pytest.fail("tekken.json was looked for."))
    monkeypatch.setitem(TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    tiny_module("mistral").save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    assert Model.from_pretrained(tmp_path).tokenizer.backend_tokenizer


def test_loading_from_a_folder_defaults_to_float32_on_the_cpu(tmp_path):
    tiny_module().bfloat16().save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    assert Model.from_pretrained(tmp_path, device="cpu").module.dtype == torch.float32
    assert Model.from_pretrained(tmp_path, device="cpu", dtype="bf16").module.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Cannot load"),
        ({"device": "abacus"}, "Unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"dtype": "int3"}, "Unknown dtype"),
        ({"quantize": "3bit"}, "Unknown quantisation"),
        ({"quantize": "4bit", "quantization_config": "8bit"}, "Give only one"),
        ({"device": "cpu", "device_map": "auto"}, "Give only one"),
        ({"device_map": "evenly"}, "Unknown device 'evenly'.*balanced"),
        ({"device_map": {"": 99}}, "cuda:99 is not available"),
    ],
)
def test_loading_names_what_is_wrong(tmp_path, options, message):
    with pytest.raises(ModelError, match=message):
        Model.from_pretrained(tmp_path, **options)
