"""The audit's own work, on results that are written by hand: counts, order, gates and stored formats."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow.parquet
import pytest
from audit.scripted_log import (
    ADDED,
    DOCUMENT,
    DOUBTED,
    HELLO,
    ODD,
    RIGHT,
    SAMPLES,
    SUFFIXES,
    WRONG,
    row,
    write_log,
    write_rows,
)

from headtrace.audit import read_audit
from headtrace.cli.options import TracerOptions
from headtrace.errors import InputError, ModelError
from headtrace.results import Span


def test_the_summary_and_the_report_lead_with_the_riskiest_flagged_claims(audit):
    write_log(RIGHT, DOUBTED, f"{HELLO}\n{ADDED}\n{WRONG}\n{RIGHT}", ADDED, HELLO)
    code, out, _ = audit()
    assert code == 0 and out.startswith(
        "Answers with a contradicted or unsupported claim 3 of 5 60.0% "
        "Answers with a contradicted claim 1 of 5 20.0% Claims contradicted or unsupported 4 of 6 66.7%"
    )
    assert (
        f"0.98 row3: How long? contradicted: {WRONG} document 1 says: {DOCUMENT} and 1 more "
        f"0.80 row4: How long? unsupported: {ADDED} "
        f"0.40 row2: How long? possibly unsupported: {DOUBTED} Where the words came from"
    ) in out
    page = Path("out.report.html").read_text(encoding="utf-8")
    order = [">row3<", f"claim:</b> <bdi>{WRONG}", ">row4<", ">row2<", ">row1<", "Answers from memory"]
    assert sorted(order, key=page.index) == order


def test_a_document_that_contradicts_an_answer_is_not_listed_as_never_used(audit):
    write_rows([row("wrong", WRONG) | {"documents": [DOCUMENT, "Soup."]}])
    assert "Documents never used 1 of 2" in audit()[1]
    unused = Path("out.report.html").read_text(encoding="utf-8").split("<h2>Documents never used")[1]
    assert "Soup." in unused and DOCUMENT not in unused


def test_an_answer_from_memory_with_no_flagged_claim_is_in_the_second_layer(audit, tracer, monkeypatch):
    span = Span(start=9, end=12, text="412", source="memory", p_context=0.1, citations=[], conflicts=[])
    trace = tracer.trace
    monkeypatch.setattr(tracer, "trace", lambda *row, **_: trace(*row).model_copy(update={"spans": [span]}))
    write_log(RIGHT)
    code, out, err = audit("--max-unsupported", 0, "--fail-above", 0.5)
    assert code == 3 and "1 of 1 answers are from memory" in err and "contradicted" not in err
    assert out.endswith(f"Other answers from memory row1: How long? -> {RIGHT}") and "Worst" not in out
    assert '<span class="tag">From memory' in Path("out.report.html").read_text(encoding="utf-8")


def test_a_flagged_claim_stays_text(audit):
    write_log(ODD)
    _, out, _ = audit(out="out.csv")
    assert r"<script>[red]\x1b[31m" in out and "\x1b" not in out
    assert "<script>[red]" not in Path("out.report.html").read_text(encoding="utf-8")
    (cells,) = table("out.csv")
    assert cells["flagged_claims"].startswith("'=SUM") and json.loads(cells["claims"])[0]["text"] == ODD


def table(name):
    if str(name).endswith(".parquet"):
        return pyarrow.parquet.read_table(name).to_pylist()
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_records_carry_risk_checker_counts_and_claims(audit, suffix):
    write_log(f"{HELLO}\n{ADDED}\n{WRONG}\n{DOUBTED}")
    audit(out=f"out.{suffix}")
    counts = {"supported": 0, "contradicted": 1, "unsupported": 2, "no_claim": 1}
    (record,) = read_audit(f"out.{suffix}")
    assert (record.format_version, record.claim_counts, record.result.risk) == (4, counts, 0.98)
    if suffix == "jsonl":
        line = json.loads(Path("out.jsonl").read_text())
        assert (line["claim_counts"], line["checker"], len(line["claims"])) == (counts, "tiny-checker", 4)
        return
    (cells,) = table(f"out.{suffix}")
    assert {support: int(cells[support]) for support in counts} == counts
    assert (float(cells["risk"]), cells["checker"], cells["conflicts"]) == (0.98, "tiny-checker", DOCUMENT)
    assert cells["flagged_claims"].split("\n") == [WRONG, ADDED, DOUBTED]
    assert json.loads(cells["claims"])[2] == {"text": WRONG, "support": "contradicted", "p_supported": 0.02}


def test_the_gate_fails_only_above_its_share(audit):
    write_log(RIGHT, WRONG, HELLO, ADDED)
    assert [audit("--max-unsupported", share)[0] for share in (0, 0.49, 0.5, 1)] == [3, 3, 0, 0]
    assert "2 of 4 answers have a contradicted" in audit("--max-unsupported", 0.25, "--fail-above", 1)[2]
    for share in (20, -0.1, "nan"):
        code, _, err = audit("--max-unsupported", share)
        assert code == 2 and "--max-unsupported is" in err and "from 0 to 1" in err


def test_it_says_what_judged_the_answers(audit, tracer):
    write_log(RIGHT, WRONG)
    for checker, flags, words in (("tiny-checker", [], "and tiny-checker"), (None, ["--no-check"], "alone")):
        tracer.checker = checker
        for shown in (audit("--restart", *flags)[1], Path("out.report.html").read_text(encoding="utf-8")):
            assert f"2 of 2 answers were judged by heads {words}" in shown


def test_the_checker_is_a_setting_that_a_resumed_audit_must_share(audit, tracer):
    write_log(RIGHT)
    audit("--checker", "mine")
    assert (tracer.options.checker, tracer.options.check) == ("mine", True)
    for other in ([], ["--checker", "mine", "--no-check"]):
        code, _, err = audit(*other)
        assert code == 2 and "other input or settings" in err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_format_1_opens_with_none_for_what_was_not_judged(suffix):
    traced, failed = read_audit(SAMPLES / f"audit-format-1.{suffix}")
    result = traced.result
    assert (traced.format_version, traced.claim_counts, result.risk, result.checker) == (1, None, None, None)
    assert [(claim.support, claim.citations[0].end) for claim in result.claims()] == [(None, 33)]
    assert failed.claim_counts is None


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_formats_2_and_3_open(suffix, version):
    traced, failed = read_audit(SAMPLES / f"audit-format-{version}.{suffix}")
    assert (traced.format_version, bool(traced.row), bool(traced.files)) == (version, *[version == 3] * 2)
    assert (traced.result.risk, traced.result.checker) == (0.97, "tiny-checker")
    assert traced.claim_counts == {"supported": 2, "contradicted": 1, "unsupported": 0, "no_claim": 0}
    claim = traced.result.claims()[2]
    assert traced.result.answer[claim.faults[0].start : claim.faults[0].end] == "500 metres"
    assert claim.conflicts and "JSON" in failed.error


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_format_4_opens_with_its_repair_and_counts_the_draft(suffix):
    repaired, failed = read_audit(SAMPLES / f"audit-format-4.{suffix}")
    result, draft = repaired.result, repaired.checked
    assert (repaired.format_version, repaired.outcome, result.outcome) == (4, "flagged", "passed")
    assert (draft.flag_below, draft.diagnosis, repaired.claim_counts["contradicted"]) == (
        0.6,
        "generation",
        1,
    )
    assert draft.claims()[0].markers[0].is_right and result.repairs[0].after in result.answer
    assert "JSON" in failed.error


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "later.jsonl").write_text('{"format_version": 5}\n')
    with pytest.raises(InputError, match="later release"):
        next(read_audit(tmp_path / "later.jsonl"))


def write_older(name, version):
    """As the release with that format left it: a finished table, or a journal cut short."""
    sample = SAMPLES / f"audit-format-{version}.{name.rpartition('.')[2].replace('partial', 'jsonl')}"
    Path(name).write_bytes(sample.read_bytes()[: -20 if sample.suffix == ".jsonl" else None])
    return Path(name).read_bytes()


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    "names", [["out.jsonl"], ["out.parquet"], ["out.csv.partial"], ["out.csv", "out.csv.partial"]]
)
def test_an_earlier_releases_output_is_kept_and_its_rows_are_judged_anew(audit, names, version):
    write_log(WRONG, RIGHT)
    old, out = {name: write_older(name, version) for name in names}, names[0].removesuffix(".partial")
    code, _, err = audit("--max-unsupported", 0.4, out=out)
    found = [(record.format_version, record.result.risk) for record in read_audit(out)]
    assert (code, found) == (3, [(4, 0.98), (4, 0.05)])
    for name, content in old.items():
        kept = Path(name.replace("out.", f"out.format-{version}."))
        assert f"kept as {kept}" in err and kept.read_bytes() == content
        assert next(read_audit(kept)).format_version == version
    assert "earlier release" not in audit(out=out)[2]


def test_an_earlier_releases_output_stays_where_the_audit_cannot_run(audit, monkeypatch):
    def fail(_):
        raise ModelError("It cannot be loaded.")

    write_log(RIGHT)
    old = write_older("out.jsonl", 3)
    with monkeypatch.context() as broken:
        broken.setattr(TracerOptions, "load", fail)
        refusals = {"cannot be loaded": audit()}
    Path("out.format-3.jsonl").write_text("mine")
    refusals["which exists"] = audit()
    for message, (code, _, err) in refusals.items():
        assert code == 2 and message in err
    assert Path("out.jsonl").read_bytes() == old
    assert audit("--restart")[0] == 0 and Path("out.format-3.jsonl").read_text() == "mine"


def test_ragtruth_gives_a_row_for_each_response(audit, tracer):
    asked = {"question": "How long?", "passages": f"passage 1:{DOCUMENT}\n\npassage 2:It is steel.\n\n"}
    responses = [{"response": text, "model": "gpt", "labels": []} for text in (RIGHT, WRONG)]
    sources = [
        {"source_id": 7, "source": asked, "responses": responses},
        {"source_id": 8, "source": DOCUMENT, "responses": [{"model": "gpt"}, responses[0]]},
        {"source_id": 9, "source": None, "responses": responses[:1]},
        {"source_id": 10, "source": asked, "responses": []},
        {"question": "Mine?", "documents": [DOCUMENT], "answer": RIGHT, "source": "web", "responses": [1, 2]},
    ]
    Path("log.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, sources)).encode()))
    assert audit("--limit", 1, log="log.gz")[0] == 0 and audit(log="log.gz")[0] == 1
    records = list(read_audit("out.jsonl"))
    assert [(record.id, record.line) for record in records[:5]] == [
        ("7-1", 1),
        ("7-2", 1),
        ("8-1", 2),
        ("8-2", 2),
        ("9-1", 3),
    ]
    assert tracer.calls[:2] == [("How long?", [DOCUMENT, "It is steel."], text) for text in (RIGHT, WRONG)]
    assert [call[1] for call in tracer.calls[2:]] == [[DOCUMENT]] * 2 and tracer.calls[3][0] == "Mine?"
    assert [record.error.split(".")[0] for record in records if record.error] == [
        "Line 2: It has no text in response 1",
        "Line 3: It has a source that cannot be read",
        "Line 4: It has no responses",
    ]
