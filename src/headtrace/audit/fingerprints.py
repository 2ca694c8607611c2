"""Digests of the files that judge. They show, without loading a model, that one was replaced under its name.

Each is kept under a key that says where to look again: `model:NAME`, `checker:NAME`, `retriever:NAME`,
`profile:FILE` or `release:headtrace`.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from huggingface_hub import try_to_load_from_cache

from headtrace.atomic_files import write_whole
from headtrace.audit.reading import digest_of
from headtrace.backends.llamacpp.model import gguf_file, is_gguf
from headtrace.defaults import ENGLISH_CHECKER, MULTILINGUAL_CHECKER
from headtrace.errors import HeadtraceError
from headtrace.jobs.runner import cache_folder
from headtrace.judge.support.weights import GENERAL_FILE

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer

# What transformers reads. A model's folder may also hold notes, logs and an optimiser's state.
_READ = re.compile(
    r".*\.(safetensors|model|tiktoken)|(pytorch|adapter)_model.*\.bin|((generation|adapter)_)?config\.json"
    r"|(tokenizer|vocab|merges|special_tokens_map|added_tokens|chat_template).*"
)
# How an embedding model pools its tokens, and what it puts before a text.
_OF_A_RETRIEVER = ("modules.json", "*sentence*.json", "*Pooling/config.json")
_NAMED_BY_DIGEST = re.compile(r"(?:sha256-)?([0-9a-f]{64})")  # in the stores of Hugging Face and Ollama
_SHIPPED = [GENERAL_FILE, Path(ENGLISH_CHECKER), Path(MULTILINGUAL_CHECKER)]  # what decides the verdicts
_LARGE = 2**26  # bytes; the digest of such a file is remembered until the file is touched


def tracer_files(tracer: "Tracer", identity: Mapping[str, object]) -> dict[str, str]:
    """The digests of our weights, the model, any adapter or retriever, and the user's own profile or ""."""
    from headtrace.profiles.folders import user_folder
    from headtrace.profiles.profile import SUMMARY_FILE

    if "model" not in identity:
        return {}
    files = model_files("model", str(identity["model"])) | model_files("release", "headtrace")
    if (checker := str(identity.get("checker"))).endswith(".safetensors"):  # results name only its base
        files |= model_files("checker", checker)
    if retriever := identity.get("retriever"):
        files |= model_files("retriever", str(retriever))
    if not identity["profile"]:  # one that is named is among the settings
        summary = tracer.pipeline.profile.summary
        own = user_folder(summary.weights, summary.prompt_format) / SUMMARY_FILE
        key = f"profile:{own.relative_to(cache_folder()).as_posix()}"
        files[key] = fingerprint(key)
    return files


def model_files(role: str, name: str) -> dict[str, str]:
    """The digest of a model under its key, if its files are on this machine."""
    key = f"{role}:{name}"
    return {key: digest} if (digest := fingerprint(key)) else {}


def fingerprint(key: str) -> str:
    """The digest of what a key names as it is now, or "" if this machine does not have it."""
    role, _, name = key.partition(":")
    try:
        paths = {"profile": [cache_folder() / name], "release": _SHIPPED}.get(role) or _checkpoint(name)
        if role == "retriever" and paths:
            paths += sorted(path for pattern in _OF_A_RETRIEVER for path in paths[0].parent.glob(pattern))
        digests = [_file_digest(path) for path in paths if path.is_file()]
    except (OSError, ValueError, HeadtraceError):  # loading it says what is wrong
        return ""
    return digest_of(digests) if digests else ""


def _checkpoint(name: str) -> list[Path]:
    if is_gguf(name):
        return [gguf_file(name).path]
    if name.endswith(".safetensors"):
        return [Path(name)]
    paths = _files_of(name)
    if "config.json" not in paths and "adapter_config.json" in paths:
        base = json.loads(paths["adapter_config.json"].read_bytes()).get("base_model_name_or_path")
        return [*paths.values(), *(_files_of(base).values() if base else ())]
    return list(paths.values())


def _files_of(name: str) -> dict[str, Path]:
    """From a folder, or from the hub's cache. Nothing is downloaded."""
    if not (folder := Path(name).expanduser()).is_dir():
        found = (try_to_load_from_cache(name, config) for config in ("config.json", "adapter_config.json"))
        if not (config := next((path for path in found if isinstance(path, str)), None)):
            return {}
        folder = Path(config).parent
    paths = {path.name: path for path in sorted(folder.iterdir()) if _READ.fullmatch(path.name)}
    has_weights = any(path.suffix in (".safetensors", ".bin") for path in paths.values())
    return paths if has_weights else {}


def _file_digest(path: Path) -> str:
    real = path.resolve()
    if named := _NAMED_BY_DIGEST.fullmatch(real.name):
        return named[1]
    status = real.stat()
    state = digest_of([str(real), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino])
    remembered = cache_folder() / "digests" / state
    if remembered.is_file():
        return remembered.read_text(encoding="ascii")
    with real.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if status.st_size >= _LARGE:
        with suppress(HeadtraceError):  # a cache that cannot be written only costs time
            write_whole(remembered, digest.encode())
    return digest
