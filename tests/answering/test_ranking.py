"""The passage chooser and the cross-encoder, on a tiny model: their mechanics, not their accuracy."""

import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from tiny import BRIDGE, QUESTION, SOUP, save_checker

from headtrace import Document, InputError, ModelError, Tracer
from headtrace.answering.focus import stressed_by_logits
from headtrace.answering.ranking import SHORTLIST, Ranker
from headtrace.datasets.retrieval import Retrieval, ndcg
from headtrace.encoders import cross_encoder
from headtrace.engine import Record
from headtrace.evaluation.focusing import evaluate_focus, evaluate_rerank
from headtrace.jobs.runner import no_progress
from headtrace.judge.chooser import Chooser, sentence_attention
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample
from headtrace.text.words import is_english
from headtrace.training.chooser import answering_sentences, fit_chooser, train_chooser

FERRY = "The ferry leaves at noon. It takes an hour."
PASSAGES = as_documents([SOUP, BRIDGE, FERRY])
ROWS = [
    Retrieval(QUESTION, ("1987",), PASSAGES, (0, 1, 0)),
    Retrieval("When does the ferry leave?", ("noon",), PASSAGES, (0, 0, 1)),
]


def with_pipeline(tracer, **changes):
    other = copy.copy(tracer)
    other.pipeline = replace(tracer.pipeline, **changes)
    return other


@pytest.fixture(scope="module")
def choosing(tiny_tracer):
    profile = tiny_tracer.pipeline.profile
    chooser = train_chooser(tiny_tracer.pipeline.backend, ROWS, no_progress)
    summary = profile.summary.model_copy(update={"chooser": chooser})
    return with_pipeline(tiny_tracer, profile=replace(profile, summary=summary))


class FerryScorer:
    """Stands in for the cross-encoder, and is sure of the ferry whatever is asked."""

    def __init__(self):
        self.texts = []

    def scores(self, question, texts):
        self.texts += texts
        return np.array([40.0 if "ferry" in text else -10.0 for text in texts])


@pytest.fixture
def scorer(monkeypatch):
    scorer = FerryScorer()
    monkeypatch.setattr(cross_encoder, "is_english", is_english)
    monkeypatch.setattr(cross_encoder, "passage_scorer_for", lambda *_: scorer)
    return scorer


def test_fitting_finds_the_one_head_that_looks_at_the_answer():
    chance = np.random.default_rng(0)
    views = chance.normal(size=(150, 2, 200, 8)).astype(np.float32)
    right = np.eye(8, dtype=bool)[chance.integers(8, size=150)]
    views[:, 1, 190] += 6 * right
    chooser = fit_chooser([str(at) for at in range(200)], views[:100], right[:100])
    assert len(chooser.heads) == 160 and chooser.heads[np.argmax(chooser.weights[1])] == "190"
    unseen = [np.tensordot(chooser.weights, own[:, list(map(int, chooser.heads))]) for own in views[100:]]
    assert np.mean(np.argmax(unseen, 1) == right[100:].argmax(1)) > 0.8


def test_only_a_gold_passages_sentences_answer(tiny_tracer):
    row = Retrieval(QUESTION, ("1987",), as_documents(["Born in 1987.", BRIDGE]), (0, 1))
    assert answering_sentences(row).tolist() == [False, True, False]
    with pytest.raises(InputError, match="No row has an answer"):
        train_chooser(tiny_tracer.pipeline.backend, [replace(row, answers=("never",))], no_progress)


def test_attention_on_the_questions_own_words_does_not_count(tiny_tracer):
    sample = Sample("When did it open?", as_documents(["It opened late.", "It opened."]), "")
    (observation,) = tiny_tracer.pipeline.backend.observe([sample])
    prompt, head = observation.prompt, tiny_tracer.pipeline.backend.heads[0]
    pattern = tiny_tracer.model.run(prompt, record=Record([head], rows="all")).recording.patterns[0]
    start = prompt.text.index("late")
    on_late = pattern[list(prompt.span("question"))][:, list(prompt.tokens(start, start + 4))].sum(1).mean()
    assert np.exp(sentence_attention(sample, observation)[0, 0]) - 1e-3 == pytest.approx(
        [float(on_late), 0], abs=1e-5
    )


