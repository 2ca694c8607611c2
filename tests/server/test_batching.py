"""Many clients at once, through one scheduler."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from serving import script, serving
from tiny import BRIDGE, QUESTION, SOUP

from headtrace.encoders.entailment import EntailmentModel
from headtrace.engine.packing import Packer
from headtrace.request import Request

CHAT = {"messages": [{"role": "user", "content": QUESTION}], "documents": [SOUP, BRIDGE], "max_tokens": 12}
LONG = [f"Pier {number} of the bridge stands on rock." for number in range(40)]
MIXED = [
    ("/v1/chat/completions", CHAT),
    ("/v1/chat/completions", CHAT | {"temperature": 1.5, "seed": 1, "frequency_penalty": 0.5}),
    ("/v1/chat/completions", CHAT | {"trust": "context", "strength": 3}),
    ("/v1/chat/completions", CHAT | {"trust": "memory"}),
    ("/v1/chat/completions", CHAT | {"focus": [0]}),
    ("/v1/chat/completions", CHAT | {"documents": LONG, "verify": True}),
    ("/v1/trace", {"question": QUESTION, "documents": LONG, "answer": "In 1987. It stands on sand."}),
    ("/v1/rerank", {"query": QUESTION, "documents": [SOUP, BRIDGE]}),
]


@pytest.fixture(autouse=True)
def verdicts():
    """The model's own, in place of scripted ones."""


@pytest.fixture
def passes(monkeypatch):
    """For each pass, how many tokens each request had in it."""
    seen, run = [], Packer.__call__
    monkeypatch.setattr(
        Packer, "__call__", lambda self, own: seen.append([len(part.ids) for part in own]) or run(self, own)
    )
    return seen


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {} if path in ("/id", "/created") else {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, part in parts for name, leaf in leaves(part, f"{path}/{key}").items()}


def test_mixed_requests_share_passes_and_get_what_they_get_alone(tiny_tracer, passes):
    with serving(tiny_tracer) as url, httpx.Client(base_url=url, timeout=120) as client:

        def send(request):
            return leaves(client.post(request[0], json=request[1]).raise_for_status().json())

        alone = list(map(send, MIXED))
        assert max(map(len, passes)) == 1
        with ThreadPoolExecutor(16) as threads:
            for together, expected in zip(threads.map(send, MIXED * 3), alone * 3, strict=True):
                assert together == pytest.approx(expected, abs=2e-3)
    assert 4 <= max(map(len, passes)) <= 8


def test_a_long_prompt_is_read_in_pieces_between_the_others_tokens_and_only_once(tiny_tracer, passes):
    documents = [" ".join(LONG) + " Unique to this test."]
    requests = [Request.checked(QUESTION, own, max_new_tokens=12) for own in ([BRIDGE], documents, documents)]
    responses = tiny_tracer.pipeline.respond_all(requests)
    length = len(responses[1].observation.prompt.ids)
    assert length > 500
    assert max(map(max, passes)) <= 129
    assert any(128 in own and min(own) < 32 for own in passes)
    assert sum(map(sum, passes)) < 2 * length
    assert (
        responses[1].result.answer
        == responses[2].result.answer
        == tiny_tracer.ask(QUESTION, documents, 12).answer
    )


def test_the_checks_of_several_answers_are_one_batch(tiny_tracer, monkeypatch):
    sizes, check = [], EntailmentModel._checked
    monkeypatch.setattr(
        EntailmentModel, "_checked", lambda self, pairs: sizes.append(len(pairs)) or check(self, pairs)
    )
    answers = [f"The bridge is {metres} m long." for metres in range(7001, 7005)]
    tiny_tracer.pipeline.respond_all([Request.checked(QUESTION, [BRIDGE], answer=said) for said in answers])
    assert sizes[0] == 4


def test_a_stream_that_stalls_holds_up_nobody(tiny_tracer, monkeypatch):
    stalled, go_on = threading.Event(), threading.Event()
    script(
        monkeypatch,
        tiny_tracer,
        "It opened in 1987.",
        lambda step: step == 2 and (stalled.set(), go_on.wait(60)),
    )
    with serving(tiny_tracer) as url, ThreadPoolExecutor() as threads:
        stream = threads.submit(
            httpx.post, f"{url}/v1/chat/completions", json=CHAT | {"stream": True}, timeout=90
        )
        assert stalled.wait(60)
        assert httpx.post(url + MIXED[-2][0], json=MIXED[-2][1], timeout=60).status_code == 200
        assert not stream.done()
        go_on.set()
        assert stream.result().text.endswith("[DONE]\n\n")


def test_retry_after_grows_with_the_queue_and_the_time_that_requests_take(tiny_tracer, monkeypatch):
    go_on = threading.Event()
    script(monkeypatch, tiny_tracer, "Yes.", lambda _: go_on.wait(60))
    with serving(tiny_tracer, workers=1, queue=2) as url, ThreadPoolExecutor() as threads:
        route = f"{url}/v1/chat/completions"
        waiting = [threads.submit(httpx.post, route, json=CHAT, timeout=90) for _ in range(3)]
        while "headtrace_queue 3.0" not in httpx.get(f"{url}/metrics").text:
            time.sleep(0.02)
        time.sleep(1.4)
        refusal = httpx.post(route, json=CHAT)
        go_on.set()
        assert refusal.status_code == 429
        assert int(refusal.headers["Retry-After"]) >= 5  # three requests, of 1.4 s or more
        assert [own.result().status_code for own in waiting] == [200] * 3
