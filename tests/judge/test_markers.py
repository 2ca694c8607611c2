"""The answer's own citation markers."""

import pytest
from scripted import SUPPORTED, UNSUPPORTED, ScriptedChecker, script_verdicts
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import Document

DOCUMENTS = [
    Document(SOUP, "kitchen/soup.md"),
    Document(BRIDGE, "bridge.pdf", title="Velmor bridge", url="https://a.example"),
]


class NeedsTheYear(ScriptedChecker):
    def __call__(self, pairs):
        self.verdict_of = lambda _: SUPPORTED if "1987" in pairs[0][0] or len(pairs) > 1 else UNSUPPORTED
        return super().__call__(pairs)


@pytest.fixture
def tracer(tiny_tracer, monkeypatch):
    script_verdicts(monkeypatch, tiny_tracer)
    monkeypatch.setattr(tiny_tracer.pipeline, "checkers", lambda _: NeedsTheYear(None))
    return tiny_tracer


@pytest.mark.parametrize(
    ("ending", "documents"),
    [
        (" [2].", [1]), (".[2]", [1]), (" [1].", [0]), (" [3].", [None]), (" [0].", [None]),
        (" [^2].", [1]),
        (" [1, 2].", [0, 1]), (" [1][2].", [0, 1]), (" [1-3].", [0, 1, None]),
        (" [2](https://a.example).", [1]),
        ("【2†source】.", [1]), ("【4:2†bridge.pdf】.", [1]), (" [doc2].", [1]), (" [Document 2].", [1]),
        (" (Passage 2).", [1]), (" (passages 1 and 2).", [0, 1]), (", according to source 2.", [1]),
        (".<sup>2</sup>", [1]), (".²", [1]), (" [bridge.pdf].", [1]), (" (Source: Velmor bridge).", [1]),
        (" [soup.md].", [0]), (" [bridge.pdf, p. 3].", [1]), (" [other.pdf].", [None]),
        (" (it was late).", []), (" [1987].", []), (", see `years[1]`.", []), (" over 5 km².", []),
        (" (2).", []), (" [1, 2-4].", [0, 1, None, None]), (" [2, 4](#2-3).", [1, None]),
        (".¹²", [None]), (" by years[0].", []),
    ],
)  # fmt: skip
def test_each_spelling_names_its_document(tracer, ending, documents):
    result = tracer.trace(QUESTION, DOCUMENTS, f"The bridge opened in 1987{ending}")
    markers = [marker for claim in result.claims() for marker in claim.markers]
    assert [(own.document, own.is_right) for own in markers] == [(at, at == 1) for at in documents]
    assert all(
        len("The bridge opened in 1987") <= own.start < own.end <= len(result.answer) for own in markers
    )


def test_markers_count_the_callers_documents_where_only_passages_are_read(tracer):
    (claim,) = tracer.trace(QUESTION, DOCUMENTS, "The bridge opened in 1987 [2].", top_k=1).claims()
    assert [(own.document, own.is_right) for own in claim.markers] == [(1, True)]


def test_no_marker_of_a_flagged_claim_is_right(tiny_tracer, monkeypatch):
    script_verdicts(monkeypatch, tiny_tracer)
    (claim,) = tiny_tracer.trace(QUESTION, DOCUMENTS, "The bridge opened in 1978 [2].").claims()
    assert [(own.document, own.is_right) for own in claim.markers] == [(1, False)]
