"""An answer is cut into statements that keep their place. All examples are model-written."""

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from headtrace.text.claims import find_statements
from headtrace.text.growing import closed_end

ANSWER = """## Plans

Two are on offer. They differ in price:

1. **Pro** [2]
   - Costs €25. It renews monthly.
   - Has 100 GB
2. Basic

| Plan | Seats |
|---|---|
| Pro | 10. No more. |
| Basic | |

**Upgrading**

Run this:

```sh
plan set pro
plan show
```
"""
PIECES = [
    "It opened in 1987. ", "412. ", "Yes", "\n", "\n\n", "\r\n", "- ", "  - ", "1. ", "2. ", "# ", "> ",
    "```", "sh", "| a | b |\n", "|---|---|\n", "**Bold**", "[1]: x", "<div>", "    ",
    '{"a": 1}', "---", "橋は開通した。",
]  # fmt: skip
answers = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
seeded = settings(derandomize=True, deadline=None, max_examples=500)


def test_each_statement_has_its_place():
    found = [(own.kind, *own.topics, own.before, own.text) for own in find_statements(ANSWER)]
    lead_in = "Plans", "They differ in price:"
    assert found == [
        ("heading", "", "Plans"),
        ("prose", "Plans", "", "Two are on offer."),
        ("prose", "Plans", "Two are on offer.", "They differ in price:"),
        ("prose", *lead_in, "", "Pro"),
        ("prose", *lead_in, "Pro", "", "Costs €25."),
        ("prose", *lead_in, "Pro", "Costs €25.", "It renews monthly."),
        ("prose", *lead_in, "Pro", "", "Has 100 GB"),
        ("prose", *lead_in, "", "Basic"),
        ("header", *lead_in, "", "| Plan | Seats |"),
        ("row", *lead_in, "", "Plan: Pro; Seats: 10. No more."),
        ("row", *lead_in, "", "Plan: Basic"),
        ("heading", "Plans", "", "Upgrading"),
        ("prose", "Plans", "Upgrading", "", "Run this:"),
        ("code", "Plans", "Upgrading", "Run this:", "", "plan set pro"),
        ("code", "Plans", "Upgrading", "Run this:", "plan set pro", "plan show"),
    ]


@pytest.mark.parametrize(
    "answer",
    [
        "The lake is 74 m deep [1].",
        "The lake is 74 m deep[1, 2][^3].",
        "The lake is **74 m** deep【1】.",
        "> The [lake](https://example.org/lake) is _74 m_ deep.",
    ],
)
def test_markup_is_not_read(answer):
    assert [own.text for own in find_statements(answer)] == ["The lake is 74 m deep."]


@pytest.mark.parametrize(
    "answer",
    [
        "1987.",
        "412. That is its length.",
        "[1]: https://example.org/invented",
        "<div>It opened in 1978.</div>",
        "```It opened in 1978\n```",
        "> " * 30 + "It opened in 1978.",
        '{\n "opened": 1978\n}',
    ],
)
def test_no_word_hides_in_markup(answer):
    covered = " ".join(answer[own.start : own.end] for own in find_statements(answer))
    assert regex.findall(r"\w+", covered) == regex.findall(r"\w+", answer)


@seeded
@given(answer=answers)
def test_statements_are_in_order_and_hold_every_word(answer):
    rest, end = "", 0
    for own in find_statements(answer):
        assert end <= own.start < own.end and own.text
        rest, end = f"{rest}{answer[end : own.start]}\0", own.end
    assert not regex.search(r"\w", regex.sub(r"(?<!\d)[12]\.|```+ *\S+", "", rest + answer[end:]))


@seeded
@given(answer=answers, more=answers)
def test_what_is_closed_does_not_change_as_the_answer_grows(answer, more):
    end = closed_end(answer)
    closed, later = (
        [own for own in find_statements(text) if own.end <= end] for text in (answer, answer + more)
    )
    assert closed == later


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("It returns [1, 2, 3].", [("prose", "It returns [1, 2, 3].")]),
        ("The ports: [80, 443]", [("prose", "The ports: [80, 443]")]),
        ("价格是【500元】。", [("prose", "价格是【500元】。")]),
        ("| | |\n|---|---|\n| Price | $900 |", [("row", "Price; $900")]),
        ("| A | B |\n|---|---|\n| - | - |\n| 5 | 7 |", [("header", "| A | B |"), ("row", "A: 5; B: 7")]),
        ("```500mg\n```", [("code", "```500mg")]),
    ],
)
def test_a_value_is_never_taken_for_markup(answer, read):
    assert [(own.kind, own.text) for own in find_statements(answer)] == read
