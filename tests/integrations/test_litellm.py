"""The guardrail in a real LiteLLM proxy, which `make test-tools` installs, before a scripted provider."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Event

import httpx
import pytest
from tiny import BRIDGE, QUESTION, SOUP
from upstream import ABOUT, CLOSING, OPENING, USAGE, chunk, completion, stream, upstream_server, words

from headtrace import HeadtraceError, Result

pytestmark = pytest.mark.skipif(
    not find_spec("litellm"), reason="LiteLLM is not installed: run make test-tools"
)
both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])

RIGHT, WRONG = "The Velmor bridge is 412 m long.", "Zorkville is made of granite."
POLICIES = ["annotate", "mark", "repair", "withhold"]
CHAT, KEY = "chat/completions", "sk-only-for-these-tests-0123456789"
USER = {"role": "user", "content": QUESTION}
PROMPTS = {CHAT: {"messages": [USER]}, "completions": {"prompt": QUESTION}, "responses": {"input": QUESTION}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "search", "arguments": '{"q": "Velmor"}'}}
GUARDRAIL = "headtrace.integrations.litellm.HeadtraceGuardrail"
# A user's own subclass, beside the configuration.
LOCAL = """
import pytest
from scripted import script_verdicts
from headtrace import Tracer
from headtrace.integrations.litellm import HeadtraceGuardrail

class Guardrail(HeadtraceGuardrail):
    def __init__(self, tracer, **settings):
        tracer = Tracer.from_pretrained(tracer, device="cpu", cross_encoder=False)
        script_verdicts(pytest.MonkeyPatch(), tracer)
        super().__init__(tracer=tracer, **settings)
