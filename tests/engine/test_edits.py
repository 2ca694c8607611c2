from dataclasses import dataclass

import pytest
import torch
from tiny import tiny_module
from torch.testing import assert_close

from headtrace.engine import (
    Ablate,
    Edit,
    Model,
    Patch,
    Record,
    ScaleScores,
    ScaleWeights,
    ShiftQuery,
    SplitSoftmax,
)

CLOSE = {"atol": 3e-4, "rtol": 1e-3}
HEADS, SPAN = "L0H1,L1H3,L1H0", range(9, 12)


def every_edit(model, rows):
    width = model.run([1], record=Record("L0H0", outputs=True)).recording.outputs.shape[-1]
    vectors = torch.randn(3, width, generator=torch.Generator().manual_seed(1))
    return [
        ShiftQuery(HEADS, vectors, 2.0, rows=rows),
        ScaleScores(HEADS, SPAN, 5.0, rows=rows),
        ScaleWeights(HEADS, SPAN, 5.0, rows=rows),
        SplitSoftmax(HEADS, SPAN, 0.1, rows=rows),
        Patch(HEADS, vectors, rows=rows),
        Ablate("L2H2", rows=rows),
    ]


@pytest.mark.parametrize("rows", ["all", "answer", "last", range(10, 14)], ids=str)
def test_cached_and_uncached_runs_agree_under_each_edit_and_all_together(model, prompt, rows):
    edits = every_edit(model, rows)
    first_logits = model.run(prompt).logits[0]
    for chosen in [*([edit] for edit in edits), edits]:
        cached = model.generate(prompt, 4, edits=chosen, record=Record(HEADS))
        whole = model.run(prompt, cached.answer, edits=chosen, record=Record(HEADS))
        assert_close(cached.logits, whole.logits, **CLOSE)
        assert_close(cached.recording.patterns, whole.recording.patterns, **CLOSE)
        assert (cached.logits[0] - first_logits).abs().max() > 1e-3, chosen


def test_neutral_edits_change_nothing(model, prompt):
    edits = [ScaleScores(model.heads, SPAN, 1.0), SplitSoftmax(model.heads, SPAN, 1.0)]
    assert_close(model.run(prompt, [4, 5], edits=edits).logits, model.run(prompt, [4, 5]).logits, **CLOSE)


def test_ablation_equals_zeroing_the_projection(llama, prompt):
    module = tiny_module()
    with torch.no_grad():
        module.model.layers[1].self_attn.o_proj.weight[:, 16:24] = 0
    assert_close(llama.run(prompt, edits=[Ablate("L1H2")]).logits, Model(module).run(prompt).logits, **CLOSE)


def test_each_edit_follows_its_formula(llama, prompt):
    def pattern(edit=None):
        return llama.run(prompt, edits=[edit] if edit else [], record=Record("L1H2")).recording.patterns[0, 0]

    plain, inside = pattern(), slice(SPAN.start, SPAN.stop)
    split = pattern(SplitSoftmax("L1H2", SPAN, 0.3))
    assert_close(split[inside].sum(), plain[inside].sum() ** 0.3)
    assert_close(split.sum(), torch.tensor(1.0))
    assert_close(pattern(ScaleWeights("L1H2", SPAN, 3.0))[inside], plain[inside] * 3)
    scaled = pattern(ScaleScores("L1H2", SPAN, 2.0))
    assert_close((scaled[9] / scaled[10]).log(), 2 * (plain[9] / plain[10]).log(), **CLOSE)


def test_an_edit_leaves_other_rows_and_heads_alone(llama, prompt):
    record = Record("L1H2,L1H3", rows="all", outputs=True)
    plain = llama.run(prompt, record=record).recording.outputs
    edits = [ScaleWeights("L1H2", range(2), 4.0, rows=range(5, 7))]
    changed = (llama.run(prompt, edits=edits, record=record).recording.outputs - plain).abs().amax(-1) > 1e-5
    assert changed.nonzero().tolist() == [[0, 5], [0, 6]]


def test_edits_apply_in_order_and_users_can_write_their_own(llama, prompt):
    @dataclass(frozen=True, eq=False)
    class AddOne(Edit):
        def output(self, z, site):
            return z + 1

    def z(*edits):
        return llama.run(prompt, edits=edits, record=Record("L1H2", outputs=True)).recording.outputs

    assert z(Ablate("L1H2"), AddOne("L1H2")).eq(1).all()
    assert z(AddOne("L1H2"), Ablate("L1H2")).eq(0).all()


def test_patch_gives_each_head_its_own_vector(llama, prompt):
    vectors = torch.arange(24.0).reshape(3, 8)
    run = llama.run(prompt, edits=[Patch(HEADS, vectors, 2.0)], record=Record(HEADS, outputs=True))
    assert_close(run.recording.outputs[:, 0], vectors * 2)


def test_some_heads_can_be_recorded_while_others_of_their_layer_are_edited(llama, prompt):
    edits = [SplitSoftmax("L1H0,L1H2", range(2, 5), 0.2)]
    some, every = (
        llama.run(prompt, edits=edits, record=Record(heads)).recording for heads in ("L1H3,L1H2", None)
    )
    torch.testing.assert_close(some.patterns, every.patterns[[7, 6]])


def test_one_edit_needs_no_list():
    model, edit = Model(tiny_module()), Ablate("L1H0")
    bare, listed, none = (model.run([5, 6, 7], edits=edits).logits for edits in (edit, [edit], []))
    assert torch.equal(bare, listed) and not torch.equal(bare, none)
    assert (
        model.generate([5, 6, 7], 2, edits=edit).answer == model.generate([5, 6, 7], 2, edits=[edit]).answer
    )
