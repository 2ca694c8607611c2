"""From a request to a response: choose passages, have the answer written, judge it, and apply the policy."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from headtrace.answering.dial import Draft, steer
from headtrace.answering.judging import Judged, Judging
from headtrace.answering.observing import OnePass
from headtrace.answering.offsets import Offsets
from headtrace.answering.policy import Policy
from headtrace.answering.ranking import Ranker
from headtrace.answering.repair.rewriting import LocalRewriter
from headtrace.answering.repair.rounds import repaired
from headtrace.answering.retrieval import ChosenPassages
from headtrace.backends.backend import Backend
from headtrace.backends.protocols import Generator, Observer, Scorer, Written
from headtrace.decoding import check_context_length
from headtrace.encoders.cross_encoder import CrossEncoder
from headtrace.errors import InputError
from headtrace.jobs.scheduler import Scheduler
from headtrace.judge.checker import CheckerSource
from headtrace.judge.judging import Judge
from headtrace.judge.observation import Observation
from headtrace.judge.support.review import Reviewer
from headtrace.judge.support.weights import combiner_for
from headtrace.profiles.folders import dial_of
from headtrace.profiles.profile import Profile
from headtrace.request import GENERATION_CONTROLS, Request
from headtrace.results import Result
from headtrace.text.growing import certain_part
from headtrace.text.reasoning import Split, final_answer


class Response(NamedTuple):
    """A request's result, with the observation behind it, even if its answer was withheld."""

    result: Result
    observation: Observation
    offsets: Offsets  # from the documents that were observed to the caller's
    is_cut_short: bool = False  # by the limit on new tokens
    # These two are of the answer as it was generated, with its reasoning, whatever a repair made of it.
    prompt_tokens: int = 0
    tokens: int = 0


@dataclass
class Pipeline:
    """The parts that every request passes through. Threads can share it."""

    backend: Backend
    profile: Profile
    checkers: CheckerSource | None = None
    generator: Callable[[Request], Generator] | None = None  # by default the backend writes
    cross_encoder: CrossEncoder | None = None
    retriever: Scorer | None = None  # by default BM25 chooses passages
    flag_below: float | None = None
    reviewer: Reviewer | None = None
    diagnoses: bool = True

    @property
    def ranker(self) -> Ranker:
        """What `rerank` and `focus=True` go by."""
        return Ranker(self.profile, self.cross_encoder)

    def judge_for(self, request: Request, generator: tuple[str, Profile] | None = None) -> Judge:
        """`generator` is the name and the profile of another model, whose own heads were observed."""
        model, checkers = self.backend.model, self.checkers if request.check else None
        name, profile = generator or (model.name, self.profile)
        judge = profile.judge(name, checkers, None if generator else model.precision)
        threshold = self.flag_below if request.flag_below is None else request.flag_below
        return replace(
            judge,
            claim_judge=replace(judge.claim_judge, flag_below=threshold, reviewer=self.reviewer),
            diagnoses=self.diagnoses,
            relevance=self.cross_encoder.if_understood if self.cross_encoder and request.check else None,
        )

    def enforced(self, request: Request, policy: Policy) -> Request:
        """Where the operator relies on the verdicts, a request may make the check stricter but not weaker."""
        if not policy.is_enforced:
            return request
        is_stricter = request.flag_below is not None and request.flag_below > self._threshold()
        return replace(request, check=True, flag_below=request.flag_below if is_stricter else None)

    def _threshold(self) -> float:
        if self.flag_below is not None:
            return self.flag_below
        checker = self.checkers(True) if self.checkers else None  # that of any language is of the same kind
        return self.profile.claim_judge.combiners[combiner_for(checker)].flag_below

    def respond(self, request: Request) -> Response:
        """Answer one request."""
        return Task(self, request).run()

    def respond_all(self, requests: Sequence[Request]) -> list[Response]:
        """Answer requests side by side. The batches that they share depend on nothing else."""
        tasks = [Task(self, request) for request in requests]
        return Scheduler().map(Task.run, tasks) if len(tasks) > 1 else [task.run() for task in tasks]


