"""Reranking in Cohere's format."""

import uuid
from dataclasses import replace
from typing import Any

from headtrace.prompts.prompt import Named, Prompt
from headtrace.request import Request
from headtrace.server.answering import Answerer
from headtrace.server.wire import RerankRequest
from headtrace.server.work import Channel
from headtrace.text.documents import Document

_LONGEST_TOKEN = 100  # characters; what lies further on is never tokenised


def rerank(answerer: Answerer, body: RerankRequest, channel: Channel) -> None:
    """Send the documents' scores, best first. A document comes back whole, however much of it was ranked."""
    documents, model = body.ranked, answerer.tracer.model
    if most := body.max_tokens_per_doc:
        documents = tuple(_first_tokens(model.tokenizer, document, most) for document in documents)
    tokens = len(answerer.admit(Request.checked(body.query, documents), in_parts=True).session.prompt.ids)
    results = []
    for ranked in answerer.tracer.rerank(body.query, documents)[: body.top_n]:
        given = body.documents[ranked.index]
        document = {"text": body.ranked[ranked.index].text} | (given if isinstance(given, dict) else {})
        hit = {"index": ranked.index, "relevance_score": ranked.relevance}
        results.append(hit | {"document": document} if body.return_documents else hit)
    about = {"id": f"rerank-{uuid.uuid4().hex}", "model": model.name}
    channel.send(about | {"usage": {"total_tokens": tokens}, "results": results})


def _first_tokens(tokenizer: Any, document: Document, count: int) -> Document:
    start = Named("text", document.text[: count * _LONGEST_TOKEN])
    offsets = Prompt.build(tokenizer, start, add_bos=False).offsets
    return replace(document, text=start.text[: offsets[count - 1][1]] if len(offsets) > count else start.text)
