"""Results built by hand, so that the views are tested with no model."""

from collections.abc import Sequence

from hypothesis import strategies as st

from headtrace.results import Citation, Claim, DocumentUse, Fault, Marker, Repair, Result, Span, Words
from headtrace.results.types import with_documents
from headtrace.text.documents import Document

SOUP = Document("Simmer the lentils for an hour.", id="soup.txt")
BRIDGE = Document(
    "The Velmor bridge opened in 1987. It is made of steel. Its deck is 412 metres long.",
    id="bridge.txt",
    url="https://example.org/bridge",
)
OPENED, STEEL, DECK = (
    "The Velmor bridge opened in 1987.",
    "It is made of steel.",
    "Its deck is 412 metres long.",
)


def cite(documents: Sequence[Document], index: int, quote: str, words: str | None = None) -> Citation:
    start = documents[index].text.index(quote)
    first = start + quote.index(words or "")
    return Citation(
        document=index,
        id=documents[index].id,
        start=start,
        end=start + len(quote),
        quote=quote,
        score=0.9,
        words=Words(start=first, end=first + len(words)) if words else None,
    )


def build(answer, phrases=(), documents=(), question="When did the Velmor bridge open?", model="tiny-model"):
    """Each phrase is (text, verdict, citations, conflicts), in the answer's order."""
    spans, end = [], 0
    for text, source, citations, conflicts in phrases:
        start = answer.index(text, end)
        end = start + len(text)
        p_context = {"context": 0.98, "both": 0.91, "memory": 0.04, "unsure": 0.52}[source]
        spans.append(
            Span(
                start=start,
                end=end,
                text=text,
                source=source,
                p_context=p_context,
                citations=citations,
                conflicts=conflicts,
            )
        )
    used = {citation.document for span in spans for citation in span.citations}
    uses = [
        DocumentUse(
            index=index, id=document.id, relevance=0.96 if index in used else 0.03, used=index in used
        )
        for index, document in enumerate(documents)
    ]
    result = Result(model=model, question=question, answer=answer, spans=spans, documents=uses)
    return with_documents(result, documents)


def one_span(answer="It opened in 1987."):
    documents = [SOUP, BRIDGE]
    return build(answer, [("1987", "context", [cite(documents, 1, OPENED, "1987")], [])], documents)


def every_verdict():
    # The emoji are two units each in JavaScript, and the filler puts the sources out of sight.
    filler = Document(
        "🌉🌉 " + "The ferry ran twice a day until the river froze.\r\n" * 60 + "Cars pay a toll."
    )
    documents = [SOUP, filler, BRIDGE]
    return build(
        "The Velmor bridge opened in 1987. It is a steel bridge, 500 metres long, and charges a toll.",
        [
            ("Velmor bridge", "context", [cite(documents, 2, OPENED, "Velmor bridge")], []),
            ("1987", "context", [cite(documents, 2, OPENED, "1987")], []),
            ("steel", "both", [cite(documents, 2, STEEL, "steel")], []),
            ("500 metres", "memory", [], [cite(documents, 2, DECK, "412 metres")]),
            ("toll", "unsure", [cite(documents, 1, "Cars pay a toll.", "toll")], []),
        ],
        documents,
        question="What is known about the Velmor bridge?",
    )


