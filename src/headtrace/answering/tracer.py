"""The product's one class."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import torch

from headtrace.answering.dial import Trust, check_trust, steer
from headtrace.answering.grounding import rests_on_memory, withheld
from headtrace.answering.turn import Turn
from headtrace.answering.verdicts import build_result
from headtrace.defaults import DEFAULT_MODEL
from headtrace.engine import Model
from headtrace.engine.loading import load
from headtrace.errors import InputError
from headtrace.mapping.profile_store import dial_of, find_profile
from headtrace.mapping.reader import Reader
from headtrace.results import Result
from headtrace.text.documents import DocumentLike, as_documents, check_text
from headtrace.text.exchange import Exchange
from headtrace.text.prompt_format import PromptFormat

_log = logging.getLogger("headtrace")


class Tracer:
    """Answers from documents, and tells where each part of an answer came from.

    One tracer can serve several threads. The model is left as it was between calls.

    Args:
        model: A transformers causal language model.
        tokenizer: Its tokenizer.
        system: The system prompt. None gives the default, and "" leaves it to the chat template.
        template: The user's turn, with `{documents}` and `{question}`. Each template needs its own profile.
        profile: A profile's folder. By default it is found from the weights and the prompt format.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        system: str | None = None,
        template: str | None = None,
        profile: str | os.PathLike[str] | None = None,
    ) -> None:
        self._format = PromptFormat(tokenizer, system, template)
        self.model = Model(model, tokenizer)
        self._profile = find_profile(self.model, self._format, None if profile is None else Path(profile))
        self._reader = Reader(self.model, self._format, self._profile.heads)

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        system: str | None = None,
        template: str | None = None,
        profile: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Load a hub name or a folder: on the best device, in float32 on a CPU and bfloat16 elsewhere."""
        return cls(*load(model, device, dtype), system=system, template=template, profile=profile)

    def ask(
        self,
        question: str,
        documents: Iterable[DocumentLike],
        max_new_tokens: int = 128,
        trust: Trust | None = None,
        focus: bool = False,
        *,
        strength: float = 1.0,
        require_context: bool = False,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Result:
        """Generate an answer, greedily unless `temperature` is above 0, and trace it on the way.

        Args:
            trust: Which side wins where they disagree. "context" replaces a remembered span with the
                documents' answer; "memory" replaces a read one where the model is sure of another. If the
                answer changes, `result.draft` is the unsteered one.
            strength: 0 is off, 1 is the calibrated setting, and more replaces on weaker evidence.
            require_context: If the answer rests on memory, say that the documents do not answer the question.
                `result.abstained` is then true, and `result.draft` is the withheld answer.
            focus: Reserved, and must stay False.
        """
        if focus is not False:
            raise InputError("This release cannot focus on some documents. Leave out focus.")
        check_trust(trust, strength)
        dial = dial_of(self._profile, self.model, self._format) if trust else None
        sampling = {"temperature": temperature, "top_p": top_p, "seed": seed}
        turn = Turn(
            self._reader, self._profile, _checked(question), as_documents(documents), max_new_tokens, sampling
        )
        first = turn.draft(will_rewrite=bool(trust and strength))
        last = steer(turn, first, dial, trust, strength) if trust and dial else first
        if len(last.answer.ids) == max_new_tokens and last.next_token not in self.model.end_tokens:
            _log.warning(
                "The answer stopped at the limit of %d new tokens. Raise it for more.", max_new_tokens
            )
        result = first.result if last is first else last.result.model_copy(update={"draft": first.result})
        return withheld(result) if require_context and rests_on_memory(result) else result

    def trace(self, question: str, documents: Iterable[DocumentLike], answer: str) -> Result:
        """Trace an answer that already exists. This model is the judge, whichever model wrote it."""
        exchange = Exchange(_checked(question), as_documents(documents), check_text(answer, "The answer"))
        (reading,) = self._reader.trace([exchange])
        return build_result(self.model.name, reading, self._profile.judge, self._profile.summary.thresholds)

    def render(self, question: str, documents: Iterable[DocumentLike]) -> str:
        """The exact text that the model reads."""
        return self._format.prompt(_checked(question), as_documents(documents)).text


def _checked(question: str) -> str:
    if not check_text(question, "The question").strip():
        raise InputError("The question is empty. Give the text that the model should reply to.")
    return question
