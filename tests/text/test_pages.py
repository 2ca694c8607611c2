"""`pages` works wherever a document is given as JSON."""

import json

import numpy as np
import pytest

from headtrace.answering.policy import Policy
from headtrace.chat.json_documents import hits_in
from headtrace.errors import InputError
from headtrace.logs.columns import documents_in
from headtrace.server.proxy.forwarding import Forwarded
from headtrace.server.wire import ChatRequest, RerankRequest, TraceRequest
from headtrace.text.documents import as_documents

TEXT, PAGES = "One 🙂.\n\nTwo.", [0, 8, 8, 12]
ASKED = {"messages": [{"role": "user", "content": "Which?"}]}


def proxied(documents):
    body = json.dumps(ASKED | {"documents": documents}).encode()
    return Forwarded.parsed("chat/completions", json.loads(body), Policy).request().documents


WAYS = {
    "python": as_documents,
    "chat": lambda documents: ChatRequest(**ASKED, documents=documents).request().documents,
    "trace": lambda documents: TraceRequest(**ASKED, documents=documents, answer="Two.").request().documents,
    "rerank": lambda documents: RerankRequest(query="Which?", documents=documents).ranked,
    "proxy": proxied,
    "log": documents_in,
    "csv cell": lambda documents: documents_in(json.dumps(documents)),
    "tool's result": lambda documents: hits_in(json.dumps(documents)),
}


@pytest.mark.parametrize("way", WAYS)
def test_pages_are_taken(way):
    (document,) = WAYS[way]([{"text": TEXT, "pages": PAGES}])
    assert (document.text, document.page_at(7), document.page_at(8)) == (TEXT, 1, 3)


@pytest.mark.parametrize(
    "shape",
    [
        {"data": {"text": TEXT, "pages": PAGES}},
        {"data": TEXT, "pages": PAGES},
        {"page_content": TEXT, "metadata": {"pages": PAGES}},
    ],
)
def test_other_shapes_take_pages_too(shape):
    (document,) = WAYS["chat"]([shape])
    assert (document.text, list(document.pages)) == (TEXT, PAGES)


@pytest.mark.parametrize("pages", [None, [], np.array([], dtype=int)])
def test_no_pages_are_none(pages):
    assert as_documents([{"text": TEXT, "pages": pages}])[0].page_at(0) is None


@pytest.mark.parametrize(
    ("pages", "fault"),
    [
        *((pages, "is not a list of whole") for pages in (3, "0,8", [0, 1.5], [False], [0, None], {"0": 1})),
        ([1, 2], "begins with 1"),
        ([-1], "begins with -1"),
        ([0, 8, 4], "is not in rising order"),
        ([0, 13], "has 13, but the text has only 12 characters"),
    ],
)
def test_bad_pages_are_named(pages, fault):
    with pytest.raises(InputError, match=rf'documents\[1\]\["pages"\] {fault}'):
        as_documents(["", {"text": TEXT, "pages": pages}])


@pytest.mark.parametrize("pages", [300, [3, 4], "3-4"])
def test_another_tools_count_or_numbers_of_pages_are_no_offsets(pages):
    assert documents_in([{"text": TEXT, "pages": pages}])[0].pages == ()
    assert hits_in(json.dumps([{"content": TEXT, "pages": pages}]))[0].text == f"{TEXT}\npages: {pages}"
