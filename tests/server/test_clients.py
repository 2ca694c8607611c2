"""Frameworks with their own prompts and their own OpenAI clients, and no adapter of ours."""

import json

import pytest
from serving import script
from tiny import BRIDGE, QUESTION, SOUP

from headtrace.server.api import completions

SAID = "The Velmor bridge opened in 1987."
LONG = f"{SOUP}\n\nServe it hot."
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]


@pytest.fixture
def taken(monkeypatch, tiny_tracer):
    """The question and the documents in each reply's provenance, which most of these clients drop."""
    script(monkeypatch, tiny_tracer, SAID)
    found, message = [], completions._message

    def noted(deltas, result):
        found.append((result.question, [document.text for document in result.documents]))
        return message(deltas, result)

    monkeypatch.setattr(completions, "_message", noted)
    return found


def test_langchain(url, taken):
    from langchain_core.documents import Document
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI, OpenAI

    address = {"base_url": f"{url}/v1", "api_key": "unused", "max_tokens": 4096}
    model = ChatOpenAI(**address)
    prompt = ChatPromptTemplate.from_template(
        "Be brief.\nQuestion: {question} \nContext: {context} \nAnswer:"
    )
    joined = {"question": QUESTION, "context": f"{SOUP}\n\n{BRIDGE}"}
    unjoined = {"question": QUESTION, "context": [Document(SOUP, metadata={"page": 1}), Document(BRIDGE)]}
    called = AIMessage("", tool_calls=[{"id": "c1", "name": "search", "args": {}}])
    hits = ToolMessage(json.dumps([{"text": SOUP}, {"text": BRIDGE}]), tool_call_id="c1")
    answers = [
        "".join(chunk.text for chunk in (prompt | model).stream(joined)),
        (prompt | model).invoke(unjoined).text,
        (prompt | ChatOpenAI(**address, use_responses_api=True)).invoke(joined).text,
        OpenAI(**address).invoke(prompt.messages[0].prompt.format(**joined)),
        model.bind_tools(TOOLS).invoke([("user", QUESTION), called, hits]).text,
    ]
    assert (answers, taken) == ([SAID] * 5, [(QUESTION, [SOUP, BRIDGE])] * 5)


@pytest.mark.parametrize("is_chat_model", [False, True])
def test_llamaindex(url, taken, is_chat_model):
    from llama_index.core import get_response_synthesizer
    from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
    from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.openai_like import OpenAILike

    class Shelf(BaseRetriever):
        def _retrieve(self, _):
            about = {"page_label": "1", "file_path": "/shelf/a.pdf"}
            return [NodeWithScore(node=TextNode(text=text, metadata=about)) for text in (LONG, BRIDGE)]

    llm = OpenAILike(model="any", api_base=f"{url}/v1", api_key="unused", is_chat_model=is_chat_model)
    for mode in ("compact", "tree_summarize", "refine"):
        engine = RetrieverQueryEngine(Shelf(), get_response_synthesizer(llm, response_mode=mode))
        assert str(engine.query(QUESTION)) == SAID
    assert taken == [(QUESTION, texts) for texts in ([LONG, BRIDGE], [LONG, BRIDGE], [LONG], [BRIDGE])]
    taken.clear()
    chat = ContextChatEngine.from_defaults(Shelf(), llm=llm, system_prompt="Be kind.")
    assert str(chat.chat("Who built it?")) == "".join(chat.stream_chat(QUESTION).response_gen) == SAID
    CondensePlusContextChatEngine.from_defaults(Shelf(), llm=llm).chat(QUESTION)
    CitationQueryEngine(Shelf(), llm=llm).query(QUESTION)
    assert taken[1:3] == [(QUESTION, [LONG, BRIDGE])] * 2
    assert taken[3] == (QUESTION, [f"Source 1:\n{LONG}", f"Source 2:\n{BRIDGE}"])


def test_haystack(url, taken):
    from haystack import Document
    from haystack.components.builders import ChatPromptBuilder
    from haystack.components.generators.chat import OpenAIChatGenerator
    from haystack.dataclasses import ChatMessage
    from haystack.utils import Secret

    generator = OpenAIChatGenerator(Secret.from_token("unused"), api_base_url=f"{url}/v1")
    loop = "{% for document in documents %}\n    {{ document.content }}\n{% endfor %}"
    for template in (
        f"Answer from this.\n\nContext:\n{loop}\n\nQuestion: {{{{ question }}}}\nAnswer:",
        f"According to the following documents:\n{loop}\nAnswer the given question: {{{{ question }}}}",
    ):
        builder = ChatPromptBuilder([ChatMessage.from_user(template)], required_variables="*")
        prompt = builder.run(question=QUESTION, documents=[Document(content=LONG), Document(content=BRIDGE)])
        assert generator.run(prompt["prompt"])["replies"][0].text == SAID
    assert taken == [(QUESTION, [LONG, BRIDGE])] * 2


def test_open_webuis_default_chat_gets_an_answer_with_its_own_numbers(chat, taken):
    numbered = (1, SOUP), (1, "Salt it."), (2, BRIDGE)
    sources = "\n".join(f'<source id="{number}">{text}</source>' for number, text in numbered)
    messages = [
        {
            "role": "user",
            "content": f"### Task:\nCite them.\n\n<context>\n{sources}\n</context>\n\n{QUESTION}",
        }
    ]
    reply = chat.create(model="any", messages=messages, tools=TOOLS, extra_body={"citation_markers": True})
    assert (reply.choices[0].message.content, taken) == (
        f"{SAID} [2]",
        [(QUESTION, [SOUP, "Salt it.", BRIDGE])],
    )
