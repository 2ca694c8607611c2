"""A profile serves its family of checkpoints, and no other."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny import BRIDGE, CHAT, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import ProfileError, Tracer, calibrate
from headtrace.engine.loading import load
from headtrace.profiles import self_check
from headtrace.profiles.profile import SHIPPED, Profile

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = "Context: {documents}\nQ: {question}"


@pytest.fixture(autouse=True)
def cache_with_one_profile(tiny_tracer, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HEADTRACE_CACHE", str(folder := tmp_path_factory.mktemp("one")))
    tiny_tracer.pipeline.profile.save(folder / "profiles" / "tiny")
    return folder


def tuned(size=0.01):
    module, generator = tiny_module(), torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in module.parameters():
            weight += size * torch.randn(weight.shape, generator=generator)
    return module


def with_lora():
    torch.manual_seed(0)
    config = LoraConfig(r=2, lora_alpha=1, target_modules=["q_proj", "o_proj"], init_lora_weights=False)
    return get_peft_model(tiny_module(), config).eval()


def with_other_attention():
    module, other = tiny_module(), tiny_module(seed=1)
    for ours, theirs in zip(module.model.layers, other.model.layers, strict=True):
        ours.self_attn.load_state_dict(theirs.self_attn.state_dict())
    return module


def origin_of(tracer):
    return tracer.pipeline.profile.summary.calibration.get("carried_from")


RELATED = {
    "template": lambda _: Tracer(tiny_module(), tiny_tokenizer(), template=TEMPLATE, calibrate=False),
    "chat template": lambda _: Tracer(tiny_module(), tiny_tokenizer(CHAT + " "), calibrate=False),
    "fine-tune": lambda _: Tracer(tuned(), tiny_tokenizer(), calibrate=False),
    "LoRA": lambda _: Tracer(with_lora(), tiny_tokenizer(), calibrate=False),
    "8 bits": lambda folder: Tracer.from_pretrained(folder, quantize="8bit", calibrate=False),
}


@pytest.mark.parametrize("change", RELATED)
def test_a_profile_carries_over(change, tiny_folder, tiny_tracer, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # bitsandbytes would fetch a kernel
    tracer = RELATED[change](tiny_folder)
    assert origin_of(tracer)
    assert tracer.pipeline.profile.summary.probes == tiny_tracer.pipeline.profile.summary.probes
    assert tracer.trace(QUESTION, [SOUP, BRIDGE], "1987").spans[0].citations[0].document == 1


def test_the_self_check_is_remembered(monkeypatch):
    checked, observe = [], self_check.observed_rows
    monkeypatch.setattr(self_check, "observed_rows", lambda backend: checked.append(1) or observe(backend))
    for _ in range(2):
        Tracer(tuned(0.005), tiny_tokenizer(), calibrate=False)
        monkeypatch.setattr(self_check, "signature_of", None)
    assert len(checked) == 1


@pytest.mark.parametrize(
    "make", [*(lambda seed=seed: tiny_module(seed=seed) for seed in range(21, 27)), with_other_attention]
)
def test_unrelated_weights_of_the_same_shape_never_pass(make):
    with pytest.raises(ProfileError, match=r"other weights, which are not related.*headtrace calibrate"):
        Tracer(make(), tiny_tokenizer(), calibrate=False)


def test_a_named_profile_that_does_not_fit_is_refused_and_not_replaced(tmp_path):
    profile = calibrate(tiny_module(), tiny_tokenizer(), scenes=8, out=tmp_path)
    with pytest.raises(ProfileError, match=r"other weights.*calibrate MODEL_FOLDER --template 'Context: "):
        Tracer(tiny_module(seed=1), tiny_tokenizer(), profile=profile, template=TEMPLATE)


def test_without_a_signature_weak_heads_vouch_only_for_the_same_weights(tiny_tracer, tmp_path):
    profile = tiny_tracer.pipeline.profile
    replace(profile, arrays={name: own for name, own in profile.arrays.items() if name != "signature"}).save(
        tmp_path
    )
    assert origin_of(Tracer(tiny_module(), tiny_tokenizer(), profile=tmp_path, template=TEMPLATE))
    with pytest.raises(ProfileError, match="no signature"):
        Tracer(tiny_module(seed=1), tiny_tokenizer(), profile=tmp_path)


def test_heads_that_stop_pointing_fail_the_check(tiny_tracer, tmp_path):
    profile = tiny_tracer.pipeline.profile
    sharp = {
        name: np.full_like(own, 0.5) for name, own in profile.arrays.items() if name.startswith("score.")
    }
    replace(profile, arrays=profile.arrays | sharp).save(tmp_path)
    with pytest.raises(ProfileError, match=r"another prompt format, and fails.*no longer point"):
        Tracer(tiny_module(), tiny_tokenizer(), profile=tmp_path, template=TEMPLATE)


def test_another_models_damaged_profile_is_passed_over(cache_with_one_profile):
    shutil.copytree(SHIPPED / "gpt2", broken := cache_with_one_profile / "profiles" / "broken")
    (broken / "profile.json").write_text("{")
    assert origin_of(Tracer(tuned(), tiny_tokenizer(), calibrate=False))


@pytest.mark.parametrize("folder", sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def test_a_shipped_profile_has_a_signature(folder):
    profile = Profile.load(folder)
    assert len(profile.arrays["signature"]) == len(profile.summary.observed_heads)


@pytest.mark.real_model
def test_a_real_profile_carries_over_until_its_heads_or_its_claim_probe_fail(tmp_path):
    module, tokenizer = load(SMALL, "cpu", None)
    tracer = Tracer(module, tokenizer, template=TEMPLATE, calibrate=False, check=False)
    assert origin_of(tracer) == SMALL
    assert [tracer.trace(QUESTION, [SOUP, BRIDGE], said).spans[0].source for said in ("1987", "1850")] == [
        "context",
        "memory",
    ]

    profile = Profile.load(SHIPPED / SMALL.partition("/")[2])
    shifted = profile.arrays["claims"].copy()
    shifted[:, -1] += 1  # as where a fine-tune has moved the states that the probe reads
    replace(profile, arrays=profile.arrays | {"claims": shifted}).save(tmp_path)
    with pytest.raises(ProfileError, match="claim probe misjudges"):
        Tracer(module, tokenizer, template=TEMPLATE, profile=tmp_path)

    # Without a signature, the heads' pointing tells a fine-tune from weights whose heads do other things.
    replace(profile, arrays={name: own for name, own in profile.arrays.items() if name != "signature"}).save(
        tmp_path
    )
    with torch.no_grad():
        module.model.layers[3].mlp.up_proj.weight += 0.001
        assert origin_of(Tracer(module, tokenizer, profile=tmp_path))
        for layer in module.model.layers:
            layer.self_attn.q_proj.weight.copy_(layer.self_attn.q_proj.weight.roll(192, 0))
    with pytest.raises(ProfileError, match="no longer point"):
        Tracer(module, tokenizer, profile=tmp_path)
