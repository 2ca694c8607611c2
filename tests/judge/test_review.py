"""The threshold, the diagnosis, and a second opinion from a scripted server."""

import json
import threading
from functools import partial

import numpy as np
import pytest
from scripted import CONTRADICTED, SUPPORTED, script_verdicts
from tiny import BRIDGE, QUESTION, SOUP
from upstream import completion, until_dropped, upstream_server

from headtrace import InputError, Tracer
from headtrace.answering.reviewing import reviewer_at
from headtrace.chat.client import ChatClient
from headtrace.judge import diagnosis
from headtrace.judge.probe import Probe
from headtrace.request import Request

# With these, the scripted combiner gives a fault the probability 0.65 and 0.35.
LEANS_FALSE, LEANS_TRUE = np.array([0.48, 0.52, 0, 0]), np.array([0.52, 0.48, 0, 0])
ANSWER = "It is a bridge. It opened in 1978. It is old. It is long."
SECRET = "Nothing here is about crossings of water, " * 30


def by_cue(claim):
    return (
        CONTRADICTED
        if "1978" in claim
        else LEANS_FALSE
        if "old" in claim
        else LEANS_TRUE
        if "long" in claim
        else SUPPORTED
    )


@pytest.fixture
def traced(tiny_folder, monkeypatch):
    def trace(answer=ANSWER, question=QUESTION, **options):
        tracer = Tracer.from_pretrained(tiny_folder, **options)
        script_verdicts(monkeypatch, tracer, by_cue)
        return tracer.trace(question, [BRIDGE, SECRET, SOUP], answer)

    return trace


def flags(result):
    return [int(claim.is_flagged) for claim in result.claims()]


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(None, [0, 1, 1, 0]), (0, [0, 0, 0, 0]), (0.2, [0, 1, 0, 0]), (0.8, [0, 1, 1, 1])],
)
def test_the_threshold_moves_flags_and_nothing_else(traced, threshold, expected):
    result, usual = traced(flag_below=threshold), traced()
    assert (flags(result), result.flag_below, result.risk) == (expected, threshold, usual.risk)
    assert all(bool(claim.faults) == claim.is_flagged != bool(claim.citations) for claim in result.claims())


@pytest.mark.parametrize(
    "options",
    [{"flag_below": 90}, {"flag_below": "0.5"}, {"reviewer": "localhost"}, {"reviewer_model": "big"}],
)
def test_a_bad_option_is_named(traced, options):
    with pytest.raises(InputError, match=r"flag_below|reviewer"):
        traced(**options)


def test_assert_supported_shows_the_claim_and_its_evidence(traced):
    traced("It is a bridge.").assert_supported()
    with pytest.raises(
        AssertionError, match=r"(?s)contradicted .*: It opened in 1978\.\n +document \d disagrees: \w"
    ):
        traced().assert_supported()


def replying(server, verdict_of):
    def reply(_):
        path, _, body = server.seen[-1]
        if path.endswith("/models"):
            return {"data": [{"id": "big"}]}
        return completion(verdict_of(json.loads(body["messages"][1]["content"])))

    server.reply = reply


def test_only_doubtful_claims_are_sent_and_an_opinion_decides_them(traced, monkeypatch):
    monkeypatch.setenv("HEADTRACE_REVIEWER_KEY", "sk-1")
    monkeypatch.setattr("headtrace.judge.support.review._AT_ONCE", 1)
    with upstream_server() as server:
        replying(
            server,
            lambda data: (
                "```json\n"
                + json.dumps(
                    {
                        "verdict": "supported" if "old" in data["claim"] else "Contradicted",
                        "quotes": [data["evidence"][0].upper()],
                    }
                )
                + "\n```"
            ),
        )
        result = traced(reviewer=server.url)
    sent = [json.loads(body["messages"][1]["content"])["claim"] for _, _, body in server.seen[1:]]
    assert (sent, server.seen[-1][1]["Authorization"]) == (["It is old.", "It is long."], "Bearer sk-1")
    assert (flags(result), result.review_error) == ([0, 1, 0, 1], None)
    assert [claim.reviewed_by for claim in result.claims()] == [None, None, "big", "big"]
    assert result.claims()[3].conflicts


