"""What keeps a GPU busy: no waiting, results pooled where they lie, and a static cache.

Each test runs on CUDA where there is one, and always on the CPU.
"""

import json
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from serving import script
from synchronising import synchronisations
from tiny import BRIDGE, FAMILIES, QUESTION, SOUP, tiny_module, tiny_tokenizer
from torch.testing import assert_close

from headtrace import Tracer
from headtrace.audit import read_audit
from headtrace.audit.job import Audit
from headtrace.backends.local import observing
from headtrace.engine import Model, Record, graphs
from headtrace.engine.attachment import attached
from headtrace.engine.hooks import hooks_on
from headtrace.engine.loading import choose_dtype
from headtrace.jobs.runner import no_progress

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]
ANSWER = "It opened in 1987, and is 500 m long. Penguins paid for it."
CLOSE = {"atol": 2e-3, "rtol": 2e-3}


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    """With a claim probe, so that all is recorded."""
    folder = tmp_path_factory.mktemp("probed")
    Tracer(tiny_module(seed=41), tiny_tokenizer(), check=False).pipeline.profile.save(folder)
    return folder


def tracer_on(profile, device, dtype=torch.float32, **options):
    module = tiny_module(seed=41, eos_token_id=None).to(device, dtype)
    return Tracer(module, tiny_tokenizer(), profile=profile, check=False, **options)


def numbers(result):
    parts = [*result.spans, *result.claims()]
    return [
        result.answer,
        *(getattr(part, "p_supported", None) or getattr(part, "p_context", 0) for part in parts),
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"focus": [1]}], ids=["plain", "focused"])
def test_a_token_waits_for_the_device_once(profile, device, options):
    tracer = tracer_on(profile, device, torch.bfloat16, cache_tokens=0)
    short, long = (
        synchronisations(partial(tracer.ask, QUESTION, [SOUP, BRIDGE], tokens, **options), device == "cuda")
        for tokens in (10, 50)
    )
    assert 40 <= long - short <= 42
    assert short < 60


@pytest.mark.parametrize("device", DEVICES)
def test_attention_that_is_pooled_where_it_lies_gives_the_same_results(profile, device, monkeypatch):
    def results(tracer):
        streamed = list(tracer.stream(QUESTION, [SOUP, BRIDGE * 30], 40))[-1]
        steered = tracer.ask(QUESTION, [BRIDGE], 9, trust="context", strength=5)
        return [
            *numbers(tracer.trace(QUESTION, [SOUP, BRIDGE * 30], ANSWER)),
            *numbers(streamed),
            *numbers(steered),
        ]

    expected = results(tracer_on(profile, "cpu"))
    monkeypatch.setattr(
        observing, "_placed", lambda attention: (attention, observing._OnDevice(attention.device))
    )
    assert results(tracer_on(profile, device)) == pytest.approx(expected, abs=5e-3)


def test_a_given_answer_is_read_with_and_without_its_documents_in_one_pass(profile):
    tracer, passes = tracer_on(profile, "cpu", cache_tokens=0), []
    tracer.model.module.register_forward_hook(lambda *_: passes.append(1))
    tracer.trace(QUESTION, [SOUP, BRIDGE], ANSWER)
    assert len(passes) == 1


@pytest.mark.parametrize("device", DEVICES)
def test_a_static_cache_gives_the_same_results_and_serves_request_after_request(profile, device, monkeypatch):
    tracer, made, make = tracer_on(profile, device), [], graphs.StaticStep.__init__
    monkeypatch.setattr(graphs.StaticStep, "__init__", lambda *given: made.append(1) or make(*given))

    def results():
        streamed = list(tracer.stream(QUESTION, [SOUP * 3], 60))[-1]
        steered = tracer.ask(QUESTION, [BRIDGE], 9, trust="context", strength=5)
        return [*numbers(streamed), *numbers(tracer.ask(QUESTION, [BRIDGE], 20)), *numbers(steered)]

    expected = results()
    assert not made
    tracer.model.module.generation_config.cache_implementation = "static"
    tracer.ask(QUESTION, [SOUP], 3)
    tracer.ask(QUESTION, [BRIDGE], 3)
    assert len(made) == 1
    assert results() == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "olmo2", "gpt_neox"])
