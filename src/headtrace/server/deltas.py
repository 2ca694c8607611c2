"""The only writer of an answer's text and provenance for a client. It gives out what the policy allows."""

from collections.abc import Callable, Iterable
from typing import Any

from headtrace.answering import json_marks
from headtrace.answering.policy import Policy
from headtrace.results import Claim, Result
from headtrace.results.support import judged_part
from headtrace.results.types import shown_documents

Delta = dict[str, Any]


class Deltas:
    """Turns one answer into deltas. Entries of lists carry an `index`, by which clients join them.

    `markers` adds citation markers. The first `numbered` documents go by the ids that a front end gave them.
    """

    def __init__(self, send: Callable[[Delta], None], policy: Policy, markers: bool, numbered: int) -> None:
        self._send, self._policy, self._markers, self._numbered = send, policy, markers, numbered
        self.sent = self._judged = 0  # characters of the answer
        self._thought = 0  # characters of the reasoning
        self._claims = self._closed = 0  # how many claims were sent, and where the last one ends
        self._added = self._spans = self._links = 0  # characters of markers, spans and annotations so far
        self._inserts = markers or policy.marks

    def thought(self, reasoning: str) -> None:
        if not self._policy.holds:
            self._think(reasoning)

    def grew(self, text: str) -> None:
        # With markers, a sentence waits for its own: its end shows only once the next has begun.
        if not (self._inserts or self._policy.holds):
            self._write(text, len(text))

    def judged(self, result: Result, end: int) -> None:
        if not (self._policy.holds or (self._inserts and json_marks.may_be_json(judged_part(result).answer))):
            self._write_claims(result)

    def finish(self, applied: Result) -> Result:
        """Send the rest of a result to which the policy was applied, and return what the client has of it."""
        result = self._policy.shown(applied)
        unchecked = self._policy.mark(None) if result.error and not result.abstained else ""
        _, answer, start = judged_part(result)
        if self._inserts and not self.sent and json_marks.is_json(answer):
            marks = [*((claim, self._policy.mark(claim)) for claim in result.claims()), (None, unchecked)]
            self._send({"content": json_marks.marked(result.answer, start, [own for own in marks if own[1]])})
            self.sent, self._inserts, unchecked = len(result.answer), False, ""
        self._write_claims(result)
        self._write(result.answer, len(result.answer))
        if unchecked:
            self._send({"content": unchecked})
        # Clients join deltas, so what was sent already must not come again.
        rest = {"spans": self._new_spans(result, len(result.answer)), "claims": []}
        self._send({"provenance": result.model_dump(mode="json") | rest})
        return result

    def _think(self, reasoning: str) -> None:
        if more := reasoning[self._thought :]:
            self._send({"reasoning_content": more})
            self._thought = len(reasoning)

    def _write_claims(self, result: Result) -> None:
        self._think(result.reasoning or "")
        for claim in result.claims():
            if self._closed < claim.end:
                self._write(result.answer, claim.end)
                self._close(result, claim)

    def _write(self, text: str, end: int) -> None:
        if end > self.sent:
            start, self.sent = self.sent, end
            self._send({"content": text[start:end]})

    def _close(self, result: Result, claim: Claim) -> None:
        # Only a supported claim has citations, so no marker or link vouches for a flagged one.
        cited, links = sorted({citation.document for citation in claim.citations}), []
        for document in (shown_documents(result)[at] for at in cited):
            if document.url:
                place = {"start_index": claim.start + self._added, "end_index": claim.end + self._added}
                link = place | {"title": document.title or document.url, "url": document.url}
                links.append({"index": self._links, "type": "url_citation", "url_citation": link})
                self._links += 1
        ids = {at: str(result.documents[at].id) for at in cited}
        labels = dict.fromkeys(
            ids[at] if at < self._numbered and ids[at].isdecimal() else at + 1 for at in cited
        )
        marker = " " + "".join(f"[{label}]" for label in labels) if cited and self._markers else ""
        marker = marker + self._policy.mark(claim) if self._inserts else ""
        self._added += len(marker)
        claims = [{"index": self._claims} | claim.model_dump(mode="json")]
        self._claims, self._closed = self._claims + 1, claim.end
        provenance = {"spans": self._new_spans(result, claim.end), "claims": claims}
        delta = {"content": marker, "annotations": links, "provenance": provenance}
        self._send({key: value for key, value in delta.items() if value})

    def _new_spans(self, result: Result, end: int) -> list[dict[str, Any]]:
        spans = [span for span in result.spans if self._judged <= span.start < end]
        first, self._spans = self._spans, self._spans + len(spans)
        self._judged = max([end, *(span.end for span in spans)])
        return [{"index": at} | span.model_dump(mode="json") for at, span in enumerate(spans, first)]


def joined(deltas: Iterable[Delta]) -> tuple[str, list[dict[str, Any]]]:
    """The text and the annotations of a whole message."""
    text, links = "", []
    for delta in deltas:
        text += delta.get("content", "")
        links += [
            {key: link[key] for key in ("type", "url_citation")} for link in delta.get("annotations", ())
        ]
    return text, links
