"""Run a Hugging Face causal model with its heads observed or edited."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor

from headtrace.decoding import check_context_length, check_fit
from headtrace.engine.caches import store_in_float16
from headtrace.engine.call import Call
from headtrace.engine.edits import Edit
from headtrace.engine.feeding import Feeder
from headtrace.engine.jobs import Job, Prefix, Run, Tokens, token_ids
from headtrace.engine.loading import DeviceMap, load
from headtrace.engine.longrope import feeder_for
from headtrace.engine.open_run import OpenRun
from headtrace.engine.planning import ModelParts, finished, plan, plan_reading
from headtrace.engine.quantising import Quantize
from headtrace.engine.recording import Record
from headtrace.engine.sampling import token_chooser
from headtrace.errors import InputError, ModelError
from headtrace.heads import HeadsLike


class Model(ModelParts):
    """A causal model whose heads can be read and edited. Between runs, `module` is left untouched."""

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        device_map: DeviceMap = None,
        quantize: Quantize = None,
        quantization_config: Quantize = None,
    ) -> Self:
        """Load a hub name or a folder: on the best device, in bfloat16 on a GPU that has it, or float32.

        `device_map` spreads the model over devices, as in transformers. `quantize` is "8bit", "4bit" or a
        quantization config of transformers, and `quantization_config` is another name for it.
        """
        if quantize is not None and quantization_config is not None:
            raise ModelError("quantize and quantization_config are the same option. Give only one.")
        return cls(*load(name, device, dtype, device_map, quantize or quantization_config))

    def run(
        self,
        prompt: Tokens,
        answer: Sequence[int] = (),
        *,
        edits: Edit | Sequence[Edit] = (),
        record: Record | None = None,
        prefix: Prefix | None = None,
    ) -> Run:
        """Read the prompt and a given answer in one pass."""
        return self.run_batch([Job(prompt, answer, edits=edits, record=record)], prefix=prefix)[0]

    def generate(
        self,
        prompt: Tokens,
        max_new_tokens: int = 128,
        *,
        edits: Edit | Sequence[Edit] = (),
        record: Record | None = None,
        prefix: Prefix | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: Callable[[Sequence[int]], bool] | None = None,
        answer: Sequence[int] = (),
        guess_from: HeadsLike | None = None,
    ) -> Run:
        """Decode until the turn ends, the budget is spent, or `stop(new tokens so far)` rejects the newest.

        The run's answer begins with `answer`. With `guess_from`, what follows the place that those heads
        copy from is read ahead, which saves passes on quotations. They must be recorded to the last row.
        """
        choose, said = token_chooser(temperature, top_p, seed), len(answer)
        check_context_length(self, len(token_ids(prompt)) + said, max_new_tokens)
        run = OpenRun(self, Job(prompt, answer, edits=edits, record=record), said + max_new_tokens, prefix)
        for _ in run.decode(choose, stop and (lambda tokens: stop(tokens[said:])), guess_from):
            pass
        return run.take()

    def prefill(self, *prompts: Tokens) -> Prefix:
        """Read some first tokens once, to pass as `prefix`. For a batch, give one for all or each job's."""
        sequences = tuple(map(token_ids, prompts))
        if not sequences:
            raise InputError("There is nothing to prefill. Give at least one prompt.")
        check_fit(self, max(map(len, sequences)), 0)
        feeder = Feeder(self.module, self.anatomy, [Call() for _ in sequences], cached=True)
        with feeder.running():
            feeder.start(sequences, keep=0)
            if self.anatomy.is_int8:  # its products have rounded far more than this does
                store_in_float16(feeder.cache)
        return Prefix(sequences, feeder.cache, self.module)

    def run_batch(self, jobs: Sequence[Job], *, prefix: Prefix | None = None) -> list[Run]:
        """`run` for several sequences at once. They are padded to the longest, so batch like with like."""
        if not jobs:
            return []
        prompts = [token_ids(job.prompt) for job in jobs]
        answers = [tuple(map(int, job.answer)) for job in jobs]
        calls = [plan_reading(self, job) for job in jobs]
        sequences = [prompt + said for prompt, said in zip(prompts, answers, strict=True)]
        feeder = feeder_for(self.module, self.anatomy, calls, max(map(len, sequences)), cached=False)
        feeder.resume(prefix, prompts)
        with feeder.running():
            logits = feeder.start(sequences, keep=max(map(len, answers)) + 1)
        kept = [own[-len(answer) - 1 :] for answer, own in zip(answers, logits, strict=True)]
        return list(map(partial(finished, self), jobs, answers, kept, calls))

    def generate_batch(
        self,
        jobs: Sequence[Job],
        max_new_tokens: int = 128,
        *,
        prefix: Prefix | None = None,
        stop: Callable[[Sequence[int]], bool] | None = None,
        choose: Callable[[Tensor, Sequence[int]], Sequence[int]] | None = None,
    ) -> list[Run]:
        """`generate` for several sequences at once, greedily unless `choose` is given.

        `choose(logits, running)` gets a row of logits for each job still running, and those jobs' indices.
        It returns their next tokens. Runs keep the model's own logits, whatever it does with them.
        """
        for job in jobs:
            check_context_length(self, len(token_ids(job.prompt)), max_new_tokens)
        if any(len(job.answer) for job in jobs):
            raise InputError("A job to generate from has an answer. Add it to the prompt, or use run_batch.")
        if not jobs:
            return []
        prompts, end_tokens = [token_ids(job.prompt) for job in jobs], self.end_tokens
        calls = [plan(self, job, max_new_tokens) for job in jobs]
        longest = max(map(len, prompts)) + max_new_tokens
        feeder = feeder_for(self.module, self.anatomy, calls, longest, cached=True)
        feeder.resume(prefix, prompts)
        answers: list[list[int]] = [[] for _ in jobs]
        seen: list[list[Tensor]] = [[] for _ in jobs]
        running = list(range(len(jobs)))
        with feeder.running():
            logits = feeder.start(prompts, keep=1)[:, 0]
            for step in range(max_new_tokens + 1):
                for at, row in zip(running, logits, strict=True):
                    seen[at].append(row)
                if step == max_new_tokens:
                    break
                tokens = choose(logits, running) if choose else logits.argmax(-1).tolist()
                going = [
                    slot
                    for slot, (at, token) in enumerate(zip(running, tokens, strict=True))
                    if token not in end_tokens and not (stop and stop([*answers[at], token]))
                ]
                if not going:
                    break
                for slot in going:
                    answers[running[slot]].append(tokens[slot])
                running = [running[slot] for slot in going]
                # Even the last token is fed, so that the recording equals that of `run` on this answer.
                logits = feeder.step(going, [tokens[slot] for slot in going])
        return list(map(partial(finished, self), jobs, map(tuple, answers), map(torch.stack, seen), calls))
