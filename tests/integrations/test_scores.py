"""The score that both metrics give. These tests need neither tool."""

import pytest
from tiny import BRIDGE, QUESTION

from headtrace.integrations import RemoteTracer
from headtrace.integrations.common import scored


@pytest.mark.parametrize(
    ("answer", "score", "outcome"),
    [
        ("It opened in 1987. It is 412 m long.", 1, "passed"),
        ("I don't know.", 1, "passed"),
        ("It opened in 1978. It is 412 m long. Bye!", 0.5, "flagged"),
        ("It is made of granite.", 0, "flagged"),
        ("<think>It opened in 1987.</think>", 0, "not_checked"),
        (" ", 0, "not_checked"),
        (None, 0, "not_checked"),
    ],
)
def test_only_an_answer_that_passed_scores_one(tracer, answer, score, outcome):
    found, result = scored(tracer, QUESTION, [BRIDGE], answer)
    assert (found, result.outcome) == (score, outcome)


def test_a_failure_scores_nothing_and_is_logged(tiny_tracer, verdicts, broken_url, caplog):
    verdicts.verdict_of = lambda _: 1 / 0
    for tracer, cause in [(tiny_tracer, "ZeroDivisionError"), (RemoteTracer(broken_url), "answered 500")]:
        score, result = scored(tracer, None, [BRIDGE], "It opened in 1987.")
        assert (score, result.outcome) == (0, "not_checked")
        assert cause in result.error and cause in caplog.text
