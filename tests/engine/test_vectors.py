from pathlib import Path

import pytest
import torch

from headtrace import InputError
from headtrace.engine import FunctionVectors, Record, ShiftScores

SAMPLE = Path(__file__).parents[1] / "samples" / "vectors-format-1.safetensors"


def test_saved_vectors_put_out_what_the_heads_did_on_their_own_prompt(llama, prompt, tmp_path):
    FunctionVectors.extract(llama, "L2H1,L0H3", prompt).save(tmp_path / "task.safetensors")
    vectors = FunctionVectors.load(tmp_path / "task.safetensors")
    record = Record("L2H1,L0H3", outputs=True)
    patched = llama.generate(prompt[::-1], 2, edits=[vectors.patch(2)], record=record).recording.outputs
    torch.testing.assert_close(
        patched, 2 * llama.run(prompt, record=record).recording.outputs.expand(-1, 3, -1)
    )


def test_format_1_still_opens():
    vectors = FunctionVectors.load(SAMPLE)
    assert (vectors.model, str(vectors.heads)) == ("sample", "(L1H0, L0H2)")
    assert vectors.vectors.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("content", [None, b"", b"{}", SAMPLE.read_bytes().replace(b"function", b"whatever")])
def test_other_files_are_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="function vectors"):
        FunctionVectors.load(tmp_path / "file")


def test_shifted_scores_multiply_the_odds_of_a_span(llama, prompt):
    def odds(*edits):
        row = llama.run(prompt, edits=edits, record=Record("L0H1")).recording.patterns[0, 0].double()
        return float(row[2:5].sum() / (row[:2].sum() + row[5:].sum()))

    assert odds(ShiftScores("L0H1", range(2, 5), 2.0)) / odds() == pytest.approx(7.389, rel=1e-3)
