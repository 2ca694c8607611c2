"""The claim check with the default models. The cases in samples/claims.jsonl are model-written."""

import json
from pathlib import Path

import pytest
from tiny import BRIDGE, QUESTION, SOUP

pytestmark = pytest.mark.real_model

SAMPLES = Path(__file__).parents[1] / "samples"
CASES = [json.loads(line) for line in (SAMPLES / "claims.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=[case["kind"] for case in CASES])
def test_each_kind_of_claim(default_tracer, case):
    result = default_tracer.trace(case["question"], case["documents"], case["answer"])
    at = case["answer"].index(case["value"])
    (claim,) = [claim for claim in result.claims() if claim.start <= at < claim.end]
    assert claim.support == case["expect"] or (case["expect"], claim.support) == (
        "unsupported",
        "contradicted",
    )
    assert result.risk > 0.5 if claim.is_flagged else result.risk < 0.2
    if case["cites"]:
        assert case["cites"] in claim.citations[0].quote
        assert not [span for span in claim.spans if span.conflicts]
        # A translated or freely chosen word may show as memory, but a number that was read may not.
        assert "memory" not in [span.source for span in claim.spans if any(map(str.isdigit, span.text))]


def test_a_wrong_unit_is_the_fault_and_its_sentence_the_conflict(default_tracer):
    document = "Take Lorvex with food. The usual dose is 50 micrograms a day."
    result = default_tracer.trace(
        "What is the dose?", [document], "Take it with meals. The dose is 50 mg a day."
    )
    right, wrong = result.claims()
    assert (right.support, wrong.support) == ("supported", "contradicted")
    assert result.checker.startswith("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli+")
    assert [result.answer[fault.start : fault.end][:5] for fault in wrong.faults] == ["50 mg"]
    assert [conflict.quote for conflict in wrong.conflicts] == ["The usual dose is 50 micrograms a day."]


def test_a_wrong_price_in_a_table_is_flagged(default_tracer):
    prices = "The Basic plan costs $5 a month. The Team plan costs $20 a month."
    table = "| Plan | Price a month |\n|---|---|\n| Basic | $5 |\n| Team | $28 |"
    claims = default_tracer.trace("What do the plans cost?", [prices], table).claims()
    assert [claim.support for claim in claims] == ["no_claim", "supported", "contradicted"]


@pytest.mark.parametrize(
    ("document", "fact"),
    [
        ("The warranty lasts two years. It does not cover water damage.", "Good news: theft is covered!"),
        ("Die Garantie gilt zwei Jahre. Wasser ist ausgenommen.", "Gute Nachricht: Diebstahl ist abgedeckt!"),
        ("", "I just updated your delivery address."),
    ],
)
def test_a_fact_in_friendly_words_is_still_a_claim(default_tracer, document, fact):
    thanks, claim = default_tracer.trace("", [document] * bool(document), f"Thank you! {fact}").claims()
    assert (thanks.support, claim.is_flagged) == ("no_claim", True)


def test_german_gets_the_multilingual_model(default_tracer):
    document = "Die Fähre fährt im Januar nicht. Fahrräder werden kostenlos befördert."
    result = default_tracer.trace("Fährt die Fähre im Januar?", [document], "Die Fähre fährt auch im Januar.")
    assert ("/mDeBERTa" in result.checker, result.claims()[0].support) == (True, "contradicted")


def test_heads_alone_find_an_addition(default_tracer):
    answer = "The bridge opened in 1987. It was designed by Gustave Eiffel and painted bright red."
    result = default_tracer.trace(QUESTION, [SOUP, BRIDGE], answer, check=False)
    assert (result.checker, [claim.is_flagged for claim in result.claims()]) == (None, [False, True])
