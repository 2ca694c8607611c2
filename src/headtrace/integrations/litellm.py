"""For LiteLLM's proxy: a guardrail that applies one of the server's policies to each answer."""

import asyncio
import json
import logging
import os
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from headtrace.answering.policy_names import POLICIES
from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import HeadtraceError, InputError, needs_extra
from headtrace.integrations.common import shared_tracer, summary_of
from headtrace.request import check_threshold
from headtrace.results import Result
from headtrace.results.support import summary

with needs_extra("litellm", "The LiteLLM guardrail"):
    from fastapi import HTTPException, Request, Response, routing
    from litellm.integrations.custom_guardrail import CustomGuardrail
    from litellm.litellm_core_utils.api_route_to_call_types import get_call_types_for_route
    from litellm.proxy._types import ProxyException
    from litellm.types.guardrails import GuardrailEventHooks
    from litellm.types.llms.openai import BaseLiteLLMOpenAIResponseObject, ResponsesAPIResponse

    from headtrace.integrations.gateway import Checks, Relay
    from headtrace.server.proxy.forwarding import Forwarded, OwnFields, Route
    from headtrace.server.refusals import Refusal
    from headtrace.server.sealing import Event
    from headtrace.server.settings import Settings

_LOG = "litellm_logging_obj"  # one object for each request, which all hooks are given
_STREAM_HOOK = "async_post_call_streaming_iterator_hook"
_ROUTES: dict[str, Route] = {
    "acompletion": "chat/completions",
    "atext_completion": "completions",
    "aresponses": "responses",
}
# Calls whose replies hold no answer of a language model's. One that LiteLLM adds later is taken to hold one.
_NO_ANSWER = re.compile(
    r"a?(embedding|rerank|moderation|image_|video_|speech|transcription|ocr|search|vector_store|ingest"
    r"|create_file|file_(list|retrieve)|(file_)?delete|[a-z]+_fine_tuning)"
)
_WITHOUT_HOOKS = ("/queue/chat/completions", "/rag/query")  # their replies are shown to no guardrail
_PROMPTS = ("messages", "prompt", "input")
# What Forwarded reads. The rest of LiteLLM's request holds objects of its own.
_READ = {*_PROMPTS, *OwnFields.model_fields, "top_k", "trust", "strength", "focus", "n", "echo", "text"}
_READ |= {"response_format", "instructions", "background", "previous_response_id", "conversation"}


