"""No route passes what was not checked: each one, streamed and not, under each policy and each failure."""

import json
import re
import time
from contextlib import ExitStack

import httpx
import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripted import by_cue, script_verdicts
from serving import script, serving
from tiny import BRIDGE, QUESTION, SOUP
from upstream import ABOUT, CLOSING, OPENING, USAGE, chunk, completion, stream, upstream_server

from headtrace import Result
from headtrace.answering.policy import NO_ANSWER

RIGHT, WRONG = "The Velmor bridge is 412 m long.", "Zorkville opened it in 1978."
ROUTES = ["chat/completions", "completions", "responses"]
POLICIES = ["annotate", "mark", "repair", "withhold", "require_context"]
USER = {"role": "user", "content": QUESTION}
PROMPTS = {
    "chat/completions": {"messages": [USER]},
    "completions": {"prompt": QUESTION},
    "responses": {"input": QUESTION},
}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
CONTEXT = {"role": "system", "content": f"Answer from this.\n\nContext: {BRIDGE}"}
FOUND = {"type": "file_search_call", "id": "fs_1", "status": "completed", "results": [{"text": BRIDGE}]}
SEARCHED = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


def reply_of(route, texts, streams, said=None, items=()):
    """What an upstream sends for these answers. `said` puts a chat's text into another field."""
    said = said or (lambda text: {"content": text})
    pieces = [(at, piece) for at, text in enumerate(texts) for piece in re.findall(r"\s*\S+\s*", text)]
    if route == "responses":
        part = {"type": "output_text", "text": texts[0], "annotations": []}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": [part]}
        whole = {"id": "resp_1", "object": "response", "output": [*items, message], "output_text": texts[0]}
        deltas = [{"type": "response.output_text.delta", "delta": piece} for _, piece in pieces]
        return [*deltas, {"type": "response.completed", "response": whole}] if streams else whole
    if route == "completions":
        about, ends = ABOUT | {"object": "text_completion"}, range(len(texts))
        if not streams:
            return about | {
                "choices": [{"index": at, "text": texts[at], "finish_reason": "stop"} for at in ends]
            }
        choices = [{"index": at, "text": piece} for at, piece in pieces]
        choices += [{"index": at, "text": "", "finish_reason": "stop"} for at in ends]
        return [*(about | {"choices": [choice]} for choice in choices), "[DONE]"]
    if not streams:
        return completion(*map(said, texts))
    ends = [chunk({}, "stop", at) for at in range(len(texts))]
    return [OPENING, *(chunk(said(piece), index=at) for at, piece in pieces), *ends, *CLOSING[1:]]


def read(response, choice=0):
    """The text that a user gets, and the last provenance."""
    lines = (line.removeprefix("data: ") for line in response.text.split("\n"))
    text, provenance = "", None
    for event in (json.loads(line) for line in lines if line.startswith("{")):
        whole = event.get("response", event)
        provenance = whole.get("provenance", provenance)
        text += event.get("delta", "")
        text += "".join(part["text"] for item in event.get("output", ()) for part in item.get("content", ()))
        for own in (own for own in event.get("choices", ()) if own["index"] == choice):
            said = own.get("message") or own.get("delta") or own
            spoken = said.get("audio", {}).get("transcript")
            text += said.get("content") or said.get("text") or said.get("refusal") or spoken or ""
            provenance = said.get("provenance", provenance)
    return text, provenance


@pytest.fixture(scope="module")
def upstream():
    with upstream_server() as server:
        yield server


@pytest.fixture(scope="module")
def ask(tiny_tracer, upstream):
    """Posts to a server with that policy and those settings, which is started once."""
    with ExitStack() as stack:
        clients = {}

        def post(policy, route, body, **options):
            body = body | {"require_context": True} if policy == "require_context" else body
            options = {
                "upstream": upstream.url,
                "on_unsupported": policy.replace("require_context", "annotate"),
            } | options
            if (key := str(options)) not in clients:
                url = stack.enter_context(serving(tiny_tracer, **options))
                client = httpx.Client(base_url=f"{url}/v1", timeout=60, verify=False, trust_env=False)
                clients[key] = stack.enter_context(client)
            post.client = clients[key]
            return clients[key].post(route, content=json.dumps({"model": "big"} | body))

        yield post


