"""Claims on the wire and in metrics, from results built by hand."""

import pytest
from openai.lib.streaming._deltas import accumulate_delta
from results import samples

from headtrace.answering.policy import Policy
from headtrace.results import Result
from headtrace.server.deltas import Deltas
from headtrace.server.metrics import Metrics


def streamed(result):
    """The deltas for an answer that is judged a claim at a time."""

    deltas = []
    writer = Deltas(deltas.append, Policy(), markers=True, numbered=0)
    for count, claim in enumerate(result.claims()[:-1], 1):
        writer.judged(result.model_copy(update={"judged_claims": result.claims()[:count]}), claim.end)
    writer.finish(result)
    return deltas


def joined(deltas):
    message = {}
    for delta in deltas:
        accumulate_delta(message, delta)
    return message


@pytest.mark.parametrize(
    "result",
    [samples.reworded(), samples.every_support(), samples.withheld(samples.reworded())],
)
def test_a_stream_adds_up_to_the_result(result):
    assert Result.model_validate(joined(streamed(result))["provenance"]) == result


def test_each_claim_follows_its_text_and_risk_comes_last():
    parts = [delta["provenance"] for delta in streamed(samples.reworded()) if "provenance" in delta]
    assert [([claim["support"] for claim in part["claims"]], part.get("risk")) for part in parts] == [
        (["supported"], None),
        (["supported"], None),
        (["contradicted"], None),
        ([], 0.97),
    ]


def test_only_supported_claims_get_markers_and_links():
    message = joined(streamed(samples.reworded()))
    content, links = message["content"], [link["url_citation"] for link in message["annotations"]]
    assert (
        content
        == "Traffic first crossed it in 1987. [2] It is a steel structure. [2] The deck spans 500 metres."
    )
    assert [content[link["start_index"] : link["end_index"]] for link in links] == [
        "Traffic first crossed it in 1987.",
        "It is a steel structure.",
    ]


def test_metrics_count_claims_and_risks_of_withheld_answers_too():
    metrics = Metrics(lambda: 0)
    for result in (samples.reworded(), samples.every_support(), samples.withheld(samples.reworded())):
        metrics.count(result)
    value = metrics.registry.get_sample_value
    supports = ("supported", "contradicted", "unsupported", "no_claim")
    assert [value("headtrace_claims_total", {"support": support}) for support in supports] == [5, 3, 2, 1]
    assert (value("headtrace_risk_count"), value("headtrace_risk_sum")) == (3, pytest.approx(2.93))
    assert (value("headtrace_answers_flagged_total"), value("headtrace_answers_total")) == (3, 3)
