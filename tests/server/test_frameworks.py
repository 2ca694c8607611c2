"""The adapters, in the real frameworks, against the real server."""

import asyncio
from types import SimpleNamespace

import pytest
from serving import script
from tiny import BRIDGE, QUESTION, SOUP
from upstream import completion, upstream_server

from headtrace import HeadtraceError, InputError, PromptTooLongError
from headtrace.integrations import RemoteTracer
from headtrace.integrations.common import with_metadata
from headtrace.results import Citation, Claim, Result
from headtrace.text.documents import Document as Paged

SAID = "The Velmor bridge opened in 1987."
TEXTS = {"soup": SOUP, "bridge": BRIDGE}


@pytest.fixture(autouse=True)
def scripted(monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, SAID)


def cited(result):
    return result.answer, result.spans[0].citations[0].id


def test_a_remote_tracer_is_like_a_local_one(url, tiny_tracer):
    remote, documents = RemoteTracer(f"{url}/v1/"), [SOUP, {"text": BRIDGE, "id": 7}]
    assert remote.rerank(QUESTION, documents) == tiny_tracer.rerank(QUESTION, documents)
    assert str(remote.trace(QUESTION, documents, SAID)) == str(tiny_tracer.trace(QUESTION, documents, SAID))
    paged = [Paged(f"{SOUP} {BRIDGE}", pages=(0, len(SOUP)))]
    assert remote.trace(QUESTION, paged, SAID).spans[0].citations[0].page == 2
    with pytest.raises(PromptTooLongError):
        remote.ask(QUESTION, [SOUP * 300])
    with pytest.raises(InputError, match="does not take stop"):
        remote.ask(QUESTION, documents, stop=["."])


def test_a_remote_stream_is_like_a_local_one(url, tiny_tracer, monkeypatch):
    documents = [Paged(f"{SOUP} {BRIDGE}", pages=(0, len(SOUP)))]
    *pieces, result = RemoteTracer(url).stream(QUESTION, documents)
    assert "".join(piece for piece in pieces if isinstance(piece, str)) == SAID and len(pieces) > 3
    assert [piece for piece in pieces if not isinstance(piece, str)] == result.claims()
    assert result == list(tiny_tracer.stream(QUESTION, documents))[-1]
    script(monkeypatch, tiny_tracer, SAID, lambda step: 1 / (step - 3))
    with pytest.raises(HeadtraceError, match="The server failed"):
        list(RemoteTracer(url).stream(QUESTION, documents))


@pytest.mark.parametrize("identifier", [None, "chunk-7"])
def test_langchains_source_and_page_reach_the_result(url, identifier):
    from langchain_core.documents import Document

    from headtrace.integrations.langchain import ProvenanceRunnable

    metadata = {"source": "bridges.pdf", "page": 0}
    documents = [SOUP, Document(BRIDGE, id=identifier, metadata=metadata)]
    output = ProvenanceRunnable(url).invoke({"question": QUESTION, "documents": documents})
    citation = output["claims"][0].citations[0]
    assert (citation.id, citation.page) == (identifier or "bridges.pdf", 1)
    assert [use.metadata for use in output["provenance"].documents] == [None, metadata]


def test_missed_sentences_and_evidence_get_their_page():
    def quoted():
        return [Citation(document=0, id=None, start=0, end=2, quote="It", score=1)]

    claim = Claim(start=0, end=3, text="No.", spans=[], citations=[], evidence=quoted())
    parts = {"documents": [{"index": 0, "id": None, "relevance": 1, "used": False}], "missed": quoted()}
    result = Result(model="", question="", answer="No.", spans=[], claims=[claim], **parts)
    with_metadata(result, [{"page": 4}])
    assert (result.missed[0].page, result.claims()[0].evidence[0].page) == (4, 4)


def test_langchain(url):
    from langchain_core.documents import Document
    from langchain_core.runnables import RunnablePassthrough

    from headtrace.integrations.langchain import HeadtraceCompressor, ProvenanceRunnable

    documents = [Document(text, id=name, metadata={"shelf": name}) for name, text in TEXTS.items()]
    compressor = HeadtraceCompressor(tracer=url, top_n=1)
    retrieved = {
        "question": RunnablePassthrough(),
        "documents": lambda query: compressor.compress_documents(documents, query),
    }
    output = (retrieved | ProvenanceRunnable(url)).invoke(QUESTION)
    (kept,) = output["documents"]
    assert cited(output["provenance"]) == (output["answer"], "bridge") == (SAID, kept.id)
    assert set(kept.metadata) == {"shelf", "relevance_score"} and documents[1].metadata == {"shelf": "bridge"}


