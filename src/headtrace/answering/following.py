"""Judge an answer that another server is writing, in steps between which no thread waits for it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from headtrace.answering.given import FinalAnswer
from headtrace.answering.narrowing import ClaimByClaim
from headtrace.answering.pipeline import Judged, Pipeline, Response, Task
from headtrace.answering.retrieval import ChosenPassages
from headtrace.backends.room import count_tokens, fits
from headtrace.backends.seams import Written
from headtrace.judge.judging import Judge
from headtrace.judge.observation import Observation
from headtrace.request import Request
from headtrace.results import Result
from headtrace.results.types import Narrowed, showing
from headtrace.text.growing import certain_part, closed_end
from headtrace.text.reasoning import Split, split_reasoning
from headtrace.text.sample import Sample

_MARGIN = 8  # tokens; an answer that is read a sentence at a time may take a few more


class _Fed:
    """A `Generator` of the text that was last put into it."""

    controls: frozenset[str] = frozenset()
    text, is_over = "", False

    def write(self) -> Iterator[Written]:
        while not self.is_over:
            yield Written(self.text)
        yield Written(self.text)


class Follower:
    """Reads everything once where it fits the limits, and otherwise narrows it for each claim.

    Offsets count the whole text, with any reasoning that it begins with. Take one step at a time.
    """

    def __init__(self, pipeline: Pipeline, request: Request, most_tokens: int, longest_answer: int) -> None:
        self._pipeline, self._longest_answer = pipeline, longest_answer
        self._limit = min(most_tokens, pipeline.backend.model.window or most_tokens) - _MARGIN
        self._passages = ChosenPassages.of(request)
        self._request = replace(self._passages.request, top_k=None, require_context=False, max_new_tokens=1)
        self._fed, self._narrowed = _Fed(), set[Narrowed]()
        self._events: Iterator[Written | Judged | Response] | None = None
        self._by_claim: ClaimByClaim | None = None
        self._so_far: Judged | None = None

    def judged(self, text: str, check: Callable[[], None]) -> Judged | None:
        """The verdicts on the sentences that are over, or None if no further one is."""
        split = _trimmed(split_reasoning(text, is_growing=True))
        answer = certain_part(split.answer, ())
        if (end := closed_end(answer)) <= (self._so_far.end if self._so_far else 0):
            return None
        if by_claim := self._narrowing(answer):
            self._so_far = Judged(by_claim.judged_on(self._earlier, answer, end, check), end)
        else:
            self._so_far = self._read_on(answer)
        return self._so_far and Judged(self._restored(self._so_far.result, text, split), split.start + end)

    def result(self, text: str, check: Callable[[], None]) -> Result:
        """The verdicts on the whole text. Those that were given already stand."""
        split = _trimmed(split_reasoning(text, is_open=False if self._so_far else None))
        if by_claim := self._narrowing(answer := split.answer):
            result = by_claim.judged_on(self._earlier, answer, len(answer), check)
            self._narrowed |= by_claim.narrowed
        elif self._events:
            self._fed.text, self._fed.is_over = answer, True
            *_, response = self._events
            assert isinstance(response, Response)
            result = response.result
        else:
            result = self._pipeline.respond(replace(self._request, answer=answer)).result
        return self._restored(result, text, split)

    def result_by(self, judge: Judge, observation: Observation, text: str) -> Result:
        """The same from the generator's own observation, so that the local model reads nothing."""
        request, split = self._request, _trimmed(split_reasoning(text))
        sample = Sample(request.question, request.documents, split.answer)
        return self._restored(judge.result(sample, observation), text, split)

    @property
    def _earlier(self) -> Result | None:
        return self._so_far.result if self._so_far else None

    def _read_on(self, answer: str) -> Judged | None:
        fed = self._fed
        fed.text = answer
        if self._events is None:
            self._events = Task(replace(self._pipeline, generator=lambda _: fed), self._request).events()
        judged = self._so_far
        while isinstance(event := next(self._events), Judged):  # then comes the text that was fed
            judged = event
        return judged

    def _narrowing(self, answer: str) -> ClaimByClaim | None:
        """None while one pass can read the documents and the answer. Earlier turns give way first."""
        backend, request = self._pipeline.backend, self._request
        if self._by_claim:
            return self._by_claim
        is_brief = count_tokens(backend, answer) <= self._longest_answer
        if is_brief and fits(backend, request, answer, self._limit):
            return None
        if request.history or request.system:
            self._request = replace(request, history=(), system=None)
            self._narrowed.add("history")
            if is_brief and not self._events and fits(backend, self._request, answer, self._limit):
                return None
        self._events, self._by_claim = None, ClaimByClaim(self._pipeline, self._request, self._limit)
        return self._by_claim

    def _restored(self, result: Result, text: str, split: Split) -> Result:
        result = FinalAnswer(self._request, text, split).restored(self._passages.restored(result))
        whole = result.model_copy(update={"answer": text, "narrowed": sorted(self._narrowed)})
        return showing(whole, self._passages.originals)


def _trimmed(split: Split) -> Split:
    answer = split.answer.lstrip()
    return Split(split.reasoning, answer.rstrip(), split.start + len(split.answer) - len(answer))
