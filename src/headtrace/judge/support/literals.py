"""Find the flags, identifiers, versions, links and quotations of a claim that its sources do not have."""

from collections.abc import Iterator

import regex

from headtrace.text.claims import Statement
from headtrace.text.documents import Offsets
from headtrace.text.sample import Sample
from headtrace.text.words import find_words

_LITERAL = regex.compile(
    r"(?P<link>https?://[^\s<>()\[\]`'\"*|]*[\w/])"
    r"|(?<![\w-])(?P<flag>--\p{L}[\w-]*\w)"
    r"|(?<![\w.])v?(?P<version>\d+\.\d+\.\d+(?:-\p{L}+\d+)?)(?!\.?\w)"
    r"|`(?P<identifier>[\p{L}_][\w-]{2,}+)(?:\(\))?`"  # one with a dot is often the user's own file
)
_QUOTATION = regex.compile(r'(?<![\w"])["“](?P<quotation>[^"“”\n]{12,}+)(?<!\?)["”](?!\w)')
# Without such a word, the marks may hold a translation, a label or something to type.
_ATTRIBUTION = regex.compile(
    r"(?i)\b(?:sa(?:id|ys|ying)|stat(?:es|ed|ing)|wr(?:ote|ites)|told|words|quot\w+|reads)\b"
)
_LEFT_OUT = regex.compile(r"\.\.\.|…|\[[^\]]*\]")
_QUOTED_WORDS = 4  # fewer may be a title, or a turn of phrase


def missing_literals(statement: Statement, sample: Sample) -> Iterator[tuple[str, Offsets]]:
    """The kind of each, with its place in the answer."""
    about = (text for own in sample.documents for text in (own.text, own.title, own.url, str(own.id or "")))
    sources = [sample.question, *filter(None, about)]
    place = sample.answer, statement.start, statement.end
    for found in sorted(
        (*_LITERAL.finditer(*place), *_QUOTATION.finditer(*place)), key=lambda own: own.start()
    ):
        kind = str(found.lastgroup)
        if statement.kind == "code" and kind != "flag":  # an example has the user's own names and addresses
            continue
        if kind == "quotation":
            is_backed = not _ATTRIBUTION.search(statement.text) or any(
                _has_quotation(own, found[kind]) for own in sources
            )
        else:
            examples = [
                own.text for own in sample.statements if own.kind == "code" and own.end <= statement.start
            ]
            is_backed = any(
                _has_name(own, found[kind]) for own in (*sources, *examples * (kind == "identifier"))
            )
        if not is_backed:
            yield kind, found.span(kind)


def _has_name(source: str, name: str) -> bool:
    """Manuals break a name at a line's end, and write two flags as --[no-]name."""
    if name.startswith("--"):
        lead = "[-‐−]{2}" + _spelled("no-") * name.startswith("--no-")
        lead, name = rf"(?:{lead}|--\[no-?\]-?)", name[2:].removeprefix("no-")
    else:  # in JSON, a name may follow \n, and a version may follow v anywhere
        lead = r"(?:(?<![\p{L}\d])|(?<=\\[nrt])|(?<=\bv)(?=\d))"
        name = regex.sub(r"^https?://(?:www\.)?|/$", "", name)
    return regex.search(rf"{lead}{_spelled(name)}(?![-_]?[\p{{L}}\d])", source, regex.IGNORECASE) is not None


def _spelled(name: str) -> str:
    return r"(?:[-‐]?\n\s*)?".join("[-‐−]" if letter == "-" else regex.escape(letter) for letter in name)


def _has_quotation(source: str, quotation: str) -> bool:
    parts = ["".join(word.form for word in find_words(part)) for part in _LEFT_OUT.split(quotation)]
    if len(find_words(quotation)) < _QUOTED_WORDS:
        return True
    letters = "".join(word.form for word in find_words(source.replace("\\n", " ")))
    return all(part in letters for part in parts)
