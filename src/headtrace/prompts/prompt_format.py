"""How a question and its documents become the text that the model reads."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from headtrace.errors import InputError, ModelError
from headtrace.prompts.prompt import Named, Prompt, decode_keeping
from headtrace.text.documents import Document, check_text
from headtrace.text.reasoning import MARKERS, Split, leaves_open, skipping_reasoning, split_reasoning

CHAT_SYSTEM = "You are a helpful assistant. Reply briefly to the user's message."
# With "Question:" here, small models answer even a greeting by reciting the documents.
CHAT_TEMPLATE = "{documents}\n\nReply to this message: {question}"
PLAIN_TEMPLATE = "{documents}\n\nQuestion: {question}\nAnswer:"
# A model with no chat template never ends its turn; these mark where it has moved on.
_PLAIN_ENDING = re.compile(r"\n(?:\n|Question|Answer)")
_IDLE_ROWS = 5
# Stand-ins go through the chat template, so users' text is never trimmed by it or searched for.
_SYSTEM_SLOT, _USER_SLOT = "\ue000system\ue001", "\ue000user\ue001"
_NO_QUESTION = "Summarize the documents."  # heads are read at the question, so a prompt needs one
_GREETING = "Hello."  # for templates in which the user must speak first

_Turns = list[tuple[str, str]]


def _history_slot(index: int) -> str:
    return f"\ue000turn {index}\ue001"


def _alternating(turns: _Turns) -> _Turns:
    """The same texts as Gemma, Mistral and Cohere demand them: the user's first, and then in turn."""
    runs = groupby(turns, key=lambda turn: turn[0])
    joined = [(role, "\n\n".join(text for _, text in run)) for role, run in runs]
    return joined if joined[0][0] == "user" else [("user", _GREETING), *joined]


def _with_system(turns: _Turns) -> list[_Turns]:
    """In its own role or, since templates such as Gemma 2's have none, within the first turn."""
    (role, text), *rest = turns
    return [[("system", _SYSTEM_SLOT), *turns], [(role, f"{_SYSTEM_SLOT}\n\n{text}"), *rest]]


def document_span(index: int) -> str:
    """The name of a document's text among a prompt's spans."""
    return f"document {index}"


def title_span(index: int) -> str:
    """The name of a document's title among a prompt's spans."""
    return f"title {index}"


def document_tokens(prompt: Prompt) -> list[range]:
    """The token positions of each document in the prompt, in order."""
    return [prompt.span(name) for name in prompt.spans if name.startswith("document ")]


def document_region(prompt: Prompt) -> range | None:
    """From the first document to the last, but never the prompt's first token, on which idle heads rest."""
    spans = document_tokens(prompt)
    return range(max(spans[0].start, 1), spans[-1].stop) if spans else None


def has_documents(prompt: Prompt) -> bool:
    """Whether the prompt holds any document."""
    return bool(document_tokens(prompt))


def asking_rows(prompt: Prompt) -> range:
    """The question's tokens or, if a template puts it before the documents, the tokens after those."""
    question, read, length = prompt.span("question"), _documents_end(prompt), len(prompt.ids)
    return question if read <= question.start + 1 else range(min(read, length - 1), length)


def idle_rows(prompt: Prompt) -> range:
    """The last few tokens between the documents and the question, which have seen no question yet."""
    asked, read = asking_rows(prompt).start, _documents_end(prompt)
    return range(min(max(read, asked - _IDLE_ROWS), asked) if read else asked, asked)


def _documents_end(prompt: Prompt) -> int:
    return max((tokens.stop for tokens in document_tokens(prompt)), default=0)


