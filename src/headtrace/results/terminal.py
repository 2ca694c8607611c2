"""A result in a terminal. Colour only repeats what the words say, and our own characters are ASCII."""

import io
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from headtrace.results.escaping import printable
from headtrace.results.outline import MEANINGS, Outline, Phrase, Statement, disagreement, nearest_of
from headtrace.results.pieces import cut_quote
from headtrace.results.support import is_doubtful, judges, overall_tone, remarks, summary, tone, wording
from headtrace.results.types import Citation, Claim, Result, Source, Span, Support

_COLOURS: dict[Source, str] = {"context": "green", "both": "cyan", "memory": "magenta", "unsure": "yellow"}
_TONES: dict[Support, str] = {
    "supported": "bold green",
    "contradicted": "bold red",
    "unsupported": "bold yellow",
    "no_claim": "bold",
}
_MOST_DOCUMENTS = 20
_CONFLICT = "red"
_EXACT = "bold underline"
_FAULT = "bold underline red"
_WIDEST = 100
# Where a lead longer than this leaves too little room, its body goes below it.
_PLAIN_LEAD, _NARROWEST_BODY = 16, 28

# A lead, and a body that wraps beside it.
_Row = tuple[Text, Text]


class TerminalView:
    """A rich renderable that fits the console it is printed on."""

    def __init__(self, result: Result) -> None:
        self._outline = Outline(result)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = min(options.max_width, _WIDEST)
        layout = _BY_SUPPORT if self._outline.has_support else _BY_ORIGIN
        sections = [list(section(self._outline)) for section in layout]
        for number, rows in enumerate(filter(None, sections)):
            if number:
                yield Text()
            for lead, body in rows:
                yield from _hang(lead, body, console, width)


def plain(result: Result) -> str:
    """Return the view with no escape codes, as wide as the terminal."""
    output = io.StringIO()
    width = shutil.get_terminal_size((_WIDEST, 24)).columns
    console = Console(file=output, width=width, color_system=None, force_jupyter=False, legacy_windows=False)
    console.print(TerminalView(result))
    return output.getvalue().rstrip("\n")


def _summary(outline: Outline) -> Iterator[_Row]:
    yield Text(), Text(printable(summary(outline.result)), _TONES[overall_tone(outline.result)])
    for remark in remarks(outline.result):
        yield Text(), Text(_one_line(remark))


def _claims(outline: Outline) -> Iterator[_Row]:
    result = outline.result
    if result.question.strip():
        yield Text("Question  ", "bold"), Text(printable(result.question))
    if result.reasoning:
        yield Text("Reasoning ", "bold dim"), Text(f"(not checked)\n{printable(result.reasoning)}", "dim")
    if result.abstained or not outline.statements:
        yield Text("Answer    ", "bold"), Text(printable(outline.final.answer).strip() or "(empty answer)")
    if outline.statements and not (result.abstained and outline.explained is result):
        title = "Withheld  " if result.abstained else "Answer    "
        yield Text(title, "bold"), Text("(each claim with its probability of being supported)", "dim")
        verdicts = [_verdict(outline, statement.claim) for statement in outline.statements]
        for statement, verdict in zip(outline.statements, verdicts, strict=True):
            yield from _statement(outline, statement, verdict.ljust(max(map(len, verdicts))))
    yield from _drafts(outline)


def _verdict(outline: Outline, claim: Claim | None) -> str:
    """Capitals make a sure fault stand out where there is no colour."""
    if claim is None:
        return "NOT CHECKED" if outline.explained.error else ""
    return wording(claim).upper() if claim.is_flagged and not is_doubtful(claim) else wording(claim)


def _statement(outline: Outline, statement: Statement, verdict: str) -> Iterator[_Row]:
    claim = statement.claim
    pieces = ((printable(piece), _FAULT if at_fault else "") for piece, at_fault in statement.pieces)
    chance = f"{claim.p_supported:.2f}" if claim and wording(claim) and claim.p_supported is not None else ""
    style = _TONES[tone([claim]) if claim else "unsupported"]
    lead = Text.assemble("  ", (verdict, style), (f" {chance:4}  ", "dim"))
    yield lead, Text.assemble(*pieces, style="" if verdict.strip() else "dim")
    if claim:
        yield from _grounds(outline, claim, len(lead))
    for line in statement.wrong_markers:
        yield _role("marker", "yellow", len(lead)), Text(_one_line(line))


def _grounds(outline: Outline, claim: Claim, width: int) -> Iterator[_Row]:
    roles = ("source", "green", claim.citations), ("conflict", _CONFLICT, claim.conflicts)
    for role, colour, citations in (*roles, ("nearest", "yellow", nearest_of(claim))):
        for citation in citations:
            yield _role(role, colour, width), _evidence(outline, citation)
    if claim.reviewed_by:
        yield _role("reviewer", "dim", width), Text(_one_line(claim.reviewed_by), "dim")


