"""The one way from a request to a result: choose passages, generate, observe, judge."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import NamedTuple

from headtrace.answering.dial import steer
from headtrace.answering.draft import Draft
from headtrace.answering.given import FinalAnswer
from headtrace.answering.grounding import is_ungrounded, withheld
from headtrace.answering.ranking import Ranker
from headtrace.answering.retrieval import ChosenPassages
from headtrace.answering.verification import verified
from headtrace.backends.backend import Backend
from headtrace.backends.cross_encoder import CrossEncoder
from headtrace.backends.profiles import dial_of
from headtrace.backends.room import refuse_far_too_long
from headtrace.backends.seams import Generator, Observer, Scorer, Written
from headtrace.decoding import check_room
from headtrace.errors import InputError
from headtrace.jobs.scheduler import Scheduler, company, reserve
from headtrace.judge.checker import CheckerSource
from headtrace.judge.judging import Judge
from headtrace.judge.observation import Observation
from headtrace.judge.profile import Profile
from headtrace.request import Request
from headtrace.results import Result, StressedText
from headtrace.text.excerpts import Excerpt
from headtrace.text.growing import certain_part, closed_end


class Judged(NamedTuple):
    """The sentences up to `end` are over. `result` has their verdicts, and no later ones."""

    result: Result
    end: int


class Response(NamedTuple):
    """A request's result, with the draft behind it, even if that was withheld."""

    result: Result
    draft: Draft
    reasoning_tokens: int = 0  # those generated beside the answer's own
    places: Sequence[Excerpt] | None = None  # of the draft's documents in the caller's, if they are passages

    @property
    def tokens(self) -> int:
        """How many the model wrote."""
        return self.reasoning_tokens + len(self.draft.answer.ids)


@dataclass
class Pipeline:
    """The parts that every request passes through. Threads can share it."""

    backend: Backend
    profile: Profile
    checkers: CheckerSource | None = None
    generator: Callable[[Request], Generator] | None = None  # by default the backend writes
    cross_encoder: CrossEncoder | None = None
    retriever: Scorer | None = None  # by default BM25 chooses passages

    @property
    def ranker(self) -> Ranker:
        """What `rerank` and `focus=True` go by."""
        return Ranker(self.profile, self.cross_encoder)

    def respond(self, request: Request) -> Response:
        """Answer one request."""
        return Task(self, request).run()

    def respond_all(self, requests: Sequence[Request]) -> list[Response]:
        """Answer requests side by side. The batches that they share depend on nothing else."""
        tasks, given = [Task(self, request) for request in requests], defaultdict(list)
        jobs: dict[Task, Callable[[], Response]] = {task: task.run for task in tasks}
        for task in tasks:
            if (request := task.session.request).answer is not None:
                given[request.system, request.history].append(task)
        # Given answers are read at once, so that whatever their prompts begin with is read only once.
        for batch in (batch for batch in given.values() if len(batch) > 1):
            samples = [task.session.sample(task.session.request.answer or "") for task in batch]
            observed = zip(batch, samples, batch[0].session.backend.observe(samples), strict=True)
            jobs |= {task: partial(task.finish, seen, Written(own.answer)) for task, own, seen in observed}
        return (
            Scheduler().map(call, list(jobs.values())) if len(jobs) > 1 else [job() for job in jobs.values()]
        )


