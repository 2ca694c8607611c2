import pytest
import torch
from torch.testing import assert_close

from headtrace.engine import Record, onednn
from headtrace.engine.cpu import use_fast_products, use_packed_weights

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")


@pytest.mark.parametrize("cached", [0, 5])
def test_blocks_of_attention_give_what_the_fused_kernel_does(model, prompt, monkeypatch, cached):
    def run():
        prefix = model.prefill(prompt[:cached]) if cached else None
        return model.run(prompt, [4, 8], record=Record(model.heads, rows=slice(6, None)), prefix=prefix)

    fused = run()
    for name, value in {"_MANY_ROWS": 2, "_ATTENDING_ROWS": 3}.items():
        monkeypatch.setattr(onednn, name, value)
    for name in ("is_amd", "is_available"):
        monkeypatch.setattr(onednn, name, lambda: True)
    blocks = run()
    assert_close(blocks.logits, fused.logits, atol=1e-4, rtol=1e-4)
    assert_close(blocks.recording.patterns, fused.recording.patterns, atol=1e-4, rtol=1e-4)


def test_a_gradient_passes_through_fast_products(monkeypatch):
    monkeypatch.setattr(onednn, "is_available", lambda: True)
    layer, rows = torch.nn.Linear(16, 4), torch.randn(32, 16, requires_grad=True)
    use_fast_products(layer)
    layer(rows).sum().backward()
    assert_close(rows.grad, layer.weight.sum(0).expand(32, -1))


@pytest.mark.skipif(not onednn.is_available(), reason="needs AVX-512")
def test_packed_weights_give_the_same_products_and_pass_a_gradient():
    layer, rows = torch.nn.Linear(64, 48).bfloat16(), torch.randn(2, 5, 64).bfloat16()
    plain = layer(rows)
    use_packed_weights(layer)
    with torch.no_grad():
        assert "forward" in vars(layer)
        assert_close(layer(rows), plain, atol=0.02, rtol=0.02)
    assert layer(rows).requires_grad
