"""The threshold, diagnosis, repair and the reviewer, through the commands and on the tiny model."""

import csv
import json
from pathlib import Path

import pytest
from scripted import doubting, script_verdicts
from serving import script
from tiny import BRIDGE, QUESTION, SOUP
from upstream import completion, upstream_server

from headtrace.audit import read_audit
from headtrace.audit.thresholds import at_threshold
from headtrace.cli.options import TracerOptions
from headtrace.judge import diagnosis
from headtrace.judge.probe import Probe

SOUND, OLD, LONG, MADE_UP = "It is a bridge [1].", "It is old.", "It is long.", "Zork built it [2]."


@pytest.fixture(autouse=True)
def loaded(monkeypatch):
    """The tracers that commands have loaded, with scripted verdicts. Their documents always answer."""
    tracers, load = [], TracerOptions.load

    def scripted(*arguments):
        tracers.append(tracer := load(*arguments))
        script_verdicts(monkeypatch, tracer, doubting)
        return tracer

    weights = diagnosis.Weights(answerable=Probe({}, 4), sentence=Probe({"asked": 99}))
    monkeypatch.setattr(diagnosis, "stored_weights", lambda: {"heads alone": weights})
    monkeypatch.setattr(TracerOptions, "load", scripted)
    monkeypatch.setenv("COLUMNS", "200")
    return tracers


@pytest.fixture
def ask(headtrace, tiny_folder):
    return lambda *more: json.loads(headtrace("ask", *more, "--model", tiny_folder, "--json")[1])


@pytest.fixture
def audit(headtrace, tiny_folder):
    def run(*more, out="out.jsonl"):
        code, printed, errors = headtrace("audit", "log.jsonl", "--out", out, "--model", tiny_folder, *more)
        return code, " ".join(f"{printed} {errors}".split())

    return run


def write_log(*answers, **fields):
    rows = [{"question": QUESTION, "documents": [BRIDGE], "answer": own} | fields for own in answers]
    Path("log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.mark.parametrize("question", [[], [""]])
def test_ask_checks_a_text_that_has_no_question(ask, question):
    result = ask(*question, "--doc", "soup.md", "bridge.txt", "--answer", LONG, "--flag-below", 0.8)
    assert (result["question"], [own["id"] for own in result["documents"]]) == ("", ["soup.md", "bridge.txt"])
    assert (result["claims"][0]["support"], "p_answerable" in result) == ("unsupported", False)


def test_ask_repairs_a_given_answer_and_its_own(ask, monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, written := f"{SOUND} {MADE_UP}")
    for more in (["--answer", written, "--no-diagnose"], []):
        result = ask(QUESTION, "--doc", "bridge.txt", "--repair", *more)
        assert (result["answer"], result["draft"]["answer"]) == (SOUND, written)
        assert result["draft"].get("diagnosis") == (None if more else "generation")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", "--doc", "bridge.txt"], "no question"),
        (["ask", "--doc", "bridge.txt", "suop.txt", "--answer", OLD], "suop.txt"),
        (["ask", "Why?", "--flag-below", 70], "--flag-below is 70"),
        (["ask", "Why?", "--reviewer", "me:secret@host"], "not an HTTP address"),
        (["serve", "--port", 0, "--reviewer-model", "big"], "--reviewer"),
        (["audit", "bridge.txt", "--out", "out.csv", "--flag-below", "nan"], "--flag-below is nan"),
    ],
)
def test_a_bad_option_is_named_before_a_model_loads(headtrace, arguments, cause):
    code, _, err = headtrace(*arguments, "--model", "absent")
    assert code == 2 and cause in err and "secret" not in err


def test_an_audit_says_whose_fault_each_failure_is(audit):
    write_log(SOUND, MADE_UP, OLD, "I don't know.")
    rows = [{"documents": [], "answer": "I don't know."}, {"question": "", "answer": OLD}]
    with Path("log.jsonl").open("a") as log:
        log.writelines(f"{json.dumps({'question': QUESTION, 'documents': [BRIDGE]} | own)}\n" for own in rows)
    code, said = audit(out="out.csv")
    assert (
        code == 0
        and (
            "Flagged answers where retrieval missed the answer 0 of 2 0.0% "
            "Flagged answers where the generator had the answer 2 of 2 100.0% "
            "Refusals where retrieval missed the answer 1 of 2 50.0% "
            "Refusals where the generator had the answer 1 of 2 50.0% "
            "Citation markers that are wrong 1 of 2 50.0% 6 of 6"
        )
        in said
    )
    cells = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines(keepends=True)))
    assert [own["diagnosis"] for own in cells] == ["", *["generation"] * 3, "retrieval", ""]
    assert cells[1]["wrong_markers"] == "[2]" and cells[3]["missed"] and not cells[5]["p_answerable"]
    assert "Refusals" not in audit("--no-diagnose")[1]


def test_a_log_of_summaries_needs_no_column_of_questions(audit):
    Path("log.jsonl").write_text(json.dumps({"documents": [SOUP, BRIDGE], "answer": MADE_UP}))
    code, said = audit("--max-unsupported", 0)
    assert code == 3 and "It has no question" in said


