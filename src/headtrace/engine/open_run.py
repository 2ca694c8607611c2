"""One sequence that stays open, so that its answer can grow with no token read twice."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from headtrace.decoding import check_fit
from headtrace.engine.jobs import Job, Prefix, Run, token_ids
from headtrace.engine.longrope import feeder_for
from headtrace.engine.placement import to_device
from headtrace.engine.planning import ModelParts, known_heads, plan, result_device
from headtrace.engine.rows import overlap
from headtrace.errors import InputError
from headtrace.heads import HeadsLike
from headtrace.jobs.scheduler import member_count
from headtrace.prompts.guessing import CopyGuesser, ReadAhead

_MOST_GUESSING = 2  # requests; in a larger batch, wrong guesses cost more than right ones save


class OpenRun:
    """Extend the answer with `read` or `decode`, and `take` what has been found since the last time."""

    def __init__(self, model: ModelParts, job: Job, longest: int, prefix: Prefix | None = None) -> None:
        """Read the job's prompt and answer. The answer may grow to `longest` tokens."""
        self._model, self._prompt, self._longest = model, token_ids(job.prompt), longest
        self._call = plan(model, job, longest)
        length = len(self._prompt) + longest
        self._feeder = feeder_for(model.module, model.anatomy, [self._call], length, cached=True)
        self._feeder.resume(prefix, [self._prompt])
        # Edits act on each step's own attention, and a sliding layer drops the keys that it would need.
        wants_keys = job.record and job.record.keys
        self._call.defers = self._feeder.can_rewind and not (job.listed_edits or wants_keys)
        rows = self._call.recorder.rows if self._call.recorder else range(0)
        self._steps_are_recorded = rows.start <= len(self._prompt) and rows.stop >= length
        self._device = result_device(model, job)
        self.answer = list(map(int, job.answer))
        self._taken = 0  # tokens of the answer
        with self._feeder.running():
            sequence = (*self._prompt, *self.answer)
            self._logits = list(self._feeder.start([sequence], keep=len(self.answer) + 1)[0])

    @property
    def is_cut_short(self) -> bool:
        """Whether the answer is as long as it may be, and the model would have gone on."""
        is_full = len(self.answer) == self._longest
        return is_full and int(self._logits[-1].argmax()) not in self._model.end_tokens

    def read(self, tokens: Sequence[int]) -> None:
        """Add these tokens to the answer."""
        if tokens:
            check_fit(self._model, len(self._prompt), len(self.answer) + len(tokens))
            self._logits += self._fed(tokens)
            self.answer += tokens

    def decode(
        self,
        choose: Callable[[Tensor], int],
        stop: Callable[[Sequence[int]], bool] | None = None,
        guess_from: HeadsLike | None = None,
        may_round: bool = False,
    ) -> Iterator[int]:
        """Add and yield chosen tokens, until the turn ends or `stop(answer with the newest)` rejects one.

        Guesses are read ahead only where that changes no token, unless `may_round`.
        """
        feeder, end_tokens = self._feeder, self._model.end_tokens
        guess = None if guess_from is None else self._guesser(guess_from, may_round)
        if self._steps_are_recorded and feeder.use_static_cache(len(self._prompt) + self._longest):
            guess = None  # a graph has one shape
        ahead = ReadAhead[Tensor](partial(self._fed, as_steps=feeder.can_rewind), feeder.rewind)
        for logits in ahead.decode(
            self.answer,
            self._longest,
            choose=lambda: choose(self._logits[-1]),
            rejects=lambda answer: answer[-1] in end_tokens or bool(stop and stop(answer)),
            guess=lambda answer: guess(answer) if guess and member_count() <= _MOST_GUESSING else (),
        ):
            self._logits.append(logits)
            yield self.answer[-1]

    def take(self) -> Run:
        """The run over the tokens that no earlier take had. Its first row is the last of the take before."""
        self._feeder.flush()
        recorder, new = self._call.recorder, tuple(self.answer[self._taken :])
        logits, self._logits, self._taken = torch.stack(self._logits), self._logits[-1:], len(self.answer)
        recording = recorder.take(len(self._prompt) + len(self.answer)) if recorder else None
        return Run(new, logits.to(self._device), recording)

    def _fed(self, tokens: Sequence[int], as_steps: bool = False) -> Tensor:
        with self._feeder.running():
            return self._feeder.extend(tokens, as_steps)

    def _guesser(self, names: HeadsLike, may_round: bool) -> CopyGuesser | None:
        heads, recorder = known_heads(self._model, names), self._call.recorder
        rows = range(len(self._prompt) - 1, len(self._prompt) + self._longest)
        has_heads = recorder and recorder.record.patterns and set(heads) <= set(recorder.heads)
        if not (recorder and has_heads and overlap(recorder.rows, rows) == rows):
            raise InputError("guess_from needs its heads' patterns on every answer row. Add Record(heads).")
        # At lower precision, reading several tokens at once would round otherwise and change some.
        # Our own 8-bit products do not.
        anatomy = self._model.anatomy
        is_exact = anatomy.is_int8 or (self._model.module.dtype.itemsize >= 4 and not anatomy.is_quantised)
        can_guess = (is_exact or may_round) and self._feeder.can_rewind

        def attention_on(places: list[int]) -> list[float]:
            newest = recorder.newest_attention(heads)
            return newest[to_device(places, newest.device)].tolist()

        return CopyGuesser(self._prompt, attention_on) if can_guess else None
