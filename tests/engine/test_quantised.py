"""Quantised and adapted models, against plain ones that hold the same matrices."""

import json
import shutil
import sys
from importlib import import_module

import pytest
import torch
from tiny import BRIDGE, QUESTION, tiny_checker, tiny_module, tiny_tokenizer
from torch import nn
from torch.testing import assert_close

from headtrace import Tracer, calibrate
from headtrace.backends.local.identity import identify
from headtrace.engine import Ablate, Job, Model, Record, ScaleScores, head_logits, stream_logits
from headtrace.engine.prefixes import PrefixStore
from headtrace.engine.relevance import explain
from headtrace.errors import MissingExtraError, ModelError

SIZES = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 32, "num_hidden_layers": 2}  # whole blocks
OPTIONS = {
    "edits": [Ablate("L0H1"), ScaleScores("L1H2", range(2, 5), 3.0)],
    "record": Record("L1H3,L0H0,L1H1,L1H0", outputs=True, stream=True),
}
ANSWER = [7, 400, 21]
METHODS = ["8bit", "4bit", "Int8WeightOnly", "Int8DynamicActivationInt8Weight", "Float8WeightOnly"]


def plain(seed=0, **settings):
    """With weights small enough that rounding is not blown up from layer to layer."""
    module = tiny_module(seed=seed, **SIZES, **settings).requires_grad_(False)
    for part in module.modules():
        if isinstance(part, nn.Linear):
            part.weight *= 0.4
    return module


def saved(module, folder):
    module.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", autouse=True)
