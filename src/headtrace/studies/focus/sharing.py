"""Read a context once for all its questions, and a question once for all its settings."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from headtrace.datasets.retrieval import has_answer
from headtrace.engine import Job, Model, Prefix, Prompt
from headtrace.engine.call import Call
from headtrace.engine.feeding import Feeder
from headtrace.engine.jobs import token_ids
from headtrace.jobs.batching import in_chunks, neighbours
from headtrace.prompts.prompt import decode
from headtrace.studies.passes import Passes, first_line_rule, job_key

_CACHED_NUMBERS = 2**29  # about 2 GB; each setting of a prompt has its own copy of the cache
_MOST_QUESTIONS = 32  # whose results are kept together, and so are lost together


def by_context(
    passes: Passes, stage: str, rows: Sequence[Sequence[Job]], measure: Callable[..., Any], *more: Any
) -> list[Any]:
    """`measure(model, jobs, prefix, ...)` of each row, whose jobs are settings of one prompt.

    Neighbouring rows with one context share its `prefix`. `more` are lists of further arguments, as JSON.
    """

    @wraps(measure)
    def work(batch: list[tuple[Any, ...]]) -> list[Any]:
        context = _context(batch[0][0])
        prefix = model.prefill(context) if context else None
        return [measure(model, jobs, _read_on(model, prefix, jobs), *own) for jobs, *own in batch]

    model, items = passes.model, list(zip(rows, *more, strict=True))
    batches = neighbours(list(map(_context, rows)), _MOST_QUESTIONS)
    found = passes.runner.run(stage, work, items, lambda row: [*map(job_key, row[0]), row[1:]], None, batches)
    return list(found)


def replies_by_setting(
    passes: Passes,
    stage: str,
    rows: Sequence[Sequence[Job]],
    new_tokens: int,
    one_line: bool = True,
    until: Sequence[Sequence[str]] = (),
) -> list[list[str]]:
    """What the model writes, greedily, for each job of each row. It stops at an answer of `until`."""
    more = [new_tokens] * len(rows), [one_line] * len(rows), until or [()] * len(rows)
    said = by_context(passes, stage, rows, _generated, *more)
    return [[Prompt.from_ids(passes.model.tokenizer, ids).text for ids in own] for own in said]


def _generated(
    model: Model,
    jobs: Sequence[Job],
    prefix: Prefix | None,
    new_tokens: int,
    one_line: bool,
    answers: Sequence[str],
) -> list[tuple[int, ...]]:
    def stop(tokens: Sequence[int]) -> bool:
        is_answered = has_answer(decode(model.tokenizer, tokens[:-1]), answers)
        return is_answered or (one_line and first_line_rule(model)(tokens))

    config = model.module.config.get_text_config()
    heads = config.num_attention_heads
    width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
    size = max(1, _CACHED_NUMBERS // (2 * len(model.layers) * width * len(token_ids(jobs[0].prompt))))
    batches = ([jobs[at] for at in chunk] for chunk in in_chunks(len(jobs), size))
    runs = (model.generate_batch(batch, new_tokens, prefix=prefix, stop=stop) for batch in batches)
    return [run.answer for batch in runs for run in batch]


def _context(jobs: Sequence[Job]) -> tuple[int, ...]:
    """The tokens before the question. There are none to share where an edit acts on them."""
    prompt = jobs[0].prompt
    assert isinstance(prompt, Prompt)
    if any(edit.rows == "all" for job in jobs for edit in job.listed_edits):
        return ()
    return prompt.ids[: prompt.span("question").start]


def _read_on(model: Model, prefix: Prefix | None, jobs: Sequence[Job]) -> Prefix | None:
    """Extend the prefix up to the prompt's last token, where the settings part."""
    ids = token_ids(jobs[0].prompt)[:-1]
    part_early = any(edit.rows != "answer" for job in jobs for edit in job.listed_edits)
    # A prefix of a model that rescales its positions may not suit the longer sequence.
    if prefix is None or len(jobs) == 1 or part_early or model.anatomy.rescales_past:
        return prefix
    feeder = Feeder(model.module, model.anatomy, [Call()], cached=True)
    feeder.resume(prefix, [ids])
    with feeder.running():
        feeder.start([ids], keep=0)
    return Prefix((ids,), feeder.cache, model.module)
