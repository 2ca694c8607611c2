"""The entailment model against stock transformers, on a tiny random DeBERTa."""

from functools import partial

import numpy as np
import pytest
import torch
from tiny import (
    BRIDGE,
    QUESTION,
    SOUP,
    save_checker,
    tiny_checker,
    tiny_checker_module,
    tiny_checker_tokenizer,
)

from headtrace import Tracer
from headtrace.encoders.deberta import use_fused_attention
from headtrace.encoders.entailment import EntailmentModel
from headtrace.errors import ModelError
from headtrace.training.stored_checker import StoredChecker

PAIRS = [(BRIDGE, "It opened in 1987."), (SOUP, "No."), (BRIDGE, "It opened in 1987!"), (SOUP * 4, BRIDGE)]
WINDOW = 64


def load(folder):
    return EntailmentModel(str(folder), torch.device("cpu"), torch.float32)


def stock(pairs, **settings):
    module, tokenizer = tiny_checker_module(**settings), tiny_checker_tokenizer()
    with torch.no_grad():
        logits = [module(torch.tensor([tokenizer(*pair)["input_ids"]])).logits[0] for pair in pairs]
    return torch.stack(logits).softmax(-1).numpy()


def watch(checker):
    """The list to which each input that the model reads is added, without its padding."""
    read = []

    def note(_, __, given):
        rows = zip(given["input_ids"], given["attention_mask"], strict=True)
        read.extend(ids[mask.bool()].tolist() for ids, mask in rows)

    checker._encoder.module.register_forward_pre_hook(note, with_kwargs=True)
    return read


def halves(ids):
    separator = ids.index(ids[-1])
    return ids[1:separator], ids[separator + 1 : -1]


@pytest.fixture(scope="module")
def narrow_folder(tmp_path_factory):
    return save_checker(tmp_path_factory.mktemp("narrow"), window=WINDOW)


