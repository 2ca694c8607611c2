"""`--upstream`, against a mock of the other server."""

import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
from scripted import by_cue, script_verdicts
from serving import serving
from tiny import BRIDGE, QUESTION, SOUP
from upstream import (
    ABOUT,
    CLOSING,
    OPENING,
    USAGE,
    chunk,
    completion,
    stream,
    until_dropped,
    upstream_server,
    words,
)

from headtrace import InputError, Result
from headtrace.server import Settings, create_app

KEY = "sk-upstream-0123"
ANSWER = "It is 412 m long. It opened in 1978. It is made of granite."
SUPPORTS = ["supported", "contradicted", "unsupported"]
MESSAGES = [{"role": "user", "content": QUESTION}]
BODY = {"model": "big", "messages": MESSAGES, "documents": [SOUP, BRIDGE]}
ASKED = {"model": "big", "messages": MESSAGES, "extra_body": {"documents": [SOUP, BRIDGE]}}
CHAT = "/v1/chat/completions"
CALL = {"id": "call_1", "type": "function", "function": {"name": "search", "arguments": "{}"}}


@pytest.fixture
def proxying(tiny_tracer, upstream):
    @contextmanager
    def started(**settings):
        with (
            serving(tiny_tracer, **{"upstream": upstream.url, "upstream_key": KEY} | settings) as url,
            httpx.Client(base_url=url, timeout=30, verify=False, trust_env=False) as client,
        ):
            yield client

    return started


@pytest.fixture
def proxy(proxying):
    with proxying() as client:
        yield client


def sdk(proxy):
    return openai.OpenAI(base_url=f"{proxy.base_url}/v1", api_key="client-key", max_retries=0)


def events_of(response):
    lines = (line.decode().removeprefix("data: ") for line in response.content.split(b"\n"))
    return [line if line == "[DONE]" else json.loads(line) for line in lines if line[:1] in ("{", "[")]


def content_of(events):
    chunks = [event for event in events if "choices" in event]
    return "".join(choice["delta"].get("content") or "" for event in chunks for choice in event["choices"])


def supports(provenance):
    return [claim["support"] for claim in provenance["claims"]]


def answered(proxy, upstream, text, streams, **extra):
    """The final message, as OpenAI's client puts it together."""
    upstream.reply, chat = stream(text) if streams else completion(text), sdk(proxy).chat.completions
    asked = ASKED | {"extra_body": ASKED["extra_body"] | extra}
    if not streams:
        return chat.create(**asked).choices[0].message
    with chat.stream(**asked) as growing:
        return growing.get_final_completion().choices[0].message


