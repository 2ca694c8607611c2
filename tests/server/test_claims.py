"""Claims on the wire and in metrics, from results built by hand."""

from types import SimpleNamespace

import pytest
from openai.lib.streaming._deltas import accumulate_delta
from results import samples

from headtrace.results import Result
from headtrace.server.completions import complete
from headtrace.server.metrics import Metrics
from headtrace.server.settings import Settings
from headtrace.server.wire import ChatRequest


def streamed(result):
    """The deltas for an answer that is judged a claim at a time."""

    def answer(body, choice, channel, listener, chosen):
        for claim in result.claims()[:-1]:
            listener.judged(result, claim.end)
        tokens = SimpleNamespace(ids=())
        draft = SimpleNamespace(answer=tokens, observation=SimpleNamespace(prompt=tokens), is_cut_short=False)
        return SimpleNamespace(result=result, tokens=0, draft=draft)

    pipeline = SimpleNamespace(backend=SimpleNamespace(prompt_format=SimpleNamespace(tokenizer=None)))
    tracer, chunks = SimpleNamespace(model=SimpleNamespace(name="tiny"), pipeline=pipeline), []
    answerer = SimpleNamespace(tracer=tracer, settings=Settings(citation_markers=True), answer=answer)
    body = ChatRequest(messages=[{"role": "user", "content": "?"}], documents=[], stream=True)
    complete(answerer, [body], lambda *_: None, SimpleNamespace(send=chunks.append))
    return [chunk["choices"][0]["delta"] for chunk in chunks]


def joined(deltas):
    message = {}
    for delta in deltas:
        accumulate_delta(message, delta)
    return message


@pytest.mark.parametrize(
    "result",
    [samples.reworded(), samples.every_support(), samples.withheld(samples.reworded()), samples.one_span()],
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


def test_metrics_count_claims_and_leave_out_a_withheld_answers_risk():
    metrics = Metrics(lambda: 0)
    for result in (samples.reworded(), samples.every_support(), samples.withheld(samples.reworded())):
        metrics.count(result)
    value = metrics.registry.get_sample_value
    supports = ("supported", "contradicted", "unsupported", "no_claim")
    assert [value("headtrace_claims_total", {"support": support}) for support in supports] == [3, 2, 2, 1]
    assert (value("headtrace_risk_count"), value("headtrace_risk_sum")) == (2, pytest.approx(1.96))
    assert (value("headtrace_answers_flagged_total"), value("headtrace_answers_total")) == (2, 3)
