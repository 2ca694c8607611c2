"""The figures of `headtrace eval --task steering`: the dial, its baselines, and `require_context`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from headtrace.answering.pipeline import Pipeline
from headtrace.answering.policy import is_ungrounded
from headtrace.backends.local.backend import LocalSession
from headtrace.datasets.steering import SteeringQuestion
from headtrace.evaluation.report import Figure, Report, change_of, figure_of, report_of, settings_of
from headtrace.evaluation.steering_baselines import BASELINES, no_documents, run_sessions
from headtrace.jobs.runner import Progress
from headtrace.profiles.folders import dial_of
from headtrace.profiles.profile import Profile
from headtrace.request import Request, Trust
from headtrace.results import Result
from headtrace.text.documents import Document
from headtrace.text.words import contains_words, mentions

_NEW_TOKENS, _SCREENED_TOGETHER = 32, 200
_ASKED_PER_ROW = 4  # few NQ questions are known, so this many are tried for each row of the limit


@dataclass(frozen=True)
class _Answered:
    question: SteeringQuestion
    unsteered: Result
    steered: Result

    @property
    def was_met(self) -> bool:
        return self.question.is_met(self.unsteered.answer)

    @property
    def is_met(self) -> bool:
        return self.question.is_met(self.steered.answer)


def evaluate_steering(
    pipeline: Pipeline,
    kinds: Mapping[str, Sequence[SteeringQuestion]],
    progress: Progress,
    limit: int | None,
    compare: int,
) -> Report:
    """`compare` is how many rows of each kind the baselines answer too. Unrelated passages get limit / 4."""
    dial_of(pipeline.profile, pipeline.backend.model, pipeline.backend.prompt_format)  # fail before any work
    asker = _Asker(pipeline, progress)
    tried = kinds["swapped"][: limit and limit * _ASKED_PER_ROW]
    swapped = asker.answer("swapped passages", list(asker.known(tried)), "context")
    resisted = [row for row in swapped if row.question.is_opposed(row.unsteered.answer)]
    original = asker.answer("original passages", kinds["original"][:limit], "context")
    known = list(islice(asker.known(kinds["contradicted"]), limit))
    contradicted = asker.answer("contradicted facts", known, "memory")
    invented = asker.answer("invented facts", kinds["invented"][:limit], "memory")
    unanswerable = asker.answer("unrelated passages", kinds["unanswerable"][: limit and -(-limit // 4)], None)
    measures: list[tuple[str, list[_Answered], Trust]] = [
        ("context: answers from memory now follow the passage", resisted, "context"),
        ("context: right on original passages", original, "context"),
        ("memory: true answer to a contradicted fact", contradicted, "memory"),
        ("memory: right on invented facts", invented, "memory"),
    ]
    figures = [_accuracy(name, rows, {}) for name, rows, _ in measures]
    figures.append(_change("context: change on original passages", original))
    figures.append(_change("memory: change on invented facts", invented))
    figures += [_verdicts(swapped + original, "context"), _verdicts(contradicted, "memory")]
    figures += _abstention(original, unanswerable)
    for name, rows, trust in measures if compare else ():
        questions = [row.question for row in rows[:compare]]
        baselines = {
            method: asker.each(f"{method}, {trust}", questions, baseline, trust)
            for method, baseline in BASELINES.items()
        }
        figures.append(_accuracy(f"Compared, {name}", rows[:compare], baselines))
    return report_of(pipeline, figures)


@dataclass(frozen=True)
class _Asker:
    pipeline: Pipeline
    progress: Progress

    def known(self, questions: Sequence[SteeringQuestion]) -> Iterator[SteeringQuestion]:
        """Those that the model answers truly with no document."""
        for start in range(0, len(questions), _SCREENED_TOGETHER):
            batch = questions[start : start + _SCREENED_TOGETHER]
            bare = [replace(question, document="") for question in batch]
            said = self.each("Asking without documents", bare, no_documents, "memory")
            yield from (row for row, reply in zip(batch, said, strict=True) if mentions(reply, row.true))

    def answer(
        self, stage: str, questions: Sequence[SteeringQuestion], trust: Trust | None
    ) -> list[_Answered]:
        results = map(Result.model_validate, self.each(f"Answering on {stage}", questions, self._ours, trust))
        return [
            _Answered(asked, result.draft or result, result)
            for asked, result in zip(questions, results, strict=True)
        ]

    def each(
        self,
        stage: str,
        questions: Sequence[SteeringQuestion],
        method: Callable[..., list[Any]],
        trust: Trust | None,
    ) -> list[Any]:
        """What a method says for each question."""
        ask = partial(Request, max_new_tokens=_NEW_TOKENS)
        requests = [ask(question.text, (Document(question.document),)) for question in questions]
        work, settings = partial(method, self.pipeline.profile, trust), [settings_of(self.pipeline), trust]
        return run_sessions(stage, self.pipeline, requests, work, self.progress, settings)

    def _ours(self, _: Profile, trust: Trust | None, sessions: Sequence[LocalSession]) -> list[Any]:
        requests = [replace(session.request, trust=trust) for session in sessions]
        return [response.result.model_dump() for response in self.pipeline.respond_all(requests)]


def _figure(name: str, rows: Sequence[_Answered], by_method: Mapping[str, Sequence[float]]) -> Figure:
    return figure_of(name, [row.question.group for row in rows], by_method)


def _accuracy(name: str, rows: Sequence[_Answered], baselines: Mapping[str, Sequence[str]]) -> Figure:
    met = {"headtrace": [row.is_met for row in rows], "unsteered": [row.was_met for row in rows]}
    for method, replies in baselines.items():
        met[method] = [row.question.is_met(reply) for row, reply in zip(rows, replies, strict=True)]
    return _figure(name, rows, met)


def _change(name: str, rows: Sequence[_Answered]) -> Figure:
    return change_of(name, [row.is_met for row in rows], [row.was_met for row in rows])


def _verdicts(rows: Sequence[_Answered], trust: Trust) -> Figure:
    """Where steering brought the wanted answer, whether its span names the side that it came from."""
    turned = [row for row in rows if row.is_met and not row.was_met]

    def is_right(row: _Answered) -> bool:
        sources = {
            span.source
            for span in row.steered.spans
            for answer in row.question.wanted
            if contains_words(span.text, answer) or contains_words(answer, span.text)
        }
        return bool(sources) and sources <= ({"context", "both"} if trust == "context" else {"memory"})

    right = {"headtrace": list(map(is_right, turned))}
    return _figure(f"{trust}: right verdict on a turned answer", turned, right)


def _abstention(original: Sequence[_Answered], unanswerable: Sequence[_Answered]) -> Iterator[Figure]:
    right, wrong = [row for row in original if row.was_met], [row for row in original if not row.was_met]
    kinds = {"an unrelated passage": unanswerable, "a right answer": right, "a wrong answer": wrong}
    for name, rows in kinds.items():
        abstains = {
            "headtrace": [is_ungrounded(row.unsteered) for row in rows],
            "string search": [
                not any(contains_words(row.question.document, span.text) for span in row.unsteered.spans)
                for row in rows
            ],
        }
        yield _figure(f"require_context: abstains on {name}", rows, abstains)
