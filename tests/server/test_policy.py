"""`on_unsupported`, the threshold, repair and the reviewer, with the server's own generator."""

import re

import httpx
import openai
import pytest
from scripted import doubting, script_verdicts
from serving import script, serving
from tiny import BRIDGE, QUESTION, SOUP
from upstream import upstream_server

from headtrace import Result
from headtrace.answering.policy import as_written
from headtrace.answering.reviewing import reviewer_at
from headtrace.integrations import RemoteTracer
from headtrace.judge import diagnosis
from headtrace.judge.probe import Probe

ANSWER = "It is 412 m long. It opened in 1978. It is made of granite."
ASKED = {
    "model": "any",
    "messages": [{"role": "user", "content": QUESTION}],
    "extra_body": {"documents": [BRIDGE]},
}


@pytest.mark.parametrize(
    ("policy", "written", "shown"),
    [
        (
            "mark",
            ANSWER,
            "It is 412 m long. It opened in 1978. [contradicted] It is made of granite. [unsupported]",
        ),
        ("withhold", ANSWER, "The answer was withheld, because the documents contradict it."),
        ("withhold", BRIDGE, BRIDGE),
    ],
)
def test_the_policy_acts_on_whole_and_streamed_answers(tiny_tracer, monkeypatch, policy, written, shown):
    script(monkeypatch, tiny_tracer, written)
    with serving(tiny_tracer, on_unsupported=policy) as url:
        chat = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").chat.completions
        assert chat.create(**ASKED).choices[0].message.content == shown
        chunks = chat.create(**ASKED, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == shown


def post(url, route="chat/completions", **fields):
    body = {"messages": ASKED["messages"], "documents": [BRIDGE]} if route != "trace" else {}
    return httpx.post(f"{url}/v1/{route}", json=body | fields, timeout=60)


@pytest.mark.parametrize("operators", [None, 0.5])
@pytest.mark.parametrize("policy", ["annotate", "mark", "repair", "withhold"])
def test_a_request_can_tighten_an_enforced_threshold_but_not_loosen_it(
    tiny_tracer, monkeypatch, policy, operators
):
    script_verdicts(monkeypatch, tiny_tracer, doubting)
    script(monkeypatch, tiny_tracer, "It is a bridge. It is old. It is long.")
    monkeypatch.setattr(tiny_tracer.pipeline, "flag_below", operators)
    logged = []
    with serving(tiny_tracer, on_unsupported=policy, on_result=lambda _, own: logged.append(own)) as url:
        for asked in (0, 0.2, 0.8):
            post(url, flag_below=asked).raise_for_status()
        refused = [post(url, flag_below=bad) for bad in (80, True, "0.5")]
    flags = [sum(claim.is_flagged for claim in as_written(own).claims()) for own in logged]
    assert flags == ([0, 0, 2] if policy == "annotate" else [1, 1, 2])
    assert [(own.status_code, own.json()["error"]["param"]) for own in refused] == [(400, "flag_below")] * 3


def test_a_request_for_repair_gets_one_unless_the_operator_withholds(tiny_tracer, monkeypatch, url):
    script(monkeypatch, tiny_tracer, "It is 412 m long. It is made of granite.")
    plain, repaired = (post(url, repair=asked, logprobs=True).json() for asked in (False, True))
    (choice,) = repaired["choices"]
    assert (choice["message"]["content"], choice["logprobs"]) == ("It is 412 m long.", {"content": []})
    assert repaired["usage"] == plain["usage"]
    with serving(tiny_tracer, on_unsupported="withhold") as gate:
        assert '"abstained": true' in (text := post(gate, repair=True).text) and "granite" not in text


@pytest.mark.parametrize("repair", [False, True])
def test_a_stream_joins_into_the_same_result(tiny_tracer, monkeypatch, url, chat, repair):
    weights = diagnosis.Weights(answerable=Probe({}, 4), sentence=Probe({"asked": 1}))
    monkeypatch.setattr(diagnosis, "stored_weights", lambda: {"heads alone": weights})
    monkeypatch.setattr(diagnosis, "_MISSED_FROM", 0)
    script(monkeypatch, tiny_tracer, "It is 412 m long [1]. It is made of granite [2].")
    remote = RemoteTracer(url, flag_below=0.6)
    whole = remote.ask(QUESTION, [BRIDGE, SOUP], repair=repair)
    assert whole.missed and whole.claims()[0].markers and bool(whole.repairs) == repair
    assert (as_written(whole).diagnosis, whole.flag_below) == ("generation", 0.6)
    with chat.stream(
        **ASKED | {"extra_body": {"documents": [BRIDGE, SOUP], "flag_below": 0.6, "repair": repair}}
    ) as sent:
        joined = Result.model_validate(sent.get_final_completion().choices[0].message.provenance)
    *_, streamed = remote.stream(QUESTION, [BRIDGE, SOUP], repair=repair)
    assert without_decimals(joined) == without_decimals(streamed) == without_decimals(whole)


def without_decimals(result):
    """A stream is read in other pieces, which round otherwise."""
    return re.sub(r"\d\.\d+(e-\d+)?", "", result.model_dump_json())


def test_trace_takes_a_threshold_a_repair_and_no_question(tiny_tracer, url):
    remote, given = RemoteTracer(url), (None, [BRIDGE], "It is 412 m long. It is made of granite.")
    assert remote.repair(*given) == tiny_tracer.repair(*given) and remote.repair(*given).repairs
    assert remote.trace(*given, flag_below=0) == tiny_tracer.trace(*given, flag_below=0)
    assert [remote.trace(*given, flag_below=own).outcome for own in (0, None)] == ["passed", "flagged"]
    assert post(url, "trace", documents=[BRIDGE], answer="Yes.", user="me", model="any").is_success


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("threshold", "mean flag_below?"),
        ("flagBelow", "mean flag_below?"),
        ("retrieved_contexts", "mean documents?"),
        ("query", "mean question?"),
        ("temperature", "Leave it out"),
    ],
)
def test_trace_refuses_a_field_that_it_does_not_know(url, name, fix):
    reply = post(url, "trace", answer="Yes.", **{name: 0.9})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, name) and fix in reply.text


def test_others_go_on_while_a_reviewer_is_slow_and_the_metrics_count_it_all(tiny_tracer, monkeypatch):
    def fail_once_another_is_done(_):
        meanwhile.append(post(url, "trace", documents=[BRIDGE], answer="It is a bridge.").status_code)
        return b"<html>"

    script_verdicts(monkeypatch, tiny_tracer, doubting)
    meanwhile, given = (
        [],
        {"question": QUESTION, "documents": [BRIDGE], "answer": "It is a bridge. It is old."},
    )
    with upstream_server() as reviewer, serving(tiny_tracer) as url:
        reviewer.reply = fail_once_another_is_done
        monkeypatch.setattr(tiny_tracer.pipeline, "reviewer", reviewer_at(reviewer.url, "big"))
        draft = post(url, "trace", **given, repair=True).json()["draft"]
        metrics = httpx.get(f"{url}/metrics").text
    assert meanwhile == [200] and "reviewer" in draft["review_error"]
    counted = [f'diagnoses_total{{cause="{draft["diagnosis"]}"}}', 'repairs_total{kind="removed"}']
    for series in (*counted, "answers_repaired_total", "answers_flagged_total", "review_failures_total"):
        assert f"headtrace_{series} 1.0" in metrics
