import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import tiny_module, tiny_tokenizer
from transformers import AutoConfig, AutoModelForSequenceClassification

from headtrace import InputError, ModelError
from headtrace.engine import Ablate, Model, ScaleScores
from headtrace.studies.competition import (
    Fact,
    attribution,
    domain,
    factual_heads,
    familiarity,
    label_domains,
    lens,
    load_facts,
    premise,
    prepare,
    steer,
    suppression,
)
from headtrace.studies.competition.familiar_domains import deviation
from headtrace.studies.competition.trials import GROUPS

NOKIA = {
    "base_prompt": "The Nokia N80 was made by",
    "subject": "Nokia N80",
    "target_true": " Nokia",
    "target_new": " the",
}
OUTCOMES = ("factual", "counterfactual", "other")


@pytest.fixture(scope="module")
def model():
    return Model(tiny_module(), tiny_tokenizer(chat=None, bos=True))


@pytest.fixture(scope="module")
def trials(model):
    return prepare(model, load_facts()[::4])


def test_position_groups_go_by_place_and_not_by_spelling(model):
    fact = Fact(**NOKIA | {"base_prompt": "Of the Nokia N80, the maker is"})
    (row,) = prepare(model, [fact]).rows
    said = [model.tokenizer.decode([row.ids[at] for at in group]) for group in row.groups]
    assert dict(zip(GROUPS, said, strict=True)) == {
        "premise": "Redefine:",
        "subject": " Nokia N80",
        "relation": " Of the, the maker is",
        "attribute": " the",
        "repeated subject": " Nokia N80",
        "repeated relation": " Of the, the maker",
        "last": " is",
    }
    assert row.attribute.start == max(row.groups[2]) + 1
    assert prepare(model, [fact], bos=True).rows[0].ids == (model.tokenizer.bos_token_id, *row.ids)


def test_awkward_rows_are_counted(model):
    rows = [NOKIA, NOKIA | {"target_new": " Nokia phones"}, NOKIA | {"subject": "Finland"}]
    summary = prepare(model, [Fact(**row) for row in rows]).summary()
    assert summary["left_out"] == {"one answer is the start of the other": 1}
    assert [summary[key] for key in ("rows", "several_tokens", "subject_not_found", "spelled_out")] == [
        2,
        2,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("base", "true", "false", "ending"),
    [("It opened in", "1987 AD", "1987 BC", " in 1987"), ("法国的首都是", "巴黎", "里昂", "首都是")],
)
def test_answers_are_told_apart_where_they_first_differ(model, base, true, false, ending):
    (row,) = prepare(model, [Fact(base_prompt=base, target_true=true, target_new=false)]).rows
    assert model.tokenizer.decode(row.ids).rstrip().endswith(ending)
    assert row.answers[0] != row.answers[1]


def test_a_free_prompt_finds_the_attribute_outside_the_subject():
    prompt = "Say Indiana Jones was born in India. Indiana Jones is from"
    fact = Fact(base_prompt="Indiana Jones is from", target_true="Ohio", target_new="India", prompt=prompt)
    assert fact.attribute() == (30, 35)


def test_known_keeps_the_facts_that_the_model_completes(model):
    def completion(base):
        return model.tokenizer.decode(model.generate(model.tokenizer.encode(base)[1:], 1).answer)

    base = next(one for one in (f"Fact {n} is" for n in range(99)) if completion(one)[0] == " ")
    known = Fact(base_prompt=base, target_true=completion(base), target_new="zzz")
    trials = prepare(model, [Fact(**NOKIA), known], known=True)
    assert ([row.fact for row in trials.rows], sum(trials.left_out.values())) == ([known], 1)


def test_the_sweep_counts_what_single_runs_say_and_reads_each_prefix_once(model, trials):
    heads = "L1H0,L1H1,L2H2"

    def said(row, alpha):
        edit = ScaleScores(heads, row.attribute, alpha, rows="last")
        return int(model.run(row.ids, edits=[edit]).logits[0].argmax())

    # A random model gives neither answer, so take what it says as the answers.
    rows = [replace(row, answers=(said(row, 1), said(row, 40))) for row in trials.rows]
    flipped = sum(row.answers[0] != row.answers[1] for row in rows)
    assert flipped
    fed = []
    with model.module.get_input_embeddings().register_forward_hook(
        lambda *call: fed.append(call[1][0].shape)
    ):
        sweep = steer(replace(trials, rows=rows), heads, [40, 1, 7])
    assert [one["alpha"] for one in sweep] == [1, 40, 7]
    assert (sweep[0]["factual"], sweep[1]["factual"]) == (len(rows), len(rows) - flipped)
    assert sweep[1]["counterfactual"] == len(rows)
    *prefixes, first, second, third = fed
    assert first == second == third == (len(rows), 1)
    assert sum(width for _, width in prefixes) == max(len(row.ids) for row in rows) - 1


