"""calibrate and eval on labelled claims."""

import json
import os
import sys

import pytest
from scripted import script_verdicts
from tiny import BRIDGE, QUESTION, SOUP, tiny_checker

from headtrace import Tracer
from headtrace.backends.local.backend import LocalBackend
from headtrace.judge.network import Network
from headtrace.profiles import profile as profile_module
from headtrace.profiles.profile import PRIORS, Profile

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


def test_enough_labels_of_ones_own_give_a_probe_and_its_own_combiners(
    headtrace, tiny_folder, tiny_tracer, tmp_path, labels, monkeypatch
):
    monkeypatch.setattr("headtrace.cli.calibrate._FOR_A_PROBE", 1)
    own = ("--only", "claims", "--scenes", 2, "--data", labels, "--out", "probed")
    code, _, err = headtrace("calibrate", tiny_folder, *own)
    assert code == 0, err
    fitted, default = (Profile.load(folder).summary.claims for folder in (tmp_path / "probed", PRIORS))
    assert "mine" in fitted.rows and fitted.combiners["check=False"] != default.combiners["check=False"]


def test_only_claims_adds_a_probe_and_keeps_the_heads(headtrace, tiny_folder, tiny_tracer, tmp_path, labels):
    code, out, err = headtrace("calibrate", tiny_folder, "--only", "claims", "--scenes", 2, "--out", "probed")
    assert (code, "Claim probe:" in out) == (0, True), err
    before, after = tiny_tracer.pipeline.profile, Profile.load(tmp_path / "probed")
    assert after.summary.model_dump(exclude={"claims", "heads_sha256"}) == before.summary.model_dump(
        exclude={"claims", "heads_sha256"}
    )
    assert after.summary.claims.combiners == Profile.load(PRIORS).summary.claims.combiners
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
    assert (code, "The old weights are kept." in out) == (0, True), err
    summary = Profile.load(tmp_path / "own").summary
    assert summary.calibration["own_rows"] > 0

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
        "faulty answers with a fault flagged": 2 / 3,
        "faulty claims taken for no claim": 0,
        "faulty claims flagged or reviewed": 2 / 3,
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


def marked(tmp_path, count, is_faulty):
    """Claims that the scripted checker all passes. The user may hold those with a number to be at fault."""
    rows = [
        {"question": QUESTION, "documents": [f"{BRIDGE} Pier {at}."], "answer": f"The bridge {said}."}
        | {"support": "unsupported" if is_faulty(at) else "supported"}
        for at in range(count)
        for said in [f"opened in {2000 + at} to 300 cars" if at % 2 else "opened"]
    ]
    (tmp_path / "marks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return ["--data", "marks.jsonl"]


@pytest.mark.parametrize(
    ("count", "is_faulty", "is_better"),
    [(48, lambda at: not at % 2, True), (48, lambda at: at % 2, False), (6, lambda at: not at % 2, False)],
    ids=["against the shipped weights", "with them", "too few"],
)
def test_labels_change_the_weights_only_where_that_helps(
    headtrace, tiny_folder, tiny_tracer, tmp_path, monkeypatch, count, is_faulty, is_better
):
    script_verdicts(monkeypatch, tiny_tracer)
    lengths = Network(inputs={"length": [1.0]}, offsets=[0.0], outputs=[0.3], bias=0.0)
    for combiner in profile_module.general_weights().combiners.values():
        monkeypatch.setattr(combiner, "fault", lengths)
    code, out, err = headtrace("calibrate", tiny_folder, *marked(tmp_path, count, is_faulty), "--out", "own")
    assert (code, "before: " in out, "new weights are better" in out) == (0, True, is_better), err
    tracer = Tracer.from_pretrained(tiny_folder, profile=tmp_path / "own")
    short, long = (
        tracer.trace(QUESTION, [BRIDGE], f"The bridge opened{end}.").risk
        for end in ("", " in 2077 to 300 cars")
    )
    assert (short > long) == is_better


@pytest.mark.parametrize(("floor", "shares"), [(0, (0.15, 0.25)), (0.999, (0, 0))])
def test_a_threshold_is_chosen_for_a_share_of_false_alarms(
    headtrace, tiny_folder, tmp_path, monkeypatch, floor, shares
):
    # Half the rows have a wrong number. Where that sets their probability they tie, and none may be flagged.
    monkeypatch.setattr("headtrace.judge.support.floors._WRONG_NUMBER", floor)
    data, using = marked(tmp_path, 40, lambda at: at > 35), ["--model", tiny_folder, "--json"]
    shown = json.loads(headtrace("eval", data[1], *using, "--false-alarms", 0.25)[1])["trade_off"][
        "thresholds"
    ]
    (chosen,) = [own for own in shown if own["is_chosen"]]
    assert shares[0] <= chosen["false_alarms"]["value"] <= shares[1] and (floor or len(shown) > 3)
    figures = figures_of(headtrace("eval", data[1], *using, "--flag-below", chosen["flag_below"])[1])
    assert figures["marks: faithful answers with a warning"]["headtrace"] == chosen["false_alarms"]["value"]
    code, out, _ = headtrace("calibrate", tiny_folder, *data, "--false-alarms", 0.25, "--out", "own")
    (combiner,) = Profile.load(tmp_path / "own").summary.claims.combiners.values()
    assert (code, "chosen" in out, combiner.flag_below) == (
        0,
        True,
        pytest.approx(chosen["flag_below"], abs=2e-4),
    )


def test_the_checker_is_tuned_on_many_labels_and_kept_only_if_it_is_better(
    headtrace, tiny_folder, tmp_path, monkeypatch
):
    tuning = ["calibrate", tiny_folder, "--checker", tiny_checker(), "--tune-checker", "own.safetensors"]
    data = marked(tmp_path, 40, lambda at: at % 2)
    assert "needs 200 labelled claims" in headtrace(*tuning, *data)[2]
    monkeypatch.setattr("headtrace.training.support.calibration._FEWEST_FOR_TUNING", 40)
    code, out, err = headtrace(*tuning, *data)
    assert (code, "after: " in out) == (0, True), err
    assert (tmp_path / "own.safetensors").exists() == ("new weights are better" in out)
