"""Write and judge answers to one question, reading its documents once."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from headtrace.answering.verdicts import build_result
from headtrace.engine import Job, Prefix, Recording, Run
from headtrace.mapping.evidence import gather_evidence
from headtrace.mapping.profile import Profile
from headtrace.mapping.reader import Reader, Reading
from headtrace.mapping.recollection import Recollection, has_recalled, recollection
from headtrace.results import Result
from headtrace.text.documents import Document
from headtrace.text.exchange import Exchange
from headtrace.text.prompt import Prompt
from headtrace.text.prompt_format import asking_rows

_log = logging.getLogger("headtrace")
_RECALL_TOKENS = 32


@dataclass(frozen=True)
class Draft:
    """An answer with its verdicts, and what is needed to rewrite it."""

    result: Result
    reading: Reading
    answer: Prompt
    recording: Recording
    closed_book_logits: Tensor  # row i: for answer token i, with no documents
    next_token: int  # what the model would write after the answer


@dataclass
class Turn:
    reader: Reader
    profile: Profile
    question: str
    documents: tuple[Document, ...]
    max_new_tokens: int
    sampling: dict[str, Any] = field(default_factory=dict)  # for Model.generate

    @cached_property
    def prompt(self) -> Prompt:
        return self.reader.prompt_format.prompt(self.question, self.documents)

    @cached_property
    def closed_prompt(self) -> Prompt:
        return self.reader.prompt_format.prompt(self.question, ())

    def draft(self, will_rewrite: bool = False) -> Draft:
        """Generate, gathering the evidence on the way. Caches are kept only if the answer may change."""
        self.reader.model._check_budget(self.prompt, self.max_new_tokens)  # before any of it is read
        prefix = self._documents_read if will_rewrite else None
        run = self.reader.model.generate(
            self.prompt,
            self.max_new_tokens,
            record=self.reader.record(self.prompt),
            prefix=prefix,
            stop=self.reader.stop_rule(),
            **self.sampling,
        )
        return _judged([self], [run], self._closed_prompt_read if will_rewrite else None)[0]

    def rewritten(self, start: tuple[int, ...]) -> Draft | None:
        """The answer that begins with these tokens, or None if they are already more than is allowed."""
        model, left = self.reader.model, self.max_new_tokens - len(start)
        if left < 0:
            _log.warning("Steering needs more than %d new tokens. Raise the limit.", self.max_new_tokens)
            return None
        if left:
            stop = self.reader.stop_rule(start)
            start += model.generate(
                self.prompt.ids + start, left, prefix=self._documents_read, stop=stop, **self.sampling
            ).answer
        run = model.run(
            self.prompt, start, record=self.reader.record(self.prompt), prefix=self._documents_read
        )
        return _judged([self], [run], self._closed_prompt_read)[0]

    def recall(self, said: tuple[int, ...]) -> Recollection | None:
        """The phrase with which the model goes on from `said` when it has no documents."""
        model, prompt = self.reader.model, self.closed_prompt.ids + said
        budget = min(_RECALL_TOKENS, self.max_new_tokens - len(said))
        is_whole, has_moved_on = (
            partial(has_recalled, model.tokenizer, self.question, said),
            self.reader.stop_rule(said),
        )
        run = model.generate(
            prompt,
            budget,
            prefix=self._closed_prompt_read,
            # A stop rule rejects the newest token, so ask about the ones before it.
            stop=lambda tokens: is_whole(tokens[:-1]) or bool(has_moved_on and has_moved_on(tokens)),
        )
        return recollection(model.tokenizer, self.question, said, run, budget)

    def followed_by(self, draft: Draft, cut: int, start: int, text: str) -> tuple[int, ...]:
        """The draft's first `cut` tokens, the rest of it up to the character `start`, and then `text`."""
        answer, prompt_format = draft.answer, self.reader.prompt_format
        kept = answer.text[: min(start, answer.offsets[cut - 1][1])] if cut else ""
        more = answer.text[len(kept) : start] + text
        if not kept:
            return prompt_format.answer(self.prompt, more).ids
        so_far = replace(self.prompt, text=self.prompt.text + kept)
        return answer.ids[:cut] + so_far.continuation(prompt_format.tokenizer, more).ids

    @cached_property
    def _documents_read(self) -> Prefix | None:
        before = self.prompt.ids[: asking_rows(self.prompt).start]
        return self.reader.model.prefill(before) if before else None

    @cached_property
    def _closed_prompt_read(self) -> Prefix | None:
        before = self.closed_prompt.ids[:-1]
        return self.reader.model.prefill(before) if before else None


def draft_together(turns: Sequence[Turn]) -> list[Draft]:
    """Each turn's greedy draft, in one batch. They must share a reader and a budget."""
    reader = turns[0].reader
    jobs = [Job(turn.prompt, record=reader.record(turn.prompt)) for turn in turns]
    return _judged(turns, reader.model.generate_batch(jobs, turns[0].max_new_tokens, stop=reader.stop_rule()))


def _judged(turns: Sequence[Turn], runs: Sequence[Run], closed_prefix: Prefix | None = None) -> list[Draft]:
    reader, profile, model = turns[0].reader, turns[0].profile, turns[0].reader.model
    answers = [Prompt.from_ids(model.tokenizer, run.answer) for run in runs]
    exchanges = [
        Exchange(turn.question, turn.documents, one.text) for turn, one in zip(turns, answers, strict=True)
    ]
    closed_books, drafts = reader.closed_books(exchanges, answers, closed_prefix), []
    for at, (turn, exchange, answer, run) in enumerate(zip(turns, exchanges, answers, runs, strict=True)):
        assert run.recording is not None
        closed_book = closed_books.get(at, run)
        reading = Reading(exchange, gather_evidence(model, exchange, turn.prompt, answer, run, closed_book))
        result = build_result(model.name, reading, profile.judge, profile.summary.thresholds)
        drafts.append(
            Draft(result, reading, answer, run.recording, closed_book.logits, int(run.logits[-1].argmax()))
        )
    return drafts
