"""Put the chats and the replies that tools log into the form of OpenAI's messages."""

from typing import Any

from headtrace.logs.cells import as_text, structured
from headtrace.logs.paths import first_of

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "function")}
_ROLES |= {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "chatbot": "assistant",
}
_ROLES |= {"functioncalloutput": "tool"}
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_RESULT_PARTS = ("tool_result", "tool_call_response")
_REPLY_KEYS = ("choices", "generations", "candidates", "message", "messages")
_ANSWER_KEYS = (
    "answer", "final_answer", "response", "result", "generation", "output", "completion", "text", "reply",
    "output_text", "final_output", "outputs",
)  # fmt: skip
_DEEPEST = 8


def chat_in(value: Any) -> list[dict[str, Any]] | None:
    """The messages of a list, or of a request that has one. None if it is no chat."""
    value = structured(value)
    if isinstance(value, dict):
        chat = chat_in(inner) if isinstance(inner := first_of(value, "messages", "input"), list) else None
        system = "\n".join(_texts(first_of(value, "system", "instructions")))
        return [{"role": "system", "content": system}, *chat] if chat and system else chat
    if not isinstance(value, list):
        return None
    if len(value) == 1 and isinstance(value[0], list) and not _messages(value[0]):  # LangChain's batch of one
        value = value[0]
    return [message for item in value for message in _messages(item)] or None


def reply_in(value: Any) -> str | None:
    """What a model or a chain answered: of several choices, the first with text. None if it gave no text."""
    return next(filter(None, replies_in(value)), None)


def replies_in(value: Any, depth: int = _DEEPEST) -> list[str]:
    """The text of each choice, which is "" for one that only calls a tool."""
    inner = structured(value)
    if type(value) in (int, float):  # as where an answer of "1987" was logged as JSON
        return [as_text(value)]
    if not depth or not isinstance(inner, dict | list):
        return [value if isinstance(value, str) and value.strip() else ""]
    if messages := _messages(inner) or (chat_in(inner) if isinstance(inner, list) else None):
        said = [
            own["content"] if own["role"] == "assistant" and own["content"].strip() else ""
            for own in messages
        ]
        return said if all(message["role"] == "assistant" for message in messages) else said[-1:]
    if isinstance(inner, list):
        # Only a model writes a list as text.
        return [value] if isinstance(value, str) else _replies_among(inner, depth - 1)
    held = (replies_in(first_of(inner, key), depth - 1) for key in (*_ANSWER_KEYS, *_REPLY_KEYS, "content"))
    # An answer may be written in JSON, unlike a logged reply that has no text.
    is_own_json = isinstance(value, str) and not first_of(inner, *_REPLY_KEYS, "output", "tool_calls")
    return next(filter(any, held), [value if is_own_json else ""])


def _replies_among(items: list[Any], depth: int) -> list[str]:
    if any(isinstance(item, dict) and item.get("type") == "text" for item in items):  # the parts of one
        return ["\n".join(_texts(items))]
    if all(isinstance(item, dict) for item in items) or all(isinstance(item, list) for item in items):
        return [reply for item in items for reply in replies_in(item, depth)] or [""]
    # Several bare texts may be a stream's pieces or alternatives. In a mixed list, sources follow the answer.
    is_unclear = len(items) > 1 and all(isinstance(item, str) for item in items)
    return [""] if is_unclear else replies_in(items[0], depth)


def _messages(item: Any) -> list[dict[str, Any]]:
    """One logged message. The results of tools inside it become messages of their own."""
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str):
        item = {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return []
    if item.get("lc") and isinstance(item.get("id"), list) and isinstance(item.get("kwargs"), dict):
        item = {"type": "".join(map(str, item["id"][-1:])), **item["kwargs"]}
    elif isinstance(item.get("data"), dict):
        item = {**item["data"], **item}
    kind = str(first_of(item, "role", "message.role", "from", "type")).lower().replace("_", "")
    if (role := _ROLES.get(kind.removesuffix("chunk").removesuffix("message"))) is None:
        return []
    names = ("content", "parts", "blocks", "message.content", "message.contents", "value", "output", "text")
    content = first_of(item, *names)
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    results = [
        _result(first_of(part, "content", "response", "result"), first_of(part, "tool_use_id", "id"))
        for part in parts
        if part.get("type") in _RESULT_PARTS
    ]
    if role in ("tool", "function"):
        return results or [
            _result(content, first_of(item, "tool_call_id", "message.tool_call_id", "call_id"))
        ]
    texts = _texts(content)
    return results if results and not texts else [*results, {"role": role, "content": "\n".join(texts)}]


def _result(content: Any, call: Any) -> dict[str, Any]:
    parts = content if isinstance(content, list) else []
    is_typed = parts and all(isinstance(part, dict) and part.get("type") == "text" for part in parts)
    return {
        "role": "tool",
        "content": "\n".join(_texts(parts)) if is_typed else content,
        "tool_call_id": call,
    }


def _texts(content: Any) -> list[str]:
    """Images, reasoning and calls of tools are passed over."""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and first_of(part, "type", "message_content.type") in _TEXT_PARTS:
            part = first_of(part, "text", "content", "message_content.text")
        if isinstance(part, str):
            texts.append(part)
    return texts