"""


def reply_of(route, text, streams):
    """What a provider sends for this answer."""
    pieces = re.findall(r"\s*\S+", text)
    if route == CHAT:
        return stream(text) if streams else completion(text)
    if route == "completions":
        about, end = ABOUT | {"object": "text_completion"}, {"index": 0, "text": "", "finish_reason": "stop"}
        choices = [*({"index": 0, "text": piece, "finish_reason": None} for piece in pieces), end]
        events = [*(about | {"choices": [choice]} for choice in choices), "[DONE]"]
        return events if streams else about | {"choices": [end | {"text": text}], "usage": USAGE}
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    whole = {"id": "resp_1", "object": "response", "created_at": 7, "model": "big", "status": "completed"}
    whole |= {"output": [message], "usage": {"input_tokens": 11, "output_tokens": 5, "total_tokens": 16}}
    place = {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0}
    deltas = [place | {"delta": piece} for piece in pieces]
    return [*deltas, {"type": "response.completed", "response": whole}] if streams else whole


def events_of(response):
    lines = (line.removeprefix("data: ") for line in response.text.split("\n"))
    return [json.loads(line) for line in lines if line.startswith("{")]


def read(response, index=0):
    """The text and the result that a client has when it stops, at the finish_reason."""
    assert response.status_code == 200, response.text
    text, provenance = "", None
    for event in events_of(response):
        provenance = event.get("response", event).get("provenance", provenance)
        text += event.get("delta", "")
        text += "".join(part["text"] for item in event.get("output", ()) for part in item.get("content", ()))
        for choice in (own for own in event.get("choices", ()) if own["index"] == index):
            said = choice.get("message") or choice.get("delta") or choice
            text += said.get("content") or said.get("text") or ""
            provenance = said.get("provenance", provenance)
            if choice.get("finish_reason"):
                return text, provenance and Result.model_validate(provenance)
    return text, provenance and Result.model_validate(provenance)


def guardrail(name, policy, tracer, kind=GUARDRAIL, **more):
    settings = {"guardrail": kind, "mode": "post_call", "on_unsupported": policy, "tracer": str(tracer)}
    return {"guardrail_name": name, "litellm_params": settings | more}


def model(name, provider, kind="openai", **more):
    settings = {
        "model": f"{kind}/big",
        "api_base": f"{provider.url}/v1",
        "api_key": "unused",
        "max_retries": 0,
    }
    return {"model_name": name, "litellm_params": settings | more}


@contextmanager
def litellm_proxy(folder, provider, config):
    """Started as a user starts it. Its default providers are the scripted one too."""
    (folder / "config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [Path(sys.executable).with_name("litellm"), "--config", "config.yaml"]
    env = os.environ | {
        "LITELLM_MASTER_KEY": KEY,
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    env |= {f"{name}_API_BASE": provider.url for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
    env |= {"OPENAI_BASE_URL": provider.url}
    env |= {f"{name}_API_KEY": "unused" for name in ("OPENAI", "ANTHROPIC", "GEMINI")}
    headers, base = {"Authorization": f"Bearer {KEY}"}, f"http://127.0.0.1:{port}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", port], cwd=folder, env=env, stdout=log, stderr=log
        ) as process,
        httpx.Client(base_url=base, headers=headers, timeout=120, trust_env=False) as client,
    ):
        try:
            for _ in range(1500):
                if process.poll() is not None:
                    raise ChildProcessError((folder / "log").read_text())
                with suppress(httpx.TransportError):
                    client.get("/health/liveliness")
                    break
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def scripted_provider():
    with upstream_server() as server:
        yield server


@pytest.fixture
def provider(scripted_provider):
    scripted_provider.status, scripted_provider.seen = 200, []
    return scripted_provider


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, scripted_provider, tiny_folder, url, broken_url):
    """A request names its guardrail, such as `remote-mark`."""
    (folder := tmp_path_factory.mktemp("litellm")).joinpath("local.py").write_text(LOCAL)
    guardrails = [guardrail("hurried", "withhold", url, timeout=1e-6)]
    for policy in POLICIES:
        guardrails += [
            guardrail(f"local-{policy}", policy, tiny_folder, "local.Guardrail"),
            guardrail(f"remote-{policy}", policy, url),
            guardrail(f"broken-{policy}", policy, broken_url),
        ]
    models = [
        model("big", scripted_provider),
        model("legacy", scripted_provider, "text-completion-openai"),
        model("marked", scripted_provider, guardrails=["remote-mark"]),
        model("sealed", scripted_provider, guardrails=["remote-withhold"]),
        model("piped", scripted_provider),
        model("failing", scripted_provider, api_base=broken_url),
    ]
    routing = {"num_retries": 0, "disable_cooldowns": True, "fallbacks": [{"failing": ["sealed"]}]}
    caching = {"cache": True, "cache_params": {"type": "local", "mode": "default_off"}}
    config = {"model_list": models, "guardrails": guardrails, "router_settings": routing}
    pipeline = {"mode": "post_call", "steps": [{"guardrail": "remote-withhold"}]}
    config["policies"] = {"piping": {"guardrails": {"add": ["remote-withhold"]}, "pipeline": pipeline}}
    config["policy_attachments"] = [{"policy": "piping", "models": ["piped"]}]
    with litellm_proxy(folder, scripted_provider, config | {"litellm_settings": caching}) as client:
        yield client


@pytest.fixture
def ask(gateway, provider):
    def post(name, reply, streams=False, route=CHAT, **more):
        provider.reply = reply_of(route, reply, streams) if isinstance(reply, str) else reply
        body = {"model": "legacy" if route == "completions" else "big", "documents": [SOUP, BRIDGE]}
        body |= PROMPTS[route] | {"stream": streams} | ({"guardrails": [name]} if name else {}) | more
        return gateway.post(f"/v1/{route}", json={key: own for key, own in body.items() if own is not None})

    return post


@pytest.fixture(scope="module")
def always_on(tmp_path_factory, scripted_provider, url, example):
    """With the guide's configuration."""
    import yaml

    config = yaml.safe_load(example("litellm.md", "guardrails:").replace("http://127.0.0.1:8000", url))
    passing = {"path": "/passing", "target": f"{scripted_provider.url}/v1/chat/completions"}
    config |= {"model_list": [model("your-model", scripted_provider)]}
    files = {"custom_llm_provider": "openai", "api_base": scripted_provider.url, "api_key": "unused"}
    config |= {"files_settings": [files]}
    config |= {"general_settings": {"pass_through_endpoints": [passing]}}
    with litellm_proxy(tmp_path_factory.mktemp("litellm"), scripted_provider, config) as client:
        yield client


@both_ways
@pytest.mark.parametrize("route", PROMPTS)
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", ["local", "remote"])
def test_each_policy(ask, kind, policy, route, streams):
    text, result = read(ask(f"{kind}-{policy}", RIGHT, streams, route))
    assert (text, result.outcome, result.claims()[0].citations[0].document) == (RIGHT, "passed", 1)
    text, result = read(reply := ask(f"{kind}-{policy}", f"{RIGHT} {WRONG}", streams, route))
    assert (text, result.outcome) == {
        "annotate": (f"{RIGHT} {WRONG}", "flagged"),
        "mark": (f"{RIGHT} {WRONG} [unsupported]", "flagged"),
        "repair": (RIGHT, "passed"),
        "withhold": ("The answer was withheld, because the documents support only part of it.", "flagged"),
    }[policy]
    assert ("Zork" in reply.text) == (policy in ("annotate", "mark"))