def test_an_audit_stores_repairs_and_gates_what_was_written(audit):
    write_log(SOUND, f"{SOUND} {MADE_UP}", MADE_UP, SOUND)
    code, said = audit("--repair", "--max-unsupported", 0.4, out="out.csv")
    assert code == 3 and "repaired 1 of 2" in said and "nothing left 1 of 2" in said
    assert "as they were written" in said and f"unsupported: {MADE_UP}" in said
    records = list(read_audit("out.csv"))
    assert [own.outcome for own in records] == ["passed", "flagged", "flagged", "passed"]
    assert (records[1].result.answer, records[1].claim_counts["unsupported"]) == (SOUND, 1)
    cells = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines(keepends=True)))
    assert [(own["answer"], own["repair"], own["repaired_answer"]) for own in cells[1:3]] == [
        (f"{SOUND} {MADE_UP}", "repaired", SOUND),
        (MADE_UP, "withheld", ""),
    ]
    assert audit("--repair", "--max-unsupported", 0, "--flag-below", 0, out="out.csv")[0] == 0
    assert audit(out="out.csv")[0] == 2


def test_a_finished_audit_is_gated_at_another_threshold_without_a_model(audit, loaded):
    def verdicts(records):
        results = [own.checked for own in records]
        return [(own.diagnosis, [(c.is_flagged, c.citations) for c in own.claims()]) for own in results]

    write_log(SOUND, OLD, LONG, f"Bye! {MADE_UP}")
    audit()
    stored = Path("out.jsonl").read_bytes()
    for threshold, flagged in ((0.2, 1), (0.8, 3)):
        loaded.clear()
        code, said = audit("--flag-below", threshold, "--max-unsupported", 0.5)
        assert (code, loaded, Path("out.jsonl").read_bytes()) == (3 * (flagged > 2), [], stored)
        assert f"unsupported claim {flagged} of 4" in said and "keeps the flags of the default" in said
        assert f"</b> {flagged} of 4" in Path("out.report.html").read_text(encoding="utf-8")
        audit("--flag-below", threshold, "--restart", out="fresh.jsonl")
        moved = [at_threshold(own, threshold) for own in read_audit("out.jsonl")]
        assert verdicts(moved) == verdicts(read_audit("fresh.jsonl"))
    assert "unsupported claim 2 of 4" in audit()[1]


def test_results_keep_one_threshold_and_never_pass_at_one_that_was_not_asked_for(audit):
    write_log(OLD, OLD)
    assert audit("--flag-below", 0.2, "--limit", 1, "--max-unsupported", 0)[0] == 0
    assert audit("--flag-below", 0.8, "--max-unsupported", 0.5)[0] == 3
    assert [(own.result.flag_below, own.outcome) for own in read_audit("out.jsonl")] == [(0.2, "passed")] * 2
    code, said = audit("--max-unsupported", 0)
    assert code == 2 and "made with --flag-below 0.2" in said
    assert audit("--restart", "--limit", 1)[0] == audit("--flag-below", 0.2, "--max-unsupported", 0)[0] == 0
    assert [own.result.flag_below for own in read_audit("out.jsonl")] == [None, None]


def test_compare_needs_one_threshold_but_not_the_same_extras(audit, headtrace):
    write_log(SOUND, f"{SOUND} {OLD}", LONG)
    audit("--flag-below", 0.2, out="old.jsonl")
    audit("--repair", "--no-diagnose", out="new.jsonl")
    code, _, err = headtrace("compare", "old.jsonl", "new.jsonl")
    assert code == 2 and "(--flag-below 0.2 against the default threshold). Add --flag-below" in err
    for threshold, flagged in ((0.2, 0), (0.5, 1), (0.8, 2)):
        code, out, _ = headtrace("compare", "old.jsonl", "new.jsonl", "--flag-below", threshold, "--json")
        assert (code, json.loads(out)["old_flagged"], json.loads(out)["new_flagged"]) == (0, flagged, flagged)


def test_a_reviewer_is_counted_and_compared_and_its_address_is_kept_nowhere(audit, headtrace):
    write_log(SOUND, LONG)
    with upstream_server() as server:
        address = server.url.replace("//", "//me:secret@") + "/v1?key=secret"
        reviewed = "--reviewer", address, "--reviewer-model"
        server.reply = completion('{"verdict": "unsupported"}')
        said = audit(*reviewed, "big", out="big.csv")[1] + audit(*reviewed, "small", out="small.csv")[1]
        server.status = 500
        said += audit(*reviewed, "big", out="failed.csv")[1]
    assert "opinion 1 of 2" in said and "reviewed by big." in said
    assert "review failed 1 of 2" in said and "status 500" in said
    written = said + "".join(path.read_text(encoding="utf-8") for path in Path().glob("*.*"))
    assert "secret" not in written and server.seen[0][1]["Authorization"].startswith("Basic")
    assert audit(out="big.csv")[0] == 2 and audit(out="none.csv")[0] == 0
    for other, code, cause in (
        ("small.csv", 2, "reviewer (big against small)"),
        ("none.csv", 2, "use of a reviewer"),
        ("failed.csv", 1, "reviewer failed"),
    ):
        found, _, err = headtrace("compare", "big.csv", other)
        assert found == code and cause in err