def test_a_documents_length_and_what_it_draws_unasked_do_not_count():
    chooser = Chooser(heads=["L0H0"], weights=([1.0], [0.0]), rows=1)
    sample = Sample(QUESTION, as_documents([FERRY, "", " ".join([FERRY] * 200), FERRY]), "")
    unasked = np.zeros((2, 1, len(sample.sentences)))
    unasked[..., -2:] = 5
    assert chooser.logits(sample, unasked, unasked) == {0: 0, 2: 0, 3: 0}
    asked = unasked.copy()
    asked[..., 100] = 6  # one sentence deep in the long document
    logits = chooser.logits(sample, asked, unasked)
    assert logits[2] > 2 and logits[0] == logits[3] == 0


def test_a_chooser_orders_the_documents_and_the_probe_sets_the_level(choosing, tiny_tracer):
    documents = [SOUP, "", BRIDGE, FERRY]
    ours, plain = (tracer.rerank(QUESTION, documents) for tracer in (choosing, tiny_tracer))
    assert ours[0].relevance == pytest.approx(plain[0].relevance, abs=2e-4) and ours[1:] != plain[1:]
    assert (ours[-1].index, ours[-1].relevance) == (1, 0)
    assert [ranked.relevance for ranked in choosing.rerank(QUESTION, ["", " "])] == [0, 0]
    assert choosing.trace(QUESTION, documents, "1987") == tiny_tracer.trace(QUESTION, documents, "1987")


def test_focus_stresses_what_rerank_puts_first_whatever_the_template(choosing):
    backend = choosing.pipeline.backend
    asks_first = PromptFormat(backend.model.tokenizer, template="{question}\n\n{documents}")
    for tracer in (choosing, with_pipeline(choosing, backend=replace(backend, prompt_format=asks_first))):
        stressed = tracer.ask(QUESTION, PASSAGES, 1, focus=True, check=False).stressed
        assert (
            max(stressed, key=lambda part: part.weight).document == tracer.rerank(QUESTION, PASSAGES)[0].index
        )


def test_documents_are_stressed_by_their_probability():
    parts = stressed_by_logits(np.log([0.3, 0.6, 0.001]), PASSAGES)
    assert [(part.document, part.weight) for part in parts] == [(0, 0.25), (1, 1)]
    assert stressed_by_logits(np.array([-4.0, -9, -9]), PASSAGES) == []


def test_the_cross_encoder_has_a_say_in_english(tiny_tracer, scorer):
    documents = [Document(BRIDGE, title="Velmor"), FERRY, ""]
    ranked = tiny_tracer.rerank(QUESTION, documents)
    assert [own.index for own in ranked] == [1, 0, 2] and scorer.texts[0] == f"Velmor\n{BRIDGE}"
    assert ranked[0].relevance > expit(10) and ranked[-1].relevance == 0
    assert [part.document for part in tiny_tracer.ask(QUESTION, documents, 1, focus=True).stressed] == [1]
    scorer.texts.clear()
    tiny_tracer.rerank("Wann wurde die Brücke für den Verkehr eröffnet?", documents)
    undiagnosed = Tracer(tiny_tracer.model.module, tiny_tracer.model.tokenizer, diagnose=False)
    undiagnosed.ask(QUESTION, [FERRY], 1, focus=True)
    assert not scorer.texts


def test_the_cross_encoder_is_on_unless_it_or_the_check_is_turned_off(tiny_tracer, scorer):
    def first(**options):
        tracer = Tracer(tiny_tracer.model.module, tiny_tracer.model.tokenizer, **options)
        return tracer.rerank(QUESTION, [BRIDGE, FERRY])[0].index

    assert (first(cross_encoder=False), first(check=False), first(check=False, cross_encoder=True)) == (
        0,
        0,
        1,
    )
    with pytest.raises(InputError, match="Give True or False"):
        first(cross_encoder="cross-encoder/other")


