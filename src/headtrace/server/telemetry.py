"""Each result as OpenTelemetry's GenAI evaluation event. It needs the `otel` extra."""

import json
import os
from collections.abc import Mapping
from typing import Any

from opentelemetry import logs, propagate, trace
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from headtrace.results import Result
from headtrace.results.support import explained, summary

_EVENT, _NAME = "gen_ai.evaluation.result", "hallucination"
_WORST_FIRST = ("contradicted", "unsupported", "supported")


class Evaluations:
    """The conventions make the event a log record. Langfuse and Phoenix take spans, so one carries it too."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("headtrace", tracer_provider=_tracer_provider())
        self._logger = logs.get_logger("headtrace", logger_provider=_logger_provider())
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._shows_text = capture.lower() in ("true", "span_only", "span_and_event")

    def emit(self, outcome: Result, reply_id: str | None, headers: Mapping[str, str], begun: int) -> None:
        """Under the span that `traceparent` names, if the request has that header."""
        event: dict[str, Any] = {"gen_ai.evaluation.name": _NAME}
        event |= {"gen_ai.response.id": reply_id} if reply_id else {}
        span = self._tracer.start_span("headtrace.evaluation", propagate.extract(headers), start_time=begun)
        span.set_attribute("openinference.span.kind", "EVALUATOR")
        if not outcome.error:
            verdict = _verdict(outcome)
            names = {"score": "score.value", "label": "score.label", "explanation": "explanation"}
            event |= {f"gen_ai.evaluation.{names[key]}": value for key, value in verdict.items()}
            span.set_attributes(self._for_openinference(explained(outcome), verdict))
        else:
            event["error.type"] = "not_judged"
            span.set_status(trace.StatusCode.ERROR, outcome.error)
        span.set_attributes(event)
        span.add_event(_EVENT, event)
        self._logger.emit(event_name=_EVENT, attributes=event, context=trace.set_span_in_context(span))
        span.end()

    def _for_openinference(self, result: Result, verdict: dict[str, Any]) -> dict[str, Any]:
        found = {
            f"evaluations.0.evaluation.{key}": value for key, value in (verdict | {"name": _NAME}).items()
        }
        if self._shows_text:
            flagged = [claim.text for claim in result.claims() if claim.is_flagged]
            verdict = verdict | {"flagged_claims": flagged}
            found["input.value"] = json.dumps({"question": result.question, "answer": result.answer})
            found["input.mime_type"] = "application/json"
        return found | {"output.value": json.dumps(verdict), "output.mime_type": "application/json"}


def _verdict(result: Result) -> dict[str, Any]:
    """Of a withheld answer, it is the draft's. It quotes no text."""
    supports = {claim.support for claim in explained(result).claims()}
    label = next((support for support in _WORST_FIRST if support in supports), "no_claim")
    return {"score": explained(result).risk or 0.0, "label": label, "explanation": summary(result)}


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
