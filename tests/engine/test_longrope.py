"""Where the rotary embedding depends on a pass's length, results still depend on the request alone."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer
from torch.testing import assert_close

from headtrace.backends.local.backend import LocalBackend
from headtrace.engine import Ablate, Job, Model, Record, head_logits
from headtrace.engine.branches import run_branches
from headtrace.engine.open_run import OpenRun
from headtrace.engine.prefixes import PrefixStore
from headtrace.errors import InputError
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.request import Request
from headtrace.text.sample import Sample

LIMIT = 16
TOKENS = [(37 * at * at + 5) % 990 + 3 for at in range(40)]
CLOSE = {"atol": 1e-3, "rtol": 1e-3}


def phi(limit=LIMIT):
    rope = {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "short_factor": [1.0] * 4,
        "long_factor": [6.0] * 4,
    }
    module = tiny_module(
        "phi3", rope_parameters=rope, original_max_position_embeddings=limit, eos_token_id=None
    )
    return Model(module, tiny_tokenizer())


@pytest.fixture(scope="module", params=["longrope", "dynamic"])
def model(request):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    dynamic = {"rope_parameters": rope, "max_position_embeddings": 30, "eos_token_id": None}
    return phi() if request.param == "longrope" else Model(tiny_module(**dynamic))


def job(length, answer=()):
    record = Record(rows=slice(length - 1, None), outputs=True, stream=True)
    return Job(TOKENS[:length], answer, edits=Ablate("L0H1", rows="answer"), record=record)


def assert_as_alone(model, asked, run):
    alone = model.run(asked.prompt, run.answer, edits=asked.edits, record=asked.record)
    assert_close(run.logits, alone.logits, **CLOSE)
    assert_close(run.recording.patterns[..., : alone.recording.rows.stop], alone.recording.patterns, **CLOSE)
    assert_close(head_logits(model, run.recording), head_logits(model, alone.recording), **CLOSE)


@pytest.mark.parametrize("length", [10, 13, 16, 17, 24])
def test_each_row_is_that_of_a_plain_pass_which_ends_there(model, length, monkeypatch):
    monkeypatch.setattr("headtrace.engine.feeding._CHUNK", 4)
    run = model.run(TOKENS[:length], TOKENS[length : length + 6], record=Record("L2H0"))
    for row, end in enumerate(range(length, length + 7)):
        with torch.no_grad():
            stock = model.module(torch.tensor([TOKENS[:end]]), output_attentions=True)
        assert_close(run.logits[row], stock.logits[0, -1], **CLOSE)
        assert_close(run.recording.patterns[0, row, :end], stock.attentions[2][0, 0, -1], **CLOSE)


@pytest.mark.parametrize(("read", "length"), [(8, 14), (8, 20), (16, 18), (17, 20)])
def test_a_kept_prefix_changes_nothing(model, read, length):
    prefix, asked = PrefixStore(model, 100).get(tuple(TOKENS[:read])), job(length, TOKENS[:5])
    assert_as_alone(model, asked, model.run_batch([asked], prefix=prefix)[0])
    assert_as_alone(model, asked, model.generate_batch([job(length)], 5, prefix=prefix)[0])
    with pytest.raises(InputError, match="must continue it"):
        model.run(TOKENS[1:21], prefix=prefix)


def test_neighbours_in_a_batch_change_nothing(model):
    jobs = [job(9, TOKENS[:2]), job(14, TOKENS[:6]), job(22, TOKENS[:1])]
    bare = [job(9), job(14), job(22)]
    each = model.prefill(*(one.prompt[:-1] for one in bare))
    first = model.run(jobs[0].prompt, edits=jobs[0].edits).logits.argmax()
    generated = model.generate_batch(bare, 5, stop=lambda said: said == [first])
    assert [len(run.answer) for run in generated] == [0, 5, 5]
    for runs in (model.run_batch(jobs), model.run_batch(bare, prefix=each), generated):
        for asked, run in zip(jobs, runs, strict=True):
            assert_as_alone(model, asked, run)
    plain = [Job(one.prompt, one.answer, record=one.record) for one in jobs]
    for asked, run in zip(plain, run_branches(model, plain, model.prefill(TOKENS[:8])), strict=True):
        assert_as_alone(model, asked, run)


@pytest.mark.parametrize("piece", [1, 2, 3])
def test_an_answer_read_in_pieces_equals_the_whole(model, piece):
    run = OpenRun(model, job(12), 12)
    for start in range(0, 12, piece):
        run.read(TOKENS[start : start + piece])
    assert_as_alone(model, job(12), run.take())


def test_a_long_run_in_another_thread_changes_nothing():
    model, others = phi(), []

    class Interrupting(torch.overrides.TorchFunctionMode):
        """Starts the long run just after the short one has chosen its frequencies."""

        def __torch_function__(self, function, types, given=(), named=None):
            result = function(*given, **(named or {}))
            if result is model.module.model.rotary_emb.inv_freq and not others:
                others.append(pool.submit(model.run, TOKENS))
                wait(others, timeout=0.3)
            return result

    with ThreadPoolExecutor(1) as pool, Interrupting():
        logits = model.run(TOKENS[:9]).logits
    assert_close(others[0].result().logits, model.run(TOKENS).logits, **CLOSE)
    assert_close(logits, model.run(TOKENS[:9]).logits, **CLOSE)


@pytest.mark.parametrize("room", [-3, 6])  # the limit falls in the question, or in the answer
def test_a_streamed_or_batched_observation_equals_the_one_alone(room):
    request, answer = Request.checked(QUESTION, [BRIDGE, SOUP] * 2), "It opened in 1987. It is 412 m long."
    prompt_format = PromptFormat(tiny_tokenizer())
    model = phi(len(prompt_format.prompt(QUESTION, request.documents).ids) + room)
    sample = Sample(QUESTION, request.documents, answer)
    (alone,) = LocalBackend(model, prompt_format, model.heads).observe([sample])
    backend = LocalBackend(model, prompt_format, model.heads, prefixes=PrefixStore(model, 1000))
    observer = backend.session(request).observer()
    observer.observe("It opened")
    batched, _ = backend.observe([sample, Sample("How long?", request.documents, "412 m.")])
    for found in (observer.observe(answer), batched, *backend.observe([sample])):
        for part in ("attention", "logit_shares", "log_probs"):
            np.testing.assert_allclose(getattr(found, part), getattr(alone, part), **CLOSE)
