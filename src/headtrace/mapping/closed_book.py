"""What a model answers with no documents: the truth behind "the model knows it"."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from headtrace.batch.resumable import Arrays
from headtrace.engine import Model
from headtrace.engine.cpu import fast_linear
from headtrace.engine.placement import working_device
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
        stored = store.get([prompts, _NEW_TOKENS], partial(_generate, model, prompts))
        answers |= zip(batch, map(prompt_format.own_turn, json.loads(stored["json"].tobytes())), strict=True)
        progress("Asking without documents", start + len(batch), len(questions))
    return answers


def _generate(model: Model, prompts: Sequence[tuple[int, ...]]) -> Arrays:
    """No head is observed here, so transformers' own batched decoding serves, and is several times faster."""
    device, width = working_device(model.module.get_input_embeddings()), max(map(len, prompts))
    ends = sorted(model.end_tokens)
    pad = ends[0] if ends else 0
    ids = torch.tensor([[pad] * (width - len(one)) + list(one) for one in prompts], device=device)
    mask = torch.tensor([[0] * (width - len(one)) + [1] * len(one) for one in prompts], device=device)
    with model._running(None), fast_linear(len(prompts), device):
        generated = model.module.generate(
            ids,
            attention_mask=mask,
            max_new_tokens=min(_NEW_TOKENS, (model.window or width + _NEW_TOKENS) - width),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            pad_token_id=pad,
        )
    texts = [decode(model.tokenizer, row) for row in generated[:, width:].tolist()]
    return {"json": np.frombuffer(json.dumps(texts).encode(), np.uint8)}
