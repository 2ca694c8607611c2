"""Find a model's GGUF file in the local Ollama store. No server is asked, and nothing is downloaded."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from headtrace.errors import ModelError

_KIND = "application/vnd.ollama.image."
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
    wanted = [model, tag or "latest"]
    known = []
    for store in stores:
        for manifest in sorted(store.glob("manifests/*/*/*/*")):
            host, namespace, *rest = (part.lower() for part in manifest.parts[-4:])
            # Ollama leaves its own registry and its own namespace unsaid.
            unsaid = host.endswith(".ollama.ai") * (1 + (namespace == "library"))
            if rest == wanted and any(place == [host, namespace][at:] for at in range(unsaid + 1)):
                return _stored(store, manifest, name)
            known.append("/".join([*[host, namespace][unsaid:], ":".join(rest)]))
    raise ModelError(
        f"Ollama's store in {stores[0]} has no model {name!r}. It has: {', '.join(known) or 'none'}. "
        f"Run `ollama pull {name}`, or set OLLAMA_MODELS to the store's folder."
    )


def _stored(store: Path, manifest: Path, name: str) -> Stored:
    try:
        layers = [
            (layer["mediaType"].removeprefix(_KIND), store / "blobs" / layer["digest"].replace(":", "-"))
            for layer in json.loads(manifest.read_bytes()).get("layers") or ()
        ]
        templates = [path.read_bytes() for kind, path in layers if kind == "template"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"Cannot read {manifest}: {error}. Run `ollama pull {name}` again.") from error
    if any(kind == "adapter" for kind, _ in layers):
        raise ModelError(f"{name} has an adapter, which would be left out. Merge it into one GGUF file.")
    if len(weights := [path for kind, path in layers if kind == "model"]) != 1:
        raise ModelError(f"Ollama does not keep {name} as one local GGUF file. Give such a file instead.")
    return Stored(weights[0], any(b"".join(text.split()) != b"{{.Prompt}}" for text in templates))
