"""A request to the proxy, parted into what goes upstream and what its answer is judged against."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from headtrace.answering.retrieval import ChosenPassages
from headtrace.errors import InputError
from headtrace.request import Request
from headtrace.server.refusals import Refusal, invalid
from headtrace.server.responses import as_chat
from headtrace.server.text_completions import as_chats
from headtrace.server.wire import Documents
from headtrace.text.conversation import Conversation, read_conversation

Route = Literal["chat/completions", "completions", "responses"]
_PROMPTS = {"chat/completions": "messages", "completions": "prompt", "responses": "input"}
# What needs the generator's heads, each with the values that ask for nothing.
_STEERING: dict[str, tuple[object, ...]] = {"trust": (), "strength": (1,), "focus": (False, [])}


class OwnFields(BaseModel):
    """Those of a request that are meant for headtrace."""

    documents: Documents = None
    require_context: bool = False
    verify: bool = False
    check: bool = True
    citation_markers: bool | None = None


@dataclass(frozen=True)
class Forwarded:
    """`fields` are the client's, less our own. The upstream alone says whether they are valid."""

    route: Route
    fields: dict[str, Any]
    own: OwnFields
    top_k: Any = None  # only where it is ours

    @classmethod
    def parsed(cls, route: Route, content: bytes) -> "Forwarded":
        """Raise a 400 for what is not an object, a bad field of ours, or a control that steers heads."""
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise Refusal(400, "The body is not a JSON object. Send one, in UTF-8.", "invalid_value")
        steering = [name for name, idle in _STEERING.items() if fields.pop(name, None) not in (None, *idle)]
        if steering:
            message = (
                f"An upstream server writes the answers here, so {' and '.join(steering)} cannot act on the "
                "generator's attention heads. Leave that out."
            )
            raise Refusal(400, message, "unsupported_parameter", steering[0])
        given = {name: fields.pop(name, None) for name in OwnFields.model_fields}
        try:
            own = OwnFields.model_validate(
                {name: value for name, value in given.items() if value is not None}
            )
        except ValidationError as error:
            raise invalid(error) from None
        # Elsewhere top_k is a sampling setting, off at 0 or -1. Clients that mean that send no documents.
        is_ours = bool(own.documents) and fields.get("top_k") not in (None, 0, -1)
        return cls(route, fields, own, fields.pop("top_k") if is_ours else None)

    @property
    def is_structured(self) -> bool:
        """Whether the answer must parse, as JSON must, so that no marker may be put into it."""
        text = self.fields.get("text")
        wanted = text.get("format") if isinstance(text, dict) else self.fields.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type", "text") != "text"

    @cached_property
    def conversation(self) -> Conversation:
        """The question and the documents. An image cannot back a claim, so it is passed over."""
        messages = self.fields.get("messages")
        if self.route == "responses":
            messages = as_chat({name: self.fields.get(name) for name in ("input", "instructions")})[
                "messages"
            ]
        elif self.route == "completions":
            chat, *others = as_chats({"prompt": self.fields.get("prompt")})
            if others or self.fields.get("echo"):
                raise InputError("Only the answer to one prompt can be judged. Send one, without echo.")
            messages = chat["messages"]
        if not isinstance(messages, list):
            raise InputError("messages must be a list.")
        return read_conversation(messages, self.own.documents, lenient=True)

    def request(self) -> Request:
        """What the answer is judged against."""
        options = {"top_k": self.top_k, "verify": self.own.verify, "check": self.own.check}
        return Request.checked(**self.conversation.fields, **options)

    def body(self) -> bytes:
        """For the upstream. With `top_k`, this searches the documents, which takes a while."""
        fields, name = dict(self.fields), _PROMPTS[self.route]
        if isinstance(turns := fields.get(name), list):
            # Clients send a reply back whole, as the next request's history.
            fields[name] = [_without_provenance(turn) for turn in turns]
        if listed := self._listed():
            fields[name] = self._led_by(listed, fields.get(name))
        return json.dumps(fields).encode()

    def _listed(self) -> str:
        """In the local generator's words, since small models recite documents that are numbered."""
        documents = self.own.documents or ()
        if self.top_k is not None:
            documents = ChosenPassages.of(self.request()).request.documents
        texts = ["\n".join(filter(None, (document.title, document.text))) for document in documents]
        listed = "".join(f"Document: {text}\n\n" for text in texts if text.strip())
        return f"{listed}Reply to this message: " if listed and self.route != "completions" else listed

    def _led_by(self, listed: str, prompt: Any) -> Any:
        """The documents go before the user's last words, since most chat templates ignore the field."""
        if isinstance(prompt, str):
            return listed + prompt
        for at, turn in reversed(list(enumerate(prompt if isinstance(prompt, list) else ()))):
            content = turn.get("content") if isinstance(turn, dict) and turn.get("role") == "user" else None
            if isinstance(content, str | list):
                part = {"type": "input_text" if self.route == "responses" else "text", "text": listed}
                led = listed + content if isinstance(content, str) else [part, *content]
                return [*prompt[:at], turn | {"content": led}, *prompt[at + 1 :]]
        name = _PROMPTS[self.route]
        message = f"{name} has no text of the user's before which the documents could go. Add the question."
        raise Refusal(400, message, "invalid_value", name)


def _without_provenance(turn: Any) -> Any:
    return (
        {key: value for key, value in turn.items() if key != "provenance"} if isinstance(turn, dict) else turn
    )
