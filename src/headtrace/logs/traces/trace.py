"""Tell from the spans of one trace what was asked, retrieved and answered."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from headtrace.errors import InputError
from headtrace.logs.cells import structured
from headtrace.logs.columns import JOINED
from headtrace.logs.messages import chat_in, replies_in, reply_in
from headtrace.logs.traces.spans import Span
from headtrace.logs.traces.steps import Call, Retrieval, documents_of, question_of
from headtrace.logs.traces.tools import BATCH
from headtrace.text.documents import Document

_END_OF_CAUSE = re.compile(r"\n|(?<=.)Traceback \(most")
_STATUS = re.compile(r"[!-~]+|<[^/]*>")  # as "ok", an id or a `<generator object>`
_PRINTED = re.compile(r"""[\w.]+\(|\w+=|[\[{]\s*["'{]|\[\w+\(""")  # how an object opens, as Python prints it
_NEAR = 4  # calls on either side, among which one may grade another
_ASKS = ("?", "？")
_NO_CONTENT = "Have the tracing record inputs and outputs"


class Trace:
    """`rows` gives its answers. `remarks` then counts what was passed over or made up for."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = sorted(_merged(spans), key=lambda span: span.start or 0)
        self.remarks = Counter[str]()
        self._by_id = {span.id: span for span in self.spans if span.id}
        self._calls = [Call(span) for span in self.spans if span.kind == "model"]

    def rows(self) -> Iterator[dict[str, Any]]:
        """The fields of a row for each answer. A trace that should have one and has none gives a row too."""
        if not any(span.has_content or span.kind == "chain" for span in self.spans):
            self.remarks["Traces with no call of a model, input or output, which are left out"] += 1
            return
        answering = [] if self._failure else self._answering()
        if answering:
            label = "Calls that gave no final answer, such as to rewrite a query, which are not audited"
            self.remarks[label] += len(self._calls) - len(answering)
        name = self.spans[0].trace or self.spans[0].id
        if len(answering) > 1:
            by_query = defaultdict(list)
            for found in self._retrievals:
                by_query[found.query].append(found)
            for number, call in enumerate(answering, 1):
                yield self._row(f"{name}-{number}", call, by_query[call.question], call.question)
        else:
            asked = question_of(self._outer.input) if self._outer else None
            yield self._row(name, answering[0] if answering else None, self._retrievals, asked)

    @cached_property
    def _outer(self) -> Span | None:
        """The outermost span with an input or an output, if the steps are not beside it but within it."""
        roots = [span for span in self.spans if not span.parent]
        if len(roots) > 1:  # no parents were logged, so only their content can tell
            outer = [span for span in roots if span.kind in ("chain", "other") and span.has_content]
            outer = list(filter(self._sums_up, outer)) if any(call.reply for call in self._calls) else outer
            return outer[0] if len(outer) == 1 else None
        level = roots or [span for span in self.spans if span.parent not in self._by_id]
        while len(level) == 1:
            if level[0].kind in ("chain", "other", "helper") and level[0].has_content:
                return level[0]
            level = [span for span in self.spans if level[0].id and span.parent == level[0].id]
        return None

    def _sums_up(self, span: Span) -> bool:
        """Whether it returned a model's reply, or answered the question that the other steps were about."""
        asked, said = question_of(span.input), reply_in(structured(span.output))
        if said and any(call.is_within(said) for call in self._calls):
            return True
        questions = [found.query or "" for found in self._retrievals] + [call.prompt for call in self._calls]
        return asked is not None and any(asked in question for question in questions)

    @cached_property
    def _shown(self) -> str | None:
        """The answer that the application returned."""
        reply = reply_in(structured(self._outer.output)) if self._outer else None
        return None if any(reply == found.query for found in self._retrievals) else reply

    @cached_property
    def _failure(self) -> str | None:
        """A step's error does not count where the run went on to an answer."""
        if self._outer and self._outer.error:
            return self._outer.error
        if self._shown or (self._calls and not self._calls[-1].span.error and self._answering()):
            return None
        return next((span.error for span in reversed(self.spans) if span.error), None)

    @cached_property
    def _retrievals(self) -> list[Retrieval]:
        """A retriever that wraps others has the last word on what they found, and so has a reranker."""
        spans = [span for span in self.spans if span.kind == "reranker" and span.output is not None]
        spans = spans or [span for span in self.spans if span.kind == "retriever" and not span.error]
        wrappers = {span.id for span in spans if span.id and span.output is not None}
        return [Retrieval(span) for span in spans if not wrappers.intersection(self._ancestors(span))]

    def _ancestors(self, span: Span) -> set[str]:
        found: set[str] = set()
        while span.parent and span.parent not in found and span.parent in self._by_id:
            found.add(span.parent)
            span = self._by_id[span.parent]
        return found

    def _answering(self) -> list[Call]:
        """The calls whose replies are answers, as against queries, grades and titles."""
        calls = [call for call in self._calls if call.reply]
        shown = (self._shown or "").strip()
        if same := [call for call in calls if shown and shown in map(str.strip, call.replies)]:
            return same[-1:]
        queries = {found.query for found in self._retrievals}
        begun = min((found.span.start or 0 for found in self._retrievals), default=0)
        calls = [
            call
            for call in calls
            if call.reply.strip() not in queries and (call.span.start or begun) >= begun
        ]
        if within := [call for call in calls if call.reply in shown and 2 * len(call.reply) > len(shown)]:
            return within[-1:]
        calls = [
            call
            for at, call in enumerate(calls)
            if not any(map(call.remarks_on, calls[max(at - _NEAR, 0) : at + _NEAR]))
        ]
        by_question = {call.question: call for call in calls if len(queries) > 1 and call.question in queries}
        if len(by_question) > 1 and not shown:
            return list(by_question.values())
        retrieved = _found_by(self._retrievals)
        informed = [call for call in calls if call.shows(retrieved)]
        informed = informed or [call for call in calls if call.has_documents]
        if informed or (shown and retrieved):
            return informed[-1:]
        return ([call for call in calls if call.question in queries] or calls)[-1:]

    def _row(
        self, name: str | None, call: Call | None, retrievals: list[Retrieval], asked: str | None
    ) -> dict[str, Any]:
        span = self._outer or (call.span if call else self.spans[0])
        row = {str(key).lower(): value for key, value in span.fields.items()} | {"id": name}
        # With no call, an agent's own messages may still hold its tools' results.
        prompt = call or Call(
            replace(span, input=span.output) if len(chat_in(span.output) or ()) > 1 else span
        )
        faults: dict[str, str] = {}
        readers: dict[str, Callable[[], object]] = {
            "answer": lambda: _as_reply(self._answers(call)),
            "question": lambda: asked or self._question(prompt, retrievals),
            "documents": lambda: list(map(_as_fields, self._documents(prompt, retrievals))),
        }
        for role, read in readers.items():
            try:
                row[role] = read()
            except InputError as error:
                faults[role] = faults.get("answer", str(error))
        history, system = prompt.setting(_found_by(retrievals))
        return row | {JOINED: {"faults": faults, "history": history, "system": system}}

    def _answers(self, call: Call | None) -> list[str]:
        """What the user was shown. Where the log does not say which choice that was, all of them."""
        if self._failure:
            raise InputError(
                f"The run failed, so it has no answer: {_END_OF_CAUSE.split(self._failure.strip())[0][:300]}"
            )
        shown = (self._shown or "").strip()
        if self._outer and shown and not (call and _stands_for(call, shown)):
            own = {reply.strip(): reply for reply in (call.replies if call else ())}
            if call and shown not in own:
                self.remarks[
                    "Answers that the application changed, which are audited as it returned them"
                ] += 1
            return [own.get(reply.strip(), reply) for reply in replies_in(structured(self._outer.output))]
        if call:
            return call.replies
        if self.spans[0].source == BATCH and self.spans[0].output is None:
            raise InputError("The batch has no reply to this request. Put its file of errors beside it too.")
        if any(call.span.output is not None for call in self._calls):
            raise InputError("No call of a model in it gave an answer in text.")
        if self._outer and self._outer.output is not None:
            raise InputError("The trace has no answer under a known name. Name it with --column answer=PATH.")
        raise InputError(f"The trace has no answer. {_NO_CONTENT}, and export all of its rows.")

    def _question(self, prompt: Call, retrievals: list[Retrieval]) -> str:
        """A retriever's query may have been rewritten, so it comes last."""
        queries = [found.query for found in retrievals if found.query]
        if prompt.question and not (queries and _is_template(prompt, queries[0], _found_by(retrievals))):
            return prompt.question
        if queries:
            return queries[0]
        if self.spans[0].source == BATCH:
            raise InputError("The batch has no request with messages for this custom_id. Add it.")
        raise InputError(f"The trace has no question. {_NO_CONTENT}, or name it with --column.")

    def _documents(self, prompt: Call, retrievals: list[Retrieval]) -> Sequence[Document]:
        if retrievals and all(found.documents is not None for found in retrievals):
            retrieved = _found_by(retrievals)
            return retrieved + prompt.tool_results(retrieved)
        for value in (self._outer.output, self._outer.input) if self._outer else ():
            if documents := documents_of(value):
                return documents
        if retrievals and not prompt.has_documents:
            raise InputError(
                "The retriever logged no text for its documents, and the prompt shows none. "
                "Record their content, as in gen_ai.retrieval.documents."
            )
        if not prompt.conversation or (prompt.span.kind != "model" and not prompt.has_documents):
            raise InputError(
                f"The trace has no retriever and no prompt. {_NO_CONTENT}, and export all of its rows."
            )
        if retrievals:
            self.remarks["Retrievals with no text, for which the prompt's documents are taken"] += 1
        return prompt.conversation.documents


def _is_template(prompt: Call, query: str, retrieved: Sequence[Document]) -> bool:
    """Whether what passes for the prompt's question is more than that, or only an instruction."""
    is_plainer = query.endswith(_ASKS) and (query in prompt.question or not prompt.question.endswith(_ASKS))
    return (is_plainer and not prompt.has_documents) or prompt.asks_with(retrieved)


def _stands_for(call: Call, shown: str) -> bool:
    """Whether the application returned no words of its own, but a status or an object around the reply."""
    is_object = _PRINTED.match(shown) and call.is_within(shown)
    return bool(is_object or _STATUS.fullmatch(shown)) and shown not in map(str.strip, call.replies)


def _as_reply(texts: Sequence[str]) -> object:
    return texts[0] if len(texts) == 1 else {"choices": [{"text": text} for text in texts]}


def _as_fields(document: Document) -> dict[str, Any]:
    return vars(document) | {"pages": list(document.pages)}


def _found_by(retrievals: Sequence[Retrieval]) -> list[Document]:
    """Each retriever's documents, without those that an earlier one found."""
    documents: list[Document] = []
    seen: set[str] = set()
    for retrieval in retrievals:
        documents += [document for document in retrieval.documents or () if document.text not in seen]
        seen.update(document.text for document in retrieval.documents or ())
    return documents


def _merged(spans: Sequence[Span]) -> list[Span]:
    """A span may come twice: as begun and as ended, on two pages, or as a batch's request and reply."""
    merged: dict[object, Span] = {}
    for place, span in enumerate(spans):
        if old := merged.get(span.id or place):
            pairs = ((old.input, span.input), (old.output, span.output))
            is_reused = span.source == BATCH and any(
                None not in pair and pair[0] != pair[1] for pair in pairs
            )
            known = {name: value for name, value in vars(span).items() if value is not None}
            span = replace(replace(old, **known), fields={**old.fields, **span.fields})
            if is_reused:
                span = replace(span, error="its custom_id is used twice. Audit each batch by itself.")
        merged[span.id or place] = span
    return list(merged.values())
