"""Tune an entailment model into a checker, with a LoRA, quickly enough for a CPU."""

import hashlib
import io
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from headtrace.atomic_files import write_whole
from headtrace.encoders.adapters import Adapter
from headtrace.encoders.encoder import Encoder
from headtrace.encoders.entailment import classes_of
from headtrace.engine import int8
from headtrace.jobs.batching import like_lengths
from headtrace.jobs.runner import Progress
from headtrace.judge.checker import CONTRADICTED, ENTAILED, NEUTRAL, NO_CLAIM

_RANK, _SCALE, _FROZEN_LAYERS = 16, 2.0, 3
_ADAPTED = ("value_proj", "dense")
_BATCH, _SORTED_BATCHES, _PASS_TOKENS, _MOST_PADDING = 16, 4, 900, 40
_WARM_UP, _SAVED_EVERY = 0.06, 25
_KIND_WEIGHT = 0.3  # of telling the kinds of fault apart, and a supported claim from none
_FAULTS = {NEUTRAL, CONTRADICTED}


class Pair(NamedTuple):
    """One thing to learn. `classes` has several where the label does not tell them apart."""

    evidence: str
    claim: str
    classes: tuple[int, ...]


class _FrozenProduct(torch.autograd.Function):
    """Only its input needs a gradient, so both directions can be 8-bit products."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, forwards: nn.Module, backwards: nn.Module) -> Tensor:
        context.backwards = backwards
        return forwards(hidden)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.backwards(gradients[0]), None, None


class _Tuned(nn.Module):
    def __init__(self, linear: nn.Linear, is_adapted: bool) -> None:
        super().__init__()
        weight = linear.weight.detach()
        is_rounded = int8.is_available() and min(weight.shape) >= int8.NARROWEST
        self.frozen = int8.Int8Linear(weight, linear.bias, False) if is_rounded else linear
        self.backwards = int8.Int8Linear(weight.T, None, False) if is_rounded else None
        self.down = (
            nn.Parameter(torch.randn(_RANK, weight.shape[1]) / (3 * weight.shape[1]) ** 0.5)
            if is_adapted
            else None
        )
        self.up = nn.Parameter(torch.zeros(len(weight), _RANK)) if is_adapted else None

    def forward(self, hidden: Tensor) -> Tensor:
        rows = (
            _FrozenProduct.apply(hidden, self.frozen, self.backwards)
            if self.backwards
            else self.frozen(hidden)
        )
        if self.up is None or self.down is None:
            return rows
        low = hidden.flatten(0, -2) @ self.down.T
        return torch.addmm(rows.flatten(0, -2), low, self.up.T, alpha=_SCALE).view(rows.shape)


def tune(
    start: str | Adapter, pairs: Sequence[Pair], rate: float, checkpoints: Path, progress: Progress
) -> Adapter:
    """One pass over the pairs, from a stock DeBERTa v3 of this name or from an adapter. A run resumes."""
    torch.manual_seed(0)
    base = start if isinstance(start, str) else start.base
    encoder = Encoder(AutoModelForSequenceClassification, base, torch.device("cpu"), torch.float32)
    trained = _made_trainable(encoder.module, None if isinstance(start, str) else start)
    encodings = [encoder.pair_windows(pair.evidence, pair.claim)[0][0] for pair in pairs]
    batches = _batches([len(encoding) for encoding in encodings])
    optimizer, done = torch.optim.AdamW(trained.values(), rate, weight_decay=0.01), 0
    about = repr((start if isinstance(start, str) else start.digest, rate, pairs))
    checkpoint = checkpoints / f"{hashlib.sha256(about.encode()).hexdigest()[:16]}.pt"
    if checkpoint.exists():
        done, weights, state = torch.load(checkpoint)
        optimizer.load_state_dict(state)
        for name, weight in weights.items():
            trained[name].data = weight.data
    for step in range(done, len(batches)):
        batch, share = batches[step], (step + 0.5) / len(batches)
        for part in like_lengths([encodings[at].ids for at in batch], _PASS_TOKENS, _MOST_PADDING):
            logits = encoder.module(**encoder.padded([encodings[batch[at]] for at in part])).logits
            (_loss(logits, [pairs[batch[at]].classes for at in part]) / _BATCH).backward()
        nn.utils.clip_grad_norm_(trained.values(), 1.0)
        optimizer.param_groups[0]["lr"] = rate * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
        optimizer.step()
        optimizer.zero_grad()
        progress("Tuning the checker", step + 1, len(batches))
        if not (step + 1) % _SAVED_EVERY or step + 1 == len(batches):
            torch.save((step + 1, trained, optimizer.state_dict()), content := io.BytesIO())
            write_whole(checkpoint, content.getvalue())
    return Adapter(
        base, {name: own.detach() * (_SCALE if name.endswith(".up") else 1) for name, own in trained.items()}
    )


def _made_trainable(module: Any, adapter: Adapter | None) -> dict[str, nn.Parameter]:
    module.requires_grad_(False)
    frozen = tuple(f"deberta.encoder.layer.{at}." for at in range(_FROZEN_LAYERS))
    for name, part in list(module.named_modules()):
        if type(part) is nn.Linear and part is not module.classifier:
            module.set_submodule(name, _Tuned(part, name.endswith(_ADAPTED) and not name.startswith(frozen)))
    stock, order = module.classifier, torch.tensor(classes_of(module.config.id2label), dtype=torch.float32).T
    module.classifier = nn.Linear(stock.in_features, len(order))
    module.classifier.weight.data, module.classifier.bias.data = order @ stock.weight, order @ stock.bias
    trained = {name: own for name, own in module.named_parameters() if own.requires_grad}
    for name, own in adapter.tensors.items() if adapter else ():
        trained[name].data = own / (_SCALE if name.endswith(".up") else 1)
    return trained


def _batches(lengths: Sequence[int]) -> list[list[int]]:
    """Only a few batches are sorted together, since pairs of one length tend to be of one kind."""
    shuffled, pool = random.Random(0).sample(range(len(lengths)), len(lengths)), _BATCH * _SORTED_BATCHES
    pools = (sorted(shuffled[at : at + pool], key=lengths.__getitem__) for at in range(0, len(lengths), pool))
    batches = [own[at : at + _BATCH] for own in pools for at in range(0, len(own), _BATCH)]
    return random.Random(1).sample(batches, len(batches))


def _loss(logits: Tensor, labels: Sequence[tuple[int, ...]]) -> Tensor:
    """Mostly whether there is a fault. Which class it is beyond that counts for less."""
    log_probs, losses = logits.log_softmax(-1), []
    for own, classes in zip(log_probs, labels, strict=True):
        side = _FAULTS if classes[0] in _FAULTS else {ENTAILED, NO_CLAIM}
        coarse, fine = (-own[list(allowed)].logsumexp(0) for allowed in (side, classes))
        losses.append(coarse + _KIND_WEIGHT * (fine - coarse))
    return torch.stack(losses).sum()