class Task:
    """One request on its way through the pipeline. The model does no work until it is run."""

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self._given, self._generator = FinalAnswer.of(request), pipeline.generator
        backend, profile = pipeline.backend.in_chat(request.system, request.history), pipeline.profile
        self._passages = ChosenPassages.of(self._given.request, backend, pipeline.retriever)
        self.session = backend.session(self._passages.request)
        if self._generator is None:
            _check_controls(request, backend.controls, backend.engine)
        checkers = pipeline.checkers if request.check else None
        self._judge = Judge(backend.model.name, profile, checkers)
        self._ranker = pipeline.ranker
        self._dial = dial_of(profile, backend.model, backend.prompt_format) if request.trust else None

    def run(self) -> Response:
        """Do all of it at once."""
        with self.session.held():
            (response,) = self.events(is_live=False)
        assert isinstance(response, Response)
        return response

    def events(self, is_live: bool = True) -> Iterator[Written | Judged | Response]:
        """Yield the answer as it grows, each sentence's verdicts once it is over, and last the response.

        Only the response comes if the answer is given, or if the dial or `require_context` may replace it.
        """
        session, request = self.session, self.session.request
        refuse_far_too_long(session.backend, session.sample(request.answer or ""))
        if company():  # or else a given answer's prompt would be tokenised for this alone
            reserve(len(session.prompt.ids) + request.max_new_tokens, session.interrupt)
        if request.answer is not None:
            (observation,) = session.backend.observe([session.sample(request.answer)])
            yield self.finish(observation, Written(request.answer))
            return
        generator, observer = self._writers()
        is_live = is_live and not (request.is_steered or request.require_context)
        judged, written = None, Written("")
        for written in generator.write():
            if is_live:
                text = certain_part(written.text.lstrip(), request.stop)
                if (end := closed_end(text)) > (judged.end if judged else 0):
                    judged = self._judged_on(judged, observer.observe(text[:end]), end)
                    judged.result.reasoning = written.reasoning
                    yield judged
                yield Written(text, reasoning=written.reasoning)
        yield self.finish(observer.observe(written.text.strip()), written)

    def finish(self, observation: Observation, written: Written) -> Response:
        """Steer, check, verify and perhaps withhold a whole answer."""
        session, request, judge = self.session, self.session.request, self._judge
        first = Draft.of(session, judge, observation, written.is_cut_short)
        if spent := max(written.tokens - len(observation.answer.ids), 0):  # the dial has only what is left
            session.request = replace(request, max_new_tokens=request.max_new_tokens - spent)
        last = steer(session, judge, self._dial, first) if self._dial else first
        stressed = [StressedText(**part._asdict()) for part in session.stressed if part.weight]
        writing = {"reasoning": written.reasoning, "stressed": stressed}
        result = last.result(judge).model_copy(update=writing)
        if request.verify:
            result = verified(session, last.observation, result)
        if last is not first:
            result = result.model_copy(update={"draft": first.result(judge).model_copy(update=writing)})
        if request.require_context and is_ungrounded(result):
            result = withheld(result)
        restored = self._given.restored(self._passages.restored(result))
        return Response(restored, last, spent, self._passages.places)

    def _writers(self) -> tuple[Generator, Observer]:
        session, request = self.session, self.session.request
        check_room(session.backend.model, len(session.prompt.ids), request.max_new_tokens)  # before reading
        if self._generator:
            generator = self._generator(request)
            _check_controls(request, generator.controls, "This generator")
            return generator, session.observer()
        if request.focus:
            from headtrace.answering.focus import apply_focus  # which needs torch

            apply_focus(session, self._ranker)
        return (generation := session.generation()), generation

    def _judged_on(self, earlier: Judged | None, observation: Observation, end: int) -> Judged:
        """Judge only the sentences that have ended since."""
        start = earlier.end if earlier else 0
        sample = replace(self.session.sample(observation.answer.text), start=start, end=end)
        result = self._passages.restored(self._judge.result(sample, observation))
        spans, claims = (earlier.result.spans, earlier.result.claims()) if earlier else ([], [])
        so_far = {"spans": spans + result.spans, "judged_claims": claims + result.claims()}
        # Risk is the whole answer's, so there is none yet.
        return Judged(result.model_copy(update=so_far | {"answer": result.answer[:end], "risk": None}), end)


def _check_controls(request: Request, honoured: Collection[str], writer: str) -> None:
    if lacking := sorted(request.controls - set(honoured)):
        raise InputError(f"{writer} cannot honour {' or '.join(lacking)}. Leave that out.")


def warn_of_limit(responses: Iterable[Response]) -> None:
    """Say once that the limit on new tokens has cut some of these short."""
    if cut := next((response for response in responses if response.draft.is_cut_short), None):
        message = "The answer stopped at the limit of %d new tokens. Raise it for more."
        if cut.reasoning_tokens and not cut.draft.answer.text:
            message = (
                "The model was still reasoning at the limit of %d new tokens. Raise it to get an answer."
            )
        logging.getLogger("headtrace").warning(message, cut.tokens)
