import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from results import samples
from results.samples import build

from headtrace.results import printable
from headtrace.results.html import asset, fragment
from headtrace.results.types import shown_documents
from headtrace.text.documents import Document


class Parsed(HTMLParser):
    """The elements of some HTML, and each run of text with the tags and classes around it."""

    def __init__(self, markup):
        super().__init__()
        self.elements, self._open, self._runs = [], [], []
        self.feed(str(markup))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag not in ("meta", "hr"):
            self._open.append([tag, *dict(attrs).get("class", "").split()])

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        self._runs.append((data, {name for names in self._open for name in names}))

    def text(self, *within, without=None):
        return "".join(text for text, names in self._runs if names >= set(within) and without not in names)

    @property
    def shape(self):
        return [(tag, list(attributes)) for tag, attributes in self.elements]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(samples.results())
def test_any_text_survives_overlapping_citations(result):
    page = Parsed(fragment(result))
    assert page.text("ht-text") == printable(shown_documents(result)[0].text)
    # Markdown drops its own marks and some white space, but never a letter or a digit.
    shown = iter(page.text("ht-answer", without="ht-marker"))
    assert all(letter in shown for letter in result.answer if letter.isalnum())


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        '"><img src=x>',
        "</title></style>",
        "[red]",
        "a {{ 7+7 }}",
        "\x1b[2J\0\u202e",
    ],
)
@pytest.mark.parametrize("view", ["to_html", "_repr_html_"])
@pytest.mark.parametrize("sample", [samples.everywhere, samples.judged_everywhere])
def test_users_text_stays_text_in_every_field(text, view, sample):
    blank = "@" * len(text)
    page, harmless = (Parsed(getattr(sample(each), view)()) for each in (text, blank))
    assert page.shape == harmless.shape
    assert page.text("headtrace") == harmless.text("headtrace").replace(blank, printable(text))


@pytest.mark.parametrize(
    ("url", "linked"),
    [
        ("https://example.org/a?b=1&c=2", True),
        ('HTTP://example.org/"onclick="x', True),
        ("javascript:alert(1)//https://example.org", False),
        ("data:text/html,hello", False),
        ("file:///notes.txt", False),
        ("//example.org", False),
    ],
)
def test_only_web_addresses_are_links(url, linked):
    page = Parsed(build("B", [], [Document("x", url=url)]).to_html())
    assert [attributes["href"] for tag, attributes in page.elements if tag == "a"] == [url] * linked
    assert url in page.text()


def test_the_page_loads_nothing():
    page = samples.every_verdict().to_html()
    assert type(page) is str
    assert "default-src 'none'" in page
    assert not re.search(r"unsafe-|<link|src=|url\(|@import", page)


def test_a_conflict_is_beside_its_claim_and_is_no_source():
    page = Parsed(fragment(samples.every_verdict()))
    assert " ".join(page.text("ht-conflict").split()).startswith(
        f"The answer says 500 metres (A) This sentence disagrees {samples.DECK}"
    )
    assert samples.DECK not in page.text("ht-source")


def test_a_document_that_only_contradicts_the_answer_is_not_called_unused():
    result = samples.every_verdict()
    for use in result.documents:
        use.used = False
    summaries = Parsed(fragment(result)).text("ht-summary")
    assert (summaries.count("disagrees"), summaries.count("unused")) == (1, len(result.documents) - 1)


def test_a_result_read_from_json_shows_its_quotes():
    page = Parsed(samples.from_json(samples.one_span()).to_html())
    assert page.text("blockquote") == samples.OPENED
    assert page.text("blockquote", "b") == "1987"
    assert "soup.txt" in page.text("ht-documents")
    assert not page.text("ht-text")


@pytest.mark.parametrize(
    ("result", "note"),
    [
        (build(""), "The answer is empty."),
        (build("B"), "The answer has no phrase to trace."),
        (build("B"), "No documents were given."),
        (build("B", [], [Document("")]), "This document is empty."),
    ],
)
def test_nothing_to_show_is_said(result, note):
    assert note in Parsed(result.to_html()).text()