def test_the_request_and_the_reply_pass_unchanged(proxy, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    text = {"type": "text", "text": f"Context: {BRIDGE}\n\nQuestion: {QUESTION}"}
    theirs = {
        "model": "big",
        "messages": [{"role": "user", "content": [image, text], "name": "ann"}],
        "tools": [{"type": "function", "function": {"name": "search"}}],
        "response_format": {"type": "text"},
        "n": 2,
        "top_k": 40,
        "max_tokens": 99_999,
        "seed": None,
        "upstream": "elsewhere",
    }
    upstream.reply = completion(ANSWER, {"content": BRIDGE, "refusal": None}, timings={"ms": 3})
    upstream.headers = {"X-Request-Id": "req-1", "Set-Cookie": "who=ann"}
    for _ in range(2):
        ours = {"check": True, "verify": False, "trust": None, "focus": False, "citation_markers": False}
        response = proxy.post(CHAT, json=theirs | ours, headers={"Authorization": "Bearer client-key"})
    path, headers, body = upstream.seen[-1]
    assert (path, body, headers["Authorization"], headers["Cookie"]) == (CHAT, theirs, f"Bearer {KEY}", None)
    reply = response.json()
    first, second = (choice["message"].pop("provenance") for choice in reply["choices"])
    assert reply == upstream.reply and response.headers["X-Request-Id"] == "req-1"
    assert (supports(first), supports(second)) == (SUPPORTS, ["supported"] * 2)
    assert (first["question"], first["documents"][0]["text"]) == (QUESTION, BRIDGE)


def test_documents_are_rendered_and_top_k_is_ours_only_beside_them(proxy, upstream):
    upstream.reply = completion(BRIDGE)
    earlier = {"role": "assistant", "content": "Hello."}
    documents = [SOUP, {"title": "Velmor", "text": BRIDGE, "url": "https://docs.example/bridge"}]
    body = BODY | {"documents": documents, "messages": [earlier | {"provenance": {}}, *MESSAGES]}
    for top_k in (-1, 1):
        said = proxy.post(CHAT, json=body | {"top_k": top_k}).json()["choices"][0]["message"]
        assert said["provenance"]["claims"][0]["citations"][0]["document"] == 1
        assert said["annotations"][0]["url_citation"]["url"] == documents[1]["url"]
    best = f"Document: Velmor\n{BRIDGE}\n\nReply to this message: {QUESTION}"
    assert [seen for *_, seen in upstream.seen] == [
        {"model": "big", "messages": [earlier, {"role": "user", "content": content}]} | more
        for content, more in ((f"Document: {SOUP}\n\n{best}", {"top_k": -1}), (best, {}))
    ]


@pytest.mark.parametrize(
    ("ending", "path"),
    [
        ("/", CHAT),
        ("/v1", CHAT),
        ("/v1/", CHAT),
        ("/openai/v1/responses?api-version=preview", "/openai/v1/chat/completions?api-version=preview"),
        ("/v1beta/openai?x=1", "/v1beta/openai/chat/completions?x=1"),
    ],
)
def test_forms_of_the_address(proxying, upstream, monkeypatch, ending, path):
    upstream.reply = completion("")
    with upstream_server() as diverter:
        monkeypatch.setenv("http_proxy", diverter.url)
        monkeypatch.setenv("no_proxy", "")
        with proxying(upstream=upstream.url + ending, upstream_key=None) as proxy:
            proxy.post(CHAT, json=BODY, headers={"Authorization": "Bearer client-key"}).raise_for_status()
    assert [(seen, headers["Authorization"]) for seen, headers, _ in upstream.seen] == [(path, None)]


def test_bad_settings_and_steering_are_refused_by_name(tiny_tracer, proxy, upstream):
    with pytest.raises(InputError, match=r"^--upstream is not an HTTP address"):
        create_app(tiny_tracer, Settings(upstream="localhost:11434"))
    with pytest.raises(InputError, match="HEADTRACE_UPSTREAM_KEY has a space"):
        create_app(tiny_tracer, Settings(upstream=upstream.url, upstream_key="two words"))
    for name, value in {"trust": "context", "focus": True, "strength": 2, "documents": "one"}.items():
        response = proxy.post(CHAT, json=BODY | {name: value})
        assert (response.status_code, response.json()["error"]["param"]) == (400, name)
    for body in ([], BODY | {"messages": []}, BODY | {"top_k": "many"}):
        assert proxy.post(CHAT, json=body).status_code == 400
    assert not upstream.seen


@pytest.mark.parametrize("streams", [False, True])
def test_the_upstreams_errors_come_back_unchanged(proxy, upstream, streams):
    upstream.reply = b'{"error":  {"message": "Slow down", "code": 429}}'
    upstream.status, upstream.headers = 429, {"Retry-After": "17"}
    response = proxy.post(CHAT, json=BODY | {"stream": streams})
    assert (response.status_code, response.content) == (429, upstream.reply)
    assert response.headers["Retry-After"] == "17"


def test_failures_are_in_openais_shape_and_name_neither_address_nor_key(proxying, upstream, caplog):
    caplog.set_level(logging.INFO)
    address = upstream.url.removeprefix("http://")
    with proxying(upstream=f"http://ann:hunter2@{address}", upstream_timeout=0.3) as proxy:
        responses = []
        for reply in (
            (401, {"error": {"message": f"{KEY} is not a key of {address}."}}, {}),
            (307, {}, {"Location": f"{upstream.url}/elsewhere"}),
            (200, b"<html>", {}),
            (200, None, {}),
            (200, until_dropped, {}),
        ):
            upstream.status, upstream.reply, upstream.headers = reply
            responses.append(proxy.post(CHAT, json=BODY))
        pages = [proxy.get(path).text for path in ("/", "/metrics", "/health")]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with proxying(upstream=f"http://127.0.0.1:{unheard.getsockname()[1]}") as proxy:
            responses += [proxy.post(CHAT, json=BODY | {"stream": True}), proxy.get("/v1/models")]
    assert [response.status_code for response in responses] == [401, 502, 502, 502, 504, 502, 502]
    assert all(response.json()["error"]["type"] == "server_error" for response in responses[1:])
    shown = str([caplog.text, pages, [(response.text, response.headers) for response in responses]])
    assert len(upstream.seen) == 5 and not any(secret in shown for secret in (KEY, "hunter2", address))


def test_a_claim_follows_while_the_upstream_is_still_writing(proxy, upstream):
    heard, waited = threading.Event(), []
    first, rest = words("It is 412 m long. It opened"), words(" in 1978. It is made of granite.")
    upstream.reply = [OPENING, *first, lambda _: waited.append(heard.wait(20)), *rest, *CLOSING]
    with sdk(proxy).chat.completions.stream(**ASKED) as growing:
        for event in growing:
            if event.type == "chunk" and "provenance" in event.chunk.model_dump_json():
                heard.set()
        final = growing.get_final_completion()
    message = final.choices[0].message
    assert (waited, message.content, final.usage.total_tokens, final.id) == ([True], ANSWER, 16, ABOUT["id"])
    assert supports(message.provenance) == SUPPORTS and Result.model_validate(message.provenance).risk > 0.5


def test_text_never_waits_for_a_busy_model(proxy, upstream, tiny_tracer, monkeypatch):
    go_on, waited = threading.Event(), []
    script_verdicts(monkeypatch, tiny_tracer, lambda claim: waited.append(go_on.wait(20)) or by_cue(claim))
    *most, last = words(ANSWER)
    last["choices"][0]["finish_reason"] = "length"  # as vLLM ends
    upstream.reply, events = [{"id": "", "filters": []}, OPENING, *most, last, *CLOSING[1:]], []
    with proxy.stream("POST", CHAT, json=BODY | {"stream": True}) as response:
        for line in filter(None, response.iter_lines()):
            events.append(line if line.endswith("[DONE]") else json.loads(line.removeprefix("data: ")))
            if content_of(events) == ANSWER:
                go_on.set()
    assert all(waited) and events[1 : len(most) + 2] == [OPENING, *most] and events[0]["choices"] == []
    assert events[-3:] == [chunk({}, "length"), CLOSING[1], "data: [DONE]"]
    assert events[-4]["choices"][0]["delta"]["provenance"]["risk"] > 0.5


def test_interleaved_choices_are_judged_apart_and_reasoning_is_not(proxy, upstream):
    inline, plain = "<think>Zork.\u2028 Or 1978. Hm.</think>\n\nIt is 412 m long.", "It opened in 1978."
    second = [chunk({"role": "assistant", "reasoning_content": "Quux. Yes."}, index=1), *words(plain, 1)]
    mixed = [*words(inline)[:2], *second, chunk({}, "stop", 1), *words(inline)[2:]]
    upstream.reply = [OPENING, *mixed, *CLOSING]
    with sdk(proxy).chat.completions.stream(**ASKED, n=2) as growing:
        said = [choice.message for choice in growing.get_final_completion().choices]
    assert [message.content for message in said] == [inline, plain]
    assert [supports(message.provenance) for message in said] == [["supported"], ["contradicted"]]
    assert said[0].provenance["claims"][0]["start"] == inline.index("It is")
    assert said[1].reasoning_content == "Quux. Yes."


@pytest.mark.parametrize("policy", ["annotate", "withhold"])
def test_a_reply_that_only_calls_tools_is_not_judged(proxying, upstream, policy):
    with proxying(on_unsupported=policy) as proxy:
        upstream.reply = completion({"content": None, "tool_calls": [CALL]})
        assert proxy.post(CHAT, json=BODY).json() == upstream.reply
        calling = [OPENING, chunk({"tool_calls": [CALL | {"index": 0}]}), chunk({}, "tool_calls"), "[DONE]"]
        upstream.reply = calling
        assert events_of(proxy.post(CHAT, json=BODY | {"stream": True})) == calling
        upstream.reply = completion(BRIDGE)
        result = {"role": "tool", "tool_call_id": "call_1", "content": BRIDGE}
        messages = [*MESSAGES, {"role": "assistant", "content": None, "tool_calls": [CALL]}, result]
        said = proxy.post(CHAT, json={"messages": messages}).json()["choices"][0]["message"]
    assert said["provenance"]["claims"][0]["citations"][0]["id"] == "call_1"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ([], "closed its stream"),
        ([{"error": {"message": f"Out of memory for {KEY}"}}], "Out of memory for [redacted]"),
        (["{broken"], "not a JSON object"),
        ([until_dropped], "silent for 0.3 s"),
    ],
)
def test_a_failure_in_the_middle_is_an_error_event(proxying, upstream, ending, message):
    upstream.reply = [OPENING, *words("It is 412"), *ending]
    with proxying(upstream_timeout=0.3) as proxy:
        *events, last = events_of(proxy.post(CHAT, json=BODY | {"stream": True}))
    assert content_of(events) == "It is 412" and message in last["error"]["message"]


