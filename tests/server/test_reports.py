"""Results in the log and in OpenTelemetry."""

import os
import subprocess
import sys
from functools import partial

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from serving import serving
from tiny import BRIDGE, QUESTION
from upstream import ABOUT, completion, upstream_server

from headtrace import InputError, Result
from headtrace.audit import read_audit
from headtrace.audit.live_log import LiveLog

ANSWER = "It is 412 m long. It opened in 1978."
BODY = {"messages": [{"role": "user", "content": QUESTION}], "documents": [BRIDGE], "max_tokens": 3}
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADERS = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
def exported(monkeypatch):
    spans, records = InMemorySpanExporter(), InMemoryLogRecordExporter()
    tracing, logging = TracerProvider(), LoggerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    logging.add_log_record_processor(SimpleLogRecordProcessor(records))
    monkeypatch.setattr("headtrace.telemetry._tracer_provider", lambda: tracing)
    monkeypatch.setattr("headtrace.telemetry._logger_provider", lambda: logging)
    return spans.get_finished_spans, records.get_finished_logs


def test_each_result_is_an_evaluation_event_in_the_callers_trace(tiny_tracer, exported):
    with upstream_server() as upstream, serving(tiny_tracer, upstream=upstream.url) as url:
        upstream.reply = completion(ANSWER)
        reply = httpx.post(f"{url}/v1/chat/completions", json=BODY, headers=HEADERS).json()
        httpx.post(f"{url}/v1/chat/completions", json={"messages": "none"})
    (span, failed), (record, _) = (finished() for finished in exported)
    risk = reply["choices"][0]["message"]["provenance"]["risk"]
    event = {
        "gen_ai.evaluation.name": "hallucination",
        "gen_ai.evaluation.score.value": risk,
        "gen_ai.evaluation.score.label": "contradicted",
        "gen_ai.evaluation.explanation": f"1 of 2 claims is contradicted. Risk {risk:.2f}.",
        "gen_ai.response.id": ABOUT["id"],
    }
    assert (record.log_record.event_name, record.log_record.attributes) == ("gen_ai.evaluation.result", event)
    assert [(own.name, own.attributes) for own in span.events] == [("gen_ai.evaluation.result", event)]
    assert (record.log_record.trace_id, span.parent.span_id) == (int(TRACE, 16), int(PARENT, 16))
    assert span.attributes["evaluations.0.evaluation.score"] == risk and "1978" not in span.to_json()
    assert upstream.seen[0][1]["traceparent"] == HEADERS["traceparent"]
    assert (failed.attributes["error.type"], failed.status.is_ok) == ("not_judged", False)


def test_our_own_answers_are_events_too_and_show_text_on_request(tiny_tracer, exported, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    with serving(tiny_tracer) as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=BODY, headers=HEADERS).json()
    (span,) = exported[0]()
    assert (span.attributes["gen_ai.response.id"], span.context.trace_id) == (reply["id"], int(TRACE, 16))
    assert QUESTION in span.attributes["input.value"]


def test_the_log_goes_on_after_a_kill_and_a_failure_shows_and_loses_nothing(tiny_tracer, tmp_path, caplog):
    path, given = tmp_path / "log.jsonl", {"question": QUESTION, "documents": [BRIDGE], "answer": ANSWER}
    unchecked = Result(model="", question="", answer="", spans=[], documents=[], error="The queue was full.")
    LiveLog(path).add("judge", "first", unchecked)
    path.write_bytes(path.read_bytes() + path.read_bytes()[:50])
    with serving(tiny_tracer, on_result=partial(LiveLog(path).add, "judge")) as url:
        result = httpx.post(f"{url}/v1/trace", json=given).json()
        failed, judged = read_audit(path)
        assert (failed.error, judged.line, path.stat().st_mode & 0o077) == ("The queue was full.", 2, 0)
        assert judged.result.model_dump(mode="json") == result
        path.unlink()
        path.mkdir()
        assert httpx.post(f"{url}/v1/trace", json=given).json() == result
        health, metrics = httpx.get(f"{url}/health"), httpx.get(f"{url}/metrics").text
        assert (health.status_code, health.json()["log"]) == (
            503,
            "Records cannot be written: Is a directory.",
        )
        assert "log_failures_total 2.0" in metrics and "log_records_waiting 1.0" in metrics
        path.rmdir()
        assert httpx.get(f"{url}/health").json() == {"status": "ok"}
        assert [record.result for record in read_audit(path)] == [judged.result]
    assert "could not be recorded" in caplog.text
    for bad, message in ((tmp_path, "Cannot write"), (tmp_path / "log.csv", r"\.jsonl")):
        with pytest.raises(InputError, match=message):
            LiveLog(bad)


def test_the_command_proxies_logs_and_exports(tiny_folder, tmp_path):
    with upstream_server() as upstream, upstream_server() as collector:
        upstream.reply, collector.reply = completion("It is made of granite."), b""
        command = [
            sys.executable,
            "-m",
            "headtrace",
            "serve",
            "--port",
            "0",
            "--model",
            tiny_folder,
            "--no-check",
        ]
        command += ["--upstream", upstream.url, "--on-unsupported", "mark", "--log", tmp_path / "log.jsonl"]
        given = {"HEADTRACE_UPSTREAM_KEY": "sk-upstream\n", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | given) as server:
            try:
                url = next(line for line in server.stderr if line.startswith("Serving")).split()[1]
                reply = httpx.post(
                    f"{url}/v1/chat/completions", json=BODY | {"documents": []}, timeout=60
                ).json()
                server.terminate()
                assert (server.wait(60), server.stderr.read()) == (0, "")
            finally:
                server.kill()
    assert reply["choices"][0]["message"]["content"] == "It is made of granite. [unsupported]"
    assert upstream.seen[0][1]["Authorization"] == "Bearer sk-upstream"
    (record,), ((path, _, content),) = read_audit(tmp_path / "log.jsonl"), collector.seen
    assert (record.id, record.claim_counts["unsupported"], path) == (ABOUT["id"], 1, "/v1/traces")
    (span,) = ExportTraceServiceRequest.FromString(content).resource_spans[0].scope_spans[0].spans
    assert span.events[0].name == "gen_ai.evaluation.result"
