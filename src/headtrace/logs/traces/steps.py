"""What the input and the output of a single span say."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headtrace.chat.conversation import Conversation, read_conversation
from headtrace.errors import InputError
from headtrace.logs.cells import structured
from headtrace.logs.documents import documents_in
from headtrace.logs.messages import chat_in, replies_in
from headtrace.logs.names import NAMES
from headtrace.logs.paths import first_of
from headtrace.logs.traces.spans import Span
from headtrace.text.documents import Document

_QUESTIONS = [name for tier in NAMES["question"] for name in tier]
_QUESTIONS += ["user_question", "user_query", "user_message", "message", "q", "text"]
_DOCUMENTS = [*NAMES["documents"][0], *NAMES["documents"][1], "source_documents", "nodes", "context"]
_NO_TEXT = re.compile(r"[!-~]{0,200}")  # nothing, or an id, a path or an address
_LONGEST_REMARK = 60  # characters
_OPENING = 40  # characters by which a document is known in a prompt, which may have cut it short


@dataclass(frozen=True)
class Retrieval:
    """A retriever's or a reranker's span."""

    span: Span

    @cached_property
    def query(self) -> str | None:
        """What it searched for."""
        return question_of(self.span.input)

    @cached_property
    def documents(self) -> tuple[Document, ...] | None:
        """What it found, or None if the log lacks their texts."""
        output = structured(self.span.output)
        if isinstance(output, dict):
            inner = first_of(output, *_DOCUMENTS, "output", "outputs", "results", "hits", "matches", "chunks")
            output = output if inner is None else inner
        with suppress(InputError):
            found = documents_in(output, may_be_joined=False)
            lacks_text = found and all(_NO_TEXT.fullmatch(document.text.strip()) for document in found)
            return None if output is None or lacks_text else found
        return None


@dataclass(frozen=True)
class Call:
    """A span with a prompt and a reply."""

    span: Span

    @cached_property
    def replies(self) -> list[str]:
        """The text of each choice."""
        return [] if self.span.error else replies_in(self.span.output)

    @cached_property
    def reply(self) -> str:
        """Its first text, which is empty if the call failed or only called tools."""
        return next(filter(None, self.replies), "")

    @cached_property
    def messages(self) -> Sequence[dict[str, Any]]:
        """The prompt, as a chat."""
        given = structured(self.span.input)
        if chat := chat_in(given):
            return chat
        text = first_of(given, "prompt", "prompts", *_QUESTIONS) if isinstance(given, dict) else given
        text = text[0] if isinstance(text, list) and len(text) == 1 else text
        request = {"messages": [("user", text)], "system": first_of(given, "system", "instructions")}
        return (chat_in(request) or []) if isinstance(text, str) else []

    @cached_property
    def conversation(self) -> Conversation | None:
        """The prompt, as the server would read it."""
        with suppress(InputError):
            # Beside messages, a "context" may be anything, such as Ollama's tokens.
            beside = first_of(self.span.input, *(["documents"] if chat_in(self.span.input) else _DOCUMENTS))
            documents = documents_in(beside) if isinstance(beside, list) else None
            return read_conversation(self.messages, documents, lenient=True)
        return None

    @property
    def question(self) -> str:
        """The question in the prompt."""
        return self.conversation.question.strip() if self.conversation else ""

    @property
    def has_documents(self) -> bool:
        """Whether the prompt sets documents apart. A whole message that stands in for them does not count."""
        said = [message["content"] for message in self.messages if message["role"] != "tool"]
        return any(
            found.text not in said for found in (self.conversation.documents if self.conversation else ())
        )

    @cached_property
    def prompt(self) -> str:
        """All that it was told, on one line."""
        return _squeezed(
            " ".join(str(part["content"]) for part in self.messages if part["role"] != "assistant")
        )

    def shows(self, documents: Sequence[Document]) -> bool:
        """Whether the prompt has any of these documents."""
        return _holds(self.prompt, documents)

    def asks_with(self, documents: Sequence[Document]) -> bool:
        """Whether the question could not be told apart from these documents."""
        return _holds(self.question, documents)

    def is_within(self, text: str) -> bool:
        """Whether the text has its reply, perhaps in an object as Python prints it."""
        return bool(self.reply) and _squeezed(self.reply) in _squeezed(text)

    def remarks_on(self, other: "Call") -> bool:
        """Whether it is shown the other's reply and gives a grade or a title."""
        is_later = (self.span.start or 0) >= (other.span.start or 0)
        is_brief = len(self.reply) < min(len(other.reply), _LONGEST_REMARK)
        is_verdict = self.reply.startswith("{") and not other.reply.startswith("{")
        return is_later and (is_brief or is_verdict) and _squeezed(other.reply) in self.prompt

    def tool_results(self, retrieved: Sequence[Document]) -> list[Document]:
        """What tools gave the model, other than the retrieved documents."""
        results = read_conversation(self.messages, (), lenient=True).found if self.conversation else ()
        return [result for result in results if not _holds(result.text, retrieved)]

    def setting(self, retrieved: Sequence[Document]) -> tuple[list[tuple[str, str]], str | None]:
        """The earlier turns and the instructions. They hold no document, or it would pass for memory."""
        read = self.conversation
        if read and retrieved and not self.has_documents:
            read = read_conversation(self.messages, retrieved, lenient=True)
        if read is None:
            return [], None
        history = [turn for turn in read.history if turn[0] == "assistant" or not _holds(turn[1], retrieved)]
        return history, None if _holds(read.system or "", retrieved) else read.system


def question_of(value: Any) -> str | None:
    """The question in what a chain, a retriever or a decorated function was given."""
    given = structured(value)
    if isinstance(given, dict) and not chat_in(given):
        arguments = given.get("args")
        only = arguments[0] if isinstance(arguments, list) and len(arguments) == 1 else None
        inner = first_of(given, *_QUESTIONS, *(f"kwargs.{name}" for name in _QUESTIONS)) or only
        return None if inner is None else question_of(inner)
    if chat := chat_in(given):
        with suppress(InputError):
            return read_conversation(chat, lenient=True).question.strip() or None
    return given.strip() or None if isinstance(given, str) else None


def documents_of(value: Any) -> tuple[Document, ...]:
    """The documents that a chain was given or returned."""
    fields = structured(value)
    with suppress(InputError):
        return documents_in(first_of(fields, *_DOCUMENTS), False) if isinstance(fields, dict) else ()
    return ()


def _holds(text: str, documents: Sequence[Document]) -> bool:
    squeezed = _squeezed(text)
    openings = (_squeezed(document.text[: 4 * _OPENING])[:_OPENING] for document in documents)
    return any(opening and opening in squeezed for opening in openings)


def _squeezed(text: str) -> str:
    return " ".join(text.replace("\\n", " ").split())  # a prompt may hold its documents as JSON
