import random

import pytest
import torch
from tiny import tiny_module

from headtrace.engine import Model, Record, ScaleScores
from headtrace.engine.prefixes import PrefixStore
from headtrace.errors import InputError
from headtrace.prompts.guessing import CopyGuesser

EVERYTHING = Record(outputs=True, stream=True, keys=True)


def passes_of(model):
    widths = []
    model.module.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: widths.append(ids[0].shape[1])
    )
    return widths


def guess_with_slips(monkeypatch, answer, seed):
    """Guess the true continuation, but go wrong somewhere in it."""
    chance = random.Random(seed)

    def guess(_, said):
        right = answer[len(said) :][: chance.randrange(6)]
        return [*right, *[7] * chance.randrange(4)]

    monkeypatch.setattr(CopyGuesser, "__call__", guess)


def tensors(run):
    recording = run.recording
    return run.logits, recording.patterns, recording.outputs, recording.keys, *recording.stream


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1.0, "seed": 3}])
def test_guesses_change_no_token_and_no_recording(model, prompt, monkeypatch, sampling):
    options = {"record": EVERYTHING, "edits": [ScaleScores("L1H0", range(2, 5), 3.0)], **sampling}
    options["stop"] = lambda tokens: len(tokens) > 17
    plain = model.generate(prompt, 20, **options)
    guess_with_slips(monkeypatch, plain.answer, seed=1)
    guessed = model.generate(prompt, 20, guess_from="L1H0,L2H3", **options)
    assert guessed.answer == plain.answer and guessed.recording.rows == plain.recording.rows
    for ours, theirs in zip(tensors(guessed), tensors(plain), strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=2e-3)


def test_a_quotation_takes_few_passes_and_keeps_to_the_budget(llama):
    prompt, widths = list(range(100, 180)), passes_of(llama)
    # A model that always says the next number quotes this prompt from 110 on.
    fed = []
    llama.module.get_input_embeddings().register_forward_hook(lambda _, ids, __: fed.append(ids[0]))
    llama.module.get_output_embeddings().register_forward_hook(
        lambda _, __, out: torch.nn.functional.one_hot(fed[-1][:, -out.shape[1] :] + 1, out.shape[2]).float()
    )
    run = llama.generate([*prompt, 109], 50, record=Record("L1H0"), guess_from="L1H0")
    assert run.answer == tuple(range(110, 160))
    assert len(widths) <= 9 and sum(widths) == 81 + 50


def test_nothing_is_guessed_at_low_precision(prompt, monkeypatch):
    model = Model(tiny_module(eos_token_id=None).bfloat16())
    guess_with_slips(monkeypatch, model.generate(prompt, 8).answer, seed=1)
    widths = passes_of(model)
    model.generate(prompt, 8, record=Record(), guess_from="L1H0")
    assert widths == [len(prompt), *[1] * 8]


@pytest.mark.parametrize("record", [None, Record("L0H0"), Record(patterns=False), Record(rows="last")])
def test_guessing_from_heads_that_are_not_recorded_is_refused(llama, prompt, record):
    with pytest.raises(InputError, match="guess_from needs"):
        llama.generate(prompt, 4, record=record, guess_from="L1H0")


def test_an_answer_can_be_begun_for_the_model(model, prompt):
    whole = model.generate(prompt, 9, record=EVERYTHING)
    continued = model.generate(prompt, 5, record=EVERYTHING, answer=whole.answer[:4])
    assert continued.answer == whole.answer
    for ours, theirs in zip(tensors(continued), tensors(whole), strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=2e-3)


def test_runs_from_one_prefix_leave_it_and_each_other_alone(model, prompt, monkeypatch):
    monkeypatch.setattr("headtrace.engine.caches._SPARE_TOKENS", 4)  # so that the run outgrows its buffers
    prefix = model.prefill(prompt[:8])
    alone = model.generate(prompt, 10, prefix=prefix)

    def interrupt(_):
        model.run([*prompt[:8], 1, 2, 3], prefix=prefix)
        return False

    assert torch.equal(model.generate(prompt, 10, prefix=prefix, stop=interrupt).logits, alone.logits)


def test_the_store_keeps_the_most_recently_used_within_its_bound(llama):
    store, widths = PrefixStore(llama, 25), passes_of(llama)
    first, second, third = ((token,) * 10 for token in (5, 6, 7))
    for ids in (first, second, first, third, first):
        assert store.get(ids).sequences == (ids,)
    assert len(widths) == 3
    store.get(second)
    assert len(widths) == 4 and store.get((5,) * 26) is None


def test_the_store_forgets_when_the_weights_change(llama):
    store = PrefixStore(llama, 25)
    before = store.get((5, 6))
    assert store.get((5, 6)) is before
    with torch.no_grad():
        next(llama.module.parameters()).mul_(2)
    assert store.get((5, 6)) is not before
