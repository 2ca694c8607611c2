"""Repair: the edits keep the Markdown whole, and nothing flagged is left."""

import random
from types import SimpleNamespace

import pytest
from scripted import script_verdicts
from serving import script
from tiny import BRIDGE, QUESTION, SOUP

from headtrace.answering.repair import rewriting
from headtrace.answering.repair.editing import applied, edits_for
from headtrace.results import Fault
from headtrace.text.claims import find_statements

TABLE = "| a | b |\n|---|---|\n"


def without_bad(answer):
    changes = {(own.start, own.end): "" for own in find_statements(answer) if "BAD" in own.text}
    return applied(answer, edits_for(answer, changes))


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("One is fine. This is BAD. Two is fine.", "One is fine. Two is fine."),
        ("This is BAD. One is fine.\n", "One is fine.\n"),
        ("One is fine. This is BAD.\nTwo is fine.", "One is fine.\nTwo is fine."),
        ("One is fine.\n\nThis is BAD.\n\nTwo is fine.", "One is fine.\n\nTwo is fine."),
        ("One is fine.\r\n\r\nThis is BAD.\r\n", "One is fine."),
        ("Steps:\n\n1. Open it.\n2. Go BAD.\n3. Shut it.", "Steps:\n\n1. Open it.\n3. Shut it."),
        ("One is fine.\n\nAlso:\n- BAD one\n- BAD two\n\n# End\nFine.", "One is fine.\n\n# End\nFine."),
        ("# Top\nIt is fine.\n\n## Part\nIt is BAD.", "# Top\nIt is fine."),
        (f"{TABLE}| 1 | BAD |\n| 2 | fine |", f"{TABLE}| 2 | fine |"),
        (f"It is fine.\n\n{TABLE}| 1 | BAD |\n\nSo is this.", "It is fine.\n\nSo is this."),
        ("It is fine.\n\nRun:\n```sh\ncd x\nrm BAD\n```\n\nSo is this.", "It is fine.\n\nSo is this."),
        ("Note. **It is BAD. It is fine.**", "Note. **It is fine.**"),
        ("*It is BAD. It is fine.* So is this.", "*It is fine.* So is this."),
        ("**It is fine. It is BAD.** So is this.", "**It is fine.** So is this."),
        ("It is fine. ~~It is BAD. So is this.~~", "It is fine. ~~So is this.~~"),
        ("_It is fine.\nIt is BAD. So is my_name._", "_It is fine.\nSo is my_name._"),
        ("<b>It is BAD.</b> It is fine.", "It is fine."),
        ("It is 2 * 3. It is BAD * 4. It is fine.", "It is 2 * 3. It is fine."),
        ("It is fine. It is BAD. So BAD.\nSo is this.", "It is fine.\nSo is this."),
        ("BAD\n===\nIt is fine.", "It is fine."),
        ("> It is BAD.\n> It is fine.", "> It is fine."),
    ],
)
def test_a_removal_takes_what_cannot_stand_alone(answer, left):
    assert without_bad(answer) == left


def test_any_removal_keeps_the_other_bullets_and_sentences_byte_for_byte():
    pieces = ["Fine  é one. ", "Is BAD. ", "\n", "\n\n", "\n- ", "\n  - ", "\n> ", "*Fine* two! ", "\r\n"]
    for seed in range(300):
        answer = "".join(random.Random(seed).choices(pieces, k=12))
        left = without_bad(answer)
        assert "BAD" not in left
        assert [left.count(own) for own in ("Fine  é one.", "*Fine* two!")] == [
            answer.count(own) for own in ("Fine  é one.", "*Fine* two!")
        ], answer


@pytest.fixture
def tracer(tiny_tracer, monkeypatch):
    script_verdicts(monkeypatch, tiny_tracer)
    return tiny_tracer


def writing(monkeypatch, text):
    monkeypatch.setattr(rewriting.LocalRewriter, "__call__", lambda *_: iter([text]))