@pytest.mark.parametrize("reply", [until_dropped, [OPENING, *words(ANSWER), until_dropped]])
def test_a_disconnect_cancels_the_upstream(proxy, upstream, reply):
    upstream.reply = reply
    with pytest.raises(httpx.ReadTimeout):
        proxy.post(CHAT, json=BODY | {"stream": isinstance(reply, list)}, timeout=0.4)
    assert upstream.dropped.wait(20) and 'status="499"' in proxy.get("/metrics").text


def test_many_streams_at_once_each_get_their_own_verdicts(proxy, upstream):
    texts = [ANSWER if number % 2 else BRIDGE for number in range(12)]
    upstream.reply = lambda handler: stream(texts[int(handler.headers["tracestate"])])

    def streamed(number):
        response = proxy.post(CHAT, json=BODY | {"stream": True}, headers={"tracestate": str(number)})
        deltas = [choice["delta"] for event in events_of(response)[:-1] for choice in event["choices"]]
        return [
            support for delta in deltas for support in supports({"claims": []} | delta.get("provenance", {}))
        ]

    with ThreadPoolExecutor(len(texts)) as threads:
        assert list(threads.map(streamed, range(len(texts)))) == [["supported"] * 2, SUPPORTS] * 6


def test_a_full_queue_or_a_slow_model_still_delivers_the_answer(proxying, upstream, tiny_tracer, monkeypatch):
    began, go_on = threading.Event(), threading.Event()
    script_verdicts(monkeypatch, tiny_tracer, lambda claim: began.set() or (go_on.wait(20) and by_cue(claim)))
    with proxying(workers=1, queue=0, judge_timeout=1) as proxy, ThreadPoolExecutor() as threads:
        slow = threads.submit(answered, proxy, upstream, ANSWER, False)
        began.wait(20)
        said = [slow.result(), *(answered(proxy, upstream, ANSWER, streams) for streams in (False, True))]
        go_on.set()
    assert [message.content for message in said] == [ANSWER] * 3
    for message, cause in zip(said, ("--judge-timeout", "is full", "is full"), strict=True):
        assert cause in message.provenance["error"]