class HeadtraceGuardrail(CustomGuardrail):
    """Checks the answers of chat completions, text completions and responses, whole or streamed.

    Args:
        on_unsupported: The policy. It has no default, so that a misspelt key cannot leave answers unguarded.
        tracer: A tracer, a model's name or folder, or a server's address.
        timeout: Seconds that a finished answer may wait for its verdicts.
        flag_below: The threshold, in place of the tracer's own.
    """

    def __init__(
        self,
        on_unsupported: str | None = None,
        tracer: Any = DEFAULT_MODEL,
        timeout: float = Settings.judge_timeout,
        flag_below: float | None = None,
        **settings: Any,
    ) -> None:
        try:
            _check_settings(on_unsupported, tracer, timeout, settings)
            check_threshold(flag_below)
            self._kind = POLICIES[str(on_unsupported)]
            self._checks = Checks(shared_tracer(tracer), timeout, flag_below)
            super().__init__(**settings)
        except (ValueError, TypeError) as error:  # after these, LiteLLM would start without the guardrail
            raise HeadtraceError(f"The headtrace guardrail cannot start. {error}") from error
        self._requests = WeakKeyDictionary[Any, Forwarded | None]()
        if self.default_on and self._kind().is_enforced:
            _refuse_threads()

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        # LiteLLM looks for this hook in the class itself, so a subclass's streams would pass unchecked.
        setattr(cls, _STREAM_HOOK, getattr(cls, _STREAM_HOOK))

    def should_run_guardrail(self, data: Any, event_type: Any) -> bool:
        """A request is read if its reply will be checked, and a reply is checked if its request was read."""
        if event_type not in (GuardrailEventHooks.pre_call, GuardrailEventHooks.post_call):
            return False
        return data.get(_LOG) in self._requests or super().should_run_guardrail(
            data, GuardrailEventHooks.post_call
        )

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: Event, call_type: str
    ) -> Event:
        """Put any `documents` into the prompt, and refuse a request whose answer could not be cleared."""
        forwarded = await asyncio.to_thread(self._read, call_type, data)
        if log := data.get(_LOG):
            self._requests[log] = forwarded
        return data

    async def async_pre_call_deployment_hook(self, kwargs: Event, call_type: Any) -> Event:
        """For a request that the proxy's hook has missed, such as one that falls back on a guarded model."""
        if kwargs.get(_LOG) in self._requests or not self.should_run_guardrail(
            kwargs, GuardrailEventHooks.pre_call
        ):
            return kwargs
        path = urlsplit((kwargs.get("proxy_server_request") or {}).get("url", "")).path
        if path.endswith(_WITHOUT_HOOKS):
            self._read(path, kwargs)
        elif kwargs.get("guardrails"):
            await self.async_pre_call_hook(None, None, kwargs, getattr(call_type, "value", path))
        return kwargs

    async def async_post_call_success_deployment_hook(self, *_: Any, **__: Any) -> None:
        """Only the proxy's own hook checks a reply. This one would check it a second time."""

    async def async_post_call_success_hook(self, data: Event, user_api_key_dict: Any, response: Any) -> Any:
        """Give a new reply, since LiteLLM's cache may hold this one."""
        if not (relay := self._relay(data, user_api_key_dict)):
            return response
        return _like(response, await relay.whole(_fields(response)))

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Event
    ) -> AsyncIterator[Any]:
        """Relay a stream."""
        relay, last = self._relay(request_data, user_api_key_dict), None

        async def events() -> AsyncIterator[Event]:
            nonlocal last
            async for last in response:
                yield _fields(last)

        async for event in relay.stream(events()) if relay else response:
            yield _like(last, event) if relay else event

    async def async_post_call_failure_hook(
        self, request_data: Event, original_exception: Exception, *_: Any, **__: Any
    ) -> HTTPException | None:
        """LiteLLM quotes a provider's error, and a reply that it cannot parse. Either may hold the answer."""
        error, call = original_exception, request_data.get("litellm_call_id")
        if not self._kind.seals or isinstance(error, HTTPException | ProxyException | HeadtraceError):
            return None
        if not any(own and log.litellm_call_id == call for log, own in self._requests.items()):
            return None
        logging.getLogger("headtrace").error("Call %r failed: %r", call, str(error))
        message = f"The call failed with {type(error).__name__}. The gateway's log has the cause."
        with suppress(TypeError):  # streams and text completions ignore what is returned here
            vars(error).update(message=message, body={}, provider_specific_fields=None)
        return HTTPException(getattr(error, "status_code", 500), message)

    def _read(self, call_type: str, data: Event) -> Forwarded | None:
        """None for a call that is not checked. `data` loses our own fields."""
        try:
            if call_type not in _ROUTES:
                if self._kind().is_enforced and not _NO_ANSWER.match(call_type):
                    raise InputError(_cannot_check(call_type))
                return None
            if data.get("flag_below") is not None:
                raise InputError("The guardrail has its own flag_below. Leave that out.")
            forwarded = Forwarded.parsed(
                _ROUTES[call_type], {key: data[key] for key in _READ & data.keys()}, self._kind
            )
            if forwarded.policy.holds:
                forwarded.check_can_be_judged()
            sent = json.loads(forwarded.body())
        except (InputError, Refusal) as error:
            raise HTTPException(400, str(error)) from None
        for key in _READ - sent.keys():
            data.pop(key, None)
        data.update({key: sent[key] for key in _PROMPTS if key in sent})
        return forwarded

    def _relay(self, data: Event, caller: Any) -> Relay | None:
        if (log := data.get(_LOG)) in self._requests:
            forwarded = self._requests[log]
        else:  # one of LiteLLM's pipelines shows its guardrails only the reply
            call_types = get_call_types_for_route(caller.request_route or "") or ()
            forwarded = self._read(call_types[0].value if call_types else "this route", dict(data))
        begun = time.time()

        def note(result: Result) -> None:
            # A caller can ask for this record, so it holds none of the answer.
            record = summary_of(result) | {"summary": summary(result)}
            status = "guardrail_intervened" if result.abstained or result.repairs else "success"
            self.add_standard_logging_guardrail_information_to_request_data(
                record,
                data,
                "guardrail_failed_to_respond" if result.error else status,
                start_time=begun,
                end_time=time.time(),
                guardrail_provider="headtrace",
            )

        return Relay(self._checks, forwarded, note) if forwarded else None


def _check_settings(on_unsupported: Any, tracer: Any, timeout: Any, settings: dict[str, Any]) -> None:
    Settings(on_unsupported=on_unsupported)
    if not (isinstance(tracer, str | os.PathLike) or hasattr(tracer, "trace")):
        raise InputError(f"tracer is {tracer!r}. Give a server's address, or a model's name or folder.")
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout is {timeout!r}. Give a number of seconds above 0.")
    modes = settings.setdefault("event_hook", "post_call")
    if "post_call" not in (modes if isinstance(modes, list) else [modes]):
        raise InputError(f"mode is {modes!r}. Give post_call, since it checks answers.")
    if ignoring := [name for name in ("run_in_parallel", "scan_raw_request") if settings.get(name)]:
        raise InputError(f"With {ignoring[0]}, LiteLLM discards what a guardrail changes. Leave that out.")


def _cannot_check(call: str) -> str:
    return (
        f"The headtrace guardrail cannot check the answers of {call}. "
        "Use /v1/chat/completions, /v1/completions or /v1/responses."
    )


def _refuse_threads() -> None:
    """LiteLLM calls no guardrail on the Assistants API, so routes of ours go before its own."""

    async def refuse(_: Request) -> Response:
        return Refusal(400, _cannot_check("/v1/threads"), "unchecked_route").response()

    if server := sys.modules.get("litellm.proxy.proxy_server"):
        server.app.router.routes[:0] = [
            routing.APIRoute(path, refuse, methods=["GET", "POST"], include_in_schema=False)
            for path in ("/threads", "/threads/{rest:path}", "/v1/threads", "/v1/threads/{rest:path}")
        ]


def _fields(reply: Any) -> Event:
    return reply.model_dump(mode="json", exclude_none=True, warnings=False)


def _like(original: Any, fields: Event) -> Any:
    """LiteLLM's own kind of object, which its later hooks expect."""
    if "choices" not in fields and "type" in fields:  # an event of a response
        whole = {"response": ResponsesAPIResponse(**fields["response"])} if "response" in fields else {}
        return BaseLiteLLMOpenAIResponseObject(**fields | whole)
    rebuilt = type(original)(**fields)
    rebuilt._hidden_params = original._hidden_params  # noqa: SLF001
    return rebuilt
