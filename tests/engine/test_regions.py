"""Regions and states are summaries of the full patterns and stream, however a run is made."""

import sys

import pytest
import torch
from torch.testing import assert_close

from headtrace import InputError
from headtrace.engine import Job, Record, ScaleScores, attention
from headtrace.engine.branches import run_branches
from headtrace.prompts.guessing import CopyGuesser

CLOSE = {"atol": 2e-3, "rtol": 2e-3}
REGIONS = range(1, 9), range(13, sys.maxsize), range(500, 600)
EDITS = [ScaleScores("L1H0,L2H3", range(2, 5), 3.0)]


def brief(rows="answer"):
    """No head of the first layer is named, and the order is not the model's."""
    return Record("L2H3,L1H2,L2H0", rows=rows, regions=REGIONS, states=[2, 0])


def assert_summarises(model, run, prompt, rows="answer", edits=()):
    full = model.run(prompt, run.answer, record=Record(rows=rows, stream=True), edits=edits).recording
    recording = run.recording
    assert recording.rows == full.rows
    assert recording.regions.shape == (len(model.heads), len(full.rows), len(REGIONS), 2)
    for number, region in enumerate(REGIONS):
        inside = torch.nn.functional.pad(full.patterns[..., region.start : region.stop], (0, 1))
        wanted = torch.stack([inside.sum(-1), inside.amax(-1)], -1)
        assert_close(recording.regions[:, :, number], wanted, **CLOSE)
    assert_close(recording.states, full.stream.residual[[2, 0]], **CLOSE)
    assert_close(recording.patterns, torch.stack(list(map(full.pattern, recording.heads))), **CLOSE)


def test_one_pass_with_edits(model, prompt):
    run = model.run(prompt, [7, 400, 21], record=brief("all"), edits=EDITS)
    assert_summarises(model, run, prompt, "all", EDITS)
    assert torch.equal(run.logits, model.run(prompt, run.answer, edits=EDITS).logits)


def test_generating_with_guesses_that_are_partly_taken_back(model, prompt, monkeypatch):
    answer = model.generate(prompt, 12).answer
    monkeypatch.setattr(CopyGuesser, "__call__", lambda _, said: [*answer[len(said) :][:2], 7, 7])
    run = model.generate(prompt, 12, record=brief(), guess_from="L1H2")
    assert run.answer == answer
    assert_summarises(model, run, prompt)


def test_batches_of_uneven_lengths(model, prompt):
    jobs = [
        Job(prompt[:4], [7, 8, 9], record=brief(), edits=EDITS),
        Job(prompt * 2, [5]),
        Job(prompt, [30], record=brief()),
    ]
    generated = model.generate_batch([Job(job.prompt, edits=job.edits, record=job.record) for job in jobs], 4)
    for runs in (model.run_batch(jobs), generated):
        for job, run in zip(jobs[::2], runs[::2], strict=True):
            assert_summarises(model, run, job.prompt, edits=job.edits)


def test_branches_of_one_prefix(model, prompt):
    jobs = [Job(prompt[:9], [4, 5], record=brief()), Job(prompt, prompt, record=brief())]
    for job, run in zip(jobs, run_branches(model, jobs, model.prefill(prompt[:7])), strict=True):
        alone = model.run(job.prompt, job.answer, record=brief()).recording
        assert_close(run.recording.regions, alone.regions, **CLOSE)
        assert_close(run.recording.states, alone.states, **CLOSE)


def test_rows_that_are_scored_in_several_blocks(llama, prompt, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(attention, "_BLOCK_SCORES", 200)
        run = llama.run(prompt, prompt, record=brief("all"))
    assert_summarises(llama, run, prompt, "all")


def test_what_was_not_asked_for_is_named(llama, prompt):
    recording = llama.run(prompt, record=Record()).recording
    for name in ("regions", "states"):
        with pytest.raises(InputError, match=f"No {name} were recorded"):
            getattr(recording, name)
    with pytest.raises(InputError, match="no attention layer 3"):
        llama.run(prompt, record=Record(states=[3]))
