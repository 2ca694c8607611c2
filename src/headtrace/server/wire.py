"""The bodies of requests. In others' formats unknown fields are ignored, and in our own they are refused."""

import json
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from headtrace.chat.conversation import Conversation, read_conversation, split_answer
from headtrace.chat.json_documents import ABOUT_KEYS, record_document
from headtrace.errors import InputError
from headtrace.logs.names import bare, rank_of
from headtrace.request import Request, TopK
from headtrace.results import Result
from headtrace.server.refusals import Refusal
from headtrace.text.documents import Document, as_documents, check_text, page_offsets_in

CALLER_FIELDS = ("user", "cache_salt", "safety_identifier", "prompt_cache_key")  # they keep caches apart
_MOST_DOCUMENTS = 1000
_PASSED_ON = {"trust", "strength", "focus", "require_context", "verify", "check", "temperature", "top_p"}
_PASSED_ON |= {"frequency_penalty", "presence_penalty", "flag_below", "repair"}
# Each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    # The model answers from documents and calls no tool, so tools may be offered but not demanded.
    "tool_choice": ("auto", "none"),
    "function_call": ("auto", "none"),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
}


def refuse_unsupported(fields: dict[str, Any], idle_values: dict[str, tuple[object, ...]]) -> None:
    """Raise for a field that has none of its values that ask for nothing."""
    for name, idle in idle_values.items():
        if fields.get(name) not in (None, *idle):
            raise InputError(f"{name} is not supported, unless it is {json.dumps(idle[0])}. Leave it out.")


def _documents(value: Any) -> tuple[Document, ...]:
    """Strings, `{title, text}` as for vLLM, `{id, data}` as for Cohere, or any other record."""

    def flat(item: Any) -> Any:
        # An object that only names a document, as by its path, is left to be refused.
        if not isinstance(item, dict) or "text" in item or item.keys() <= ABOUT_KEYS:
            return item
        if "data" not in item:
            return record_document(item)
        data = item["data"] if isinstance(item["data"], dict) else {"text": item["data"]}
        rest = [f"{key}: {text}" for key, text in data.items() if key not in ("title", "url")]
        text = data.get("text", data.get("snippet", "\n".join(rest)))
        about = {"title": data.get("title"), "url": data.get("url")}
        return about | {"id": item.get("id"), "text": text, "pages": item.get("pages", page_offsets_in(data))}

    if isinstance(value, list) and len(value) > _MOST_DOCUMENTS:
        raise InputError(f"There are {len(value)} documents, and the limit is {_MOST_DOCUMENTS}. Send fewer.")
    return as_documents(list(map(flat, value)) if isinstance(value, list) else value)


Documents = Annotated[Any, BeforeValidator(_documents)]
Threshold = Annotated[float, Field(strict=True, ge=0, le=1)]
Messages = Annotated[list[dict[str, Any]], Field(min_length=1, max_length=1000)]


class _Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key: value for key, value in fields.items() if value is not None}


class StreamOptions(_Body):
    """With `include_usage`, a stream ends with a chunk of token counts."""

    include_usage: bool = False


