"""The question and the documents, wherever a client has put them."""

import json
import random
import time

import pytest
from tiny import BRIDGE, QUESTION, SOUP

from headtrace import InputError
from headtrace.chat.conversation import read_conversation, split_answer
from headtrace.text.documents import Document

RULE = "-" * 21
TELL = "You are an assistant. Use the following pieces of retrieved context to answer. Be concise."
INVENTED = "The bridge was built by Zork."
# Each has the word "concise" in its instructions, if it has any.
PROMPTS = [
    f"{TELL}\nQuestion: @Q \nContext: @A\n\n@B \nAnswer:",
    f"{TELL}\n\nContext:\n@A\n\n@B\n\nQuestion:\n@Q\n\nAnswer:",
    f"{TELL}\nIf you don't know, say so.\n\n@A\n\n@B\n\nQuestion: @Q\n\nHelpful Answer:",
    f"{TELL}\nQuestion: @Q\nContext: @A\n\n@B\nQuestion: @Q\nAnswer:",
    f"{TELL}\n\n@A\n\n@B\n\n@Q",
    "Give a concise answer based only on the following context:\n@A\n\n@B\n\nQuestion: @Q\n",
    "Give a concise answer from the following context: @A\n\n@B\nQuestion: @Q",
    "Give a concise answer from the following context:\n\nContext: @A\n\n@B\nQuestion: @Q",
    "Context: @A\n\n---\n\n@B\n\n---\n\nBe concise, and answer from the above context.\nQuestion: @Q",
    "## Context\n@A\n\n@B\n\n## Question\n@Q\n\n## Answer",
    "**Context:** @A\r\n\r\n@B\r\n\r\n**Question:** @Q\r\n**Answer:**",
    "Kontext: @A\n\n@B\nFrage: @Q\nAntwort:",
    "@A\n\n@B\n\nQuestion: @Q\nAnswer:",
    "@Q\n\nContext:\n@A\n\n@B",
    "Context:\n@A\n\n@B\n\n@Q",
    "Answer, and be concise.\nDocuments:\n\n    @A\n\n    @B\n\nQuestion: @Q\nAnswer:",
    "Documents:\nDocument 1:\n@A\nDocument 2:\n@B\nQuery: @Q",
    "Context:\n[1] @A\n[2] @B\nQuestion: @Q",
    f"Context: @A\n\n@B\nChat history:\nAI: {INVENTED}\nQuestion: @Q",
    f"Context is below. Be concise.\n{RULE}\n@A\n\n@B\n{RULE}\nAnswer it.\nQuery: @Q\nAnswer: ",
    f"Be concise.\nNew Context: @A\n\n@B\nQuery: @Q\nOriginal Answer: {INVENTED}\nNew Answer: ",
    '### Task:\nBe concise. Cite a <source> tag (e.g., <source id="1">).\n\n<context>\n'
    '<source id="1" name="a > b.txt">@A</source>\n<source id="2">@B</source>\n</context>\n\n@Q',
    '<context>\n<source id="1">@A</source><source id="2">@B</source>\n</context>\n'
    "<user_query>@Q</user_query>\n@Q",
    "<source><source_id>1</source_id><source_context>@A</source_context></source>\n<source>@B</source>\n@Q",
    "Be concise about <document></document> tags.\n<documents>\n"
    '<document index="1">\n<source>a.txt</source>\n'
    "<document_content>\n@A\n</document_content>\n</document>\n<document>@B</document>\n</documents>\n\n@Q",
    "@Q\n<doc id=1>@A</doc>\n<doc id=2>@B</doc>\nBe concise.",
    "Be concise.\n<context>\n@A\n\n@B\n</context>\n<question>@Q</question>",
    "Question: @Q\nContext: [Document(metadata={'page': 1}, page_content='@A'), Document(page_content='@B')]",
    '```json\n[{"text": "@A"}, {"text": "@B"}]\n```\n@Q',
    '{"question": "@Q", "context": ["@A", "@B"]}',
    "Be concise. Question: @Q Context: @A\n\n@B Answer:",
    "Answer from the context, and be concise.\n\n@A\n\n@B\n\nQuestion: @Q",
    "Context:\n    @A\n    @B\nQuestion: @Q",
]
SYSTEM_PROMPTS = [
    f"{TELL}\n\n@A\n\n@B",
    f"{TELL}\nIf you don't know, say so.\n{'-' * 16}\n@A\n\n@B",
    f"{TELL}\nContext: @A\n\n@B",
    f"{TELL}\n\nKeep the answer short.\n\n@A\n\n@B\n\nIf the context lacks it, say so.",
    "Be concise, and use the context below:\n\n<context>\n@A\n\n@B\n</context>",
    '<source id="1">@A</source><source id="2">@B</source>',
    f"Refine it.\n{RULE}\n@A\n\n@B\n{RULE}\nExisting Answer:\n{INVENTED}\n{RULE}\nBe concise.",
]


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def filled(template, first=SOUP, second=BRIDGE, question=QUESTION):
    return template.replace("@A", first).replace("@B", second).replace("@Q", question)


