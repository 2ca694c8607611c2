"""`on_unsupported`, with the server's own generator."""

import openai
import pytest
from serving import script, serving
from tiny import BRIDGE, QUESTION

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
