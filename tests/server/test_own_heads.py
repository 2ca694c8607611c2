"""The proxy in front of the vLLM plug-in, which runs in a stand-in for vLLM."""

import json
import time
from contextlib import contextmanager

import httpx
import pytest
from serving import serving
from tiny import BRIDGE, QUESTION, SOUP
from vllm_double import observer_of, plugin_server

from headtrace import Result
from headtrace.prompts.prompt_format import CHAT_SYSTEM
from headtrace.vllm_plugin import wire

ANSWER = "It is 412 m long. It opened in 1978. It is made of granite."
MESSAGES = [{"role": "system", "content": CHAT_SYSTEM}, {"role": "user", "content": QUESTION}]
BODY = {"model": "big", "messages": MESSAGES, "documents": [SOUP, BRIDGE]}
SUPPORTS = ["supported", "contradicted", "unsupported"]


@pytest.fixture
def observer(tiny_tracer, request):
    return observer_of(tiny_tracer, origins=getattr(request, "param", True))


@pytest.fixture
def proxying(tiny_tracer, observer):
    @contextmanager
    def started(answer=ANSWER, **settings):
        with (
            plugin_server(observer, answer) as upstream,
            serving(tiny_tracer, upstream=upstream, **settings) as url,
            httpx.Client(base_url=url, timeout=30, verify=False, trust_env=False) as client,
        ):
            yield lambda **fields: client.post("/v1/chat/completions", json=BODY | fields)

    return started


def result_of(reply):
    return Result.model_validate(reply.json()["choices"][0]["message"]["provenance"])


def summary(result):
    return [(part.start, part.source, [own.quote for own in part.citations]) for part in result.spans], [
        (claim.start, claim.support, [own.quote for own in claim.citations]) for claim in result.claims()
    ]


def test_the_generator_judges_as_transformers_would_and_the_local_model_reads_nothing(
    proxying, tiny_tracer, observer, monkeypatch
):
    expected = tiny_tracer.trace(QUESTION, [SOUP, BRIDGE], ANSWER)
    monkeypatch.setattr(tiny_tracer.model.module, "forward", None)
    with proxying() as ask:
        whole, streamed = result_of(ask()), ask(stream=True, citation_markers=True).text
    assert (whole.model, summary(whole)) == ("big", summary(expected))
    events = [json.loads(line[6:]) for line in streamed.splitlines() if line.startswith("data: {")]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    assert "".join(delta.get("content", "") for delta in deltas).startswith("It is 412 m long. [2] It")
    assert '"model": "big"' in json.dumps([delta.get("provenance") for delta in deltas])
    assert not observer.engine.held


@pytest.mark.parametrize(
    ("observer", "fields"), [(False, {}), (True, {"origins": False})], indirect=["observer"]
)
def test_claims_are_the_same_without_origins_and_cost_no_further_pass(
    proxying, observer, fields, monkeypatch
):
    def summed_up(result):
        claims = [(own.start, own.support, [at.quote for at in own.citations]) for own in result.claims()]
        scores = [at.score for own in result.claims() for at in own.citations + own.evidence]
        relevance = [own.relevance for own in result.documents]
        return claims, [result.risk, result.p_answerable, *relevance, *scores]

    with proxying(f"It crosses the river, and is 412 m long. {ANSWER}") as ask:
        whole = result_of(ask(origins=True))
        monkeypatch.setattr(observer.engine, "run", None)
        brief = result_of(ask(**fields))
    (claims, figures), (expected_claims, expected) = summed_up(brief), summed_up(whole)
    assert (brief.model, claims, figures) == ("big", expected_claims, pytest.approx(expected, abs=2e-3))
    assert whole.spans and not any(part.spans for part in (brief, *brief.claims()))
    assert not observer.engine.held


@pytest.mark.parametrize(("answer", "fields"), [("In 1987.", {}), (ANSWER, {"check": False})])
def test_origins_come_unasked_where_the_claims_read_them(proxying, tiny_tracer, answer, fields):
    with proxying(answer) as ask:
        result = result_of(ask(origins=False, **fields))
    expected = tiny_tracer.trace(QUESTION, [SOUP, BRIDGE], answer, **fields)
    assert (result.model, summary(result)) == ("big", summary(expected)) and result.spans


def test_an_answer_whose_needed_origins_are_missing_is_not_checked(proxying, monkeypatch):
    monkeypatch.setattr(wire, "has_origins", lambda _: False)
    with proxying("In 1987.") as ask:
        result = result_of(ask())
    assert (result.outcome, "without its origins" in result.error) == ("not_checked", True)


def test_documents_in_the_messages_chosen_passages_and_leading_space_keep_their_offsets(proxying):
    prompt = f"<document>{SOUP}</document>\n<document>{BRIDGE}</document>\n\nQuestion: {QUESTION}"
    with proxying("\n " + ANSWER) as ask:
        replies = ask(messages=[{"role": "user", "content": prompt}], documents=None), ask(top_k=1)
    for result in map(result_of, replies):
        claim, *_ = result.claims()
        assert (result.model, claim.start, claim.citations[0].document) == ("big", 2, 1)


@pytest.mark.parametrize(
    ("answer", "fields"),
    [(ANSWER, {"verify": True}), (ANSWER, {"n": 2}), (f"<think>Hm.</think>{ANSWER}", {})],
    ids=["verify", "several choices", "reasoning"],
)
def test_what_the_plugin_cannot_do_goes_to_the_local_model(proxying, tiny_tracer, observer, answer, fields):
    with proxying(answer) as ask:
        result, deadline = result_of(ask(**fields)), time.monotonic() + 10
        while observer.engine.held and time.monotonic() < deadline:  # it is released after the reply
            time.sleep(0.01)
    assert (result.model, [claim.support for claim in result.claims()]) == (tiny_tracer.model.name, SUPPORTS)
    assert not observer.engine.held


def expired(*_):
    raise wire.UnobservedError("It has expired.")


def broken(*_):
    raise ValueError(BRIDGE)


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [(expired, "It has expired."), (broken, "status 500"), (lambda *_: None, "TimeoutError")],
)
def test_a_failure_of_the_plugin_falls_back_and_is_logged(
    proxying, tiny_tracer, observer, caplog, tokens, cause
):
    observer.engine.keeper._tokens = tokens
    with proxying(judge_timeout=4) as ask:
        result = result_of(ask())
        observer.engine.keeper._tokens = expired
    assert (result.model, [claim.support for claim in result.claims()]) == (tiny_tracer.model.name, SUPPORTS)
    (warning,) = [record.getMessage() for record in caplog.records if record.name == "headtrace"]
    assert cause in warning
    assert "127.0.0.1" not in warning


def test_a_request_that_does_not_ask_is_not_observed(observer):
    with plugin_server(observer, ANSWER) as url:
        for headers in ({}, {wire.ASKING_HEADER: "another version"}):
            reply = httpx.post(f"{url}/v1/chat/completions", json=BODY, headers=headers, trust_env=False)
            assert (reply.status_code, reply.headers.get(wire.KEY_HEADER)) == (200, None)
    assert observer.engine.read == 0
