import json

import httpx
import openai
import pytest
from reasoners import ANSWER, STYLES, THINK, THOUGHT, reasoner
from serving import script, serving
from tiny import BRIDGE, QUESTION

from headtrace.server.wire import ChatRequest

ASKED = {"messages": [{"role": "user", "content": QUESTION}], "model": "any"}


@pytest.fixture
def thinker(tiny_tracer, monkeypatch, verdicts):
    tracer = reasoner(tiny_tracer, "open")
    script(monkeypatch, tracer, STYLES["open"][1])
    with serving(tracer) as address:
        yield address


def test_reasoning_has_its_own_field_whole_and_in_a_stream(thinker):
    chat = openai.OpenAI(base_url=f"{thinker}/v1", api_key="unused", max_retries=0).chat.completions
    message = chat.create(**ASKED, extra_body={"documents": [BRIDGE]}).choices[0].message
    assert (message.reasoning_content, message.content) == (THOUGHT, ANSWER)
    for options in ({}, {"trust": "context", "strength": 0.001}):
        chunks = chat.create(**ASKED, stream=True, extra_body={"documents": [BRIDGE]} | options)
        deltas = [chunk.choices[0].delta.model_dump() for chunk in chunks]
        thoughts = [delta.get("reasoning_content", "") for delta in deltas]
        first = next(at for at, delta in enumerate(deltas) if delta["content"])
        assert "".join(thoughts[:first]) == "".join(thoughts) == THOUGHT and (options or first > 3)
        assert "".join(delta["content"] or "" for delta in deltas) == ANSWER
    cut = chat.create(**ASKED, max_tokens=5)
    (choice,) = cut.choices
    assert (choice.finish_reason, choice.message.content, cut.usage.completion_tokens) == ("length", "", 5)


def test_a_given_answers_reasoning_does_not_count_against_the_limits(url):
    answer = f"<think>{'Hm. ' * 40_000}</think>{ANSWER}"
    result = httpx.post(
        f"{url}/v1/trace", json={"question": QUESTION, "documents": [BRIDGE], "answer": answer}
    ).json()
    assert result["answer"] == answer and result["claims"][0]["start"] == answer.index(ANSWER)


def test_the_page_maps_heads_for_the_answer_after_reasoning(url):
    def maps(answer):
        events = httpx.post(f"{url}/page/answer", json=ASKED | {"documents": [BRIDGE], "answer": answer}).text
        sent = [json.loads(line[6:]) for line in events.splitlines() if line.startswith("data: {")]
        html = [event["html"] for event in sent if "html" in event][-1]
        return html[html.index("data-span") :]

    assert maps(THINK) == maps(ANSWER)


def test_earlier_reasoning_is_not_fed_back():
    turns = [("user", "<think>Mine.</think>"), ("assistant", THINK), ("user", QUESTION)]
    messages = [{"role": role, "content": text, "reasoning_content": THOUGHT} for role, text in turns]
    assert ChatRequest(messages=messages, documents=[]).request().history == (turns[0], ("assistant", ANSWER))
    assert ("assistant", ANSWER) in ChatRequest(messages=messages).request().history