def test_a_contradiction_is_corrected_and_an_addition_removed(tracer, monkeypatch):
    writing(monkeypatch, "It opened in 1987.")
    answer = "<think>Hm.</think>It opened in 1978. Zork built it. The bridge is open, and Quux owns it."
    result = tracer.repair(QUESTION, [BRIDGE], answer)
    assert (result.answer, result.outcome) == (
        "<think>Hm.</think>It opened in 1987. The bridge is open.",
        "passed",
    )
    assert (result.draft.answer, result.draft.outcome) == (answer, "flagged")
    assert [own.kind for own in result.repairs] == ["corrected", "removed", "shortened"]
    assert all(answer[own.start : own.end] == own.before for own in result.repairs)


@pytest.mark.parametrize("text", ["It opened in 1978!", "It opened in 2041.", "It opened in **1987.", "Bye!"])
def test_a_correction_that_fails_or_brings_words_of_its_own_gives_way_to_removal(tracer, monkeypatch, text):
    writing(monkeypatch, text)
    assert tracer.repair(QUESTION, [BRIDGE], "It is a bridge. It opened in 1978.").answer == "It is a bridge."


@pytest.mark.parametrize(
    ("question", "left"),
    [
        ("How long is it?", " It is 412 m long."),
        ("How long was it in 1987?", " It is 412 m long."),
        ("How long is a walk of 2 crossings?", ""),
        ("How long is it if I double it?", ""),
    ],
)
def test_an_amount_that_the_question_may_have_changed_is_not_put_back(tracer, monkeypatch, question, left):
    writing(monkeypatch, "It is 412 m long.")
    result = tracer.repair(question, [BRIDGE], "It is a bridge. It is 1978 m long.")
    assert result.answer == "It is a bridge." + left


@pytest.mark.parametrize(
    ("more", "left"),
    [
        ("It cost 9 euros.", " It is 412 m long."),
        ("Its ramp is 30 m long.", ""),
        ("Its road is 1978 m long.", " It is 412 m long."),
    ],
)
def test_a_wrong_total_is_not_replaced_by_one_of_its_parts(tracer, monkeypatch, more, left):
    writing(monkeypatch, "It is 412 m long.")
    result = tracer.repair("How long is it?", [f"{BRIDGE} {more}"], "It is a bridge. It is 1978 m long.")
    assert result.answer == "It is a bridge." + left


@pytest.mark.parametrize(
    ("written", "left"),
    [
        (" 1987 to all.", " It opened in 1987 to all."),
        (" long 1987 to all.", ""),
        (" 1987 and it is 412 m long to all.", ""),
    ],
)
def test_the_local_model_only_swaps_a_short_value_for_a_copied_one(tracer, monkeypatch, written, left):
    monkeypatch.setattr(rewriting.LocalRewriter, "_written_on", lambda *_: written.lstrip())
    result = tracer.repair(QUESTION, [BRIDGE], "It is a bridge. It opened in 1978 to all.")
    assert result.answer == "It is a bridge." + left


