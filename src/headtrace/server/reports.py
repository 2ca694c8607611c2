"""Where a result goes besides its client: the metrics, the log and OpenTelemetry."""

import logging
import os
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.requests import Request

from headtrace.errors import MissingExtraError, needs_extra
from headtrace.results import Result
from headtrace.server.metrics import Metrics
from headtrace.server.settings import Settings

if TYPE_CHECKING:
    from headtrace.server.telemetry import Evaluations

_log = logging.getLogger("headtrace.server")


class Reports:
    """One server's destinations."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.metrics, self.on_result, self.evaluations = metrics, settings.on_result, _evaluations()

    def of(self, request: Request) -> "Report":
        """For a request that has just come. Its headers may name the trace that it belongs to."""
        return Report(self, request.headers, time.time_ns())


@dataclass(frozen=True)
class Report:
    """Call it with each result of one request, or with the reason why an answer was not judged."""

    reports: Reports
    headers: Mapping[str, str]
    begun: int  # nanoseconds

    def __call__(self, outcome: Result | str, reply_id: str | None = None) -> None:
        reports = self.reports
        if isinstance(outcome, Result):
            reports.metrics.count(outcome)
        else:
            reports.metrics.unjudged.inc()
        try:
            if reports.evaluations:
                reports.evaluations.emit(outcome, reply_id, self.headers, self.begun)
            if reports.on_result:
                reports.on_result(reply_id or uuid.uuid4().hex, outcome)
        except Exception as error:  # a full disk must not cost the client its answer
            _log.error("A result could not be recorded: %s", error)


def _evaluations() -> "Evaluations | None":
    try:
        with needs_extra("otel", "Sending results to OpenTelemetry"):
            from headtrace.server.telemetry import Evaluations
    except MissingExtraError as error:
        if any(name.startswith("OTEL_EXPORTER_") for name in os.environ):
            _log.warning("%s", error)
        return None
    return Evaluations()
