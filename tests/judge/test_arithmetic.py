import random

import pytest

from headtrace.judge.numbers import arithmetic
from headtrace.judge.numbers.arithmetic import Comparison, compare_quantities


def outcomes(claim, evidence, documents=()):
    comparison = compare_quantities(claim, evidence, documents)
    found = {name: getattr(comparison, name) for name in ("matched", "derived", "missing", "clashing")}
    return {name: [claim[start:end] for start, end in spans] for name, spans in found.items() if spans}


@pytest.mark.parametrize(
    ("claimed", "given"),
    [
        ("$3.4 million", "$3,400,000"),
        ("$3.4 million", "$3,412,907"),
        ("2.5 km", "2,500 metres"),
        ("5 minutes", "5min"),
        ("two weeks", "14 days"),
        ("18 months", "1.5 years"),
        ("0.5 mg", "500 mcg"),
        ("350°F", "175 °C"),
        ("2048 MB", "2 GB"),
        ("100 Mbps", "100 Mb/s"),
        ("12.5 MB/s", "100 Mb/s"),
        ("two thirds", "0.67"),
        ("75%", "three quarters"),
        ("3.5 million euros", "3,5 Mio. €"),
    ],
)
def test_equal_values_are_spelled_alike(claimed, given):
    comparison = compare_quantities(f"It is {claimed}.", f"We measured {given}.")
    assert comparison.matched == ((6, 6 + len(claimed)),)
    assert comparison.claim.removeprefix("It is") == comparison.evidence.removeprefix("We measured")


@pytest.mark.parametrize(
    ("claimed", "given"),
    [
        ("$62 billion", "$62 million"),
        ("50 mg", "50 µg"),
        ("$5", "€5"),
        ("30 days", "28 days"),
        ("2 mg", "2.4 mg"),
        ("4", "4.5"),
        ("1,125 mg", "1.125 mg"),
        ("1.25 mg", "1,250 mg"),
        ("1,500 dollars", "1.5 dollars"),
        ("100 MB/s", "100 Mb/s"),
        ("100 MBps", "100 Mbps"),
        ("8 GB", "8 Gb"),
        ("$20", "$19.60"),
        ("9 pm", "9:0"),
        ("5 March 2021", "2021-03-04"),
        ("2020", "2021-03-04"),
        ("1.2.3", "1.2.30"),
    ],
)
def test_other_values_clash(claimed, given):
    assert outcomes(f"It is {claimed}.", f"It is {given}.") == {"missing": [claimed], "clashing": [claimed]}


def test_a_hedge_allows_more_rounding():
    assert outcomes("It took about 30 days.", "It took 28 days.") == {"matched": ["30 days"]}
    assert "clashing" in outcomes("It took about 100 days.", "It took 140 days.")


def test_only_a_hedged_amount_may_be_rounded():
    assert outcomes("It fell by 37%.", "It fell by 37.2%.") == {"matched": ["37%"]}
    assert outcomes("It costs about $20.", "It costs $19.60.") == {"matched": ["$20"]}
    assert outcomes("It costs exactly $20.", "It costs $19.60.") == {"missing": ["$20"], "clashing": ["$20"]}


@pytest.mark.parametrize(
    ("claim", "evidence"),
    [
        ("Die Strecke ist 2.500 Meter lang.", "The track is 2,500 metres long."),
        ("Die Strecke ist 2.500 Meter lang.", "Die Strecke ist 2,5 km lang."),
        ("Die Strecke ist 2.500 Meter lang.", "Strecke | 2.500 m"),
        ("The track is 2,500 metres long.", "Strecke: 2.500 Meter"),
        ("It reads 100 MB/s.", "It reads 100 MB per second."),
        ("It reads 100 MB/s.", "it reads 100 mb/s"),
        ("It weighs 5 tonnes.", "They weigh 5, 7 and 9 tonnes."),
        ("It weighed 9 tonnes.", "It fell from 9 to 5 tonnes."),
        ("It weighs 5 tonnes and carries 9 tonnes.", "weight: 5, load: 9 tonnes"),
    ],
)
def test_other_ways_of_writing_a_value_still_match(claim, evidence):
    assert set(outcomes(claim, evidence)) == {"matched"}


def test_a_rival_of_the_same_kind_beats_a_bare_number():
    claim, evidence = "It weighs 5 tonnes.", "It has 5 lanes and weighs 9 tonnes."
    assert outcomes(claim, evidence, [evidence]) == {"missing": ["5 tonnes"], "clashing": ["5 tonnes"]}


