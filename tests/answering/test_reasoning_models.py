"""Reasoning is kept apart from the answer, whoever wrote it."""

from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reasoners import ANSWER, HARMONY, STYLES, THINK, THOUGHT, reasoner
from scripted import script_verdicts
from serving import script
from tiny import BRIDGE, QUESTION, SOUP

from headtrace.answering import dial
from headtrace.request import Request
from headtrace.results import Claim, Result

DOCUMENTS = [SOUP, BRIDGE]
FORMS = [
    " <think>{}</think>\n\n{}",
    "<thought>{}\n</thought>{}\n",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
]


@pytest.fixture
def tracer(tiny_tracer, monkeypatch):
    script_verdicts(monkeypatch, tiny_tracer)
    return tiny_tracer


def findings(result):
    """What was found, by text in place of offsets."""
    claims = result.claims()
    spans = [*result.spans, *(span for claim in claims for span in claim.spans)]
    assert all(result.answer[part.start : part.end] == part.text for part in [*spans, *claims])
    faults = [result.answer[fault.start : fault.end] for claim in claims for fault in claim.faults]
    verdicts = [(claim.text, claim.support) for claim in claims] + [
        (span.text, span.source) for span in spans
    ]
    return verdicts, faults, [span.p_context for span in spans]


def assert_alike(result, other):
    *words, numbers = findings(other)
    assert findings(result) == (*words, pytest.approx(numbers, abs=2e-3))


@settings(derandomize=True, deadline=None, max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    form=st.sampled_from(FORMS),
    thought=st.lists(st.sampled_from(["😀", "橋は", "\r\n", " ", "It is 412 m long.", "e\u0301"])).map(
        "".join
    ),
)
def test_a_given_answer_is_judged_as_without_its_reasoning_at_the_callers_offsets(tracer, form, thought):
    result = tracer.trace(QUESTION, DOCUMENTS, whole := form.format(thought, ANSWER))
    assert (result.answer, result.reasoning) == (whole, thought.strip() or None)
    assert result.claims()[0].start == whole.rindex(ANSWER) and result.claims()[0].faults
    assert_alike(result, tracer.trace(QUESTION, DOCUMENTS, ANSWER))


def test_given_reasoning_takes_no_room_in_the_window_and_chooses_no_passage(tracer):
    result = tracer.trace("When?", DOCUMENTS, f"<think>{SOUP * 400}</think>It opened in 1987.", top_k=1)
    assert [use.used for use in result.documents] == [False, True]


@pytest.mark.parametrize("form", ["<think>{} Or", "{}</think>", "{}\n</think>\nHope that helps!"])
def test_an_unpaired_tag_hides_nothing_from_the_judge(tracer, form):
    result = tracer.trace(QUESTION, DOCUMENTS, form.format("It opened in 1978."))
    assert (result.reasoning, result.outcome, result.claims()[0].support) == (None, "flagged", "contradicted")


def test_reasoning_alone_is_not_checked(tracer):
    result = tracer.trace(QUESTION, DOCUMENTS, "<think>It opened in 1978.</think>")
    assert (result.reasoning, result.outcome, result.risk) == ("It opened in 1978.", "not_checked", None)
    assert str(result).startswith("The answer was not checked.") and "<think>" not in str(result)
    assert 'ht-overall ht-unsupported">The answer was not checked.' in result.to_html()


def test_a_batch_of_given_answers_sets_reasoning_aside(tracer):
    requests = [Request.checked(QUESTION, DOCUMENTS, answer=answer) for answer in (THINK, HARMONY, ANSWER)]
    *reasoned, plain = (response.result for response in tracer.pipeline.respond_all(requests))
    assert [result.reasoning for result in (*reasoned, plain)] == [THOUGHT, THOUGHT, None]
    for result in reasoned:
        assert_alike(result, plain)


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("style", STYLES)
def test_a_generated_answer_is_streamed_and_judged_without_its_reasoning(tracer, monkeypatch, style, special):
    tracer = reasoner(tracer, style, special)
    script(monkeypatch, tracer, STYLES[style][1])
    *events, result = tracer.stream(QUESTION, DOCUMENTS, 200, stop=("Zork", "wait"))
    assert (result.reasoning, result.answer) == (THOUGHT, ANSWER)
    assert "".join(event for event in events if isinstance(event, str)) == ANSWER
    assert [event.text for event in events if isinstance(event, Claim)] == [c.text for c in result.claims()]
    assert_alike(result, tracer.trace(QUESTION, DOCUMENTS, ANSWER))


