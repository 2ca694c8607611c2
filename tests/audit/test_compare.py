"""headtrace compare"""

import json
from dataclasses import replace

import pytest
from audit.scripted_log import ADDED, BAD, HELLO, ODD, RIGHT, SAMPLES, WRONG, row, write_rows

from headtrace.audit import read_audit
from headtrace.stats import paired_change


@pytest.fixture
def compare(audit, headtrace):
    def run(old, new, *flags, new_flags=()):
        for name, rows, more in (("old.jsonl", old, ()), ("new.csv", new, new_flags)):
            write_rows(rows)
            audit("--restart", *more, out=name)
        return headtrace("compare", "old.jsonl", "new.csv", *flags)

    return run


def rows_of(*answers):
    return [row(f"row{place}", answer, f"Question {place}?") for place, answer in enumerate(answers, 1)]


def test_a_clear_rise_fails_and_lists_its_rows(compare, headtrace):
    old, new = rows_of(*[RIGHT] * 18, ADDED, RIGHT), rows_of(*[WRONG] * 8, *[RIGHT] * 11, HELLO)
    code, out, err = compare(old, new[::-1])
    assert code == 3 and out.startswith("Support got worse.") and "Incomplete" not in err
    assert "Old 5.0% (1) New 40.0% (8) Change +35.0 points (95% interval" in out
    assert f"got worse: 8 row1: Question 1? was supported: {RIGHT} now contradicted: {WRONG}" in out
    assert "got better: 1 row19:" in out and "Other changes: 1 row20:" in out
    code, out, _ = headtrace("compare", "new.csv", "old.jsonl", "--json")
    found = json.loads(out)
    expected = paired_change([0] * 18 + [1, 0], [1] * 8 + [0] * 12)
    assert (code, found["verdict"], found["change"]) == (0, "better", expected.model_dump())
    assert [change["direction"] for change in found["changed"]] == ["worse", *["better"] * 8, "other"]
    assert found["changed"][0]["new"]["claim"] == ADDED


def test_one_row_is_no_clear_change_unless_a_limit_is_given(compare, headtrace):
    code, out, _ = compare(rows_of(*[RIGHT] * 10), rows_of(ODD, *[RIGHT] * 9))
    assert code == 0 and out.startswith("No clear change") and r"<script>[red]\x1b[31m" in out
    codes = [headtrace("compare", "old.jsonl", "new.csv", "--max-increase", most)[0] for most in (0, 0.1, 10)]
    assert codes == [3, 0, 2]


def test_rows_without_lasting_ids_are_paired_by_their_question(compare):
    old, new = ([own | {"id": None} for own in rows_of(RIGHT, WRONG, ADDED)] for _ in range(2))
    found = json.loads(compare(old, new[1:] + new[:1], "--json")[1])
    assert (found["pairs"], found["paired_by_question"], found["changed"]) == (3, 3, [])
    code, _, err = compare([row("a"), row("b")], [row("c"), row("d")])
    assert code == 2 and "can be paired" in err


def test_duplicate_ids_pair_in_order(compare):
    found = json.loads(compare([row(1), row(1, WRONG), row(1)], [row("1"), row("1", WRONG)], "--json")[1])
    assert (found["pairs"], found["changed"], found["unpaired"]["only_in_old"][0]["line"]) == (2, [], 3)


def test_it_says_what_could_not_be_paired(compare):
    rows = rows_of(*[RIGHT] * 6)
    code, out, _ = compare([*rows[:5], BAD], [rows[0] | {"question": "Another?"}, *rows[1:], BAD])
    assert code == 1 and out.endswith(
        "1 only in old: row1 2 only in new: row1, row6 1 not judged in old: 6 1 not judged in new: 7"
    )
    code, _, err = compare(rows, [*rows[:5], rows[5] | {"answer": ""}])
    assert code == 1 and "could not be judged in new.csv" in err
    for old, new in ((rows, rows[:2]), (rows[:2], rows)):
        code, _, err = compare(old, new)
        assert code == 1 and "Only 2 of the 6" in err
    assert compare([*rows[:5], BAD], rows)[0] == 0


def test_an_audit_that_stopped_early_does_not_pass(compare):
    code, _, err = compare(rows_of(*[RIGHT] * 6), rows_of(*[RIGHT] * 5, WRONG), new_flags=["--limit", 5])
    assert code == 1 and "only 5 rows against 6" in err