@pytest.mark.parametrize("streams", [False, True])
def test_documents_beyond_the_window_are_narrowed(proxying, upstream, streams):
    long = f"{SOUP}\n" * 400 + BRIDGE
    with proxying(max_prompt_tokens=800) as proxy:
        said = answered(
            proxy, upstream, "The Velmor bridge opened in 1987. It is granite.", streams, documents=[long]
        )
    assert long in upstream.seen[0][2]["messages"][0]["content"]
    assert (said.provenance["narrowed"], supports(said.provenance)) == (["documents"], SUPPORTS[::2])
    cited = said.provenance["claims"][0]["citations"][0]
    assert long[cited["start"] : cited["end"]] == cited["quote"] == "The Velmor bridge opened in 1987."


@pytest.mark.parametrize("streams", [False, True])
def test_marks_go_into_prose(proxying, upstream, streams):
    with proxying(on_unsupported="mark", citation_markers=True) as proxy:
        marked = answered(proxy, upstream, ANSWER, streams)
    shown = "It is 412 m long. [2] It opened in 1978. [contradicted] It is made of granite. [unsupported]"
    assert (marked.content, marked.provenance["answer"]) == (shown, ANSWER)


def test_require_context_withholds_for_one_request(proxy, upstream):
    assert "withheld" in answered(proxy, upstream, ANSWER, True, require_context=True).content
    assert "require_context" not in upstream.seen[0][2]


