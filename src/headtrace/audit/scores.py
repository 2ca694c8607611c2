"""Send an audit's verdicts back by OTLP, each as a span in the trace that its row came from."""

import base64
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from headtrace.audit.reading import Row, digest_of
from headtrace.audit.record import AuditRecord
from headtrace.chat.client import api_url
from headtrace.errors import InputError, needs_extra
from headtrace.logs import RawRow
from headtrace.logs.paths import first_of

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_AT_ONCE = 200  # spans
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECOND_DIGITS = 19


class Origin(NamedTuple):
    """The span that gave a row its answer."""

    trace: int
    span: int
    time: int  # nanoseconds


class Collector:
    """An OTLP endpoint over HTTP. Its keys are read from `OTEL_EXPORTER_OTLP_HEADERS`."""

    def __init__(self, address: str, first_rows: Iterable[RawRow]) -> None:
        """Whatever can be told before the audit begins is raised here."""
        url = api_url(address.strip().rstrip("/").removesuffix("/traces"), "--send-scores")
        if url.userinfo or url.query:  # the exporter would log them
            raise InputError("--send-scores takes a plain address. Put keys in OTEL_EXPORTER_OTLP_HEADERS.")
        if not any(origin_of(row.fields) for row in first_rows):
            raise InputError(
                "The log's first rows have no trace_id and span_id of OpenTelemetry's, so their scores have "
                "nowhere to go. Audit an export of spans, or leave out --send-scores."
            )
        with needs_extra("otel", "--send-scores"):
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        self._url, self._exporter = url, OTLPSpanExporter(f"{url}/traces")

    def send(self, audited: Iterable[tuple[AuditRecord, Row]]) -> int:
        """Return how many records were sent. Those whose rows name no span are left out."""
        from opentelemetry.sdk.trace.export import SpanExportResult

        spans, sent = _spans(audited), 0
        while batch := list(islice(spans, _AT_ONCE)):
            if self._exporter.export(batch) != SpanExportResult.SUCCESS:
                raise InputError(
                    f"{self._url} took {sent:,} scores, and then failed. Check that it takes OTLP over HTTP, "
                    "and OTEL_EXPORTER_OTLP_HEADERS. The results are kept, so run it again to send them."
                )
            sent += len(batch)
        return sent


def _spans(audited: Iterable[tuple[AuditRecord, Row]]) -> Iterator["ReadableSpan"]:
    from headtrace.telemetry import later_span

    for record, row in audited:
        if origin := origin_of(row.raw.fields):
            # The same verdict always gets the same id, by which a collector knows it when it comes again.
            verdict = record.checked and (record.checked.flag_below, record.checked.risk)
            own = int(digest_of([origin[:2], record.run, record.row, verdict]), 16)
            yield later_span(record.result or record.error or "", *origin, own)


def origin_of(fields: Mapping[str, Any]) -> Origin | None:
    """None unless the row has both ids. A span without a parent would pass for the trace's root."""
    trace = _id(first_of(fields, "context.trace_id", "trace_id"), 16)
    # In an export that has earlier scores, one of those can pass for the outermost span.
    is_ours = fields.get("name") == "headtrace.evaluation"
    names = ("parent_id", "parent_span_id") if is_ours else ("context.span_id", "span_id")
    span = _id(first_of(fields, *names), 8)
    ended = first_of(fields, "end_time", "end_time_unix_nano", "start_time", "start_time_unix_nano")
    return Origin(trace, span, _nanoseconds(str(ended))) if trace and span else None


def _id(value: object, size: int) -> int | None:
    """In hexadecimal or, as protobuf's JSON has it, in base64."""
    if re.fullmatch(rf"(0x)?[0-9a-fA-F]{{{2 * size}}}", text := str(value)):
        return int(text, 16)
    with suppress(ValueError):
        if len(decoded := base64.b64decode(text, validate=True)) == size:
            return int.from_bytes(decoded)
    return None


def _nanoseconds(text: str) -> int:
    """A number counts seconds, or any finer unit. Where there is no time, it is now."""
    if re.fullmatch(r"1\d{9}(\d{0,9}|\.\d+)", text, re.ASCII):
        return int(text.replace(".", "").ljust(_NANOSECOND_DIGITS, "0")[:_NANOSECOND_DIGITS])
    with suppress(ValueError):
        when = datetime.fromisoformat(text)
        return max((when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1), 0) * 1000
    return time.time_ns()