@both_ways
@pytest.mark.parametrize("route", PROMPTS)
@pytest.mark.parametrize("policy", POLICIES)
def test_an_answer_that_was_not_checked(ask, broken_url, policy, route, streams):
    text, result = read(reply := ask(f"broken-{policy}", RIGHT, streams, route))
    assert result.outcome == "not_checked" and broken_url not in reply.text
    if policy in ("annotate", "mark"):
        assert text == RIGHT + " [not checked]" * (policy == "mark")
    else:
        assert (
            text.startswith("The answer was withheld, because it was not checked.")
            and "long" not in reply.text
        )


def test_a_slow_check_withholds(ask):
    assert "not checked. Judging took more than" in read(ask("hurried", RIGHT))[0]


@both_ways
@pytest.mark.parametrize("name", ["remote-withhold", "local-repair"])
@pytest.mark.parametrize(
    "said",
    [
        {"content": RIGHT, "reasoning_content": WRONG},
        {"content": None, "reasoning_content": WRONG},
        {"content": f"<think>{WRONG}</think>{RIGHT}"},
        {"content": f"<think>{WRONG}</think>", "tool_calls": [CALL | {"index": 0}]},
        {"content": WRONG, "tool_calls": [CALL | {"index": 0}]},
        {"content": None, "refusal": WRONG},
        {"content": RIGHT, "draft": WRONG},
        {"audio": {"id": "a", "data": "Zork", "expires_at": 1, "transcript": WRONG}},
    ],
    ids=" ".join,
)
def test_no_other_field_carries_unchecked_text(ask, name, said, streams):
    tokens = {"content": [{"token": "Zork", "logprob": -1.0, "bytes": None, "top_logprobs": []}]}
    first = chunk(said) if streams else completion(said)
    first["choices"][0] |= {"logprobs": tokens, "notes": WRONG}
    first |= {"notes": WRONG, "citations": [WRONG]}
    reply = ask(
        name, [OPENING, first, *CLOSING] if streams else first, streams, include_guardrail_response=True
    )
    assert "Zork" not in reply.text + str(reply.headers)
    assert (read(reply)[0] == RIGHT) == (RIGHT in (said.get("content") or ""))
    assert ("call_1" in reply.text) == ("tool_calls" in said)


def test_a_refusal_is_judged(ask):
    assert (
        read(ask("remote-mark", completion({"content": None, "refusal": WRONG})))[0]
        == f"{WRONG} [unsupported]"
    )


@both_ways
def test_each_choice_is_judged_by_itself(ask, streams):
    chunks = [OPENING, *words(RIGHT), *words(WRONG, 1), chunk({}, "stop"), chunk({}, "stop", 1), "[DONE]"]
    reply = ask("remote-withhold", chunks if streams else completion(RIGHT, WRONG), streams, n=2)
    assert read(reply)[0] == RIGHT and read(reply, 1)[1].abstained and "Zork" not in reply.text


@both_ways
@pytest.mark.parametrize("route", PROMPTS)
@pytest.mark.parametrize("status", [200, 400, 429])
def test_an_error_does_not_quote_the_answer(ask, provider, route, streams, status):
    provider.status, failure = (
        status,
        {"error": {"message": f"Not JSON: {WRONG}", "failed_generation": WRONG}},
    )
    failure |= {"type": "error"}
    breaks_off = (
        [*reply_of(route, WRONG, True)[:3], failure] if streams else {"choices": WRONG, "output": WRONG}
    )
    reply = ask("remote-withhold", breaks_off if status == 200 else failure, streams, route)
    assert "Zork" not in reply.text and '"error"' in reply.text
    assert status == 200 or reply.status_code == status


def test_annotate_does_not_delay_a_stream(gateway, provider):
    arrived, waits = Event(), []
    provider.reply = [OPENING, *words(RIGHT), lambda _: waits.append(arrived.wait(30)), *CLOSING]
    body = {"model": "big", "messages": [USER], "stream": True, "guardrails": ["remote-annotate"]}
    with gateway.stream("POST", f"/v1/{CHAT}", json=body) as reply:
        for line in reply.iter_lines():
            if "412" in line:
                arrived.set()
    assert waits == [True]


@both_ways
def test_the_usage_is_kept(ask, streams):
    reply = ask(
        "remote-withhold", WRONG, streams, stream_options={"include_usage": True} if streams else None
    )
    assert events_of(reply)[-1]["usage"]["total_tokens"] == 16


