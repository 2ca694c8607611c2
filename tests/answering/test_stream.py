"""The pipeline's seams: streams, batches, and a generator that is not the observed model."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from scripted import script_verdicts
from serving import script
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import InputError
from headtrace.answering.judging import Judged
from headtrace.answering.pipeline import Task
from headtrace.backends.protocols import Written
from headtrace.prompts.guessing import CopyGuesser
from headtrace.request import Request
from headtrace.results import Claim
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample

ANSWER = "The Velmor bridge opened in 1987. It opened in 1978 – oui, à Noël 😀. It is made of granite."


def close(result):
    """A result's fields, with its numbers apart."""
    numbers = []
    fields = json.loads(result.model_dump_json(), parse_float=numbers.append)
    return fields, list(map(float, numbers))


def assert_alike(ours, theirs):
    (fields, numbers), (other_fields, other_numbers) = close(ours), close(theirs)
    assert fields == other_fields and numbers == pytest.approx(other_numbers, abs=2e-3)


@pytest.fixture
def tracer(tiny_tracer, monkeypatch):
    script(monkeypatch, tiny_tracer, ANSWER)
    script_verdicts(monkeypatch, tiny_tracer)
    return tiny_tracer


@pytest.fixture
def fed(tiny_tracer):
    """How many tokens each pass of the model reads."""
    counts, embeddings = [], tiny_tracer.model.module.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel())):
        yield counts


@pytest.mark.parametrize("options", [{}, {"focus": [1]}, {"top_k": 1}, {"check": False}, {"trust": "memory"}])
def test_a_stream_yields_text_then_its_claim_and_adds_up_to_ask(tracer, options):
    *events, result = tracer.stream(QUESTION, [SOUP, BRIDGE], **options)
    assert_alike(result, tracer.ask(QUESTION, [SOUP, BRIDGE], **options))
    text, claims = "", []
    for event in events:
        if isinstance(event, Claim):
            assert text[event.start : event.end] == event.text
            claims.append((event, len(text)))
        else:
            text += event
    assert text == result.answer == ANSWER and claims[0][1] < len(ANSWER) / 2
    for (streamed, _), whole in zip(claims, result.claims(), strict=True):
        assert_alike(streamed, whole)


@pytest.mark.parametrize("options", [{}, {"focus": [1]}])
def test_a_stream_reads_no_more_tokens_than_ask(tracer, fed, options, monkeypatch):
    monkeypatch.setattr(CopyGuesser, "__call__", lambda *_: ())
    tracer.ask(QUESTION, [SOUP, BRIDGE], **options)  # so that both find the same prefixes kept
    counts = []
    for call in (tracer.ask, lambda *asked, **named: list(tracer.stream(*asked, **named))):
        fed.clear()
        call(QUESTION, [SOUP, BRIDGE], **options)
        counts.append(sum(fed))
    assert counts[0] == counts[1]


def test_sentences_may_end_while_tokens_are_read_ahead(tracer, monkeypatch):
    plain, ids = tracer.ask(QUESTION, [BRIDGE]), tracer.model.tokenizer.encode(ANSWER)
    monkeypatch.setattr(CopyGuesser, "__call__", lambda _, said: [*ids[len(said) :][:9], 7, 7])
    assert_alike(list(tracer.stream(QUESTION, [BRIDGE]))[-1], plain)


def test_a_paused_stream_leaves_the_model_alone_and_does_no_work(tracer, fed):
    stream = tracer.stream(QUESTION, [BRIDGE])
    assert next(stream) and len(fed) < 5
    assert not torch.is_inference_mode_enabled()
    assert not any(part._forward_hooks for part in tracer.model.module.model.layers.modules())
    with pytest.raises(InputError, match="top_k"):
        tracer.stream(QUESTION, [BRIDGE], top_k=0)


class Dictation:
    """A generator that is no model: it gives a fixed answer, three characters at a time."""

    controls = frozenset({"temperature"})

    def write(self):
        return (Written(ANSWER[:end]) for end in range(3, len(ANSWER) + 3, 3))


def test_another_generators_answer_is_observed_once_and_judged_as_trace_would(tracer, fed):
    pipeline = replace(tracer.pipeline, generator=lambda _: Dictation())
    tracer.trace(QUESTION, [BRIDGE], ANSWER)
    fed.clear()
    traced, whole = tracer.trace(QUESTION, [BRIDGE], ANSWER), sum(fed)
    fed.clear()
    *events, response = Task(pipeline, Request.checked(QUESTION, [BRIDGE], temperature=1)).events()
    assert [len(event.result.claims()) for event in events if isinstance(event, Judged)] == [1, 2]
    assert sum(fed) == whole
    assert_alike(response.result, traced)
    with pytest.raises(InputError, match="cannot honour focus or trust"):
        pipeline.respond(Request.checked(QUESTION, [BRIDGE], trust="context", focus=True))


def test_a_batch_gives_what_each_request_gives_alone(tiny_tracer):
    options = [{}, {"answer": ANSWER}, {"top_k": 1}, {"answer": "1987", "verify": True}, {"focus": [0]}]
    requests = [Request.checked(QUESTION, [SOUP, BRIDGE], max_new_tokens=6, **own) for own in options]
    for request, response in zip(requests, tiny_tracer.pipeline.respond_all(requests), strict=True):
        assert_alike(response.result, tiny_tracer.pipeline.respond(request).result)


WITHOUT_TORCH = """
import pickle, sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "transformers"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
profile, sample, observation = pickle.load(sys.stdin.buffer)
for claim in profile.judge("tiny").findings(sample, observation).claims:
    print(claim.model_dump_json())
"""


def test_the_judge_runs_with_torch_absent(tiny_tracer):
    sample, pipeline = Sample(QUESTION, as_documents([SOUP, BRIDGE]), ANSWER), tiny_tracer.pipeline
    given = pickle.dumps((pipeline.profile, sample, *pipeline.backend.observe([sample])))
    printed = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH], input=given, capture_output=True, check=True
    )
    expected = tiny_tracer.trace(QUESTION, [SOUP, BRIDGE], ANSWER, check=False)
    for line, claim in zip(printed.stdout.splitlines(), expected.claims(), strict=True):
        assert_alike(Claim.model_validate_json(line), claim)


@pytest.mark.parametrize("stop", ["END", ("END", "")])
def test_a_bare_or_empty_stop_string_is_refused(stop):
    with pytest.raises(InputError, match="list of strings"):
        Request.checked(QUESTION, [BRIDGE], stop=stop)
