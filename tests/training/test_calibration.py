import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import BRIDGE, QUESTION, SOUP, tiny_module, tiny_tokenizer

from headtrace import ProfileError, Tracer
from headtrace.backends.local.backend import LocalBackend
from headtrace.backends.local.identity import identify
from headtrace.datasets.built_in.corpus import MARK, load_corpus
from headtrace.datasets.built_in.rows import built_in_rows
from headtrace.engine import Model
from headtrace.jobs.runner import no_progress
from headtrace.judge.origin.features import OriginFeatures
from headtrace.judge.origin.pooling import pool_attention
from headtrace.judge.probe import Probe
from headtrace.profiles.profile import PRIORS, SHIPPED, Profile
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample
from headtrace.text.words import contains_words
from headtrace.training.origin.calibration import full_profile, with_refitted_probes


def test_every_question_of_the_corpus_has_one_marked_answer():
    for article in load_corpus().article:
        marked = [key for key, _ in MARK.findall(" ".join(article.paragraphs))]
        assert sorted(marked) == sorted(question.key for question in article.questions)
        assert all(question.say.count("{}") == 1 for question in article.questions)


def test_built_in_rows_are_repeatable_and_cover_the_hard_cases():
    rows = built_in_rows(60)
    assert rows[: len(built_in_rows(20))] == built_in_rows(20)
    assert not [row for row in rows for document in row.documents if "[[" in document.text]
    kinds = Counter()
    for row in rows:
        label = row.labels[0]
        said = row.answer[label.start : label.end]
        kinds[label.stated, any(contains_words(document.text, said) for document in row.documents)] += 1
        if label.place and not label.stated:
            assert row.documents[label.place.document].text[label.place.start : label.place.end] != said
    assert len(kinds) == 4
    assert kinds[False, True] > len(rows) / 8
    assert {1, 20} <= {len(row.documents) for row in rows}


def test_an_interrupted_calibration_resumes_to_the_same_profile(tmp_path, monkeypatch):
    model = Model(tiny_module(seed=5), tiny_tokenizer())
    prompt_format = PromptFormat(model.tokenizer)
    scenes_read, record = [], LocalBackend.observe
    monkeypatch.setattr(LocalBackend, "observe", lambda *args: scenes_read.append(1) or record(*args))

    def interrupt(stage, done, total):
        if len(scenes_read) == 5:
            raise KeyboardInterrupt

    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / "first"))
    with pytest.raises(KeyboardInterrupt):
        full_profile(model, prompt_format, 8, progress=interrupt)
    next((tmp_path / "first" / "recordings").glob("*/*.safetensors")).write_bytes(b"cut")
    resumed = full_profile(model, prompt_format, 8)
    assert len(scenes_read) == 8 + 1
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / "second"))
    whole = full_profile(model, prompt_format, 8)
    assert resumed.summary == whole.summary
    np.testing.assert_equal(resumed.arrays, whole.arrays)


def test_weights_are_known_in_any_precision_and_not_after_a_change():
    weights = identify(tiny_module())
    assert weights.matches(identify(tiny_module().bfloat16()))
    assert weights.matches(identify(tiny_module().half()))
    tuned, scaled = tiny_module(), tiny_module()
    with torch.no_grad():
        tuned.model.layers[1].self_attn.v_proj.weight += 0.01
        scaled.model.layers[1].self_attn.v_proj.weight *= 1.1
    assert not weights.matches(identify(tuned))
    assert not weights.matches(identify(scaled))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("profile.json", "{", "damaged"),
        ("profile.json", "[]", "damaged"),
        ("profile.json", json.dumps({"format_version": 99}), "format 99.*Upgrade"),
        ("heads.safetensors", "other", "belongs to another profile"),
    ],
)
def test_a_damaged_profile_is_named(tmp_path, name, content, message):
    shutil.copytree(SHIPPED / "gpt2", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(ProfileError, match=message):
        Profile.load(tmp_path)


@pytest.mark.parametrize("name", ["granite-4.0-350m", "SmolLM3-3B"])
def test_borrowed_combiners_are_still_the_default_models(name):
    own, lent = (Profile.load(folder).summary.claims.combiners for folder in (SHIPPED / name, PRIORS))
    assert own == lent, "Run the stage `borrowers` of recipes/checker."


@pytest.mark.parametrize("folder", sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def test_a_shipped_profile_reads_only_features_that_the_judge_computes(folder, tiny_tracer):
    profile, sample = Profile.load(folder), Sample(QUESTION, as_documents([SOUP, BRIDGE]), "1987")
    pooled = pool_attention(sample, *tiny_tracer.pipeline.backend.observe([sample]))
    features = OriginFeatures(sample, pooled.of_heads([0] * len(profile.summary.observed_heads)))
    assert profile.origin_probes.phrase(features, 0).citation.argmax() == 2
    assert profile.origin_probes.relevance(features).keys() == {0, 1}


def test_refitting_the_probes_keeps_the_rest_of_a_profile(tiny_tracer, tmp_path):
    before, backend = tiny_tracer.pipeline.profile, tiny_tracer.pipeline.backend
    blank = {name: Probe({}) for name in before.summary.probes}
    emptied = replace(before, summary=before.summary.model_copy(update={"probes": blank}))
    with_refitted_probes(backend.model, backend.prompt_format, emptied, no_progress).save(tmp_path)
    after = Profile.load(tmp_path)
    assert after.summary.probes["source"].weights == pytest.approx(
        before.summary.probes["source"].weights, abs=0.01
    )
    assert after.summary.thresholds.context_from == pytest.approx(
        before.summary.thresholds.context_from, abs=0.01
    )
    assert (after.summary.heads_sha256, after.summary.dial) == (
        before.summary.heads_sha256,
        before.summary.dial,
    )


@pytest.mark.real_model
def test_a_profile_of_format_1_still_works():
    sample = Path(__file__).parents[1] / "samples" / "profile-format-1"
    tracer = Tracer.from_pretrained("openai-community/gpt2", profile=sample)
    spans = [tracer.trace(QUESTION, [SOUP, BRIDGE], answer).spans[0] for answer in ("1987", "1850")]
    assert [span.source for span in spans] == ["context", "memory"]
