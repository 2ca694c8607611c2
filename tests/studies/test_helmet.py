"""HELMET's row formats and metrics, on small model-written rows in the shape that its loaders read."""

import json
import re

import numpy as np
import pytest
from tiny import tiny_tokenizer

from headtrace import InputError
from headtrace.datasets.retrieval import has_answer, ndcg
from headtrace.studies.focus import load_material
from headtrace.studies.focus.built_in import built_in_tasks
from headtrace.studies.focus.long_prompts import contexts, posed
from headtrace.studies.focus.long_rows import CATEGORIES
from headtrace.studies.focus.metrics import chain_ndcg, exact_match, rouge_l, substring_match

ESSAY = "The tide comes in twice a day. " * 60
STORY = "Mara mended the lamp. Her brother slept through the storm."
UUID = "0b1c2d3e-4f50-4a6b-8c7d-9e0f1a2b3c4d"
PAIRS = {f"key{at}": f"value{at}x" for at in range(80)}
GOLD, SECOND = (
    {"title": "Velmor", "text": "Its bridge is in the U.S. town."},
    {"title": "Orn", "text": "Orn too."},
)
OTHER = {"title": "Soup", "text": "Lentils simmer.", "has_answer": False}
KILT = {"question": "Where?", "answers": ["Orn", "the US"], "positive_ctxs": [GOLD], "ctxs": [OTHER, GOLD]}
TREC = {"text": "Who mended it?", "coarse_label": 3, "fine_label": 29}


def ruler(kind, needles, outputs, joint="\n"):
    context = joint.join(f"One of the special magic {kind} for {key} is: {value}." for key, value in needles)
    return {"context": context, "query": "calm-owl", "outputs": outputs, "type_needle_v": kind, "index": 0}


# By HELMET's name: a row, its category, and replies with their scores.
TASKS = {
    "json_kv": (
        {"context": json.dumps(PAIRS), "question": "key70", "answer": "value70x", "num_kvs": 80, "demos": []},
        "recall",
        {'It is "VALUE70X".': 1, "value7x": 0},
    ),
    "ruler_niah_mk_2": (
        ruler("numbers", [("red-fox", 1112223), ("calm-owl", 4445556)], ["4445556"]),
        "recall",
        {"It is 4445556.": 1, "4,445,556": 0},
    ),
    "ruler_niah_mk_3": (
        ruler("uuids", [("calm-owl", UUID)], [UUID]),
        "recall",
        {UUID.upper(): 1, UUID[:30]: 0},
    ),
    "ruler_niah_mv": (
        ruler("numbers", [("calm-owl", 1112223), ("calm-owl", 4445556)], ["1112223", "4445556"], f" {ESSAY}"),
        "recall",
        {"4445556\n1112223": 1, "1112223": 0.5},
    ),
    "kilt_nq": (KILT, "rag", {"In the U.S.": 1, "In Velmor": 0}),
    "kilt_triviaqa": (KILT | {"answers": ["The Who", "A"]}, "rag", {"who?": 1, "vitamin A": 1, "Abba": 0}),
    "kilt_hotpotqa": (
        KILT | {"answers": ["yes"], "positive_ctxs": [GOLD, SECOND], "ctxs": [SECOND, OTHER, GOLD]},
        "rag",
        {"Yes, both.": 1, "No": 0},
    ),
    "kilt_popqa": (
        {"id": 7, "question": "Where?", "answers": ["Orn"], "s_pop": 999, "ctxs": [OTHER, SECOND]},
        "rag",
        {"Orn": 1, "Soup": 0},
    ),
    "msmarco_rerank_psg": (
        {"qid": "5", "query": "Orn", "ctxs": [{"id": "8812", "text": "Orn is a town.", "label": 3}]},
        "rerank",
        {"ID1 > ID2": 1, "ID2 > ID1": 1 / np.log2(3), "none": 0},
    ),
    "icl_trec_coarse": (TREC, "icl", {" 0": 1, "label: 0": 1, "0 or 1": 0}),
    "icl_trec_fine#fine": (TREC, "icl", {"0": 1, "29": 0}),
    "icl_banking77": ({"text": "My card is late.", "label": 11}, "icl", {"0.": 1, "10": 0}),
    "icl_clinic150": ({"text": "set an alarm", "intent": 61}, "icl", {"0": 1, "": 0}),
    "icl_nlu": ({"text": "dim the lights", "scenario": "iot", "label": 2}, "icl", {"0": 1, "iot": 0}),
    "infbench_qa_eng": (
        {"id": 0, "context": STORY, "input": "Who slept?", "answer": ['"Her brother"'], "options": []},
        "long-qa",
        {"her brothers": 1, "brother": 2 / 3, "Mara": 0},
    ),
    "infbench_choice_eng": (
        {
            "id": 0,
            "context": STORY,
            "input": "Who?",
            "answer": ["Mara"],
            "options": ["Al", "Mara", "Bo", "Cy"],
        },
        "long-qa",
        {"B": 1, "B. Mara": 1, "C) or B": 0},
    ),
    "narrativeqa": (
        {
            "document": {"id": "a", "kind": "gutenberg", "text": STORY},
            "question": {"text": "What was mended?", "tokens": []},
            "answers": [{"text": "A light", "tokens": []}, {"text": "The lamp", "tokens": []}],
        },
        "long-qa",
        {"the lamp": 1, "nothing": 0},
    ),
}


