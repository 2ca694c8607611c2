"""The entry point that vLLM's API server loads, and only where VLLM_PLUGINS names it."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from vllm import SamplingParams
from vllm.inputs import tokens_input

from headtrace.engine.tokenizing import load_tokenizer
from headtrace.vllm_plugin.configuration import Options, refuse_unsupported
from headtrace.vllm_plugin.matching import check_signature
from headtrace.vllm_plugin.observing import Observer
from headtrace.vllm_plugin.routes import add_routes
from headtrace.vllm_plugin.wire import NAME, ServedModel


class Endpoint:
    """vLLM's `EndpointPlugin`."""

    name, required_tasks = NAME, ("generate",)

    def attach_router(self, app: FastAPI) -> None:
        add_routes(app)

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        refuse_unsupported(engine_client.vllm_config)
        config = engine_client.model_config
        (packed,) = await engine_client.collective_rpc("headtrace_model")
        tokenizer = load_tokenizer(config.tokenizer, config.tokenizer_revision)
        served, origins = ServedModel.unpacked(packed), Options.of(engine_client.vllm_config).origins
        state.headtrace = observer = Observer(_Engine(engine_client), tokenizer, served, origins)
        check_signature(config.model, observer.model.profile, await observer.signature())


class _Engine:
    def __init__(self, client: Any) -> None:
        self._client = client

    async def call(self, method: str, key: str, *arguments: Any) -> Any:
        (found,) = await self._client.collective_rpc("headtrace_call", args=(method, key, *arguments))
        return found

    async def run(self, ids: Sequence[int], key: str, cache_salt: str | None) -> None:
        marked = {"kv_transfer_params": {NAME: key}}
        settings = SamplingParams(max_tokens=1, temperature=0, detokenize=False, extra_args=marked)
        prompt = tokens_input(list(ids), cache_salt=cache_salt)
        async for _ in self._client.generate(prompt, settings, f"{NAME}-{key}"):
            pass
