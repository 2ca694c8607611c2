"""Run a Hugging Face causal model with its heads observed or edited."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from transformers import DynamicCache

from headtrace.engine.anatomy import examine
from headtrace.engine.attachment import attached
from headtrace.engine.call import Call, calling
from headtrace.engine.cpu import fast_linear
from headtrace.engine.edits import STAGES, Edit, stages_of
from headtrace.engine.heads import Head, HeadsLike, as_heads
from headtrace.engine.hooks import hooks_on
from headtrace.engine.loading import load
from headtrace.engine.placement import working_device
from headtrace.engine.recording import Record, Recorder, Recording
from headtrace.engine.rows import resolve_rows
from headtrace.engine.sampling import token_chooser
from headtrace.errors import InputError, PromptTooLongError
from headtrace.text.prompt import Prompt

Tokens = Prompt | Sequence[int]
_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class Run:
    """One pass over a prompt and its answer.

    `logits` is [len(answer) + 1, vocabulary], in float32 on the CPU: row i predicts `answer[i]`, and the
    last row predicts what follows. A generated answer leaves out the token that ended the turn.
    """

    answer: tuple[int, ...]
    logits: Tensor
    recording: Recording | None

    def log_probs(self) -> Tensor:
        """[len(answer)]: the log-probability of each answer token."""
        logits = self.logits[:-1]
        chosen = logits.gather(1, torch.tensor(self.answer, dtype=torch.long)[:, None])[:, 0]
        return chosen - logits.logsumexp(-1)


@dataclass(frozen=True, eq=False)
class Prefix:
    """The unedited keys and values of some first tokens, for any run of the same model to start from."""

    ids: tuple[int, ...]
    _cache: Any
    _module: Any


class Model:
    """A causal model whose heads can be read and edited. Between runs, `module` is left untouched."""

    def __init__(self, module: Any, tokenizer: Any = None) -> None:
        self.module = module
        self.tokenizer = tokenizer
        self._anatomy = examine(module)
        self.name: str = getattr(module, "name_or_path", "") or type(module).__name__
        self.window = self._anatomy.window
        self.heads = tuple(
            Head(number, index)
            for number, layer in sorted(self._anatomy.layers.items())
            for index in range(layer.heads)
        )

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
    ) -> Self:
        """Load a hub name or a folder: on the best device, in float32 on a CPU and bfloat16 elsewhere."""
        return cls(*load(name, device, dtype))

    def run(
        self,
        prompt: Tokens,
        answer: Sequence[int] = (),
        *,
        edits: Sequence[Edit] = (),
        record: Record | None = None,
        prefix: Prefix | None = None,
    ) -> Run:
        """Read the prompt and a given answer in one pass."""
        ids, answer = _ids(prompt), tuple(map(int, answer))
        self._check_fit(len(ids), len(answer))
        call = self._plan(len(ids), len(ids) + len(answer), edits, record)
        cache = self._resume(prefix, ids, call) if prefix else None
        with self._running(call):
            logits = self._feed((ids + answer)[call.positions.stop :], cache, call, keep=len(answer) + 1)
        return _finish(answer, logits, call)

    def generate(
        self,
        prompt: Tokens,
        max_new_tokens: int = 128,
        *,
        edits: Sequence[Edit] = (),
        record: Record | None = None,
        prefix: Prefix | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: Callable[[Sequence[int]], bool] | None = None,
    ) -> Run:
        """Decode until the turn ends, the budget is spent, or `stop(tokens so far)` rejects the newest."""
        ids = _ids(prompt)
        if isinstance(max_new_tokens, bool) or not isinstance(max_new_tokens, int) or max_new_tokens < 1:
            raise InputError(f"max_new_tokens is {max_new_tokens!r}. Give a whole number, 1 or more.")
        self._check_fit(len(ids), max_new_tokens)
        choose, end_tokens = token_chooser(temperature, top_p, seed), self.end_tokens
        call = self._plan(len(ids), len(ids) + max_new_tokens, edits, record)
        cache = self._resume(prefix, ids, call) if prefix else self._new_cache()
        answer: list[int] = []
        with self._running(call):
            logits = [self._feed(ids[call.positions.stop :], cache, call, keep=1)]
            while len(answer) < max_new_tokens:
                token = choose(logits[-1][0])
                if token in end_tokens or (stop and stop([*answer, token])):
                    break
                answer.append(token)
                # Even the last token is fed, so that the recording equals that of `run` on this answer.
                logits.append(self._feed([token], cache, call, keep=1))
        return _finish(tuple(answer), torch.cat(logits), call)

    def prefill(self, tokens: Tokens) -> Prefix:
        """Read some first tokens once, to pass as `prefix` to runs whose prompts start with them."""
        ids, call, cache = _ids(tokens), Call(), self._new_cache()
        self._check_fit(len(ids), 0)
        with self._running(call):
            self._feed(ids, cache, call, keep=1)
        return Prefix(ids, cache, self.module)

    @contextmanager
    def _running(self, call: Call | None) -> Iterator[None]:
        with attached(self.module, partial(hooks_on, self._anatomy)), calling(call), torch.inference_mode():
            yield

    def _feed(self, ids: Sequence[int], cache: Any, call: Call, keep: int) -> Tensor:
        """Feed the next tokens; return the logits of the last `keep`."""
        sliding = self._anatomy.sliding_window
        if sliding and len(ids) > max(sliding, _CHUNK):
            # Past a sliding window transformers builds a mask of rows x tokens, so keep the rows few.
            cache = self._new_cache() if cache is None else cache
            while len(ids) >= keep + _CHUNK:
                self._forward(ids[:_CHUNK], cache, call, keep=1)
                ids = ids[_CHUNK:]
        return self._forward(ids, cache, call, keep)

    def _forward(self, ids: Sequence[int], cache: Any, call: Call, keep: int) -> Tensor:
        embeddings = self.module.get_input_embeddings().weight
        if not 0 <= min(ids) <= max(ids) < len(embeddings):
            raise InputError(
                f"Token ids run from {min(ids)} to {max(ids)}, but {self.name} has {len(embeddings)} tokens. "
                "Use the model's own tokenizer."
            )
        call.positions = range(call.positions.stop, call.positions.stop + len(ids))
        arguments = {self._anatomy.cache_argument: cache, "use_cache": cache is not None}
        if self._anatomy.keeps_logits:
            arguments["logits_to_keep"] = keep
        device = working_device(self.module.get_input_embeddings())
        with fast_linear(len(ids), device):
            output = self.module(input_ids=torch.tensor([ids], device=device), **arguments)
        return output.logits[0, -keep:].to(torch.float32, copy=True)

    def _new_cache(self) -> Any:
        return DynamicCache(config=self.module.config)

    def _resume(self, prefix: Prefix, ids: tuple[int, ...], call: Call) -> Any:
        length = len(prefix.ids)
        if prefix._module is not self.module or length >= len(ids) or ids[:length] != prefix.ids:
            raise InputError("The prefix must come from this model, and the prompt must continue it.")
        starts = [placed.rows.start for edits in call.edits.values() for placed in edits]
        if min([length, *starts, call.recorder.rows.start if call.recorder else length]) < length:
            raise InputError(
                f"An edit or recording covers rows inside the prefix of {length} tokens, which is not run "
                "again. Give later rows, or leave the prefix out."
            )
        call.positions = range(length)
        with torch.inference_mode():
            return copy.deepcopy(prefix._cache)

    def _plan(self, prompt_length: int, length: int, edits: Sequence[Edit], record: Record | None) -> Call:
        call = Call()
        for edit in edits:
            name = type(edit).__name__
            if not stages_of(edit):
                raise InputError(f"{name} would do nothing. Override one of: {', '.join(STAGES)}.")
            self._known(edit.heads)
            edit.check(length)
            call.add(edit, resolve_rows(edit.rows, prompt_length, length, f"{name}'s rows"))
        if record is not None:
            heads = self.heads if record.heads is None else self._known(record.heads)
            rows = resolve_rows(record.rows, prompt_length, length, "Record's rows")
            call.recorder = Recorder(record, heads, rows)
        return call

    def _known(self, names: HeadsLike) -> tuple[Head, ...]:
        heads, layers = as_heads(names), self._anatomy.layers
        if not heads:
            raise InputError("No heads are named. Name at least one, as in L10H7.")
        for head in heads:
            if head.layer not in layers or not 0 <= head.index < layers[head.layer].heads:
                raise InputError(
                    f"{self.name} has no head {head}. Its heads run from {self.heads[0]} to "
                    f"{self.heads[-1]}; Model.heads lists them."
                )
        return heads

    def _check_fit(self, prompt: int, answer: int) -> None:
        if self.window is not None and prompt + answer > self.window:
            fix = "Give fewer or shorter documents" + (
                ", or a shorter answer" if prompt < self.window else ""
            )
            raise PromptTooLongError(
                f"The prompt has {prompt} tokens and the answer takes up to {answer}: {prompt + answer} in "
                f"all, but the window of {self.name} holds {self.window}. {fix}."
            )

    @property
    def end_tokens(self) -> set[int]:
        """The checkpoint's end tokens, as transformers' `generate` uses them."""
        for holder in (getattr(self.module, "generation_config", None), self.tokenizer):
            if (ends := getattr(holder, "eos_token_id", None)) is not None:
                return {ends} if isinstance(ends, int) else set(ends)
        return set()


def _ids(tokens: Tokens) -> tuple[int, ...]:
    if isinstance(tokens, str):
        raise InputError("The engine takes tokens, not a string. Use Prompt.build(tokenizer, text).")
    ids = tokens.ids if isinstance(tokens, Prompt) else tuple(map(int, tokens))
    if not ids:
        raise InputError("The prompt is empty. Give at least one token.")
    return ids


def _finish(answer: tuple[int, ...], logits: Tensor, call: Call) -> Run:
    return Run(answer, logits.cpu(), call.recorder.finish(call.positions.stop) if call.recorder else None)