def test_a_static_step_reads_nothing_on_the_host(family, prompt):
    """Or it could not be recorded as a graph. On the meta device there is nothing to read."""
    model = Model(tiny_module(family, eos_token_id=None))
    record = Record(outputs=True, regions=[range(1, 5)], states=[1])
    expected = model.generate(prompt, 5, record=record)
    model.module.generation_config.cache_implementation = "static"
    found = model.generate(prompt, 5, record=record)
    assert_close(found.logits, expected.logits, **CLOSE)
    for part in ("patterns", "outputs", "regions", "states"):
        assert_close(getattr(found.recording, part), getattr(expected.recording, part), **CLOSE)

    step = graphs._idle[model.module]
    like = graphs.Recorder(record, model.heads, range(1))
    step._token, step._position = step._token.to("meta"), step._position.to("meta")
    step.layers = [graphs._Layer(*(part.to("meta") for part in layer)) for layer in step.layers]
    with attached(model.module.to("meta"), partial(hooks_on, model.anatomy)), torch.inference_mode():
        assert step._step(model.module, model.anatomy, like).is_meta


def test_a_failed_capture_leaves_the_stream_as_it_was(monkeypatch):
    """torch's own `graph` runs here, around stand-ins for the device."""
    current = [default := Mock()]

    class OnStream:
        def __init__(self, stream):
            self.stream = stream

        def __enter__(self):
            self.before, current[0] = current[0], self.stream

        def __exit__(self, *_):
            current[0] = self.before

    failing = Mock(**{"capture_end.side_effect": RuntimeError("operation failed during capture")})
    monkeypatch.setattr(torch.cuda.graph, "default_capture_stream", None)
    monkeypatch.setattr(torch._C, "_host_emptyCache", Mock(), raising=False)
    for name in ("Stream", "synchronize", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: failing)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: current[0])
    monkeypatch.setattr(torch.cuda, "stream", OnStream)
    assert graphs._captured(Mock()) is None and current == [default]


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)])
def test_bfloat16_is_chosen_only_where_the_gpu_has_it(monkeypatch, capability, dtype):
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda device: [(9, 0), capability][device.index]
    )
    assert choose_dtype("auto", torch.device("cuda:1")) == dtype


@pytest.mark.parametrize("device", DEVICES)
def test_drafting_in_half_precision_is_an_option(profile, device):
    def passes(**options):
        tracer, seen = tracer_on(profile, device, torch.bfloat16, **options), []
        tracer.model.module.get_input_embeddings().register_forward_hook(
            lambda _, ids, __: seen.append(ids[0].shape[1])
        )
        with pytest.MonkeyPatch.context() as patch:
            script(patch, tracer, SOUP)
            assert tracer.ask(QUESTION, [SOUP], 60).answer == SOUP
        return len(seen)

    assert passes(drafting=True) < passes() / 2


@NEEDS_CUDA
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", FAMILIES)
def test_generating_and_reading_agree_in_half_precision(family, dtype, prompt):
    model = Model(tiny_module(family, eos_token_id=None).to("cuda", dtype))
    generated = model.generate(prompt, 4, record=Record(), prefix=model.prefill(prompt[:5]))
    read = model.run(prompt, generated.answer, record=Record())
    assert (generated.recording.patterns - read.recording.patterns).abs().median() < 0.01


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        *(pytest.param("cuda", half, marks=NEEDS_CUDA) for half in (torch.bfloat16, torch.float16)),
    ],
)
def test_calibration_and_the_audit_run_in_half_precision(device, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path))
    tracer = Tracer(tiny_module(seed=42).to(device, dtype), tiny_tokenizer())
    rows = [{"question": QUESTION, "documents": [BRIDGE]} | more for more in [{"answer": ANSWER}, {}] * 4]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Audit(log, out := tmp_path / "out.jsonl", lambda: tracer, {}, max_new_tokens=5, generate=True).run(
        no_progress
    )
    assert [record.error for record in read_audit(out)] == [None] * 8