def assert_gated(response, policy, written, mark):
    text, provenance = read(response)
    assert response.status_code == 200
    assert (provenance["risk"] is None) == ("error" in provenance) == (mark == "not checked")
    if policy in ("annotate", "mark"):
        assert text.replace(f" [{mark}]", "") == written and (f"[{mark}]" in text) == (policy == "mark")
        return
    if policy == "repair" and provenance.get("repairs"):
        assert mark != "not checked" and provenance["risk"] < 0.5 < provenance["draft"]["risk"]
        assert text == provenance["answer"] and text.strip() and "Zorkville" not in text
        return
    assert policy != "repair" or mark == "not checked" or RIGHT not in written
    assert text.startswith("The answer was withheld") and provenance["abstained"]
    assert provenance["error"] in text if mark == "not checked" else provenance["risk"] > 0.5
    assert ("Zorkville" in response.text) == ("draft" in provenance) == (policy == "require_context")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("failure", ["contradiction", "crash", "timeout", "crash here", "contradiction here"])
def test_each_failure_of_judging(ask, upstream, tiny_tracer, monkeypatch, failure, route, streams, policy):
    def verdict(claim):
        time.sleep(0.1 * (failure == "timeout"))
        return 1 / ("crash" not in failure or "1978" not in claim) and by_cue(claim)

    script_verdicts(monkeypatch, tiny_tracer, verdict)
    script(monkeypatch, tiny_tracer, written := f"{RIGHT} {WRONG}")
    upstream.reply = reply_of(route, [written], streams)
    options = (
        {"upstream": None} if "here" in failure else {"judge_timeout": 0.02} if failure == "timeout" else {}
    )
    response = ask(policy, route, PROMPTS[route] | {"documents": [BRIDGE], "stream": streams}, **options)
    if "here" in failure and route == "responses" and streams:
        assert response.status_code == 400 and "stream is not supported" in response.text
    else:
        assert_gated(response, policy, written, "contradicted" if "contra" in failure else "not checked")


SHAPES = {
    "an empty last message": ("chat/completions", {"messages": [CONTEXT, USER | {"content": ""}]}, {}),
    "only a picture": ("chat/completions", {"messages": [CONTEXT, USER | {"content": [PICTURE]}]}, {}),
    "half an emoji": (
        "chat/completions",
        {"messages": [USER | {"content": "When? \ud83d"}], "documents": [BRIDGE + " \ud83d"]},
        {},
    ),
    "only a system message": ("chat/completions", {"messages": [CONTEXT]}, {}),
    "documents and no user": (
        "chat/completions",
        {"messages": [CONTEXT | {"content": "Be brief."}], "documents": [BRIDGE]},
        {},
    ),
    "a transcript": (
        "chat/completions",
        {"messages": [CONTEXT, USER]},
        {"said": lambda text: {"audio": {"data": "AAAA", "transcript": text}}},
    ),
    "a refusal": (
        "chat/completions",
        {"messages": [CONTEXT, USER]},
        {"said": lambda text: {"refusal": text}},
    ),
    "an earlier response": (
        "responses",
        {
            "previous_response_id": "resp_0",
            "input": [{"type": "function_call_output", "call_id": "c", "output": BRIDGE}],
        },
        {},
    ),
    "a hosted tool before": ("responses", {"input": [USER, FOUND, SEARCHED, USER]}, {}),
    "a hosted tool now": ("responses", {"input": QUESTION}, {"items": [FOUND]}),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_request_is_judged(ask, upstream, tiny_tracer, shape, streams, policy):
    route, body, form = SHAPES[shape]
    upstream.reply = reply_of(route, [RIGHT], streams, **form)
    text, provenance = read(ask(policy, route, body | {"stream": streams}))
    assert text == RIGHT and provenance["risk"] < 0.5
    upstream.reply = reply_of(route, [WRONG], streams, **form)
    assert_gated(ask(policy, route, body | {"stream": streams}), policy, WRONG, "contradicted")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("form", ["<think>{}", "{}</think>", "{}\n</think>\nBye!", "{} \ud83d"])
def test_each_shape_of_answer_is_judged(ask, upstream, tiny_tracer, form, streams, policy):
    upstream.reply = reply_of(ROUTES[0], [form.format(WRONG)], streams)
    response = ask(policy, ROUTES[0], {"messages": [CONTEXT, USER], "stream": streams})
    written = form.format(WRONG)
    assert_gated(
        response,
        policy,
        written if policy == "annotate" else written.replace("\ud83d", "\ufffd"),
        "contradicted",
    )


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("completions", {"prompt": [1, 2, 3]}, "token ids"),
        ("completions", {"prompt": [[1, 2], [3]]}, "token ids"),
        ("responses", {"input": QUESTION, "previous_response_id": "resp_0"}, "previous_response_id"),
        ("responses", {"input": [USER, SEARCHED, USER]}, "web_search_call"),
    ],
)
def test_what_can_never_be_judged(ask, upstream, tiny_tracer, route, body, cause, streams, policy):
    upstream.reply, calls = reply_of(route, [WRONG], streams), len(upstream.seen)
    response = ask(policy, route, body | {"stream": streams})
    assert cause in response.text
    if policy in ("annotate", "mark"):
        assert_gated(response, policy, WRONG, "not checked")
    else:
        assert (response.status_code, len(upstream.seen)) == (400, calls)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("echoes", [False, True])
