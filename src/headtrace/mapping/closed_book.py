"""What a model answers with no documents: the truth behind "the model knows it"."""

from collections.abc import Sequence
from functools import partial

from headtrace.engine import Job, Model
from headtrace.mapping.recorded import Progress, no_progress, work_store
from headtrace.text.prompt import decode
from headtrace.text.prompt_format import PromptFormat

_NEW_TOKENS = 28
_BATCH = 16


def closed_book_answers(
    model: Model, prompt_format: PromptFormat, questions: Sequence[str], progress: Progress = no_progress
) -> dict[str, str]:
    store = work_store(model)
    answers: dict[str, str] = {}
    for start in range(0, len(questions), _BATCH):
        batch = questions[start : start + _BATCH]
        prompts = [prompt_format.prompt(question, ()).ids for question in batch]
        stored = store.get_json([prompts, _NEW_TOKENS], partial(_generate, model, prompts))
        answers |= zip(batch, map(prompt_format.own_turn, stored), strict=True)
        progress("Asking without documents", start + len(batch), len(questions))
    return answers


def _generate(model: Model, prompts: Sequence[tuple[int, ...]]) -> list[str]:
    width = max(map(len, prompts))
    budget = min(_NEW_TOKENS, (model.window or width + _NEW_TOKENS) - width)
    runs = model.generate_batch([Job(prompt) for prompt in prompts], budget)
    return [decode(model.tokenizer, run.answer) for run in runs]