@pytest.mark.parametrize("route", PROMPTS)
def test_our_fields_do_not_reach_the_provider(ask, provider, route):
    text, _ = read(ask("remote-withhold", RIGHT, route=route, check=False, citation_markers=True, top_k=1))
    ((_, _, sent),) = provider.seen
    assert not {"documents", "check", "citation_markers", "top_k"} & sent.keys()
    assert json.dumps(sent).count(BRIDGE) == 1 and text == f"{RIGHT} [2]"


def test_documents_are_found_in_the_messages(ask):
    messages = [{"role": "user", "content": f"Context: {BRIDGE}\nQuestion: {QUESTION}"}]
    _, result = read(ask("remote-annotate", RIGHT, messages=messages, documents=None))
    assert (result.question, result.documents[0].text) == (QUESTION, BRIDGE)


@both_ways
def test_a_request_can_tighten_the_policy(ask, streams):
    text, result = read(ask("remote-annotate", WRONG, streams, require_context=True))
    assert result.abstained and "Zork" not in text


@pytest.mark.parametrize(
    ("route", "more", "cause"),
    [
        (CHAT, {"documents": "one"}, "documents must be a list"),
        (CHAT, {"flag_below": 0}, "its own flag_below"),
        (CHAT, {"trust": "context"}, "trust cannot act"),
        ("completions", {"prompt": [1, 2]}, "token ids"),
        ("responses", {"background": True}, "background"),
    ],
)
def test_a_request_that_cannot_be_judged_is_refused(ask, provider, route, more, cause):
    reply = ask("remote-withhold", RIGHT, route=route, **more)
    assert reply.status_code == 400 and cause in reply.text and not provider.seen


@both_ways
@pytest.mark.parametrize("route", [CHAT, "responses"])
def test_a_models_guardrail_runs_once_and_also_after_a_fallback(ask, route, streams):
    assert read(ask(None, WRONG, streams, route, model="marked"))[0] == f"{WRONG} [unsupported]"
    reply = ask(None, WRONG, streams, route, model="failing")
    assert read(reply)[1].abstained and "Zork" not in reply.text


@both_ways
@pytest.mark.parametrize("name", ["sealed", "failing"])
def test_a_models_guardrail_seals_errors_too(ask, provider, name, streams):
    provider.status = 400
    assert "The call failed" in ask(None, {"error": {"message": WRONG}}, streams, model=name).text


@both_ways
def test_a_step_of_a_pipeline(ask, streams):
    reply = ask(None, WRONG, streams, model="piped")
    assert read(reply)[1].abstained and "Zork" not in reply.text


@both_ways
def test_a_cached_answer_is_checked_anew(ask, provider, streams):
    cached = {"cache": {"use-cache": True}, "seed": int(streams)}
    for _ in range(50):  # LiteLLM fills its cache after it has replied
        provider.seen.clear()
        assert read(ask("remote-mark", WRONG, streams, **cached))[0] == f"{WRONG} [unsupported]"
        if not provider.seen:
            break
    assert "Zork" not in ask("remote-withhold", RIGHT, streams, **cached).text and not provider.seen


def test_the_outcome_is_logged(ask):
    for name, status in [
        ("remote-withhold", "guardrail_intervened"),
        ("broken-mark", "guardrail_failed_to_respond"),
    ]:
        (record,) = ask(name, WRONG, include_guardrail_response=True).json()["guardrail_information"]
        assert record["guardrail_status"] == status and record["guardrail_response"]["outcome"] != "passed"


def test_other_routes_pass_only_under_annotate(gateway, provider):
    provider.reply = reply_of("responses", WRONG, False)
    body = {"model": "big", "messages": [USER], "max_tokens": 9}
    replies = [
        gateway.post("/v1/messages", json=body | {"guardrails": [f"remote-{own}"]}) for own in POLICIES
    ]
    assert [reply.status_code for reply in replies] == [200, 400, 400, 400]
    assert WRONG in replies[0].text and "provenance" not in replies[0].text


def test_the_guides_example(always_on, provider, example, capsys):
    provider.reply = completion("It opened in 1978.")
    code = example("litellm.md", "OpenAI").replace("http://127.0.0.1:4000", str(always_on.base_url))
    exec(code.replace("your-litellm-key", KEY), {})
    assert capsys.readouterr().out.startswith(
        "The answer was withheld, because the documents contradict it. 0.9"
    )