def test_each_prompt_judges_its_own_answers(ask, upstream, tiny_tracer, echoes, streams):
    prompts = [f"Context: {text}\n\nQuestion: What of granite?" for text in (SOUP, BRIDGE)]
    leads = [prompt * echoes for prompt in prompts for _ in range(2)]
    texts = [lead + said for lead, said in zip(leads, [SOUP, WRONG, WRONG, RIGHT], strict=True)]
    upstream.reply = reply_of("completions", texts, streams)
    response = ask("withhold", "completions", {"prompt": prompts, "n": 2, "echo": echoes, "stream": streams})
    shown = [read(response, choice) for choice in range(4)]
    assert [provenance["documents"][0]["text"] for _, provenance in shown] == [SOUP, SOUP, BRIDGE, BRIDGE]
    assert (shown[0][0], shown[3][0]) == (texts[0], texts[3]) and "1978" not in response.text


@pytest.fixture
def passes(tiny_tracer):
    """How many tokens each pass of the model reads."""
    counts, embeddings = [], tiny_tracer.model.module.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel())):
        yield counts


@pytest.mark.parametrize("options", [{}, {"upstream": None}])
def test_documents_stay_read_only_for_their_caller(ask, upstream, passes, options):
    upstream.reply, read_by = completion(RIGHT), []
    body = {"messages": [USER], "documents": [f"{SOUP} {options} " * 8], "max_tokens": 1}
    ask("annotate", ROUTES[0], body, **options)
    for key, names in [("a", {}), ("a", {}), ("b", {}), ("a", {"user": "u"}), ("a", {"cache_salt": "u"})]:
        passes.clear()
        ask.client.post(ROUTES[0], json=body | names, headers={"Authorization": f"Bearer {key}"})
        read_by.append(sum(passes))
    first, again, *others = read_by
    assert again < first - 128 and others == [first] * 3


def test_an_answer_of_301_claims_is_judged_in_few_passes(ask, upstream, passes):
    upstream.reply = completion("It opened.\n" * 300 + WRONG)
    response = ask("withhold", ROUTES[0], {"messages": [USER], "documents": [BRIDGE]})
    assert_gated(response, "withhold", "", "contradicted")
    assert len(passes) < 60


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_the_upstream_corrects_its_own_claim(ask, upstream, tiny_tracer, route, streams):
    replies = [reply_of(route, [f"{RIGHT} It opened in 1978."], streams)]
    replies.append(completion('{"sentence": "It opened in 1987."}'))
    upstream.reply = lambda _: replies.pop(0)
    text, provenance = read(ask("repair", route, PROMPTS[route] | {"documents": [BRIDGE], "stream": streams}))
    assert (text, provenance["repairs"][0]["kind"]) == (f"{RIGHT} It opened in 1987.", "corrected")


def with_tokens(value):
    """With log-probabilities in each choice, and in each text of a response."""
    if isinstance(value, list):
        return list(map(with_tokens, value))
    if not isinstance(value, dict):
        return value
    has_tokens = "index" in value or value.get("type") in ("output_text", "response.output_text.delta")
    tokens = {"logprobs": {"content": [{"token": "Quux", "logprob": -1.0}]}} if has_tokens else {}
    return tokens | {name: with_tokens(own) for name, own in value.items()}


@pytest.mark.parametrize("policy", ["repair", "annotate"])
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("route", "speaks"), [*((route, False) for route in ROUTES), (ROUTES[0], True)])
def test_a_repaired_answer_loses_the_tokens_and_the_audio_of_its_draft(
    ask, upstream, tiny_tracer, route, speaks, streams, policy
):
    said = (lambda text: {"audio": {"data": "UXV1eA==", "transcript": text}}) if speaks else None
    body = PROMPTS[route] | {"documents": [BRIDGE], "stream": streams, "repair": True}
    for written in (RIGHT, f"{RIGHT} It is made of granite."):
        upstream.reply = with_tokens(reply_of(route, [written], streams, said))
        text, provenance = read(response := ask(policy, route, body))
        is_repaired = written != RIGHT
        assert (text, "repairs" in provenance) == (RIGHT, is_repaired)
        assert ("UXV1eA==" in response.text) == (speaks and not is_repaired)
        if is_repaired or (route, policy) != ("responses", "repair"):  # a sealed response never has them
            assert ("Quux" in response.text) != is_repaired