class ChatRequest(_Body):
    """`model` is accepted and ignored: a server has one."""

    messages: Messages
    documents: Documents = None
    trust: Literal["context", "memory"] | None = None
    strength: float = 1.0
    focus: StrictBool | list[Any] = False
    require_context: bool = False
    flag_below: Threshold | None = None
    repair: bool = False
    top_k: Any = None
    verify: bool = False
    check: bool = True
    citation_markers: bool | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    seed: int | None = None
    n: int = Field(1, ge=1, le=8)
    stop: list[Annotated[str, Field(min_length=1, max_length=200)]] = Field([], max_length=16)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @cached_property
    def conversation(self) -> Conversation:
        """The question and the documents, wherever the client has put them."""
        return read_conversation(self.messages, self.documents)

    def request(self, choice: int = 0) -> Request:
        """What is asked for one of the `n` choices."""
        options = self.model_dump(include=_PASSED_ON) | self.conversation.fields
        # Elsewhere top_k is a sampling setting, off at 0 or -1. Without documents it can only mean that.
        top_k = None if not self.conversation.documents or self.top_k in (0, -1) else self.top_k
        seed = None if self.seed is None else self.seed + choice
        logprobs = self.top_logprobs if self.logprobs or self.top_logprobs else None
        return Request.checked(**options, stop=tuple(self.stop), top_k=top_k, seed=seed, logprobs=logprobs)

    @field_validator("stop", mode="before")
    @classmethod
    def _listed(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            refuse_unsupported(fields, _UNSUPPORTED)
        return fields


class PageRequest(ChatRequest):
    """With an `answer`, the page checks that, and the model writes none."""

    answer: str = ""
    unsteered: str | None = None  # the answer that was given without the dial and focus
    top_k: Literal["auto"] = "auto"

    def request(self, choice: int = 0) -> Request:
        """The chat's request, with the answer if one is given."""
        asked = super().request(choice)
        if not self.answer.strip():
            return asked
        return replace(asked, answer=check_text(self.answer, "The answer"), trust=None, require_context=False)


class ViewRequest(_Body):
    """The page has the result of an upstream's answer, and wants its markup."""

    result: Result
    documents: Documents
    require_context: bool = False


class TraceRequest(_Body):
    """The body of `/v1/trace`: an answer that was written elsewhere, to be checked."""

    question: str | None = None
    documents: Documents = None
    answer: str | None = None
    messages: Messages | None = None
    top_k: TopK = None
    verify: bool = False
    check: bool = True
    flag_below: Threshold | None = None
    repair: bool = False

    @cached_property
    def conversation(self) -> Conversation:
        """What led to the answer. An image cannot back a claim, so it is passed over."""
        if self.messages is None:
            return Conversation(None, (), self.question or "", self.documents)
        messages, _ = split_answer(self.messages, lenient=True)
        read = read_conversation(messages, self.documents, lenient=True)
        return read if self.question is None else replace(read, question=self.question)

    def request(self) -> Request:
        """What is asked."""
        options = self.model_dump(include={"answer", "top_k", "verify", "check", "flag_below", "repair"})
        return Request.checked(**options, **self.conversation.fields)

    @model_validator(mode="before")
    @classmethod
    def _has_only_known_fields(cls, fields: Any) -> Any:
        """A misspelt setting would otherwise leave the caller with verdicts that it did not ask for."""
        known = list(cls.model_fields)
        for name in fields if isinstance(fields, dict) else ():
            if name not in (*known, *CALLER_FIELDS, "model"):
                meant = _meant_by(name, known)
                fix = (
                    f"Did you mean {meant}?" if meant else f"Leave it out. The fields are {', '.join(known)}."
                )
                raise Refusal(
                    400, f"{name[:80]!r} is no field of /v1/trace. {fix}", "unknown_parameter", name[:80]
                )
        return fields

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.answer is None and self.messages:
            _, self.answer = split_answer(self.messages, lenient=True)
        for name in ("answer",) if self.messages else ("documents", "answer"):
            if getattr(self, name) is None:
                raise ValueError(
                    f"{name} is missing. Send documents, answer and any question, or messages that end with "
                    "the assistant's answer"
                )
        return self


def _meant_by(name: str, known: list[str]) -> str | None:
    """By its spelling, or by what other tools call it."""
    if "threshold" in bare(name):
        return "flag_below"
    role = (rank_of(name) or (None,))[0]
    return role if role in known else next(iter(get_close_matches(name[:80].lower(), known, 1, 0.7)), None)


class RerankRequest(_Body):
    """The body of `/v1/rerank`, as Cohere's clients send it."""

    query: str
    documents: Any
    top_n: int | None = Field(None, ge=1)
    rank_fields: list[str] = []
    max_tokens_per_doc: int | None = Field(None, ge=1)
    return_documents: bool = True

    @cached_property
    def ranked(self) -> tuple[Document, ...]:
        """What is ranked of each document: with `rank_fields`, those fields of an object, in that order."""
        is_chosen = self.rank_fields and isinstance(self.documents, list)
        return _documents(list(map(self._chosen_fields, self.documents)) if is_chosen else self.documents)

    def _chosen_fields(self, item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        if not (names := [name for name in self.rank_fields if item.get(name) is not None]):
            raise InputError(f"A document has none of the rank_fields, only {list(item)}. Name one of those.")
        return "\n".join(str(item[name]) if names == ["text"] else f"{name}: {item[name]}" for name in names)
