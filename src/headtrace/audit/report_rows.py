"""What the report holds of one record: its row in the list and, for some, all that a reviewer needs."""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from markupsafe import Markup

from headtrace.audit.listing import filters_of, hundredths
from headtrace.audit.reading import digest_of
from headtrace.audit.record import AuditRecord
from headtrace.audit.report_index import words_of
from headtrace.results import Result
from headtrace.results.html import brief, filled, fragment
from headtrace.results.outline import Outline
from headtrace.results.rendering import Rendering
from headtrace.results.support import explained, judged_part
from headtrace.results.types import shown_documents


class Row(NamedTuple):
    """A row of the list."""

    markup: Markup
    words: set[str]  # by which a search finds it


def row_of(record: AuditRecord) -> Row:
    """It shows every claim with its quotes, and needs no document."""
    values: dict[str, object] = {"record": record, "filters": filters_of(record), "checked": record.checked}
    texts = [str(record.id), record.error or ""]
    if result := record.result:
        outline = Outline(result)
        rendering = Rendering(outline.explained)
        values |= {"rendering": rendering, "inside": brief(outline, rendering)}
        texts += [result.question, outline.final.answer, result.error or ""]
        texts += [judged_part(result.draft).answer] if result.draft else []
        for cited in (outline.missed, *(own.sources | own.conflicts | own.nearest for own in outline.cards)):
            texts += [f"{own.quote} {outline.name(own.document)}" for own in cited.values()]
    return Row(filled(asset("row.html"), **values), words_of(" ".join(texts)))


def whole_of(row_id: str | int, result: Result) -> dict[str, object]:
    """The view beside the documents, and the fields of the labels that marks on it are saved as."""
    _, answer, shift = judged_part(marked := explained(result))
    documents = [
        {name: value for name, value in vars(own).items() if value not in (None, ())}
        for own in shown_documents(result)
    ]
    row = {"id": row_id, "question": result.question, "documents": documents, "answer": answer}
    claims = [
        {"span": own.text, "span_start": own.start - shift, "support": own.support} for own in marked.claims()
    ]
    # The row is text, since a script would round a long id.
    return {"view": fragment(result), "row": json.dumps(row, ensure_ascii=False), "claims": claims}


def markable_of(result: Result) -> dict[str, object]:
    """What the page needs to count marks. They go by content, so they hold for a later audit too."""
    _, answer, shift = judged_part(marked := explained(result))
    claims = [
        [f"{own.start - shift}-{own.end - shift}", hundredths(own), own.is_flagged] for own in marked.claims()
    ]
    return {
        "key": digest_of([result.question, [own.text for own in shown_documents(result)], answer]),
        "claims": claims,
    }


@cache
def asset(name: str) -> str:
    """The text of one of the report's templates, style sheets or scripts."""
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
