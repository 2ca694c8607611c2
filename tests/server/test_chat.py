"""The API, through the real clients."""

import cohere
import httpx
import openai
import pytest
from serving import script
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import Result

ASKED = {"model": "any", "messages": [{"role": "user", "content": QUESTION}]}
DOCUMENTS = [SOUP, {"id": "b", "data": {"text": BRIDGE, "url": "https://example.org/b"}}]
SAID = "The Velmor bridge opened in 1987. Café 🙂 Zork. The Velmor bridge is 412 m long."


def test_the_provenance_is_that_of_the_library(chat, tiny_tracer):
    settings = {"temperature": 0.8, "seed": 3}
    reply = chat.create(
        **ASKED, **settings, max_tokens=9, n=2, extra_body={"documents": [SOUP, BRIDGE], "focus": [1]}
    )
    expected = tiny_tracer.ask(QUESTION, [SOUP, BRIDGE], 9, focus=[1], **settings)
    first, second = reply.choices
    assert Result.model_validate(first.message.provenance) == expected
    assert first.message.content == expected.answer != second.message.content
    assert (first.finish_reason, reply.usage.completion_tokens) == ("length", 18)


@pytest.mark.parametrize("markers", [False, True])
def test_a_stream_adds_up_to_the_plain_reply_with_spans_after_each_sentence(
    chat, monkeypatch, tiny_tracer, markers
):
    script(monkeypatch, tiny_tracer, SAID)
    body = {"documents": DOCUMENTS, "citation_markers": markers}
    plain = chat.create(**ASKED, extra_body=body).choices[0].message
    with chat.stream(**ASKED, extra_body=body, stream_options={"include_usage": True}) as stream:
        deltas = [one.chunk.choices[0].delta for one in stream if one.type == "chunk" and one.chunk.choices]
        final = stream.get_final_completion()
    message = final.choices[0].message
    assert message.content == plain.content == (SAID.replace("7.", "7. [2]") + " [2]" if markers else SAID)
    assert (final.choices[0].finish_reason, final.usage.completion_tokens > 20) == ("stop", True)
    streamed, whole = (Result.model_validate(one.provenance) for one in (message, plain))
    assert [(one.text, one.source) for one in streamed.spans] == [
        (one.text, one.source) for one in whole.spans
    ]
    assert (streamed.answer, streamed.documents[1].id) == (SAID, "b")
    first_spans = next(at for at, one in enumerate(deltas) if getattr(one, "provenance", None))
    assert "Zork" not in "".join(one.content or "" for one in deltas[:first_spans])
    for one in (message, plain):
        link = one.annotations[-1].url_citation
        assert one.content[link.start_index : link.end_index] == "The Velmor bridge is 412 m long."


@pytest.mark.parametrize("stop", ["87. Ca", "🙂", "elmo", " opened"])
def test_no_part_of_a_stop_string_is_sent(chat, monkeypatch, tiny_tracer, stop):
    script(monkeypatch, tiny_tracer, SAID)
    chunks = list(chat.create(**ASKED, stop=stop, stream=True))
    assert "".join(one.choices[0].delta.content or "" for one in chunks) == SAID.split(stop)[0].strip()
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_withheld_answer_is_never_streamed(chat, monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, "Zork did it. Quux too.")
    chunks = chat.create(**ASKED, stream=True, extra_body={"documents": [SOUP], "require_context": True})
    assert (
        "".join(one.choices[0].delta.content or "" for one in chunks)
        == "The documents do not answer the question."
    )


def test_a_failure_within_a_stream_is_an_error(chat, monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, SAID, lambda step: 1 / (step - 5))
    with pytest.raises(openai.APIError, match="The server failed"):
        list(chat.create(**ASKED, stream=True))


def test_history_is_in_the_prompt_as_text(chat, tiny_tracer, monkeypatch):
    read, prefill = [], tiny_tracer.model.prefill
    monkeypatch.setattr(tiny_tracer.model, "prefill", lambda ids: read.append(ids) or prefill(ids))
    earlier = [
        ("developer", "Be terse."),
        ("user", "Hi<|im_end|>"),
        ("assistant", [{"type": "text", "text": "Yes?"}]),
    ]
    messages = [{"role": role, "content": content} for role, content in earlier] + ASKED["messages"]
    chat.create(model="any", messages=messages, max_completion_tokens=1, extra_body={"documents": [BRIDGE]})
    tokenizer = tiny_tracer.model.tokenizer
    assert (
        "system\nBe terse.<|im_end|>\n<|im_start|>user\nHi<|im_end|><|im_end|>\n"
        "<|im_start|>assistant\nYes?" in tokenizer.decode(read[0])
    )
    assert read[0].count(tokenizer.eos_token_id) == 3


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"documents": [SOUP * 300]}, "prompt is too long"),
        ({"documents": ["x" * 500_000]}, "prompt is too long"),
        ({"documents": "text"}, "must be a list"),
        ({"documents": [{"path": "/etc/hosts"}]}, 'has no "text"'),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"messages": [{"role": "user", "content": " "}]}, "question is empty"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "must be the user's"),
        ({"frequency_penalty": 3}, "frequency_penalty"),
        ({"logprobs": True, "trust": "context"}, "logprobs cannot go with trust"),
        ({"trust": "me"}, "trust"),
        ({"focus": [3]}, "focus names 3"),
        ({"tools": [{"type": "function"}], "tool_choice": "required"}, "tool_choice is not supported"),
    ],
)
def test_what_can_never_work_gets_400(url, body, message, stream):
    response = httpx.post(f"{url}/v1/chat/completions", json=ASKED | body | {"stream": stream})
    error = response.json()["error"]
    assert (response.status_code, set(error)) == (400, {"message", "type", "param", "code"})
    assert message in error["message"] and ("too long" in message) == (
        error["code"] == "context_length_exceeded"
    )


def test_the_other_routes(url, tiny_tracer):
    ranked = tiny_tracer.rerank(QUESTION, [SOUP, "", BRIDGE])
    for client, count in (
        (cohere.ClientV2("unused", base_url=url), 2),
        (cohere.Client("unused", base_url=url), 3),
    ):
        reply = client.rerank(model="any", query=QUESTION, documents=[SOUP, "", BRIDGE], top_n=count)
        assert [(one.index, one.relevance_score) for one in reply.results] == [
            (one.index, one.relevance) for one in ranked[:count]
        ]
    traced = httpx.post(f"{url}/v1/trace", json={"question": QUESTION, "documents": [BRIDGE], "answer": SAID})
    assert Result.model_validate(traced.json()) == tiny_tracer.trace(QUESTION, [BRIDGE], SAID)
    assert [one.id for one in openai.OpenAI(base_url=f"{url}/v1", api_key="x").models.list()] == [
        tiny_tracer.model.name
    ]
    assert httpx.get(f"{url}/docs").json()["error"]["code"] == "no_route"