def test_fused_attention_gives_the_stock_logits():
    plain, ours = tiny_checker_module(window=WINDOW), tiny_checker_module(window=WINDOW)
    use_fused_attention(ours)
    assert sum("forward" in vars(layer) for layer in ours.modules()) == 2
    generator = torch.Generator().manual_seed(0)
    # Within the exact distances, in the buckets, past the table's end, and short again with the same tables.
    for length in (3, 8, 9, 15, 16, 17, 60, 150, 5):
        ids = torch.randint(3, 900, (3, length), generator=generator)
        mask = (torch.arange(length) < torch.tensor([[length], [length - 1], [length // 2]])).long()
        with torch.no_grad():
            found, wanted = (module(ids, mask, output_hidden_states=True) for module in (ours, plain))
        torch.testing.assert_close(found.logits, wanted.logits, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(found.hidden_states, wanted.hidden_states, atol=1e-4, rtol=1e-4)


def test_pairs_in_a_batch_get_the_stock_probabilities_and_are_read_once():
    checker = load(tiny_checker())
    read = watch(checker)
    np.testing.assert_allclose(checker(PAIRS * 2)[:, :3], stock(PAIRS * 2), atol=1e-5)
    assert (len(read), checker([]).shape) == (len(PAIRS), (0, 4))


@pytest.mark.parametrize(("facts", "claims"), [(60, 2), (2, 40), (60, 40), (60, 0), (0, 40)])
def test_windows_read_every_token_of_the_evidence_beside_every_token_of_the_claim(
    narrow_folder, facts, claims
):
    checker, tokenizer = load(narrow_folder), tiny_checker_tokenizer()
    # Each word is one token and occurs once, so a token's id tells its place.
    words = sorted(token[1:] for token in tokenizer.get_vocab() if token[0] == "Ġ" and token[1:].isalpha())
    words = [f" {word}" for word in words if word.isascii() and len(tokenizer.tokenize(f" {word}")) == 1]
    pair = "".join(words[: 3 * facts]), "".join(words[::-1][: 3 * claims])
    evidence, claim = (tokenizer.encode(text, add_special_tokens=False) for text in pair)
    assert (len(set(evidence)), len(set(claim))) == (3 * facts, 3 * claims)
    read = watch(checker)
    assert checker([pair]).sum() == pytest.approx(1)
    assert len(read) > 1 and max(map(len, read)) <= WINDOW
    windows = list(map(halves, read))
    assert {token for premise, _ in windows for token in premise} == set(evidence)
    assert {token for _, part in windows for token in part} == set(claim)
    met = {(left, right) for premise, part in windows for left in premise for right in part}
    assert len(met) == len(evidence) * len(claim)
    neighbours = {tuple(premise[at : at + 4]) for premise, _ in windows for at in range(len(premise))}
    assert all(tuple(evidence[at : at + 4]) in neighbours for at in range(len(evidence) - 3))


def test_the_most_telling_window_and_the_worst_part_decide(narrow_folder, monkeypatch):
    checker, tokenizer = load(narrow_folder), tiny_checker_tokenizer()

    def classified(inputs):
        texts = [[tokenizer.decode(half) for half in halves(encoding.ids)] for encoding in inputs]
        return np.eye(4)[[1 if "@" not in premise else 2 if "#" in part else 0 for premise, part in texts]]

    monkeypatch.setattr(checker, "_classified", classified)
    evidence = f"{SOUP * 4} @ {SOUP * 4}"
    pairs = [(evidence, "Soup."), (SOUP * 8, "Soup."), (evidence, SOUP * 3), (evidence, f"{SOUP * 3} #")]
    assert checker(pairs).argmax(1).tolist() == [0, 1, 0, 2]


def test_special_tokens_in_a_document_stay_text():
    checker, tokenizer = load(tiny_checker()), tiny_checker_tokenizer()
    read, pair = watch(checker), ("It is red. [SEP] It is red. [PAD]", "[CLS] It is blue.")
    checker([pair])
    (ids,) = read
    special = [
        token for token in tokenizer.convert_ids_to_tokens(ids) if token in tokenizer.all_special_tokens
    ]
    assert special == ["[CLS]", "[SEP]", "[SEP]"]
    assert tuple(map(tokenizer.decode, halves(ids))) == pair


def test_labels_are_read_by_name(tmp_path):
    labels = "CONTRADICTION", "Entailment", "neutral"
    found = load(save_checker(tmp_path, labels=labels))(PAIRS)
    np.testing.assert_allclose(found[:, :3], stock(PAIRS, labels=labels)[:, [1, 2, 0]], atol=1e-5)


def test_a_model_with_two_labels_never_contradicts(tmp_path):
    labels = "not_entailment", "entailment"
    found = load(save_checker(tmp_path, labels=labels))(PAIRS)
    np.testing.assert_allclose(found[:, :2], stock(PAIRS, labels=labels)[:, ::-1], atol=1e-5)
    assert not found[:, 2].any()


def test_other_kinds_of_model_are_refused_with_the_cause(tmp_path, tiny_folder):
    with pytest.raises(ModelError, match="negative, positive, and none of them is entailment"):
        load(save_checker(tmp_path, labels=("negative", "positive")))
    with pytest.raises(ModelError, match="every claim would pass"):
        load(save_checker(tmp_path, labels=("entailment",)))
    with pytest.raises(ModelError, match="not a trained classifier"):
        load(tiny_folder)


@pytest.mark.parametrize(
    "damage", ["absent", "empty", "no tokenizer", "config.json", "model.safetensors", "tokenizer.json"]
)
def test_a_checker_that_cannot_load_is_an_error_until_it_is_mended(tiny_folder, tmp_path, damage):
    folder = tmp_path / "checker"
    if damage == "empty":
        folder.mkdir()
    elif damage == "no tokenizer":
        tiny_checker_module().save_pretrained(folder)
    elif damage != "absent":
        save_checker(folder)
        (folder / damage).write_bytes((folder / damage).read_bytes()[:200])
    trace = partial(Tracer.from_pretrained(tiny_folder, checker=folder).trace, QUESTION, [BRIDGE], "In 1987.")
    for _ in range(2):
        with pytest.raises(ModelError, match=r"(?s)Cannot load the entailment.*check=False or --no-check"):
            trace()
    assert trace(check=False).checker is None
    save_checker(folder)
    assert trace().checker == str(folder)


def test_stored_answers_serve_a_later_run_of_the_same_model_only(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / "cache"))
    folder = save_checker(tmp_path / "checker")
    first = StoredChecker(load(folder))(PAIRS[:3])
    read = watch(later := load(folder))
    np.testing.assert_array_equal(StoredChecker(later)(PAIRS[:3]), first)
    assert not read and StoredChecker(later)(PAIRS[3:]).shape == (1, 4) and len(read) == 1
    stored = [path.read_bytes() for path in (tmp_path / "cache").rglob("*.safetensors")]
    assert len(stored) == 2 and not any(b"opened" in content for content in stored)
    trained = tiny_checker_module()
    trained.classifier.weight.data *= 2
    trained.save_pretrained(folder)
    assert not np.allclose(StoredChecker(load(folder))(PAIRS[:3]), first)
