"""OpenAI's `/v1/responses`, as a chat completion in another shape. Nothing is stored or streamed."""

from typing import Any

from headtrace.errors import InputError
from headtrace.server.wire import refuse_unsupported

_UNSUPPORTED: dict[str, tuple[object, ...]] = {"stream": (False,), "background": (False,), "n": (1,)}
_STORED = ("previous_response_id", "conversation", "prompt")
_ECHOED = ("instructions", "max_output_tokens", "temperature", "top_p", "metadata")


def as_chat(fields: dict[str, Any]) -> dict[str, Any]:
    """The body of the chat request that asks for the same."""
    refuse_unsupported(fields, _UNSUPPORTED)
    if stored := [name for name in _STORED if fields.get(name)]:
        raise InputError(f"{stored[0]} is not supported, as nothing is stored. Send every turn in input.")
    if isinstance(text := fields.get("text"), dict):
        refuse_unsupported({"text.format": text.get("format")}, {"text.format": ({"type": "text"},)})
    items = fields.get("input")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError("input must be a string, or a list of messages and tools' results.")
    system = [{"role": "system", "content": fields["instructions"]}] if fields.get("instructions") else []
    included = fields["include"] if isinstance(fields.get("include"), list) else []
    return fields | {
        "messages": system + list(map(_message, items)),
        "max_completion_tokens": fields.get("max_output_tokens"),
        "logprobs": "message.output_text.logprobs" in included,
    }


def _message(item: dict[str, Any]) -> dict[str, Any]:
    kind = item.get("type", "message")
    if kind in ("function_call_output", "custom_tool_call_output"):
        return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
    if kind in ("function_call", "custom_tool_call", "reasoning"):
        return {"role": "assistant", "content": None}
    if kind != "message":
        raise InputError(f"input has an item of type {kind!r}. Send messages and tools' results only.")
    return item


def from_chat(fields: dict[str, Any], chat: dict[str, Any]) -> dict[str, Any]:
    """The response to the request with these fields, from its chat completion."""
    choice, usage, key = chat["choices"][0], chat["usage"], chat["id"].removeprefix("chatcmpl-")
    said, is_cut_short = choice["message"], choice["finish_reason"] == "length"
    status = "incomplete" if is_cut_short else "completed"
    text = {
        "type": "output_text",
        "text": said["content"],
        "annotations": [{"type": link["type"]} | link["url_citation"] for link in said["annotations"]],
        "logprobs": (choice.get("logprobs") or {}).get("content", []),
    }
    output = [
        {"id": f"msg_{key}", "type": "message", "role": "assistant", "status": status, "content": [text]}
    ]
    if reasoning := said.get("reasoning_content"):
        thought = [{"type": "reasoning_text", "text": reasoning}]
        output.insert(0, {"id": f"rs_{key}", "type": "reasoning", "summary": [], "content": thought})
    return {name: fields.get(name) for name in _ECHOED} | {
        "id": f"resp_{key}",
        "object": "response",
        "created_at": chat["created"],
        "model": chat["model"],
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_short else None,
        "output": output,
        "provenance": said["provenance"],
        "parallel_tool_calls": False,
        "tool_choice": "none",
        "tools": [],
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["total_tokens"],
        },
    }
