"""A transformers model with its prompt format, observed on whole answers, several at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from headtrace.backends.local.observing import observation_of, record_for
from headtrace.backends.seams import Written
from headtrace.engine import Head, Job, Model, Prefix, Prompt, Record, Run
from headtrace.engine.branches import run_branches
from headtrace.engine.heads import as_heads
from headtrace.engine.planning import check_fit
from headtrace.engine.prefixes import PrefixStore
from headtrace.judge.observation import Observation
from headtrace.judge.profile import Profile
from headtrace.text.documents import Document
from headtrace.text.prompt import decode
from headtrace.text.prompt_format import PromptFormat, has_documents, idle_rows
from headtrace.text.sample import Sample

# Tokens. Keeping a prefix costs one more pass, which few documents win back, but a system prompt does.
_WORTH_KEEPING, _SYSTEM_WORTH_KEEPING = 128, 16
_COPYING_HEADS = 4


@dataclass(frozen=True)
class LocalBackend:
    """An observation takes one pass with the documents, on `heads`, and one short pass without them."""

    model: Model
    prompt_format: PromptFormat
    heads: tuple[Head, ...]
    probed_layers: tuple[int, ...] = ()  # whose states a claim probe reads
    copying_heads: tuple[Head, ...] = ()  # from which quotations are guessed
    prefixes: PrefixStore | None = None

    @classmethod
    def for_profile(
        cls, model: Model, prompt_format: PromptFormat, profile: Profile, prefixes: PrefixStore | None = None
    ) -> Self:
        """The backend that observes what this profile reads."""
        observed, claims = profile.summary.observed_heads, profile.summary.claims
        copying = [head for head in profile.summary.retrieval_heads if head in observed] or observed
        layers, guessing = tuple(claims.layers) if claims else (), as_heads(copying[:_COPYING_HEADS])
        return cls(model, prompt_format, as_heads(observed), layers, guessing, prefixes)

    def in_chat(self, system: str | None, history: tuple[tuple[str, str], ...] = ()) -> Self:
        """The same, after these earlier turns and with this system prompt, unless that is None."""
        system = self.prompt_format.system if system is None else system
        return replace(self, prompt_format=replace(self.prompt_format, system=system, history=history))

    def observe(
        self, samples: Sequence[Sample], prefix: Prefix | None = None, closed_book: bool = True
    ) -> Iterator[Observation]:
        """Read given answers. What their prompts have in common is read once, or is `prefix`.

        The claim check alone needs no `closed_book` pass.
        """
        prompts = [self.prompt_format.prompt(sample.question, sample.documents) for sample in samples]
        answers = list(map(self.prompt_format.answer, prompts, (sample.answer for sample in samples)))
        jobs = []
        for prompt, answer in zip(prompts, answers, strict=True):
            check_fit(self.model, len(prompt.ids), len(answer.ids))  # before any of it is read
            jobs.append(Job(prompt, answer.ids, record=self.record(prompt)))
        runs = run_branches(self.model, jobs, prefix or self._shared_prefix(prompts))
        return self._observed(samples if closed_book else (), prompts, answers, runs)

    def apart(self, tokens: Sequence[int], is_unfinished: bool) -> Written | None:
        """Generated tokens as reasoning and answer, or None if they are an answer to the plain prompt."""
        split = self.prompt_format.split(tokens, is_growing=is_unfinished)
        if split.start or self.prompt_format.invites_reasoning:
            return Written(split.answer, is_unfinished, split.reasoning, len(tokens))
        return None

    def fits(self, question: str, documents: Sequence[Document], answer: str) -> bool:
        """Whether the model's window holds all of these."""
        prompt = self.prompt_format.prompt(question, documents)
        length = len(prompt.ids) + len(self.prompt_format.answer(prompt, answer).ids)
        return self.model.window is None or length <= self.model.window

    def kept(self, prompt: Prompt) -> Prefix | None:
        """What comes before the question, if that is to be kept for later questions."""
        before = prompt.ids[: idle_rows(prompt).start]
        is_worth = len(before) >= (_WORTH_KEEPING if has_documents(prompt) else _SYSTEM_WORTH_KEEPING)
        return self.prefixes.get(before) if self.prefixes and is_worth else None

    def record(self, prompt: Prompt) -> Record:
        """What a run on this prompt must record to be observed."""
        return record_for(prompt, self.heads, self.probed_layers)

    def stop_rule(self, said: Sequence[int] = ()) -> Callable[[Sequence[int]], bool] | None:
        """For tokens that follow `said`. A chat model needs none, since it ends its own turn."""

        def has_moved_on(tokens: Sequence[int]) -> bool:
            text = decode(self.model.tokenizer, ids := [*said, *tokens])
            if self.prompt_format.own_turn(text) != text and (written := self.apart(ids, True)):
                text = written.text + text[len(text.rstrip()) :]  # reasoning has blank lines of its own
            return self.prompt_format.own_turn(text) != text

        return None if self.prompt_format.is_chat else has_moved_on

    def _observed(
        self, asked: Sequence[Sample], prompts: list[Prompt], answers: list[Prompt], runs: list[Run]
    ) -> Iterator[Observation]:
        closed = {
            at: self.prompt_format.prompt(row.question, ())
            for at, row in enumerate(asked)
            if has_documents(prompts[at]) and answers[at].ids
        }
        jobs = [Job(prompt, answers[at].ids) for at, prompt in closed.items()]
        closed_runs = run_branches(self.model, jobs, self._shared_prefix(list(closed.values())))
        closed_books = dict(zip(closed, closed_runs, strict=True))
        for at, (prompt, answer, run) in enumerate(zip(prompts, answers, runs, strict=True)):
            yield observation_of(self.model, prompt, answer, self.record(prompt), run, closed_books.get(at))

    def _shared_prefix(self, prompts: Sequence[Prompt]) -> Prefix | None:
        if len(prompts) < 2:
            return self.kept(prompts[0]) if prompts else None
        shared = os.path.commonprefix([prompt.ids[: idle_rows(prompt).start] for prompt in prompts])
        return self.model.prefill(shared) if shared else None
