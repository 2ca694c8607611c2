"""Function vectors: what some heads put out on one prompt, to patch into another (arXiv 2505.15807)."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from headtrace.atomic_files import write_whole
from headtrace.engine.edits import Patch
from headtrace.engine.jobs import Tokens
from headtrace.engine.model import Model
from headtrace.engine.recording import Record
from headtrace.errors import InputError
from headtrace.heads import Head, HeadsLike, as_heads

_KIND, _FORMAT_VERSION = "headtrace function vectors", "1"


@dataclass(frozen=True, eq=False)
class FunctionVectors:
    """One output vector for each head, which can be saved and patched into other runs."""

    model: str  # the name of the model that they came from
    heads: tuple[Head, ...]
    vectors: Tensor  # [heads, head width]

    @classmethod
    def extract(cls, model: Model, heads: HeadsLike, *prompts: Tokens) -> Self:
        """The heads' outputs at a prompt's last token; with several prompts, their mean."""
        if not prompts:
            raise InputError("There is nothing to extract vectors from. Give at least one prompt.")
        record = Record(as_heads(heads), rows="last", patterns=False, outputs=True)
        runs = (model.run(prompt, record=record) for prompt in prompts)
        recordings = [run.recording for run in runs if run.recording]
        mean = torch.stack([recording.outputs[:, 0] for recording in recordings]).mean(0)
        return cls(model.name, recordings[0].heads, mean)

    def patch(self, scale: float = 1.0) -> Patch:
        """The edit that puts them in at the last token of a prompt, and at every token generated."""
        return Patch(self.heads, self.vectors, scale, rows="answer")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file."""
        heads = ",".join(map(str, self.heads))
        metadata = {"kind": _KIND, "format_version": _FORMAT_VERSION, "model": self.model, "heads": heads}
        write_whole(Path(path), save({"vectors": self.vectors.contiguous()}, metadata))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote."""
        try:
            with safe_open(path, "pt") as file:
                metadata, vectors = file.metadata() or {}, file.get_tensor("vectors").clone()
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read function vectors from {path}: {error}. Check the path.") from error
        if metadata.get("kind") != _KIND or not {"model", "heads"} <= set(metadata):
            raise InputError(f"{path} holds no function vectors. Give a file from FunctionVectors.save.")
        if (version := metadata.get("format_version")) != _FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, which this release cannot read. Upgrade headtrace."
            )
        return cls(metadata["model"], as_heads(metadata["heads"]), vectors)
