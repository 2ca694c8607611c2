"""Other ways to steer, to compare the dial with. Each answers a batch of turns greedily."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from headtrace.answering.dial import Trust
from headtrace.answering.turn import Turn
from headtrace.engine import Job, Prefix, ScaleWeights, SplitSoftmax
from headtrace.text.prompt import decode
from headtrace.text.prompt_format import document_span

_EDITED_HEADS, _TAU = 20, 0.1
_INSTRUCTIONS = {
    "context": "Answer only from the document, even if it seems wrong.",
    "memory": "The document may be wrong. If you know the true answer, give that instead.",
}


def head_edit(turns: Sequence[Turn], trust: Trust) -> list[str]:
    """Raise the best retrieval heads' attention on the document, or take it away."""
    heads = turns[0].profile.summary.retrieval_heads[:_EDITED_HEADS]
    edit, amount = (SplitSoftmax, _TAU) if trust == "context" else (ScaleWeights, 0.0)
    spans = [turn.prompt.span(document_span(0)) for turn in turns]
    return replies(
        turns,
        [
            Job(turn.prompt, edits=[edit(heads, span, amount, rows="answer")])
            for turn, span in zip(turns, spans, strict=True)
        ],
    )


def instruction(turns: Sequence[Turn], trust: Trust) -> list[str]:
    prompt = turns[0].reader.prompt_format.prompt
    return replies(
        turns, [Job(prompt(f"{turn.question}\n{_INSTRUCTIONS[trust]}", turn.documents)) for turn in turns]
    )


def adacad(turns: Sequence[Turn], trust: Trust) -> list[str]:
    """Contrast with the logits that have no documents (arXiv 2409.07394). For memory, reverse the sign."""
    jobs = [Job(prompt) for turn in turns for prompt in (turn.prompt, turn.closed_prompt)]
    return replies(turns, jobs, partial(_contrast, 1 if trust == "context" else -1))[::2]


def _contrast(sign: int, logits: Tensor, running: Sequence[int]) -> list[int]:
    # Both halves of a pair get the same token, so they also stop together.
    reading, closed = logits[::2].log_softmax(-1), logits[1::2].log_softmax(-1)
    middle = torch.logaddexp(reading, closed) - torch.tensor(2.0).log()
    divergence = sum((one.exp() * (one - middle)).sum(-1, keepdim=True) for one in (reading, closed)) / 2
    return (reading + sign * divergence * (reading - closed)).argmax(-1).repeat_interleave(2).tolist()


def no_documents(turns: Sequence[Turn], trust: Trust) -> list[str]:
    return replies(turns, [Job(turn.closed_prompt) for turn in turns])


def replies(
    turns: Sequence[Turn],
    jobs: Sequence[Job],
    choose: Callable[..., list[int]] | None = None,
    prefix: Prefix | None = None,
) -> list[str]:
    reader = turns[0].reader
    runs = reader.model.generate_batch(
        jobs, turns[0].max_new_tokens, prefix=prefix, stop=reader.stop_rule(), choose=choose
    )
    return [decode(reader.model.tokenizer, run.answer).strip() for run in runs]


RIVALS = {"head edit": head_edit, "instruction": instruction, "AdaCAD": adacad, "no documents": no_documents}
