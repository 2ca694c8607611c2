import io

import pytest
from hypothesis import given, settings
from results import samples
from results.samples import build, cite
from rich.cells import cell_len
from rich.console import Console

from headtrace.results import printable
from headtrace.text.documents import Document


@pytest.fixture(autouse=True, scope="module")
def wide_terminal():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "100")
        yield


def show(result, width=100, colour=False):
    output = io.StringIO()
    Console(file=output, width=width, color_system="standard" if colour else None, no_color=False).print(
        result
    )
    return output.getvalue()


def squeeze(text):
    return "".join(text.split())


def test_one_span():
    assert str(samples.one_span()).splitlines() == [
        "The claims were not checked. This result tells only where the words came from.",
        "",
        "Question  When did the Velmor bridge open?",
        "Answer    It opened in 1987 [1].",
        "",
        "Sources",
        "  [1] bridge.txt, characters 0-33",
        "      The Velmor bridge opened in 1987.",
        "                                  ^^^^",
        "",
        "Verdicts (probability of being read from the documents)",
        "  context: read from the documents",
        '    [1] "1987" 0.98',
        "",
        "Documents (relevance)",
        "  0.03  unused  soup.txt",
        "  0.96  used    bridge.txt",
        "",
        "Judged by tiny-model",
    ]


def test_verdicts_are_stated_without_colour():
    text = " ".join(str(samples.every_verdict()).split())
    assert (
        "bridge opened in 1987 [1]. It is a steel [both: 2] bridge, 500 metres [memory] (A disagrees)" in text
    )
    assert "toll [unsure: 3]" in text


def test_a_conflict_is_not_listed_as_a_source():
    sources, conflicts = str(samples.every_verdict()).split("Conflicts")
    assert samples.DECK not in sources
    assert 'This sentence disagrees with "500 metres"' in conflicts
    assert samples.DECK in conflicts


def test_colour_replaces_the_carets():
    text = show(samples.one_span(), colour=True)
    assert "\x1b[1;32m1987" in text
    assert "\x1b[1;4m1987" in text
    assert "^" not in text


def test_carets_line_up_under_wide_characters():
    documents = [Document("橋は1987年に開通した。")]
    result = build(
        "1987", [("1987", "context", [cite(documents, 0, documents[0].text, "1987")], [])], documents
    )
    assert "\n      橋は1987年に開通した。\n          ^^^^\n" in str(result)


def test_a_long_answer_repeats_neither_sentences_nor_markers():
    text = str(samples.many_spans())
    answer = text.split("Sources")[0]
    assert (answer.count("[1]"), answer.count("[2]")) == (3, 2)
    assert text.count(samples.OPENED) == 1
    assert text.count("0.98") == 25
    assert len(text.splitlines()) <= 27


def test_an_answers_own_citations_do_not_pass_for_ours():
    assert "1987 [source 1] [2]." in str(samples.one_span("It opened in 1987 [2]."))


def test_documents_get_names_that_tell_them_apart():
    documents = [
        Document(""),
        Document("x", id=0),
        Document("x", id="a.txt", title="Bridges"),
        Document("x", id="b.txt"),
        Document("y", id="b.txt"),
    ]
    names = [
        line.split("unused  ")[1] for line in str(build("B", [], documents)).splitlines() if "unused" in line
    ]
    assert names == ["document 1", "id 0", "Bridges (a.txt)", "b.txt (document 4)", "b.txt (document 5)"]


def test_nothing_to_show_is_said():
    assert "(empty answer)" in str(build(""))
    assert "none given" in str(build(""))
    assert "no phrase to trace" in str(build("B"))


def test_a_result_read_from_json_prints_the_same():
    assert str(samples.from_json(samples.every_verdict())) == str(samples.every_verdict())


def test_forty_columns_lose_nothing():
    result = samples.everywhere("https://example.org/" + "x" * 70)
    narrow = show(result, width=40)
    assert max(map(len, narrow.splitlines())) <= 40
    assert squeeze(narrow).replace("^", "") == squeeze(show(result)).replace("^", "")


@pytest.mark.parametrize("colour", [False, True])
def test_our_own_characters_are_ascii(colour):
    assert show(samples.every_verdict(), width=40, colour=colour).isascii()


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    "text", ["[red]", "[/red]", ":smile:", "<script>", "\x1b[2J", "\x1b]0;x\x07", "\u202e"]
)
@pytest.mark.parametrize("sample", [samples.everywhere, samples.judged_everywhere])
def test_users_text_stays_text_in_every_field(text, colour, sample):
    shown = show(sample(text), colour=colour)
    assert shown.count(printable(text)) == show(sample("@"), colour=colour).count("@")
    assert text == printable(text) or text not in shown