def test_openais_client_puts_the_streams_together(always_on, provider):
    from openai import OpenAI

    client = OpenAI(base_url=f"{always_on.base_url}/v1", api_key=KEY, max_retries=0)
    asked = {"model": "your-model", "extra_body": {"documents": [BRIDGE]}}
    provider.reply = stream(RIGHT)
    with client.chat.completions.stream(messages=[USER], **asked) as events:
        message = events.get_final_completion().choices[0].message
    assert (message.content, message.provenance["answer"]) == (RIGHT, RIGHT)
    provider.reply = reply_of("responses", RIGHT, True)
    with client.responses.stream(input=QUESTION, **asked) as events:
        assert events.get_final_response().output_text == RIGHT


@both_ways
@pytest.mark.parametrize(
    "call",
    [
        "POST /v1/messages",
        "POST /v1beta/models/your-model:generateContent",
        "POST /v1beta/models/your-model:streamGenerateContent",
        "POST /v1beta/interactions",
        "GET /v1/responses/resp_1",
        "GET /v1/responses/resp_1/input_items",
        "POST /v1/responses/resp_1/cancel",
        "POST /v1/responses/compact",
        "POST /v1/batches",
        "GET /v1/files/file-1/content",
        "POST /queue/chat/completions",
        "POST /v1/rag/query",
        "POST /v1/threads",
        "POST /v1/threads/thread_1/runs",
        "GET /threads/thread_1/messages",
        "POST /passing",
        "POST /openai_passthrough/v1/chat/completions",
        "POST /anthropic/v1/messages",
    ],
)
def test_a_route_that_is_not_checked_is_refused(always_on, provider, call, streams):
    provider.reply = reply_of(CHAT, WRONG, streams)
    body = {"model": "your-model", "messages": [USER], "input": QUESTION, "max_tokens": 9, "stream": streams}
    body |= {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}], "input_file_id": "file-1"}
    body |= {"endpoint": "/v1/chat/completions", "completion_window": "24h", "priority": 0}
    body |= {"retrieval_config": {"vector_store_id": "vs_1"}}
    reply = always_on.request(*call.split(), json=body)
    assert reply.is_error and not provider.seen
    assert "cannot check" in reply.text or "batches" in call  # where LiteLLM needs prisma to word any error


@both_ways
@pytest.mark.parametrize(
    "path",
    ["/chat/completions", "/openai/deployments/your-model/chat/completions", "/cursor/chat/completions"],
)
def test_no_alias_or_field_of_a_request_avoids_the_guardrail(always_on, provider, path, streams):
    provider.reply = lambda handler: reply_of(
        "responses" if "responses" in handler.path else CHAT, WRONG, streams
    )
    body = {"model": "your-model", "stream": streams, "guardrails": [], "documents": [BRIDGE]}
    for prompt in [{"messages": [USER]}] + [{"input": QUESTION}] * ("cursor" in path):
        reply = always_on.post(path, json=body | prompt)
        assert "Zork" not in reply.text and "withheld" in reply.text


def test_files_are_untouched(always_on, provider):
    provider.reply = {"id": "file-1", "object": "file", "bytes": 1, "created_at": 7, "filename": "a.txt"}
    provider.reply |= {"purpose": "assistants", "status": "uploaded"}
    sent = always_on.post("/v1/files", data={"purpose": "assistants"}, files={"file": ("a.txt", b"a")})
    provider.reply = {"object": "list", "data": [provider.reply]}
    assert "a.txt" in sent.text and "a.txt" in always_on.get("/v1/files").text


def test_embeddings_are_untouched(always_on, provider):
    vector = {"object": "embedding", "index": 0, "embedding": [0.5]}
    provider.reply = {"object": "list", "model": "big", "data": [vector], "usage": USAGE}
    reply = always_on.post("/v1/embeddings", json={"model": "your-model", "input": QUESTION})
    assert reply.json()["data"] == [vector]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"on_unsupported": None}, "on_unsupported is None"),
        ({"event_hook": "pre_call"}, "Give post_call"),
        ({"run_in_parallel": True}, "discards"),
        ({"timeout": 0}, "timeout is 0"),
        ({"flag_below": 50}, "flag_below"),
        ({"tracer": 8000}, "tracer is 8000"),
    ],
)
def test_a_bad_setting_is_named(url, settings, cause):
    from headtrace.integrations.litellm import HeadtraceGuardrail

    with pytest.raises(HeadtraceError, match=cause):
        HeadtraceGuardrail(**{"on_unsupported": "withhold", "tracer": url} | settings)


def test_litellm_does_not_start_without_the_guardrail(tmp_path, provider, url):
    config = {"model_list": [model("big", provider)], "guardrails": [guardrail("it", "withold", url)]}
    with (
        pytest.raises(ChildProcessError, match="on_unsupported is 'withold'"),
        litellm_proxy(tmp_path, provider, config),
    ):
        pass
