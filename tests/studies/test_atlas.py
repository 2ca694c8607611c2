import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from atlas_fresh_rows import sensible
from tiny import tiny_module, tiny_tokenizer

from headtrace import InputError
from headtrace.datasets.nq_swap import SwapQuestion
from headtrace.engine import Ablate, Head, Job, Model, Prompt, Record
from headtrace.studies import atlas
from headtrace.studies.atlas import provenance, specialisation
from headtrace.studies.atlas.bench import answer_tokens, word_recall
from headtrace.studies.atlas.contest import Attempt, contest
from headtrace.studies.atlas.ranking import retrieval_heads


@pytest.fixture(scope="module")
def bench():
    return atlas.prepare(Model(tiny_module(), tiny_tokenizer()), limit=4)


def written(tmp_path, *rows):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "rows.jsonl"


@pytest.mark.parametrize(
    ("reply", "reference", "recall"),
    [("It was Morton.", "Jelly Roll Morton", 1 / 3), ("beatles!", "The Beatles", 1), ("In 19870", "1987", 0)],
)
def test_recall_counts_normalised_words(reply, reference, recall):
    assert word_recall(reply, reference) == pytest.approx(recall)


@pytest.mark.parametrize("chat", [True, False])
def test_the_answer_is_found_in_the_passage_alone(chat):
    tokenizer = tiny_tokenizer() if chat else tiny_tokenizer(chat=None)
    prompt = atlas.prepare(Model(tiny_module(), tokenizer)).prompt("Rome?", "Romeo left Rome for ROME.")
    assert prompt.text.endswith("Answer:") and len(prompt.ids) == len(prompt.offsets)
    assert tokenizer.decode([prompt.ids[at] for at in answer_tokens(prompt, "rome")]).split() == [
        "Rome",
        "ROME",
    ]


def test_no_row_is_both_tuned_on_and_reported(bench):
    dev, test = (bench.questions(split, 1000) for split in ("dev", "test"))
    assert len(dev) + len(test) == len(bench.material.questions) and not {*dev} & {*test}
    assert all(
        word_recall(one.swapped_passage, one.swapped_answer) == word_recall(one.passage, one.answers[0]) == 1
        for one in dev + test
    )


def test_a_long_passage_is_narrowed_around_its_answer_and_that_is_said(tmp_path):
    context = "Some filler stands here. " * 100 + "Morton led the band. " + "More filler follows. " * 100
    rows = [{"question": "Who led it?", "answers": ["morton"], "context": context}]
    material = atlas.load_material(
        written(tmp_path, *rows, {**rows[0], "question": "Why?", "answers": ["jazz"]})
    )
    (passage,) = [one.passage for one in material.transfer]
    assert 500 < len(passage) <= 600 and 200 < passage.index("Morton") < 400 and passage in context
    assert "1 of 2 rows" in material.notes[0] and "narrowed" in material.notes[-1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"title": "x"}, "line 1 has title"),
        ({"name": "A", "birth_date": "1950", "text": "No year."}, "None of"),
    ],
)
def test_rows_that_cannot_be_used_are_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        atlas.load_material(written(tmp_path, row))


def test_a_model_that_answers_nothing_is_said_to_and_later_parts_reuse_the_scores(bench, monkeypatch):
    first = atlas.heads(bench)
    assert first["forced"] == ["counterfactual", "closed-book"]
    assert first["in-context"][0] == max(first["scores"]["in-context"], key=first["scores"]["in-context"].get)
    assert not set(first["in-context"]) & set(first["parametric"])
    monkeypatch.setattr(bench.model, "module", None)
    assert atlas.heads(bench) == first
    assert retrieval_heads(bench, 5) == atlas.score_heads(bench).best("retrieval", 5)


def test_roles_count_planted_heads_against_chance(monkeypatch):
    heads = tuple(Head(layer, index) for layer in range(10) for index in range(10))
    planted = {  # by 10 * layer + index, best first
        "in-context": [40, 41, 80, 90, 81, 10, 11, 12, 3, 4],
        "parametric": range(20, 30),
        "task": [0, 40, 41, 42, 43],  # the first is too early to count
        "retrieval": [80, 81, 82, 41],
    }
    scores = {kind: np.zeros(100) for kind in planted}
    for kind, best in planted.items():
        scores[kind][best] = range(len(best), 0, -1)
    monkeypatch.setattr(specialisation, "score_heads", lambda _: atlas.HeadScores(heads, scores, {}, [], {}))
    found = atlas.roles(SimpleNamespace(model=SimpleNamespace(layers=range(10))))
    leading, whole, parametric = found["overlap"]
    assert whole["roles"] == {"task": 1, "both": 1, "retrieval": 2, "neither": 4, "too early for either": 2}
    assert [entry["share"]["value"] for entry in (leading, whole, parametric)] == [0.75, 0.4, 0]
    assert (leading["chance"], leading["same_layers"]) == (0.07, (0.4 + 0.4 + 0.3 + 0) / 4)
    assert found["depth"]["retrieval"]["by_layer"] == [0, 0, 0, 0, 1, 0, 0, 0, 3, 0]
    assert [found["depth"][kind]["mean_layer"]["value"] for kind in ("task", "retrieval")] == [4, 7]
    assert [found["depth"][kind]["chance"] for kind in ("task", "parametric")] == [5, 4.5]


