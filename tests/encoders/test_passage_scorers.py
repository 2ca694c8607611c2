"""Cross-encoders and embedding models, against the same models run by hand."""

import json

import numpy as np
import pytest
import torch
from tiny import save_checker, tiny_checker, tiny_checker_module, tiny_checker_tokenizer

from headtrace.encoders.encoder import Encoder
from headtrace.encoders.passage_scorers import PassageScorer, _loaded
from headtrace.errors import ModelError

QUESTION, TEXTS = "Who built it?", ["Ada built the bridge in 1987.", "", "It rains.", "It rains."]


def embedder(folder, pooling, steps=("Transformer", "Pooling"), longest=512, **general):
    tiny_checker_module().base_model.save_pretrained(folder)
    tiny_checker_tokenizer().save_pretrained(folder)
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{step}", "path": step} for step in steps],
        "Pooling/config.json": pooling,
        "sentence_bert_config.json": {"max_seq_length": longest},
        "config_sentence_transformers.json": general,
    }
    (folder / "Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return PassageScorer(str(folder))


@pytest.fixture
def read(monkeypatch):
    """The inputs of each run of an encoder."""
    runs, run = [], Encoder.run

    def noted(self, inputs, reader):
        runs.append([encoding.ids for encoding in inputs])
        return run(self, inputs, reader)

    monkeypatch.setattr(Encoder, "run", noted)
    return runs


def test_a_cross_encoder_gives_its_logits(tmp_path):
    scorer = PassageScorer(save_checker(tmp_path, labels=("score",)))
    module, tokenizer = tiny_checker_module(labels=("score",)), tiny_checker_tokenizer()
    expected = [module(**tokenizer([QUESTION], [text], return_tensors="pt")).logits.item() for text in TEXTS]
    assert scorer.scores(QUESTION, TEXTS) == pytest.approx(expected, abs=1e-4)
    assert scorer.scores(QUESTION, []).shape == (0,)


@pytest.mark.parametrize(
    ("name", "pooling", "general", "prefixes"),
    [
        ("mine", {"pooling_mode_mean_tokens": True, "include_prompt": True}, {}, ("", "")),
        ("e5-small-v2", {"pooling_mode": "mean"}, {}, ("query: ", "passage: ")),
        ("mine", {"pooling_mode_cls_token": True}, {"prompts": {"query": "Find: "}}, ("Find: ", "")),
    ],
)
def test_an_embedding_model_is_pooled_and_prompted_as_it_says(tmp_path, name, pooling, general, prefixes):
    module, tokenizer = tiny_checker_module().base_model, tiny_checker_tokenizer()

    def embedded(text):
        states = module(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        return states[0] if "pooling_mode_cls_token" in pooling else states.mean(0)

    asked = embedded(prefixes[0] + QUESTION)
    expected = [torch.cosine_similarity(asked, embedded(prefixes[1] + text), 0).item() for text in TEXTS]
    found = embedder(tmp_path / name, pooling, **general).scores(QUESTION, TEXTS)
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_text_is_embedded_once(tmp_path, read):
    scorer = embedder(tmp_path, {"pooling_mode": "mean"})
    first = scorer.scores(QUESTION, TEXTS)
    _loaded.cache_clear()  # as in a new process
    assert np.array_equal(scorer.scores(QUESTION, [*TEXTS, "New."])[:-1], first)
    assert list(map(len, read)) == [1, 3, 1, 1]


@pytest.mark.parametrize("kind", ["cross-encoder", "embedder"])
def test_a_long_text_is_read_whole_in_windows(tmp_path, read, kind):
    if kind == "embedder":
        scorer = embedder(tmp_path, {"pooling_mode": "mean"}, longest=48, prompts={"document": "a: "})
    else:
        scorer = PassageScorer(save_checker(tmp_path, labels=("score",), window=50))
    text = "It rains on the bridge. " * 30 + "Q#7"
    assert scorer.scores(QUESTION, [text, "Short."]).shape == (2,)
    windows = [tiny_checker_tokenizer().decode(ids) for ids in read[-1][:-1]]
    assert max(map(len, read[-1])) <= 48 and "Q#7" in windows[-1]
    assert all(window.startswith(("[CLS]a: ", f"[CLS]{QUESTION}")) for window in windows)


def test_other_models_are_refused_by_name(tmp_path):
    unfit = {
        "one score": PassageScorer(tiny_checker()),
        "Dense step": embedder(tmp_path / "a", {"pooling_mode": "mean"}, ("Pooling", "Dense")),
        "how to pool": embedder(tmp_path / "b", {}, ()),
        "Cannot score passages with": PassageScorer(str(tmp_path / "absent")),
    }
    for cause, scorer in unfit.items():
        with pytest.raises(ModelError, match=cause):
            scorer.scores(QUESTION, TEXTS)