@pytest.mark.parametrize("style", ["unasked", "open"])
def test_a_generated_batch_sets_reasoning_aside(tracer, monkeypatch, style):
    tracer = reasoner(tracer, style)
    replies = iter([*tracer.model.tokenizer.encode(text), 2] for text in (STYLES[style][1], "It opened."))
    monkeypatch.setattr(
        "headtrace.backends.local.backend.token_chooser",
        lambda *_: partial(next, iter(next(replies))),
    )
    first, second = (
        found.result for found in tracer.pipeline.respond_all([Request.checked(QUESTION, DOCUMENTS)] * 2)
    )
    assert (first.reasoning, first.answer) == (THOUGHT, ANSWER)
    assert (second.reasoning, second.answer) == (
        ("It opened.", "") if style == "open" else (None, "It opened.")
    )
    assert_alike(first, tracer.trace(QUESTION, DOCUMENTS, ANSWER))


def test_controls_act_on_the_final_answer(tracer, monkeypatch):
    tracer = reasoner(tracer, "open")
    script(monkeypatch, tracer, STYLES["open"][1])
    stopped = tracer.pipeline.respond(Request.checked(QUESTION, DOCUMENTS, stop=(".",), focus=True)).result
    assert (stopped.reasoning, stopped.answer) == (THOUGHT, "The Velmor bridge opened in 1978")
    withheld = tracer.ask(QUESTION, DOCUMENTS, require_context=True)
    assert (withheld.abstained, withheld.reasoning, withheld.draft.answer) == (True, THOUGHT, ANSWER)


def test_the_dial_writes_on_from_the_final_answer(tracer, monkeypatch):
    tracer = reasoner(tracer, "open")
    script(monkeypatch, tracer, STYLES["open"][1])

    def steer(session, judge, settings, draft):
        script(monkeypatch, tracer, " in 1987.")
        start = session.backend.prompt_format.answer(session.prompt, "It opened").ids
        return dial._Rewriter(session, judge, settings)._rewritten(start).draft

    monkeypatch.setattr("headtrace.answering.pipeline.steer", steer)
    result = tracer.ask(QUESTION, DOCUMENTS, trust="context")
    assert (result.reasoning, result.answer, result.draft.answer) == (THOUGHT, "It opened in 1987.", ANSWER)
    assert_alike(result, tracer.trace(QUESTION, DOCUMENTS, result.answer))


@pytest.mark.parametrize("style", ["open", "harmony"])
def test_a_limit_that_ends_the_reasoning_is_named(tracer, monkeypatch, caplog, style):
    tracer = reasoner(tracer, style)
    script(monkeypatch, tracer, STYLES[style][1])
    result = tracer.ask(QUESTION, DOCUMENTS, 12, require_context=True)
    assert THOUGHT.startswith(result.reasoning) and (result.draft.answer, result.draft.claims()) == ("", [])
    assert "still reasoning at the limit of 12 new tokens" in caplog.text and "reasoning" in result.answer


def test_an_answer_that_begins_like_a_marker_is_whole(tracer, monkeypatch):
    script(monkeypatch, tracer, "<thin> is no tag, but </think> is.")
    *pieces, result = (event for event in tracer.stream(QUESTION, DOCUMENTS) if not isinstance(event, Claim))
    assert ("".join(pieces), result.reasoning) == ("<thin> is no tag, but </think> is.", None)


@pytest.mark.parametrize("form", FORMS)
def test_views_show_reasoning_once_apart_and_as_text(tracer, form):
    traced = tracer.trace(QUESTION, DOCUMENTS, form.format("Hm <b>\x1b[2J", ANSWER))
    result = Result.model_validate_json(traced.model_dump_json())
    text, page = str(result), result.to_html()
    assert text.count("Hm <b>\\x1b[2J") == page.count("Hm &lt;b&gt;\\x1b[2J") == 1
    assert text.index("Reasoning") < text.index("Hm <b>") < text.index("Answer")
    assert not any(marker in view for view in (text, page) for marker in ("think&", "think>", "|return|"))
    assert all(f">{span.text}</mark>" in page for span in result.spans)