def task_of(folder, rows, name="task"):
    (folder / name.partition("#")[0]).write_text("\n".join(map(json.dumps, rows)))
    return load_material([folder / name]).tasks[name]


@pytest.mark.parametrize("name", TASKS)
def test_each_task_is_read_posed_and_scored(tmp_path, name):
    row, category, scores = TASKS[name]
    found, rows = task_of(tmp_path, [row], name)
    case = posed(tiny_tokenizer(), found, rows, 0, 400)
    assert found == category and {reply: case.score(reply) for reply in scores} == pytest.approx(scores)
    assert case.is_cut == (name in ("json_kv", "ruler_niah_mv") or category == "icl")
    if category == "recall":
        assert case.score(case.prompt.text) == 1


def test_what_a_task_takes_from_its_rows(tmp_path):
    def first(name):
        return task_of(tmp_path, [TASKS[name][0]], name)[1][0]

    assert first("kilt_hotpotqa").grades == (1, 0, 1)
    assert first("ruler_niah_mv").question == "What are all the special magic numbers for calm-owl?"
    labels = [first(name).answers for name in TASKS if name.startswith("icl")]
    assert labels == [("3",), ("29",), ("11",), ("61",), ("2",)]
    (tmp_path / "trec.txt").write_text("HUM:ind Who mended it ?\n")
    tasks = load_material([tmp_path / "trec.txt", tmp_path / "trec.txt#fine"]).tasks
    assert [rows[0].answers for _, rows in tasks.values()] == [("HUM",), ("HUM:ind",)]


def test_a_row_without_its_gold_passage_serves_only_its_task(tmp_path):
    _, rows = task_of(tmp_path, [KILT, KILT | {"question": "Where else?", "ctxs": [OTHER]}])
    (question,) = load_material(tmp_path / "task").questions
    assert (len(rows), question.question) == (2, "Where?")


def test_a_question_whose_label_is_never_shown_counts_as_cut(tmp_path):
    _, rows = task_of(tmp_path, [{"text": f"Text {at}", "label": f"kind {at % 20}"} for at in range(60)])
    for tokens, is_roomy in ((100, False), (800, True)):
        (cases,) = contexts(tiny_tokenizer(), "icl", rows, range(20), tokens, 20)
        shown = [any(map(case.score, re.findall(r"label: \d+", case.prompt.text))) for case in cases]
        assert [not case.is_cut for case in cases] == shown and any(shown) and all(shown) == is_roomy


