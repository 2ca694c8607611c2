"""A passage, and the plain words in which markup, keys and values are written for an entailment model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import regex

from headtrace.text.broken_words import mend_words

_HAS_MARKUP = regex.compile(r"[*_`\[<]")
_LINK = regex.compile(r"!?\[([^\[\]]*+)\]\((?:[^()\s]|\([^()\s]*+\)){0,2000}+(?: \"[^\"]{0,200}\")?\)")
# Code comes first, so that the stars and underscores inside it stay.
_EMPHASIS = regex.compile(
    r"`{1,2}(?P<words>[^`]++)`{1,2}|(?<![\w*])(?P<mark>\*{1,3})(?P<words>[^\s*][^*]*+)(?<!\s)(?P=mark)(?!\w)|"
    r"(?<!\w)(?P<mark>_{1,2})(?P<words>[^\s_][^_]*+)(?<!\s)(?P=mark)(?!\w)|^\*\*(?=\w)|(?<=[.!?])\*\*$"
)
# After these words, and with a larger number, brackets hold a value. It must be checked like any other.
NO_VALUE_DUE = r"(?<!(?:\b(?:is|are|was|were|range|interval|returns?|gives|becomes|equals|shape)|=) ?)"
_CITED = r"\^?[1-4]?\d(?<!\b0)"
_ANSWER_MARKUP = regex.compile(
    r"(?P<kept>`[^`]{1,500}`)|\[(?P<kept>[^\[\]]{0,200}\p{L}[^\[\]]{0,200})\]\([^()\s]{1,500}\)"
    rf"| ?{NO_VALUE_DUE}\[{_CITED}(?: ?[,;–-] ?{_CITED}){{0,20}}\](?:\([^()\s]{{1,500}}\))?"
    rf"| ?\[\^\w{{1,30}}\]| ?【(?:[\d:]{{1,9}}†[^【】]{{0,80}}|{_CITED}(?: ?[,，、] ?{_CITED}){{0,20}})】"
    r"|(?<![\w*])\*{1,3}(?=[^\s*])|(?<=[^\s*])\*{1,3}(?![\w*])|(?<!\w)_{1,2}(?P<kept>[^_]{1,300})_{1,2}(?![\w(])"
)
_KEY_BREAK = regex.compile(
    r"[_\s]+|(?<=\p{L}{2})[.-](?=\p{L})|(?<=\p{Ll}{2})(?=\p{Lu})|(?<=\p{Lu}{2})(?=\p{Lu}\p{Ll}{2})"
)
_VERB = regex.compile(r"(?i)^(?:is|has) (?=\S)")
_QUALITY = regex.compile(r"^(?:is|in|on) |^(?:\w+[^e\W]ed|\w{3,}[ai]ble|active|open|valid)$")
_CONSTANTS = {"true": "yes", "false": "no", "null": "not known", "~": "not known", "": "empty"}


@dataclass(frozen=True)
class Passage:
    """A piece of a document that can be cited as evidence."""

    start: int  # offsets in the caller's own string
    end: int
    text: str  # how the piece reads on its own
    lead: str = ""  # context that it needs, such as a heading or a caption
    kind: Literal["sentence", "row", "field"] = "sentence"


class Structure(NamedTuple):
    """A range of a document that is not prose, with the passages that stand for it."""

    start: int
    end: int
    passages: list[Passage]


def plain_text(text: str, document: str = "") -> str:
    """Return `text` on one line, without Markdown's emphasis and links, and with broken words mended."""
    text = " ".join(mend_words(text, document).split())
    if _HAS_MARKUP.search(text):
        text = _EMPHASIS.sub(lambda match: (match["words"] or "").replace("`", ""), _LINK.sub(r"\1", text))
    return text


def without_markup(sentence: str) -> str:
    """Return an answer's sentence on one line, without emphasis or citation markers. Code is kept."""
    text = " ".join(sentence.replace("’", "'").split())
    return _ANSWER_MARKUP.sub(lambda match: match["kept"] or "", text).strip()


def key_words(key: str) -> str:
    """Return a camelCase, snake_case or dotted key as words. Acronyms keep their capitals."""
    words = [word for word in _KEY_BREAK.split(key) if word]
    return " ".join(word.lower() if word.istitle() and len(words) > 1 else word for word in words)


def value_words(literal: str) -> str:
    """Return an unquoted value as words: true is "yes", false is "no", and null is "not known"."""
    return _CONSTANTS.get("null" if literal == "None" else literal.lower(), literal)


def fact_words(name: str, value: str) -> str:
    """Return a phrase such as "no outdoor seating" for a yes, a no or an unknown, and otherwise nothing.

    Entailment models take "outdoor seating: no" as proof of outdoor seating, so the negation must come first.
    """
    if (answer := value.lower()) not in {"yes", "no", "not known"}:
        return ""
    thing = _VERB.sub("", name)
    is_quality = _QUALITY.search(name.lower()) is not None
    if answer == "not known":
        return f"it is not known whether {'it' if is_quality else 'there'} is {thing}"
    if is_quality:
        return f"is {thing}" if answer == "yes" else f"is not {thing}"
    return f"has {thing}" if answer == "yes" else f"no {thing}"


def field_words(path: Sequence[str], value: str) -> str:
    """Return a statement that the field at `path`, whose parts are words already, has `value`."""
    names = [part for part in path if part]
    if names and (fact := fact_words(names[-1], value)):
        names, value = names[:-1], fact if names[:-1] else fact[0].upper() + fact[1:]
    name = ", ".join(names)
    statement = f"{name[0].upper()}{name[1:]}: {value}" if name else value
    return statement if statement.endswith((".", "!", "?")) or not value else statement + "."