def test_llamaindex(url):
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode

    from headtrace.integrations.llamaindex import HeadtracePostprocessor, ProvenanceSynthesizer

    class Shelf(BaseRetriever):
        def _retrieve(self, _):
            return [
                NodeWithScore(node=TextNode(text=text, id_=name, metadata={"shelf": name}))
                for name, text in TEXTS.items()
            ]

    engine = RetrieverQueryEngine(Shelf(), ProvenanceSynthesizer(url), [HeadtracePostprocessor(tracer=url)])
    for response in (engine.query(QUESTION), asyncio.run(engine.aquery(QUESTION))):
        assert cited(response.metadata["provenance"]) == (str(response), "bridge")
        assert [one.metadata["shelf"] for one in response.source_nodes] == ["bridge", "soup"]


def bridge_nodes():
    from llama_index.core.schema import NodeWithScore, TextNode

    return [NodeWithScore(node=TextNode(text=BRIDGE, id_="bridge", metadata={"page_label": "4"}))]


@pytest.mark.parametrize("is_remote", [False, True])
def test_llamaindex_streams(url, tiny_tracer, is_remote):
    from headtrace.integrations.llamaindex import ProvenanceSynthesizer

    synthesizer = ProvenanceSynthesizer(url if is_remote else tiny_tracer, streaming=True, max_new_tokens=30)

    async def streamed():
        response = await synthesizer.asynthesize(QUESTION, bridge_nodes())
        return response, [text async for text in response.async_response_gen()]

    plain = synthesizer.synthesize(QUESTION, bridge_nodes())
    assert plain.metadata["outcome"] == "not_checked"
    for response, texts in ((plain, list(plain.response_gen)), asyncio.run(streamed())):
        assert len(texts) > 3 and cited(response.metadata["provenance"]) == ("".join(texts), "bridge")
        assert response.metadata["claims"][0].citations[0].page == 4
        assert response.metadata["outcome"] == response.metadata["provenance"].outcome != "not_checked"
    assert "".join(synthesizer.get_response(QUESTION, [BRIDGE])) == SAID


def test_llamaindex_callbacks_fire_and_no_nodes_get_no_answer(url):
    from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload, LlamaDebugHandler
    from llama_index.core.schema import NodeWithScore, TextNode

    from headtrace.integrations.llamaindex import HeadtracePostprocessor, ProvenanceSynthesizer

    manager = CallbackManager([handler := LlamaDebugHandler()])
    synthesizer = ProvenanceSynthesizer(url, callback_manager=manager)
    ranker = HeadtracePostprocessor(tracer=url, callback_manager=manager)
    response = synthesizer.synthesize(QUESTION, ranker.postprocess_nodes(bridge_nodes(), query_str=QUESTION))
    (_, end), reranking = (
        handler.get_events(CBEventType.SYNTHESIZE),
        handler.get_events(CBEventType.RERANKING),
    )
    assert end.payload[EventPayload.RESPONSE] is response and len(reranking) == 2
    for nodes in ([], [NodeWithScore(node=TextNode(text=" "))]):
        for empty in (
            synthesizer.synthesize(QUESTION, nodes),
            asyncio.run(synthesizer.asynthesize(QUESTION, nodes)),
        ):
            assert (str(empty), empty.metadata) == ("Empty Response", {"outcome": "not_checked"})


def test_llamaindex_saves_the_address_but_not_the_key(url, tiny_tracer):
    from headtrace.integrations.llamaindex import HeadtracePostprocessor

    ranker = HeadtracePostprocessor(tracer=RemoteTracer(url, api_key="secret"), top_n=1)
    loaded = HeadtracePostprocessor.from_dict(ranker.to_dict())
    assert (loaded.tracer.url, loaded.top_n, "secret" in ranker.to_json()) == (url, 1, False)
    saved = HeadtracePostprocessor(tracer=tiny_tracer).to_dict()
    assert saved["tracer"] == tiny_tracer.model.name
    with pytest.raises(ValueError, match="settings are lost"):
        HeadtracePostprocessor.from_dict(saved)
    assert HeadtracePostprocessor.from_dict(saved, tracer=tiny_tracer).tracer is tiny_tracer


