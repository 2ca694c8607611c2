"""OpenAI's older route, `/v1/completions`, as chat completions in another shape."""

import re
from collections import Counter
from typing import Any

from headtrace.errors import InputError
from headtrace.server.wire import refuse_unsupported

_MOST_PROMPTS = 20  # LangChain's batch
_SPEAKER = re.compile(r"^(system|user|assistant|tool): ", re.MULTILINE)


def as_chats(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The body of a chat request for each prompt. The model answers a prompt, and does not continue it."""
    refuse_unsupported(fields, {"echo": (False,), "suffix": ("",), "best_of": (1, fields.get("n"))})
    prompts: Any = fields["prompt"] if isinstance(fields.get("prompt"), list) else [fields.get("prompt")]
    if not 0 < len(prompts) <= _MOST_PROMPTS or not all(isinstance(prompt, str) for prompt in prompts):
        raise InputError(f"prompt must be a string, or a list of 1 to {_MOST_PROMPTS} strings.")
    count = None if fields.get("logprobs") is False else fields.get("logprobs")
    chat = fields | {"logprobs": count is not None, "top_logprobs": count}
    return [chat | {"messages": as_messages(prompt)} for prompt in prompts]


def as_messages(prompt: str) -> list[dict[str, str]]:
    """LlamaIndex writes a whole chat as "role: text", and ends it with the assistant's label."""
    turns = prompt.rstrip().removesuffix("\nassistant:")
    before, *said = _SPEAKER.split(turns)
    if before or turns == prompt.rstrip():
        return [{"role": "user", "content": prompt}]
    return [{"role": role, "content": text.strip()} for role, text in zip(said[::2], said[1::2], strict=True)]


class Reshaper:
    """Turns a chat completion, or each chunk of one stream, into a text completion."""

    def __init__(self) -> None:
        self._lengths: Counter[int] = Counter()  # of each choice's tokens so far, in characters

    def __call__(self, chat: dict[str, Any]) -> dict[str, Any]:
        choices = list(map(self._choice, chat["choices"]))
        return chat | {"id": chat["id"].removeprefix("chat"), "object": "text_completion", "choices": choices}

    def _choice(self, choice: dict[str, Any]) -> dict[str, Any]:
        said = choice.get("message") or choice["delta"]
        kept = {key: said[key] for key in ("provenance", "annotations", "reasoning_content") if said.get(key)}
        logprobs = choice.get("logprobs") and self._logprobs(choice["index"], choice["logprobs"]["content"])
        own = {"text": said.get("content") or "", "logprobs": logprobs}
        return {"index": choice["index"], "finish_reason": choice.get("finish_reason")} | own | kept

    def _logprobs(self, index: int, entries: list[dict[str, Any]]) -> dict[str, Any]:
        offsets = []
        for entry in entries:
            offsets.append(self._lengths[index])
            self._lengths[index] += len(entry["token"])
        likeliest = [[*entry["top_logprobs"], entry] for entry in entries]  # here with the chosen token
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [{other["token"]: other["logprob"] for other in row} for row in likeliest],
            "text_offset": offsets,
        }
