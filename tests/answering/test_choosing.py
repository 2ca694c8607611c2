"""Documents that are larger than the window."""

import numpy as np
import pytest
from tiny import BRIDGE, QUESTION, SOUP, save_checker

from headtrace import PromptTooLongError, Tracer
from headtrace.answering.choosing import ranked
from headtrace.answering.pipeline import Task
from headtrace.backends import token_limits
from headtrace.request import Request

FILLER = f"{SOUP} " * 300
SAID = "The Velmor bridge opened in 1987."


def read(tracer, documents, **options):
    request = Request.checked(QUESTION, documents, **options)
    return [passage.text for passage in Task(tracer.pipeline, request).session.request.documents]


def test_auto_reads_whole_what_fits(tiny_tracer, caplog):
    assert read(tiny_tracer, [SOUP, BRIDGE], top_k="auto") == [SOUP, BRIDGE] and not caplog.text


def test_auto_leaves_room_for_the_answer(tiny_tracer, caplog):
    result = tiny_tracer.ask(QUESTION, [FILLER, FILLER + BRIDGE], 2, top_k="auto", check=False)
    assert result.narrowed == ["documents"] and "only the documents' best passages" in caplog.text
    few, fewer = (read(tiny_tracer, [FILLER + SAID], top_k="auto", max_new_tokens=most) for most in (9, 3500))
    assert 3 <= len(few) <= 8 and len(fewer) < 3 and SAID in few[-1] and SAID in fewer[-1]


def test_auto_finds_a_passage_for_each_sentence_of_a_given_answer(tiny_tracer):
    passages = read(tiny_tracer, [f"{BRIDGE} " * 300, FILLER, "Zork."], top_k="auto", answer=f"{SAID} Zork.")
    assert "Zork." in passages


@pytest.mark.parametrize("copies", [1, 40])
def test_without_top_k_the_error_names_it_and_little_is_tokenised(tiny_tracer, monkeypatch, copies):
    counted, count = [], token_limits.count_tokens
    monkeypatch.setattr(
        token_limits, "count_tokens", lambda own, text: counted.append(text) or count(own, text)
    )
    requests = [Request.checked(QUESTION, [FILLER * copies], answer=SAID)] * 2
    for call in (
        lambda: tiny_tracer.ask(QUESTION, [FILLER * copies]),
        lambda: tiny_tracer.trace(QUESTION, [FILLER * copies], SAID),
        lambda: tiny_tracer.rerank(QUESTION, [FILLER * copies]),
        lambda: tiny_tracer.pipeline.respond_all(requests),
    ):
        with pytest.raises(PromptTooLongError, match="characters.*top_k" if copies > 1 else "tokens.*top_k"):
            call()
    assert sum(map(len, counted)) <= 5 * 20_000  # one step of counting for each of the five requests


def test_a_table_s_row_is_cited_by_its_own_offsets(tiny_tracer):
    rows = [f"| Orl{at} | {at} m | {at} |\n" for at in range(400)]
    text = "".join(["| Bridge | Length | Opened |\n", *rows, "| Velmor | 412 m | 1987 |\n"])
    result = tiny_tracer.trace(QUESTION, [text], SAID, top_k=2)
    cited = [own for part in (*result.spans, *result.claims()) for own in part.citations + part.conflicts]
    assert cited and all(text[own.start : own.end] == own.quote for own in cited)
    stressed = tiny_tracer.ask(
        QUESTION, [text], 1, focus=[(0, len(text) - 7, len(text) - 3)], top_k=2
    ).stressed
    assert [text[part.start : part.end] for part in stressed] == ["1987"]


def test_a_document_that_passes_the_window_is_ranked_by_its_best_passages(tiny_tracer, caplog):
    order = tiny_tracer.rerank(QUESTION, [SOUP, {"text": FILLER + SAID, "id": "long"}], top_k="auto")
    assert {own.id for own in order} == {None, "long"} and "(1) are ranked by their best" in caplog.text
    short = tiny_tracer.rerank(QUESTION, [SOUP, f"{'It rains, and so on, ' * 40}all day.\n\n{SAID}"], top_k=1)
    assert short == tiny_tracer.rerank(QUESTION, [SOUP, SAID])


def test_the_terminal_counts_the_many_documents_that_were_not_read(tiny_tracer):
    shown = str(tiny_tracer.trace(QUESTION, [*[SOUP] * 50, BRIDGE], SAID, top_k=1, check=False))
    assert "50 more" in shown and shown.count("unused") <= 2


class ByLength:
    def __init__(self, is_cross_encoder):
        self.is_cross_encoder = is_cross_encoder

    def scores(self, question, texts):
        return np.array(list(map(len, texts)))


def test_a_cross_encoder_reads_a_shortlist_and_an_embedding_model_everything():
    texts = [*["bridge"] * 199, "a bridge, at last", "Nothing in common with the question"]
    assert [ranked(["bridge"], texts, own)[0] for own in (None, ByLength(True), ByLength(False))] == [
        0,
        199,
        200,
    ]
    assert ranked(["bridge"], [], ByLength(True)) == []


def test_a_retriever_chooses_in_place_of_bm25(tiny_folder, tmp_path):
    tracer = Tracer.from_pretrained(tiny_folder, retriever=save_checker(tmp_path, labels=("score",)))
    texts = [BRIDGE, SOUP, "It rains.", "Zork."]
    scores = tracer.pipeline.retriever.scores(f"{QUESTION}\n", [f"\n{text}" for text in texts])
    assert read(tracer, texts, top_k=3) == [text for at, text in enumerate(texts) if at != scores.argmin()]
