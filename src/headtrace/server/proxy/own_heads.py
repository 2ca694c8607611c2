"""Ask an upstream for its generator's own heads. Only a vLLM with our plug-in offers them."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from headtrace.answering.judging import Judging
from headtrace.answering.observing import OnePass
from headtrace.answering.pipeline import Pipeline
from headtrace.answering.retrieval import ChosenPassages
from headtrace.errors import HeadtraceError, first_line
from headtrace.judge.judging import Judge
from headtrace.request import Request
from headtrace.server.proxy.forwarding import Forwarded
from headtrace.server.proxy.upstream import Upstream
from headtrace.server.refusals import Refusal
from headtrace.text.reasoning import Split
from headtrace.text.sample import Sample
from headtrace.vllm_plugin import wire
from headtrace.vllm_plugin.mixing import judging_mixes


class OwnHeads:
    """For one request. Each reply says whether they are on offer, so the upstream may change at any time."""

    def __init__(
        self,
        upstream: Upstream,
        models: dict[str, wire.ServedModel],
        forwarded: Forwarded,
        pipeline: Pipeline,
    ) -> None:
        self._upstream, self._models, self._forwarded, self._pipeline = upstream, models, forwarded, pipeline
        self._route: str | None = None  # while the upstream holds the request for us
        self._profile = ""

    @property
    def asking(self) -> dict[str, str]:
        """Headers for the upstream. `verify` needs passes that only the local model can make."""
        return {} if self._forwarded.own.verify else {wire.ASKING_HEADER: wire.PROTOCOL}

    @property
    def are_offered(self) -> bool:
        return self._route is not None

    def note(self, headers: Mapping[str, str]) -> None:
        """Take the headers of the upstream's reply."""
        if (key := headers.get(wire.KEY_HEADER, "")).isascii() and key.isalnum():
            self._route, self._profile = (
                f"{wire.OBSERVATION_ROUTE}/{key}",
                headers.get(wire.PROFILE_HEADER, ""),
            )

    async def judging(self, split: Split, choice: int, seconds: float) -> Judging | None:
        """By the generator's heads, or None if the local model has to read the answer after all."""
        if not (self._route and split.answer) or split.reasoning:
            return None
        try:
            async with asyncio.timeout(seconds):
                request = await asyncio.to_thread(self._forwarded.request, choice)
                passages = await asyncio.to_thread(ChosenPassages.of, request)
                if self._profile not in self._models:
                    self._models[self._profile] = wire.ServedModel.unpacked(
                        await self._fetched(wire.PROFILE_ROUTE)
                    )
                model = self._models[self._profile]
                generator = model.name, model.profile
                judge = await asyncio.to_thread(self._forwarded.judge, self._pipeline, request, generator)
                asked = await asyncio.to_thread(self._answered, judge, passages.request, split.answer)
                content = await self._fetched(self._route, asked)
                self._route = None
            observation = await asyncio.to_thread(wire.unpack_observation, content)
            judge = judge if wire.has_origins(observation) else judging_mixes(judge)
            return Judging(judge, request, OnePass(passages, lambda _: observation))
        except Exception as error:  # other errors' texts could quote the answer
            cause = first_line(error) if isinstance(error, HeadtraceError | Refusal) else type(error).__name__
            logging.getLogger("headtrace").warning(
                "The local model judges in place of vLLM's heads: %s", cause
            )
            return None

    async def release(self) -> None:
        """Free the cache blocks of a request that was not fetched, sooner than they would expire."""
        if self._route:
            with suppress(Refusal, wire.UnobservedError):
                await self._fetched(f"{self._route}/release", b"")

    async def _fetched(self, route: str, body: bytes | None = None) -> bytes:
        async with self._upstream.reply(route, {}, body) as reply:
            content = await reply.aread()
        if reply.status_code == wire.UNOBSERVED:
            raise wire.UnobservedError(self._upstream.redacted(content).decode())
        if not reply.is_success:
            raise wire.UnobservedError(f"The plug-in answered with status {reply.status_code}.")
        return content

    def _answered(self, judge: Judge, request: Request, answer: str) -> bytes:
        """Origins are asked for wherever the claims depend on them, whatever the client has said."""
        origins = self._forwarded.own.origins
        if not origins and judge.needs_origins(Sample(request.question, request.documents, answer)):
            origins = True
        asked = {name: getattr(request, name) for name in ("question", "documents", "system", "history")}
        return wire.Answered(answer=answer, origins=origins, **asked).model_dump_json().encode()