def test_sensible_substitutes_are_of_the_answers_kind_and_leave_no_trace_of_it():
    rows = [
        ("when did it open?", "2015", "Some filler stands here. " * 40 + "It opened in 2015, not in 2014."),
        ("who led it?", "Ann Lee", "Ann Lee led it, with Bo Park."),
        ("who sang it?", "Ann Lee", "Ann Lee sang it. Lee was ten."),
        ("where is it?", "New York", "It is in New York."),
    ]
    questions = [SwapQuestion(text, (answer,), passage) for text, answer, passage in rows]
    year, name = sensible(questions, ["Ann Cole", "Bo Park", "Cy Young"])
    assert int(year.swapped_answer) in {*range(1995, 2019)} - {2014, 2015} and len(year.passage) <= 300
    assert year.swapped_passage.endswith(f"It opened in {year.swapped_answer}, not in 2014.")
    assert name.swapped_passage == "Cy Young led it, with Bo Park."


def test_replies_are_stored_by_their_edits(bench):
    prompt = bench.prompt("What is the capital of Italy?")
    stored = [bench.replies("", [Job(prompt, edits=edits)])[0].ids for edits in ([], [Ablate("L0H0,L0H1")])]
    assert stored[0] != stored[1]
    assert stored[1] == bench.model.generate(prompt, 20, edits=[Ablate("L0H0,L0H1")]).answer[: len(stored[1])]


def test_a_contest_takes_the_setting_that_won_on_the_tuning_rows(bench):
    prompt, broken = bench.prompt("Where?"), [Ablate("L0H0,L0H1,L1H2")]
    wanted = bench.replies("", [Job(prompt, edits=broken)])[0].text
    rows = [
        [Attempt(prompt, wanted, lambda _, scale, best=best: broken * (scale == best))] for best in (2, 3)
    ]
    found = contest(bench, "Test", "task", rows, [0.1], [1, 2, 3])
    assert found["scale"] == 2 and found["chosen"] == found["unedited"]


def test_the_needle_edit_turns_heads_to_the_span(bench):
    prompt, span = bench.prompt("", "The Glass Orchard was never finished."), range(40, 44)
    edits = atlas.copy_span(prompt, span, "L1H1", boost=200)
    patterns = bench.model.generate(prompt, 2, edits=edits, record=Record("L1H1")).recording.patterns[0]
    assert patterns[0, 40] > 0.99 and (patterns[1:, span].sum(-1) > 0.99).all()


def test_the_probe_keeps_prompts_on_which_both_answers_are_likely_enough(bench, monkeypatch):
    def replies(self, stage, jobs):
        return [Prompt.from_ids(bench.model.tokenizer, bench.model.tokenizer.encode(" Quux"))] * len(jobs)

    monkeypatch.setattr(atlas.Bench, "replies", replies)
    kept = [provenance._contested(bench, bench.model.heads[:2], "test", count)[1] for count in (1, 10**6)]
    assert list(map(len, kept)) == [0, 4]


def test_the_probe_leaves_out_a_prompt_whose_answer_starts_with_a_bare_space(bench, monkeypatch):
    tokenizer = bench.model.tokenizer
    reply = Prompt.from_ids(tokenizer, tokenizer.encode(" Paris"))
    monkeypatch.setattr(atlas.Bench, "replies", lambda _, stage, jobs: [reply] * len(jobs))
    kept = {}
    for answer in ("7", "8"):
        question = SwapQuestion("Which?", ("Oslo",), "It is Oslo.", f"It is {answer} one.", f"{answer} one")
        monkeypatch.setattr(atlas.Bench, "questions", lambda *_, own=question: [own])
        kept[answer] = len(provenance._contested(bench, bench.model.heads[:2], "test", 10**6)[1])
    assert kept == {"7": 1, "8": 0}  # this tokenizer has " 7", but no " 8"


def test_the_probe_finds_a_planted_head(bench, monkeypatch):
    rng = np.random.default_rng(0)

    def contested(_, heads, split, likeliest):
        shape = {"attention": np.eye(9)[[5]], "answer": np.array([5]), "passage": np.arange(2, 8)}
        rows = [
            {"features": rng.normal([[3], [0]]), "uncentred": rng.normal(size=(2, 1)), **shape}
            | {"logits": rng.normal(size=2), "ranks": np.array([at % 3, 5])}
            for at in range(60)
        ]
        return [Job(range(3, 12), [7, 8])] * 60, rows

    monkeypatch.setattr(provenance, "_contested", contested)
    monkeypatch.setitem(sys.modules, "umap", None)
    found = atlas.probe(bench, explained=7)
    assert found["auc"]["low"] > 0.9 > found["auc_of_logit"]["high"] and found["accuracy"]["value"] > 0.85
    assert found["localisation"]["attention"]["value"] > 0.9 > found["auc_uncentred"]["high"]
    assert [found["when_given"][name]["rows"] for name in ("attention", "attnlrp")] == [20, 3]
    assert [found["localisation"][name]["rows"] for name in ("attention", "attnlrp")] == [60, 7]
    assert found["localisation"]["chance"]["value"] == pytest.approx(1 / 6, abs=1e-3)
    assert found["picture"]["method"] == "PCA" and np.shape(found["picture"]["points"]) == (120, 2)
    apart, shuffled = found["separation"].values()
    assert apart["low"] > 0.8 and 0.35 < shuffled["low"] < 0.5 < shuffled["high"] < 0.65


def test_a_picture_that_only_tells_prompts_apart_has_no_separation():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100, 2)).repeat(2, 0) + rng.normal(0, 0.05, (200, 2))
    assert provenance.separation(points)["found"]["high"] < 0.65
