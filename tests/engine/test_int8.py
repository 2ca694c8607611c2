"""Eight-bit products: close to the exact ones, the same on AVX2, and the same in any batch."""

import os
import subprocess
import sys

import pytest
import torch
from tiny import BRIDGE, FAMILIES, MORE_FAMILIES, MULTIMODAL, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import ModelError, Tracer
from headtrace.backends.engines import load_parts
from headtrace.engine import Model, Record, head_logits, int8
from headtrace.prompts.guessing import CopyGuesser
from headtrace.request import Request

pytestmark = pytest.mark.skipif(not int8.is_available(), reason="this processor has no quick 8-bit products")

# After mixing, every weight and every input is at its largest, which is the worst case for 16-bit sums.
SATURATING = """
import torch
from headtrace.engine.int8 import Int8Linear
rows = torch.zeros(40, 512)
rows[:, ::16] = 1
weight = torch.cat([rows, -rows])
for count in (1, 40):
    found = Int8Linear(weight, None, False)(rows[:count])
    torch.testing.assert_close(found, rows[:count] @ weight.T, rtol=0.01, atol=0)
"""


def distance(found, exact):
    return float(((found - exact).norm(dim=-1) / exact.norm(dim=-1)).median())


def test_sums_do_not_saturate_on_avx2():
    subprocess.run(
        [sys.executable, "-c", SATURATING], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )


@pytest.mark.skipif(not int8._steps_need_fbgemm(), reason="this processor takes every product in oneDNN")
def test_steps_give_the_same_numbers_once_fbgemm_takes_them():
    generator = torch.Generator().manual_seed(0)
    weight, bias, rows = (torch.randn(*shape, generator=generator) for shape in ((96, 512), (96,), (70, 512)))
    weight[0], rows[-1] = 0, 0
    weight[0, ::16], rows[-1, ::16] = 1, 1  # the largest sums
    layer = int8.Int8Linear(weight, bias, False)
    whole = layer(rows)
    assert "_packed_for_steps" not in vars(layer)
    assert torch.equal(torch.cat([layer(row) for row in rows.split(1)]), whole)
    assert "_packed_for_steps" in vars(layer)


def test_a_product_is_close_despite_outliers_and_the_same_for_a_row_alone():
    generator = torch.Generator().manual_seed(0)
    weight, bias, rows = (torch.randn(*shape, generator=generator) for shape in ((96, 512), (96,), (70, 512)))
    rows[:, 7], weight[:, 7], rows[3] = 80, 0, 0
    layer = int8.Int8Linear(weight, bias, False)
    whole = layer(rows)
    assert distance(whole, rows @ weight.T + bias) < 0.06 and torch.equal(whole[3], bias)
    assert torch.equal(torch.cat([layer(part) for part in rows.split([1, 2, 13, 54])]), whole)


@pytest.mark.parametrize("family", sorted(FAMILIES | MORE_FAMILIES | MULTIMODAL))
def test_each_family_gives_nearly_its_exact_logits_and_lens(family):
    exact, rounded = tiny_module(family), tiny_module(family)
    for matrix in (own for module in (exact, rounded) for own in module.parameters() if own.ndim > 1):
        matrix.data *= 0.3  # weights as large as the other tests' make any rounding grow from layer to layer
    int8.use_int8(rounded, 32)
    found = []
    for model in (Model(exact), Model(rounded)):
        run = model.run([5, 9, 300, 17, 44], [7, 400, 21], record=Record(outputs=True))
        found.append((run.logits, head_logits(model, run.recording, [7, 400, 21, 90]).T))
    assert model.precision == "int8" and all(
        0 < distance(own, other) < 0.2 for other, own in zip(*found, strict=True)
    )


@pytest.fixture(scope="module")
def tracer(tiny_folder):
    return Tracer.from_pretrained(tiny_folder, device="cpu", dtype="int8", calibrate=False)


def test_only_a_wide_model_of_our_own_is_rounded_by_default(tiny_tracer, tiny_folder, tmp_path):
    wide = tiny_module(hidden_size=256, intermediate_size=128, num_hidden_layers=1)
    for part in (wide.bfloat16(), tiny_tokenizer()):
        part.save_pretrained(tmp_path)
    stored = (tmp_path / "model.safetensors").read_bytes()
    loaded = [Model(*load_parts(tmp_path, "cpu", dtype, None, None)) for dtype in (None, "float32")]
    precisions = [model.precision for model in (*loaded, Model.from_pretrained(tmp_path, device="cpu"))]
    assert (
        precisions == ["int8", "float32", "float32"]
        and (tmp_path / "model.safetensors").read_bytes() == stored
    )
    assert not [part for part in loaded[0].module.modules() if type(part) is torch.nn.Linear]
    assert tiny_tracer.trace(QUESTION, [BRIDGE], "In 1987.").dtype == "float32"
    with pytest.raises(ModelError, match="stay exact"):
        Model.from_pretrained(tiny_folder, dtype="int8")


def test_a_result_is_the_same_in_any_batch_to_the_last_digit(tracer):
    long, said = [f"{SOUP} {BRIDGE} " * 12], "It opened in 1978. It is 412 m long."
    asked = [
        ([BRIDGE], {"answer": said}),
        (long, {"answer": said}),
        (long, {}),
        ([SOUP], {}),
        (long * 2, {"focus": [0]}),
    ]
    requests = [Request.checked(QUESTION, documents, max_new_tokens=8, **own) for documents, own in asked]
    together = [response.result for response in tracer.pipeline.respond_all(requests)]
    assert together == [tracer.pipeline.respond(request).result for request in requests]
    assert together[0].dtype == "int8"


def test_reading_ahead_changes_no_logit(tracer, monkeypatch):
    def observed():
        return tracer.pipeline.respond(Request.checked(QUESTION, [BRIDGE], max_new_tokens=24)).observation

    monkeypatch.setattr(CopyGuesser, "__call__", lambda *_: ())
    stepped, guesses = observed(), []
    right = stepped.answer.ids
    monkeypatch.setattr(
        CopyGuesser, "__call__", lambda _, said: guesses.append(1) or [*right[len(said) :][:7], 7]
    )
    assert (observed().log_probs == stepped.log_probs).all() and 0 < len(guesses) < len(right) / 2