def test_an_answer_that_is_read_claim_by_claim_is_repaired(ask, upstream, tiny_tracer):
    kept = " ".join(["It is a bridge [1]."] * 6)
    upstream.reply = completion(f"<think>Hm.</think>{kept} It is made of granite. {RIGHT}")
    text, provenance = read(ask("repair", ROUTES[0], {"messages": [CONTEXT, USER]}, max_new_tokens=8))
    assert text == f"{kept} {RIGHT}" and provenance["draft"]["diagnosis"]
    (repair,), (marker,) = provenance["repairs"], provenance["claims"][5]["markers"]
    assert provenance["draft"]["answer"][repair["start"] : repair["end"]] == repair["before"]
    assert text[marker["start"] : marker["end"]] == "[1]"


def test_audio_without_a_transcript_is_not_checked(ask, upstream, tiny_tracer):
    upstream.reply = completion({"content": None, "audio": {"data": "Zorkville"}})
    assert_gated(ask("withhold", ROUTES[0], {"messages": [CONTEXT, USER]}), "withhold", "", "not checked")


@pytest.mark.parametrize("policy", ["mark", "repair", "withhold"])
@pytest.mark.parametrize("options", [{}, {"upstream": None}])
def test_a_request_cannot_turn_off_the_operators_check(
    ask, upstream, tiny_tracer, monkeypatch, options, policy
):
    script(monkeypatch, tiny_tracer, WRONG)
    upstream.reply = completion(WRONG)
    body = {"messages": [CONTEXT, USER], "check": False, "require_context": False}
    assert read(ask(policy, ROUTES[0], body, **options))[1]["checker"] == "scripted"
    assert read(ask("annotate", ROUTES[0], body, **options))[1]["checker"] is None


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (
            {"size": "It is 412 m long.", "year": 1978},
            {"size": "It is 412 m long.", "year": "1978 [contradicted]"},
        ),
        ([f'{WRONG} It is "long".'], [f'{WRONG} It is "long". [contradicted]']),
        ({"size": "It is 412 m long."}, {"size": "It is 412 m long."}),
    ],
)
def test_json_is_marked_inside_its_strings(ask, upstream, tiny_tracer, written, shown, streams):
    upstream.reply = reply_of(ROUTES[0], [json.dumps(written, indent=1)], streams)
    body = {"messages": [CONTEXT, USER], "stream": streams, "citation_markers": True}
    assert json.loads(read(ask("mark", ROUTES[0], body))[0]) == shown


def test_json_that_was_not_checked_says_so(ask, upstream, tiny_tracer):
    upstream.reply = reply_of("completions", ['{"open": true}'], False)
    assert json.loads(read(ask("mark", "completions", {"prompt": [1]}))[0]) == {"open": "true [not checked]"}


def test_the_sdk_puts_a_rewritten_stream_of_responses_together(ask, upstream, tiny_tracer):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "search", "arguments": '{"q": 1}'}
    ask("mark", "responses", {})
    upstream.reply = reply_of("responses", [WRONG], True, items=[call])
    client = openai.OpenAI(base_url=str(ask.client.base_url), api_key="unused")
    with client.responses.stream(model="big", input=QUESTION, extra_body={"documents": [BRIDGE]}) as events:
        deltas, final = (
            [event.delta for event in events if event.type.endswith(".delta")],
            events.get_final_response(),
        )
    assert deltas == ['{"q": 1}', final.output_text] and final.output_text == f"{WRONG} [contradicted]"


def test_the_log_and_the_metrics_keep_what_was_withheld(tiny_tracer, upstream):
    upstream.reply, logged = stream(WRONG), []
    options = {
        "upstream": upstream.url,
        "on_unsupported": "withhold",
        "on_result": lambda _, result: logged.append(result),
    }
    with serving(tiny_tracer, **options) as url:
        response = httpx.post(
            f"{url}/v1/chat/completions", json={"messages": [CONTEXT, USER], "stream": True}
        )
        metrics = httpx.get(f"{url}/metrics").text
    shown, (kept,) = Result.model_validate(read(response)[1]), logged
    assert (shown.outcome, shown.risk, kept.draft.answer) == ("flagged", kept.draft.risk, WRONG)
    for series in (
        'claims_total{support="contradicted"}',
        "answers_flagged_total",
        "answers_withheld_total",
        "risk_count",
    ):
        assert f"headtrace_{series} 1.0" in metrics


