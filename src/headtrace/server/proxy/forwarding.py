"""A request to the proxy, parted into what goes upstream and what its answer is judged against."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from headtrace.answering.pipeline import Pipeline
from headtrace.answering.policy import Policy
from headtrace.answering.retrieval import ChosenPassages
from headtrace.chat.conversation import Conversation, read_conversation
from headtrace.errors import InputError
from headtrace.judge.judging import Judge
from headtrace.profiles.profile import Profile
from headtrace.request import Request
from headtrace.server.api.responses import is_hosted, items_of, messages_in, unseen_by
from headtrace.server.api.text_completions import as_messages
from headtrace.server.refusals import Refusal, invalid
from headtrace.server.wire import Documents
from headtrace.text.documents import well_formed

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
    repair: bool = False
    origins: bool | None = None  # only the plug-in for vLLM saves by leaving them out
    flag_below: float | None = Field(default=None, ge=0, le=1, strict=True)


@dataclass(frozen=True)
class Forwarded:
    """`fields` are the client's, less our own. The upstream alone says whether they are valid."""

    route: Route
    fields: dict[str, Any]
    own: OwnFields
    policy: Policy
    top_k: Any = None  # only where it is ours

    @classmethod
    def parsed(cls, route: Route, fields: dict[str, Any], policy: type[Policy]) -> Self:
        """Raise a 400 for a bad field of ours, or a control that steers heads."""
        steering = [name for name, idle in _STEERING.items() if fields.pop(name, None) not in (None, *idle)]
        if steering:
            message = (
                f"An upstream server writes the answers here, so {' and '.join(steering)} cannot act on the "
                "generator's attention heads. Leave that out."
            )
            raise Refusal(400, message, "unsupported_parameter", steering[0])
        given = {
            name: value for name in OwnFields.model_fields if (value := fields.pop(name, None)) is not None
        }
        try:
            own = OwnFields.model_validate_json(well_formed(json.dumps(given, ensure_ascii=False)))
        except ValidationError as error:
            raise invalid(error) from None
        # Elsewhere top_k is a sampling setting, off at 0 or -1. Clients that mean that send no documents.
        is_ours = bool(own.documents) and fields.get("top_k") not in (None, 0, -1)
        return cls(
            route,
            fields,
            own,
            policy(own.require_context, own.repair),
            fields.pop("top_k") if is_ours else None,
        )

    @property
    def is_structured(self) -> bool:
        """Whether the answer must parse, as JSON must, so that no citation marker may be put into it."""
        text = self.fields.get("text")
        wanted = text.get("format") if isinstance(text, dict) else self.fields.get("response_format")
        return isinstance(wanted, dict) and wanted.get("type", "text") != "text"

    @property
    def unseen(self) -> str | None:
        """What the upstream read and we cannot, if anything."""
        return unseen_by(self.fields) if self.route == "responses" else None

    def after(self, output: list[dict[str, Any]]) -> Self:
        """With the results of the tools that the upstream ran itself for this response."""
        if not (hosted := [item for item in output if is_hosted(item)]):
            return self
        return replace(self, fields=self.fields | {"input": items_of(self.fields) + hosted})

    def check_can_be_judged(self) -> None:
        """Raise `InputError` if no answer to this could get a verdict."""
        if self.fields.get("background"):
            raise InputError(
                "A response that is written in the background cannot be checked. Leave that out."
            )
        for prompt in range(len(self._prompts)):
            self.request(prompt * self._choices_each)

    def conversation(self, choice: int = 0) -> Conversation:
        """The question and the documents. An image cannot back a claim, so it is passed over."""
        return self._conversations[self._prompt_of(choice)]

    def request(self, choice: int = 0) -> Request:
        """What the answer is judged against."""
        conversation = self.conversation(choice)
        if self.unseen and not conversation.documents:
            raise InputError(
                f"Only the upstream can see {self.unseen}. Send the documents with each request."
            )
        check = self.own.check or self.policy.is_enforced
        options = {"answer": "", "top_k": self.top_k, "verify": self.own.verify, "check": check}
        return replace(Request.checked(**conversation.fields, **options), answer=None)

    def judge(
        self, pipeline: Pipeline, request: Request, generator: tuple[str, Profile] | None = None
    ) -> Judge:
        """With the request's threshold, unless the policy forbids one below that of the judging profile."""
        judging = replace(pipeline, profile=generator[1]) if generator else pipeline
        allowed = judging.enforced(replace(request, flag_below=self.own.flag_below), self.policy)
        return pipeline.judge_for(allowed, generator)

    def echo(self, choice: int) -> str:
        """The prompt as it went upstream, where the reply is to begin with it."""
        prompt = self._prompts[self._prompt_of(choice)]
        return self._listed(choice) + prompt if self.fields.get("echo") and isinstance(prompt, str) else ""

    @cached_property
    def _prompts(self) -> list[Any]:
        prompt = self.fields.get("prompt") if self.route == "completions" else None
        return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]

    @property
    def _choices_each(self) -> int:
        return count if isinstance(count := self.fields.get("n"), int) and count > 0 else 1

    def _prompt_of(self, choice: int) -> int:
        return min(max(choice, 0) // self._choices_each, len(self._prompts) - 1)

    @cached_property
    def _conversations(self) -> list[Conversation]:
        chats = [self.fields.get("messages")]
        if self.route == "responses":
            chats = [messages_in(self.fields)]
        elif self.route == "completions":
            if not all(isinstance(prompt, str) for prompt in self._prompts):
                raise InputError("Only the upstream can read its token ids. Send each prompt as a string.")
            chats = list(map(as_messages, self._prompts))
        if not all(isinstance(messages, list) for messages in chats):
            raise InputError("messages must be a list.")
        return [read_conversation(messages or [], self.own.documents, lenient=True) for messages in chats]

    def body(self) -> bytes:
        """For the upstream. With `top_k`, this searches the documents, which takes a while."""
        fields, name = dict(self.fields), _PROMPTS[self.route]
        if isinstance(turns := fields.get(name), list):
            # Clients send a reply back whole, as the next request's history.
            fields[name] = [_without_provenance(turn) for turn in turns]
        if self.own.documents and self.route == "completions":
            led = [
                self._led_by(self._listed(at * self._choices_each), own)
                for at, own in enumerate(self._prompts)
            ]
            fields[name] = led if isinstance(turns, list) else led[0]
        elif listed := self._listed():
            fields[name] = self._led_by(listed, fields.get(name))
        return json.dumps(fields).encode()

    def _listed(self, choice: int = 0) -> str:
        """In the local generator's words, since small models recite documents that are numbered."""
        documents = self.own.documents or ()
        if self.top_k is not None:
            documents = ChosenPassages.of(self.request(choice)).request.documents
        texts = ["\n".join(filter(None, (document.title, document.text))) for document in documents]
        listed = "".join(f"Document: {text}\n\n" for text in texts if text.strip())
        return f"{listed}Reply to this message: " if listed and self.route != "completions" else listed

    def _led_by(self, listed: str, prompt: Any) -> Any:
        """The documents go before the user's last words, since most chat templates ignore the field."""
        if isinstance(prompt, str):
            return listed + prompt
        if self.route == "completions" or not (isinstance(prompt, list) and prompt):
            name = _PROMPTS[self.route]
            message = f"{name} has no text before which the documents could go. Add the question, as text."
            raise Refusal(400, message, "invalid_value", name)
        for at, turn in reversed(list(enumerate(prompt))):
            content = turn.get("content") if isinstance(turn, dict) and turn.get("role") == "user" else None
            if isinstance(content, str | list):
                part = {"type": "input_text" if self.route == "responses" else "text", "text": listed}
                led = listed + content if isinstance(content, str) else [part, *content]
                return [*prompt[:at], turn | {"content": led}, *prompt[at + 1 :]]
        return [*prompt, {"role": "user", "content": listed.removesuffix("\n\nReply to this message: ")}]


def _without_provenance(turn: Any) -> Any:
    return (
        {key: value for key, value in turn.items() if key != "provenance"} if isinstance(turn, dict) else turn
    )