def _role(role: str, style: str, width: int) -> Text:
    return Text(f"{role}:  ".rjust(width), style)


def _changes(outline: Outline) -> Iterator[_Row]:
    if outline.result.repairs:
        yield _heading("Repairs")
    for change in outline.changes():
        repair, lead = change.repair, Text(f"  {change.repair.kind:9}  before:  ", "bold")
        yield lead, Text(printable(repair.before.strip()), _CONFLICT)
        if repair.after:
            yield _role("after", "bold", len(lead)), Text(printable(repair.after), "green")
        for claim in change.claims:
            yield from _grounds(outline, claim, len(lead))


def _missed(outline: Outline) -> Iterator[_Row]:
    if outline.missed:
        yield _heading("Missed", "sentences that seem to answer the question, and were not used")
    for citation in outline.missed.values():
        yield Text("  "), _evidence(outline, citation)


def _evidence(outline: Outline, citation: Citation) -> Text:
    return Text.assemble(_quote([citation]), (f" ({_one_line(outline.where(citation))})", "dim"))


def _origin(outline: Outline) -> Iterator[_Row]:
    spans = outline.result.spans
    if spans:
        yield _heading("Origin", "of each phrase, with its probability of being read from the documents")
    for source, colour in _COLOURS.items():
        if own := [span for span in spans if span.source == source]:
            yield Text(f"  {source:8}", colour), _with_probabilities(own)
    for text, citation in _further_sources(outline):
        yield Text("  "), Text.assemble(f'"{_one_line(text)}" was read from: ', _evidence(outline, citation))


def _further_sources(outline: Outline) -> Iterator[tuple[str, Citation]]:
    """Phrases' sources that say more than the claims did: sentences not yet quoted, and verified ones."""
    quoted: set[tuple[int, int]] = set()
    for claim in outline.result.claims():
        evidence = claim.citations + claim.conflicts
        quoted.update((citation.document, citation.start) for citation in evidence)
        for span in claim.spans:
            for rank, citation in enumerate(span.citations):
                place = citation.document, citation.start
                is_known = place in quoted or any(_overlap(citation, other) for other in evidence)
                is_read = rank == 0 and span.source in ("context", "both")
                if citation.fall is not None or (is_read and not is_known):
                    quoted.add(place)
                    yield span.text, citation


def _overlap(first: Citation, second: Citation) -> bool:
    return first.document == second.document and first.start < second.end and second.start < first.end


def _question_and_answer(outline: Outline) -> Iterator[_Row]:
    if outline.result.question.strip():
        yield Text("Question  ", "bold"), Text(printable(outline.result.question))
    yield Text("Answer    ", "bold"), _marked_answer(outline)
    yield from _drafts(outline)


def _drafts(outline: Outline) -> Iterator[_Row]:
    for label, answer in outline.drafts():
        yield Text(label.ljust(10), "bold dim"), Text(printable(answer), "dim")


def _marked_answer(outline: Outline) -> Text:
    answer = Text()
    for text, index, marker in outline.answer():
        if index is None:
            answer.append(printable(text))
            continue
        phrase = outline.phrases[index]
        colour = _COLOURS[phrase.span.source]
        answer.append(printable(text), f"bold {colour}")
        if marker:
            answer.append(f" {marker}", _CONFLICT if phrase.conflicts else colour)
    return answer if answer.plain.strip() else Text("(empty answer)", "dim")


def _sources(outline: Outline) -> Iterator[_Row]:
    sentences: dict[str, list[Citation]] = defaultdict(list)
    for phrase in outline.phrases:
        for number, citation in phrase.sources.items():
            sentences[number].append(citation)
    if sentences:
        yield _heading("Sources")
    for number, citations in sentences.items():
        lead = Text(f"  [{number}] ".ljust(len(f"  [{len(sentences)}] ")), "bold")
        yield lead, Text(_one_line(outline.where(citations[0])), "dim")
        yield Text(" " * len(lead)), _quote(citations)


def _conflicts(outline: Outline) -> Iterator[_Row]:
    sentences: dict[str, list[Phrase]] = defaultdict(list)
    for phrase in outline.phrases:
        for letter in phrase.conflicts:
            sentences[letter].append(phrase)
    if sentences:
        yield _heading("Conflicts")
    for letter, phrases in sentences.items():
        citations = [phrase.conflicts[letter] for phrase in phrases]
        claims = ", ".join(dict.fromkeys(f'"{_one_line(phrase.span.text)}"' for phrase in phrases))
        lead = Text(f"  ({letter}) ", f"bold {_CONFLICT}")
        yield lead, Text(f"This sentence disagrees with {claims}:", _CONFLICT)
        yield Text(" " * len(lead)), _quote(citations)
        yield Text(" " * len(lead)), Text(_one_line(outline.where(citations[0])), "dim")