def test_notebook_output_has_no_ids_and_no_unscoped_style():
    assert not any("id" in attributes for _, attributes in Parsed(samples.one_span()._repr_html_()).elements)
    # Drop comments and bracketed lists, so that the commas left separate whole selectors.
    style = re.sub(r"/\*.*?\*/|\([^()]*\)", "", asset("result.css"), flags=re.DOTALL)
    selectors = [each.strip() for rule in re.findall(r"([^{}]+)\{", style) for each in rule.split(",")]
    assert [each for each in selectors if not each.startswith((".headtrace", "@"))] == []


def test_a_judged_answer_leads_with_its_claims():
    result = samples.every_support()
    page = Parsed(fragment(result))
    assert page.text().strip().startswith("1 of 4 claims is contradicted")
    assert page.text("ht-said") == result.answer.replace("\n", "")
    assert page.text("ht-quiet", "ht-said") == "Here is what I found:"
    assert page.text("ht-doubtful", "ht-badge") == "probably supportedpossibly unsupported"
    assert page.text("ht-judged", "ht-fault") == page.text("ht-said", "ht-fault") == "oakAda Korvelvery wide"
    assert page.text("ht-statement", "ht-source", "blockquote") == '"lanes": 4'
    assert page.text("ht-statement", "ht-conflict", "blockquote") == samples.STEEL
    assert page.text("ht-origin", "ht-answer", without="ht-marker") == re.sub(
        r"\n(\d.) ", r"\1", result.answer
    )
    assert page.text("ht-judge") == "Judged by tiny-model, heads alone"


def test_a_withheld_answer_shows_its_reason_and_its_drafts_claims():
    page = Parsed(fragment(samples.withheld(samples.reworded())))
    assert page.text("ht-answer", without="ht-judged") == "The documents contradict the answer."
    assert page.text("ht-said", "ht-fault") == "500 metres"
    assert page.text("ht-text", "ht-disputes") == samples.DECK


def test_a_judged_empty_answer_says_so():
    result = samples.judged(build(""), [], risk=0)
    assert "The answer is empty." in Parsed(fragment(result)).text() and "(empty answer)" in str(result)


def test_a_table_is_a_table_with_the_verdicts_on_its_rows():
    page = Parsed(fragment(samples.diagnosed()))
    assert "|" not in page.text("ht-answer") + page.text("ht-said") and "*" not in page.text("ht-judged")
    assert page.text("ht-judged", "td", "ht-contradicted") == "Deck500 metres"
    assert page.text("ht-judged", "td", "ht-fault") == "500 metres90 metres"
    assert page.text("ht-contradicted", "ht-said") == "Part: Deck; Size: 500 metres"
    assert page.text("ht-origin", "td", "ht-phrase") == "Deck500"


def test_the_diagnosis_wrong_markers_nearest_evidence_and_missed_sentences_are_shown():
    page = Parsed(samples.diagnosed()._repr_html_())
    assert page.text("ht-remark").startswith("The generator is at fault")
    assert page.text("ht-judged", "ht-miscited") == "[1]"
    assert "[1] cites soup.txt, which does not back this claim." in page.text("ht-wrong-marker")
    assert page.text("ht-statement", "ht-nearest", "blockquote") == samples.STEEL
    assert page.text("ht-missed", "blockquote") == samples.DECK
    assert "second opinion from big-model" in page.text("ht-unsupported")
    assert page.text("ht-number").startswith("[source 1]")  # ours must not pass for the answer's own [1]


@pytest.mark.parametrize("stored", [samples.from_json, lambda result: result])
def test_a_repair_is_a_before_and_an_after(stored):
    page = Parsed(fragment(stored(samples.repaired())))
    assert page.text("ht-before", "del") == "Deck500 metresTowers90 metres"
    assert page.text("ht-change", "ins") == "Part: Deck; Size: 412 metres"
    assert page.text("ht-change", "blockquote") == samples.DECK + samples.STEEL
    assert page.text("ht-judged", "td") == "Deck412 metres" and not page.text("ht-draft")


def test_what_a_failed_check_did_not_reach_says_so():
    page = Parsed(fragment(samples.half_checked()))
    assert page.text("ht-badge") == "supportednot checked"
    assert page.text("ht-judged", "ht-unchecked") == "It is blue."
