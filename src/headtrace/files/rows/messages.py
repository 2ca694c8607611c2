"""Put the chats and the replies that tools log into the form of OpenAI's messages."""

from typing import Any

from headtrace.files.rows.cells import as_text, structured
from headtrace.files.rows.paths import first_of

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


def reply_in(value: Any, depth: int = _DEEPEST) -> str | None:
    """What a model or a chain answered: of several choices, the first. None if it gave no text."""
    inner = structured(value)
    if type(value) in (int, float):  # as where an answer of "1987" was logged as JSON
        return as_text(value)
    if not depth or not isinstance(inner, dict | list):
        return value if isinstance(value, str) and value.strip() else None
    if messages := _messages(inner) or (chat_in(inner) if isinstance(inner, list) else None):
        is_choices = all(message["role"] == "assistant" for message in messages)
        message = messages[0 if is_choices else -1]
        return message["content"] if message["role"] == "assistant" and message["content"].strip() else None
    if isinstance(inner, list):
        # Only a model writes a list as text. In a logged object, it is the list of choices.
        return value if isinstance(value, str) else reply_in(inner[0], depth - 1) if inner else None
    held = (first_of(inner, key) for key in (*_ANSWER_KEYS, *_REPLY_KEYS, "content"))
    found = next(filter(None, (reply_in(part, depth - 1) for part in held)), None)
    # An answer may be written in JSON, unlike a logged reply that has no text.
    is_own_json = isinstance(value, str) and not first_of(inner, *_REPLY_KEYS, "output", "tool_calls")
    return found or (value if is_own_json else None)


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