@settings(derandomize=True, deadline=None, max_examples=60)
@given(samples.results())
def test_any_text_survives_and_fits(result):
    shown = show(result, width=40)
    assert printable(shown) == shown
    assert max(map(cell_len, shown.split("\n"))) <= 40
    for span in result.spans:
        for citation in span.citations + span.conflicts:
            assert squeeze(printable(citation.quote)).replace("^", "") in squeeze(shown).replace("^", "")
    unmarked = result.model_copy(update={"spans": []})
    assert squeeze(printable(result.answer)) in squeeze(show(unmarked, width=40))


def test_a_judged_answer_leads_with_its_claims():
    assert str(samples.reworded()).splitlines() == [
        "1 of 3 claims is contradicted. Risk 0.97.",
        "",
        "Question  What is known about the Velmor bridge?",
        "Answer    (each claim with its probability of being supported)",
        "  supported    0.96  Traffic first crossed it in 1987.",
        "            source:  The Velmor bridge opened in 1987. (bridge.txt, characters 0-33)",
        "  supported    0.91  It is a steel structure.",
        "            source:  It is made of steel. (bridge.txt, characters 34-54)",
        "  CONTRADICTED 0.03  The deck spans 500 metres.",
        "                                    ^^^^^^^^^^",
        "          conflict:  Its deck is 412 metres long. (bridge.txt, characters 55-83)",
        "",
        "Origin (of each phrase, with its probability of being read from the documents)",
        '  context "1987" 0.98',
        '  memory  "500 metres" 0.04',
        "",
        "Documents (relevance)",
        "  0.03  unused  soup.txt",
        "  0.96  used    bridge.txt",
        "",
        "Judged by tiny-model, checked by tiny-checker",
    ]


def test_doubts_lead_ins_and_fields_fit_forty_columns():
    result = samples.every_support()
    narrow = show(result, width=40)
    assert max(map(len, narrow.splitlines())) <= 40 and narrow.isascii()
    assert squeeze(narrow).replace("^", "") == squeeze(show(result)).replace("^", "")
    text = " ".join(narrow.split())
    assert (
        'supported) Here is what I found: probably supported 0.78 1. It has four lanes. source: "lanes": 4 ('
        in text
    )
    assert "possibly unsupported 0.61 4. Its deck is very wide." in text
    # A phrase's source is quoted only where no claim has quoted it.
    assert '"toll"' not in text and '"deck" was read from: Its deck' in text
    assert text.endswith("Judged by tiny-model, heads alone")


def test_a_verified_source_is_shown_with_its_fall():
    result = samples.reworded()
    result.spans[0].citations[0].fall = 6.5
    assert "without it, log-probability -6.5" in " ".join(str(result).replace("^", "").split())


def test_a_withheld_answer_shows_why():
    text = str(samples.from_json(samples.withheld(samples.reworded())))
    assert text.startswith("The answer was withheld. In its draft, 1 of 3 claims is contradicted. Risk 0.97.")
    assert "Answer    The documents contradict the answer.\nWithheld" in text
    assert f"conflict:  {samples.DECK}" in text


def test_words_outside_every_claim_are_kept_and_get_no_verdict():
    result = samples.build("print(x)\nIt opened.\nexit()")
    lines = str(samples.judged(result, [("It opened.", "unsupported", 0.1, [], "opened")])).splitlines()
    assert [" ".join(line.split()) for line in lines[4:8]] == [
        "print(x)",
        "UNSUPPORTED 0.10 It opened.",
        "^^^^^^",
        "exit()",
    ]


def test_a_document_that_only_contradicts_the_answer_is_not_called_unused():
    result = samples.reworded()
    result.documents[1].used = False
    assert "  0.03  unused     soup.txt\n  0.96  disagrees  bridge.txt\n" in str(result)


def test_the_diagnosis_wrong_markers_nearest_evidence_and_missed_sentences_are_shown():
    text = " ".join(str(samples.from_json(samples.diagnosed())).replace("^", "").split())
    for words in (
        "The generator is at fault: the documents seem to hold an answer to the question (probability 0.93).",
        "marker: [1] cites soup.txt, which does not back this claim. | Part | Size | CONTRADICTED 0.03 |",
        f"| Towers | 90 metres | nearest: {samples.STEEL} (bridge.txt, characters 34-54) reviewer: big-model",
        f"and were not used) {samples.DECK}",
    ):
        assert words in text
    assert (text.count("marker:"), text.count("nearest:")) == (1, 1)


def test_a_repair_is_a_before_and_an_after():
    text = " ".join(str(samples.repaired()).split())
    assert text.startswith("The answer was repaired in 2 places. Now all 3 claims are supported.")
    assert (
        "corrected before: | Deck | **500** metres | after: | Deck | 412 metres | conflict: Its deck" in text
    )
    assert "removed before: | Towers | 90 metres | nearest:" in text and "Unsteered" not in text


def test_what_a_failed_check_did_not_reach_says_so():
    assert "\n  NOT CHECKED       It is blue.\n" in str(samples.half_checked())
