"""From a model's tokens to an observed answer, in any engine: stop strings, reasoning and growing text."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from headtrace.backends.protocols import Written
from headtrace.backends.session import Session
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt import Prompt, decode
from headtrace.prompts.prompt_format import has_documents


class Decoding(NamedTuple):
    """An answer that an engine has begun."""

    tokens: Sequence[int]  # which grow at each of the steps
    steps: Iterator[object]
    is_cut_short: Callable[[], bool]  # by the limit on new tokens
    observed: Any  # the run that writes them, if it can be observed too


class TokenSession(Session):
    """The steps that an engine fills in. A run is its own object, with an `answer` and a way to `read` on."""

    @abstractmethod
    def open_run(self, prompt: Prompt, answer: Sequence[int], is_observed: bool) -> Any:
        """Read one of this request's prompts and the start of an answer."""

    @abstractmethod
    def observation(self, answer: Prompt, start: int, open_book: Any, closed_book: Any) -> Observation:
        """Of the answer's tokens from `start` on, which the runs with documents and without have read."""

    @abstractmethod
    def begin(self, prompt: Prompt, start: Sequence[int], stop: Callable[[Sequence[int]], bool]) -> Decoding:
        """Read the prompt. `stop(answer with the newest token)` rejects that token and ends the answer."""

    def generation(self, start: Sequence[int] = ()) -> "TokenGeneration":
        return TokenGeneration(self, start)

    def observer(self) -> "TokenObserver":
        return TokenObserver(self)


class TokenObserver:
    """Reads an answer as it grows, with the documents and without, keeping both caches."""

    def __init__(self, session: TokenSession, generated: Any = None, closed_book: bool = True) -> None:
        """`generated` is the run that writes the answer, and so has read it already."""
        self._session, self._reads_closed_book = session, closed_book
        self._open_book, self._closed_book = generated, None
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
        session = self._session
        self._open_book = self._read(self._open_book, session.prompt, answer, is_observed=True)
        if self._reads_closed_book and has_documents(session.prompt) and answer.ids:
            self._closed_book = self._read(self._closed_book, session.closed_prompt, answer, False)
        new = session.observation(answer, len(self.answer.ids), self._open_book, self._closed_book)
        self._seen = self._seen.followed_by(new) if self._seen else new
        return self._seen

    def _read(self, run: Any, prompt: Prompt, answer: Prompt, is_observed: bool) -> Any:
        if run is None:
            return self._session.open_run(prompt, answer.ids, is_observed)
        run.read(answer.ids[len(run.answer) :])
        return run


class TokenGeneration:
    """Writes one answer and observes it. Given its first tokens as `start`, the model does not reason.

    An answer that follows reasoning is observed without that, or heads would look there for its words.
    """

    def __init__(self, session: TokenSession, start: Sequence[int]) -> None:
        self.controls, self._session, self._observer = session.backend.controls, session, session.observer()
        self._tokens: Sequence[int] | None = start  # None once they are no longer the answer's
        self._may_reason = not start

    def write(self) -> Iterator[Written]:
        session, backend, request = self._session, self._session.backend, self._session.request
        has_moved_on, cut = backend.stop_rule(), list[str]()

        def stop(tokens: Sequence[int]) -> bool:
            session.interrupt()
            if has_moved_on and has_moved_on(tokens):
                return True
            text = self._said(tokens, is_unfinished=True).text if request.stop else ""
            cut.extend(text.partition(ending)[0] for ending in request.stop if ending in text)
            return bool(cut)

        prompt = session.writing_prompt if self._may_reason else session.prompt
        tokens, steps, is_cut_short, observed = session.begin(prompt, self._tokens or (), stop)
        self._tokens, self._observer = tokens, TokenObserver(session, observed)
        for _ in steps:
            written = self._said(tokens, is_unfinished=True)
            if written.tokens and self._tokens is not None:
                self._tokens, self._observer = None, session.observer()
            elif self._may_reason and not written.tokens:
                # Until the answer has surely begun, its first characters may be those of a marker.
                self._may_reason = not backend.prompt_format.split(tokens, is_growing=True).answer
                written = Written("") if self._may_reason else written
            yield written._replace(is_cut_short=False)
        whole = self._said(tokens, is_cut_short())
        if cut:  # a stop string may begin inside a token, so what stands before it is tokenised again
            self._tokens, self._observer = None, session.observer()
        yield whole._replace(text=min(cut, key=len)) if cut else whole

    def observe(self, answer: str) -> Observation:
        """Observe all that has been written so far, in the very tokens that were chosen."""
        if self._tokens is None:
            return self._observer.observe(answer)
        tokenizer = self._session.backend.model.tokenizer
        return self._observer.observe_tokens(Prompt.from_ids(tokenizer, self._tokens, self._observer.answer))

    def _said(self, tokens: Sequence[int], is_unfinished: bool) -> Written:
        backend = self._session.backend
        written = backend.split_reasoning(tokens, is_unfinished) if self._may_reason else None
        return written or Written(decode(backend.model.tokenizer, tokens), is_unfinished)
