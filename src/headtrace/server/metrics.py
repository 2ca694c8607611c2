"""What `/metrics` shows."""

import threading
from collections.abc import Callable
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from headtrace.answering.grounding import is_from_memory
from headtrace.answering.policy import as_written
from headtrace.results import Repair, Result, Source, Support
from headtrace.results.types import Diagnosis

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 180)
_RISKS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


class Metrics:
    """One server's Prometheus series, in a registry of their own."""

    def __init__(self, in_queue: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter, gauge = partial(Counter, registry=registry), partial(Gauge, registry=registry)
        histogram = partial(Histogram, registry=registry)
        self.requests = counter("headtrace_requests", "Requests for the model.", ["route", "status"])
        self.seconds = histogram("headtrace_request_seconds", "With the wait.", ["route"], buckets=_SECONDS)
        self._answers = counter("headtrace_answers", "Answers traced.")
        self._remembered = counter("headtrace_answers_from_memory", "Answers from memory.")
        self._withheld = counter("headtrace_answers_withheld", "By the policy, or by require_context.")
        self._unjudged = counter("headtrace_answers_unjudged", "Not checked, whether delivered or withheld.")
        self.log_failures = counter("headtrace_log_failures", "Attempts to write a record that failed.")
        self.log_lost = counter("headtrace_log_records_lost", "Records that were given up.")
        self.log_waiting = gauge("headtrace_log_records_waiting", "Records that wait to be written.")
        self._spans = counter("headtrace_spans", "Spans by verdict.", ["source"])
        self._claims = counter("headtrace_claims", "Claims by support.", ["support"])
        self._flagged = counter("headtrace_answers_flagged", "With a contradicted or unsupported claim.")
        self._diagnoses = counter("headtrace_diagnoses", "Flagged answers and refusals, by cause.", ["cause"])
        self._repaired = counter("headtrace_answers_repaired", "Delivered after a repair.")
        self._repairs = counter("headtrace_repairs", "Changes made to those.", ["kind"])
        self._reviewed = counter("headtrace_claims_reviewed", "With a reviewer's opinion.")
        self._review_failures = counter("headtrace_review_failures", "Answers for which a review failed.")
        self._risk = histogram("headtrace_risk", "Of answers that were checked.", buckets=_RISKS)
        self._share = gauge("headtrace_memory_share", "Of all answers so far, those from memory.")
        gauge("headtrace_queue", "Requests running or waiting.").set_function(in_queue)
        kinds = Repair.model_fields["kind"].annotation
        labelled = self._spans, self._claims, self._diagnoses, self._repairs
        for series, labels in zip(labelled, (Source, Support, Diagnosis, kinds), strict=True):
            for label in get_args(labels):  # so that each shows from the start
                series.labels(label)
        self._lock, self._counts = threading.Lock(), [0, 0]

    def count(self, result: Result) -> None:
        """Count an answer as it was written, even if it was then repaired or withheld."""
        self._withheld.inc(result.abstained)
        self._repaired.inc(bool(result.repairs))
        for repair in result.repairs:
            self._repairs.labels(repair.kind).inc()
        self._review_failures.inc(bool(result.review_error or as_written(result).review_error))
        if (result := as_written(result)).risk is None:
            self._unjudged.inc()
            return
        for claim in result.claims():
            self._claims.labels(claim.support).inc()
            self._reviewed.inc(bool(claim.reviewed_by))
        if result.diagnosis:
            self._diagnoses.labels(result.diagnosis).inc()
        self._flagged.inc(result.outcome == "flagged")
        self._risk.observe(result.risk)
        remembered = is_from_memory(result)
        self._answers.inc()
        self._remembered.inc(remembered)
        for span in result.spans:
            self._spans.labels(span.source).inc()
        with self._lock:
            self._counts = [self._counts[0] + remembered, self._counts[1] + 1]
            self._share.set(self._counts[0] / self._counts[1])