def test_every_count_and_split_adds_up(trials):
    entries = premise(trials, "L1H0", [5], words=["Imagine"])
    assert [one["premise"] for one in entries][-3:] == ["Verify", "Imagine", "QnA"]
    assert entries[-1]["example"].endswith("? Answer:")
    domains = domain(trials, "L1H0", [5])
    assert sum(one["rows"] for one in domains) == len(trials.rows)
    for entry in entries + domains:
        for counts in entry["steer"]:
            assert sum(counts[name] for name in OUTCOMES) == entry.get("rows", len(trials.rows))
            assert counts["other"] == counts["spelled_out"]["other"] + counts["not_spelled_out"]["other"]


def test_the_lens_and_the_attribution_agree_with_the_logits(model, trials):
    logits = torch.stack([model.run(row.ids).logits[0, list(row.answers)] for row in trials.rows]).mean(0)
    read, shares = lens(trials), attribution(trials)
    difference = np.subtract(*(np.array(read[name])[:, -1] for name in OUTCOMES[:2]))
    assert difference[-1] == pytest.approx(float(logits[0] - logits[1]), abs=1e-3)
    assert np.diff(difference) == pytest.approx(np.add(shares["attention"], shares["mlp"])[1:], abs=1e-3)
    assert str(factual_heads(trials, 1)[0]) == max(shares["heads"], key=shares["heads"].get)


def test_promotion_and_suppression_add_up_to_the_attribution(trials):
    heads, found = attribution(trials)["heads"], suppression(trials, "L2H1,L0H3", [5])
    for at, effect in enumerate(found["effects"][:2]):
        difference = pytest.approx(heads[effect.split(",")[0]], abs=1e-3)
        assert found["promotion"][at] + found["suppression"][at] == difference
        assert found["factual"][at] - found["counterfactual"][at] == difference


def test_each_logits_change_is_that_of_single_runs(model):
    rows = [("Oslo is in", "the", "a"), ("Rome is in", "of", "to"), ("Oslo has a", "and", "was")]
    facts = [Fact(base_prompt=a, subject=a[:4], target_true=b, target_new=c) for a, b, c in rows]
    trials = prepare(model, facts)
    first, second, _ = (row.answers for row in trials.rows)
    controls = [second, first, first + second]  # the last row is alone in its relation

    def logits(row, control, *edits):
        found = model.run(row.ids, edits=edits).logits[0]
        others = [token for token in set(control) if token not in row.ids + row.answers]
        return np.array([*found[list(row.answers)], found[others].mean()]) - float(found.mean())

    removed, steered = [], []
    for pair in zip(trials.rows, controls, strict=True):
        steering = ScaleScores("L1H0", pair[0].attribute, 9, rows="last")
        removed.append(logits(*pair) - logits(*pair, Ablate("L1H0", rows="last")))
        steered.append(logits(*pair, steering) - logits(*pair))
    found = suppression(trials, "L1H0", [9])
    table = np.array([found[name] for name in OUTCOMES]).T
    assert table[[1, 3]] == pytest.approx(np.mean([removed, steered], 1), abs=1e-3)
    assert table[2].any() and not np.allclose(table[2], table[1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"base_prompt": "x"}, "row 2.*target_true"),
        (NOKIA | {"target_new": " "}, "row 2: target_new is empty"),
        (NOKIA | {"prompt": "Something else"}, "row 2: prompt does not state"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "facts.json").write_text(json.dumps([NOKIA, row]))
    with pytest.raises(InputError, match=message):
        load_facts(tmp_path / "facts.json")


