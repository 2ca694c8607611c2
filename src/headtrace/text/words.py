"""Words with offsets, in any script, and the forms by which they are compared."""

import tomllib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import regex
from Stemmer import Stemmer

# Scripts written without spaces: each character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_SIGN = r"(?:(?<=^|[\s(])(?:[-−]\.?|\.)(?=\d))?"  # -5 and .5 are not 5
_SPACED_WORD = rf"{_SIGN}{_LETTER}(?:{_LETTER}|\p{{M}}|(?<=\d)[.,](?=\d))*"
_WORD = regex.compile(rf"[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*|{_SPACED_WORD}", regex.V1)
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_LETTERS = regex.compile(r"\p{L}+")
_IS_CYRILLIC = regex.compile(r"\p{Cyrillic}")
_ACCENT, _BARE_POINT, _DIGIT = map(regex.compile, (r"[\u0300-\u036f]", r"^(-?)\.", r"\d"))
_IN_NUMBER = regex.compile(r"(?<=[1-9]\d*),(?=\d{3})|(?<=\d)(?:st|nd|rd|th)$")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())}
_STOP_LISTS = tomllib.loads(Path(__file__).with_name("stop_words.toml").read_text(encoding="utf-8"))
# The published Chinese list has many characters that are also parts of ordinary words.
_UNSPACED_STOPS = "的了是在和与及或也就而被把这那其之于为从由他她它吗呢谁哪什么はがのをにでとすしたまかへも"
_ENGLISH_WORDS = "the and of is are with that this it you for what which who how does from"
_ONLY_ENGLISH = frozenset(_ENGLISH_WORDS.split())
_SURE_LANGUAGE = 0.9


class Word(NamedTuple):
    """One word, with its offsets in the text that it was found in."""

    start: int
    end: int
    text: str
    form: str  # without case, accents or thousands separators
    stem: str  # also without its ending, so that "opened" matches "open"

    @property
    def is_number(self) -> bool:
        return self.text.lstrip("-−.")[0].isdigit()

    @property
    def is_unspaced(self) -> bool:
        return is_unspaced(self.text)


def is_unspaced(word: str) -> bool:
    """Whether it is in a script that is written without spaces."""
    return not word.isascii() and _IS_UNSPACED.match(word) is not None


def find_words(text: str, start: int = 0, end: int | None = None) -> tuple[Word, ...]:
    """The words of `text[start:end]`. Offsets count from the start of `text`."""
    matches = _WORD.finditer(text, start, len(text) if end is None else end)
    return tuple([Word._make(match.span() + _forms(match[0])) for match in matches])


def stems_of(text: str) -> list[str]:
    """The stems of a text's words, in order."""
    return [_forms(word)[-1] for word in _WORD.findall(text)]


def content_stems(text: str, language: str) -> list[str]:
    """The same without the language's function words."""
    skipped = stop_words(language)
    return [stem for _, form, stem in map(_forms, _WORD.findall(text)) if form not in skipped]


@lru_cache(maxsize=2**16)
def _forms(word: str) -> tuple[str, str, str]:
    """A `Word`'s text, form and stem."""
    form = _ACCENT.sub("", unicodedata.normalize("NFKD", word.casefold()))
    form = _BARE_POINT.sub(r"\g<1>0.", form.replace("−", "-"))
    form = _IN_NUMBER.sub("", _NUMBERS.get(form, form))
    if _DIGIT.search(form):  # numbers and codes match whole or not at all
        return word, form, form
    # By script, not by language: a short answer's cannot be told, and a word must stem alike everywhere.
    return word, form, Stemmer("russian" if _IS_CYRILLIC.match(form) else "english", 0).stemWord(form)


@cache
def stop_words(language: str) -> frozenset[str]:
    """A language's function words, casefolded, together with those of Chinese and Japanese."""
    listed = set(_STOP_LISTS[language].casefold().split())
    if language == "en":
        listed = (listed - {"won", "m", "t"}) | {"also", "could", "would", "many", "much", "within", "upon"}
    if language == "de":
        listed |= {"wurde", "wurden", "worden", "wer", "wann", "warum", "wen", "wem", "viele"}
    return frozenset(listed | set(_UNSPACED_STOPS))


def guess_language(text: str) -> str:
    """The language whose function words are commonest in `text`; English where that is unclear."""
    words = Counter(map(str.casefold, _LETTERS.findall(text[:2000])))
    hits = {
        language: sum(map(words.__getitem__, stop_words(language).intersection(words)))
        for language in _STOP_LISTS
    }
    return max(hits, key=lambda language: hits[language] + (language == "en") / 2)


def is_english(text: str) -> bool:
    """Code, names and a few words have no clear language, and count as English."""
    words = _LETTERS.findall(text := text[:2000])
    if sum(map(is_unspaced, words)) > 0.1 * len(words):
        return False
    if len(words) < 3 or sum(word.casefold() in _ONLY_ENGLISH for word in words) > 0.08 * len(words):
        return True
    language, chance = _identifier().classify(" ".join(words))
    return language == "en" or chance < _SURE_LANGUAGE


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def contains_words(text: str, wanted: str) -> bool:
    """Whether `text` has the words of `wanted` in a row, whatever their case, accents or punctuation."""
    have, want = (" ".join(word.form for word in find_words(part)) for part in (text, wanted))
    return bool(want) and f" {want} " in f" {have} "


def mentions(text: str, answers: Sequence[str]) -> bool:
    """Whether `text` has the words of any of the answers."""
    return any(contains_words(text, answer) for answer in answers)


def occurrences(text: str, quote: str) -> list[tuple[int, int]]:
    """Where `text` has the quote as whole words, in any case and spacing: "12" is not in "1912"."""
    if not quote.strip():
        return []
    inside = {at for word in find_words(text) for at in range(word.start + 1, word.end)}
    matches = regex.finditer(r"\s+".join(map(regex.escape, quote.split())), text, regex.IGNORECASE)
    return [match.span() for match in matches if not inside & set(match.span())]