def test_haystack_loads_a_saved_pipeline_once_our_module_is_allowed(url):
    from haystack import Document, Pipeline
    from haystack.core.errors import DeserializationError, PipelineError

    from headtrace.integrations.haystack import ProvenanceGenerator

    pipeline = Pipeline()
    pipeline.add_component("generator", ProvenanceGenerator(url))
    with pytest.raises((DeserializationError, PipelineError), match="allow"):
        Pipeline.loads(pipeline.dumps())
    loaded = Pipeline.loads(pipeline.dumps(), allowed_modules=["headtrace.integrations.haystack"])
    output = loaded.run({"query": QUESTION, "documents": [Document(content=BRIDGE, meta={"page_number": 2})]})
    assert output["generator"]["claims"][0].citations[0].page == 2


def test_haystack(url):
    from haystack import Document, Pipeline

    from headtrace.integrations.haystack import HeadtraceRanker, ProvenanceGenerator

    pipeline = Pipeline()
    pipeline.add_component("ranker", HeadtraceRanker.from_dict(HeadtraceRanker(url, top_k=1).to_dict()))
    pipeline.add_component("generator", ProvenanceGenerator(url, {"max_new_tokens": 30}))
    pipeline.connect("ranker.documents", "generator.documents")
    documents = [Document(id=name, content=text, meta={"shelf": name}) for name, text in TEXTS.items()]
    output = pipeline.run(
        {"ranker": {"query": QUESTION, "documents": documents}, "generator": {"query": QUESTION}}
    )["generator"]
    assert (
        cited(output["provenance"]) == (*output["replies"], "bridge")
        and len(output["provenance"].documents) == 1
    )
    assert [one.meta for one in output["answers"][0].documents] == [{"shelf": "bridge"}]


def test_claims_and_check_travel_to_and_from_a_server(url, tiny_tracer):
    from headtrace.integrations.langchain import ProvenanceRunnable

    local = tiny_tracer.trace(QUESTION, [SOUP, BRIDGE], SAID, check=False)
    assert RemoteTracer(url).trace(QUESTION, [SOUP, BRIDGE], SAID, check=False) == local
    output = ProvenanceRunnable(url, check=False).invoke({"question": QUESTION, "documents": [SOUP, BRIDGE]})
    assert [(claim.text, claim.support) for claim in output["claims"]] == [(SAID, local.claims()[0].support)]
    assert (output["risk"], output["checker"]) == (pytest.approx(local.risk, abs=0.01), None)


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"risk": 0.1, "judged_claims": [], "answer": ""}, "passed"),
        ({"risk": 0.1, "judged_claims": []}, "not_checked"),
        ({"risk": 0.1, "judged_claims": [], "abstained": True}, "flagged"),
        ({"risk": None, "judged_claims": [], "error": "The judge failed."}, "not_checked"),
        ({"risk": None, "judged_claims": None, "error": "The judge failed."}, "not_checked"),
    ],
)
def test_every_adapter_tells_the_outcome_where_no_claim_is_flagged(tiny_tracer, changes, outcome):
    from haystack import Document

    from headtrace.integrations.haystack import ProvenanceGenerator
    from headtrace.integrations.langchain import ProvenanceRunnable
    from headtrace.integrations.llamaindex import ProvenanceSynthesizer

    result = tiny_tracer.trace(QUESTION, [BRIDGE], SAID).model_copy(update=changes)
    tracer = SimpleNamespace(ask=lambda *_: result)
    generated = ProvenanceGenerator(tracer).run(QUESTION, [Document(content=BRIDGE)])
    outputs = [
        generated,
        generated["answers"][0].meta,
        ProvenanceRunnable(tracer).invoke({"question": QUESTION, "documents": [BRIDGE], "outcome": "passed"}),
        ProvenanceSynthesizer(tracer).synthesize(QUESTION, bridge_nodes()).metadata,
    ]
    assert [(output["outcome"], output["risk"]) for output in outputs] == [(outcome, result.risk)] * 4


def test_a_server_that_does_not_check_gives_no_result():
    with upstream_server() as plain:
        plain.reply = completion(SAID)
        with pytest.raises(HeadtraceError, match="did not check its answer"):
            RemoteTracer(plain.url).ask(QUESTION, [BRIDGE])