class Task:
    """One request on its way through the pipeline. The model does no work until it is run.

    `policy` is a server's, and `cause_of` is as for `Judging`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        request: Request,
        policy: Policy | None = None,
        cause_of: Callable[[Exception], str] | None = None,
    ) -> None:
        self.policy, self._cause_of = policy or Policy(request.require_context, request.repair), cause_of
        self._pipeline, self._request, self._split = pipeline, request, final_answer(request.answer or "")
        self._enforced = pipeline.enforced(request, self.policy)
        self._judge = pipeline.judge_for(self._enforced)
        backend = pipeline.backend.in_chat(request.system, request.history)
        read = request if request.answer is None else replace(request, answer=self._split.answer)
        self._passages = ChosenPassages.of(read, backend, pipeline.retriever)
        self.session = backend.session(self._passages.request)
        if pipeline.generator is None:
            _check_controls(request, backend.controls, backend.engine)
        profile, model = pipeline.profile, backend.model
        self._dial = dial_of(profile, model, backend.prompt_format) if request.trust else None

    def run(self) -> Response:
        """Do all of it at once."""
        with self.session.held():
            (response,) = self.events(is_live=False)
        assert isinstance(response, Response)
        return response

    def events(self, is_live: bool = True) -> Iterator[Written | Judged | Response]:
        """Yield the answer as it grows, each sentence's verdicts once it is over, and last the response.

        Only the response comes if the answer is given, or if the dial, a repair or the policy may replace it.
        """
        session, request = self.session, self.session.request
        session.reserve(request.max_new_tokens)
        if request.answer is not None:
            observation = session.observe_whole(request.answer)
            result = self._judging(lambda _: observation).finish(self._request.answer or "", self._split)
            yield self._settled(Response(result, observation, self._passages.offsets))
            return
        generator, observer = self._writers()
        judging, written, whole = None, Written(""), None
        if is_live and not (request.is_steered or self.policy.holds):
            judging = self._judging(lambda text: whole or observer.observe(text))
        for written in generator.write():
            if judging:
                text = certain_part(written.text.lstrip(), request.stop)
                if judged := judging.feed(text, Split(written.reasoning, text, 0)):
                    yield judged
                yield Written(text, reasoning=written.reasoning)
        whole = observer.observe(written.text.strip())
        yield self._generated(Draft(whole, written.is_cut_short), written, judging)

    def _generated(self, first: Draft, written: Written, begun: Judging | None) -> Response:
        session, request, offsets = self.session, self.session.request, self._passages.offsets
        if spent := max(written.tokens - len(first.answer.ids), 0):  # the dial has only what is left
            session.request = replace(request, max_new_tokens=request.max_new_tokens - spent)
        last = steer(session, self._judge, self._dial, first) if self._dial else first
        stressed = [offsets.stress(part) for part in session.stressed if part.weight]

        def result_of(draft: Draft, unsteered: Result | None = None) -> Result:
            text, judging = draft.answer.text, begun or self._judging(lambda _: draft.observation)
            return judging.finish(text, Split(written.reasoning, text, 0), stressed, unsteered)

        result = result_of(last, None if last is first else result_of(first))
        counts = len(last.observation.prompt.ids), spent + len(last.answer.ids)
        return self._settled(Response(result, last.observation, offsets, last.is_cut_short, *counts))

    def _settled(self, response: Response) -> Response:
        """Repaired if that was asked for, and then as the policy has it."""
        result, pipeline = response.result, self._pipeline

        def check(answer: str) -> Result:
            nonlocal response
            given = replace(self._enforced, answer=answer, **GENERATION_CONTROLS)
            task = Task(pipeline, given, Policy(), self._cause_of)
            task.session.interrupt = self.session.interrupt
            checked = task.run()
            response = response._replace(observation=checked.observation, offsets=checked.offsets)
            return checked.result

        if self.policy.repairs:
            rewriter = LocalRewriter(pipeline.backend, pipeline.ranker, self.session.interrupt)
            result = repaired(result, check, rewriter)
        return response._replace(result=self.policy.applied(result))

    def _judging(self, observe: Callable[[str], Observation]) -> Judging:
        observing = OnePass(self._passages, observe, self.session)
        return Judging(self._judge, self._request, observing, self._cause_of)

    def _writers(self) -> tuple[Generator, Observer]:
        session, request = self.session, self.session.request
        check_context_length(
            session.backend.model, len(session.prompt.ids), request.max_new_tokens
        )  # before reading
        if self._pipeline.generator:
            generator = self._pipeline.generator(request)
            _check_controls(request, generator.controls, "This generator")
            return generator, session.observer()
        if request.focus:
            from headtrace.answering.focus import apply_focus  # which needs torch

            apply_focus(session, self._pipeline.ranker)
        return (generation := session.generation()), generation


def _check_controls(request: Request, honoured: Collection[str], writer: str) -> None:
    if lacking := sorted(request.controls - set(honoured)):
        raise InputError(f"{writer} cannot honour {' or '.join(lacking)}. Leave that out.")


def warn_of_limit(responses: Iterable[Response]) -> None:
    """Say once that the limit on new tokens has cut some of these short."""
    if cut := next((response for response in responses if response.is_cut_short), None):
        message = "The answer stopped at the limit of %d new tokens. Raise it for more."
        if cut.tokens and not cut.observation.answer.text:
            message = (
                "The model was still reasoning at the limit of %d new tokens. Raise it to get an answer."
            )
        logging.getLogger("headtrace").warning(message, cut.tokens)