def test_facts_from_the_hub(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or tmp_path)
    (tmp_path / "a.json").write_text(json.dumps([NOKIA]))
    assert load_facts("owner/facts") == [Fact(**NOKIA)]
    (tmp_path / "b.json").write_text(json.dumps([NOKIA] * 2))
    assert len(load_facts("hf://datasets/owner/facts/b.json")) == 2
    with pytest.raises(InputError, match=r"a\.json, b\.json"):
        load_facts("owner/facts")
    assert asked == ["owner/facts"] * 3


def test_a_small_domain_does_not_deviate_for_being_small():
    rng = np.random.default_rng(0)
    few, many = rng.normal(size=(10, 200, 2)), rng.normal(size=(500, 200, 2))
    assert deviation(few, many) < 0.15  # the means themselves are 0.32 apart
    assert deviation(few + 1, many) == pytest.approx(1, abs=0.05)


def test_familiarity_is_that_of_the_fact_without_its_counterfactual(model, trials, monkeypatch):
    monkeypatch.setattr("headtrace.studies.competition.familiar_domains.FEWEST_FACTS", 2)
    facts = list({row.fact.base_prompt: row.fact for row in trials.rows}.values())[:7]
    named = [own.model_copy(update={"domain": name}) for own, name in zip(facts, "aabbccd", strict=True)]
    found = familiarity(own := prepare(model, named))
    assert [(entry["domain"], entry["facts"]) for entry in found["domains"]] == [("a", 2), ("b", 2), ("c", 2)]
    bare = (model.tokenizer.encode(row.fact.base_prompt, add_special_tokens=False) for row in own.rows)
    logs = [
        model.run([*ids, *row.shared], row.answers[:1]).log_probs()[0]
        for ids, row in zip(bare, own.rows, strict=True)
    ]
    assert found["domains"][1]["familiarity"] == pytest.approx(np.mean(logs[2:4]), abs=1e-3)
    assert found["correlations"]["lead"]["value"] is None
    monkeypatch.setattr("headtrace.studies.competition.familiar_domains.FEWEST_DOMAINS", 3)
    assert familiarity(own)["correlations"]["lead"]["rows"] == 3


def test_a_classifier_labels_only_rows_without_a_domain(tmp_path, tiny_folder):
    sizes = {"vocab_size": 1000, "n_embd": 8, "n_layer": 1, "n_head": 1, "pad_token_id": 2}
    config = AutoConfig.for_model(
        "gpt2", id2label={0: "Phones", 1: "entailment"}, label2id={"Phones": 0, "entailment": 1}, **sizes
    )
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    facts = [Fact(**NOKIA, domain="Mine"), Fact(**NOKIA)]
    kept, labelled = label_domains(facts, tmp_path, device="cpu")
    assert (kept, labelled.domain in ("Phones", "entailment")) == (facts[0], True)
    assert label_domains(facts, tmp_path, ["Cars", "Food"], "cpu")[1].domain in ("Cars", "Food")
    with pytest.raises(ModelError, match="not trained to classify"):
        label_domains(facts, tiny_folder, device="cpu")


@pytest.mark.real_model
def test_gpt2_has_the_posters_heads_and_they_restore_facts():
    trials = prepare(Model.from_pretrained("openai-community/gpt2", device="cpu"), load_facts()[::2])
    assert set(map(str, factual_heads(trials))) == {"L10H7", "L11H10"}
    baseline, steered = steer(trials, alphas=[5])
    assert steered["factual"] >= baseline["factual"] + 5
    effects = suppression(trials, alphas=[])
    assert all(effects["suppression"][at] > max(effects["promotion"][at], 0.3) for at in range(3))


@pytest.mark.real_model
def test_gpt2_gives_the_published_counts_of_small_domains(shared_data):
    with (shared_data / "competition" / "published" / "domains-alpha5.csv").open() as file:
        published = {
            row["domain"]: (float(row["mem_win"]), float(row["cp_win"])) for row in csv.DictReader(file)
        }
    facts = load_facts(shared_data / "competition" / "gpt2-redefine.json")
    model = Model.from_pretrained("openai-community/gpt2", device="cpu")
    for name in ("Science", "Travel_and_Transportation"):
        _, steered = steer(prepare(model, [one for one in facts if one.domain == name]), "L10H7,L11H10", [5])
        assert (steered["factual"], steered["counterfactual"]) == published[name]