@dataclass(frozen=True)
class PromptFormat:
    """A tokenizer's chat template, if it has one, around a system prompt and a template for the turn."""

    tokenizer: Any
    system: str | None = None
    template: str | None = None
    history: tuple[tuple[str, str], ...] = ()  # earlier turns: "user" or "assistant", and the text
    # Each request has a format of its own, and asks several times for its prompts with documents and without.
    _latest: dict[object, Prompt] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.system is not None:
            check_text(self.system, "The system prompt")
        for name in ("{documents}", "{question}"):
            if (count := check_text(self.turn_template, "The template").count(name)) != 1:
                raise InputError(
                    f"The template has {name} {count} times. It needs {{documents}} and {{question}} once "
                    f"each, as in {CHAT_TEMPLATE!r}."
                )

    @property
    def is_chat(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @property
    def invites_reasoning(self) -> bool:
        """Whether the chat template ends where the model reasons, even when it is told not to."""
        return bool(skipping_reasoning(self._frame))

    @property
    def turn_template(self) -> str:
        if self.template is not None:
            return self.template
        return CHAT_TEMPLATE if self.is_chat else PLAIN_TEMPLATE

    def digest(self) -> str:
        """Identifies what a profile depends on. Calibration varies the system prompt, so that is left out."""
        sample = self.tokenizer("Who built it in 1987? 桥", add_special_tokens=False)["input_ids"]
        identity = json.dumps([self.tokenizer.chat_template, self.turn_template, sample], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def prompt(self, question: str, documents: Sequence[Document], may_reason: bool = False) -> Prompt:
        """The prompt, with the spans "question" and "document N" for each document that has text.

        A final answer follows it. With `may_reason`, it ends as the chat template has it.
        """
        if (key := (question, tuple(documents), may_reason)) not in (latest := self._latest):
            parts = self._around(self._turn(question, documents))
            ending = "" if may_reason else skipping_reasoning(self._frame)
            prompt = Prompt.build(self.tokenizer, *parts, ending, add_bos=not self.is_chat)
            vars(self)["_latest"] = latest = dict([*latest.items(), (key, prompt)][-2:])
        return latest[key]

    def split(self, generated: Sequence[int], is_growing: bool = False) -> Split:
        """The reasoning and the answer in the tokens that followed a prompt with `may_reason`."""
        text = decode_keeping(self.tokenizer, generated, MARKERS)
        return split_reasoning(text, is_open=leaves_open(self._frame), is_growing=is_growing)

    def answer(self, prompt: Prompt, text: str) -> Prompt:
        """An existing answer, in the tokens that the model would have written."""
        needs_space = not self.is_chat and not (prompt.text[-1:].isspace() or text[:1].isspace())
        return prompt.continuation(self.tokenizer, text, " " if needs_space else "")

    def own_turn(self, generated: str) -> str:
        """Generated text, up to where a model with no chat template moves on to something else."""
        ending = _PLAIN_ENDING.search(generated, len(generated) - len(generated.lstrip()))
        return generated[: ending.start()] if ending and not self.is_chat else generated

    def _turn(self, question: str, documents: Sequence[Document]) -> list[str | Named]:
        listed: list[str | Named] = []
        for index, document in enumerate(documents):
            if document.text.strip() or document.title:
                listed.append(("\n\n" if listed else "") + ("Document: " if self.is_chat else ""))
                if document.title:
                    listed += [Named(title_span(index), document.title), "\n"]
                listed.append(Named(document_span(index), document.text))
        template = self.turn_template if listed else re.sub(r"\{documents\}\s*", "", self.turn_template)
        asked: list[str | Named] = [Named("question", question if question.strip() else _NO_QUESTION)]
        fields = {"{documents}": listed, "{question}": asked}
        pieces = re.split(r"(\{documents\}|\{question\})", template)
        return [part for piece in pieces for part in fields.get(piece, [piece])]

    @property
    def _system_text(self) -> str:
        return CHAT_SYSTEM if self.system is None and self.is_chat else self.system or ""

    @cached_property
    def _frame(self) -> str:
        """The prompt with a slot for each text. Made once, so a request's prompts agree on a printed date."""
        if self.is_chat:
            return self._chat_frame(with_system=bool(self._system_text))
        labels = {"user": "Question: ", "assistant": "Answer: "}
        earlier = [labels[role] + _history_slot(at) for at, (role, _) in enumerate(self.history)]
        return "\n\n".join([*[_SYSTEM_SLOT] * bool(self._system_text), *earlier, _USER_SLOT])

    def _around(self, turn: list[str | Named]) -> list[str | Named]:
        system_part: list[str | Named] = [Named("system", self._system_text)]
        slots = {_SYSTEM_SLOT: system_part, _USER_SLOT: turn}
        slots |= {_history_slot(at): [Named(f"turn {at}", text)] for at, (_, text) in enumerate(self.history)}
        pieces = re.split("(\ue000[^\ue001]*\ue001)", self._frame)
        return [part for piece in pieces for part in slots.get(piece, [piece])]

    def _chat_frame(self, with_system: bool) -> str:
        said = [(role, _history_slot(at)) for at, (role, _) in enumerate(self.history)]
        said.append(("user", _USER_SLOT))
        attempts = [said, _alternating(said)]
        if with_system:
            attempts = [attempt for turns in attempts for attempt in _with_system(turns)]
        cause = "it drops or repeats a message"
        for turns in attempts:
            try:
                frame: str = self.tokenizer.apply_chat_template(
                    [{"role": role, "content": content} for role, content in turns],
                    tokenize=False,
                    add_generation_prompt=True,
                    enable_thinking=False,
                )
            except (TemplateError, ValueError) as error:
                cause = str(error)
                continue
            if all(frame.count(slot) == 1 for _, slot in said) and frame.count(_SYSTEM_SLOT) == with_system:
                return frame
        raise ModelError(f"Cannot use the tokenizer's chat template: {cause}. Set tokenizer.chat_template.")
