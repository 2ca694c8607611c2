"""The local model as `Observer` and as `Generator`. Where it is both, they share one pass."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from headtrace.backends.local.observing import observation_of
from headtrace.backends.seams import Written
from headtrace.engine import Job, Prompt, Record
from headtrace.engine.jobs import token_ids
from headtrace.engine.open_run import OpenRun
from headtrace.engine.planning import check_fit
from headtrace.engine.sampling import noting, token_chooser
from headtrace.judge.judging import index_documents
from headtrace.judge.observation import Observation
from headtrace.request import GENERATION_CONTROLS
from headtrace.text.prompt import decode
from headtrace.text.prompt_format import has_documents

if TYPE_CHECKING:
    from headtrace.backends.local.session import LocalSession

_NO_WINDOW = 2**24  # tokens


class LocalObserver:
    """Reads an answer as it grows, with the documents and without, keeping both caches."""

    def __init__(self, session: "LocalSession", generated: OpenRun | None = None) -> None:
        """`generated` is an unedited run that writes the answer, and so has read it already."""
        self._session, self._open_book = session, generated
        self._closed_book: OpenRun | None = None
        self._seen: Observation | None = None

    @property
    def answer(self) -> Prompt:
        """As far as it has been observed."""
        return self._seen.answer if self._seen else Prompt("", (), ())

    def observe(self, answer: str) -> Observation:
        """Observe text that came from elsewhere."""
        return self.observe_tokens(self._session.extended(self.answer, answer[len(self.answer.text) :]))

    def observe_tokens(self, answer: Prompt) -> Observation:
        """Observe an answer that goes on from the tokens of the last one."""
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
        new = observation_of(backend.model, session.prompt, answer, record, open_book, closed_book)
        self._seen = self._seen.followed_by(new) if self._seen else new
        return self._seen

    def _read(self, run: OpenRun | None, job: Job) -> OpenRun:
        if run:
            run.read(job.answer[len(run.answer) :])
            return run
        session, model, length = self._session, self._session.backend.model, len(token_ids(job.prompt))
        check_fit(model, length, len(job.answer))
        prefix = session.prefix if job.record else session.backend.kept(session.closed_prompt)
        return OpenRun(model, job, (model.window or _NO_WINDOW) - length, prefix)


class LocalGeneration:
    """Writes one answer and observes it. Given its first tokens as `start`, the model does not reason.

    An answer that follows reasoning is observed without that, or heads would look there for its words.
    """

    controls = frozenset(GENERATION_CONTROLS)

    def __init__(self, session: "LocalSession", start: Sequence[int] = ()) -> None:
        self._session, self._observer = session, LocalObserver(session)
        self._tokens: Sequence[int] | None = start  # None once they are no longer the answer's
        self._may_reason = not start

    def write(self) -> Iterator[Written]:
        """Decode with the session's edits, reading quotations ahead."""
        session, backend, request = self._session, self._session.backend, self._session.request
        has_moved_on, cut = backend.stop_rule(), list[str]()

        def stop(tokens: Sequence[int]) -> bool:
            session.interrupt()
            if has_moved_on and has_moved_on(tokens):
                return True
            text = self._said(tokens, is_unfinished=True).text if request.stop else ""
            cut.extend(text.partition(ending)[0] for ending in request.stop if ending in text)
            return bool(cut)

        penalties = request.frequency_penalty, request.presence_penalty
        choose = token_chooser(
            request.temperature, request.top_p, request.seed, *penalties, self._tokens or ()
        )
        if request.logprobs is not None:
            choose = noting(choose, request.logprobs, session.chosen)
        prompt = session.writing_prompt if self._may_reason else session.prompt
        is_observed = prompt is session.prompt and not session.edits
        record = backend.record(prompt) if is_observed else Record(backend.copying_heads)
        job = Job(prompt, self._tokens or (), edits=session.edits, record=record, on_device=True)
        run = OpenRun(backend.model, job, request.max_new_tokens, session.prefix)
        index_documents(request.documents)  # while a GPU is still reading them
        self._tokens, self._observer = run.answer, LocalObserver(session, run if is_observed else None)
        for _ in run.decode(choose, stop, backend.copying_heads, backend.drafting):
            written = self._said(run.answer, is_unfinished=True)
            if written.tokens and self._tokens is not None:
                self._tokens, self._observer = None, LocalObserver(session)
            elif self._may_reason and not written.tokens:
                # Until the answer has surely begun, its first characters may be those of a marker.
                self._may_reason = not backend.prompt_format.split(run.answer, is_growing=True).answer
                written = Written("") if self._may_reason else written
            yield written._replace(is_cut_short=False)
        whole = self._said(run.answer, run.is_cut_short)
        if cut:  # a stop string may begin inside a token, so what stands before it is tokenised again
            self._tokens, self._observer = None, LocalObserver(session)
        yield whole._replace(text=min(cut, key=len)) if cut else whole

    def observe(self, answer: str) -> Observation:
        """Observe all that has been written so far, in the very tokens that were chosen."""
        if self._tokens is None:
            return self._observer.observe(answer)
        tokenizer = self._session.backend.model.tokenizer
        return self._observer.observe_tokens(Prompt.from_ids(tokenizer, self._tokens, self._observer.answer))

    def _said(self, tokens: Sequence[int], is_unfinished: bool) -> Written:
        backend = self._session.backend
        written = backend.apart(tokens, is_unfinished) if self._may_reason else None
        return written or Written(decode(backend.model.tokenizer, tokens), is_unfinished)
