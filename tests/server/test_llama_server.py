"""The proxy in front of a real `llama-server`, as conda-forge's `llama.cpp` package has it."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress
from functools import partial

import httpx
import openai
import pytest
from gguf_files import write_smollm
from scripted import CONTRADICTED, doubting, script_verdicts
from serving import serving
from tiny import BRIDGE, QUESTION, SOUP

from headtrace.answering.reviewing import reviewer_at
from headtrace.chat.client import ChatClient

KEY = "sk-llama"
PROGRAM = shutil.which("llama-server")
pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not PROGRAM, reason="llama-server is not on PATH: install llama.cpp"),
]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its address."""
    path = write_smollm(tmp_path_factory.mktemp("gguf") / "smollm2-135m.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    command = [PROGRAM, "--model", path, "--port", str(port), "--threads", "1", "--ctx-size", "1024"]
    command += ["--host", "127.0.0.1", "--parallel", "1", "--api-key", KEY, "--n-predict", "40"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_loaded(server, url)
            yield url
        finally:
            server.kill()


@pytest.fixture(scope="module")
def clients(default_tracer, llama):
    """For llama-server itself, the proxy in front of it, and one that withholds."""
    proxying = partial(serving, default_tracer, upstream=llama, upstream_key=KEY)
    with proxying() as proxy, proxying(on_unsupported="withhold") as gate:
        yield [
            openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0)
            for address, key in ((llama, KEY), (proxy, "unused"), (gate, "unused"))
        ]


@pytest.fixture
def replies(monkeypatch):
    """What llama-server says to our own requests. So small a model seldom gives the wanted JSON."""
    said, reply = [], ChatClient._reply
    monkeypatch.setattr(ChatClient, "_reply", lambda *asked: said.append(reply(*asked)) or said[-1])
    return said


def wait_until_loaded(server, url):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health").is_success:
                return
        time.sleep(0.1)
    pytest.fail("llama-server did not start")


def test_its_answer_comes_back_the_same_with_provenance(clients):
    direct, proxy, _ = clients
    messages = [{"role": "user", "content": f"Context: {BRIDGE}\n\nQuestion: {QUESTION}"}]
    asked = {"model": "any", "messages": messages, "temperature": 0, "max_tokens": 20}
    theirs, ours = (client.chat.completions.create(**asked) for client in clients[:2])
    said = ours.choices[0].message
    assert "1987" in said.content and said.content == theirs.choices[0].message.content
    assert ours.usage.total_tokens == theirs.usage.total_tokens and ours.timings
    assert said.provenance["claims"][0]["citations"][0]["quote"] == "The Velmor bridge opened in 1987."
    assert proxy.models.retrieve(name := direct.models.list().data[0].id).id == name


def test_its_stream_and_its_responses_are_judged_against_documents(clients):
    asked = {"model": "any", "temperature": 0, "extra_body": {"documents": [SOUP, BRIDGE]}}
    chat = {"messages": [{"role": "user", "content": QUESTION}], "stream_options": {"include_usage": True}}
    with clients[1].chat.completions.stream(**asked, **chat, max_tokens=30) as growing:
        final = growing.until_done().current_completion_snapshot  # also where max_tokens ended it
    said = final.choices[0].message
    assert said.provenance["answer"] == said.content and final.usage.completion_tokens
    response = clients[1].responses.create(**asked, input=QUESTION, max_output_tokens=30)
    for provenance in (said.provenance, response.provenance):
        assert provenance["claims"][0]["citations"][0]["document"] == 1


@pytest.mark.parametrize("streams", [False, True])
def test_the_gate_delivers_its_right_answer_and_no_word_of_a_wrong_one(clients, streams):
    def replies(question, document):
        messages = [{"role": "user", "content": f"Context: {document}\n\nQuestion: {question}"}]
        asked = {"model": "any", "messages": messages, "temperature": 0, "max_tokens": 16, "stream": streams}
        raw = (client.chat.completions.with_raw_response.create(**asked) for client in clients[::2])
        return [reply.http_response.read().decode() for reply in raw]

    assert "withheld" not in (right := replies(QUESTION, BRIDGE)[1]) and "1987" in right
    direct, gated = replies("What is the capital of France?", SOUP)
    assert "Paris" in direct and "Paris" not in gated and '"abstained": true' in gated


def test_it_is_asked_as_a_reviewer_under_the_name_that_it_lists(llama, tiny_tracer, monkeypatch, replies):
    def reviewed(key):
        monkeypatch.setenv("HEADTRACE_REVIEWER_KEY", key)
        monkeypatch.setattr(tiny_tracer.pipeline, "reviewer", reviewer_at(llama, None))
        return tiny_tracer.trace(QUESTION, [BRIDGE], "It is old.")

    script_verdicts(monkeypatch, tiny_tracer, doubting)
    result = reviewed(KEY)
    listed, said = replies
    assert said["usage"]["completion_tokens"] and result.outcome == "flagged"
    assert result.claims()[0].reviewed_by == (None if result.review_error else listed["data"][0]["id"])
    assert "status 401" in reviewed("wrong").review_error


def test_it_is_asked_to_correct_its_own_answer(llama, tiny_tracer, monkeypatch, replies):
    script_verdicts(monkeypatch, tiny_tracer, lambda _: CONTRADICTED)
    asked = {"messages": [{"role": "user", "content": QUESTION}], "documents": [BRIDGE], "max_tokens": 8}
    with serving(tiny_tracer, upstream=llama, upstream_key=KEY, on_unsupported="repair") as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked | {"temperature": 0}, timeout=120).json()
    assert replies[-1]["usage"]["completion_tokens"]
    assert reply["choices"][0]["message"]["content"].endswith("the documents contradict it.")


def test_its_error_comes_back_unchanged(clients):
    errors = []
    for client in clients:
        with pytest.raises(openai.BadRequestError) as caught:
            client.chat.completions.create(model="any", messages=[{"role": "user", "content": SOUP * 100}])
        errors.append(caught.value.response.content)
    assert errors[0] == errors[1] == errors[2]
