"""A result as HTML: a fragment, and the two shells that add its style and script.

To show fragments in a page of your own, include `asset("result.css")` and `asset("result.js")` once, and
dispatch the event `headtrace:added` on `document` after inserting one. Fragments hold no element ids, so
any number can share a page. One that has the `data-chosen` of an earlier fragment starts on the same choice.
"""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined, Template
from markupsafe import Markup

from headtrace.results import support
from headtrace.results.escaping import is_web_address, printable
from headtrace.results.outline import MEANINGS, Outline, Phrase, Statement, nearest_of
from headtrace.results.pieces import cut, cut_quote
from headtrace.results.rendering import Rendering
from headtrace.results.types import DocumentUse, Result, shown_documents


def fragment(result: Result, beneath: Sequence[Markup] = ()) -> Markup:
    """Return the result's own markup, which reads in full with neither style nor script.

    `beneath` has further markup for the card of each span.
    """
    outline = Outline(result)
    values = {"documents": _documents(outline), "beneath": beneath, "meanings": MEANINGS}
    claims = _claims(outline, Rendering(outline.explained))
    return _render("result.html", result=result, outline=outline, claims=claims, **values)


def brief(outline: Outline, rendering: Rendering) -> Markup:
    """Return a fragment with the claims and their quotes, but without the phrases and the documents."""
    return Markup('<div class="headtrace"><div class="ht-columns ht-brief"><div>{}</div></div></div>').format(
        _claims(outline, rendering)
    )


def _claims(outline: Outline, rendering: Rendering) -> Markup:
    return _render("claims.html", result=outline.result, outline=outline, rendering=rendering)


def page(result: Result, beneath: Sequence[Markup] = (), style: str = "") -> str:
    """Return a whole page, whose policy allows nothing but its own style and script."""
    return shell(result.question.strip() or "A checked answer", fragment(result, beneath), style)


def shell(title: str, body: Markup, style: str = "", script: str = "", may_fetch: bool = False) -> str:
    """A page around fragments, with more style and script.

    With `may_fetch`, it may call its own server, and load scripts from there.
    """
    style, script = asset("page.css") + asset("result.css") + style, asset("result.js") + script
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src '{_digest(style)}'; "
        f"script-src '{_digest(script)}'" + " 'self'; connect-src 'self'; img-src data:" * may_fetch
    )
    parts = {"policy": policy, "style": style, "script": script, "fragment": body}
    return str(_render("page.html", title=title, **{name: Markup(part) for name, part in parts.items()}))


def filled(template: str, **values: object) -> Markup:
    """Another package's template, with users' text escaped as it is here."""
    return Markup(_compiled(template).render(values))


@cache
def _compiled(template: str) -> Template:
    return _TEMPLATES.from_string(template)


def notebook(result: Result) -> str:
    """Return a cell's output. It takes the notebook's text and background colours."""
    return f"<style>{asset('result.css')}</style>{fragment(result)}<script>{asset('result.js')}</script>"


@cache
def asset(name: str) -> str:
    """The text of a template, style sheet or script in `assets/`."""
    return (files("headtrace.results") / "assets" / name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class _Piece:
    """A stretch of a document over which the highlighting never changes."""

    start: int
    text: str
    sentences: list[str]  # labels of the sentences that it lies in
    opens: list[str]  # those of them that begin here
    words: list[int]  # cards whose exact words it lies in: those of phrases, and then those of claims

    def caption(self, prefix: str) -> str:
        labelled = [label for label in self.opens if ":" not in label]
        captions = [
            f"[{prefix}{label}]" if label.isdigit() else f"({label}) disagrees:" for label in labelled
        ]
        return " ".join(captions or dict.fromkeys(f"{label.partition(':')[0]}:" for label in self.opens))

    @property
    def disputes(self) -> bool:
        return any(label.isalpha() for label in self.sentences)


@dataclass(frozen=True)
class _Document:
    use: DocumentUse
    url: str | None = None
    pieces: list[_Piece] | None = None  # None when the result was read from JSON

    @property
    def link(self) -> bool:
        return is_web_address(self.url or "")

    @property
    def marked(self) -> bool:
        return any(piece.sentences for piece in self.pieces or [])


def _documents(outline: Outline) -> list[_Document]:
    # A range's tag is a sentence's label (str), or the index of the card whose exact words it holds (int).
    ranges: dict[int, list[tuple[int, int, str | int]]] = defaultdict(list)
    cards: list[Phrase | Statement] = [*outline.phrases, *outline.cards]
    for index, card in enumerate(cards):
        for label, citation in (card.sources | card.conflicts).items():
            ranges[citation.document].append((citation.start, citation.end, label))
            if citation.words:
                ranges[citation.document].append((citation.words.start, citation.words.end, index))
    for others in (outline.missed, *(statement.nearest for statement in outline.statements)):
        for label, citation in others.items():
            ranges[citation.document].append((citation.start, citation.end, label))
    texts = dict(enumerate(shown_documents(outline.result)))
    return [
        _Document(use, document.url, _pieces(document.text, ranges[use.index]))
        if (document := texts.get(use.index))
        else _Document(use)
        for use in outline.result.documents
    ]


def _pieces(text: str, ranges: list[tuple[int, int, str | int]]) -> list[_Piece]:
    pieces: list[_Piece] = []
    for part, tags in cut(text, ranges):
        sentences = [tag for tag in tags if isinstance(tag, str)]
        opens = [label for label in sentences if not pieces or label not in pieces[-1].sentences]
        start = pieces[-1].start + len(pieces[-1].text) if pieces else 0
        pieces.append(_Piece(start, part, sentences, opens, [tag for tag in tags if isinstance(tag, int)]))
    return pieces


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _visible(value: object) -> object:
    # Browsers drop NUL and obey bidi overrides, so escaping markup alone would not show the true text.
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = Environment(
    loader=FunctionLoader(asset),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters["cut_quote"] = cut_quote
_TEMPLATES.globals |= {"support": support, "Rendering": Rendering, "nearest_of": nearest_of}


def _render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))
