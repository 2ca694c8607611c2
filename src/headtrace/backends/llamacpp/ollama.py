"""Find a model's GGUF file in the local Ollama store. No server is asked, and nothing is downloaded."""

import json
import os
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from headtrace.errors import ModelError

_KIND = "application/vnd.ollama.image."
_LAYOUTS = ("manifests-v2", "manifests")  # in the order in which Ollama looks
_OWN_HOSTS = ("ollama.com", "registry.ollama.ai")  # each layout's name for Ollama's own registry
_GGUF_RUNNERS = ("llamacpp", "ggml")
_SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")  # where Ollama's installer for Linux puts it


class Stored(NamedTuple):
    """A model in the store."""

    path: Path
    is_chat: bool  # whether Ollama puts a template of its own around a prompt


def find_in_ollama(name: str) -> Stored:
    """`name` is as Ollama takes it: `[[host/]namespace/]model[:tag]`, in any case."""
    own = os.environ.get("OLLAMA_MODELS")
    stores = [Path(own).expanduser()] if own else [Path.home() / ".ollama" / "models", _SERVICE_STORE]
    *place, last = name.lower().split("/")
    model, _, tag = last.partition(":")
    unsaid = [_OWN_HOSTS[0], "library"][: max(2 - len(place), 0)]
    wanted, known = _short_name(*unsaid, *place, f"{model}:{tag or 'latest'}"), set()
    for store, layout in product(stores, _LAYOUTS):
        # An entry may be a link to a blob that an older Ollama has pruned.
        for manifest in filter(Path.is_file, sorted(store.glob(f"{layout}/*/*/*/*"))):
            host, namespace, *rest = (part.lower() for part in manifest.parts[-4:])
            if (found := _short_name(unquote(host), namespace, ":".join(rest))) == wanted:
                return _stored(store, manifest, name)
            known.add(found)
    listed = ", ".join(sorted(known)) or "none"
    raise ModelError(
        f"Ollama's store in {stores[0]} has no model {name!r}. It has: {listed}. "
        f"Run `ollama pull {name}`, or set OLLAMA_MODELS to the store's folder."
    )


def _short_name(host: str, namespace: str, *rest: str) -> str:
    """Ollama leaves its own registry and its own namespace unsaid."""
    return "/".join([host, namespace, *rest][(host in _OWN_HOSTS) * (1 + (namespace == "library")) :])


def _blob(store: Path, entry: dict[str, Any]) -> Path:
    return store / "blobs" / entry["digest"].replace(":", "-")


def _gguf_variant(store: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """A name may stand for a list, with a manifest for each of Ollama's runners, in place or as a blob."""
    for runner, variant in product(_GGUF_RUNNERS, manifest.get("manifests") or ()):
        if variant.get("runner", "").lower() == runner:
            if variant.get("layers"):
                return variant
            if (blob := _blob(store, variant)).is_file():  # a pull fetches only one of them
                return json.loads(blob.read_bytes())
    return manifest


def _stored(store: Path, manifest: Path, name: str) -> Stored:
    try:
        layers = [
            (layer["mediaType"].removeprefix(_KIND), _blob(store, layer))
            for layer in _gguf_variant(store, json.loads(manifest.read_bytes())).get("layers") or ()
        ]
        templates = [path.read_bytes() for kind, path in layers if kind == "template"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"Cannot read {manifest}: {error}. Run `ollama pull {name}` again.") from error
    if any(kind == "adapter" for kind, _ in layers):
        raise ModelError(f"{name} has an adapter, which would be left out. Merge it into one GGUF file.")
    if len(weights := [path for kind, path in layers if kind == "model"]) != 1:
        raise ModelError(f"Ollama does not keep {name} as one local GGUF file. Give such a file instead.")
    return Stored(weights[0], any(b"".join(text.split()) != b"{{.Prompt}}" for text in templates))