def _no_kernel_download():
    """On some processors, importing bitsandbytes would fetch a kernel from the hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        import_module("bitsandbytes")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved(plain(), tmp_path_factory.mktemp("plain"))


def quantised(folder, method):
    if not method.endswith("bit"):
        from torchao import quantization
        from transformers import TorchAoConfig

        method = TorchAoConfig(getattr(quantization, f"{method}Config")())
    return Model.from_pretrained(folder, device="cpu", quantize=method)


def unpacked(module):
    """A plain model with the matrices that these layers multiply by."""
    twin = plain()
    with torch.no_grad():
        for name, part in twin.named_modules():
            if isinstance(part, nn.Linear):
                layer, eye = module.get_submodule(name), torch.eye(part.in_features)
                part.weight.copy_((layer(eye) - layer(0 * eye)).T)
    return Model(twin)


def assert_alike(model, twin, prompt, tolerance):
    def found(one):
        run = one.run(prompt, ANSWER, **OPTIONS)
        recording, pairs = run.recording, [[3, 9]] * 4
        lenses = head_logits(one, recording), head_logits(one, recording, [*ANSWER, 3])
        return run.logits, recording.patterns, *lenses, *stream_logits(one, recording, pairs)

    for ours, theirs in zip(found(model), found(twin), strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("method", METHODS)
def test_a_quantised_model_is_traced_and_edited(folder, method, prompt):
    model = quantised(folder, method)
    assert model.anatomy.is_quantised
    assert_alike(model, unpacked(model.module), prompt, 0.08)
    runs = model.generate_batch([Job(prompt, **OPTIONS), Job(prompt[4:])], 3)
    assert runs[0].answer == model.generate(prompt, 3, **OPTIONS).answer
    store = PrefixStore(model, 20)
    assert store.get((5, 6)) is store.get((5, 6))


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_quantised_checkpoint_loads_by_name_and_is_known_again(folder, method, prompt, tmp_path):
    from transformers import AutoModelForCausalLM

    model = quantised(folder, method)
    weights = identify(model.module)
    config = model.module.config.quantization_config
    unused = AutoModelForCausalLM.from_pretrained(folder, quantization_config=config, device_map="cpu")
    loaded = Model.from_pretrained(saved(unused, tmp_path / "packed"), device="cpu")
    assert_alike(loaded, model, prompt, 1e-4)
    assert identify(loaded.module) == identify(unused) == weights
    with pytest.raises(ModelError, match="already quantised"):
        Model.from_pretrained(tmp_path / "packed", quantize="4bit")
    rescaled = plain()
    rescaled.model.layers[1].mlp.up_proj.weight *= 2  # the same codes, with other scales
    assert not weights.matches(identify(quantised(saved(rescaled, tmp_path / "other"), method).module))


def test_a_quantised_model_is_calibrated_and_steered(folder):
    model = quantised(folder, "4bit")
    calibrate(model.module, model.tokenizer, scenes=8)
    tracer = Tracer(model.module, model.tokenizer, checker=tiny_checker())
    assert tracer.trace(QUESTION, [BRIDGE], "It opened in 1987.").spans
    assert tracer.ask(QUESTION, [BRIDGE], 4, trust="context").answer


@pytest.mark.parametrize("method", METHODS)
def test_relevance_is_right_or_refused(folder, method, prompt):
    """Which kernels have a gradient depends on the processor."""
    model = quantised(folder, method)
    try:
        ours = explain(model, prompt, 7).inputs
    except ModelError as error:
        assert "needs gradients" in str(error) and "WeightOnly" not in method
    else:
        theirs = explain(unpacked(model.module), prompt, 7).inputs
        assert (ours - theirs).norm() < 0.1 * theirs.norm()


class PackedLinear(nn.Module):
    """Laid out as AWQ and GPTQ layers are: no `weight`, and several codes in each integer of a buffer."""

    def __init__(self, linear, tells_width):
        super().__init__()
        scales = linear.weight.abs().amax(1, keepdim=True) / 127
        self.register_buffer("qweight", (linear.weight / scales).round().to(torch.int8).view(torch.int32))
        self.register_buffer("scales", scales)
        self.bias = linear.bias
        if tells_width:
            self.in_features = linear.in_features

    def forward(self, rows):
        return nn.functional.linear(rows, self.qweight.view(torch.int8) * self.scales, self.bias)


@pytest.mark.parametrize("tells_width", [True, False])
def test_layers_of_an_unknown_library_work_even_as_the_unembedding(prompt, tells_width):
    module = plain()
    for name, part in list(module.named_modules()):
        if isinstance(part, nn.Linear):
            module.set_submodule(name, PackedLinear(part, tells_width))
    assert_alike(Model(module), unpacked(module), prompt, 1e-4)
    before, layer = identify(module), module.model.layers[0].mlp.up_proj
    layer.qweight ^= 0x80  # the sign of one code in four, and of no integer
    assert not before.matches(identify(module))


def test_a_plain_models_fingerprint_stays_what_stored_profiles_hold():
    assert [identify(tiny_module(family)).signs for family in ("gpt2", "llama", "gpt_oss")] == [
        "330e24f088ad98fa",
        "9d093cb318a3a24a",
        "e1f9041cd07089ec",
    ]


def lora(targets=("q_proj", "o_proj", "down_proj")):
    from peft import LoraConfig

    torch.manual_seed(0)
    return LoraConfig(r=4, target_modules=list(targets), lora_dropout=0.5, init_lora_weights=False)


@pytest.fixture(scope="module")
def adapter(folder, tmp_path_factory):
    from peft import get_peft_model

    path = tmp_path_factory.mktemp("adapter")
    get_peft_model(Model.from_pretrained(folder, device="cpu").module, lora()).save_pretrained(path)
    return path


@pytest.mark.parametrize("targets", [("q_proj", "o_proj"), ("o_proj", "lm_head", "embed_tokens")])
def test_a_lora_in_training_mode_equals_its_merged_model(prompt, targets):
    from peft import get_peft_model

    wrapped, merged = (get_peft_model(plain(), lora(targets)) for _ in range(2))
    wrapped.train().get_base_model().training = False
    assert_alike(Model(wrapped), Model(merged.merge_and_unload()), prompt, 1e-4)
    assert identify(wrapped) == identify(wrapped) != identify(plain())


def test_an_adapter_loads_by_name_or_into_a_model_in_use(folder, adapter, prompt):
    from peft import PeftModel

    merged = Model(PeftModel.from_pretrained(plain(), adapter).merge_and_unload())
    by_name, in_use = Model.from_pretrained(adapter, device="cpu"), Model(plain())
    in_use.module.load_adapter(str(adapter))
    assert by_name.name == str(adapter)
    assert_alike(by_name, merged, prompt, 1e-4)
    assert_alike(in_use, merged, prompt, 1e-4)
    store, weights = PrefixStore(by_name, 20), identify(by_name.module)
    kept = store.get((5, 6))
    by_name.module.disable_adapters()
    assert store.get((5, 6)) is not kept
    assert not weights.matches(identify(by_name.module))


def test_an_adapter_on_a_quantised_model(folder, adapter, prompt):
    model = quantised(adapter, "4bit")
    assert_alike(model, unpacked(model.module), prompt, 0.08)
    assert not identify(model.module).matches(identify(quantised(folder, "4bit").module))


def test_an_adapter_that_adds_tokens_is_refused():
    from peft import PromptTuningConfig, get_peft_model

    with pytest.raises(ModelError, match="PromptTuningConfig"):
        Model(get_peft_model(plain(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)))


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_device_map_changes_nothing(folder, prompt, on_disk):
    in_memory = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.rotary_emb"], "cpu")
    places = in_memory | dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "disk")
    model = Model.from_pretrained(folder, dtype="float32", device_map=places if on_disk else "auto")
    assert model.module.lm_head.weight.is_meta == on_disk
    assert_close(model.run(prompt).logits, Model(plain()).run(prompt).logits, atol=1e-3, rtol=1e-3)
    assert_alike(model, Model(plain()), prompt, 1e-3)
    assert identify(model.module) == identify(plain())


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("awq", "quantised with awq, which needs gptqmodel. Run: pip install gptqmodel$"),
        ("gptq", "Run: pip install gptqmodel optimum$"),
        ("compressed-tensors", "Run: pip install compressed-tensors$"),
        ("aqlm", "Cannot load .* here: .*pip install aqlm"),
    ],
)
def test_a_checkpoint_whose_library_is_missing_names_it(folder, tmp_path, monkeypatch, method, message):
    for library in ("gptqmodel", "optimum", "compressed_tensors", "aqlm"):
        monkeypatch.setitem(sys.modules, library, None)
    path = shutil.copytree(folder, tmp_path / method) / "config.json"
    settings = {"quant_method": method, "bits": 4}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": settings}))
    with pytest.raises(ModelError, match=message):
        Model.from_pretrained(path.parent)


@pytest.mark.parametrize(
    ("library", "options"),
    [("bitsandbytes", {"quantize": "4bit"}), ("accelerate", {"device_map": "auto"}), ("peft", {})],
)
def test_an_option_whose_library_is_missing_names_it(adapter, monkeypatch, library, options):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(MissingExtraError, match=f"needs {library}. Run: pip install"):
        Model.from_pretrained(adapter, **options)
