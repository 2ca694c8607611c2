"""An answer that is written elsewhere, judged as it grows and within the observer's window."""

import pytest
from scripted import script_verdicts
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import PromptTooLongError, Result
from headtrace.answering.judging import Judging
from headtrace.answering.narrowing import WithinLimits
from headtrace.request import Request
from headtrace.text.reasoning import final_answer

ANSWER = "The Velmor bridge opened in 1978. The ferry Ysolde carries forty lorries."
FERRY = "The ferry Ysolde carries forty lorries."
FILLER = "".join(f"{SOUP} Batch {number} 😀 was salted.\r\n" for number in range(80))
LONG = [FILLER + BRIDGE + " " + FILLER, "", FILLER + FERRY]


@pytest.fixture(autouse=True)
def verdicts(monkeypatch, tiny_tracer):
    script_verdicts(monkeypatch, tiny_tracer)


def followed(tracer, documents, text, *, step=None, question=QUESTION, limits=(600, 200), **options):
    """The result, and the claims that each step gave."""
    pipeline, request = tracer.pipeline, Request.checked(question, documents, **options)
    judging = Judging(pipeline.judge_for(request), request, WithinLimits(pipeline.backend, request, *limits))
    parts = [text[:end] for end in (range(0, len(text), step) if step else ())]
    steps = [judging.feed(part, final_answer(part, is_growing=True)) for part in parts]
    result = judging.finish(text, final_answer(text))
    assert (result.answer, result.question) == (text, question)
    for part in [*result.claims(), *result.spans]:
        assert text[part.start : part.end] == part.text
        for cited in part.citations + part.conflicts:
            assert documents[cited.document][cited.start : cited.end] == cited.quote
    return result, [judged.result.claims() for judged in steps if judged]


@pytest.mark.parametrize("step", [None, 3])
def test_what_fits_is_judged_as_a_given_answer_is(tiny_tracer, step):
    text = f"<think>Zork. Maybe 1978.</think>\n\n{ANSWER}\n"
    result, steps = followed(tiny_tracer, [BRIDGE, FERRY], text, step=step)
    given = tiny_tracer.trace(QUESTION, [BRIDGE, FERRY], text)
    places = [[(claim.start, claim.end, claim.support) for claim in own.claims()] for own in (result, given)]
    assert places[0] == places[1] and result.reasoning == "Zork. Maybe 1978."
    assert "narrowed" not in result.model_dump() and len(steps) == bool(step)


@pytest.mark.parametrize("step", [None, 5])
def test_long_documents_are_narrowed_for_each_claim(tiny_tracer, step):
    result, _ = followed(tiny_tracer, LONG, f"  {ANSWER}", step=step, verify=True)
    wrong, right = result.claims()
    assert (wrong.support, right.support, result.narrowed) == ("contradicted", "supported", ["documents"])
    assert "1987" in wrong.conflicts[0].quote and right.citations[0].quote == FERRY
    assert right.citations[0].fall is not None and result.risk >= 1 - wrong.p_supported - 1e-4
    assert Result.model_validate_json(result.model_dump_json()) == result
    with pytest.raises(PromptTooLongError):
        tiny_tracer.trace(QUESTION, LONG, ANSWER)


def test_a_long_history_gives_way_before_the_documents(tiny_tracer):
    result, _ = followed(
        tiny_tracer, [BRIDGE, FERRY], ANSWER, history=(("user", FILLER), ("assistant", "Yes."))
    )
    assert result.narrowed == ["history"] and len(result.claims()) == 2


def test_an_answer_that_outgrows_the_limit_keeps_its_earlier_verdicts(tiny_tracer):
    text = " ".join([BRIDGE] * 7 + ["It is made of granite."])
    result, steps = followed(tiny_tracer, [BRIDGE], text, step=40, limits=(600, 60))
    assert [claim.support for claim in result.claims()] == ["supported"] * 14 + ["unsupported"]
    assert result.narrowed == ["answer"] and all(own == result.claims()[: len(own)] for own in steps)


def test_texts_without_a_sentence_end_are_cut_to_fit(tiny_tracer):
    run_on = "and then more soup " * 300
    text = "It opened in 1978 " + run_on[:700]
    result, _ = followed(tiny_tracer, [run_on + BRIDGE], text, question=run_on + QUESTION)
    assert result.narrowed == ["answer", "documents", "question"] and result.claims()[0].is_flagged
    assert " ".join(claim.text for claim in result.claims()) == text.strip()
