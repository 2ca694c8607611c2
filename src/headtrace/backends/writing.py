"""From a model's tokens to an observed answer, in any engine: stop strings, reasoning and growing text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from headtrace.backends.protocols import Written
from headtrace.backends.session import Session
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt import Prompt, decode


class TokenObserver(ABC):
    """An `Observer` that can also be given the very tokens that a model chose."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: Observation | None = None

    @abstractmethod
    def _read_on(self, answer: Prompt) -> Observation:
        """An observation whose arrays are those of the tokens that have not been observed yet."""

    @property
    def answer(self) -> Prompt:
        """As far as it has been observed."""
        return self._seen.answer if self._seen else Prompt("", (), ())

    def observe(self, answer: str) -> Observation:
        """Observe text that came from elsewhere."""
        return self.observe_tokens(self._session.extended(self.answer, answer[len(self.answer.text) :]))

    def observe_tokens(self, answer: Prompt) -> Observation:
        """Observe an answer that goes on from the tokens of the last one."""
        new = self._read_on(answer)
        self._seen = self._seen.followed_by(new) if self._seen else new
        return self._seen


class Decoding(NamedTuple):
    """An answer that an engine has begun."""

    tokens: Sequence[int]  # which grow at each of the steps
    steps: Iterator[object]
    is_cut_short: Callable[[], bool]  # by the limit on new tokens
    observer: TokenObserver  # which shares the pass, if it can


class TokenGeneration(ABC):
    """Writes one answer and observes it. Given its first tokens as `start`, the model does not reason.

    An answer that follows reasoning is observed without that, or heads would look there for its words.
    """

    def __init__(self, session: Session, start: Sequence[int] = ()) -> None:
        self.controls, self._session = session.backend.controls, session
        self._observer = self._new_observer()
        self._tokens: Sequence[int] | None = start  # None once they are no longer the answer's
        self._may_reason = not start

    @abstractmethod
    def _begin(self, prompt: Prompt, start: Sequence[int], stop: Callable[[Sequence[int]], bool]) -> Decoding:
        """Read the prompt. `stop(answer with the newest token)` rejects that token and ends the answer."""

    @abstractmethod
    def _new_observer(self) -> TokenObserver:
        """One that has read nothing."""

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
        tokens, steps, is_cut_short, self._observer = self._begin(prompt, self._tokens or (), stop)
        self._tokens = tokens
        for _ in steps:
            written = self._said(tokens, is_unfinished=True)
            if written.tokens and self._tokens is not None:
                self._tokens, self._observer = None, self._new_observer()
            elif self._may_reason and not written.tokens:
                # Until the answer has surely begun, its first characters may be those of a marker.
                self._may_reason = not backend.prompt_format.split(tokens, is_growing=True).answer
                written = Written("") if self._may_reason else written
            yield written._replace(is_cut_short=False)
        whole = self._said(tokens, is_cut_short())
        if cut:  # a stop string may begin inside a token, so what stands before it is tokenised again
            self._tokens, self._observer = None, self._new_observer()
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