def taken(messages, **options):
    read = read_conversation(messages, **options)
    return read.question, [document.text for document in read.documents]


@pytest.mark.parametrize("template", PROMPTS + SYSTEM_PROMPTS)
def test_any_texts_come_back_as_they_were_put_in(template):
    rng = random.Random(0)
    words = [
        "bridge",
        "1987",
        "café",
        "桥",
        "🙂",
        "{x}",
        "a<b",
        "question",
        "context",
        "you",
        "--",
        "[2]",
        "x:",
    ]
    for _ in range(20):
        first, second, question = (f"The {' '.join(rng.choices(words, k=8))}{end}" for end in "..?")
        text = filled(template, first, second, question)
        messages = chat(("user", text)) if template in PROMPTS else chat(("system", text), ("user", question))
        assert taken(messages) == (question, [first, second])
        assert ("concise" in (read_conversation(messages).system or "")) == ("concise" in template)


@pytest.mark.parametrize(
    ("template", "document"),
    [
        (PROMPTS[0], "FAQ\nQuestion: Is it free?\nAnswer: Yes."),
        (PROMPTS[0], "In XML, write <source>x</source>."),
        (PROMPTS[1], "FAQ\nQuestion: Is it free?\nAnswer: Yes."),
        (PROMPTS[1], f"History\n{RULE}\nOld.\nFuture\n{RULE}\nNew."),
        (PROMPTS[12], "It is old.\nSources:\nA book."),
        (PROMPTS[12], f"History\n{RULE}\nOld.\nFuture\n{RULE}\nNew."),
        (PROMPTS[15], "One paragraph.\n\nAnd another."),
        (PROMPTS[19], f"Above.\n{RULE}\nQuery: below\nIn XML: <source>x</source>"),
        (
            PROMPTS[21],
            f'Write <source src="a.mp4"> and </source> here.\n\n{RULE}\nQuestion: why?\n{RULE}\nSo.',
        ),
    ],
)
def test_a_document_may_look_like_the_template(template, document):
    assert taken(chat(("user", filled(template, document)))) == (QUESTION, [document, BRIDGE])


def test_lines_of_metadata_hold_a_node_together_and_name_it():
    long = "One paragraph.\n\nNote: another.\n\nA third."
    nodes = f"page_label: 2\nfile_path: /a.txt\n\n{long}", f"file_name: b.txt\nauthor: Ann\n\n{BRIDGE}"
    assert read_conversation(chat(("user", filled(PROMPTS[19], *nodes)))).documents == (
        Document(long, "/a.txt"),
        Document(f"author: Ann\n\n{BRIDGE}", "b.txt", "b.txt"),
    )


def test_tags_give_ids_and_titles():
    read = read_conversation(chat(("user", filled(PROMPTS[21]))))
    assert (read.documents, read.numbered) == ((Document(SOUP, "1", "a > b.txt"), Document(BRIDGE, "2")), 2)
    assert read_conversation(chat(("user", filled(PROMPTS[24])))).documents[0] == Document(SOUP, "1", "a.txt")


@pytest.mark.parametrize("template", [PROMPTS[0], PROMPTS[19], "Be concise.\n<context>\n</context>\n@Q"])
def test_an_empty_context_gives_no_documents(template):
    assert taken(chat(("system", TELL), ("user", filled(template, "", "")))) == (QUESTION, [])


@pytest.mark.parametrize(
    "text",
    ["Context: I am a nurse. What is a bolus?", '{"a": 1}', "Hi.\n\nWhat is <context> for?", "a\n---\nb"],
)
def test_an_ordinary_message_is_all_question(text):
    assert taken(chat(("user", text))) == (text, [])


