"""Each of the page's examples shows its one idea with the real models, and with sure verdicts."""

import tomllib
from importlib.resources import files

import pytest

from headtrace.results.support import wording

pytestmark = pytest.mark.real_model
LISTED = tomllib.loads(
    (files("headtrace.server.page") / "assets" / "examples.toml").read_text(encoding="utf-8")
)
EXAMPLES = {example["label"]: example for example in LISTED["example"]}
# The verdicts on each pasted answer, and words that the flagged claim's evidence must have.
CHECKED = {
    "One wrong claim": (["supported", "supported", "contradicted", "supported"], "does not cover water"),
    "Two things confused": (["supported", "contradicted", "supported"], "1987"),
    "A table": (["", "supported", "contradicted", "supported"], "$20"),
    "A summary, with an addition": (["supported", "supported", "unsupported"], ""),
    "A wrong citation": (["supported", "supported"], ""),
}
# The origin of each written answer's first phrase, whether a sentence disagrees with it, and the diagnosis.
ASKED = {
    "Read from a document": ("context", False, None),
    "From memory": ("memory", False, "retrieval"),
    "A conflict, with the dial": ("memory", True, "generation"),
}


@pytest.mark.parametrize("label", [label for label, example in EXAMPLES.items() if "answer" in example])
def test_a_pasted_example(default_tracer, label):
    example, (verdicts, words) = EXAMPLES[label], CHECKED[label]
    claims = default_tracer.trace(example.get("question"), example["documents"], example["answer"]).claims()
    assert list(map(wording, claims)) == verdicts
    assert all(words in (own.conflicts or own.evidence)[0].quote for own in claims if own.is_flagged)
    markers = [marker.is_right for claim in claims for marker in claim.markers]
    assert markers == ([True, False] if label == "A wrong citation" else [])


@pytest.mark.parametrize("label", [label for label, example in EXAMPLES.items() if "answer" not in example])
def test_an_example_that_the_model_answers(default_tracer, label):
    example = EXAMPLES[label]
    trust = "memory" if "dial" in example else None
    result = default_tracer.ask(example["question"], example["documents"], 24, trust)
    assert (result.spans[0].source, bool(result.spans[0].conflicts), result.diagnosis) == ASKED[label]
    assert all(wording(claim) == claim.support for claim in result.claims())