def _verdicts(outline: Outline) -> Iterator[_Row]:
    if not outline.phrases:
        if outline.result.answer.strip() and not outline.result.abstained:
            yield Text(), Text("The answer has no phrase to trace.", "dim")
        return
    yield _heading("Verdicts", "probability of being read from the documents")
    for verdict, meaning in MEANINGS.items():
        findings: dict[object, list[Phrase]] = defaultdict(list)
        for phrase in outline.phrases:
            if phrase.span.source == verdict:
                findings[phrase.finding].append(phrase)
        if findings:
            yield Text("  "), Text.assemble((verdict, f"bold {_COLOURS[verdict]}"), (f": {meaning}", "dim"))
        yield from map(_finding, findings.values())


def _finding(phrases: list[Phrase]) -> _Row:
    first = phrases[0]
    lead = f"    [{','.join(first.sources)}] " if first.sources else "    "
    body = _with_probabilities(phrase.span for phrase in phrases)
    if first.conflicts:
        body.append(f" {disagreement(first)}", _CONFLICT)
    return Text(lead, _COLOURS[first.span.source]), body


def _documents(outline: Outline) -> Iterator[_Row]:
    result = outline.result
    yield _heading("Documents", "relevance" if result.documents else "none given")
    # Of a large folder, list only the files whose passages were read.
    is_long = len(result.documents) > _MOST_DOCUMENTS
    listed = [use for use in result.documents if use.relevance or use.used or not is_long]
    roles = ["used" if use.used else outline.use(use) for use in listed]
    width = max(map(len, ["unused", *roles]))
    for use, role in zip(listed, roles, strict=True):
        style = "dim" if role == "unused" else ""
        lead = f"  {use.relevance:.2f}  {role:{width}}  "
        name, stress = _one_line(outline.name(use.index)), outline.stress(use.index)
        yield Text(lead, style), Text(f"{name} ({stress})" if stress else name, style)
    if rest := len(result.documents) - len(listed):
        yield Text(f"  0.00  {'unused':{width}}  ", "dim"), Text(f"{rest:,} more", "dim")


def _judge(outline: Outline) -> Iterator[_Row]:
    yield Text(), Text(f"Judged by {_one_line(judges(outline.result))}", "dim")


_BY_SUPPORT = (_summary, _claims, _changes, _missed, _origin, _documents, _judge)
# Older JSON has no support, so origin is all that it can show.
_BY_ORIGIN = (_summary, _question_and_answer, _sources, _conflicts, _verdicts, _documents, _judge)


def _heading(title: str, note: str = "") -> _Row:
    return Text(), Text.assemble((title, "bold"), (note and f" ({note})", "dim"))


def _with_probabilities(spans: Iterable[Span]) -> Text:
    quoted = (Text.assemble(f'"{_one_line(span.text)}" ', (f"{span.p_context:.2f}", "dim")) for span in spans)
    return Text(", ").join(quoted)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")


def _quote(citations: Iterable[Citation]) -> Text:
    pieces = ((_one_line(text), _EXACT if exact else "") for text, exact in cut_quote(*citations))
    return Text.assemble(*pieces)


def _hang(lead: Text, body: Text, console: Console, width: int) -> Iterator[Text]:
    """Wrap `body` beside `lead`. A rich table would do it, but pads lines with spaces and cuts long words."""
    if len(lead) > _PLAIN_LEAD and width - len(lead) < _NARROWEST_BODY:
        if label := " ".join(lead.plain.split()):
            yield Text(f"  {label}", lead.spans[0].style if lead.spans else lead.style)
        lead = Text("    ")
    indent = Text(" " * len(lead))
    for number, line in enumerate(body.wrap(console, max(width - len(lead), 2), overflow="fold")):
        row = Text.assemble(indent if number else lead, line)
        row.rstrip()
        yield row
        if console.color_system is None and (carets := _carets(row)):
            yield Text(carets)


def _carets(line: Text) -> str:
    """Point at exact words and faults from below, which leaves the text itself as it was written."""
    carets = ""
    for start, end, style in sorted(line.spans, key=lambda span: span.start):
        if style in (_EXACT, _FAULT) and start < end:
            carets = carets.ljust(cell_len(line.plain[:start])).ljust(cell_len(line.plain[:end]), "^")
    return carets.rstrip()