def test_models_are_the_upstreams_and_the_rest_stays_local(proxy, upstream):
    upstream.reply = {"object": "list", "data": [{"id": "org/big:8b", "object": "model", "window": 9}]}
    models = sdk(proxy).models
    assert proxy.get("/v1/models").json() == upstream.reply and models.retrieve("org/big:8b").window == 9
    with pytest.raises(openai.NotFoundError):
        models.retrieve("small")
    assert {path for path, *_ in upstream.seen} == {"/v1/models"}
    for given in ("", ANSWER):
        page = events_of(proxy.post("/page/answer", json=BODY | {"answer": given, "max_tokens": 3}))
        assert page[-1] == "[DONE]" and page[-2]["html"]
    assert len(upstream.seen) == 3


@pytest.mark.filterwarnings("ignore:deprecated")
def test_text_completions(proxy, upstream):
    def text(said, reason=None):
        return ABOUT | {
            "object": "text_completion",
            "choices": [{"index": 0, "text": said, "finish_reason": reason}],
        }

    asked = {"model": "big", "prompt": QUESTION, "extra_body": {"documents": [BRIDGE]}}
    upstream.reply = text(ANSWER, "stop")
    assert supports(sdk(proxy).completions.create(**asked).choices[0].provenance) == SUPPORTS
    assert upstream.seen[0][::2] == (
        "/v1/completions",
        {"model": "big", "prompt": f"Document: {BRIDGE}\n\n{QUESTION}"},
    )
    upstream.reply = [text(ANSWER[:25]), text(ANSWER[25:], "stop"), "[DONE]"]
    choices = [event.choices[0] for event in sdk(proxy).completions.create(**asked, stream=True)]
    assert "".join(choice.text for choice in choices) == ANSWER and choices[-1].finish_reason == "stop"
    assert choices[-2].provenance["risk"] > 0.5


def test_responses(proxying, upstream):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    whole = {"id": "resp_1", "object": "response", "output": [said]}
    asked = {"model": "big", "input": QUESTION, "extra_body": {"documents": [BRIDGE]}}
    with proxying() as proxy:
        upstream.reply = whole
        assert supports(sdk(proxy).responses.create(**asked).provenance) == SUPPORTS
        delta = {"type": "response.output_text.delta", "delta": ANSWER}
        upstream.reply = [delta, {"type": "response.completed", "response": whole}]
        first, last = sdk(proxy).responses.create(**asked, stream=True)
        assert (first.delta, supports(last.response.provenance)) == (ANSWER, SUPPORTS)


@pytest.mark.parametrize("policy", ["annotate", "mark", "withhold"])
def test_azures_late_notes_and_litellms_usage_cost_the_client_nothing(proxying, upstream, policy):
    note = {"index": 0, "finish_reason": None, "content_filter_offsets": {"check_offset": 9}}
    azure = {"id": "", "object": "", "created": 0, "model": "", "choices": [note]}
    upstream.reply = [OPENING, *words(BRIDGE), CLOSING[0], azure, chunk({}) | {"usage": USAGE}, "[DONE]"]
    with proxying(on_unsupported=policy) as proxy, sdk(proxy).chat.completions.stream(**ASKED) as growing:
        final = growing.get_final_completion()
    assert (final.choices[0].message.content, final.usage.total_tokens) == (BRIDGE, 16)
    assert supports(final.choices[0].message.provenance) == ["supported"] * 2
