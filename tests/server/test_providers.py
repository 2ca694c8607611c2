"""The proxy beside real providers: Azure's forms, the routes that get no verdict, and repair upstream."""

import json
import logging
from contextlib import contextmanager

import httpx
import openai
import pytest
from serving import serving
from tiny import BRIDGE, QUESTION
from upstream import ABOUT, completion, stream, until_dropped, upstream_server

from headtrace import InputError
from headtrace.chat.client import ChatClient, ChatError, api_url

KEY, VERSION = "sk-upstream-0123", "?api-version=2024-10-21"
RIGHT, WRONG = "The Velmor bridge opened in 1987.", "The Velmor bridge opened in 1978."
MESSAGES = [{"role": "user", "content": QUESTION}]
OWN = {"documents": [BRIDGE]}
PROMPTS = {
    "chat/completions": {"messages": MESSAGES},
    "completions": {"prompt": QUESTION},
    "responses": {"input": QUESTION},
}
VECTORS = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]}


def reply_of(route, text, streams=False):
    if route == "responses":
        said = {"id": "m", "type": "message", "content": [{"type": "output_text", "text": text}]}
        whole = {"id": "resp_1", "object": "response", "output": [said]}
        delta = {"type": "response.output_text.delta", "delta": text}
        return [delta, {"type": "response.completed", "response": whole}] if streams else whole
    if route == "completions":
        whole = ABOUT | {"choices": [{"index": 0, "text": text, "finish_reason": "stop"}]}
        return [whole, "[DONE]"] if streams else whole
    return stream(text) if streams else completion(text)


@pytest.fixture
def proxying(tiny_tracer, upstream):
    @contextmanager
    def started(ending="", **settings):
        with (
            serving(
                tiny_tracer, **{"upstream": upstream.url + ending, "upstream_key": KEY} | settings
            ) as url,
            httpx.Client(base_url=url, timeout=30, verify=False, trust_env=False) as client,
        ):
            yield client

    return started


def azure(url, key="client-key", **options):
    return openai.AzureOpenAI(
        azure_endpoint=str(url), api_key=key, api_version="2024-10-21", max_retries=0, **options
    )


def use_every_route(client, upstream, **own):
    """Gives the answers' risks."""
    upstream.reply = reply_of("chat/completions", RIGHT)
    chat = (
        client.chat.completions.create(model="gpt-4.1", messages=MESSAGES, extra_body=own).choices[0].message
    )
    upstream.reply = reply_of("completions", RIGHT)
    text = client.completions.create(model="instruct", prompt=QUESTION, extra_body=own).choices[0]
    upstream.reply = reply_of("responses", RIGHT)
    response = client.responses.create(model="gpt-4.1", input=QUESTION, extra_body=own)
    upstream.reply = VECTORS
    assert client.embeddings.create(model="small", input="Hello.").data[0].embedding == [0.5, 0.25]
    upstream.reply = {"data": [{"id": "gpt-4.1"}]}
    assert client.models.list().data[0].id == "gpt-4.1"
    return [getattr(said, "provenance", {}).get("risk") for said in (chat, text, response)]


@pytest.mark.parametrize(
    ("ending", "deployment"),
    [("", None), ("/openai/responses", None), ("/openai/deployments/prod/chat/completions", "prod")],
)
@pytest.mark.parametrize("kind", ["OpenAI", "Azure"])
def test_azure_is_called_as_its_own_client_calls_it(proxying, upstream, ending, deployment, kind):
    use_every_route(azure(upstream.url, KEY, azure_deployment=deployment), upstream)
    with proxying(ending + VERSION, api_key="client-key") as proxy:
        plain = openai.OpenAI(base_url=f"{proxy.base_url}/v1", api_key="client-key")
        risks = use_every_route(azure(proxy.base_url) if kind == "Azure" else plain, upstream, **OWN)
    seen = [(path, headers["api-key"], headers["Authorization"]) for path, headers, _ in upstream.seen]
    assert seen[5:] == seen[:5] and max(risks) < 0.5


