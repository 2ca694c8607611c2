"""What a model answers with no documents: the truth behind "the model knows it"."""

from collections.abc import Sequence
from functools import partial

from headtrace.backends.backend import Backend
from headtrace.backends.engines import runner_for
from headtrace.jobs.batching import in_chunks
from headtrace.jobs.runner import Progress
from headtrace.prompts.prompt import decode_keeping
from headtrace.text.reasoning import MARKERS, split_reasoning

NEW_TOKENS = 28
_BATCH = 16


def closed_book_answers(backend: Backend, questions: Sequence[str], progress: Progress) -> dict[str, str]:
    """The model's greedy answer to each question."""
    prompts = [backend.prompt_format.prompt(question, ()).ids for question in questions]
    runner, work = runner_for(backend.model, progress), partial(_generate, backend)
    batches = in_chunks(len(prompts), _BATCH)
    said = runner.run("Asking without documents", work, prompts, list, batches=batches)
    return dict(zip(questions, map(backend.prompt_format.own_turn, said), strict=True))


def _generate(backend: Backend, prompts: Sequence[tuple[int, ...]]) -> list[str]:
    model, width = backend.model, max(map(len, prompts))
    budget = min(NEW_TOKENS, (model.window or width + NEW_TOKENS) - width)
    runs = backend.continued(prompts, budget)
    texts = [decode_keeping(model.tokenizer, run.ids, MARKERS) for run in runs]
    return [split_reasoning(text).answer for text in texts]
