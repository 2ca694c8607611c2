"""For LlamaIndex: a response synthesizer, and a node postprocessor."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import Field, field_serializer, field_validator, model_validator

from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError, needs_extra
from headtrace.integrations.common import best, document_of, findings, tracer_from, with_metadata
from headtrace.integrations.remote import RemoteTracer
from headtrace.results import Result
from headtrace.text.documents import Document

with needs_extra("llamaindex", "The LlamaIndex adapter"):
    from llama_index.core.callbacks import CBEventType, EventPayload
    from llama_index.core.llms import MockLLM
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.response_synthesizers import BaseSynthesizer
    from llama_index.core.schema import NodeWithScore


class _Answer(NamedTuple):
    """What goes through LlamaIndex's `synthesize` in place of bare text."""

    text: str | Iterator[str] | AsyncIterator[str]
    metadata: dict[str, Any]  # a stream fills it in as it ends


class ProvenanceSynthesizer(BaseSynthesizer):
    """Answers from nodes, with the `Result` in `metadata["provenance"]`.

    The metadata also has its `"outcome"`, `"claims"`, `"risk"` and `"checker"`. Until a stream has ended, it
    has only the outcome "not_checked". So it is without nodes, when the answer is `empty_response`.
    `options` go to `Tracer.ask`.
    """

    def __init__(
        self,
        tracer: Any = DEFAULT_MODEL,
        *,
        streaming: bool = False,
        callback_manager: Any = None,
        empty_response: str | None = None,
        **options: Any,
    ) -> None:
        # The LLM is never called. Without one, LlamaIndex would load OpenAI's.
        super().__init__(
            llm=MockLLM(),
            streaming=streaming,
            callback_manager=callback_manager,
            empty_response=empty_response,
        )
        self._tracer, self._options = tracer_from(tracer), options

    def synthesize(
        self, query: Any, nodes: list[NodeWithScore], additional_source_nodes: Any = None, **options: Any
    ) -> Any:
        """Answer from `nodes`. Additional source nodes are listed, but the model does not see them."""
        return _with_outcome(
            super().synthesize(query, _unless_blank(nodes), additional_source_nodes, read=nodes, **options)
        )

    async def asynthesize(
        self, query: Any, nodes: list[NodeWithScore], additional_source_nodes: Any = None, **options: Any
    ) -> Any:
        """`synthesize`, with the model in a thread, so that the event loop keeps running."""
        return _with_outcome(
            await super().asynthesize(
                query, _unless_blank(nodes), additional_source_nodes, read=nodes, **options
            )
        )

    def get_response(self, query_str: str, text_chunks: Sequence[str], **options: Any) -> Any:
        """The answer's text alone, from plain strings."""
        nodes, metadata = options.pop("read", None), dict[str, Any]()
        asked, options = (query_str, _documents(nodes) if nodes else text_chunks), self._options | options

        def texts(events: Iterable[object]) -> Iterator[str]:
            for event in events:
                if isinstance(event, str):
                    yield event
                elif isinstance(event, Result) and nodes:
                    metadata.update(findings(with_metadata(event, [node.metadata for node in nodes])))

        text: str | Iterator[str]
        if self._streaming:
            text = texts(self._tracer.stream(*asked, **options))
        else:
            result = self._tracer.ask(*asked, **options)
            text = "".join(texts([result.answer, result]))
        return _Answer(text, metadata) if nodes else text

    async def aget_response(self, query_str: str, text_chunks: Sequence[str], **options: Any) -> Any:
        """`get_response`, in a thread."""
        answer = await asyncio.to_thread(self.get_response, query_str, text_chunks, **options)
        if not self._streaming:
            return answer
        return answer._replace(text=_in_thread(answer.text)) if "read" in options else _in_thread(answer)

    def _prepare_response_output(self, answer: _Answer, source_nodes: list[NodeWithScore]) -> Any:
        response = super()._prepare_response_output(answer.text, source_nodes)
        answer.metadata.update(response.metadata | answer.metadata)
        response.metadata = answer.metadata
        return response

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts: dict[str, Any]) -> None:
        if prompts:
            raise InputError(
                "The prompt belongs to the model's profile. Give the Tracer a system prompt or a template."
            )


class HeadtracePostprocessor(BaseNodePostprocessor):
    """Orders nodes and keeps the first `top_n`, with their relevance as the score."""

    tracer: Any = Field(DEFAULT_MODEL, validate_default=True)
    top_n: int | None = None
    in_memory: bool = False  # whether a Tracer was given, of which `to_dict` can keep only the model's name

    _resolved = field_validator("tracer")(tracer_from)

    @model_validator(mode="before")
    @classmethod
    def _never_another_tracer(cls, given: dict[str, Any]) -> dict[str, Any]:
        is_named = isinstance(given.get("tracer", DEFAULT_MODEL), str | RemoteTracer)
        if is_named and given.get("in_memory"):
            raise InputError(
                "This was saved from a Tracer in memory, whose settings are lost. Give it again as tracer=."
            )
        return given | {"in_memory": not is_named}

    @field_serializer("tracer")
    def _source(self, tracer: Any) -> str:
        return tracer.url if isinstance(tracer, RemoteTracer) else tracer.model.name

    @classmethod
    def class_name(cls) -> str:
        """The name that LlamaIndex serialises it under."""
        return "HeadtracePostprocessor"

    def _postprocess_nodes(self, nodes: list[NodeWithScore], query_bundle: Any = None) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("Nodes are ranked for a query. Give query_str or query_bundle.")
        query = query_bundle.query_str
        payload = {EventPayload.NODES: nodes, EventPayload.QUERY_STR: query, EventPayload.TOP_K: self.top_n}
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as event:
            ranked = best(self.tracer, query, _documents(nodes), self.top_n)
            kept = [NodeWithScore(node=nodes[entry.index].node, score=entry.relevance) for entry in ranked]
            event.on_end(payload={EventPayload.NODES: kept})
        return kept


def _with_outcome(response: Any) -> Any:
    """A stream may be left before its result, and an empty response has none."""
    response.metadata = response.metadata or {}
    response.metadata.setdefault("outcome", "not_checked")
    return response


def _unless_blank(nodes: list[NodeWithScore]) -> list[NodeWithScore]:
    return nodes if any(node.get_content().strip() for node in nodes) else []


async def _in_thread(texts: Iterator[str]) -> AsyncIterator[str]:
    while (text := await asyncio.to_thread(next, texts, None)) is not None:
        yield text


def _documents(nodes: Sequence[NodeWithScore]) -> list[Document]:
    return [document_of(node.get_content(), node.node_id, node.metadata) for node in nodes]
