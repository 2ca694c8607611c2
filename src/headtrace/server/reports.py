"""Where a result goes besides its client: the metrics, the log and OpenTelemetry."""

import logging
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.requests import Request

from headtrace.errors import MissingExtraError, needs_extra
from headtrace.results import Result
from headtrace.server.metrics import Metrics
from headtrace.server.settings import Settings

if TYPE_CHECKING:
    from headtrace.telemetry import Evaluations

_MOST_WAITING = 1000  # records
_log = logging.getLogger("headtrace.server")


class Reports:
    """One server's destinations."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.metrics, self._on_result, self.evaluations = metrics, settings.on_result, _evaluations()
        self._waiting, self._lock = deque[tuple[str, Result]](), threading.Lock()
        self._failure: str | None = None
        metrics.log_waiting.set_function(self._waiting.__len__)

    def of(self, request: Request) -> "Report":
        """For a request that has just come. Its headers may name the trace that it belongs to."""
        return Report(self, request.headers, time.time_ns())

    def record(self, reply_id: str, result: Result) -> None:
        """A full disk costs the client nothing. Its record waits for the next try."""
        if self._on_result:
            self._waiting.append((reply_id, result))
            self.record_waiting()

    def record_waiting(self) -> str | None:
        """Returns why records cannot be written, if the last try failed."""
        with self._lock:
            while self._on_result and self._waiting:
                reply_id, result = self._waiting[0]
                try:
                    self._on_result(reply_id, result)
                    self._failure = None
                except Exception as error:
                    _log.error("A result could not be recorded: %s", error)
                    self.metrics.log_failures.inc()
                    # /health needs no key, so it gets no file's name.
                    cause = getattr(error, "strerror", None) or type(error).__name__
                    self._failure = f"Records cannot be written: {cause}."
                    if isinstance(error, OSError) and len(self._waiting) <= _MOST_WAITING:
                        break
                    self.metrics.log_lost.inc()
                self._waiting.popleft()
            return self._failure


@dataclass(frozen=True)
class Report:
    """Call it with each result of one request, once the policy has been applied."""

    reports: Reports
    headers: Mapping[str, str]
    begun: int  # nanoseconds

    def __call__(self, result: Result, reply_id: str | None = None) -> None:
        reports = self.reports
        reports.metrics.count(result)
        reports.record(reply_id or uuid.uuid4().hex, result)
        if reports.evaluations:
            reports.evaluations.emit(result, reply_id, self.headers, self.begun)


def _evaluations() -> "Evaluations | None":
    try:
        with needs_extra("otel", "Sending results to OpenTelemetry"):
            from headtrace.telemetry import Evaluations
    except MissingExtraError as error:
        if any(name.startswith("OTEL_EXPORTER_") for name in os.environ):
            _log.warning("%s", error)
        return None
    return Evaluations()
