import time

import pytest

from headtrace.judge.numbers.quantities import find_quantities


@pytest.mark.parametrize(
    ("written", "kind", "value"),
    [
        ("1,234,567.5", "number", 1234567.5),
        ("1.234.567,5", "number", 1234567.5),
        ("12 500", "number", 12500),
        ("3,5 Mio. Euro", "money:EUR", 3.5e6),
        ("$3.4bn", "money:USD", 3.4e9),
        ("£5m", "money:GBP", 5e6),
        ("40k", "number", 40000),
        ("twenty-five", "number", 25),
        ("two hundred and five", "number", 205),
        ("fünfundzwanzig Tage", "duration", 25 * 86400),
        ("three and a half hours", "duration", 12600),
        ("an hour and a half", "duration", 5400),
        ("half an hour", "duration", 1800),
        ("1 hour and 30 minutes", "duration", 5400),
        ("5min", "duration", 300),
        ("a dozen", "number", 12),
        ("two thirds", "number", 2 / 3),
        ("1 1/2", "number", 1.5),
        ("2½", "number", 2.5),
        ("37 per cent", "percent", 0.37),
        ("50 mcg", "mass", 5e-5),
        ("50 µg", "mass", 5e-5),
        (".5 km", "length", 500),
        ("212 degrees Fahrenheit", "temperature", 100),
        ("-5°C", "temperature", -5),
        ("2 GB", "data", 2e9),
        ("5 p.m.", "time", 1020),
        ("17:0", "time", 1020),
        ("17.30 Uhr", "time", 1050),
        ("noon", "time", 720),
    ],
)
def test_reads_the_value_in_base_units(written, kind, value):
    text = f"so it is {written}, we hear"
    [quantity] = find_quantities(text)
    assert (text[quantity.start : quantity.end], quantity.kind) == (written, kind)
    assert quantity.value == pytest.approx(value)


@pytest.mark.parametrize(
    "written",
    ["2021-03-04", "4 March 2021", "March 4th, 2021", "Mar. 4, 2021", "4. März 2021", "04.03.2021", "3/4/21"],
)
def test_reads_a_date_in_any_spelling(written):
    [quantity] = find_quantities(f"Due on {written}.")
    assert (2021, 3, 4) in quantity.dates


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("5-10 kg", [5000, 10000]),
        ("$2 to 3 million", [2e6, 3e6]),
        ("11:30-21:0", [690, 1260]),
        ("5 kg and 900 g", [5000, 900]),
        ("3 are in a point", [3]),
    ],
)
def test_reads_ranges_and_neighbours(text, values):
    assert [quantity.values for quantity in find_quantities(text)] == [(value,) for value in values]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("2,500", 2500),
        ("The dose is 1.125 mg.", 1.125),
        ("1.125 mg per day", 1.125),
        ("The road is 2,5 km long.", 2.5),
        ("Die Dosis ist 1,125 mg.", 1.125),
        ("Die Strecke ist 2.500 m lang.", 2500),
        ("2.500 Meter", 2500),
        ("La carretera tiene 2.500 m de largo.", 2500),
    ],
)
def test_the_language_chooses_one_reading(text, number):
    assert [quantity.numbers for quantity in find_quantities(text)] == [(number,)]


def test_keeps_the_precision_and_the_bound():
    [quantity] = find_quantities("no more than 3.4 million")
    assert (quantity.bound, quantity.precision) == ("<=", pytest.approx(1e5))


@pytest.mark.parametrize(
    "text",
    ["One of them is the one I want.", "1. Mix\n2) Bake\n4. May help", "See passage 2 [1].", "We may march."],
)
def test_finds_nothing_in_pronouns_numbering_and_markers(text):
    assert find_quantities(text) == []


def test_versions_and_codes_stay_whole():
    found = find_quantities("Use 1.2.3 or Python 3.10 on an A320 with form 1040EZ.")
    assert [(quantity.spelling, quantity.kind) for quantity in found] == [
        (code, "code") for code in ("1.2.3", "3.10", "A320", "1040EZ")
    ]


@pytest.mark.parametrize("piece", ["9", "1,", "1.", "one ", "zwei", " ", "a1", "1 k "])
def test_long_runs_take_little_time(piece):
    started = time.process_time()
    find_quantities(piece * 5000)
    assert time.process_time() - started < 2
