"""headtrace serve"""

import logging
import os
import shlex
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from headtrace.cli import options
from headtrace.cli.console import complain
from headtrace.defaults import CACHE_TOKENS, DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.errors import InputError, needs_extra
from headtrace.text.documents import Document

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer


def serve(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.", metavar="N")] = 8000,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs a key.")
    ] = "127.0.0.1",
    api_key: Annotated[
        str | None,
        Option(envvar="HEADTRACE_API_KEY", help="Clients must send it as a bearer token.", metavar="KEY"),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(help="A name by which clients reach the server. Can be repeated.", metavar="NAME"),
    ] = None,
    workers: Annotated[
        int, Option(min=1, help="Requests that the model works on at once, in one batch.")
    ] = 8,
    queue: Annotated[int, Option(min=0, help="Requests that may wait. More get 429.")] = 64,
    max_body_mib: Annotated[int, Option(min=1, help="The largest request.")] = 8,
    max_prompt_tokens: Annotated[
        int, Option(min=1, help="The longest prompt, if the window holds it.")
    ] = 32_768,
    max_new_tokens: Annotated[
        int, Option(min=1, help="The longest answer that a request may ask for.")
    ] = 1024,
    citation_markers: Annotated[
        bool, Option("--citation-markers", help="Put [n] in answers by default.")
    ] = False,
    cache_tokens: Annotated[
        int,
        Option(min=0, help="Tokens of recent documents that stay read, each for its caller. 0 keeps none."),
    ] = CACHE_TOKENS,
    upstream: Annotated[
        str | None,
        Option(
            help="An OpenAI-compatible server that writes the answers. Its key is $HEADTRACE_UPSTREAM_KEY.",
            metavar="URL",
        ),
    ] = None,
    vllm: Annotated[
        str | None,
        Option(
            help="Start vLLM with these arguments as the upstream, and judge by its model's own heads.",
            metavar='"MODEL ..."',
        ),
    ] = None,
    upstream_timeout: Annotated[
        float,
        Option(min=0.001, help="How long the upstream may be silent. Longer gets 504.", metavar="SECONDS"),
    ] = 300,
    judge_timeout: Annotated[
        float,
        Option(min=0.001, help="How long an upstream's answer may wait for its verdicts.", metavar="SECONDS"),
    ] = 120,
    on_unsupported: Annotated[
        str,
        Option(help="annotate (in provenance only), mark, repair or withhold.", metavar="POLICY"),
    ] = "annotate",
    log: Annotated[
        Path | None, Option(help="Append an audit record for each answer.", metavar="FILE")
    ] = None,
    retriever: options.Retriever = None,
    checker: options.Checker = DEFAULT_CHECKER,
    check: options.Check = True,
    flag_below: options.FlagBelow = None,
    reviewer: options.Reviewer = None,
    reviewer_model: options.ReviewerModel = None,
    diagnose: options.Diagnose = True,
    cross_encoder: options.CrossEncoder = None,
    system: options.System = None,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    calibrate: options.Calibrate = True,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    device_map: options.DeviceMap = None,
    quantize: options.Quantize = None,
    drafting: options.Drafting = False,
) -> None:
    """Start the OpenAI-compatible API and the web page."""
    with needs_extra("server", "headtrace serve"):
        import uvicorn
    from headtrace.audit.live_log import LiveLog
    from headtrace.audit.worker import judge_digest
    from headtrace.server import Settings, create_app
    from headtrace.server.proxy.upstream import base_url
    from headtrace.server.settings import GRACE_SECONDS, is_loopback
    from headtrace.vllm_plugin.launching import launched

    if not api_key and not is_loopback(host):
        raise InputError(
            f"Other machines can reach {host!r}, so it needs a key. Set HEADTRACE_API_KEY, or add --api-key."
        )
    if retriever and (upstream or vllm):
        raise InputError("The proxy always chooses passages with BM25. Leave out --retriever.")
    settings = Settings(
        api_key=api_key or None,
        allowed_hosts=[host, *(allow_host or ())],
        workers=workers,
        queue=queue,
        max_body_bytes=max_body_mib * 2**20,
        max_prompt_tokens=max_prompt_tokens,
        max_new_tokens=max_new_tokens,
        citation_markers=citation_markers,
        on_unsupported=on_unsupported,
        upstream=upstream,
        upstream_key=os.environ.get("HEADTRACE_UPSTREAM_KEY", "").strip() or None,
        upstream_timeout=upstream_timeout,
        judge_timeout=judge_timeout,
    )
    if upstream is not None:
        base_url(settings)  # a bad address fails before the model loads
    vllm_arguments = None if vllm is None else _vllm_arguments(vllm, upstream)
    records = LiveLog(log) if log else None
    with _bound(host, port) as listener, ExitStack() as children:  # before the model loads, which is slow
        tracer = options.TracerOptions.among(locals()).load(cache_tokens)
        _load_every_model(tracer)
        if records:
            settings = replace(settings, on_result=partial(records.add, judge_digest(tracer)))
        if vllm_arguments:  # after our own models, so that it sees how much memory is left
            for number in (signal.SIGTERM, signal.SIGHUP):  # which would otherwise leave it running
                signal.signal(number, signal.default_int_handler)
            url, key, _ = children.enter_context(launched(vllm_arguments))
            settings = replace(settings, upstream=url, upstream_key=key)
        app = create_app(tracer, settings)
        # uvicorn raises a signal again after shutting down. By then that is a clean end.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        with _listening(host, port):
            listener.listen()  # another server may have bound the port too, while neither listened
        shown = f"[{host}]" if ":" in host else host
        complain("Serving", f"http://{shown}:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, log_level=logging.WARNING, timeout_graceful_shutdown=GRACE_SECONDS)
        uvicorn.Server(config).run([listener])


def _load_every_model(tracer: "Tracer") -> None:
    """One that is missing then stops the start, and no client waits for a download."""
    pipeline, text = tracer.pipeline, "Ready?"
    tracer.trace(text, [], "")
    if pipeline.checkers:
        for is_english in (True, False):
            pipeline.checkers(is_english)
    if pipeline.cross_encoder:
        pipeline.cross_encoder.logits(text, [Document(text)])
    if pipeline.retriever:
        pipeline.retriever.scores(text, [text])


def _vllm_arguments(line: str, upstream: str | None) -> list[str]:
    from headtrace.vllm_plugin.launching import check_arguments

    if upstream is not None:
        raise InputError("--vllm starts an upstream of its own. Give it or --upstream, but not both.")
    try:
        arguments = shlex.split(line)
    except ValueError as error:
        raise InputError(f"Cannot read --vllm: {error}. Quote its arguments as in a shell.") from error
    check_arguments(arguments)
    return arguments


def _bound(host: str, port: int) -> socket.socket:
    # asyncio turns off Nagle's algorithm only where the protocol is named. It can delay a token by 40 ms.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    with _listening(host, port):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    return listener


@contextmanager
def _listening(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another --port or --host."
        ) from error
