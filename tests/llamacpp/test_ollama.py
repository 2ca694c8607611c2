"""Finding a model in a store that is laid out as Ollama's is. This needs no llama.cpp."""

import hashlib
import json
from pathlib import Path

import pytest

from headtrace import ModelError
from headtrace.backends.llamacpp.loading import load_gguf
from headtrace.backends.llamacpp.ollama import find_in_ollama

OWN = "registry.ollama.ai"


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(store := tmp_path / "store"))
    (store / "blobs").mkdir(parents=True)

    def add(place, **contents):
        layers = []
        for kind, content in contents.items():
            (store / "blobs" / f"sha256-{(digest := hashlib.sha256(content).hexdigest())}").write_bytes(
                content
            )
            layers.append({"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"})
        (manifest := store / "manifests" / place).parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
        return manifest

    return add


def test_names_mean_what_they_do_to_ollama(add):
    places = {
        "smol": f"{OWN}/library/smol/latest",
        "Smol:360m-Q8_0": f"{OWN}/library/smol/360m-q8_0",
        f"{OWN}/library/smol:big": f"{OWN}/library/smol/big",
        "ada/smol": f"{OWN}/ada/smol/latest",
        "models.example:8080/ada/smol": "models.example:8080/ada/smol/latest",
    }
    for place in places.values():
        add(place, model=place.encode())
    assert {name: find_in_ollama(name).path.read_text() for name in places} == places


def as_blob(store, content):
    digest = hashlib.sha256(content).hexdigest()
    (store / "blobs" / f"sha256-{digest}").write_bytes(content)
    return f"sha256:{digest}"


def link_in_v2(store, place, content):
    (entry := store / "manifests-v2" / place).parent.mkdir(parents=True, exist_ok=True)
    entry.symlink_to(f"../../../../blobs/{as_blob(store, content).replace(':', '-')}")
    return entry


def test_the_newer_layout_comes_first_unless_its_blob_is_gone(add, tmp_path):
    store, new = tmp_path / "store", add(f"{OWN}/library/smol/latest", model=b"new").read_bytes()
    add(f"{OWN}/library/smol/latest", model=b"old")
    link_in_v2(store, "models.example%3A8080/ada/smol/latest", new)
    entry = link_in_v2(store, "ollama.com/library/smol/latest", new)
    for name in ("smol", f"{OWN}/library/smol", "ollama.com/library/smol", "models.example:8080/ada/smol"):
        assert find_in_ollama(name).path.read_text() == "new"
    with pytest.raises(ModelError, match=r"It has: models.example:8080/ada/smol:latest, smol:latest\."):
        find_in_ollama("other")
    entry.resolve().unlink()
    assert find_in_ollama("smol").path.read_text() == "old"


def test_a_list_of_manifests_gives_the_one_for_llama_cpp(add, tmp_path):
    store = tmp_path / "store"
    mlx, ggml, ours = (add(f"{OWN}/a/b/c", model=own).read_bytes() for own in (b"mlx", b"ggml", b"ours"))
    variants = [
        {"runner": "mlx", "format": "safetensors", "digest": as_blob(store, mlx)},
        {"runner": "ggml", "format": "gguf", **json.loads(ggml)},
        {"runner": "llamacpp", "format": "gguf", "digest": as_blob(store, ours)},
    ]
    for count in (1, 2, 3):
        listed = {"mediaType": "application/vnd.ollama.manifest.list.v2+json", "manifests": variants[:count]}
        link_in_v2(store, f"ollama.com/library/smol/{count}", json.dumps(listed).encode())
    assert [find_in_ollama(f"smol:{count}").path.read_text() for count in (2, 3)] == ["ggml", "ours"]
    with pytest.raises(ModelError, match="one local GGUF file"):
        find_in_ollama("smol:1")


def test_a_missing_model_is_told_with_those_that_are_there(add):
    add(f"{OWN}/library/smol/360m", model=b"")
    with pytest.raises(ModelError, match=r"no model 'smol'. It has: smol:360m\. Run `ollama pull smol`"):
        find_in_ollama("smol")


@pytest.mark.parametrize(
    ("contents", "message"),
    [({"model": b"a", "adapter": b"b"}, "has an adapter"), ({}, "one local GGUF file")],
)
def test_what_is_not_one_file_is_refused(add, contents, message):
    manifest = add(f"{OWN}/library/smol/latest", **contents)
    with pytest.raises(ModelError, match=message):
        find_in_ollama("smol")
    manifest.write_text("{")
    with pytest.raises(ModelError, match="Cannot read"):
        find_in_ollama("smol")


def test_a_stored_model_loads_unless_only_ollama_has_its_chat_template(add, tiny_file):
    chat, plain = (Path(tiny_file(own)).read_bytes() for own in ({}, {"tokenizer.chat_template": None}))
    add(f"{OWN}/library/smol/chat", model=chat, template=b"<user>{{ .Prompt }}")
    add(f"{OWN}/library/smol/base", model=plain, template=b"{{ .Prompt }}")
    add(f"{OWN}/library/smol/lost", model=plain, template=b"<user>{{ .Prompt }}")
    assert load_gguf("ollama:smol:chat").tokenizer.chat_template
    assert load_gguf("ollama:smol:base").name == "ollama:smol:base"
    with pytest.raises(ModelError, match="chat template only in Ollama"):
        load_gguf("ollama:smol:lost")
