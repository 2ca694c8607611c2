"""For an answer from a larger model: read what the observer's window holds, or else each claim alone."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from headtrace.answering.observing import OnePass, Pass
from headtrace.answering.offsets import Offsets
from headtrace.answering.retrieval import ChosenPassages
from headtrace.backends.backend import Backend
from headtrace.backends.token_limits import count_tokens, fits
from headtrace.jobs.scheduler import reserve
from headtrace.request import Request
from headtrace.results.types import Narrowed
from headtrace.text.claims import find_statements
from headtrace.text.excerpts import Excerpt, header_finder, passage_ranges
from headtrace.text.search import bm25_scorer
from headtrace.text.words import guess_language

_MARGIN = 8  # tokens; an answer that is read a sentence at a time may take a few more
_PASS_TOKENS = 2048  # every claim costs a pass of its own, so it does not fill a large window
_LONGEST_TOKEN = 30  # characters, on average; past this a text is too long without being tokenised


class WithinLimits:
    """One pass while that fits. Earlier turns give way first, and then each claim gets a pass of its own."""

    def __init__(self, backend: Backend, request: Request, most_tokens: int, longest_answer: int) -> None:
        self.interrupt: Callable[[], None] = lambda: None  # called before each pass; it may raise
        self.narrowed = set[Narrowed]()
        self._backend, self._longest_answer = backend, longest_answer
        self._limit = min(most_tokens, backend.model.window or most_tokens) - _MARGIN
        self._passages = ChosenPassages.of(request)
        self._one_pass: OnePass | None = None
        self._by_claim: ClaimByClaim | None = None

    def passes(self, answer: str, start: int, end: int) -> Iterator[Pass]:
        if not (self._by_claim or self._fits(answer)):
            self._one_pass = None
            self._by_claim = ClaimByClaim(self._backend, self._passages, self._limit, self.narrowed)
        for own in (self._by_claim or self._reader(end > len(answer))).passes(answer, start, end):
            yield own
            self.interrupt()

    def _fits(self, answer: str) -> bool:
        backend, request = self._backend, self._passages.request
        is_brief = count_tokens(backend, answer) <= self._longest_answer
        if is_brief and fits(backend, request, answer, self._limit):
            return True
        if not (request.history or request.system):
            return False
        self._passages = replace(self._passages, request=replace(request, history=(), system=None))
        self._one_pass = None
        self.narrowed.add("history")
        return self._fits(answer)

    def _reader(self, is_whole: bool) -> OnePass:
        if self._one_pass:
            return self._one_pass
        request = self._passages.request
        session = self._backend.in_chat(request.system, request.history).session(request)
        reserve(len(session.prompt.ids), self.interrupt)
        observe = session.observe_whole if is_whole else session.observer().observe
        self._one_pass = OnePass(self._passages, observe, session)
        return self._one_pass


class ClaimByClaim:
    """A pass reads one claim, what leads up to it, the end of the question, and the passages that fit.

    Where all the documents fit, and only the answer is too long, it reads several claims.
    """

    def __init__(self, backend: Backend, given: ChosenPassages, limit: int, narrowed: set[Narrowed]) -> None:
        """The request of `given` has no history and no system prompt."""
        self._backend, self._given, self.narrowed, request = backend, given, narrowed, given.request
        self._with_header = header_finder(request.documents)
        self._limit = min(limit, _PASS_TOKENS)
        self._share = self._limit // 5  # the most for the question, the answer's part, or one passage
        *earlier, (start, _) = self._pieces(request.question, 0, len(request.question))
        self._asked = replace(request, question=request.question[start:])
        self._reads_all = fits(backend, self._asked, "", limit - 2 * self._share)
        if earlier:
            narrowed.add("question")

    def passes(self, answer: str, start: int, end: int) -> Iterator[Pass]:
        starts: list[int] = []
        due: list[tuple[int, int, str]] = []  # each with the words by which its passages are sought
        for statement in find_statements(answer[:end]):
            if statement.kind != "code":  # read from inside a block, its closing fence would open another
                starts.append(statement.start)
            pieces = (
                list(self._pieces(answer, statement.start, statement.end)) if statement.end > start else []
            )
            for low, high in pieces:
                if self._reads_all and due and self._is_short(answer[due[-1][0] : high]):
                    low = due.pop()[0]
                due.append((low, high, statement.text if len(pieces) == 1 else answer[low:high]))
        for low, high, query in due:
            first = self._lead_in(
                answer, starts[: bisect_right(starts, low)], low, low if self._reads_all else high
            )
            yield self._pass(answer, first, low, high, query)

    def _lead_in(self, answer: str, starts: Sequence[int], start: int, end: int) -> int:
        """Where reading begins: a claim may lean on the sentences before it, or on a table's header."""
        for earlier in reversed([0, *starts]):
            if not self._is_short(answer[earlier:end]):
                self.narrowed.add("answer")
                break
            start = min(start, earlier)
        return start

    def _pass(self, answer: str, first: int, start: int, end: int, query: str) -> Pass:
        excerpt = answer[first:end]
        chosen = self._chosen(query, excerpt)
        session = self._backend.session(chosen.request)
        sample = replace(session.sample(excerpt), start=start - first)
        offsets = Offsets(chosen.originals, chosen.places, first, within=self._given.offsets)
        return Pass(sample, session.observe_whole(excerpt), offsets, session)

    def _chosen(self, claim: str, excerpt: str) -> ChosenPassages:
        asked = self._asked
        if self._reads_all or not asked.documents or fits(self._backend, asked, excerpt, self._limit):
            return ChosenPassages(asked, asked.documents)
        self.narrowed.add("documents")
        # The question has a say, since a false claim may share few words with what refutes it.
        scores = np.array(self._scores(claim)) + np.array(self._scores(asked.question)) / 2
        chosen, places = ChosenPassages(replace(asked, documents=()), asked.documents, []), list[Excerpt]()
        for at in np.argsort(-scores, kind="stable"):
            places = sorted([*places, self._with_header(self._places[at])])
            request = replace(asked, documents=tuple(place.cut_from(asked.documents) for place in places))
            if chosen.places and not fits(self._backend, request, excerpt, self._limit):
                break
            chosen = ChosenPassages(request, asked.documents, places)
        return chosen

    @cached_property
    def _places(self) -> list[Excerpt]:
        return [
            Excerpt(at, *piece)
            for at, document in enumerate(self._asked.documents)
            for start, end in passage_ranges(document.text)
            for piece in self._pieces(document.text, start, end)
        ]

    @cached_property
    def _scores(self) -> Callable[[str], list[float]]:
        texts = [place.searched_text(self._asked.documents) for place in self._places]
        return bm25_scorer(texts, guess_language(self._asked.question), pairs=True)

    def _is_short(self, text: str) -> bool:
        return len(text) <= _LONGEST_TOKEN * self._share and count_tokens(self._backend, text) <= self._share

    def _pieces(self, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The range, halved until each part is short. A cut falls between sentences or words if it can."""
        if end - start < 4 or self._is_short(text[start:end]):
            yield start, end
            return
        low, high = start + (end - start) // 4, end - (end - start) // 4
        cuts = (text.rfind(gap, low, high) + len(gap) for gap in ("\n", ". ", " "))
        middle = next((cut for cut in cuts if cut > low + 1), (start + end) // 2)
        yield from self._pieces(text, start, middle)
        yield from self._pieces(text, middle, end)