def test_a_cross_encoder_that_cannot_load_is_an_error_until_it_is_there(tiny_tracer, monkeypatch, tmp_path):
    monkeypatch.setattr(cross_encoder, "is_english", is_english)
    monkeypatch.setattr(cross_encoder, "CROSS_ENCODER", str(tmp_path))
    for call in (tiny_tracer.rerank, partial(tiny_tracer.ask, focus=True)):
        with pytest.raises(ModelError, match="cross_encoder=False or --no-cross-encoder"):
            call(QUESTION, PASSAGES)
    save_checker(tmp_path, labels=("relevance",))
    alone = with_pipeline(tiny_tracer, cross_encoder=None)
    assert tiny_tracer.rerank(QUESTION, PASSAGES) != alone.rerank(QUESTION, PASSAGES)


def test_the_evaluation_ranks_as_rerank_does_and_gives_each_signal_alone(choosing, scorer):
    figures = {
        own.measure: own.methods for own in evaluate_focus(choosing.pipeline, ROWS, no_progress).figures
    }
    first = {method: score.value for method, score in figures["The best passage is first"].items()}
    alone = with_pipeline(choosing, cross_encoder=None)
    by_heads = np.mean([alone.rerank(row.question, PASSAGES)[0].index == row.gold for row in ROWS])
    assert (first["headtrace"], first["cross-encoder"], first["heads alone"]) == (0.5, 0.5, by_heads)
    assert {"focus by BM25", "focus by the cross-encoder"} < set(figures["Right answers"])


def test_a_sentence_counts_more_where_the_heads_and_the_prior_agree():
    chooser = Chooser(heads=["L0H0"], weights=([1.0], [0.0]), rows=1)
    sample = Sample(QUESTION, as_documents([FERRY, FERRY]), "")
    unasked = np.zeros((2, 1, 4))
    asked = unasked + np.array([3, 0, 3, 0])
    logits = chooser.logits(sample, asked, unasked, np.array([0, 2, 2, 0]))
    assert logits[1] - logits[0] == pytest.approx(np.logaddexp(5, 0) - np.logaddexp(3, 2))


def test_the_cross_encoder_scores_sentences_only_for_a_chooser(choosing, tiny_tracer, scorer):
    documents = [Document(FERRY, title="Times"), SOUP]
    tiny_tracer.rerank(QUESTION, documents)
    assert "Times\nIt takes an hour." not in scorer.texts
    choosing.rerank(QUESTION, documents)
    assert "Times\nIt takes an hour." in scorer.texts


def with_scores(monkeypatch, score):
    scorer = SimpleNamespace(scores=lambda _, texts: np.array([*map(score, texts)], dtype=float))
    monkeypatch.setattr(cross_encoder, "is_english", is_english)
    monkeypatch.setattr(cross_encoder, "passage_scorer_for", lambda *_: scorer)


def order_of(tracer, documents):
    return [own.index for own in tracer.rerank(QUESTION, documents)]


@pytest.mark.parametrize("name", ["choosing", "tiny_tracer"])
def test_the_heads_decide_where_the_cross_encoder_barely_differs(request, name, monkeypatch):
    tracer, documents = request.getfixturevalue(name), [SOUP, BRIDGE, FERRY]
    by_heads = order_of(tracer, documents)
    with_scores(monkeypatch, lambda text: 1e-3 * (text == documents[by_heads[-1]]))
    assert order_of(tracer, documents) == by_heads


@pytest.mark.parametrize("liked", [0, 1])
def test_one_sentence_decides_where_whole_documents_tie(choosing, monkeypatch, liked):
    sentence = ["It opened in 1987.", "It takes an hour."][liked]
    with_scores(monkeypatch, lambda text: 200 * (text == sentence))
    assert order_of(choosing, ["It is a bridge. It opened in 1987.", FERRY])[0] == liked


def test_a_title_without_text_lends_no_relevance_to_others(tiny_tracer, monkeypatch):
    with_scores(monkeypatch, lambda text: 30 if "Velmor" in text else -30)
    ranked = tiny_tracer.rerank(QUESTION, [SOUP, FERRY, Document("", title="Velmor bridge")])
    assert ranked[0].relevance < 0.05


def test_a_document_without_a_sentence_is_last_in_a_long_list_too(tiny_tracer, scorer):
    ranked = tiny_tracer.rerank(QUESTION, ["..."] * 9 + [FERRY])
    assert ranked[0].index == 9 and {own.relevance for own in ranked[1:]} == {0}


