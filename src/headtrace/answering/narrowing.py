"""For what the observer's window cannot hold: judge each claim alone, on the passages that match it best."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from headtrace.answering.given import FinalAnswer
from headtrace.answering.pipeline import Pipeline
from headtrace.answering.retrieval import ChosenPassages
from headtrace.answering.verification import verified
from headtrace.backends.room import count_tokens, fits
from headtrace.judge.judging import Judge
from headtrace.judge.support.weights import CHECKED, UNCHECKED
from headtrace.request import Request
from headtrace.results import DocumentUse, Result
from headtrace.results.types import Narrowed
from headtrace.text.claims import find_statements
from headtrace.text.excerpts import Excerpt, header_finder, passage_ranges
from headtrace.text.reasoning import Split
from headtrace.text.search import bm25_scorer
from headtrace.text.words import guess_language

_PASS_TOKENS = 2048  # every claim costs a pass of its own, so it does not fill a large window
_LONGEST_TOKEN = 30  # characters, on average; past this a text is too long without being tokenised


class ClaimByClaim:
    """A pass reads one claim, what leads up to it, the end of the question, and the passages that fit."""

    def __init__(self, pipeline: Pipeline, request: Request, limit: int) -> None:
        """`request` has no history and no system prompt."""
        self._backend, self._profile, self._request = pipeline.backend, pipeline.profile, request
        checkers = pipeline.checkers if request.check else None
        self._judge = Judge(pipeline.backend.model.name, pipeline.profile, checkers)
        self._with_header = header_finder(request.documents)
        self._limit = min(limit, _PASS_TOKENS)
        self._share = self._limit // 5  # the most for the question, the answer's part, or one passage
        *earlier, (start, _) = self._pieces(request.question, 0, len(request.question))
        self._asked = replace(request, question=request.question[start:])
        self.narrowed: set[Narrowed] = {"question"} if earlier else set()

    def judged_on(self, earlier: Result | None, answer: str, end: int, check: Callable[[], None]) -> Result:
        """Add the claims up to `end` that `earlier` lacks. `check` may raise before each pass."""
        results = [earlier] if earlier else []
        done = max((claim.end for claim in earlier.claims()), default=0) if earlier else 0
        starts: list[int] = []
        for statement in find_statements(self._asked.question, answer[:end]):
            starts.append(statement.start)
            if statement.end <= done:
                continue
            for start, stop in self._pieces(answer, statement.start, statement.end):
                check()
                first = self._lead_in(answer, starts, start, stop)
                query = (
                    statement.text if stop - start == statement.end - statement.start else answer[start:stop]
                )
                results.append(self._judged(answer, first, start, stop, query))
        return self._joined(results, answer)

    def _lead_in(self, answer: str, starts: Sequence[int], start: int, end: int) -> int:
        """Where reading begins: a claim may lean on the sentences before it, or on a table's header."""
        for earlier in reversed([0, *starts]):
            if not self._is_short(answer[earlier:end]):
                self.narrowed.add("answer")
                break
            start = min(start, earlier)
        return start

    def _judged(self, answer: str, first: int, start: int, end: int, query: str) -> Result:
        excerpt = answer[first:end]
        chosen = self._chosen(query, excerpt)
        session = self._backend.session(chosen.request)
        due = sys.maxsize if excerpt == answer else len(excerpt)  # a whole answer may be a short one
        sample = replace(session.sample(excerpt), start=start - first, end=due)
        (observation,) = self._backend.observe([sample])
        result = self._judge.result(sample, observation)
        if self._request.verify:
            result = verified(session, observation, result)
        shifted = FinalAnswer(chosen.request, answer, Split(None, excerpt, first))
        return shifted.restored(chosen.restored(result))

    def _chosen(self, claim: str, excerpt: str) -> ChosenPassages:
        asked = self._asked
        if not asked.documents or fits(self._backend, asked, excerpt, self._limit):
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

    def _joined(self, results: Sequence[Result], answer: str) -> Result:
        claims = [claim for result in results for claim in result.claims()]
        checker = next((result.checker for result in results if result.checker), None)
        faults = np.array([1 - (claim.p_supported or 0) for claim in claims if claim.support != "no_claim"])
        risk = self._profile.claim_judge.combiners[CHECKED if checker else UNCHECKED].risk(faults)
        documents = [
            DocumentUse(
                index=at,
                id=document.id,
                relevance=max((result.documents[at].relevance for result in results), default=0),
                used=any(result.documents[at].used for result in results),
            )
            for at, document in enumerate(self._request.documents)
        ]
        return Result(
            model=self._judge.model,
            question=self._request.question,
            answer=answer,
            spans=[span for result in results for span in result.spans],
            documents=documents,
            claims=claims,
            risk=round(risk, 4),
            checker=checker,
        )