def test_azures_client_can_stand_before_any_upstream(proxying, upstream):
    with proxying(api_key="client-key") as proxy:
        use_every_route(azure(proxy.base_url, azure_deployment="prod"), upstream, **OWN)
        with pytest.raises(openai.AuthenticationError):
            azure(proxy.base_url, "wrong").models.list()
        upstream.reply = completion(RIGHT)
        azure(proxy.base_url).chat.completions.create(model="org/big", messages=MESSAGES, extra_body=OWN)
    assert [(path, body and body["model"]) for path, _, body in upstream.seen] == [
        ("/v1/chat/completions", "prod"),
        ("/v1/completions", "prod"),
        ("/v1/responses", "gpt-4.1"),
        ("/v1/embeddings", "prod"),
        ("/v1/models", b""),
        ("/v1/chat/completions", "org/big"),
    ]
    assert {(own["Authorization"], own["api-key"]) for _, own, _ in upstream.seen} == {
        (f"Bearer {KEY}", None)
    }


def test_a_model_that_is_no_deployment_never_enters_the_path(proxying, upstream):
    with proxying(VERSION) as proxy:
        for model in (None, 7, "", "..", "../files", "a/b", "a?b", "a%2Fb", "a\n"):
            for route in ("embeddings", "chat/completions"):
                reply = proxy.post(f"/v1/{route}", json={"model": model, "messages": MESSAGES})
                assert (reply.status_code, "must name a deployment" in reply.text) == (400, True)
    with pytest.raises(ChatError, match="name a deployment"):
        ChatClient(api_url(upstream.url + VERSION, ""), "../files").object_for("", "")
    with pytest.raises(InputError, match=r"--upstream names a deployment.*api-version"):
        api_url(f"{upstream.url}/openai/deployments/prod", "--upstream")
    assert not upstream.seen


@pytest.mark.parametrize("streams", [False, True])
def test_geminis_thoughts_are_not_judged_as_the_answer(proxying, upstream, streams):
    upstream.reply = reply_of("chat/completions", f"<thought>{WRONG}</thought>{RIGHT}", streams)
    with proxying(on_unsupported="withhold") as proxy:
        reply = proxy.post("/v1/chat/completions", json={"messages": MESSAGES, "stream": streams} | OWN)
    assert f'"answer": "{RIGHT}"' in reply.text.replace('":"', '": "') and WRONG not in reply.text


def test_routes_without_text_pass_even_under_withhold(proxying, upstream):
    paths = ["/v1/embeddings", "/v1/moderations", "/v1/responses/input_tokens", "/tokenize", "/v2/embed"]
    body, upstream.reply = {"model": "small", "documents": "theirs", "top_k": 3}, VECTORS
    with proxying(on_unsupported="withhold") as proxy:
        assert [proxy.post(path, json=body).json() for path in paths] == [VECTORS] * len(paths)
        assert [(path, own) for path, _, own in upstream.seen] == [(path, body) for path in paths]
        upstream.reply = b"\xff\xfb\x90\x00"
        assert proxy.post("/v1/audio/speech", json=body).content == upstream.reply
        upstream.status, upstream.reply = 401, {"error": {"message": f"{KEY} is wrong."}}
        refused = proxy.post("/v1/embeddings", json=body)
        assert (refused.status_code, refused.json()["error"]["message"]) == (401, "[redacted] is wrong.")
        assert proxy.post("/v1/embeddings", content="[]").status_code == 400
        upstream.reply = until_dropped
        with pytest.raises(httpx.ReadTimeout):
            proxy.post("/v1/embeddings", json=body, timeout=0.3)
        assert upstream.dropped.wait(20)
        assert 'route="/v1/embeddings",status="401"' in proxy.get("/metrics").text


@pytest.mark.parametrize("policy", ["annotate", "mark", "withhold", "repair"])
def test_a_transcript_passes_only_where_no_verdict_is_needed(proxying, upstream, policy):
    upstream.reply = {"text": WRONG}
    with proxying(on_unsupported=policy) as proxy:
        reply = proxy.post("/v1/audio/transcriptions", data={"model": "whisper"}, files={"file": b"RIFF"})
    if policy == "annotate":
        ((_, headers, body),) = upstream.seen
        assert reply.json() == upstream.reply and headers["Content-Type"].split("=")[1].encode() in body
    else:
        assert (reply.json()["error"]["code"], upstream.seen) == ("unchecked_route", [])