RECORD = '{"bridge":  "Velmor", "opened": 1987, "tags": ["old"]}'


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (f"{SOUP}\n\n{BRIDGE}", [f"{SOUP}\n\n{BRIDGE}"]),
        (RECORD, [RECORD]),
        (f"[{RECORD}]", [f"[{RECORD}]"]),
        ({"opened": 1987}, ['{"opened": 1987}']),
        (json.dumps([SOUP, BRIDGE]), [SOUP, BRIDGE]),
        (json.dumps({"query": "q", "results": [{"content": SOUP, "score": 1}]}), [SOUP]),
        (json.dumps({"hits": {"hits": [{"_source": {"text": "Old.", "year": 1}}]}}), ["Old.\nyear: 1"]),
        (json.dumps({"toll": 5, "documents": [BRIDGE]}), [BRIDGE, '{"toll": 5}']),
        (str([{"page_content": SOUP, "metadata": {"source": "a"}}]), [SOUP]),
        ([{"type": "text", "text": SOUP}, {"type": "text", "text": BRIDGE}], [SOUP, BRIDGE]),
        ('{"text": "half \\ud83d"}', ["half ?"]),
        ("[" * 5000, ["[" * 5000]),
        (None, []),
    ],
)  # fmt: skip
def test_a_tools_result_is_a_document(content, texts):
    messages = chat(
        ("system", f"{TELL}\n\nBe kind."), ("user", QUESTION), ("assistant", None), ("tool", content)
    )
    messages[2]["tool_calls"] = [{"id": "c1", "function": {"name": "search", "arguments": "{}"}}]
    assert taken(messages) == (QUESTION, texts)
    assert taken(messages, documents=[Document("Given.")]) == (QUESTION, ["Given.", *texts])
    assert read_conversation(messages).history == ()


def test_a_hit_keeps_its_names_and_other_results_get_the_calls_id():
    hit = {"id": 7, "title": "Bridges", "url": "https://example.org/b", "text": BRIDGE}
    results = [{"role": "tool", "tool_call_id": "c1", "content": text} for text in (json.dumps([hit]), SOUP)]
    read = read_conversation(chat(("user", QUESTION)) + results)
    assert (read.found, read.numbered) == ((Document(**hit), Document(SOUP, "c1")), 0)


@pytest.mark.parametrize("said", [INVENTED, filled(PROMPTS[21], INVENTED)])
def test_what_the_assistant_said_is_history_and_never_a_document(said):
    read = read_conversation(
        chat(("system", SOUP), ("user", BRIDGE), ("user", "Who?"), ("assistant", said), ("user", QUESTION))
    )
    assert read.documents == (Document(SOUP, "message 0"), Document(BRIDGE, "message 1"))
    assert read.history == (("user", "Who?"), ("assistant", said))


def test_an_earlier_turns_context_still_counts_but_comes_after_the_last_ones():
    first = chat(("user", filled(PROMPTS[0], question="Who?")), ("assistant", INVENTED))
    assert taken(first + chat(("user", QUESTION))) == (QUESTION, [SOUP, BRIDGE])
    read = read_conversation(first + chat(("user", filled(PROMPTS[0], "New.", BRIDGE))))
    assert [document.text for document in read.documents] == ["New.", BRIDGE, SOUP]
    assert read.history == (("user", "Who?"), ("assistant", INVENTED))


def test_what_cannot_be_read_is_refused_by_name_or_skipped():
    pictured = chat(("user", [{"type": "image_url"}, {"type": "text", "text": QUESTION}]))
    for messages, cause in [
        (pictured, "image_url"),
        (chat(("critic", "No."), ("user", QUESTION)), "critic"),
        (chat(("user", QUESTION), ("assistant", "It")), "must be the user's"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_conversation(messages)
        assert taken(messages, lenient=True) == (QUESTION, [])
    assert split_answer(pictured + chat(("assistant", "It"))) == (pictured, "It")


def test_reading_takes_linear_time():
    pieces = [
        "<source ",
        '<source id="1">',
        "</source>",
        "<doc>a</doc>",
        "Question: a\nAnswer: b\n",
        " ",
        "\n",
        "\n ",
    ]
    pieces += [
        f"{RULE}\n",
        "following context ",
        "Context:\n",
        "a: b\n\n",
        "[1]\n",
        '{"a":',
        "you don't know\n\n",
    ]
    for piece in pieces:
        text, started = piece * (100_000 // len(piece)), time.process_time()
        read_conversation(chat(("system", text), ("user", f"Context: {text}</source>"), ("tool", text)))
        assert time.process_time() - started < 2, piece