def judged_by(record, **changes):
    return replace(record, result=record.result.model_copy(update=changes))


OTHER_JUDGES = {
    "options such as": lambda record: replace(record, run="other"),
    "the release (this one against an earlier one)": lambda record: replace(record, format_version=3),
    "the profile, the precision or the use of a reviewer": lambda record: replace(record, judge="other"),
    "the files of the retriever r": lambda record: replace(record, files={"retriever:r": "2"}),
    "the model (tiny against": lambda record: judged_by(record, model="large"),
    "the checker (tiny-checker against other)": lambda record: judged_by(record, checker="other"),
    "heads alone": lambda record: judged_by(record, checker=None if record.line == 1 else "tiny-checker"),
}


@pytest.mark.parametrize("cause", OTHER_JUDGES)
@pytest.mark.parametrize("answer", [RIGHT, WRONG])
def test_audits_by_different_judges_neither_pass_nor_fail(audit, headtrace, cause, answer):
    for name, said, change in (("old.jsonl", RIGHT, replace), ("new.jsonl", answer, OTHER_JUDGES[cause])):
        write_rows(rows_of(*[said] * 9))
        audit(out=name)
        records = [change(replace(record, files={"retriever:r": "1"})) for record in read_audit(name)]
        write_rows([record.to_json() for record in records], name)
    code, out, err = headtrace("compare", "old.jsonl", "new.jsonl", "--max-increase", 0.5)
    assert (code, out) == (2, "") and cause in err and "with the same command" in err


def test_two_judges_of_one_log_are_compared_but_gate_nothing(audit, headtrace):
    for name, said in (("old.jsonl", RIGHT), ("other.jsonl", WRONG)):
        write_rows(rows_of(*[said] * 9))
        audit(out=name)
    stricter = (replace(judged_by(own, answer=RIGHT), judge="other") for own in read_audit("other.jsonl"))
    write_rows([record.to_json() for record in stricter], "new.jsonl")
    assert "add --judges" in headtrace("compare", "old.jsonl", "new.jsonl")[2]
    code, out, _ = headtrace("compare", "old.jsonl", "new.jsonl", "--judges")
    assert code == 0 and "the judge's" in out and "100.0% (9)" in out
    for wrong, cause in (
        (["other.jsonl"], "different answers"),
        (["new.jsonl", "--max-increase", 0], "no gate"),
    ):
        code, _, err = headtrace("compare", "old.jsonl", *wrong, "--judges")
        assert code == 2 and cause in err


def test_a_further_language_is_no_other_judge(compare, tracer):
    tracer.on_trace = lambda traced: setattr(tracer, "checker", "multilingual" if traced == 3 else "english")
    assert compare(rows_of(RIGHT, RIGHT), rows_of(RIGHT, RIGHT))[0] == 0


def test_a_servers_withheld_answers_count_by_their_drafts(audit, headtrace):
    write_rows(rows_of(*[WRONG] * 9))
    audit()
    drafts = [replace(record, run="serve") for record in read_audit("out.jsonl")]
    emptied = {"answer": "It was withheld.", "judged_claims": [], "abstained": True}
    withheld = [judged_by(record, draft=record.result, **emptied) for record in drafts]
    failed = judged_by(drafts[0], risk=None, judged_claims=[], error="It timed out.")
    write_rows([record.to_json() for record in drafts], "old.jsonl")
    write_rows([record.to_json() for record in (*withheld, failed)], "new.jsonl")
    first, *_, last = read_audit("new.jsonl")
    assert (first.outcome, first.claim_counts["contradicted"]) == ("flagged", 1)
    assert (last.outcome, last.error, last.result.answer) == ("not_checked", "It timed out.", WRONG)
    code, out, _ = headtrace("compare", "old.jsonl", "new.jsonl", "--json")
    assert (code, json.loads(out)["new_flagged"], len(json.loads(out)["gaps"])) == (1, 9, 1)


def test_earlier_formats_are_compared_where_they_have_verdicts(headtrace):
    new = SAMPLES / "audit-format-3.parquet"
    code, out, err = headtrace("compare", SAMPLES / "audit-format-2.csv", new)
    assert code == 1 and "among 1 paired" in out and "does not record options" in err
    for old, message in (
        ("audit-format-1.jsonl", "format 1"),
        ("claims.jsonl", "not an audit's"),
        ("no", "Cannot read"),
    ):
        code, _, err = headtrace("compare", SAMPLES / old, new)
        assert code == 2 and message in err