def test_nothing_else_is_reached_with_the_operators_key(proxying, upstream):
    stored = "chat/completions/id responses/id responses/id/cancel files batches vector_stores conversations"
    writing = "messages responses/compact chat/completions/batch threads/runs realtime/client_secrets"
    managing = "organization/admin_api_keys load_lora_adapter headtrace/profile embeddings/%2E%2E/files"
    routes = f"{stored} {writing} {managing}".split()
    paths = [
        f"{prefix}/{route}" for prefix in ("/v1", "/openai", "/openai/deployments/a") for route in routes
    ]
    paths += ["/infill", "/completion", "/invocations", "/slots", "/props", "/sleep", "/collective_rpc"]
    asked = [(method, path) for path in paths for method in ("GET", "POST", "DELETE")]
    asked += [("GET", "/v1/chat/completions"), ("DELETE", "/v1/models/big")]
    with proxying() as proxy:
        assert {proxy.request(*own, json={}).status_code for own in asked} == {404, 405}
    assert not upstream.seen


def correcting(upstream, draft):
    def reply(_):
        is_repair = "sentence" in json.dumps(upstream.seen[-1][2])
        return completion(json.dumps({"sentence": RIGHT})) if is_repair else draft

    return reply


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("route", PROMPTS)
def test_the_upstream_repairs_its_answer(proxying, upstream, caplog, route, streams):
    caplog.set_level(logging.INFO)
    upstream.reply = correcting(upstream, reply_of(route, f"{WRONG} It is made of granite.", streams))
    with proxying(VERSION, on_unsupported="repair") as proxy:
        reply = proxy.post(f"/v1/{route}", json={"model": "big", "stream": streams} | PROMPTS[route] | OWN)
    lines = (line.removeprefix("data: ") for line in reply.text.split("\n"))
    events = [json.loads(line) for line in lines if line.startswith("{")]
    if route == "responses":
        last = events[-1].get("response", events[-1])
        text, provenance = last["output"][0]["content"][0]["text"], last["provenance"]
        assert "".join(event.get("delta", "") for event in events) == text * streams
    else:
        choices = [choice for event in events for choice in event["choices"]]
        said = [choice.get("message") or choice.get("delta") or choice for choice in choices]
        text = "".join(own.get("content") or own.get("text") or "" for own in said)
        *_, provenance = (own["provenance"] for own in said if "provenance" in own)
    assert (text, [own["kind"] for own in provenance["repairs"]]) == (RIGHT, ["corrected", "removed"])
    path, headers, _ = upstream.seen[-1]
    assert (path, headers["api-key"]) == (f"/openai/deployments/big/chat/completions{VERSION}", KEY)
    assert upstream.url not in caplog.text


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"], ids=["loopback", "another address"])
def test_a_repair_takes_the_relays_way_and_password(proxying, upstream, monkeypatch, host):
    """Both addresses are the mock's, but only the second is reached through the proxy."""
    with upstream_server() as between:
        monkeypatch.setenv("http_proxy", between.url)
        monkeypatch.setenv("no_proxy", "")
        used, unused = (upstream, between) if host == "127.0.0.1" else (between, upstream)
        used.reply = correcting(used, completion(WRONG))
        with proxying(upstream=f"http://ann:pw@{host}:{upstream.server_port}", upstream_key=None) as proxy:
            body = {"model": "big", "messages": MESSAGES, "repair": True} | OWN
            said = proxy.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]
    assert (said["content"], unused.seen) == (RIGHT, [])
    assert [headers["Authorization"] for _, headers, _ in used.seen] == ["Basic YW5uOnB3"] * 2


@pytest.mark.parametrize(
    ("policy", "servers", "asked", "used"),
    [
        ("annotate", None, 0, 0),
        ("mark", None, 0, None),
        ("mark", None, 1, 1),
        ("withhold", 0.9, 0.8, 0.9),
        ("withhold", 0.2, 0.3, 0.3),
    ],
)
def test_flag_below_cannot_loosen_an_enforced_policy(
    proxying, upstream, tiny_tracer, monkeypatch, policy, servers, asked, used
):
    monkeypatch.setattr(tiny_tracer.pipeline, "flag_below", servers)
    upstream.reply, body = completion(WRONG), {"messages": MESSAGES} | OWN
    with proxying(on_unsupported=policy) as proxy:
        reply = proxy.post("/v1/chat/completions", json=body | {"flag_below": asked}).json()
        for bad in (50, "0.5", True):
            refused = proxy.post("/v1/chat/completions", json=body | {"flag_below": bad})
            assert refused.json()["error"]["param"] == "flag_below"
    said = reply["choices"][0]["message"]
    assert (said["provenance"].get("flag_below"), said["content"] == WRONG) == (used, used == 0)
    assert "flag_below" not in upstream.seen[0][2]
