"""Choose the passages that are read, with BM25 or a retriever."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import is_not

import numpy as np

from headtrace.backends.backend import Backend
from headtrace.backends.protocols import Scorer
from headtrace.backends.token_limits import count_tokens, fits
from headtrace.decoding import check_context_length
from headtrace.errors import InputError
from headtrace.request import Request
from headtrace.text.documents import Document
from headtrace.text.excerpts import Excerpt, header_finder, passage_ranges
from headtrace.text.search import bm25_scorer
from headtrace.text.sentences import split_sentences
from headtrace.text.words import guess_language

_SHORTLIST = 200  # of BM25's best, for a cross-encoder, which reads each passage anew for each question
# What top_k="auto" reads. Each sentence of a given answer may need passages of its own.
_AUTO_PASSAGES, _FOR_EACH_SENTENCE = 8, 2
_AUTO_TOKENS, _FEWEST = 256, 3  # for each passage; in some scripts one takes five times as many


def chosen_excerpts(
    request: Request, backend: Backend | None, retriever: Scorer | None
) -> list[Excerpt] | None:
    """The best for the question and any given answer, in order, or None to read the documents whole."""
    if request.top_k is None:
        return None
    if request.top_k != "auto":
        return sorted(islice(_best_first(request, (), retriever), min(request.top_k, sys.maxsize)))
    if backend is None:
        raise InputError('top_k cannot be "auto", since the upstream\'s window is unknown. Give a number.')
    if (room := _window(request, backend)) is None:
        return None
    if request.answer is None:
        check_context_length(backend.model, 0, request.max_new_tokens)
        room -= request.max_new_tokens
    answer = request.answer or ""
    is_hopeless = not fits(backend, replace(request, documents=()), answer, room)  # and refused later
    if is_hopeless or fits(backend, request, answer, room):
        return None
    return _as_many_as_fit(request, backend, retriever, room)


def shortened(request: Request, backend: Backend, retriever: Scorer | None) -> tuple[Document, ...]:
    """For ranking: each document as its own `top_k` best passages, which are chosen for it alone."""
    documents = list(request.documents)
    for at, whole in enumerate(documents):
        if chosen := chosen_excerpts(replace(request, documents=(whole,)), backend, retriever):
            text = "\n\n".join(excerpt.cut_from([whole]).text for excerpt in chosen)
            documents[at] = replace(whole, text=text, pages=())
    if request.top_k == "auto" and (count := sum(map(is_not, documents, request.documents))):
        warn_of_choice(
            request, backend, f"documents that pass it ({count}) are ranked by their best passages"
        )
    return tuple(documents)


def warn_of_choice(request: Request, backend: Backend, outcome: str) -> None:
    """Say that top_k="auto" has left something unread."""
    message = "The window holds %d tokens, so %s. Set how many with top_k (--top-k)."
    logging.getLogger("headtrace").warning(message, _window(request, backend), outcome)


def _window(request: Request, backend: Backend) -> int | None:
    return min(filter(None, (backend.model.window, request.most_tokens)), default=None)


def _as_many_as_fit(request: Request, backend: Backend, retriever: Scorer | None, room: int) -> list[Excerpt]:
    """Far fewer than a window holds, since a CPU reads only about a hundred tokens a second."""
    answer = request.answer or ""
    sentences = [answer[start:end] for start, end in split_sentences(answer)]
    most = max(_AUTO_PASSAGES, _FOR_EACH_SENTENCE * len(sentences))
    chosen, size = list[Excerpt](), 0
    for excerpt in islice(_best_first(request, sentences * (len(sentences) > 1), retriever), most):
        size += count_tokens(backend, excerpt.cut_from(request.documents).text)
        more = sorted([*chosen, excerpt])
        trial = replace(request, documents=tuple(own.cut_from(request.documents) for own in more))
        is_enough = len(chosen) >= _FEWEST and size > most * _AUTO_TOKENS
        if chosen and (is_enough or not fits(backend, trial, answer, room)):
            break
        chosen = more
    return chosen


def _best_first(request: Request, more_queries: Sequence[str], retriever: Scorer | None) -> Iterator[Excerpt]:
    documents = request.documents
    excerpts = [Excerpt(at, *own) for at, whole in enumerate(documents) for own in passage_ranges(whole.text)]
    texts = [excerpt.searched_text(documents) for excerpt in excerpts]
    queries = [f"{request.question}\n{request.answer or ''}", *more_queries]
    return map(header_finder(documents), (excerpts[at] for at in ranked(queries, texts, retriever)))


def ranked(queries: Sequence[str], texts: Sequence[str], retriever: Scorer | None = None) -> list[int]:
    """The indices of the texts: each query's best, then each one's second best, and so on."""
    if retriever and not retriever.is_cross_encoder:
        orders = [_descending(retriever.scores(query, texts)) for query in queries]
    else:
        scores_for = bm25_scorer(texts, guess_language(queries[0]), pairs=True)
        orders = [_descending(scores_for(query)) for query in queries]
        if retriever:  # for the first query alone, to bound the time
            first = orders[0][:_SHORTLIST]
            first[:] = first[_descending(retriever.scores(queries[0], [texts[at] for at in first]))]
    in_turn = np.stack(orders, 1).ravel()
    return in_turn[np.sort(np.unique(in_turn, return_index=True)[1])].tolist()


def _descending(scores: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.argsort(-np.asarray(scores), kind="stable")
