"""Focus, reranking, retrieval and verification, on a tiny model: their mechanics, not their accuracy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import Document, InputError, Result
from headtrace.answering.focus import stress_edits
from headtrace.engine import Record, SplitSoftmax
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.profiles.profile import Directions, Profile
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample
from headtrace.text.stress import stressed_by_user

DOCUMENTS = [{"text": text, "id": name} for name, text in zip("abcd", ["", SOUP, SOUP, BRIDGE], strict=True)]


def attention(tracer, focus, *edits):
    documents = as_documents(DOCUMENTS)
    prompt = tracer.pipeline.backend.prompt_format.prompt(QUESTION, documents)
    edits = edits or stress_edits(
        prompt, tracer.pipeline.profile, stressed_by_user(focus, documents) if focus is not None else []
    )
    return prompt, tracer.model.run(prompt, edits=edits, record=Record("L0H0")).recording.patterns[0, 0]


@pytest.mark.parametrize(
    "focus", [[3], ["d"], [("d", 0, len(BRIDGE))], [0.1, 0.1, 0.1, 7], np.array([-2, -2, -2, 0.5])]
)
def test_each_form_is_split_softmax_on_the_document(tiny_tracer, focus):
    prompt, row = attention(tiny_tracer, focus)
    _, expected = attention(tiny_tracer, None, SplitSoftmax("L0H0", prompt.span("document 3"), 0.1))
    torch.testing.assert_close(row, expected)
    assert not torch.allclose(row, attention(tiny_tracer, None)[1])


def test_several_parts_are_raised_as_one(tiny_tracer):
    (prompt, before), (_, after) = attention(tiny_tracer, None), attention(tiny_tracer, [1, (3, 28, 32)])
    start = prompt.spans["document 3"][0]
    inside = [*prompt.span("document 1"), *prompt.tokens(start + 28, start + 32)]
    assert float(after[inside].sum()) == pytest.approx(float(before[inside].sum() ** 0.1), rel=1e-4)


@pytest.mark.parametrize(
    ("focus", "message"),
    [
        ([], "is empty"),
        ([4], "none of 4"),
        ([-1], "none of 4"),
        (["z"], "none of 4"),
        ([0], "holds no text"),
        ([(3, 5, 500)], "holds no text"),
        ([0.5, 0.1], "each of 4"),
        ([0.5, 0.1, 0, float("nan")], "finite"),
        ([True], "Give True, or a list"),
        ("directions", "Give True, or a list"),
    ],
)
def test_a_focus_that_would_do_nothing_is_refused(tiny_tracer, focus, message):
    with pytest.raises(InputError, match=message):
        tiny_tracer.ask(QUESTION, DOCUMENTS, focus=focus)


def test_focus_changes_the_answer_but_not_how_it_is_judged(tiny_tracer):
    plain = tiny_tracer.ask(QUESTION, DOCUMENTS, 8)
    for settings in ({"focus": True}, {"focus": ["d"]}, {"focus": ["d"], "trust": "memory"}):
        focused = tiny_tracer.ask(QUESTION, DOCUMENTS, 8, **settings)
        assert focused.answer != plain.answer
        assert [one.relevance for one in focused.documents] == pytest.approx(
            [one.relevance for one in plain.documents], abs=2e-4
        )
    assert tiny_tracer.ask(QUESTION, DOCUMENTS, 8) == plain
    assert (
        tiny_tracer.ask(QUESTION, [BRIDGE], 8, focus=True).answer
        == tiny_tracer.ask(QUESTION, [BRIDGE], 8).answer
    )


def test_a_profile_keeps_its_directions_but_focus_does_not_apply_them(tiny_tracer, monkeypatch, tmp_path):
    pipeline, heads = tiny_tracer.pipeline, list(map(str, tiny_tracer.model.heads))
    before = tiny_tracer.ask(QUESTION, DOCUMENTS, 8, focus=True)
    trained, vectors = Directions(heads=heads, alpha=50, rows=1), np.ones((len(heads), 4), np.float32)
    summary = pipeline.profile.summary.model_copy(update={"directions": trained})
    Profile(summary, pipeline.profile.arrays | {"directions": vectors}).save(tmp_path)
    monkeypatch.setattr(pipeline, "profile", Profile.load(tmp_path))
    assert pipeline.profile.summary.directions == trained
    assert (pipeline.profile.arrays["directions"] == vectors).all()
    assert before.stressed and tiny_tracer.ask(QUESTION, DOCUMENTS, 8, focus=True) == before


def test_the_result_says_what_was_stressed_in_the_callers_own_offsets(tiny_tracer):
    def stressed(documents, **settings):
        result = tiny_tracer.ask(QUESTION, documents, 2, **settings)
        assert Result.model_validate_json(result.model_dump_json()).stressed == result.stressed
        assert ("(stressed)" in str(result)) == ("stressed" in result.model_dump()) == bool(result.stressed)
        return [(part.document, part.start, part.end, part.weight) for part in result.stressed]

    assert stressed(DOCUMENTS, focus=[0.0, 0.0, 1.0, 2.0]) == [
        (2, 0, len(SOUP), 0.25),
        (3, 0, len(BRIDGE), 1),
    ]
    assert (3, 0, len(BRIDGE), 1) in stressed(DOCUMENTS, focus=True)
    assert stressed([BRIDGE], focus=True) == stressed(DOCUMENTS) == []
    filler = f"{SOUP} " * 40
    span = (1, len(filler) + 4, len(filler) + 17)
    assert stressed([SOUP, filler + BRIDGE], focus=[span], top_k=1) == [(*span, 1)]


def test_reranking_keeps_the_callers_indices_and_gives_the_results_scores(tiny_tracer):
    ranked = tiny_tracer.rerank(QUESTION, DOCUMENTS)
    assert (ranked[0].index, ranked[0].id, ranked[-1].id, len(ranked)) == (3, "d", "a", 4)
    traced = tiny_tracer.trace(QUESTION, DOCUMENTS, "In 1987.").documents
    assert [one.relevance for one in ranked] == pytest.approx(
        [traced[one.index].relevance for one in ranked], abs=2e-4
    )
    assert tiny_tracer.rerank(QUESTION, []) == []


def test_attention_that_a_document_draws_before_the_question_counts_against_it(tiny_tracer):
    sample = Sample(QUESTION, as_documents([BRIDGE, BRIDGE]), "")
    pooled = pool_attention(sample, *tiny_tracer.pipeline.backend.observe([sample]))
    assert (pooled.idle > 0).all()
    owners = np.array([sentence.document for sentence in sample.sentences])

    def relevance(drawing):
        idle = np.ones_like(pooled.idle) * np.where(owners == drawing, 1, 0.01)
        features = OriginFeatures(sample, replace(pooled, idle=idle))
        return tiny_tracer.pipeline.profile.origin_probes.relevance(features)

    first, second = relevance(0), relevance(1)
    assert first[0] < first[1] == pytest.approx(second[0]) and second[1] < second[0]


def test_top_k_reads_a_long_document_and_cites_its_own_offsets_and_page(tiny_tracer):
    filler = f"{SOUP} Café 🙂.\r\n" * 400
    long = Document(filler + BRIDGE + "\n\n" + filler, "long", pages=(0, len(filler)))
    result = tiny_tracer.trace(
        QUESTION, [SOUP, long], "The Velmor bridge opened in 1987.", top_k=1, verify=True
    )
    citation = result.spans[0].citations[0]
    assert (citation.document, citation.id, citation.page, citation.start) == (1, "long", 2, len(filler))
    assert long.text[citation.start : citation.end] == citation.quote and citation.fall is not None
    assert long.text[citation.words.start : citation.words.end] == "1987"
    assert [one.used for one in result.documents] == [False, True] and "page 2" in str(result)
    with pytest.raises(InputError, match="Raise top_k"):
        tiny_tracer.ask(QUESTION, [SOUP, long], focus=[0], top_k=1)


def test_the_fall_is_that_of_removing_the_sentence(tiny_tracer):
    answer = " The Velmor bridge opened in 1987."

    def log_probability(text):
        prompt = tiny_tracer.pipeline.backend.prompt_format.prompt(QUESTION, [Document(text)])
        said = tiny_tracer.pipeline.backend.prompt_format.answer(prompt, answer)
        return tiny_tracer.model.run(prompt, said.ids).log_probs()[said.tokens(29, 33)].sum()

    result = tiny_tracer.trace(QUESTION, [BRIDGE], answer, verify=True)
    fall = float(log_probability(BRIDGE) - log_probability("It is 412 m long."))
    assert result.spans[0].citations[0].fall == pytest.approx(fall, abs=1e-3) and result.answer == answer
    assert "fall" not in tiny_tracer.trace(QUESTION, [BRIDGE], answer).model_dump_json()


def test_a_claim_that_joins_documents_cites_each(tiny_tracer):
    answer = "The Velmor bridge opened in 1987 and is 412 m long. Thanks."
    first, second = tiny_tracer.trace(
        QUESTION, ["The Velmor bridge is 412 m long.", BRIDGE[:33]], answer
    ).claims()
    assert ({one.document for one in first.citations}, second.text, second.citations) == (
        {0, 1},
        "Thanks.",
        [],
    )


def test_more_documents_than_the_window_holds_are_all_ranked(tiny_tracer, monkeypatch):
    monkeypatch.setattr(tiny_tracer.model, "window", 200)
    ranked = tiny_tracer.rerank(QUESTION, [SOUP] * 6 + [BRIDGE])
    assert (ranked[0].index, len(ranked)) == (6, 7)
    with pytest.raises(InputError, match="window"):
        tiny_tracer.rerank(QUESTION, [BRIDGE, SOUP * 9])
