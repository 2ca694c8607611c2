"""Find the phrases that carry an answer's information: what it adds to the question."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import regex

from headtrace.text.sentences import split_sentences
from headtrace.text.words import Word, find_words, guess_language, stop_words

# Words that frame an answer without adding to it.
_FRAMING = """
    according answer answers based document documents text passage context information provided provide
    provides given mentioned mentions mention stated states says said called known named located situated
    written made built held found took take takes place approximately around roughly however therefore
    include includes including may might must shall sorry sure thanks thank please hello help question
    came come comes went goes get gets got gave give gives make makes wrote spoke speaks became becomes
    began lies serves use uses refers every since like whenever something anything else although though
    laut dokument antwort
"""
_FRAMING_WORDS = frozenset(_FRAMING.split())
_POLAR = frozenset({"yes", "no", "ja", "nein", "oui", "non", "si", "true", "false", "是", "否"})
_LINKS = frozenset({"of", "of the", "de", "de la", "del", "da", "di", "du", "van", "von", "van der"})
_GLUE = regex.compile(
    r"[-‐–'’./:&_@·・]|://|[^\w\s，。、；：！？（）“”《》,;()\[\]—]{1,2}"
)  # inside one word
_SIGN = regex.compile(r"(?:(?<=^|\s)[-−+])?\p{Sc}?$")
_YEAR = regex.compile(r"(?:1\d|20)\d\d")
_UNIT = regex.compile(r"%|°|\+\+|(?<=\p{Lu})#")

_Role = Literal["new", "echo", "function"]


@dataclass(frozen=True)
class Phrase:
    start: int
    end: int
    words: tuple[Word, ...]  # those that carry its meaning
    claim: tuple[int, int]  # the sentence of the answer that it stands in

    @property
    def is_yes_or_no(self) -> bool:
        return len(self.words) == 1 and self.words[0].form in _POLAR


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


def find_phrases(question: str, answer: str) -> tuple[Phrase, ...]:
    """Ordered phrases of whole words that never overlap. An answer with any word has at least one."""
    stops = stop_words(guess_language(f"{question} {answer}"))
    claims = [(claim, find_words(answer, *claim)) for claim in split_sentences(answer)]
    # An answer that only repeats the question's words is judged on its yes or no, or else on those words.
    for asked in (_asked(question), set()):
        phrases = [
            _phrase(answer, run, claim, stops)
            for claim, words in claims
            for run in _runs(answer, _chunks(answer, words, asked, stops))
        ]
        if phrases:
            return tuple(phrases)
        if claims and (opening := claims[0][1][:1]) and opening[0].form in _POLAR:
            return (Phrase(opening[0].start, opening[0].end, opening, claims[0][0]),)
    return tuple(Phrase(words[0].start, words[-1].end, words, claim) for claim, words in claims if words)


def _asked(question: str) -> set[str]:
    """Stems that an answer merely echoes. In "A or B?" the choices are not among them."""
    words = find_words(question)
    choices = {i + step for i, word in enumerate(words) if word.form in ("or", "oder") for step in (-1, 1)}
    stems = {word.stem for i, word in enumerate(words) if i not in choices and not word.is_unspaced}
    return stems | {left.stem + right.stem for left, right in pairwise(words) if left.is_unspaced}


def _chunks(answer: str, words: Sequence[Word], asked: set[str], stops: frozenset[str]) -> list[_Chunk]:
    echoed = {word for word in words if word.stem in asked}
    # One shared character means little in Chinese or Japanese; a shared pair is an echo.
    echoed |= {
        w
        for pair in pairwise(words)
        if pair[0].is_unspaced and pair[0].stem + pair[1].stem in asked
        for w in pair
    }
    groups: list[list[Word]] = []
    for word in words:
        last = groups[-1][-1] if groups else None
        if (
            last
            and not (word.is_unspaced or last.is_unspaced)
            and _GLUE.fullmatch(answer[last.end : word.start])
        ):
            groups[-1].append(word)
        else:
            groups.append([word])

    chunks, plain = [], stops | _FRAMING_WORDS | _POLAR | _LINKS
    for number, group in enumerate(groups):
        text = answer[group[0].start : group[-1].end].replace("’", "'")
        capital = text[0].isupper() and not regex.match(r"I\b", text)
        is_name = text[0].isdigit() or (capital and (number > 0 or (len(text) > 1 and text.isupper())))
        stem = regex.sub(r"'(?:s|m|d|ll|re|ve)$", "", text.casefold())
        meaningful = [word for word in group if word.text.casefold() not in stops] or group
        role: _Role = "echo" if all(word in echoed for word in meaningful) else "new"
        if stem in plain and not is_name:
            role = "function"
        chunks.append(_Chunk(tuple(group), role, is_name or (capital and role != "function")))
    return chunks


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
    runs = [run for run in runs if any(chunk.role == "new" for chunk in run)]
    # A lone verb or adverb beside other phrases is wording, as in "was completed in 1987".
    return [run for run in runs if len(run) > 1 or not _is_wording(run[0])] or runs


def _continues(answer: str, left: _Chunk, right: _Chunk) -> bool:
    gap = answer[left.end : right.start]
    both_names, both_new = left.is_name and right.is_name, left.role == right.role == "new"
    if regex.fullmatch(r"[\p{Zs}·・]*", gap):
        # A name is judged apart from the plain words around it, but a number keeps its unit.
        is_amount = left.words[-1].form[0].isdigit() and not _YEAR.fullmatch(left.words[-1].text)
        has_unit = is_amount and (right.role == "new" or len(right.words[0].form) < 3)
        unspaced = left.words[-1].is_unspaced or right.words[0].is_unspaced
        return both_names or has_unit or (both_new and (unspaced or not (left.is_name or right.is_name)))
    if both_names and regex.fullmatch(r"\.\p{Zs}|\p{Zs}&\p{Zs}", gap):
        return True  # "J. K. Rowling", "Marks & Spencer"
    if gap == ", " and left.words[-1].form.isdigit() and len(left.words[-1].form) <= 2:
        return _YEAR.fullmatch(right.words[0].text) is not None  # "July 4, 1776"
    return gap.strip() in _LINKS and (both_names or (both_new and not (left.is_name or right.is_name)))


def _is_wording(chunk: _Chunk) -> bool:
    word = chunk.words[0]
    if word.is_unspaced:
        return True
    return (
        not chunk.is_name
        and len(chunk.words) == 1
        and regex.search(r"...(?<!e)ed$|....ly$", word.form) is not None
    )


def _phrase(answer: str, run: list[_Chunk], claim: tuple[int, int], stops: frozenset[str]) -> Phrase:
    start, end = run[0].start, run[-1].end
    if answer[start].isdigit() and (sign := _SIGN.search(answer[max(claim[0], start - 3) : start])):
        start -= len(sign[0])
    if unit := _UNIT.match(answer, end, claim[1]):
        end = unit.end()
    words = [word for chunk in run for word in chunk.words]
    meaningful = [word for word in words if word.text not in stops and word.text != "s"]
    return Phrase(start, end, tuple(meaningful or words), claim)
