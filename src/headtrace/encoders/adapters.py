"""The low-rank changes that make a stock entailment model our own checker, and their file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from headtrace.atomic_files import write_whole

FORMAT_VERSION = "1"


@dataclass(frozen=True)
class Adapter:
    """For a linear layer NAME, "NAME.up" @ "NAME.down" is added to its weight. The classifier is replaced."""

    base: str  # the model's name on the hub
    tensors: dict[str, Tensor]

    @classmethod
    def load(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            about = file.metadata() or {}
            if about.get("format_version") != FORMAT_VERSION:
                raise ValueError(f"{path} is no adapter of this release's.")
            return cls(about["base"], {name: file.get_tensor(name).float() for name in file.keys()})  # noqa: SIM118

    def save(self, path: Path) -> None:
        halved = {name: tensor.detach().half().contiguous() for name, tensor in self.tensors.items()}
        write_whole(path, save(halved, {"format_version": FORMAT_VERSION, "base": self.base}))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.tensors["classifier.weight"].numpy().tobytes()).hexdigest()[:8]

    @torch.no_grad()
    def merge_into(self, module: Any) -> None:
        """Change a freshly loaded base for good."""
        for name in (name.removesuffix(".up") for name in self.tensors if name.endswith(".up")):
            weight = module.get_submodule(name).weight
            merged = torch.addmm(weight.float(), self.tensors[f"{name}.up"], self.tensors[f"{name}.down"])
            weight.data = merged.to(weight.dtype)
        for part in ("weight", "bias"):
            setattr(
                module.classifier, part, nn.Parameter(self.tensors[f"classifier.{part}"].to(module.dtype))
            )
