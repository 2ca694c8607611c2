"""Cut an upstream's reply down to known fields. Any other could hold its reasoning, or a replaced answer."""

from collections.abc import Collection
from typing import Any

Event = dict[str, Any]
_ABOUT = {"id", "object", "model", "system_fingerprint", "service_tier", "usage"}
_COMPLETION = _ABOUT | {"choices"}
# Beside the output, a response repeats its request.
_RESPONSE = _ABOUT | {"status", "incomplete_details", "output", "instructions", "metadata", "tools", "user"}
_RESPONSE |= {"tool_choice", "text", "truncation", "previous_response_id", "conversation"}
_CHOICE = {"index", "finish_reason"}
_CALLS = {"role", "tool_calls", "function_call"}  # these go to the client's program, and not to its user
_ERROR = {"message", "type", "param", "code"}


def known(fields: Event, names: Collection[str]) -> Event:
    """With those of the rest that are only numbers, such as timings."""
    return {name: value for name, value in fields.items() if name in names or _is_wordless(value)}


def seal_completion(reply: Event) -> None:
    """All but its choices. This and the other functions change their argument."""
    _keep(reply, _COMPLETION)


def seal_choice(choice: Event, key: str | None, is_replaced: bool, has_reasoning: bool) -> None:
    """`key` names its message or its delta, which a text completion lacks."""
    checked = set() if is_replaced else {"content", "text", "refusal", "audio", "annotations"}
    tokens = set() if is_replaced or has_reasoning else {"logprobs"}
    if key is None:
        _keep(choice, _CHOICE | tokens | checked & {"text"})
        choice.setdefault("text", "")
    else:
        said = choice.get(key)
        _keep(choice, _CHOICE | tokens)
        choice[key] = known(said, _CALLS | checked - {"text"}) if isinstance(said, dict) else {}


def seal_response(reply: Event, is_withheld: bool) -> None:
    """A reasoning item stays without its words, since the next request must send it back."""
    error, output = reply.get("error"), []
    for item in objects(reply.get("output")):
        kind = str(item.get("type"))
        if kind == "message":
            parts = [
                known(part, {"type", "text", "refusal", "annotations"})
                for part in objects(item.get("content"))
            ]
            output.append(known(item, {"id", "type", "role", "status", "phase"}) | {"content": parts})
        elif kind == "reasoning":
            sealed = set() if is_withheld else {"encrypted_content"}
            output.append(known(item, {"id", "type", "status"} | sealed) | {"summary": []})
        elif kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
            output.append(item)
    _keep(reply, _RESPONSE)
    reply |= {"output": output, "error": known(error, _ERROR) if isinstance(error, dict) else None}


def sealed_error(failure: Event) -> Event:
    """Some servers attach what the model had written."""
    error = failure.get("error")
    return known(failure, _ERROR) | (
        {"error": known(error, _ERROR) if isinstance(error, dict) else error} if error else {}
    )


def objects(listed: Any) -> list[Event]:
    """The objects in what should be a list of them."""
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def _keep(fields: Event, names: Collection[str]) -> None:
    for name in fields.keys() - known(fields, names).keys():
        del fields[name]


def _is_wordless(value: Any) -> bool:
    # A list of numbers may be tokens, and so may the keys of an object, which must look like names.
    if isinstance(value, dict):
        return all(
            name.isascii() and name.isidentifier() and _is_wordless(own) for name, own in value.items()
        )
    return not value or not isinstance(value, str | list)
