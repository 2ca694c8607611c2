"""What the claim check promises for any model, shown on tiny random ones."""

import json
import zlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scripted import script_verdicts
from serving import script
from tiny import BRIDGE, QUESTION, SOUP, tiny_checker, tiny_module, tiny_tokenizer

from headtrace import InputError, Result, Tracer, calibrate
from headtrace.answering.grounding import memory_share
from headtrace.answering.policy import NO_ANSWER
from headtrace.encoders import checkers

TRUE, FALSE, ADDED = "The bridge opened in 1987.", "The bridge opened in 1978.", "Its towers are granite."
REFUSAL = "I don't know."
PIECES = [
    BRIDGE, SOUP, f"{TRUE} ", f"{FALSE} ", f"{ADDED} ", f"{REFUSAL} ", "Yes. ", "No",
    "😀 ", "橋は1987年に開通した。", "\r\n", "\n\n", "\u00a0", "Cafe\u0301 ", "İß ", "  ",
    "...", "[1]", "[SEP]", "<|im_end|>", "Dr. ", "0.4 km", "Here are the facts:\n- ", "\n1. ",
    "\n| Year | Length |\n|---|---|\n| 1987 | 412 m |\n", "**", "open-\ned",
    '{"year": 1987, "open": false}', "According to the documents, ", "\n```\nx = 1\n```\n", "It is. ",
]  # fmt: skip
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=6), max_size=6).map("".join)


def arbitrary(claim):
    """Fixed for each text. It gives every verdict, with and without doubt."""
    return np.random.default_rng(zlib.crc32(claim.encode())).dirichlet([1.0, 0.5, 0.5, 0.3])


def assert_keeps_the_contract(result, documents):
    answer, claims = result.answer, result.claims()
    edges = [edge for claim in claims for edge in (claim.start, claim.end)]
    assert edges == sorted(edges)
    for claim in claims:
        assert claim.text == answer[claim.start : claim.end] != ""
        assert 0 <= claim.p_supported <= 1
        assert bool(claim.citations) == (claim.support == "supported")
        assert bool(claim.conflicts) == (claim.support == "contradicted")
        assert bool(claim.faults) == claim.is_flagged
        assert all(claim.start <= fault.start < fault.end <= claim.end for fault in claim.faults)
        assert all(result.documents[citation.document].used for citation in claim.citations)
        scores = [citation.score for citation in claim.citations]
        assert scores == sorted(scores, reverse=True)
        assert claim.spans == [
            span for span in result.spans if claim.start < span.end and span.start < claim.end
        ]
        assert bool(claim.evidence) <= claim.is_flagged
        assert any(document.strip() for document in documents) or claim.support in ("unsupported", "no_claim")
    disputed = [span for claim in claims if claim.support == "contradicted" for span in claim.spans]
    assert all(span in disputed for span in result.spans if span.conflicts)
    for part in [*claims, *result.spans]:
        for citation in part.citations + part.conflicts:
            assert documents[citation.document][citation.start : citation.end] == citation.quote != ""
    judged = [claim.p_supported for claim in claims if claim.support != "no_claim"]
    assert 1 - min(judged) - 1e-4 <= result.risk <= 1 if judged else result.risk == 0
    assert Result.model_validate_json(result.model_dump_json()) == result


@pytest.fixture(scope="module")
def base_tracer():
    """A model without a chat template."""
    module, tokenizer = tiny_module("gpt2"), tiny_tokenizer(chat=None, bos=True)
    calibrate(module, tokenizer, scenes=8)
    return Tracer(module, tokenizer)