@pytest.mark.parametrize(
    ("reply", "status", "cause"),
    [
        (completion('{"verdict": "supported", "quotes": ["It is very old."]}'), 200, "quoted words"),
        (completion('{"verdict": "supported", "quotes": []}'), 200, "quoted words"),
        (completion('{"verdict": "supported", "quotes": ["."]}'), 200, "quoted words"),
        (completion('{"verdict": "fine"}'), 200, "no verdict"),
        (completion("It is supported."), 200, "JSON"),
        (completion({"content": None}), 200, "JSON"),
        (b"<html>", 200, "JSON"),
        ({"error": "sk-1"}, 401, "status 401"),
        (None, 200, "cannot be reached"),
    ],
)
def test_a_failed_review_is_told_and_lifts_no_flag(traced, reply, status, cause):
    with upstream_server() as server:
        server.reply, server.status = reply, status
        result = traced(reviewer=server.url, reviewer_model="big")
    assert (result.claims(), cause in result.review_error) == (traced().claims(), True)
    assert "127.0.0.1" not in result.model_dump_json()


def test_a_reviewer_that_has_timed_out_is_not_waited_for_again(traced, monkeypatch):
    monkeypatch.setattr("headtrace.answering.reviewing.ChatClient", partial(ChatClient, seconds=0.05))
    monkeypatch.setattr("headtrace.judge.support.review._AT_ONCE", 1)
    with upstream_server() as server:
        server.reply = until_dropped
        result = traced(reviewer=server.url, reviewer_model="big")
        assert server.dropped.wait(30) and len(server.seen) == 1
    assert (flags(result), result.review_error) == ([0, 1, 1, 0], "The reviewer did not answer in 0.05 s.")


def test_the_rows_of_a_batch_wait_for_the_reviewer_together(tiny_tracer, monkeypatch):
    def once_both_have_asked(_):
        both.wait()
        return completion('{"verdict": "unsupported"} That is {all}.')

    script_verdicts(monkeypatch, tiny_tracer, by_cue)
    both = threading.Barrier(2, timeout=20)
    with upstream_server() as server:
        server.reply = once_both_have_asked
        monkeypatch.setattr(tiny_tracer.pipeline, "reviewer", reviewer_at(server.url, "big"))
        asked = [Request.checked(QUESTION, [BRIDGE], answer=own) for own in ("It is old.", "It is long.")]
        responses = tiny_tracer.pipeline.respond_all(asked)
    assert [own.result.claims()[0].reviewed_by for own in responses] == ["big", "big"]


@pytest.mark.parametrize(("bias", "blamed"), [(4, "generation"), (-4, "retrieval")])
def test_a_failure_is_diagnosed_by_whether_the_documents_answer(traced, monkeypatch, bias, blamed):
    weights = diagnosis.Weights(answerable=Probe({}, bias), sentence=Probe({"asked": 99}))
    monkeypatch.setattr(diagnosis, "stored_weights", lambda: {"heads alone": weights})
    monkeypatch.setattr(diagnosis, "_SHORTLIST", 99)
    refusal, wrong, right = map(traced, ("I don't know.", "It opened in 1978.", "It opened in 1987."))
    assert [own.diagnosis for own in (refusal, wrong, right)] == [blamed, blamed, None]
    assert refusal.p_answerable == right.p_answerable == pytest.approx(float(bias > 0), abs=0.02)
    assert ["1987" in own.quote for own in refusal.missed] == [True] * (bias > 0) and not right.missed
    assert traced(question=None).p_answerable is traced(diagnose=False).p_answerable is None