def many_spans():
    phrases = [
        (f"fact {n}", "context", [cite([BRIDGE], 0, (OPENED, STEEL)[n // 5 % 2])], []) for n in range(25)
    ]
    return build(", then ".join(phrase[0] for phrase in phrases) + ".", phrases, [BRIDGE])


def everywhere(text):
    """A result with `text` in every field that a user supplies."""
    documents = [Document(text, id=text, title=text + "!", url=text)]
    citation = cite(documents, 0, text, text)
    phrases = [(text, "context", [citation], []), (text, "memory", [], [citation])]
    return build(f"{text} {text}", phrases, documents, question=text, model=text)


def judged(result, claims, risk=0.97, checker="tiny-checker"):
    """Each claim is (text, support, p_supported, citations or conflicts, words at fault), in order."""
    built, end = [], 0
    for text, support, p_supported, evidence, fault in claims:
        start = result.answer.index(text, end)
        end, first = start + len(text), start + text.index(fault)
        built.append(
            Claim(
                start=start,
                end=end,
                text=text,
                spans=[span for span in result.spans if start <= span.start < end],
                support=support,
                p_supported=p_supported,
                citations=evidence if support == "supported" else [],
                conflicts=evidence if support == "contradicted" else [],
                evidence=evidence if support in ("contradicted", "unsupported") else [],
                faults=[Fault(start=first, end=first + len(fault))] if fault else [],
            )
        )
    return result.model_copy(update={"judged_claims": built, "risk": risk, "checker": checker})


def reworded():
    documents = [SOUP, BRIDGE]
    opened, deck = cite(documents, 1, OPENED), cite(documents, 1, DECK)
    claims = [
        ("Traffic first crossed it in 1987.", "supported", 0.96, [opened], ""),
        ("It is a steel structure.", "supported", 0.91, [cite(documents, 1, STEEL)], ""),
        ("The deck spans 500 metres.", "contradicted", 0.03, [deck], "500 metres"),
    ]
    phrases = [
        ("1987", "context", [cite(documents, 1, OPENED, "1987")], []),
        ("500 metres", "memory", [], [deck]),
    ]
    answer = " ".join(claim[0] for claim in claims)
    return judged(build(answer, phrases, documents, "What is known about the Velmor bridge?"), claims)


def every_support():
    """A list with a lead-in and doubts, where a claim cites one JSON field of what its span cites."""
    stock = Document('{"lanes": 4, "toll": 3}', id="tool")
    documents = [SOUP, BRIDGE, stock]
    claims = [
        ("Here is what I found:", "no_claim", 1.0, [], ""),
        ("It has four lanes.", "supported", 0.78, [cite(documents, 2, '"lanes": 4')], ""),
        ("It is made of oak.", "contradicted", 0.02, [cite(documents, 1, STEEL, "steel")], "oak"),
        ("Ada Korvel designed it.", "unsupported", 0.08, [], "Ada Korvel"),
        ("Its deck is very wide.", "unsupported", 0.61, [], "very wide"),
    ]
    phrases = [
        ("four lanes", "context", [cite(documents, 2, stock.text, "4")], []),
        ("Ada Korvel", "memory", [], []),
        ("deck", "context", [cite(documents, 1, DECK, "deck")], []),
    ]
    answer = claims[0][0] + "".join(f"\n{number}. {claim[0]}" for number, claim in enumerate(claims[1:], 1))
    return judged(build(answer, phrases, documents, "Describe the bridge."), claims, 0.99, None)


TABLE = """## The bridge

It opened in **1987** [2]. It is made of *steel* [1].

| Part | Size |
|---|--:|
| Deck | **500** metres |
| Towers | 90 metres |"""


def diagnosed():
    """Markdown with a wrong marker, a contradicted row, an unsupported one, and a missed sentence."""
    documents = [SOUP, BRIDGE]
    opened, steel, deck = (cite(documents, 1, quote) for quote in (OPENED, STEEL, DECK))
    claims = [
        ("The bridge", "no_claim", 1.0, [], ""),
        ("It opened in **1987** [2].", "supported", 0.97, [opened], ""),
        ("It is made of *steel* [1].", "supported", 0.93, [steel], ""),
        ("| Part | Size |", "no_claim", 1.0, [], ""),
        ("| Deck | **500** metres |", "contradicted", 0.03, [deck], "500** metres"),
        ("| Towers | 90 metres |", "unsupported", 0.2, [steel], "90 metres"),
    ]
    phrases = [("1987", "context", [opened], []), ("Deck | **500", "memory", [], [deck])]
    result = judged(build(TABLE, phrases, documents, "How long is the bridge?"), claims)
    for claim, document in zip(result.claims()[1:3], (1, 0), strict=True):
        claim.markers = [
            Marker(start=claim.end - 4, end=claim.end - 1, document=document, is_right=document == 1)
        ]
    result.claims()[-1].reviewed_by = "big-model"
    return result.model_copy(update={"diagnosis": "generation", "p_answerable": 0.93, "missed": [deck]})


def repaired():
    """The table with one row corrected, and the other removed."""
    draft, documents = diagnosed(), [SOUP, BRIDGE]
    changes = (
        ("corrected", "| Deck | **500** metres |", "| Deck | 412 metres |"),
        ("removed", "\n| Towers | 90 metres |", ""),
    )
    answer, repairs = TABLE, []
    for kind, before, after in changes:
        start, answer = TABLE.index(before), answer.replace(before, after)
        repairs.append(Repair(kind=kind, start=start, end=start + len(before), before=before, after=after))
    kept = [(own.text, own.support, own.p_supported, own.citations, "") for own in draft.claims()[:4]]
    claims = [*kept, (changes[0][2], "supported", 0.95, [cite(documents, 1, DECK)], "")]
    result = judged(build(answer, [], documents, draft.question), claims, 0.07)
    return result.model_copy(update={"draft": draft, "repairs": repairs})


def long():
    """Forty paragraphs, each with one claim and one phrase."""
    texts, opened = [f"Fact {number} is that it opened." for number in range(40)], [cite([BRIDGE], 0, OPENED)]
    result = build("\n\n".join(texts), [(text[:-11], "context", opened, []) for text in texts], [BRIDGE])
    return judged(result, [(text, "supported", 0.9, opened, "") for text in texts], 0.1)


def half_checked():
    claims = [("It opened in 1987.", "supported", 0.97, [cite([BRIDGE], 0, OPENED)], "")]
    result = judged(build("It opened in 1987. It is blue.", [], [BRIDGE]), claims, None)
    return result.model_copy(update={"error": "Judging timed out."})


def withheld(draft):
    reason = "The documents contradict the answer."
    return draft.model_copy(
        update={
            "answer": reason,
            "spans": [],
            "judged_claims": [],
            "risk": 0,
            "abstained": True,
            "draft": draft,
        }
    )


def judged_everywhere(text):
    result = everywhere(text)
    evidence = result.spans[0].citations
    claims = [(text, "supported", 0.9, evidence, ""), (text, "contradicted", 0.1, evidence, text)]
    return judged(result, claims, checker=text)


def from_json(result):
    return Result.model_validate_json(result.model_dump_json())


_AWKWARD = [
    "\r\n",
    "\r",
    "\n",
    "\t",
    " ",
    "\x1b[31m",
    "\0",
    "\u202e",
    "🌉",
    "橋",
    "e\u0301",
    "\xa0",
    "<b>",
    "&lt;",
]
texts = (
    st.lists(st.sampled_from(_AWKWARD) | st.text(max_size=5), min_size=1, max_size=12)
    .map("".join)
    .filter(bool)
)


@st.composite
def results(draw):
    """Awkward text, cut anywhere, with citations that overlap."""
    document, answer = draw(texts), draw(texts)
    edges = sorted(draw(st.sets(st.integers(0, len(answer)), max_size=8)))
    spans = []
    for start, end in zip(edges[::2], edges[1::2], strict=False):
        left, first, last, right = sorted(draw(st.integers(0, len(document))) for _ in range(4))
        words = Words(start=first, end=last)
        citation = Citation(
            document=0, id=None, start=left, end=right, quote=document[left:right], score=1, words=words
        )
        source = draw(st.sampled_from(["context", "both", "memory", "unsure"]))
        citations, conflicts = ([], [citation]) if source == "memory" else ([citation], [])
        spans.append(
            Span(
                start=start,
                end=end,
                text=answer[start:end],
                source=source,
                p_context=0.5,
                citations=citations,
                conflicts=conflicts,
            )
        )
    return build(answer, documents=[Document(document)]).model_copy(update={"spans": spans})
