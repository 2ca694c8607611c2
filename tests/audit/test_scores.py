"""--send-scores, to a scripted collector and to a real Phoenix."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from audit.scripted_log import DOCUMENT, RIGHT, WRONG, row, write_log, write_rows
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from upstream import upstream_server

from headtrace.audit import read_audit
from headtrace.audit.log_rows import log_rows
from headtrace.audit.scores import origin_of

LOGS = Path(__file__).parents[1] / "logs" / "samples"
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PHOENIX = shutil.which("phoenix")
# Its gRPC port would listen on every interface, and it would fetch a sandbox. The test needs neither.
ON_LOOPBACK = """
from unittest.mock import AsyncMock
from phoenix.server import app, main
server, app.prefetch_wasm_binary_if_needed = app.GrpcServer, AsyncMock()
app.GrpcServer = lambda *given, **named: server(*given, **named | {"disabled": True})
main.main()
"""


@pytest.fixture
def collector():
    with upstream_server() as server:
        server.reply = b""
        yield server


def received(collector):
    path, _, content = collector.seen[-1]
    assert path == "/v1/traces"
    return ExportTraceServiceRequest.FromString(content).resource_spans[0].scope_spans[0].spans


def output_of(span):
    return json.loads(next(own for own in span.attributes if own.key == "output.value").value.string_value)


def test_each_verdict_goes_under_its_own_span_and_only_when_asked(audit, collector, tracer):
    ids = {"trace_id": TRACE, "span_id": SPAN, "end_time": "2026-01-01T00:00:00Z"}
    write_rows([row("a", WRONG) | ids, row("b"), row("c", "") | ids])
    assert audit()[0] == 1 and not collector.seen
    code, _, err = audit("--send-scores", collector.url)
    assert code == 1 and "2 of 3 were sent" in err and len(tracer.calls) == 2
    wrong, bad = first = received(collector)
    assert (wrong.trace_id.hex(), wrong.parent_span_id.hex()) == (TRACE, SPAN)
    assert wrong.start_time_unix_nano == wrong.end_time_unix_nano == 1767225600 * 10**9
    assert (output_of(wrong)["score"], output_of(wrong)["label"]) == (0.98, "contradicted")
    assert (output_of(bad)["label"], bad.status.code) == ("not_checked", 0) and "650" not in str(wrong)
    audit("--send-scores", f"{collector.url}/v1/traces")
    assert received(collector) == first
    audit("--send-scores", collector.url, "--flag-below", 0)
    assert output_of(lenient := received(collector)[0])["label"] == "supported"
    assert lenient.span_id != wrong.span_id


@pytest.mark.parametrize(
    "names",
    [
        ["genai-console.json.gz", "genai-otlp.json.gz"],
        ["openinference-otlp.json.gz", *(path.name for path in LOGS.glob("phoenix-*"))],
    ],
)
def test_every_export_of_a_trace_names_the_same_span_and_time(names):
    found = [[origin_of(own.fields) for own in log_rows(LOGS / name)] for name in names]
    first, *others = ({(trace, span, time // 10**9) for trace, span, time in own} for own in found)
    assert len(first) > 1 and others == [first] * len(others)


def test_a_score_never_goes_under_an_earlier_one():
    earlier = {"name": "headtrace.evaluation", "trace_id": TRACE, "span_id": "1" * 16, "parent_id": SPAN}
    assert origin_of(earlier).span == int(SPAN, 16)


def test_what_keeps_scores_from_arriving_is_an_error(audit, collector, tracer):
    write_log(RIGHT)
    for address, cause in (
        (collector.url, "no trace_id"),
        ("localhost", "not an HTTP address"),
        (collector.url.replace("//", "//me:secret@"), "OTEL_EXPORTER_OTLP_HEADERS"),
    ):
        code, _, err = audit("--send-scores", address)
        assert code == 2 and cause in err and "secret" not in err and not tracer.calls
    write_rows([row("a") | {"trace_id": TRACE, "span_id": SPAN}])
    collector.status = 401
    code, _, err = audit("--send-scores", collector.url)
    assert code == 2 and "took 0 scores" in err and Path("out.report.html").exists()


def eventually(find, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, KeyError, ValueError):
            if found := find():
                return found
        time.sleep(0.2)
    pytest.fail("Phoenix did not answer in time")


@pytest.fixture
def phoenix(tmp_path):
    if not PHOENIX:
        pytest.skip("phoenix is not on PATH: install arize-phoenix in an environment of its own")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    given = {"HOST": "127.0.0.1", "PORT": str(port), "WORKING_DIR": str(tmp_path / "phoenix")}
    given |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
    given |= {"DISABLE_AGENT_ASSISTANT": "true"}
    environment = {"PATH": os.defpath} | {f"PHOENIX_{name}": value for name, value in given.items()}
    command = [Path(PHOENIX).resolve().with_name("python"), "-c", ON_LOOPBACK, "serve"]
    with subprocess.Popen(command, env=environment) as server:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:
                eventually(lambda: server.poll() is not None or client.get("/healthz").is_success, 300)
                assert server.poll() is None, "Phoenix did not start"
                yield client
        finally:
            server.kill()


def test_a_real_phoenix_shows_each_score_once_in_its_trace(phoenix, audit):
    def exported(count):
        page = phoenix.get("/v1/projects/rag/spans").json()
        return page if len(page["data"]) == count else None

    address = str(phoenix.base_url)
    provider = TracerProvider(resource=Resource({"openinference.project.name": "rag"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{address}/v1/traces")))
    span, kind = provider.get_tracer("app").start_as_current_span, "openinference.span.kind"
    for answer in (RIGHT, WRONG):
        with span("rag", attributes={kind: "CHAIN", "input.value": "How long?", "output.value": answer}):
            found = {kind: "RETRIEVER", "retrieval.documents.0.document.content": DOCUMENT}
            with span("search", attributes=found):
                pass
    Path("spans.json").write_text(json.dumps(before := eventually(lambda: exported(4))))
    traces = phoenix.get("/v1/projects/rag/traces").json()
    assert [audit("--send-scores", address, log="spans.json")[0] for _ in range(2)] == [0, 0]
    with span("last"):  # spans are stored in order, so any second copies have come before this
        pass
    after = eventually(lambda: exported(7))["data"]
    answers = {own["context"]["span_id"]: own["attributes"].get("output.value") for own in before["data"]}
    shown = {
        answers[own["parent_id"]]: json.loads(own["attributes"]["output.value"])["label"]
        for own in after
        if own["span_kind"] == "EVALUATOR"
    }
    assert shown == {RIGHT: "supported", WRONG: "contradicted"}
    now = phoenix.get("/v1/projects/rag/traces").json()["data"]
    assert all(own in now for own in traces["data"])  # no trace has grown longer
    Path("spans.json").write_text(json.dumps({"data": after}))
    audit(log="spans.json", out="again.jsonl")
    assert {own.row for own in read_audit("again.jsonl")} == {own.row for own in read_audit("out.jsonl")}