@pytest.mark.parametrize(("foreign", "has_say"), [(1, True), (3, False)])
def test_all_documents_decide_the_language_in_any_order(choosing, scorer, foreign, has_say):
    english, german = (
        [" ".join([FERRY] * 8)] * 8,
        ["Die Brücke wurde für den Verkehr eröffnet. " * 8] * foreign,
    )
    for documents in (english + german, german + english):
        scorer.texts.clear()
        choosing.rerank(QUESTION, documents)
        assert bool(scorer.texts) == ("It takes an hour." in scorer.texts) == has_say


def test_the_evaluation_says_where_its_baseline_cannot_read(choosing, scorer, caplog):
    german = replace(ROWS[0], question="Wann wurde die Brücke für den Verkehr eröffnet?")
    evaluate_rerank(choosing.pipeline, [*ROWS, german], no_progress)
    assert "keeps the given order in 1 of the rows" in caplog.text


class NumberScorer:
    """Stands in for the cross-encoder, and likes a text by the number that it ends with."""

    def scores(self, question, texts):
        return np.array([float(text.rstrip(".").rpartition(" ")[2] or 99) for text in texts])


@pytest.fixture
def documents_read(scorer, monkeypatch):
    read, readings = [], Ranker.readings
    monkeypatch.setattr(cross_encoder, "passage_scorer_for", lambda *_: NumberScorer())

    def noted(self, session, questions):
        read.append([document.text for document in session.request.documents])
        return readings(self, session, questions)

    monkeypatch.setattr(Ranker, "readings", noted)
    return read


NUMBERED = [f"It is {number}." for number in (-30, 3, 1, -20, 2, 0, -1, -2, -40, -3, -4)]


@pytest.mark.parametrize("name", ["choosing", "tiny_tracer"])
def test_the_heads_read_a_shortlist_and_the_rest_follow_in_order(request, name, documents_read):
    tracer, shortlist = request.getfixturevalue(name), [NUMBERED[at] for at in (1, 2, 4, 5, 6, 7, 9, 10)]
    ranked = tracer.rerank(QUESTION, [*NUMBERED, ""])
    assert documents_read == [shortlist] and [own.index for own in ranked[8:]] == [3, 0, 8, 11]
    assert ranked[-1].relevance == 0 < ranked[8].relevance < ranked[7].relevance
    alone = tracer.rerank(QUESTION, shortlist)
    assert [own.relevance for own in ranked[:8]] == [own.relevance for own in alone]


def test_all_documents_are_read_for_focus_or_without_the_cross_encoder(choosing, documents_read):
    choosing.ask(QUESTION, NUMBERED, 1, focus=True, check=False)
    with_pipeline(choosing, cross_encoder=None).rerank(QUESTION, NUMBERED)
    assert documents_read == [NUMBERED, NUMBERED]


def test_the_evaluation_of_a_long_list_ranks_as_rerank_does(choosing, documents_read):
    grades = (0, 0, 1, 2, 0, 0, 0, 1, 0, 0, 0)
    rows = [Retrieval(row.question, (), as_documents(NUMBERED), grades) for row in ROWS]
    figures = {
        own.measure: own.methods for own in evaluate_rerank(choosing.pipeline, rows, no_progress).figures
    }
    assert set(map(len, documents_read)) == {SHORTLIST} and "heads alone" not in figures["nDCG@10"]
    orders = ([own.index for own in choosing.rerank(row.question, NUMBERED)] for row in rows)
    expected = np.mean([ndcg(order, grades) for order in orders])
    assert figures["nDCG@10"]["headtrace"].value == pytest.approx(expected, abs=1e-4)


def test_rows_that_were_kept_for_short_lists_do_not_serve_beside_a_long_one(choosing, scorer):
    long = Retrieval("What is it?", (), as_documents(NUMBERED), (1,) + (0,) * 10)
    evaluate_rerank(choosing.pipeline, [*ROWS, replace(ROWS[0], question=long.question)], no_progress)
    assert {own.rows for own in evaluate_rerank(choosing.pipeline, [*ROWS, long], no_progress).figures} == {3}