def test_a_value_does_not_repeat_its_neighbours(tracer, monkeypatch):
    monkeypatch.setattr(rewriting.LocalRewriter, "_written_on", lambda *_: "412 per lane.")
    result = tracer.repair(
        QUESTION, ["The bridge takes 412 per lane."], "It is a bridge. It takes 1978 a lane."
    )
    assert result.answer == "It is a bridge."


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("According to the Courier, Zork built it.", None),
        ("For a small child, Zork is the dose.", None),
        ("Yes, based on the report, Zork built it.", None),
        ("Your complaint is with Zork.", None),
        ("**Dose:** If it is late, Zork helps.", None),
        ("Nach dem Bericht der Zeitung, sagt Zork, ist sie offen.", None),
        ("For a small child, the dose is 5 ml, says Zork.", "For a small child, the dose is 5 ml."),
        ("**Parking:** it is free, says Zork.", "**Parking:** it is free."),
        ("At the desk, add this record with Zork:", "At the desk, add this record:"),
        ("The flat is furnished, has its own patio and is near Zork.", None),
        ("The flat has a desk, a bed, and a Zork.", None),
        ("The flat has a desk, a bed, a Zork and a lamp.", "The flat has a desk, a bed and a lamp."),
        ("In the spring, the flat is warm and near Zork.", "In the spring, the flat is warm."),
        ("The flat is small, but it is warm and near Zork.", "The flat is small, but it is warm."),
    ],
)
def test_a_cut_leaves_a_main_clause_and_its_ending(text, left):
    fault = Fault(start=text.index("Zork"), end=text.index("Zork") + 4)
    claim = SimpleNamespace(text=text, start=0, faults=[fault])
    assert next(rewriting.without_faulty_clause(claim), None) == left


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("It is a long bridge [1], and Zork built it [2].", "It is a long bridge [1]."),
        ("It is a long bridge, and Zork built it [1].", "It is a long bridge [1]."),
        ("It is long. See [the long bridge, Zork](http://a.example).", "It is long."),
        ('It is long.\n\n```json\n{"a": "It is a long bridge", "b": "Zork built it"}\n```', "It is long."),
        ('{"a": "It is a long bridge", "b": "Zork built it"}', None),
        ('{\n "more": ["the bridge is long", "Zork"],\n "year": 1987\n}', None),
    ],
)
def test_cutting_a_clause_breaks_no_link_code_or_marker(tracer, answer, left):
    result = tracer.repair(QUESTION, [BRIDGE], answer)
    assert (None if result.abstained else result.answer) == left


@pytest.mark.parametrize(("text", "is_taken"), [('"opened": 1987,', True), ('"opened": in 1987,', False)])
def test_json_is_corrected_only_so_that_it_still_parses(tracer, monkeypatch, text, is_taken):
    writing(monkeypatch, text)
    result = tracer.repair(QUESTION, [BRIDGE], answer := '{\n "opened": 1978,\n "long": 412\n}')
    assert result.answer == answer.replace("78", "87") if is_taken else result.abstained


def test_a_window_with_no_room_for_rewriting_leaves_removal(tracer, monkeypatch):
    monkeypatch.setattr(rewriting, "_FEW_TOKENS", tracer.model.window)
    assert (
        tracer.repair(None, [SOUP, BRIDGE], "It is long. It opened in 1978.", top_k=1).answer == "It is long."
    )


def test_a_stream_yields_only_the_repaired_answer(tracer, monkeypatch):
    script(monkeypatch, tracer, "It is a bridge. Zork built it. It is long.")
    *pieces, result = tracer.stream(QUESTION, [BRIDGE], repair=True)
    assert "".join(own for own in pieces if isinstance(own, str)) == "It is a bridge. It is long."
    assert [own for own in pieces if not isinstance(own, str)] == result.claims()
    assert result == tracer.ask(QUESTION, [BRIDGE], repair=True)


def test_the_local_model_writes_on_and_nothing_flagged_is_left(tracer):
    result = tracer.repair(QUESTION, [BRIDGE], "It is a bridge. It opened in 1978 to all.")
    assert result.outcome == "passed" and "1978" not in result.answer


def test_a_sound_answer_is_untouched_and_one_with_nothing_left_is_withheld(tracer):
    assert tracer.repair(QUESTION, [BRIDGE], "It is a bridge.") == tracer.trace(
        QUESTION, [BRIDGE], "It is a bridge."
    )
    result = tracer.repair(QUESTION, [BRIDGE], "Zork built it. Bye!")
    assert (result.abstained, result.outcome, result.draft.answer) == (True, "flagged", "Zork built it. Bye!")
    assert "Zork" not in result.answer
    assert tracer.repair(QUESTION, [BRIDGE], '{\n "builder": "Zork",\n "year": 1987\n}').abstained


def test_a_fence_inside_a_list_takes_no_prose_with_it():
    answer = "1. ```sh\n   make\n   ```\n2. Wait an hour. It is wrong.\n3. Then reboot."
    start = answer.index("It is wrong.")
    edits = edits_for(answer, {(start, start + len("It is wrong.")): ""})
    assert applied(answer, edits) == answer.replace(" It is wrong.", "")


def test_an_answer_without_a_word_does_not_pass(tracer):
    assert tracer.trace("Is it open?", ["It is open."], "❌").outcome == "not_checked"
