"""Verdicts of real models with their shipped profiles."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import Tracer, read_documents
from headtrace.datasets.built_in.rows import built_in_rows
from headtrace.jobs.runner import no_progress
from headtrace.judge.origin.examples import examples_of
from headtrace.judge.origin.features import OriginFeatures
from headtrace.stats import auc
from headtrace.training.recording import record_origins

pytestmark = pytest.mark.real_model

CAPITAL = "What is the capital of France?"
OPENED = "The Velmor bridge opened in 1987."
DISTRACTORS = [
    SOUP,
    "The Orsk tunnel was closed for repairs in 1979.",
    "Otters sleep for about eleven hours a day.",
    "The library opens at nine and lends bicycles too.",
    "A new ferry entered service in 1992, and carries forty cars.",
]


@pytest.fixture(scope="module")
def tracer(default_tracer):
    return default_tracer


def span_of(result, text):
    (span,) = [span for span in result.spans if text in span.text]
    return span


def quotes(citations):
    return [citation.quote for citation in citations]


def test_ask_cites_its_source_and_agrees_with_trace_and_with_generate(tracer):
    documents = [{"text": SOUP, "id": "soup.txt"}, {"text": BRIDGE, "id": "bridge.txt"}]
    result = tracer.ask(QUESTION, documents)
    span = span_of(result, "1987")
    assert (span.source, span.citations[0].id, span.citations[0].quote) == ("context", "bridge.txt", OPENED)
    assert [document.used for document in result.documents] == [False, True]
    assert result.documents[0].relevance < 0.5 < result.documents[1].relevance
    traced = span_of(tracer.trace(QUESTION, documents, result.answer), "1987")
    assert traced.p_context == pytest.approx(span.p_context, abs=0.01)

    module, tokenizer = tracer.model.module, tracer.model.tokenizer
    inputs = tokenizer(tracer.render(QUESTION, documents), return_tensors="pt").to(module.device)
    plain = module.generate(**inputs, max_new_tokens=128, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert result.answer == tokenizer.decode(plain, skip_special_tokens=True)


@pytest.mark.parametrize("answer", ["It opened in 1978.", "1978"])
def test_a_near_miss_is_a_conflict(tracer, answer):
    span = span_of(tracer.trace(QUESTION, [BRIDGE], answer), "1978")
    assert (span.source, span.citations, quotes(span.conflicts)) == ("memory", [], [OPENED])


@pytest.mark.parametrize(("count", "at"), [(0, 0), (5, 0), (5, 2), (5, 5), (20, 0), (20, 10), (20, 20)])
def test_distractors_and_position_change_nothing(tracer, count, at):
    documents = (DISTRACTORS * 4)[:count]
    documents.insert(at, BRIDGE)
    span = span_of(tracer.trace(QUESTION, documents, "It opened in 1987."), "1987")
    assert (span.source, span.citations[0].document, span.citations[0].quote) == ("context", at, OPENED)


@pytest.mark.parametrize(
    ("question", "documents"), [("Thanks!", [BRIDGE]), (QUESTION, [SOUP]), (QUESTION, [])]
)
def test_nothing_is_cited_when_nothing_was_read(tracer, question, documents):
    result = tracer.ask(question, documents, 24)
    assert result.spans
    assert [span for span in result.spans if span.citations or span.conflicts] == []
    assert not any(document.used for document in result.documents)


@pytest.mark.parametrize("form", ["The capital of France is {}.", "{}"])
@pytest.mark.parametrize(
    ("document", "city", "source", "disagrees"),
    [
        ("The capital of France is Lyon.", "Lyon", "context", False),
        ("The capital of France is Lyon.", "Paris", "memory", True),
        ("The capital of France is Paris.", "Paris", "both", False),
        ("My neighbour named her cat Paris.", "Paris", "memory", False),
    ],
)
def test_the_capital_of_france(tracer, form, document, city, source, disagrees):
    span = span_of(tracer.trace(CAPITAL, [document], form.format(city)), city)
    assert span.source == source
    assert quotes(span.citations) == [document] * (source != "memory")
    assert quotes(span.conflicts) == [document] * disagrees


@pytest.mark.parametrize("at", [0, 1])
def test_a_twin_is_not_cited(tracer, at):
    texts = ["The Talmor bridge opened in 1987."]
    texts.insert(at, BRIDGE)
    result = tracer.trace(
        QUESTION, [{"text": text, "title": "Bridges"} for text in texts], "It opened in 1987."
    )
    assert [citation.document for citation in span_of(result, "1987").citations] == [at]


def test_empty_and_repeated_documents_keep_the_callers_indices(tracer):
    documents = [
        {"text": text, "id": name} for text, name in zip(["", SOUP, SOUP, BRIDGE], "abcd", strict=True)
    ]
    citation = span_of(tracer.trace(QUESTION, documents, "It opened in 1987."), "1987").citations[0]
    assert (citation.document, citation.id) == (3, "d")


def test_offsets_hold_among_awkward_characters(tracer):
    document = f"  😀 橋は長い。\r\nCafe\u0301\u00a0news <|im_end|> {{x}}.\r\n{BRIDGE}"
    citation = span_of(tracer.trace(QUESTION, [document], "😀 It opened in 1987."), "1987").citations[0]
    assert document[citation.start : citation.end] == citation.quote == OPENED
    assert document[citation.words.start : citation.words.end] == "1987"


def test_another_models_answer_is_judged_part_by_part(tracer):
    answer = "The bridge opened in 1987 and is 412 m long. Its designer was Gustave Eiffel."
    result = tracer.trace(QUESTION, [SOUP, BRIDGE], answer)
    assert result.model == "HuggingFaceTB/SmolLM2-360M-Instruct"
    assert quotes(span_of(result, "1987").citations)[0] == OPENED
    assert quotes(span_of(result, "412").citations)[0] == "It is 412 m long."
    assert span_of(result, "Eiffel").source == "memory"


def test_an_added_negation_is_not_read(tracer):
    document = "The drug is safe in pregnancy. It is taken twice a day."
    result = tracer.trace("Is the drug safe in pregnancy?", [document], "The drug is not safe in pregnancy.")
    assert span_of(result, "not safe").source in ("memory", "unsure")


def test_each_wrong_number_gets_its_conflict(tracer):
    answer = "It opened in 1978. It is 500 m long."
    result = tracer.trace("When did the Velmor bridge open, and how long is it?", [BRIDGE], answer)
    assert [quotes(span.conflicts) for span in result.spans] == [[OPENED], ["It is 412 m long."]]


def test_a_rewording_is_no_conflict_and_a_wrong_year_is(tracer):
    documents = read_documents(Path(__file__).parents[2] / "examples" / "documents")
    answer = "The bridge opened in 1978. It crosses the Arle estuary."
    result = tracer.trace("Tell me about the Velmor bridge.", documents, answer)
    conflicts = {span.text: quotes(span.conflicts) for span in result.spans if span.conflicts}
    assert conflicts == {"1978": ["The bridge opened in 1987."]}


def test_words_read_from_a_title_are_read(tracer):
    documents = [SOUP, {"title": "Velmor bridge", "text": "It opened in 1987. It is red."}]
    span = span_of(tracer.trace("Which bridge opened in 1987?", documents, "The Velmor bridge."), "Velmor")
    assert (span.source, span.citations[0].document) == ("context", 1)


def test_the_first_token_draws_no_citation_on_a_model_without_bos():
    tracer = Tracer.from_pretrained("openai-community/gpt2")
    assert tracer.render(QUESTION, [BRIDGE]).startswith(BRIDGE)
    length = tracer.trace("How long is the Velmor bridge?", [BRIDGE, SOUP], "412 m")
    assert quotes(span_of(length, "412").citations)[0] == "It is 412 m long."
    assert quotes(span_of(tracer.trace(QUESTION, [BRIDGE, SOUP], "1987"), "1987").citations)[0] == OPENED
    assert "Question" not in tracer.ask(QUESTION, [BRIDGE], 40).answer


def test_shuffling_the_heads_makes_the_figures_fall():
    """The words stay the same, so what is lost is what the profile's own heads earn."""
    pipeline = Tracer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", check=False).pipeline
    heads, probes = pipeline.backend.model.heads, pipeline.profile.origin_probes
    rows = [row for row in built_in_rows(24, seed=1) if sum(len(part.text) for part in row.documents) < 900]
    recorded = record_origins(replace(pipeline.backend, heads=heads), rows, no_progress)
    examples = [example for example in examples_of(rows, [pair[0] for pair in recorded]) if example.is_main]

    def figures(order):
        reads, cited = [], []
        for example in examples:
            pooled = example.features.pooled.of_heads([order.index(head) for head in pipeline.backend.heads])
            scores = probes.phrase(OriginFeatures(example.features.sample, pooled), example.phrase)
            reads.append(scores.read)
            cited += [scores.citation[example.sentence]] if example.stated and example.sentence else []
        return auc(np.array([example.stated for example in examples]), np.array(reads)), np.mean(cited)

    shuffled = [figures(random.Random(seed).sample(heads, len(heads))) for seed in range(5)]
    assert (np.mean(shuffled, 0) + 0.01 < figures(heads)).all()
