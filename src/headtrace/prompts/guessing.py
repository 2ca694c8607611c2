"""Guess the tokens that a quotation goes on with. An engine keeps those that the model then chooses."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

_Logits = TypeVar("_Logits")

# A pass over 8 tokens costs 1.3 to 2.6 single steps on a CPU, so only a likely guess is worth reading.
_SURE_ATTENTION, _SURE_MATCH = 0.3, 3
_SHORTEST_GUESS, _LONGEST_GUESS = 7, 31


class CopyGuesser:
    """Retrieval heads look at the token that is being copied. What follows it there is the guess."""

    def __init__(self, prompt: Sequence[int], attention_on: Callable[[list[int]], list[float]]) -> None:
        """`attention_on` gives those heads' mean attention from the newest row, on places in the prompt."""
        self._prompt, self._attention_on = prompt, attention_on
        self._places: dict[int, list[int]] = defaultdict(list)
        for at, token in enumerate(prompt[:-1]):
            self._places[token].append(at)

    def __call__(self, answer: Sequence[int]) -> Sequence[int]:
        """The tokens after `answer`, whose last token is chosen but not yet fed."""
        if not (places := self._places.get(answer[-1])):
            return ()
        sureness, matched, place = max(
            (weight / _SURE_ATTENTION + (matched - 1) / _SURE_MATCH, matched, at)
            for at, weight in zip(places, self._attention_on(places), strict=True)
            for matched in [self._matched(answer, at)]
        )
        if sureness < 1:
            return ()
        # The longer a quotation has run, the longer it is likely to go on.
        count = _SHORTEST_GUESS
        while count < min(matched, _LONGEST_GUESS):
            count = 2 * count + 1
        return self._prompt[place + 1 : place + 1 + count]

    def _matched(self, answer: Sequence[int], place: int) -> int:
        most, matched = min(len(answer), place + 1, _LONGEST_GUESS), 1
        while matched < most and answer[-1 - matched] == self._prompt[place - matched]:
            matched += 1
        return matched


class ReadAhead(Generic[_Logits]):
    """Feeds guesses along with a chosen token, and takes back those that the model does not choose."""

    def __init__(self, feed: Callable[[list[int]], Iterable[_Logits]], rewind: Callable[[int], None]) -> None:
        """`feed` gives the logits after each token, and `rewind` forgets that many of the newest."""
        self._feed, self._rewind = feed, rewind
        self._ahead: deque[tuple[int, _Logits]] = deque()

    def decode(
        self,
        answer: list[int],
        longest: int,
        choose: Callable[[], int],
        rejects: Callable[[Sequence[int]], bool],
        guess: Callable[[Sequence[int]], Sequence[int]] | None,
    ) -> Iterator[_Logits]:
        """Add tokens to `answer` and yield the logits after each, until `rejects(answer with the newest)`.

        Even the last token is fed, so that a recording equals that of reading the whole answer.
        """
        while len(answer) < longest and not rejects([*answer, token := choose()]):
            answer.append(token)
            if not self._ahead or self._ahead[0][0] != token:
                self.drop()
                fed = [token, *(guess(answer) if guess else ())[: longest - len(answer)]]
                self._ahead.extend(zip(fed, self._feed(fed), strict=True))
            yield self._ahead.popleft()[1]
        self.drop()

    def drop(self) -> None:
        """Take back the guesses that are left."""
        if count := len(self._ahead):
            self._ahead.clear()
            self._rewind(count)
