from torch.testing import assert_close


def test_blocks_of_rows_give_the_logits_of_one_pass(model, prompt, monkeypatch):
    whole = model.run(prompt, [4, 8]).logits
    monkeypatch.setattr("headtrace.engine.blockwise._BLOCK_ROWS", 4)
    assert_close(model.run(prompt, [4, 8]).logits, whole)


def test_an_mlp_sees_one_block_at_a_time_and_is_handed_back(llama, prompt, monkeypatch):
    monkeypatch.setattr("headtrace.engine.blockwise._BLOCK_ROWS", 5)
    mlp, seen = llama.module.model.layers[0].mlp, []
    with mlp.down_proj.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].shape[1])):
        llama.run(prompt)
    assert seen == [5, 5, 3]
    assert "forward" not in vars(mlp)