UNSEEN = "Quux said so."  # a sentence that a user could be shown, though no judge has read it
sentences = st.sampled_from([RIGHT, RIGHT, WRONG, "It is made of granite.", "Xyzzy crashes the judge."])
forms = st.sampled_from(
    ["{}", "{}", f"<think>{UNSEEN}</think>{{}}", "<think>{}", "{}</think>Bye!", "{}\ud83d", '["{}"]']
)
answers = st.builds(str.format, forms, st.lists(sentences, min_size=1, max_size=3).map(" ".join))
extras = st.dictionaries(
    st.sampled_from(
        ["reasoning", "reasoning_content", "reasoning_details", "provenance", "message", "__verbose"]
    ),
    st.sampled_from(
        [UNSEEN, [UNSEEN], {"content": UNSEEN}, {UNSEEN: -0.5}, [{"type": "text", "text": UNSEEN}]]
    ),
    max_size=2,
)
requests = st.fixed_dictionaries(
    {"stream": st.booleans()},
    optional={
        "documents": st.sampled_from([[BRIDGE], [SOUP, BRIDGE], []]),
        **dict.fromkeys(["check", "require_context", "citation_markers", "echo", "logprobs"], st.booleans()),
        "previous_response_id": st.just("resp_0"),
        "response_format": st.just({"type": "json_object"}),
    },
)


def littered(value, extra):
    """With these fields in each object that lacks them, at any depth where servers add their own."""
    if isinstance(value, list):
        return [littered(item, extra) for item in value]
    if not isinstance(value, dict) or value == USAGE:
        return value
    return extra | {name: littered(own, extra) for name, own in value.items()}


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    route=st.sampled_from(ROUTES),
    body=requests,
    texts=st.lists(answers, min_size=1, max_size=2),
    extra=extras,
)
def test_a_reply_under_withhold_holds_no_flagged_or_unjudged_sentence(
    ask, upstream, tiny_tracer, monkeypatch, route, body, texts, extra
):
    script_verdicts(monkeypatch, tiny_tracer, lambda claim: 1 / ("Xyzzy" not in claim) and by_cue(claim))
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": UNSEEN}]}
    upstream.reply = littered(reply_of(route, texts, body["stream"], items=[thought]), extra)
    response = ask("withhold", route, PROMPTS[route] | body)
    assert response.status_code in (200, 400)
    assert not re.search("Zorkville|granite|Xyzzy|Quux", response.text)
    if body.get("documents") and texts[0] == RIGHT:
        assert read(response)[0].startswith(RIGHT)


def without_provenance(response):
    """All else that a client is sent, as text."""
    lines = (line.removeprefix("data: ") for line in response.text.split("\n"))
    hook = lambda fields: {name: own for name, own in fields.items() if name != "provenance"}  # noqa: E731
    return str([json.loads(line, object_hook=hook) for line in lines if line.startswith("{")])


@settings(derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
@given(
    route=st.sampled_from(ROUTES),
    body=requests,
    texts=st.lists(answers, min_size=1, max_size=2),
    extra=extras,
    is_ours=st.booleans(),
    asked=st.sampled_from([{}, {"flag_below": 0}, {"repair": False}]),
)
def test_a_reply_under_repair_shows_a_fault_only_as_the_draft_of_a_repair(
    ask, upstream, tiny_tracer, monkeypatch, route, body, texts, extra, is_ours, asked
):
    script_verdicts(monkeypatch, tiny_tracer, lambda claim: 1 / ("Xyzzy" not in claim) and by_cue(claim))
    script(monkeypatch, tiny_tracer, texts[0].replace("\ud83d", ""))
    upstream.reply = littered(reply_of(route, texts, body["stream"]), extra)
    if is_ours:  # these would only be refused
        body = {name: own for name, own in body.items() if not re.match("echo|previous|response", name)}
    response = ask("repair", route, PROMPTS[route] | body | asked, **({"upstream": None} if is_ours else {}))
    assert response.status_code in (200, 400)
    assert not re.search("Xyzzy|Quux", response.text)
    assert not re.search("Zorkville|granite", without_provenance(response))
    text, provenance = read(response)
    if provenance and provenance.get("abstained"):
        assert text.startswith(("The answer was withheld", NO_ANSWER))
        assert not re.search("Zorkville|granite", json.dumps(provenance))
    if body.get("documents") and provenance and texts[0].startswith(RIGHT) and "Xyzzy" not in texts[0]:
        assert text.startswith(RIGHT) or "</think>" in texts[0]
