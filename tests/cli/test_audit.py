import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock
from scripted import script_verdicts
from tiny import BRIDGE, QUESTION, SOUP, tiny_checker

from headtrace import Tracer
from headtrace.audit import read_audit
from headtrace.audit.reading import Reader
from headtrace.audit.worker import Worker
from headtrace.logs import RawRow

SAMPLES = Path(__file__).parents[1] / "samples"
GOOD = {
    "id": "read",
    "user_input": QUESTION,
    "retrieved_contexts": [SOUP, BRIDGE],
    "response": "The Velmor bridge opened in 1987.",
}
MADE_UP = GOOD | {"id": 7, "response": "=SUM(A1) <script>Quux [red]Zork\x1b[31m"}
UNANSWERED = {"user_input": QUESTION, "retrieved_contexts": [BRIDGE]}


def write(folder, *rows):
    (folder / "log.jsonl").write_text(
        "\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows)
    )


@pytest.fixture
def audit(headtrace, tiny_folder):
    def run(*more, out="out.jsonl"):
        return headtrace(
            "audit",
            "log.jsonl",
            "--out",
            out,
            "--model",
            tiny_folder,
            "--generate",
            "--max-new-tokens",
            4,
            *more,
        )

    return run


def test_each_row_gets_its_record_in_order_and_bad_ones_their_cause(audit, tmp_path, tiny_tracer):
    write(
        tmp_path,
        GOOD,
        "",
        '{"user_input": ',
        UNANSWERED,
        GOOD | {"retrieved_contexts": [SOUP * 300]},
        MADE_UP,
    )
    code, out, err = audit()
    records = list(read_audit(tmp_path / "out.jsonl"))
    assert [(one.id, one.line, one.generated) for one in records] == [
        ("read", 1, 0),
        (2, 3, 0),
        (3, 4, 1),
        ("read", 5, 0),
        (7, 6, 0),
    ]
    assert "Line 3: It is not valid JSON" in records[1].error and "window" in records[3].error
    assert records[0].result == tiny_tracer.trace(QUESTION, [SOUP, BRIDGE], GOOD["response"])
    assert (code, "2 of 5" in out, "\x1b" in out + err) == (1, True, False)
    page = (tmp_path / "out.report.html").read_text()
    assert "&lt;" in page and "<script>Quux" not in page


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_tables_hold_the_same_records_and_can_be_extended(audit, tmp_path, name):
    write(tmp_path, MADE_UP, "{", GOOD)
    audit()
    assert audit("--limit", 1, out=name)[0] == 0
    audit(out=name)
    assert list(read_audit(tmp_path / name)) == list(read_audit(tmp_path / "out.jsonl"))
    assert not list(tmp_path.glob("*.partial"))
    if name == "out.csv":
        text = (tmp_path / name).read_text(encoding="utf-8-sig")
        assert (
            next(csv.DictReader(text.splitlines(True)))["answer"].startswith("'=SUM") and "\x1b" not in text
        )


def test_it_resumes_from_any_byte(audit, tmp_path, monkeypatch, tiny_tracer):
    monkeypatch.setattr(Tracer, "from_pretrained", lambda **_: tiny_tracer)
    script_verdicts(monkeypatch, tiny_tracer)
    write(tmp_path, GOOD, MADE_UP, GOOD)
    audit()
    whole = (tmp_path / "out.jsonl").read_bytes()
    end = whole.index(b"\n")
    for size in (0, 1, 40, end, end + 1, end + 9, len(whole) - 1):
        (tmp_path / "out.jsonl").write_bytes(whole[:size])
        assert audit()[0] == 0 and (tmp_path / "out.jsonl").read_bytes() == whole
    with monkeypatch.context() as other:
        other.setattr(type(tiny_tracer.model), "precision", "bfloat16")
        (tmp_path / "half.jsonl").write_bytes(whole[: end + 1])
        assert "another profile or precision" in audit(out="half.jsonl")[2]
    monkeypatch.setattr(Tracer, "from_pretrained", None)  # a finished audit needs no model
    assert [audit("--fail-above", share)[0] for share in (0.3, 0.4)] == [3, 0]


def test_short_rows_are_read_together_with_the_same_verdicts(audit, tmp_path, monkeypatch, tiny_tracer):
    monkeypatch.setattr(Tracer, "from_pretrained", lambda **_: tiny_tracer)
    too_long = GOOD | {"user_input": "?" * 6000}
    write(
        tmp_path,
        *[GOOD, UNANSWERED, MADE_UP, UNANSWERED | {"retrieved_contexts": [SOUP]}] * 4,
        GOOD,
        too_long,
        "{",
    )
    sizes = []
    with tiny_tracer.model.module.register_forward_hook(lambda *call: sizes.append(len(call[2].logits))):
        audit("--batch-size", 1, out="alone.jsonl")
        alone, sizes[:] = list(sizes), []
        audit()
    assert max(alone) == 1 and len(sizes) < 0.7 * len(alone)

    def verdicts(name):
        return [
            (
                one.id,
                one.error or [(s.text, s.source, [c.quote for c in s.citations]) for s in one.result.spans],
            )
            for one in read_audit(tmp_path / name)
        ]

    assert verdicts("out.jsonl") == verdicts("alone.jsonl") and "window" in verdicts("out.jsonl")[-2][1]
    for limit in (6, 11, 19):  # each ends inside a block
        audit("--limit", limit, out="parts.jsonl")
    assert (tmp_path / "parts.jsonl").read_bytes() == (tmp_path / "out.jsonl").read_bytes()


