"""Run the model on a question and its documents, and come back with evidence."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headtrace.engine import Head, Model, Prefix, Record, Run
from headtrace.mapping.evidence import Evidence, gather_evidence
from headtrace.text.documents import Document
from headtrace.text.exchange import Exchange
from headtrace.text.prompt import Prompt, decode
from headtrace.text.prompt_format import PromptFormat, asking_rows

_log = logging.getLogger("headtrace")


@dataclass(frozen=True)
class Reading:
    exchange: Exchange
    evidence: Evidence


@dataclass(frozen=True)
class Reader:
    """One pass with the documents, observing `heads`, and one short pass without them."""

    model: Model
    prompt_format: PromptFormat
    heads: tuple[Head, ...]

    def ask(
        self,
        question: str,
        documents: tuple[Document, ...],
        max_new_tokens: int,
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Reading:
        prompt = self.prompt_format.prompt(question, documents)
        run = self.model.generate(
            prompt,
            max_new_tokens,
            record=self._record(prompt),
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            stop=None if self.prompt_format.is_chat else self._has_moved_on,
        )
        if len(run.answer) == max_new_tokens and int(run.logits[-1].argmax()) not in self.model.end_tokens:
            _log.warning(
                "The answer stopped at the limit of %d new tokens. Raise it for more.", max_new_tokens
            )
        answer = Prompt.from_ids(self.model.tokenizer, run.answer)
        return self._reading(Exchange(question, documents, answer.text), prompt, answer, run, None)

    def trace(self, exchanges: Sequence[Exchange]) -> Iterator[Reading]:
        """Read existing answers. What their prompts have in common is read once."""
        prompts = [self.prompt_format.prompt(one.question, one.documents) for one in exchanges]
        prefix = self._shared_prefix(prompts)
        closed_prefix = self._shared_prefix(
            [self.prompt_format.prompt(one.question, ()) for one in exchanges]
        )
        for exchange, prompt in zip(exchanges, prompts, strict=True):
            answer = self.prompt_format.answer(prompt, exchange.answer)
            run = self.model.run(prompt, answer.ids, record=self._record(prompt), prefix=prefix)
            yield self._reading(exchange, prompt, answer, run, closed_prefix)

    def _reading(
        self, exchange: Exchange, prompt: Prompt, answer: Prompt, run: Run, closed_prefix: Prefix | None
    ) -> Reading:
        closed_book = run  # where nothing was read or nothing said, there is nothing to compare
        if exchange.sentences and exchange.phrases:
            closed_prompt = self.prompt_format.prompt(exchange.question, ())
            closed_book = self.model.run(closed_prompt, answer.ids, prefix=closed_prefix)
        return Reading(exchange, gather_evidence(self.model, exchange, prompt, answer, run, closed_book))

    def _record(self, prompt: Prompt) -> Record:
        return Record(self.heads, rows=slice(asking_rows(prompt).start, None), outputs=True)

    def _has_moved_on(self, tokens: Sequence[int]) -> bool:
        text = decode(self.model.tokenizer, tokens)
        return self.prompt_format.own_turn(text) != text

    def _shared_prefix(self, prompts: Sequence[Prompt]) -> Prefix | None:
        if len(prompts) < 2:
            return None
        shared = os.path.commonprefix([prompt.ids[: asking_rows(prompt).start] for prompt in prompts])
        return self.model.prefill(shared) if shared else None
