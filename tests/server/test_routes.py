"""The routes beside chat completions."""

import cohere
import httpx
import openai
import pytest
from serving import script
from tiny import BRIDGE, QUESTION, SOUP

SAID = "The Velmor bridge opened in 1987."
PROMPT = f"Question: {QUESTION}\nContext: {SOUP}\n\n{BRIDGE}\nAnswer:"
LINKED = {"documents": [SOUP, {"text": BRIDGE, "url": "https://example.org/b"}]}


@pytest.fixture
def client(url, monkeypatch, tiny_tracer):
    script(monkeypatch, tiny_tracer, SAID)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def taken(provenance):
    return provenance["question"], [document.get("text") for document in provenance["documents"]]


def test_text_completions_whole_and_streamed(client):
    reply = client.completions.create(model="any", prompt=[PROMPT, "Hi?"], logprobs=2)
    first, second = reply.choices
    assert (reply.object, first.text, first.finish_reason, second.index) == (
        "text_completion",
        SAID,
        "stop",
        1,
    )
    assert (taken(first.provenance), taken(second.provenance)) == ((QUESTION, [SOUP, BRIDGE]), ("Hi?", []))
    places = zip(first.logprobs.tokens, first.logprobs.text_offset, strict=True)
    assert "".join(first.logprobs.tokens) == SAID and all(SAID.startswith(*place) for place in places)
    chunks = [
        one.choices[0]
        for one in client.completions.create(model="any", prompt=PROMPT, logprobs=0, stream=True)
    ]
    assert ("".join(one.text for one in chunks), chunks[-1].finish_reason) == (SAID, "stop")
    assert [
        at for one in chunks if one.logprobs for at in one.logprobs.text_offset
    ] == first.logprobs.text_offset
    assert taken(chunks[-2].provenance) == taken(first.provenance)


def test_responses(client):
    reply = client.responses.create(model="any", input=QUESTION, instructions="Be brief.", extra_body=LINKED)
    assert openai.types.responses.Response.model_validate(reply.to_dict()).output_text == SAID
    (link,) = reply.output[0].content[0].annotations
    assert (reply.status, link.url, link.end_index) == ("completed", "https://example.org/b", len(SAID))
    assert reply.provenance["claims"][0]["support"] == "supported"
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
        {"type": "function_call", "call_id": "c1", "name": "search", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": BRIDGE},
    ]
    reply = client.responses.create(model="any", input=items, max_output_tokens=2, top_logprobs=1)
    assert (reply.incomplete_details.reason, reply.usage.output_tokens) == ("max_output_tokens", 2)
    assert (taken(reply.provenance), len(reply.output[0].content[0].logprobs)) == ((QUESTION, [BRIDGE]), 2)


def test_a_model_is_found_by_an_id_with_slashes(client, url, tiny_tracer):
    (listed,) = client.models.list()
    assert "/" in listed.id and client.models.retrieve(listed.id) == listed
    assert httpx.get(f"{url}/v1/models/{listed.id}").json()["id"] == tiny_tracer.model.name
    with pytest.raises(openai.NotFoundError, match="There is no model"):
        client.models.retrieve("other/model")


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("completions", {"prompt": [1, 2]}, "prompt must be a string"),
        ("completions", {"prompt": "Hi", "echo": True}, "echo is not supported"),
        ("completions", [], "The body"),
        ("responses", {"input": "Hi", "stream": True}, "stream is not supported"),
        ("responses", {"input": "Hi", "previous_response_id": "resp_1"}, "Nothing is stored"),
        ("responses", {"input": "Hi", "text": {"format": {"type": "json_object"}}}, "text.format"),
        ("responses", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
        ("responses", {"input": 7}, "input must be"),
        ("trace", {"messages": [{"role": "user", "content": "Hi"}]}, "answer is missing"),
        ("trace", {"question": "Hi", "answer": "Hi"}, "documents is missing"),
        (
            "rerank",
            {"query": "Hi", "documents": [{"a": "b"}], "rank_fields": ["c"]},
            "none of the rank_fields",
        ),
        ("rerank", {"query": "Hi", "documents": "text"}, "must be a list"),
    ],
)
def test_what_a_route_cannot_do_is_refused_by_name(url, path, body, message):
    response = httpx.post(f"{url}/v1/{path}", json=body)
    assert response.status_code == 400 and message in response.json()["error"]["message"]


def test_trace_takes_messages(url):
    asked, answered = {"role": "user", "content": PROMPT}, {"role": "assistant", "content": SAID}
    traced = httpx.post(f"{url}/v1/trace", json={"messages": [asked, answered]}).json()
    assert (taken(traced), traced["answer"]) == ((QUESTION, [SOUP, BRIDGE]), SAID)
    assert traced == httpx.post(f"{url}/v1/trace", json={"messages": [asked], "answer": SAID}).json()


@pytest.mark.parametrize("path", ["trace", "chat/completions"])
def test_top_k_and_verify_work_on_documents_inside_messages(client, url, path):
    body = {"messages": [{"role": "user", "content": PROMPT}], "answer": SAID, "top_k": 1, "verify": True}
    reply = httpx.post(f"{url}/v1/{path}", json=body).json()
    result = reply["choices"][0]["message"]["provenance"] if "choices" in reply else reply
    citation = result["spans"][0]["citations"][0]
    assert (result["documents"][0]["relevance"], citation["document"], "fall" in citation) == (0, 1, True)
    assert result["documents"][1]["text"][citation["start"] : citation["end"]] == citation["quote"]


def test_a_record_is_a_document(url):
    documents = [{"bridge": "Velmor", "opened": 1987}, {"title": "Soup", "snippet": SOUP}]
    traced = httpx.post(
        f"{url}/v1/trace", json={"question": QUESTION, "documents": documents, "answer": SAID}
    )
    citation = traced.json()["claims"][0]["citations"][0]
    assert citation["quote"] in '{"bridge": "Velmor", "opened": 1987}'


def test_rerank_honours_coheres_options(url, tiny_tracer):
    def scores(results):
        return [(one.index, getattr(one, "relevance_score", None) or one.relevance) for one in results]

    first, second = cohere.Client("unused", base_url=url), cohere.ClientV2("unused", base_url=url)
    records = [{"name": "Soup", "about": SOUP, "note": BRIDGE}, {"name": "Bridge", "about": BRIDGE}]
    reply = first.rerank(
        query=QUESTION, documents=records, rank_fields=["about", "name"], return_documents=True
    )
    texts = [f"about: {record['about']}\nname: {record['name']}" for record in records]
    assert scores(reply.results) == scores(tiny_tracer.rerank(QUESTION, texts))
    assert [one.document.name for one in reply.results] == [
        records[one.index]["name"] for one in reply.results
    ]
    assert first.rerank(query=QUESTION, documents=[SOUP], return_documents=False).results[0].document is None

    tokenizer, long = tiny_tracer.model.tokenizer, [SOUP * 2000, BRIDGE]
    cut = [tokenizer.decode(tokenizer.encode(text[:200], add_special_tokens=False)[:5]) for text in long]
    reply = second.rerank(model="any", query=QUESTION, documents=long, max_tokens_per_doc=5)
    assert scores(reply.results) == scores(tiny_tracer.rerank(QUESTION, cut))
