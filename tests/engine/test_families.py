"""Each family of the table in docs/models.md, loaded by name. Running this file rewrites that table."""

import json
import re
import sys
from operator import call
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

sys.path.insert(0, str(Path(__file__).parents[1]))  # for a run as a script
from tiny import CHAT, FAMILIES, MORE_FAMILIES, MULTIMODAL, tiny_module, tiny_tokenizer

from headtrace.engine import Ablate, Job, Model, Record, ScaleScores, head_logits
from headtrace.engine.anatomy import Anatomy
from headtrace.errors import ModelError
from headtrace.jobs.scheduler import Scheduler

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
TABLE = re.compile(r"^\| `model_type` .*?\n(?!\|)", re.DOTALL | re.MULTILINE)
CASES = sorted(FAMILIES | MORE_FAMILIES | MULTIMODAL)
CLOSE = {"atol": 2e-3, "rtol": 2e-3}
ANSWER = [7, 400, 21, 90]


def table():
    lines = ["| `model_type` | Class | Tested with | Requests share a pass |", "|---|---|---|---|"]
    for family in CASES:
        module = tiny_module(family)
        config = module.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        traits = {
            "a vision model beside it": family in MULTIMODAL,
            "a sliding window": "sliding_attention" in kinds
            or (not kinds and getattr(config, "sliding_window", 0)),
            "layers without attention": kinds & {"conv", "mamba", "linear_attention"},
            "experts": any(re.search("experts|moe", name) for name, _ in module.named_parameters()),
            "keys shared between layers": getattr(config, "num_kv_shared_layers", 0),
        }
        shown = ", ".join(trait for trait, has in traits.items() if has) or "full attention"
        packs = "no" if Model(module).anatomy.packed_windows is None else "yes"
        lines.append(f"| `{family}` | {type(module).__name__} | {shown} | {packs} |")
    return "\n".join(lines) + "\n"


def test_the_manual_lists_the_families_that_are_run():
    assert TABLE.search(PAGE.read_text())[0] == table(), f"Run: python {__file__}"


@pytest.mark.parametrize("family", CASES)
def test_a_family_loads_by_name_and_equals_its_eager_attention(family, prompt, tmp_path):
    stock = tiny_module(family, eos_token_id=None)
    stock.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    model = Model.from_pretrained(tmp_path, device="cpu")
    record = Record(rows=slice(8, None), outputs=True)
    generated = model.generate(prompt, 4, record=record, prefix=model.prefill(prompt[:8]))
    with torch.no_grad():
        eager = stock(torch.tensor([[*prompt, *generated.answer]]), output_attentions=True, use_cache=False)
    patterns = torch.cat([one for one in eager.attentions if one is not None], 1)[0, :, 8:]
    jobs = [Job(prompt, record=record), Job(prompt * 2)]
    read = model.run(prompt, generated.answer, record=record)
    assert generated.answer
    for run in (generated, read, model.generate_batch(jobs, 4)[0]):
        assert_close(run.logits, eager.logits[0, len(prompt) - 1 :], **CLOSE)
        assert_close(run.recording.patterns, patterns, **CLOSE)
        assert_close(head_logits(model, run.recording), head_logits(model, read.recording), **CLOSE)

    # Under a scheduler: one decodes after a prefix while another, edited, reads and then decodes.
    def edited_neighbour():
        return model.generate(prompt[::-1] * 2, 2, edits=ScaleScores(model.heads[:1], range(1, 9), 3.0))

    def beside_it():
        return model.generate(prompt, 4, record=record, prefix=model.prefill(prompt[:8]))

    shared, neighbour = Scheduler().map(call, [beside_it, edited_neighbour])
    for run in (shared, *Scheduler().map(call, [beside_it])):
        assert_close(run.logits, generated.logits, **CLOSE)
    assert_close(shared.recording.patterns, patterns, **CLOSE)
    assert_close(shared.recording.outputs, generated.recording.outputs, **CLOSE)
    assert_close(neighbour.logits, edited_neighbour().logits, **CLOSE)

    head = model.heads[-1]
    edited = model.run(prompt, edits=Ablate([head])).logits[0]
    layer = Model(stock).anatomy.layers[head.layer]
    with torch.no_grad():
        (layer.projection.weight.T if family == "gpt2" else layer.projection.weight)[
            :, -layer.head_width :
        ] = 0
        assert_close(edited, stock(torch.tensor([prompt])).logits[0, -1], **CLOSE)


def test_the_lens_counts_gemma_4s_scaling_of_each_layer(prompt):
    module = tiny_module("gemma4_text").requires_grad_(False)
    for name, parameter in module.named_parameters():
        if ".mlp." in name or "per_layer" in name:
            parameter.zero_()
    for layer, scale in zip(module.model.layers, (0.5, 2.0, 0.8, 1.5), strict=True):
        layer.layer_scalar.fill_(scale)
    model = Model(module)
    run, bare = (
        model.run(prompt, record=Record(outputs=True), edits=cut) for cut in ([], Ablate(model.heads))
    )
    embedding = bare.logits * bare.recording.norm_scales[None] / run.recording.norm_scales[None]
    assert_close(head_logits(model, run.recording).sum(0) + embedding, run.logits, **CLOSE)


def test_an_image_that_the_owner_showed_moves_no_position(prompt):
    model = Model(tiny_module("qwen2_5_vl", eos_token_id=None))
    before = model.generate(prompt, 3).logits
    model.module.model.rope_deltas = torch.tensor([[-7]])
    assert torch.equal(model.generate(prompt, 3).logits, before)


def test_a_chat_template_that_is_kept_with_the_processor_is_found(tmp_path):
    tiny_module("mistral3").save_pretrained(tmp_path)
    tiny_tokenizer(chat=None).save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHAT}))
    assert Model.from_pretrained(tmp_path, device="cpu").tokenizer.chat_template == CHAT


def test_the_load_check_catches_gemma_4_given_a_count_of_logits(monkeypatch):
    monkeypatch.setattr(Anatomy, "logits_argument", lambda _, rows: {"logits_to_keep": rows})
    with pytest.raises(ModelError, match="only the last rows are kept"):
        Model(tiny_module("gemma4_text"))


@pytest.mark.parametrize(
    ("path", "is_spoilt"),
    [
        ("after a prefix", lambda positions: positions.shape[1] > 1 and positions.min() > 0),
        ("in a padded batch", lambda positions: positions.shape[1] > 1 and len(positions) > 1),
        ("in a cached step", lambda positions: positions.shape[1] == 1),
    ],
)
def test_the_load_check_catches_a_model_that_is_wrong_on_one_path(path, is_spoilt):
    def spoil(_, given, named):
        if "position_ids" in named and is_spoilt(named["position_ids"]):
            named["position_ids"] = named["position_ids"] * 2
        return given, named

    module = tiny_module()
    module.register_forward_pre_hook(spoil, with_kwargs=True)
    with pytest.raises(ModelError, match=f"logits differ by .* {path}"):
        Model(module)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
