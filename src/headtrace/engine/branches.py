"""Read many short endings of one prefix. A pass over few tokens wastes most of its time fetching weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from headtrace.engine.feeding import INT8_CHUNK, Feeder
from headtrace.engine.jobs import Job, Prefix, Run, token_ids
from headtrace.engine.model import Model
from headtrace.engine.packing import Packer
from headtrace.engine.planning import finished, plan_reading
from headtrace.engine.rows import resolve_rows
from headtrace.jobs.batching import like_lengths
from headtrace.jobs.scheduler import member_count

_MOST_PADDING = 16  # tokens; about what one more pass costs
_MOST_CACHED = 4096  # tokens, since each job of a batch gets its own copy of the prefix


def run_branches(model: Model, jobs: Sequence[Job], prefix: Prefix | None) -> list[Run]:
    """`model.run` for each unedited job, in batches of like length. Patterns may end in columns of zeros."""
    sequences = [(*token_ids(job.prompt), *job.answer) for job in jobs]
    lengths = list(map(len, sequences))
    runs: dict[int, Run] = {}
    for batch in like_lengths(sequences, _MOST_CACHED, _MOST_PADDING):
        padded = [_padded(jobs[at], lengths[at], lengths[batch[-1]]) for at in batch]
        for at, run in zip(batch, model.run_batch(padded, prefix=prefix), strict=True):
            said = len(jobs[at].answer)
            runs[at] = Run(run.answer[:said], run.logits[: said + 1], run.recording)
    return [runs[at] for at in range(len(jobs))]


def run_packed(
    model: Model, jobs: Sequence[Job], prefixes: Sequence[Prefix | None], meanwhile: Callable[[], object]
) -> list[Run]:
    """`model.run` for each job after its own prefix, in one pass where the model allows.

    `meanwhile` is called once the work is queued, so that it overlaps that of a GPU.
    """
    sequences = [(*token_ids(job.prompt), *job.answer) for job in jobs]
    anatomy, longest = model.anatomy, max(map(len, sequences))
    unread = (
        len(token_ids(job.prompt)) - len(prefix.sequences[0] if prefix else ())
        for job, prefix in zip(jobs, prefixes, strict=True)
    )
    is_chunked = longest > (anatomy.sliding_window or longest) or (
        anatomy.is_int8 and max(unread) > INT8_CHUNK
    )
    if member_count() or anatomy.packed_windows is None or is_chunked:
        return [model.run_batch([job], prefix=prefix)[0] for job, prefix in zip(jobs, prefixes, strict=True)]
    passes = []
    for job, sequence, prefix in zip(jobs, sequences, prefixes, strict=True):
        feeder = Feeder(model.module, anatomy, [plan_reading(model, job)], cached=False)
        feeder.resume(prefix, [token_ids(job.prompt)])
        passes.append(feeder.whole_pass(sequence, keep=len(job.answer) + 1))
    with feeder.running():
        found = Packer(model.module, anatomy)(passes)
    meanwhile()
    return [
        finished(model, job, tuple(job.answer), logits, own.call)
        for job, logits, own in zip(jobs, found, passes, strict=True)
    ]


def _padded(job: Job, length: int, longest: int) -> Job:
    """Padded on the right, where no real token can see it."""
    ids, record = token_ids(job.prompt), job.record
    if record:
        record = replace(record, rows=resolve_rows(record.rows, len(ids), length, "Record's rows"))
    return Job(ids, (*job.answer, *ids[-1:] * (longest - length)), record=record, on_device=job.on_device)
