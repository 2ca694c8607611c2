"""calibrate and eval on labelled claims."""

import json
import os
import sys

import pytest
from scripted import script_verdicts
from tiny import BRIDGE, QUESTION, SOUP, tiny_checker

from headtrace.backends.local.backend import LocalBackend
from headtrace.profiles.profile import Profile

ANSWERS = [
    {"answer": "The bridge opened in 1987.", "support": "supported", "evidence": "opened in 1987"},
    {"answer": "The bridge opened in 1978.", "support": "contradicted", "span": "1978"},
    {"answer": "It is granite.", "support": "unsupported"},
    {"answer": "The bridge is made of steel.", "support": "unsupported"},  # the scripted checker misses it
]


@pytest.fixture
def labels(tmp_path):
    rows = [
        {"question": QUESTION, "documents": [f"{BRIDGE[:33]}{end}"], "answers": ANSWERS} for end in ("", " ")
    ]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "mine.jsonl"


def figures_of(out):
    return {
        figure["measure"]: {name: score["value"] for name, score in figure["methods"].items()}
        for figure in json.loads(out)["figures"]
    }


def test_only_claims_adds_a_probe_and_keeps_the_heads(headtrace, tiny_folder, tiny_tracer, tmp_path, labels):
    code, out, err = headtrace("calibrate", tiny_folder, "--only", "claims", "--scenes", 2, "--out", "probed")
    assert (code, "Claim probe:" in out) == (0, True), err
    before, after = tiny_tracer.pipeline.profile, Profile.load(tmp_path / "probed")
    assert after.summary.model_dump(exclude={"claims", "heads_sha256"}) == before.summary.model_dump(
        exclude={"claims", "heads_sha256"}
    )
    # Three shares for each of 12 heads, two layers of 32 states, and a bias.
    assert after.arrays["claims"].shape == (2, 3 * 12 + 2 * 32 + 1)
    assert "short" in after.summary.claims.rows
    using = ["--model", tiny_folder, "--profile", "probed", "--json"]
    result = json.loads(headtrace("ask", QUESTION, "--doc", "bridge.txt", "--answer", "In 1987.", *using)[1])
    assert (len(result["claims"]), result["checker"]) == (1, tiny_checker())
    assert list(figures_of(headtrace("eval", labels, *using)[1])["mine: answer AUC"]) == [
        "headtrace", "check=False", "words alone", "heads alone",
    ]  # fmt: skip


def test_data_may_label_claims_and_spans(headtrace, tiny_folder, tmp_path, labels):
    (tmp_path / "spans.jsonl").write_text(
        json.dumps({"question": QUESTION, "documents": [BRIDGE], "answer": "1987"})
    )
    data = ["--data", labels, "--data", "spans.jsonl"]
    code, out, err = headtrace("calibrate", tiny_folder, "--scenes", 8, *data, "--out", "own")
    assert (code, "mine 8" in " ".join(out.split())) == (0, True), err
    summary = Profile.load(tmp_path / "own").summary
    assert summary.claims.rows["mine"] == 8 and summary.calibration["own_rows"] > 0

    measure = ("--model", tiny_folder, "--profile", "own", "--json")
    for seen in (labels, "spans.jsonl"):
        assert "fitted on all of these rows" in headtrace("eval", seen, *measure)[2]
    fresh = {
        "question": "Where?",
        "documents": ["It is in Oslo."],
        "answer": "In Oslo.",
        "support": "supported",
    }
    (tmp_path / "fresh.jsonl").write_text(json.dumps(fresh))
    code, out, err = headtrace("eval", labels, "fresh.jsonl", *measure)
    assert (code, "fitted on 8 of the rows" in err) == (0, True), err
    assert {name.partition(":")[0] for name in figures_of(out)} == {"fresh"}


def test_eval_counts_what_the_check_gets_right(headtrace, tiny_folder, tiny_tracer, labels, monkeypatch):
    checker = script_verdicts(monkeypatch, tiny_tracer)
    monkeypatch.setattr("headtrace.training.stored_checker.stored_checkers", lambda _: lambda _: checker)
    code, out, err = headtrace("eval", labels, "--model", tiny_folder, "--json")
    assert code == 0, err
    ours = {
        measure.removeprefix("mine: "): methods["headtrace"] for measure, methods in figures_of(out).items()
    }
    # Of three faulty answers it finds two, with 4 + 14 of their 4 + 14 + 28 marked characters.
    wanted = {
        "answer AUC": 2.5 / 3,
        "sentence AUC": 2.5 / 3,
        "answer F1": 0.8,
        "span F1, by characters": 2 * 18 / (18 + 46),
        "flagged exactly when faulty": 0.75,
        "right verdict on the marked claim": 0.75,
        "faithful answers with a warning": 0,
        "first citation is gold": 1,
    }
    assert {measure: ours[measure] for measure in wanted} == pytest.approx(wanted, abs=1e-3)

    monkeypatch.setattr(LocalBackend, "observe", lambda *_: pytest.fail("The first run stored this."))
    assert headtrace("eval", labels, "--model", tiny_folder, "--json")[1] == out
    assert "mine: answer AUC (8 rows)" in headtrace("eval", labels, "--model", tiny_folder)[1]


def test_eval_without_the_check_leaves_out_what_needs_it(headtrace, tiny_folder, labels):
    out = headtrace("eval", labels, "--model", tiny_folder, "--json", "--no-check")[1]
    methods = list(figures_of(out)["mine: answer AUC"])
    assert methods[0] == "check=False" and not {"headtrace", "checker alone"} & set(methods)


@pytest.mark.skipif(sys.platform != "linux", reason="names a pipe through /dev/fd")
@pytest.mark.parametrize(
    ("label", "task", "said"),
    [
        ({}, "all", "Verdicts"),
        ({"support": "supported"}, "claims", "faithful answers with a warning"),
        ({"support": "supported"}, "all", "Save the rows in a file"),
    ],
)
def test_rows_from_a_pipe_are_read_once(headtrace, tiny_folder, label, task, said):
    row = {"question": QUESTION, "documents": [BRIDGE], "answer": "1987"} | label
    reading, writing = os.pipe()
    os.write(writing, json.dumps(row).encode())
    os.close(writing)
    _, out, err = headtrace("eval", f"/dev/fd/{reading}", "--task", task, "--model", tiny_folder)
    os.close(reading)
    assert said in " ".join((out + err).split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["calibrate", "--data", "memerag.jsonl"], "forbid training"),
        (["calibrate", "--only", "claims", "--data", "spans.jsonl"], "--data that labels no claims"),
        (
            ["calibrate", "--only", "claims", "--scenes", 1, "--checker", ".", "--out", "p"],
            "Name one that loads",
        ),
        (["eval", "mine.jsonl", "--checker", "."], "Name one that loads"),
        (["eval", "mine.jsonl", "spans.jsonl"], "has no claim label"),
    ],
)
def test_mistakes_are_named(headtrace, tiny_folder, tmp_path, labels, arguments, message):
    sentence = {"sentence": "Ja.", "factuality": "Supported"}
    memerag = {"query_id": 1, "query": "Suppe?", "context": [{"text": SOUP}], "answer": [sentence]}
    (tmp_path / "memerag.jsonl").write_text(json.dumps(memerag))
    (tmp_path / "spans.jsonl").write_text(
        json.dumps({"question": QUESTION, "documents": [BRIDGE], "answer": "1987"})
    )
    code, out, err = headtrace(*arguments, "--model", tiny_folder)
    assert (code, out, message in " ".join(err.split())) == (2, "", True), err
    assert not (tmp_path / "p" / "profile.json").exists()
