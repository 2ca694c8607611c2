"""Find the phrases that carry an answer's information: what it adds to the question."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import regex

from headtrace.text.claims import find_statements
from headtrace.text.vocabulary import ALSO_NAMES, FRAMING, LINKS, NEGATIONS, WORDING, YES_OR_NO
from headtrace.text.words import Word, find_words, guess_language, stop_words

# What may stand inside one word.
_GLUE = regex.compile(r"[-‐–'’./:&_@·・]|://|[^\w\s，。、；：！？（）“”《》,;()\[\]—]{1,2}")
_SIGN = regex.compile(r"(?:(?<=^|\s)[-−+≤≥<>~≈])?\p{Sc}?$")
_CHOICES = regex.compile(r"(?:[:,] [^,:?]+)* (?:or|oder) [^,?]+")  # "A, B or C", from a first comma or colon
# Where an answer names its own sources: "[2]", "Passage 2", "documents 1, 2 and 3".
_REFERENCE = regex.compile(
    r"(?i)\[[1-9]\d?\]|\b(?:passage|document)(?: #?|s (?:\d\d?, )*\d\d?,? and )\d\d?(?![.,-]?\w)"
)
_YEAR = regex.compile(r"(?:1\d|20)\d\d")
_UNIT = regex.compile(r"%|°|\+\+|(?<=\p{Lu})#")

_Role = Literal["new", "negation", "echo", "function"]


@dataclass(frozen=True)
class Phrase:
    """The words at `answer[start:end]`, which get one verdict on their origin."""

    start: int
    end: int
    words: tuple[Word, ...]  # those that carry its meaning
    claim: tuple[int, int]  # the sentence of the answer that it stands in

    @property
    def is_yes_or_no(self) -> bool:
        return len(self.words) == 1 and self.words[0].form in YES_OR_NO


@dataclass(frozen=True)
class _Chunk:
    """Words written as one, such as "Jean-Paul" or "didn't"."""

    words: tuple[Word, ...]
    role: _Role
    is_name: bool  # capitalised other than by opening its sentence, or a number

    @property
    def start(self) -> int:
        return self.words[0].start

    @property
    def end(self) -> int:
        return self.words[-1].end

    @property
    def is_wording(self) -> bool:
        return not self.is_name and len(self.words) == 1 and self.words[0].form in WORDING


def find_phrases(question: str, answer: str, *, new_only: bool = False) -> tuple[Phrase, ...]:
    """Ordered phrases of whole words that never overlap.

    An answer with any word has at least one, unless `new_only` asks for none where it adds nothing.
    """
    stops = stop_words(guess_language(f"{question} {answer}"))
    places = [(statement.start, statement.end) for statement in find_statements(answer)]
    claims = [(claim, _own_words(answer, claim)) for claim in places]
    if not any(words for _, words in claims):  # the reference is the answer
        claims = [(claim, find_words(answer, *claim)) for claim, _ in claims]
    # An answer that only repeats the question's words is judged on its yes or no, or else on those words.
    for asked in (_asked(question, stops), set()):
        phrases = [
            _phrase(answer, run, claim, stops)
            for claim, words in claims
            for run in _runs(answer, _chunks(answer, words, asked, stops))
        ]
        if new_only:
            return tuple(new for new in phrases if not all(word.form in WORDING for word in new.words))
        if phrases:
            return tuple(phrases)
        if claims and (opening := claims[0][1][:1]) and opening[0].form in YES_OR_NO:
            return (Phrase(opening[0].start, opening[0].end, opening, claims[0][0]),)
    return tuple(Phrase(words[0].start, words[-1].end, words, claim) for claim, words in claims if words)


def _own_words(answer: str, claim: tuple[int, int]) -> tuple[Word, ...]:
    """Without references, which no document states and no model remembers."""
    references = [found.span() for found in _REFERENCE.finditer(answer, *claim)]
    words = find_words(answer, *claim)
    return tuple(word for word in words if not any(start <= word.start < end for start, end in references))


def _asked(question: str, stops: frozenset[str]) -> set[str]:
    """Stems that an answer merely echoes. In "A or B?" the choices are not among them."""
    words = find_words(question)
    content = [word for word in words if word.text.casefold() not in stops and not word.is_unspaced]
    if choices := _CHOICES.search(question):
        first_choice = [word for word in content if word.end <= choices.start()][-1:]
        # Before a comma it may be the question's own last word, as in "Which is bigger, A or B?".
        first_choice = [word for word in first_choice if choices[0][0] == " " or not word.text.islower()]
        offered = find_words(question, *choices.span())
        content = [word for word in content if word not in (*first_choice, *offered)]
    pairs = {left.stem + right.stem for left, right in pairwise(words) if left.is_unspaced}
    return {word.stem for word in content} | pairs


def _chunks(answer: str, words: Sequence[Word], asked: set[str], stops: frozenset[str]) -> list[_Chunk]:
    echoed = {word for word in words if word.stem in asked}
    # One shared character means little in Chinese or Japanese; a shared pair is an echo.
    for left, right in pairwise(words):
        if left.is_unspaced and left.stem + right.stem in asked:
            echoed |= {left, right}
    chunks, groups = [], _written_as_one(answer, words)
    for number, group in enumerate(groups):
        text = answer[group[0].start : group[-1].end].replace("’", "'")
        bare = regex.sub(r"'(?:s|m|d|ll|re|ve)$", "", text.casefold())
        following = answer[group[-1].end : group[-1].end + 2]
        capital = text[0].isupper() and not regex.match(r"I\b", text)
        opens_name = bare in ALSO_NAMES and bool(regex.match(r" [\d\p{Lu}--I]|\.?$", following, regex.V1))
        is_acronym = len(text) > 1 and text.isupper()
        is_name = group[0].is_number or (capital and (number > 0 or is_acronym or opens_name))
        meaningful = [word for word in group if word.text.casefold() not in stops] or group
        role: _Role = "echo" if all(word in echoed for word in meaningful) else "new"
        if not is_name and any(bare in listed for listed in (stops, FRAMING, YES_OR_NO, LINKS)):
            role = "function"
        # "no nuts" negates, and "No, it is" does not.
        negates = (bare in NEGATIONS or bare.endswith("n't")) and (bare != "no" or following[:1] == " ")
        if negates and not is_name:
            role = "negation"
        chunks.append(_Chunk(tuple(group), role, is_name or (capital and role in ("new", "echo"))))
    return chunks


def _written_as_one(answer: str, words: Sequence[Word]) -> list[list[Word]]:
    groups: list[list[Word]] = []
    for word in words:
        last = groups[-1][-1] if groups else None
        spaced = last is not None and not (word.is_unspaced or last.is_unspaced)
        if last and spaced and _GLUE.fullmatch(answer[last.end : word.start]):
            groups[-1].append(word)
        else:
            groups.append([word])
    return groups


def _runs(answer: str, chunks: list[_Chunk]) -> list[list[_Chunk]]:
    """Stretches of new words, with the rest of any name that one belongs to."""
    runs: list[list[_Chunk]] = []
    for chunk in chunks:
        if chunk.role == "function":
            continue
        if runs and _continues(answer, runs[-1][-1], chunk):
            runs[-1].append(chunk)
        else:
            runs.append([chunk])
    runs = [run for run in runs if any(chunk.role != "echo" for chunk in run)]
    return [run for run in runs if not all(chunk.is_wording for chunk in run)] or runs


def _continues(answer: str, left: _Chunk, right: _Chunk) -> bool:
    gap = answer[left.end : right.start]
    both_names, both_new = left.is_name and right.is_name, left.role == right.role == "new"
    if left.role == "negation":
        return regex.fullmatch(r"[\p{L} ]{0,12}", gap) is not None  # "not in Paris"
    if regex.fullmatch(r"[\p{Zs}·・]*| ?°", gap):
        # A name is judged apart from the plain words around it, but a number keeps its unit.
        is_amount = left.words[-1].is_number and not _YEAR.fullmatch(left.words[-1].text)
        has_unit = is_amount and (right.role == "new" or len(right.words[0].form) < 3)
        unspaced = left.words[-1].is_unspaced or right.words[0].is_unspaced
        return both_names or has_unit or (both_new and (unspaced or not (left.is_name or right.is_name)))
    if both_names and regex.fullmatch(r"\.\p{Zs}|\p{Zs}&\p{Zs}", gap):
        return True  # "J. K. Rowling", "Marks & Spencer"
    if gap == ", " and left.words[-1].form.isdigit() and len(left.words[-1].form) <= 2:
        return _YEAR.fullmatch(right.words[0].text) is not None  # "July 4, 1776"
    return gap.strip() in LINKS and (both_names or (both_new and not (left.is_name or right.is_name)))


def _phrase(answer: str, run: list[_Chunk], claim: tuple[int, int], stops: frozenset[str]) -> Phrase:
    start, end = run[0].start, run[-1].end
    if run[0].words[0].is_number and (sign := _SIGN.search(answer[max(claim[0], start - 3) : start])):
        start -= len(sign[0])
    if unit := _UNIT.match(answer, end, claim[1]):
        end = unit.end()
    words = [word for chunk in run for word in chunk.words]
    meaningful = [word for word in words if word.text not in stops or word.form in NEGATIONS]
    return Phrase(start, end, tuple(meaningful or words), claim)


def is_name_or_number(text: str) -> bool:
    """Scripts without capitals count throughout. A capital that only opens "Typically, ..." does not."""
    words = find_words(text)
    if any(word.is_number or word.form.isdigit() for word in words):
        return True
    return not text.islower() and not all(word.form in WORDING for word in words)