@pytest.fixture(scope="module", params=["tiny_tracer", "base_tracer"])
def tracer(request):
    return request.getfixturevalue(request.param)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    documents=st.lists(texts, max_size=3),
    answer=texts,
    top_k=st.sampled_from([None, None, 1, 2]),
    judge=st.sampled_from(["scripted", "shipped", "heads"]),
)
@example(documents=[], answer=TRUE, top_k=None, judge="shipped")
@example(documents=["", " \n"], answer=TRUE, top_k=1, judge="shipped")
@example(documents=[BRIDGE], answer="", top_k=None, judge="shipped")
@example(documents=["😀 ..."], answer="😀", top_k=None, judge="shipped")
@example(documents=["".join(PIECES[::-1])], answer="".join(PIECES), top_k=None, judge="scripted")
@example(documents=[SOUP, f"{SOUP} " * 20 + BRIDGE], answer="".join(PIECES), top_k=2, judge="scripted")
def test_every_result_keeps_the_contract(tracer, documents, answer, top_k, judge):
    with pytest.MonkeyPatch.context() as patch:
        if judge == "scripted":
            script_verdicts(patch, tracer, arbitrary)
        result = tracer.trace(QUESTION, documents, answer, top_k=top_k, check=judge != "heads")
    assert result.answer == answer and (result.checker is None) == (judge == "heads")
    assert_keeps_the_contract(result, documents)


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 1}, {"verify": True}, {"trust": "context", "strength": 500}]
)
def test_a_generated_answer_keeps_the_contract(tracer, monkeypatch, options):
    script_verdicts(monkeypatch, tracer, arbitrary)
    documents = [SOUP, f"{SOUP} " * 10 + BRIDGE]
    result = tracer.ask(QUESTION, documents, 12, **options)
    for own in filter(None, (result, result.draft)):
        assert_keeps_the_contract(own, documents)


@pytest.mark.parametrize("top_k", [None, 1])
def test_each_verdict_comes_with_its_evidence(tiny_tracer, monkeypatch, top_k):
    script_verdicts(monkeypatch, tiny_tracer)
    document, answer = "\n\n" + BRIDGE[:33], f"{TRUE} {FALSE} {ADDED} {REFUSAL}"
    result = tiny_tracer.trace(QUESTION, ["", document], answer, top_k=top_k)
    true, false, added, refusal = claims = result.claims()
    assert [claim.support for claim in claims] == ["supported", "contradicted", "unsupported", "no_claim"]
    assert [(cited.document, cited.start, cited.end) for cited in true.citations + false.conflicts] == [
        (1, 2, 35)
    ] * 2
    faults = [[answer[fault.start : fault.end] for fault in claim.faults] for claim in (false, added)]
    assert faults == [["1978"], [ADDED]] and added.evidence == [
        true.citations[0].model_copy(update={"score": 1})
    ]
    assert [span.text for span in result.spans if span.conflicts] == ["1978"]
    assert (refusal.p_supported, result.checker) == (1, "scripted")
    assert result.risk == pytest.approx(1 - 0.018 * (0.018 * 0.982) ** 0.5, abs=2e-4)


def test_the_checker_reads_little_however_long_the_documents_are(tiny_tracer, monkeypatch):
    checker = script_verdicts(monkeypatch, tiny_tracer)
    documents = [f"Depot {number} stores {number * 7} crates of lentils." for number in range(60)]
    tiny_tracer.trace(QUESTION, [" ".join([*documents, BRIDGE])], f"{TRUE} {REFUSAL}")
    (evidence, claim), _ = checker.pairs
    assert claim == TRUE and len(evidence.split()) <= 120


def test_ask_gives_what_trace_gives_for_its_answer(tracer, monkeypatch):
    answer = f"{TRUE} {FALSE} {ADDED}"
    traced = tracer.trace(QUESTION, [SOUP, BRIDGE], answer)
    written = tracer.pipeline.backend.prompt_format.answer(
        tracer.pipeline.backend.prompt_format.prompt(QUESTION, ()), answer
    )
    script(monkeypatch, tracer, tracer.model.tokenizer.decode(written.ids))
    monkeypatch.setattr(type(tracer.pipeline.backend), "stop_rule", lambda *_: None)  # a base model writes on
    asked = tracer.ask(QUESTION, [SOUP, BRIDGE])

    def split(result):
        numbers = []
        return json.loads(result.model_dump_json(), parse_float=numbers.append), list(map(float, numbers))

    (fields, numbers), (traced_fields, traced_numbers) = split(asked), split(traced)
    assert fields == traced_fields and numbers == pytest.approx(traced_numbers, abs=2e-3)


