"""The local model as `Observer` and as `Generator`. Where it is both, they share one pass."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from headtrace.backends.local.observing import observation_of
from headtrace.backends.writing import Decoding, TokenGeneration, TokenObserver
from headtrace.engine import Job, Prompt, Record
from headtrace.engine.jobs import token_ids
from headtrace.engine.open_run import OpenRun
from headtrace.engine.planning import check_fit
from headtrace.engine.sampling import noting, token_chooser
from headtrace.judge.judging import index_documents
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt_format import has_documents

if TYPE_CHECKING:
    from headtrace.backends.local.session import LocalSession

_NO_WINDOW = 2**24  # tokens


class LocalObserver(TokenObserver):
    """Reads an answer as it grows, with the documents and without, keeping both caches."""

    _session: "LocalSession"

    def __init__(self, session: "LocalSession", generated: OpenRun | None = None) -> None:
        """`generated` is an unedited run that writes the answer, and so has read it already."""
        super().__init__(session)
        self._open_book = generated
        self._closed_book: OpenRun | None = None

    def _read_on(self, answer: Prompt) -> Observation:
        session, backend = self._session, self._session.backend
        record, closed_book = backend.record(session.prompt), None
        self._open_book = self._read(
            self._open_book, Job(session.prompt, answer.ids, record=record, on_device=True)
        )
        if has_documents(session.prompt) and answer.ids:
            self._closed_book = self._read(
                self._closed_book, Job(session.closed_prompt, answer.ids, on_device=True)
            )
            closed_book = self._closed_book.take()
        open_book = self._open_book.take()
        return observation_of(backend.model, session.prompt, answer, record, open_book, closed_book)

    def _read(self, run: OpenRun | None, job: Job) -> OpenRun:
        if run:
            run.read(job.answer[len(run.answer) :])
            return run
        session, model, length = self._session, self._session.backend.model, len(token_ids(job.prompt))
        check_fit(model, length, len(job.answer))
        prefix = session.prefix if job.record else session.backend.kept(session.closed_prompt)
        return OpenRun(model, job, (model.window or _NO_WINDOW) - length, prefix)


class LocalGeneration(TokenGeneration):
    """Decodes with the session's edits, reading quotations ahead."""

    _session: "LocalSession"

    def _begin(self, prompt: Prompt, start: Sequence[int], stop: Callable[[Sequence[int]], bool]) -> Decoding:
        session, backend, request = self._session, self._session.backend, self._session.request
        penalties = request.frequency_penalty, request.presence_penalty
        choose = token_chooser(request.temperature, request.top_p, request.seed, *penalties, start)
        if request.logprobs is not None:
            choose = noting(choose, request.logprobs, session.chosen)
        is_observed = prompt is session.prompt and not session.edits
        record = backend.record(prompt) if is_observed else Record(backend.copying_heads)
        job = Job(prompt, start, edits=session.edits, record=record, on_device=True)
        run = OpenRun(backend.model, job, request.max_new_tokens, session.prefix)
        index_documents(request.documents)  # while a GPU is still reading them
        steps = run.decode(choose, stop, backend.copying_heads, backend.drafting)
        observer = LocalObserver(session, run if is_observed else None)
        return Decoding(run.answer, steps, lambda: run.is_cut_short, observer)

    def _new_observer(self) -> LocalObserver:
        return LocalObserver(self._session)
