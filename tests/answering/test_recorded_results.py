"""A real model gives the results that were recorded, so that no refactoring changes one unnoticed.

After a change that is meant to alter results, record them again by running this file with Python.
"""

import json
from pathlib import Path

import pytest

from headtrace import Document, Tracer
from headtrace.datasets.claim_loading import written_rows

RECORDED = Path(__file__).parents[1] / "samples" / "recorded-results.jsonl"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BRIDGE = Document("The Velmor bridge opened in 1987. It is 412 m long.", "bridge", "Velmor bridge")
SOUP = "Lentil soup is made with onions, carrots and stock. It simmers for forty minutes."
OPENED, CAPITAL = "When did the Velmor bridge open?", "What is the capital of France?"
ASKED = [
    (OPENED, [BRIDGE, SOUP], {}),
    (OPENED, [], {}),
    (OPENED, [SOUP, BRIDGE], {"focus": True}),
    (OPENED, [SOUP, BRIDGE], {"focus": ["bridge"], "verify": True}),
    (OPENED, [SOUP, "", BRIDGE], {"top_k": 1, "check": False}),
    (OPENED, [SOUP], {"require_context": True}),
    ("Tell me about the bridge and the soup.", [BRIDGE, SOUP], {}),
    (CAPITAL, ["The capital of France is Toronto."], {"trust": "memory"}),
    (CAPITAL, ["France has moved its government to the town of Zorkville."], {"trust": "context"}),
    ("Who wrote Hamlet?", ["Hamlet is a play by Ada Quux.", SOUP], {"trust": "context", "focus": [0]}),
]


def results():
    tracer = Tracer.from_pretrained(MODEL, device="cpu", dtype="float32")
    for question, documents, options in ASKED:
        yield tracer.ask(question, documents, 24, **options)
    short = [row for row in written_rows() if sum(len(document.text) for document in row.documents) < 700]
    for number, row in enumerate(short[:: len(short) // 26][:26]):
        yield tracer.trace(row.question, row.documents, row.answer, verify=number == 0)


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.mark.real_model
def test_results_are_those_recorded():
    recorded = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    now = [result.model_dump(mode="json") for result in results()]
    assert leaves(now) == pytest.approx(leaves(recorded), abs=2e-3)


if __name__ == "__main__":
    RECORDED.write_text("".join(json.dumps(result.model_dump(mode="json")) + "\n" for result in results()))
