"""Read a chat's messages, as OpenAI's API takes them, into a question, documents and earlier turns."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from headtrace.chat.joined_documents import marked_documents
from headtrace.chat.rag_prompts import PromptParts, split_prompt
from headtrace.errors import InputError
from headtrace.text.documents import Document, check_text, well_formed
from headtrace.text.reasoning import final_answer

Message = Mapping[str, Any]
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_ROLES |= {"tool": "tool", "function": "tool"}
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_ONLY_ASKS = re.compile(r"[^.!\n。]*+(?<=[?？])")


@dataclass(frozen=True)
class Conversation:
    """A chat's messages, sorted into the fields of a `Request`."""

    system: str | None
    history: tuple[tuple[str, str], ...]
    question: str
    documents: tuple[Document, ...]
    found: tuple[Document, ...] = ()  # the last of the documents: those that were inside the messages
    numbered: int = 0  # how many of the first documents have the ids by which a front end shows them

    @property
    def fields(self) -> dict[str, Any]:
        """The arguments for `Request.checked`."""
        return {
            name: getattr(self, name) for name in ("system", "history", "question", "documents", "numbered")
        }


class _Turn(NamedTuple):
    role: str
    texts: list[str]
    name: str  # the id of a document that is the whole message

    @property
    def text(self) -> str:
        return "\n".join(self.texts)


def read_conversation(
    messages: Sequence[Message], documents: Sequence[Document] | None = None, *, lenient: bool = False
) -> Conversation:
    """The question is in the user's last message. What the assistant said is never a document.

    Args:
        documents: Those that came beside the messages. Only tools' results are then added to them.
        lenient: Skip what cannot be read, such as an image, and whatever the assistant has begun to say.
            The question may then be empty.
    """
    turns = [turn for at, message in enumerate(messages) if (turn := _turn(message, at, lenient))]
    if lenient and all(turn.role != "user" for turn in turns):
        turns.append(_Turn("user", [], ""))
    asking = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=None)
    spoken = [turn.role for turn in turns if turn.role != "system"]
    if asking is None or (spoken[-1] == "assistant" and not lenient):
        raise InputError("The last of the messages must be the user's, or a tool's result after the user's.")
    parts = [_parts(turn, may_search=documents is None) for turn in turns]
    if any(part.is_marked for part in parts):
        # Beside a context that is plainly marked, a guess at further ones would only take in instructions.
        parts = [
            part if part.is_marked or at == asking else _parts(turn, may_search=False)
            for at, (turn, part) in enumerate(zip(turns, parts, strict=True))
        ]
    elif documents is None and not any(part.documents for part in parts):
        parts = [part if at == asking else _as_document(turns[at], part) for at, part in enumerate(parts)]
    # The last question's own documents come first, so that they keep the client's numbers.
    holding = [part for part in (parts[asking], *parts[:asking], *parts[asking + 1 :]) if part.documents]
    found, seen = list(documents or ()), {document.text for document in documents or ()}
    for part in holding:
        found += [document for document in part.documents if document.text not in seen]
        seen.update(document.text for document in part.documents)
    said = list(zip((turn.role for turn in turns), parts, strict=True))
    instructions = [
        *(part.instructions for role, part in said if role == "system"),
        parts[asking].instructions,
    ]
    return Conversation(
        system="\n\n".join(filter(None, instructions)) or None,
        history=tuple((role, part.question) for role, part in said[:asking] if part.question),
        question=parts[asking].question,
        documents=tuple(found),
        found=tuple(found[len(documents or ()) :]),
        numbered=len(holding[0].documents) if holding and holding[0].is_numbered else 0,
    )


def split_answer(
    messages: Sequence[Message], *, lenient: bool = False
) -> tuple[Sequence[Message], str | None]:
    """The messages before a closing one of the assistant's, and its text. Without one, all and None."""
    last = _turn(messages[-1], len(messages) - 1, lenient) if messages else None
    return (messages[:-1], last.text) if last and last.role == "assistant" else (messages, None)


def _turn(message: Message, at: int, lenient: bool) -> _Turn | None:
    name = f"messages[{at}]"
    role = message.get("role") if isinstance(message, Mapping) else None
    if not isinstance(role, str) or role not in _ROLES:
        if lenient:
            return None
        raise InputError(
            f"{name} has the role {role!r}. Give an object with one of these: {', '.join(_ROLES)}."
        )
    content, texts = message.get("content"), []
    if _ROLES[role] == "tool" and isinstance(content, dict | list) and not _has_parts(content):
        content = json.dumps(content, ensure_ascii=False)
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        kind = part.get("type") if isinstance(part, dict) else type(part).__name__
        text = part.get(_TEXT_PARTS.get(str(kind))) if isinstance(part, dict) else part
        if isinstance(text, str):
            texts.append(well_formed(text) if lenient else check_text(text, name))
        elif not lenient:
            raise InputError(f"{name} has a part of type {kind!r}, which cannot be read. Send text only.")
    call = message.get("tool_call_id")
    return _Turn(_ROLES[role], texts, well_formed(call) if isinstance(call, str) else f"message {at}")


def _has_parts(content: Any) -> bool:
    """Whether a tool's content is a list of typed parts, and not its result as plain JSON."""
    kinds = [str(part.get("type")) if isinstance(part, dict) else "" for part in content]
    return isinstance(content, list) and any(kind in _TEXT_PARTS or "image" in kind for kind in kinds)


def _parts(turn: _Turn, may_search: bool) -> PromptParts:
    if turn.role == "tool":
        found = [
            document if document.id is not None else replace(document, id=turn.name)
            for text in filter(str.strip, turn.texts)
            for document in marked_documents(text) or [Document(text)]
        ]
        return PromptParts("", found, "", is_marked=True)
    if turn.role == "assistant":
        return PromptParts("", [], final_answer(turn.text).answer)
    if may_search:
        return split_prompt(turn.text, asks=turn.role == "user")
    return PromptParts("", [], turn.text) if turn.role == "user" else PromptParts(turn.text, [], "")


def _as_document(turn: _Turn, part: PromptParts) -> PromptParts:
    """Where a chat has no other documents, what the user and the system have stated serves."""
    text = turn.text.strip()
    if turn.role == "assistant" or not text or (turn.role == "user" and _ONLY_ASKS.fullmatch(text)):
        return part
    # A turn that ends with a question stays in the history too, since the next turn answers it.
    asked = part.question if text.endswith(("?", "？")) else ""
    return PromptParts("", [Document(turn.text, turn.name)], asked)