def test_many_documents_are_each_read_once(monkeypatch):
    documents = [f"Shelf {number} is empty." for number in range(100, 600)]
    compare_quantities("It lasts 45 days.", "It is free.", documents)
    read, find = [], arithmetic.find_quantities
    monkeypatch.setattr(
        arithmetic, "find_quantities", lambda text, *rest: read.append(text) or find(text, *rest)
    )
    compare_quantities("It lasts 46 days.", "It is free.", documents)
    assert read == ["It lasts 46 days.", "It is free."]


def test_times_and_dates_are_written_in_one_style():
    comparison = compare_quantities("Open 5-9 pm since 2021.", "Monday: 17:0-21:0, from 2021-03-04")
    assert comparison.evidence == "Monday: 5:00 PM-9:00 PM, from March 4, 2021"
    assert comparison.claim == "Open 5:00 PM-9:00 PM since 2021."
    assert len(comparison.matched) == 3


def test_a_plain_number_keeps_the_claims_unit():
    assert compare_quantities("It made 1,587 tonnes.", "output: 1587").claim == "It made 1587 tonnes."


@pytest.mark.parametrize(
    ("claim", "evidence", "result"),
    [
        ("Together they weigh 13 kg.", "The parcels weigh 3 kg, 4 kg and 6 kg.", "13 kg"),
        ("Pro costs $15 more than Basic.", "Basic costs $10. Pro costs $25.", "$15"),
        ("Three tickets cost $18.", "Tickets cost $6 each. We bought 3 tickets.", "$18"),
        ("Sales rose by 25%.", "Sales went from 80 units to 100 units.", "25%"),
        ("The work took 6 years.", "Work began in 1998 and ended in 2004.", "6 years"),
        ("Each weighs less than 10 kg.", "The parcels weigh 3 kg, 4 kg and 6 kg.", "10 kg"),
    ],
)
def test_simple_arithmetic_is_written_into_the_evidence(claim, evidence, result):
    assert outcomes(claim, evidence)["derived"] == [result]
    assert result in compare_quantities(claim, evidence).evidence


@pytest.mark.parametrize(
    ("claim", "evidence"),
    [
        ("The crate weighs 7 kg.", "The parcels weigh 3 kg and 4 kg."),
        ("In total it weighs 7 kg.", "It weighs 3 kg and is 4 m long."),
        ("It weighs more than 10 kg.", "It weighs 6 kg."),
        ("Children under 12 years go free.", "Children under 10 years go free."),
    ],
)
def test_coincidences_and_broken_bounds_clash(claim, evidence):
    assert set(outcomes(claim, evidence)) == {"missing", "clashing"}


def test_the_claim_may_bring_its_own_count():
    claim, evidence = "Three tickets cost $18.", "Tickets cost $6 each."
    assert outcomes(claim, evidence) == {"derived": ["Three", "$18"]}
    assert compare_quantities(claim, evidence).evidence == "Tickets cost $6 ($18 for Three tickets) each."


def test_any_mix_of_quantities_gives_offsets_inside_the_claim():
    pieces = (
        "0|0 GB|5 MB|-3|1.2.3|Python 3.10|2021|31/31/2020|March 4|5:30|noon|0%|$0|1/2|a day|two"
        "|over|under|total|each|than|-|to|and|5m|1e99|0 °F|million|2 hours|1990s|in May|v2|½|3rd"
    )
    generator = random.Random(0)
    for _ in range(2000):
        claim, evidence = (" ".join(generator.choices(pieces.split("|"), k=5)) for _ in range(2))
        comparison = compare_quantities(claim, evidence)
        assert all(0 <= start < end <= len(claim) for start, end in comparison.matched + comparison.missing)


def test_the_documents_decide_what_is_missing():
    assert outcomes("It lasts 45 days.", "It is free.") == {"missing": ["45 days"]}
    assert outcomes("It lasts 45 days.", "It is free.", ["Trials last forty-five days."]) == {}
    assert outcomes("It lasts 45 days.", "It lasts 7 days.", ["Studio: 45 days"]) == {"clashing": ["45 days"]}


def test_figures_of_speech_change_nothing():
    claim, evidence = "One guest came a day early.", "Ann came 3 hours early."
    assert compare_quantities(claim, evidence) == Comparison(claim, evidence)