def test_heads_alone_judge_every_row_whether_batched_or_generated(audit, tmp_path):
    write(tmp_path, *[GOOD, UNANSWERED, MADE_UP, UNANSWERED] * 2)
    code, out, err = audit("--no-check", "--max-unsupported", 0)
    results = [record.result for record in read_audit(tmp_path / "out.jsonl")]
    assert all(0 <= result.risk <= 1 and result.checker is None for result in results)
    assert all(claim.support for result in results for claim in result.claims())
    flagged = sum(any(claim.is_flagged for claim in result.claims()) for result in results)
    assert code == 3 and f"{flagged} of 8 answers have a contradicted or unsupported claim." in err
    assert "8 of 8 answers were judged by heads alone" in out


def test_an_answer_with_no_sentence_does_not_pass(audit, tmp_path):
    write(tmp_path, *(GOOD | {"response": text} for text in ("...", "\u200b", "<think>It was 1978.</think>")))
    assert audit("--max-unsupported", 0.9)[0] == 3
    assert all(record.error and not record.result for record in read_audit(tmp_path / "out.jsonl"))


def test_nothing_is_overwritten(audit, tmp_path):
    write(tmp_path, GOOD)
    audit()
    (tmp_path / "notes.jsonl").write_text('{"mine": 1}')
    (tmp_path / "link.jsonl").symlink_to("log.jsonl")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.jsonl")}
    with FileLock(tmp_path / ".busy.jsonl.lock"):
        refusals = {
            "other input or settings": audit("--verify"),
            "is the input": audit("--restart", out="link.jsonl"),
            "not an audit's result": audit("--restart", out="notes.jsonl"),
            "Another audit": audit(out="busy.jsonl"),
            "ends in .jsonl": audit(out="out.xlsx"),
            "no column 'frage'": audit("--column", "question=frage"),
            "from 0 to 1": audit("--fail-above", 20),
        }
    for message, (code, _, err) in refusals.items():
        assert code == 2 and message in err
    assert {path: path.read_bytes() for path in tmp_path.glob("*.jsonl")} == before
    assert audit("--restart", "--model", tmp_path)[0] == 2
    assert (tmp_path / "out.jsonl").read_bytes() == before[tmp_path / "out.jsonl"]
    write(tmp_path, MADE_UP)
    assert (audit()[0], audit("--restart")[0]) == (2, 0)
    assert [one.id for one in read_audit(tmp_path / "out.jsonl")] == [7]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_format_1_still_opens(suffix):
    traced, failed = read_audit(SAMPLES / f"audit-format-1.{suffix}")
    assert (traced.id, traced.result.spans[0].citations[0].quote) == (
        "read",
        "The Velmor bridge opened in 1987.",
    )
    assert (failed.line, failed.result, "JSON" in failed.error) == (2, None, True)


def actors_under(parent):
    children = [
        int(one)
        for task in Path(f"/proc/{parent}/task").glob("*/children")
        for one in task.read_text().split()
    ]
    named = [one for one in children if b"_Actor" in Path(f"/proc/{one}/cmdline").read_bytes()]
    return named + [actor for one in children for actor in actors_under(one)]


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="finds two workers through /proc")
def test_ray_gives_the_local_results_though_a_worker_is_killed(audit, tmp_path, tiny_folder):
    write(
        tmp_path, *({**GOOD, "id": number, "response": f"In {1900 + number}."} for number in range(120)), "{"
    )
    options = ["--checker", tiny_checker(), "--no-cross-encoder", "--batch-size", "6"]
    audit(*options)
    command = ["audit", "log.jsonl", "--ray", "--out", "ray.jsonl", "--workers", "2", "--max-new-tokens", "4"]
    command += options
    out, expected = tmp_path / "ray.jsonl", (tmp_path / "out.jsonl").read_bytes()
    with subprocess.Popen([sys.executable, "-m", "headtrace", *command, "--model", tiny_folder]) as driver:
        try:
            while driver.poll() is None and not (out.exists() and out.stat().st_size):
                time.sleep(0.02)
            actors = actors_under(driver.pid)
            os.kill(actors[0], signal.SIGKILL)
            assert len(actors) == 2 and out.stat().st_size < len(expected)
            assert driver.wait(300) == 1
        finally:
            driver.terminate()
    assert out.read_bytes() == expected


def test_a_failed_batch_is_logged_with_its_cause_and_its_rows_are_still_judged(tiny_tracer, caplog):
    fields = [
        {"question": QUESTION, "documents": [text], "answer": "1987"} for text in (BRIDGE, BRIDGE * 999)
    ]
    block = [(place, RawRow(Path("log"), "line", place, row)) for place, row in enumerate(fields, 1)]
    good, bad = (json.loads(line) for _, line in Worker(tiny_tracer, "", Reader({}))(block))
    assert "Rows 1 to 2 failed as a batch" in caplog.text and "window" in caplog.text
    assert not good.get("error") and "window" in bad["error"]