def test_popular_questions_are_left_out_with_a_note(tmp_path):
    row = TASKS["kilt_popqa"][0]
    _, rows = task_of(tmp_path, [row, row | {"question": "Where else?", "s_pop": 1000}])
    assert [row.question for row in rows] == ["Where?"]
    assert "popular" in load_material(tmp_path / "task").notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"title": "x"}, "1 has title"),
        ({"text": "no label"}, "none of the study's formats"),
        (KILT | {"ctxs": []}, "none of the study's formats"),
        (ruler("numbers", [("calm-owl", 1)], []), "no answer"),
        (ruler("numbers", [("calm-owl", 1)], ["2"]), "does not hold its answer"),
        (ruler("numbers", [("calm-owl", 1)], [""]), "no answer"),
        ({"text": "My card is late.", "label": None}, "no answer"),
        (TASKS["infbench_choice_eng"][0] | {"answer": ["Dee"]}, "none of its options"),
        (TASKS["infbench_qa_eng"][0] | {"context": " "}, "context is empty"),
    ],
)
def test_other_rows_are_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        task_of(tmp_path, [row])


def test_metrics():
    assert ndcg([1, 0], [0, 2]) == 1 and ndcg([0, 1], [0, 2]) == pytest.approx(1 / np.log2(3))
    assert chain_ndcg([0, 0, 1], "Of 9: [ID: 3] > 3 > 77 > 1") == 1 and chain_ndcg([0, 1], "none") == 0
    assert chain_ndcg([0, 0, 1], "0 > 77 > 3") == 0.5
    assert rouge_l(["x", "police killed the gunman"], "police kill a gunman today") == pytest.approx(2 / 3)
    assert has_answer("It was the BEATLES!", ["The Beatles"]) and not has_answer("anything", ["the"])
    assert not substring_match(["the", ""], "anything") and not exact_match(["1"], "12")


@pytest.mark.parametrize("category", CATEGORIES)
def test_a_long_prompt_fills_its_length_and_keeps_its_answer(category):
    _, rows = built_in_tasks()[f"built-in {category}"]
    case = posed(tiny_tokenizer(), category, rows, 1, 600)
    assert 350 < len(case.prompt.ids) < 600 and case.score("zzz") == 0
    if category in ("recall", "rag"):
        assert case.score(case.prompt.text) == 1


@pytest.mark.parametrize("category", CATEGORIES)
def test_a_shared_context_serves_each_of_its_questions(category):
    _, rows = built_in_tasks()[f"built-in {category}"]
    chosen = [at for at, row in enumerate(rows) if category != "long-qa" or row.pieces == rows[0].pieces][:4]
    groups = contexts(tiny_tokenizer(), category, rows, chosen, 800, 3)
    assert max(map(len, groups)) == 1 if category == "rerank" else 1 < max(map(len, groups)) <= 3
    cases = [case for group in groups for case in group]
    for group in groups:
        assert len({case.prompt.ids[: case.prompt.span("question").start] for case in group}) == 1
    for case, row in zip(cases, (rows[at] for at in chosen), strict=True):
        context = case.prompt.text[slice(*case.prompt.spans["document 0"])]
        assert row.question in case.prompt.text and len(case.prompt.ids) < 800
        if category in ("recall", "rag"):
            assert case.score(context) == 1
        elif category == "icl":
            assert row.question not in context and any(map(case.score, re.findall(r"label: \d+", context)))


def test_a_question_follows_its_demonstrations_as_one_more_of_them():
    _, rows = built_in_tasks()["built-in icl"]
    *shots, last = posed(tiny_tokenizer(), "icl", rows, 0, 800).prompt.text.split("\n\n")
    assert last == f"{rows[0].question}\nlabel:"
    assert shots and {shot.rpartition("\nlabel: ")[0] for shot in shots} <= {row.question for row in rows}


def test_the_stand_in_data_is_read(shared_data):
    categories = {
        "ruler/niah_multikey_3.jsonl": "recall",
        "nq-20docs/nq-20docs.jsonl.gz": "rag",
        "noveleval": "rerank",
        "trec/test.txt": "icl",
        "banking77/test.csv": "icl",
        "leval/quality.jsonl": "long-qa",
    }
    tasks = load_material([shared_data / name for name in categories]).tasks
    assert [category for category, _ in tasks.values()] == list(categories.values())
    assert len(tasks["noveleval"][1]) == 21
