"""Penalties, log-probabilities and the limit on new tokens."""

import openai
import pytest
import torch
from reasoners import ANSWER, STYLES, reasoner
from serving import script, serving
from tiny import BRIDGE, QUESTION, SOUP

from headtrace.engine.sampling import token_chooser
from headtrace.text.documents import Document

ASKED = {"model": "any", "messages": [{"role": "user", "content": QUESTION}]}
SAID = "The Velmor bridge opened in 1987. Café 🙂 Zork. It is long 🙂"


def spelled(logprobs):
    return bytes(byte for entry in logprobs.content for byte in entry.bytes).decode()


def test_presence_counts_once_and_frequency_each_time():
    logits = torch.tensor([3.0, 1.5, 0.0])

    def chosen(*penalties):
        choose = token_chooser(0, 1, None, *penalties)
        return [choose(logits) for _ in range(4)]

    assert (chosen(0, 2), chosen(1, 0), chosen(1, 0, [0, 0])) == ([0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 1, 0])
    assert logits.tolist() == [3.0, 1.5, 0.0]


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_penalties_forbid_or_reward_repeats(chat, penalty):
    def kinds(value):
        reply = chat.create(**ASKED, max_tokens=12, logprobs=True, **{penalty: value})
        return len({tuple(entry.bytes) for entry in reply.choices[0].logprobs.content})

    assert kinds(-2) < kinds(2) == 12


def test_logprobs_are_the_models_own(chat, tiny_tracer):
    options = {"max_tokens": 6, "temperature": 2, "seed": 1}
    reply = chat.create(**ASKED, **options, logprobs=True, top_logprobs=3, extra_body={"documents": [BRIDGE]})
    prompt = tiny_tracer.pipeline.backend.prompt_format.prompt(QUESTION, [Document(BRIDGE)])
    run = tiny_tracer.model.generate(prompt, 6, temperature=2, seed=1)
    entries = reply.choices[0].logprobs.content
    assert [entry.logprob for entry in entries] == pytest.approx(run.log_probs().tolist(), abs=1e-4)
    best = run.logits[0].log_softmax(-1).topk(3).values.tolist()
    assert [other.logprob for other in entries[0].top_logprobs] == pytest.approx(best, abs=1e-4)
    assert chat.create(**ASKED, **options).choices[0].logprobs is None


@pytest.mark.parametrize("markers", [False, True])
@pytest.mark.parametrize(("stop", "text"), [(None, SAID), (" Zork", SAID.partition(" Zork")[0])])
def test_streamed_logprobs_add_up_to_the_answer(chat, monkeypatch, tiny_tracer, markers, stop, text):
    script(monkeypatch, tiny_tracer, SAID)
    body = {"documents": [BRIDGE], "citation_markers": markers}
    options = ASKED | {"logprobs": True, "n": 2, "stop": stop, "extra_body": body}
    with chat.stream(**options) as stream:
        bearing = [one for one in stream if one.type == "chunk" and one.chunk.choices[0].logprobs]
        streamed = stream.get_final_completion().choices
    assert len(bearing) > 2
    assert {spelled(choice.logprobs) for choice in (*streamed, *chat.create(**options).choices)} == {text}


def test_logprobs_hold_no_reasoning(monkeypatch, tiny_tracer):
    script(monkeypatch, tracer := reasoner(tiny_tracer, "open"), STYLES["open"][1])
    with serving(tracer) as address:
        chat = openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0).chat.completions
        with chat.stream(**ASKED, logprobs=True) as stream:
            assert spelled(stream.get_final_completion().choices[0].logprobs) == ANSWER


def test_logprobs_do_not_give_away_a_withheld_answer(chat, monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, "Zork did it.")
    reply = chat.create(**ASKED, logprobs=True, extra_body={"documents": [SOUP], "require_context": True})
    assert reply.choices[0].logprobs.content == []


def test_a_large_max_tokens_is_cut_to_the_limit_and_to_the_window(monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, SAID)
    with serving(tiny_tracer, max_new_tokens=5) as address:
        chat = openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0).chat.completions
        limited = chat.create(**ASKED, max_tokens=100_000)
        monkeypatch.setattr(tiny_tracer.model, "window", limited.usage.prompt_tokens + 3)
        windowed = chat.create(**ASKED, max_completion_tokens=100_000)
    assert [(one.usage.completion_tokens, one.choices[0].finish_reason) for one in (limited, windowed)] == [
        (5, "length"),
        (3, "length"),
    ]
