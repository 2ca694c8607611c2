import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import tiny_module, tiny_tokenizer

from headtrace import InputError
from headtrace.datasets.retrieval import has_answer
from headtrace.engine import Job, Model, Prompt, Record, ShiftQuery
from headtrace.studies import focus
from headtrace.studies.focus import contextual, gains
from headtrace.studies.focus.bench import Bench
from headtrace.studies.focus.helmet import task_contexts
from headtrace.studies.focus.sections import report_of
from headtrace.studies.focus.sharing import by_context, replies_by_setting
from headtrace.studies.focus.training import choose_strength, fit_directions
from headtrace.studies.report import earlier_results, write_report
from headtrace.text.words import find_words


@pytest.fixture(scope="module")
def bench():
    return focus.prepare(Model(tiny_module(), tiny_tokenizer()), limit=10, passages=3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral"])
def test_recorded_keys_predict_what_a_shifted_query_does(family):
    model, prompt = Model(tiny_module(family, eos_token_id=None)), list(range(20, 33))
    record = Record("L1H3,L1H0", keys=True)
    run = model.generate(prompt, 3, record=record)
    shift = torch.randn(2, run.recording.keys.shape[-1], generator=torch.Generator().manual_seed(0))
    shifted = model.run(prompt, run.answer, edits=[ShiftQuery("L1H3,L1H0", shift)], record=record).recording
    predicted = (run.recording.patterns.log() + (run.recording.keys @ shift[..., None]).mT).softmax(-1)
    torch.testing.assert_close(predicted, shifted.patterns, atol=1e-4, rtol=1e-3)


def test_training_finds_a_planted_direction():
    rng, golds = np.random.default_rng(0), [(at, at + 3) for at in range(15)]
    cached = [{"keys": 0.3 * rng.normal(size=(1, 20, 6)), "logs": np.zeros((1, 2, 20))} for _ in golds]
    for one, (start, stop) in zip(cached, golds, strict=True):
        one["keys"][:, start:stop, 4] += 1
    (vector,) = fit_directions(cached, golds, lambda *_: None)
    assert vector[4] > 0.9 * vector.norm() > 1


def test_rows_are_apart_and_training_has_one_style(bench):
    sets = [{row.question for row in rows} for rows in (bench.training, bench.validation, bench.held_out)]
    assert sum(map(len, sets)) == len(set.union(*sets)) == 28
    golds = {row.documents[row.gold] for row in bench.material.questions}
    assert all(set(row.documents) <= golds for row in bench.training)
    for row in bench.held_out + bench.training:
        assert [has_answer(one.text, row.answers) for one in row.documents][row.gold] and len(
            row.documents
        ) == 3
    assert {row.gold for row in bench.held_out} == {0, 1, 2}


def gold_rows(path, numbers):
    rows = (
        {
            "question": f"Who won race {at}?",
            "answers": [f"Runner{at}x"],
            "ctxs": [{"text": f"Runner{at}x won."}],
        }
        for at in numbers
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_questions_to_train_on_share_contexts_and_are_never_reported(bench, tmp_path):
    reported, train = gold_rows(tmp_path / "a.jsonl", range(3)), gold_rows(tmp_path / "b.jsonl", range(10))
    material = focus.load_material(reported, train=train)
    rows = replace(bench, material=material).training
    assert [row.question for row in rows] == [f"Who won race {at}?" for at in range(3, 9)]
    assert len({row.documents for row in rows}) == 2
    for row in rows:
        assert [has_answer(passage.text, row.answers) for passage in row.documents] == list(row.grades)
    with pytest.raises(InputError, match="No row to train on"):
        focus.load_material(reported, train=reported)
    with pytest.raises(InputError, match="a prompt takes 8"):
        _ = replace(bench, material=material, passages=8).training


@pytest.mark.parametrize(
    ("family", "rows"),
    [("llama", "answer"), ("llama", "question"), ("llama", "all"), ("mistral", "answer"), ("lfm2", "answer")],
)
def test_a_shared_context_is_read_once_and_changes_no_reply(bench, monkeypatch, family, rows):
    model = Model(tiny_module(family, eos_token_id=None), tiny_tokenizer())
    own, first = focus.prepare(model, rows=rows), bench.held_out[0]
    width = model.run([5], record=Record(outputs=True)).recording.outputs.shape[-1]
    vectors = 300 * torch.randn(len(model.heads), width, generator=torch.Generator().manual_seed(0))
    prompts = [own.prompt(replace(first, question=asked)) for asked in ("Who?", "And when was that?")]
    shifts = [ShiftQuery(model.heads, vectors, rows=own.acting(prompt)) for prompt in prompts]
    jobs = [[Job(prompt), Job(prompt, edits=[shift])] for prompt, shift in zip(prompts, shifts, strict=True)]
    runs = [[model.generate(job.prompt, 5, edits=job.edits) for job in row] for row in jobs]
    prefills, prefill = [], model.prefill
    monkeypatch.setattr(model, "prefill", lambda ids: prefills.append(ids) or prefill(ids))
    said = replies_by_setting(own.passes, "", jobs, 5, one_line=False)
    assert said == [[Prompt.from_ids(model.tokenizer, run.answer).text for run in row] for row in runs]
    assert len(prefills) == (rows != "all")
    for logits, row in zip(by_context(own.passes, "", jobs, last_logits), runs, strict=True):
        np.testing.assert_allclose(logits, [run.logits[0].numpy() for run in row], atol=1e-3)
        assert not np.allclose(*logits, atol=1e-3)


def test_a_reply_ends_once_it_has_the_answer(bench):
    model = Model(tiny_module(eos_token_id=None), tiny_tokenizer())
    passes, jobs = focus.prepare(model).passes, [[Job(bench.prompt(bench.held_out[0]))]]
    ((whole,),) = replies_by_setting(passes, "", jobs, 20, one_line=False)
    answer = next(word.form for word in find_words(whole) if has_answer(whole, [word.form]))
    ((short,),) = replies_by_setting(passes, "", jobs, 20, one_line=False, until=[[answer]])
    assert has_answer(short, [answer]) and len(short) < len(whole)


def test_the_papers_rows_train_among_their_own_distractors(bench, tmp_path):
    own = focus.prepare(bench.model, limit=10, passages=3, learn_among="retrieved")
    given = {row.question: set(row.documents) for row in bench.material.questions}
    assert all(set(row.documents) <= given[row.question] for row in own.training)
    assert not {row.question for row in own.training + own.validation} & {r.question for r in own.held_out}
    material = focus.load_material(train=gold_rows(tmp_path / "a.jsonl", range(10)))
    with pytest.raises(InputError, match="Leave out --train"):
        focus.prepare(bench.model, material, learn_among="retrieved")


def test_a_question_in_several_places_counts_once(bench, monkeypatch):
    def accuracy(_, __, rows, settings):
        """Only the strongest direction is right, and only where the gold passage is first."""
        asked.extend(rows)
        return np.array([[at == 3 and row.gold == 0 for row in rows] for at in range(len(settings))], float)

    asked, trained = [], focus.Trained(bench.model.heads[:2], torch.zeros(2, 8))
    monkeypatch.setattr(Bench, "accuracy", accuracy)
    monkeypatch.setattr(gains, "train_with_control", lambda _: (trained, trained))
    gain = focus.control(replace(bench, passages=6), places=2)["points"][1]["contextual"]
    assert (gain["value"], gain["rows"], len({(row.question, row.gold) for row in asked})) == (0.2, 10, 20)


def last_logits(model, jobs, prefix):
    return [run.logits[0].tolist() for run in model.run_batch(jobs, prefix=prefix)]


@pytest.mark.parametrize(
    ("gained", "expected"), [(4, (2, 0.5, True)), (1, (4, 0.2, False))], ids=["clear", "by chance"]
)
def test_a_positive_strength_is_always_chosen(bench, monkeypatch, gained, expected):
    right = np.zeros((7, 10))  # unedited, and then 4 and 2 heads at each alpha
    right[4, :gained] = 1
    monkeypatch.setattr(Bench, "accuracy", lambda *_: right)
    best = choose_strength(bench, focus.Trained(bench.model.heads[:4], torch.zeros(4, 8)))
    assert (best["heads"], best["alpha"], best["is_clear"]) == expected


def test_sparsity_finds_a_planted_late_head(bench, monkeypatch):
    heads = bench.model.heads
    shares = np.full((len(bench.training), 4, len(heads)), 0.02)
    shares[:, 0, :-1], shares[:, 0, -1] = 0.01, 0.5
    monkeypatch.setattr(contextual, "_measured", lambda *_: (shares, []))
    part = focus.sparsity(bench)
    notable, late = (part["figures"][name] for name in ("notable", "late"))
    assert part["contextual"][0] == str(heads[-1]) and sum(part["by_third"].values()) == len(heads) // 2
    assert (notable["relevant"]["value"], notable["distractor"]["value"]) == (round(1 / len(heads), 4), 0)
    assert late["relevant"]["value"] > 0.8 and late["distractor"]["value"] == pytest.approx(1 / 3, abs=1e-3)


def test_gains_are_paired_between_heads_and_between_models(bench, monkeypatch):
    def answering(gained):
        right = np.zeros((6, 10))  # unedited, split softmax, and two alphas on each kind of heads
        right[3, :gained], right[5, 0] = 1, 1
        monkeypatch.setattr(Bench, "accuracy", lambda *_: right)

    heads, vectors = bench.model.heads, torch.zeros(2, 8)
    trained = focus.Trained(heads[:2], vectors), focus.Trained(heads[2:4], vectors)
    monkeypatch.setattr(gains, "train_with_control", lambda _: trained)
    monkeypatch.setattr(gains, "train_directions", lambda _: trained[0])
    tasks = {"labels": bench.material.tasks["built-in icl"]}
    small = replace(bench, material=replace(bench.material, tasks=tasks))
    answering(6)
    point = focus.control(small)["points"][1]
    assert [point[key]["value"] for key in ("contextual", "random", "lead")] == [0.6, 0.1, 0.5]
    base = json.loads(json.dumps(focus.alignment(small, 300, share=8)))
    answering(2)
    part = focus.alignment(small, 300, share=8, against=base)
    assert [lead["value"] for lead in part["lead"]] == [0, 0.4]
    *_, longest = lengths = part["models"][0]["sink"]
    assert [own["tokens"] for own in lengths] == [75, 150, 300]
    (cases,) = task_contexts(small, "labels", 300, 8, 8)
    runs = [bench.model.run(case.prompt, record=Record(heads[:2])) for case in cases]
    expected = np.mean([run.recording.patterns[:, -1, :2].sum(-1).mean() for run in runs])
    assert longest["tasks"]["labels"]["value"] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(InputError, match="asked other questions"):
        focus.alignment(replace(small, limit=4), 300, against=base)


def test_each_setting_of_helmet_gets_its_own_replies_scored(bench, monkeypatch):
    def replies(passes, name, jobs, *_):
        """Only a positive alpha finds the answer, by saying all of the context."""
        contextual, random = (set(job.listed_edits[0].heads) for job in (jobs[0][3], jobs[0][-1]))
        assert len(contextual) == len(random) and contextual != random
        return [
            [job.prompt.text * any(edit.scale > 0 for edit in job.listed_edits) for job in own]
            for own in jobs
        ]

    monkeypatch.setattr(sys.modules[task_contexts.__module__], "replies_by_setting", replies)
    tasks = {name: bench.material.tasks[f"built-in {name}"] for name in ("rag", "icl", "rerank")}
    part = focus.helmet(replace(bench, material=replace(bench.material, tasks=tasks)), 500, 2)
    rag, icl, rerank = part["tasks"]
    for name, average in part["average"].items():
        gain = name.endswith("+0.2")
        assert (rag["scores"][name]["value"], icl["scores"][name]["value"]) == (gain, 0)
        assert average == pytest.approx((gain + rerank["scores"][name]["value"]) / 3, abs=1e-3)
        assert name == "baseline" or rag["changes"][name]["value"] == gain
    assert len(part["average"]) == 6 and rerank["as_given"]["value"] > 0


def test_results_of_the_first_release_still_give_a_report(tmp_path):
    shutil.copy(
        Path(__file__).parents[1] / "samples" / "focus-study-format-1.json", tmp_path / "results.json"
    )
    sections = write_report(tmp_path, report_of(earlier_results(tmp_path))).sections()
    assert list(sections) == ["heads", "reweight", "directions", "helmet"]
