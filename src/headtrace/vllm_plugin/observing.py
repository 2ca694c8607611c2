"""In vLLM's API server: put together the `Observation` of a finished request."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from safetensors.numpy import load

from headtrace.judge.observation import Observation
from headtrace.profiles.signature import SIGNATURE_ROWS, signature_from, signature_ids
from headtrace.prompts.prompt import Prompt
from headtrace.prompts.prompt_format import PromptFormat, document_tokens, idle_rows
from headtrace.vllm_plugin.holds import Finished
from headtrace.vllm_plugin.locating import located_answer, located_prompt
from headtrace.vllm_plugin.mixing import claim_mixes
from headtrace.vllm_plugin.reading import Wanted
from headtrace.vllm_plugin.wire import Answered, ServedModel, UnobservedError

_POLL_SECONDS = 0.01
_MOST_VALUES = 2**28  # of one answer's attention: 512 MiB to send, and twice that in the proxy
Arrays = dict[str, np.ndarray]


class Engine(Protocol):
    """What is needed of vLLM."""

    async def call(self, method: str, key: str, *arguments: Any) -> Any:
        """`Keeper.call`, on the worker."""

    async def run(self, ids: Sequence[int], key: str, cache_salt: str | None) -> None:
        """Have the model read these tokens, as an observed request."""


@dataclass(frozen=True)
class Observer:
    """It asks for no pass with the documents. Origins need a short one without them."""

    engine: Engine
    tokenizer: Any
    model: ServedModel
    origins: bool = True  # for requests that do not say

    async def observe(self, key: str, answered: Answered) -> Observation:
        """This uses the request up, whether it succeeds or not."""
        origins = self.origins if answered.origins is None else answered.origins
        mixes = [] if origins else claim_mixes(self.model.profile)
        try:
            finished = Finished(*await self._when_finished("tokens", key))
            prompt, answer, closed = await asyncio.to_thread(self._located, finished, answered)
            spans, length = document_tokens(prompt), len(prompt.ids)
            # Idle heads rest on the prompt's first token, so it never counts as a document's.
            documents = (max(spans[0].start, 1), max(span.stop for span in spans)) if spans else ()
            start, end = idle_rows(prompt).start, length + len(answer.ids)
            if (
                len(mixes or self.model.profile.summary.observed_heads) * (end - start) * length
                > _MOST_VALUES
            ):
                raise UnobservedError("The prompt and the answer are too long to send their attention.")
        except BaseException:
            await asyncio.shield(self.engine.call("release", key))
            raise
        read = min(end, finished.computed)

        async def with_documents() -> Arrays:
            found = await self._read(
                key, Wanted(length, (start, read), answer.ids * origins, documents, mixes)
            )
            if read < end:  # at the limit on tokens, the model never read its last one
                last = Wanted(length, (read, end), (), documents, mixes)
                more = await self._run(finished.ids[:end], last, finished.cache_salt)
                found |= {
                    name: np.concatenate([found[name], array], 1 if name == "attention" else 0)
                    for name, array in more.items()
                }
            return found

        if not origins:
            return _for_claims(prompt, answer, await with_documents())
        passes = [with_documents()]
        if spans:
            wanted = Wanted(len(closed.ids), (0, 0), answer.ids)
            passes.append(self._run(closed.ids + answer.ids[:-1], wanted, finished.cache_salt))
        found = await asyncio.gather(*passes)
        seen, closed_book = found[0], found[-1]
        log_probs = np.stack([seen["log_probs"], closed_book["log_probs"]])
        probed = seen.get("shares"), seen.get("states")
        return Observation(
            prompt,
            answer,
            seen["attention"],
            seen["logit_shares"],
            log_probs,
            closed_book["choices"],
            *probed,
        )

    async def signature(self) -> np.ndarray:
        """What the observed heads do on the fixed text by which a profile knows its model."""
        length = len(ids := signature_ids(self.tokenizer))
        found = await self._run(ids, Wanted(length, (length - SIGNATURE_ROWS, length)), None)
        # A zero would say that a head cannot look there, and float16 rounds small weights to it.
        least = np.tri(SIGNATURE_ROWS, length, length - SIGNATURE_ROWS, np.float32) * 1e-9
        return signature_from(found["attention"] + least)

    def _located(self, finished: Finished, answered: Answered) -> tuple[Prompt, Prompt, Prompt]:
        """The prompt, the answer, and the prompt without the documents."""
        # With no system prompt of the client's, the template's own was read, and not ours.
        prompt_format = PromptFormat(self.tokenizer, answered.system or "", history=answered.history)
        closed = prompt_format.prompt(answered.question, ())
        read, written = finished.ids[: finished.prompt_length], finished.ids[finished.prompt_length :]
        prompt = located_prompt(self.tokenizer, read, answered, closed.text[closed.spans["question"][1] :])
        return prompt, located_answer(self.tokenizer, read, written, answered.answer), closed

    async def _run(self, ids: Sequence[int], wanted: Wanted, cache_salt: str | None) -> Arrays:
        await self.engine.run(ids, key := secrets.token_hex(16), cache_salt)
        return await self._read(key, wanted)

    async def _read(self, key: str, wanted: Wanted) -> Arrays:
        return load(await self._when_finished("read", key, list(wanted)))

    async def _when_finished(self, method: str, key: str, *arguments: Any) -> Any:
        """The worker hears of a request's end one step after the client does."""
        while (found := await self.engine.call(method, key, *arguments)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        if isinstance(found, str):
            raise UnobservedError(found)
        return found


def _for_claims(prompt: Prompt, answer: Prompt, seen: Arrays) -> Observation:
    """What only origins read has its shape, but holds no number."""
    count, mixes = len(answer.ids), len(seen["attention"])
    logit_shares, log_probs = np.full((mixes, count), np.nan), np.full((2, count, 2), np.nan)
    probed = seen.get("shares"), seen.get("states")
    return Observation(prompt, answer, seen["attention"], logit_shares, log_probs, np.zeros(0, int), *probed)