def test_json_from_before_the_check_loads_with_none(tiny_tracer):
    stored = tiny_tracer.trace(QUESTION, [BRIDGE], f"{TRUE} {ADDED}").model_dump()
    older = Result.model_validate({key: stored[key] for key in stored.keys() - {"claims", "risk", "checker"}})
    assert (older.risk, older.checker) == (None, None)
    assert [(claim.text, claim.support, claim.p_supported, claim.is_flagged) for claim in older.claims()] == [
        (TRUE, None, None, False),
        (ADDED, None, None, False),
    ]
    assert "1987" in str(older) and "1987" in older.to_html()


@pytest.mark.parametrize(
    ("answer", "relevance", "reason"),
    [
        (f"{TRUE} {FALSE} {ADDED}", 0.0, "The answer was withheld, because the documents contradict it."),
        (f"{TRUE} {ADDED}", 0.0, "The answer was withheld, because the documents support only part of it."),
        (ADDED, 0.9, "The answer was withheld, because the documents do not support it."),
        (ADDED, 0.0, NO_ANSWER),
        (REFUSAL, 0.0, NO_ANSWER),
        (TRUE, 0.0, None),
        (f"{TRUE} {REFUSAL}", 0.0, None),
    ],
)
def test_require_context_gives_its_true_reason(tiny_tracer, monkeypatch, answer, relevance, reason):
    script(monkeypatch, tiny_tracer, answer)
    script_verdicts(monkeypatch, tiny_tracer)
    monkeypatch.setattr("headtrace.judge.origin.probes.OriginProbes.relevance", lambda *_: {0: relevance})
    monkeypatch.setattr(tiny_tracer.pipeline, "diagnoses", False)
    plain, result = (tiny_tracer.ask(QUESTION, [BRIDGE], require_context=flag) for flag in (False, True))
    if reason is None:
        assert result == plain and not result.abstained
    else:
        assert (result.abstained, result.answer, result.draft) == (True, reason, plain)
        assert (result.claims(), result.spans, result.documents[0].used) == ([], [], False)
        assert (result.risk, result.outcome) == (plain.risk, "flagged")


GERMAN = "Die Brücke wurde im Jahr 1987 eröffnet, und sie ist nicht sehr lang."


@pytest.mark.parametrize(
    ("question", "document", "answer", "name"),
    [
        (QUESTION, BRIDGE, TRUE, "english"),
        (QUESTION, BRIDGE, "1987", "english"),
        (QUESTION, "Müller and Åberg opened the bridge in 1987.", "Müller opened it in 1987.", "english"),
        (QUESTION, GERMAN, TRUE, "multilingual"),
        (QUESTION, BRIDGE, GERMAN, "multilingual"),
        ("Wann wurde die Brücke eröffnet?", BRIDGE, "1987", "multilingual"),
        (QUESTION, "橋は1987年に開通した。", TRUE, "multilingual"),
        (QUESTION, "Мост открыли в 1987 году.", TRUE, "multilingual"),
    ],
)
def test_the_default_checker_follows_the_language(tiny_tracer, question, document, answer, name):
    assert tiny_tracer.trace(question, [SOUP, document], answer).checker == tiny_checker(name)


def test_a_named_checker_reads_every_language(tiny_folder):
    tracer = Tracer.from_pretrained(tiny_folder, checker=tiny_checker())
    assert tracer.trace(QUESTION, [GERMAN], GERMAN).checker == tiny_checker()
    with pytest.raises(InputError, match="use check=False"):
        Tracer.from_pretrained(tiny_folder, checker=False)


def test_no_checker_is_loaded_where_none_is_wanted(tiny_folder, tiny_tracer, monkeypatch):
    monkeypatch.setattr(checkers, "_loaded", loaded := {})
    unchecked = Tracer.from_pretrained(tiny_folder, check=False).trace(QUESTION, [BRIDGE], TRUE, check=True)
    assert unchecked == tiny_tracer.trace(QUESTION, [BRIDGE], TRUE, check=False)
    assert tiny_tracer.ask(QUESTION, [BRIDGE], 2, check=False).checker is None
    tiny_tracer.rerank(QUESTION, [SOUP, BRIDGE])
    assert not loaded


def test_a_refusal_is_not_an_answer_from_memory(tiny_tracer):
    refusal, claim = (tiny_tracer.trace(QUESTION, [], answer) for answer in ("Unable to answer.", ADDED))
    assert refusal.spans and (memory_share(refusal), memory_share(claim)) == (0, 1)
