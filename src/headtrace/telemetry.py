"""Each result as OpenTelemetry's GenAI evaluation event. It needs the `otel` extra."""

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from opentelemetry import logs, propagate, trace
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from headtrace.answering.policy import as_written
from headtrace.results import Result
from headtrace.results.support import summary

_SPAN, _EVENT, _NAME = "headtrace.evaluation", "gen_ai.evaluation.result", "hallucination"
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_WORST_FIRST = ("contradicted", "unsupported", "supported")


class Evaluations:
    """The conventions make the event a log record. Langfuse and Phoenix take spans, so one carries it too."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("headtrace", tracer_provider=_tracer_provider())
        self._logger = logs.get_logger("headtrace", logger_provider=_logger_provider())

    def emit(self, outcome: Result, reply_id: str | None, headers: Mapping[str, str], begun: int) -> None:
        """Under the span that `traceparent` names, if the request has that header."""
        event, attributes = _described(outcome.error or outcome)
        event |= {"gen_ai.response.id": reply_id} if reply_id else {}
        span = self._tracer.start_span(_SPAN, propagate.extract(headers), start_time=begun)
        if outcome.error:
            span.set_status(trace.StatusCode.ERROR, outcome.error)
        span.set_attributes(attributes | event)
        span.add_event(_EVENT, event)
        self._logger.emit(event_name=_EVENT, attributes=event, context=trace.set_span_in_context(span))
        span.end()


def later_span(outcome: Result | str, trace_id: int, parent: int, time: int, own: int) -> ReadableSpan:
    """For a trace that is over. It has no length and no error status, which the trace would inherit."""
    event, attributes = _described(outcome)
    context = partial(trace.SpanContext, trace_id, is_remote=False, trace_flags=_SAMPLED)
    return ReadableSpan(
        _SPAN,
        context(own),
        context(parent),
        _resource(),
        attributes | event,
        [Event(_EVENT, event, time)],
        start_time=time,
        end_time=time,
        instrumentation_scope=InstrumentationScope("headtrace"),
    )


def _described(outcome: Result | str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes of the event, and OpenInference's. A text says why the answer was not checked."""
    event: dict[str, Any] = {"gen_ai.evaluation.name": _NAME}
    attributes = {"openinference.span.kind": "EVALUATOR", "output.mime_type": "application/json"}
    if isinstance(outcome, str):
        attributes["output.value"] = json.dumps({"label": "not_checked", "explanation": outcome})
        return event | {"error.type": "not_judged"}, attributes
    written, verdict = as_written(outcome), _verdict(outcome)
    names = {"score": "score.value", "label": "score.label", "explanation": "explanation"}
    event |= {f"gen_ai.evaluation.{names[key]}": value for key, value in verdict.items()}
    attributes |= {f"evaluations.0.evaluation.{key}": own for key, own in (verdict | {"name": _NAME}).items()}
    verdict |= written.model_dump(include={"diagnosis", "p_answerable", "flag_below"})
    capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    if capture.lower() in ("true", "span_only", "span_and_event"):
        verdict["flagged_claims"] = [claim.text for claim in written.claims() if claim.is_flagged]
        attributes["input.value"] = json.dumps({"question": written.question, "answer": written.answer})
        attributes["input.mime_type"] = "application/json"
    return event, attributes | {"output.value": json.dumps(verdict)}


def _verdict(result: Result) -> dict[str, Any]:
    """Of an answer that was withheld or repaired, it is the draft's. It quotes no text."""
    written = as_written(result)
    supports = {claim.support for claim in written.claims()}
    label = next((support for support in _WORST_FIRST if support in supports), "no_claim")
    explanation = f"{summary(written)} It was then repaired." if result.repairs else summary(result)
    return {"score": written.risk or 0.0, "label": label, "explanation": explanation}


def _tracer_provider() -> TracerProvider | None:
    """None stands for the global one. Ours stays private, or FastAPI would add a span for every request."""
    is_named = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get(
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    )
    is_free = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if not (is_named and is_free) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    provider = TracerProvider(resource=_resource())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def _logger_provider() -> LoggerProvider | None:
    """Logs must be asked for, since a backend that takes only spans would refuse every batch."""
    is_named = (
        os.environ.get("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT") or os.environ.get("OTEL_LOGS_EXPORTER") == "otlp"
    )
    if not is_named or isinstance(logs.get_logger_provider(), LoggerProvider):
        return None
    provider = LoggerProvider(resource=_resource())
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    return provider


def _resource() -> Resource:
    return Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "headtrace")})
