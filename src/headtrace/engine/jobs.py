"""What goes into a run, and what comes out."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from headtrace.engine.edits import Edit
from headtrace.engine.placement import to_device
from headtrace.engine.recording import Record, Recording
from headtrace.errors import InputError
from headtrace.prompts.prompt import Prompt

Tokens = Prompt | Sequence[int]


def token_ids(tokens: Tokens) -> tuple[int, ...]:
    """The ids of a prompt or a sequence. A string, or no tokens at all, is refused."""
    if isinstance(tokens, str):
        raise InputError("The engine takes tokens, not a string. Use Prompt.build(tokenizer, text).")
    ids = tokens.ids if isinstance(tokens, Prompt) else tuple(map(int, tokens))
    if not ids:
        raise InputError("The prompt is empty. Give at least one token.")
    return ids


@dataclass(frozen=True, eq=False)
class Job:
    """One sequence of a batch, with its own edits and record."""

    prompt: Tokens
    answer: Sequence[int] = ()
    _: KW_ONLY
    edits: Edit | Sequence[Edit] = ()
    record: Record | None = None
    on_device: bool = False  # leave the run's logits and recording where the model is

    @property
    def listed_edits(self) -> Sequence[Edit]:
        """The edits, also where just one was given."""
        return [self.edits] if isinstance(self.edits, Edit) else self.edits


@dataclass(frozen=True, eq=False)
class Run:
    """One pass over a prompt and its answer.

    `logits` is [len(answer) + 1, vocabulary], in float32 on the CPU: row i predicts `answer[i]`, and the
    last row predicts what follows. A generated answer leaves out the token that ended the turn.
    """

    answer: tuple[int, ...]
    logits: Tensor
    recording: Recording | None

    def log_probs(self) -> Tensor:
        """[len(answer)]: the log-probability of each answer token."""
        logits, answer = self.logits[:-1], torch.tensor(self.answer, dtype=torch.long)
        return logits.gather(1, to_device(answer, logits.device)[:, None])[:, 0] - logits.logsumexp(-1)


@dataclass(frozen=True, eq=False)
class Prefix:
    """The unedited keys and values of some first tokens, for any run of the same model to start from."""

    sequences: tuple[tuple[int, ...], ...]  # the tokens of each sequence of the batch
    cache: Any
    module: Any
