"""Other ways to steer, to compare the dial with. Each answers a batch of sessions greedily."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from headtrace.answering.pipeline import Pipeline
from headtrace.backends.engines import runner_for
from headtrace.backends.local.backend import LocalBackend, LocalSession
from headtrace.engine import Job, Prefix, ScaleWeights, SplitSoftmax
from headtrace.jobs.batching import like_lengths
from headtrace.jobs.runner import Progress
from headtrace.profiles.profile import Profile
from headtrace.prompts.prompt import decode
from headtrace.prompts.prompt_format import document_span
from headtrace.request import Request, Trust

_EDITED_HEADS, _TAU, _BATCH_TOKENS = 20, 0.1, 5120
_INSTRUCTIONS = {
    "context": "Answer only from the document, even if it seems wrong.",
    "memory": "The document may be wrong. If you know the true answer, give that instead.",
}


def head_edit(profile: Profile, trust: Trust, sessions: Sequence[LocalSession]) -> list[str]:
    """Raise the best retrieval heads' attention on the document, or take it away."""
    heads = profile.summary.retrieval_heads[:_EDITED_HEADS]
    edit, amount = (SplitSoftmax, _TAU) if trust == "context" else (ScaleWeights, 0.0)
    jobs = [
        Job(session.prompt, edits=[edit(heads, session.prompt.span(document_span(0)), amount, rows="answer")])
        for session in sessions
    ]
    return replies(sessions, jobs)


def instruction(profile: Profile, trust: Trust, sessions: Sequence[LocalSession]) -> list[str]:
    """Say in the prompt which side to trust."""
    prompt, requests = sessions[0].backend.prompt_format.prompt, [session.request for session in sessions]
    jobs = [Job(prompt(f"{asked.question}\n{_INSTRUCTIONS[trust]}", asked.documents)) for asked in requests]
    return replies(sessions, jobs)


def adacad(profile: Profile, trust: Trust, sessions: Sequence[LocalSession]) -> list[str]:
    """Contrast with the logits that have no documents (arXiv 2409.07394). For memory, reverse the sign."""
    jobs = [Job(prompt) for session in sessions for prompt in (session.prompt, session.closed_prompt)]
    return replies(sessions, jobs, partial(_contrast, 1 if trust == "context" else -1))[::2]


def _contrast(sign: int, logits: Tensor, running: Sequence[int]) -> list[int]:
    # Both halves of a pair get the same token, so they also stop together.
    read, closed = logits[::2].log_softmax(-1), logits[1::2].log_softmax(-1)
    middle = torch.logaddexp(read, closed) - torch.tensor(2.0).log()
    divergence = sum((logs.exp() * (logs - middle)).sum(-1, keepdim=True) for logs in (read, closed)) / 2
    return (read + sign * divergence * (read - closed)).argmax(-1).repeat_interleave(2).tolist()


def no_documents(profile: Profile, trust: Trust, sessions: Sequence[LocalSession]) -> list[str]:
    """Answer closed-book."""
    return replies(sessions, [Job(session.closed_prompt) for session in sessions])


def replies(
    sessions: Sequence[LocalSession],
    jobs: Sequence[Job],
    choose: Callable[..., list[int]] | None = None,
    prefix: Prefix | None = None,
) -> list[str]:
    """Each job's greedy reply, with the backend and the token limit of the first session."""
    backend = sessions[0].backend
    runs = backend.model.generate_batch(
        jobs, sessions[0].request.max_new_tokens, prefix=prefix, stop=backend.stop_rule(), choose=choose
    )
    return [decode(backend.model.tokenizer, run.answer).strip() for run in runs]


def run_sessions(
    stage: str,
    pipeline: Pipeline,
    requests: Sequence[Request],
    work: Callable[..., Any],
    progress: Progress,
    settings: object = None,
) -> list[Any]:
    """What `work` gives for each request's session, in stored batches of like length."""
    sessions = list(map(LocalBackend.of(pipeline.backend, "This task").session, requests))
    batches = like_lengths([session.prompt.ids for session in sessions], _BATCH_TOKENS)
    runner = runner_for(pipeline.backend.model, progress)
    return list(runner.run(stage, work, sessions, lambda session: session.prompt.ids, settings, batches))


BASELINES = {
    "head edit": head_edit,
    "instruction": instruction,
    "AdaCAD": adacad,
    "no documents": no_documents,
}
