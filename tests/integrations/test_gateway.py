"""What the guardrail does to a reply, without LiteLLM, so that `make test` sees a change that breaks it."""

import asyncio
import json
from copy import deepcopy

import pytest
from tiny import BRIDGE, QUESTION
from upstream import chunk, completion, stream

from headtrace.answering.policy_names import POLICIES
from headtrace.integrations import RemoteTracer
from headtrace.integrations.gateway import Checks, Relay
from headtrace.server.proxy.forwarding import Forwarded

RIGHT = "The Velmor bridge is 412 m long."
ANSWER = f"{RIGHT} Zorkville is made of granite."
RESPONSE = {"output": [{"type": "message", "content": [{"type": "output_text", "text": ANSWER}]}]}
REPLIES = {
    "chat": ("chat/completions", completion(ANSWER)),
    "chunks": ("chat/completions", stream(ANSWER)[:-1]),
    "response": ("responses", RESPONSE),
    "events": ("responses", [{"type": "response.completed", "response": RESPONSE}]),
}
each_reply = pytest.mark.parametrize(("route", "reply"), REPLIES.values(), ids=REPLIES)


def relayed(tracer, policy, route, reply, threshold=None, **fields):
    """All that the client gets, as JSON, and the outcome."""
    fields |= {"messages": [{"role": "user", "content": QUESTION}], "input": QUESTION, "documents": [BRIDGE]}
    results, checks = [], Checks(tracer, 60, threshold)
    relay = Relay(checks, Forwarded.parsed(route, fields, POLICIES[policy]), results.append)

    async def events():
        for event in deepcopy(reply):
            yield event

    async def run():
        if isinstance(reply, dict):
            return await relay.whole(deepcopy(reply))
        return [event async for event in relay.stream(events())]

    return json.dumps(asyncio.run(run())), results[0].outcome


@each_reply
def test_a_flagged_claim(tracer, route, reply):
    assert f"{ANSWER} [unsupported]" in relayed(tracer, "mark", route, reply)[0]
    for policy, text, outcome in [("repair", RIGHT, "passed"), ("withhold", "was withheld", "flagged")]:
        sent, found = relayed(tracer, policy, route, reply)
        assert text in sent and "Zork" not in sent and found == outcome


@pytest.mark.parametrize("policy", ["repair", "withhold"])
def test_the_guardrails_threshold_counts(tracer, policy):
    sent, outcome = relayed(tracer, policy, *REPLIES["chat"], threshold=0)
    assert ANSWER in sent and outcome == "passed"


@pytest.mark.parametrize("policy", ["repair", "annotate"])
def test_a_repaired_answer_loses_the_tokens_and_the_audio_of_its_draft(tiny_tracer, policy):
    reply = completion({"audio": {"data": "Quux", "transcript": ANSWER}})
    reply["choices"][0]["logprobs"] = {"content": [{"token": "Quux", "logprob": -1.0}]}
    for form in (reply, [chunk(reply["choices"][0]["message"]), chunk({}, "stop")]):
        sent, outcome = relayed(tiny_tracer, policy, "chat/completions", form, repair=True)
        assert f'"content": "{RIGHT}"' in sent and "Quux" not in sent and outcome == "passed"


@each_reply
def test_an_answer_that_was_not_checked(broken_url, route, reply):
    assert f"{ANSWER} [not checked]" in relayed(RemoteTracer(broken_url), "mark", route, reply)[0]
    sent, outcome = relayed(RemoteTracer(broken_url), "withhold", route, reply)
    assert "Velmor" not in sent and "Zork" not in sent and outcome == "not_checked"


def test_an_echoed_prompt_is_kept_and_not_judged(tiny_tracer):
    echo = f"Document: {BRIDGE}\n\nIs it granite? "
    reply = {"choices": [{"text": echo + RIGHT}]}
    sent, outcome = relayed(
        tiny_tracer, "withhold", "completions", reply, prompt="Is it granite? ", echo=True
    )
    assert (json.loads(sent)["choices"][0]["text"], outcome) == (echo + RIGHT, "passed")
