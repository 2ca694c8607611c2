"""OpenAI's `/v1/responses`, as a chat completion in another shape. Nothing is stored or streamed."""

from typing import Any

from headtrace.errors import InputError
from headtrace.server.sealing import objects
from headtrace.server.wire import refuse_unsupported

_UNSUPPORTED: dict[str, tuple[object, ...]] = {"stream": (False,), "background": (False,), "n": (1,)}
_STORED = ("previous_response_id", "conversation", "prompt")
_HOSTED = ("file_search_call", "web_search_call", "code_interpreter_call", "mcp_call")
_ECHOED = ("instructions", "max_output_tokens", "temperature", "top_p", "metadata")


def as_chat(fields: dict[str, Any]) -> dict[str, Any]:
    """The body of the chat request that asks for the same."""
    refuse_unsupported(fields, _UNSUPPORTED)
    if isinstance(text := fields.get("text"), dict):
        refuse_unsupported({"text.format": text.get("format")}, {"text.format": ({"type": "text"},)})
    if unseen := unseen_by(fields):
        raise InputError(f"Nothing is stored here, so {unseen} cannot be read. Send every turn in input.")
    included = fields["include"] if isinstance(fields.get("include"), list) else []
    return fields | {
        "messages": messages_in(fields),
        "max_completion_tokens": fields.get("max_output_tokens"),
        "logprobs": "message.output_text.logprobs" in included,
    }


def items_of(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """A request's input."""
    items = fields.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError("input must be a string, or a list of messages and tools' results.")
    return items


def messages_in(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """A request's instructions and input, as a chat's messages."""
    messages = [{"role": "system", "content": fields["instructions"]}] if fields.get("instructions") else []
    for item in items_of(fields):
        if item.get("type", "message") == "message" and "role" in item:
            messages.append(item)
        elif results := _results(item):
            name = item.get("call_id") or item.get("id")
            messages += [{"role": "tool", "tool_call_id": name, "content": result} for result in results]
        else:
            messages.append({"role": "assistant", "content": None})
    return messages


def is_hosted(item: dict[str, Any]) -> bool:
    """Whether it tells of a tool that the upstream ran itself."""
    return item.get("type") in _HOSTED


def unseen_by(fields: dict[str, Any]) -> str | None:
    """Names what a request refers to without holding it, if anything."""
    if stored := next((name for name in _STORED if fields.get(name)), None):
        return f"what {stored} names"
    for item in items_of(fields):
        if (is_hosted(item) and not _results(item)) or item.get("type") == "item_reference":
            return f"the results of {item['type']}"
    return None


def _results(item: dict[str, Any]) -> list[Any]:
    """What a tool gave. File search has `results`, and the code interpreter `outputs`."""
    listed = objects(item.get("results")) + objects(item.get("outputs"))
    return list(filter(None, [item.get("output"), *(own.get("text") or own.get("logs") for own in listed)]))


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
