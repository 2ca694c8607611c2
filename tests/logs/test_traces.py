"""The files in logs/ were written by the tools themselves: see the README there."""

import gzip
import json
import random
from itertools import permutations
from pathlib import Path

import pytest

from headtrace import InputError
from headtrace.audit.log_rows import log_rows
from headtrace.logs.columns import logged_row, parse_columns, row_id
from headtrace.logs.traces import log_files

LOGS = Path(__file__).parent / "samples"
OPENED, LONG, TOLL = (
    "The Velmor bridge opened in 1987.",
    "It is 412 m long.\n\nIts deck is steel.",
    "The toll is $2.50.",
)
ASKED, SAID = "When did the bridge open?", "It opened in 1987."
OF_LANGCHAIN = [
    (ASKED, [OPENED, LONG], SAID),
    ("What is the toll?", [OPENED, LONG, TOLL], TOLL),  # a rewritten query, two retrievers, and a grader
    ("Which year was it?", [OPENED], "It opened in 1978."),  # no retriever
    ("When was it opened?", [OPENED], "In 1987."),  # an agent with a tool
]
DECORATED = [("What is the deck made of?", [LONG], "It is steel.")]


def read(path, *columns, others=()):
    """The good rows by id, and the causes of the bad ones by id."""
    good, bad, chosen = {}, {}, parse_columns(columns)
    for raw in log_rows(path, chosen, others):
        try:
            if raw.fault:
                raise InputError(raw.fault)
            row = logged_row(raw.fields, chosen)
            good[row_id(raw.fields, chosen)] = (
                row.question,
                [found.text for found in row.documents],
                row.answer,
            )
        except InputError as error:
            bad[row_id(raw.fields, chosen)] = str(error)
    return good, bad


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(name, kind, given, output, start=None, trace="t", **more):
    parent = None if name == "root" else "root"
    fields = {"id": name, "trace_id": trace, "parent_run_id": parent, "run_type": kind, "start_time": start}
    return fields | {"inputs": given, "outputs": output} | more


def search(name, query, *texts, **more):
    documents = [{"page_content": text} for text in texts]
    return run(name, "retriever", {"query": query}, {"documents": documents}, **more)


def call(name, prompt, reply, **more):
    given = {"messages": [{"role": "user", "content": prompt}]}
    return run(
        name, "llm", given, {"choices": [{"message": {"role": "assistant", "content": reply}}]}, **more
    )


def filled(question, context=OPENED):
    return f"Context: {context}\nQuestion: {question}"


@pytest.mark.parametrize(
    "path", [*LOGS.glob("lang*"), *LOGS.glob("phoenix*"), *LOGS.glob("openinf*")], ids=lambda path: path.name
)
def test_what_each_tool_writes_of_one_application(path):
    good, bad = read(path)
    found, expected = sorted(good.values()), sorted(OF_LANGCHAIN + DECORATED * path.name.startswith("lang"))
    if "frame.json" in path.name:  # pandas rounds times to milliseconds, so two retrievers tie
        found, expected = ([(row[0], set(row[1]), row[2]) for row in rows] for rows in (found, expected))
    assert found == expected
    (cause,) = bad.values()
    assert "The run failed" in cause and "overloaded" in cause and "Traceback" not in cause


@pytest.mark.parametrize("name", ["genai-otlp.json.gz", "genai-console.json.gz"])
def test_genai_spans_and_their_documents_without_text(name, caplog):
    good, bad = read(LOGS / name)
    assert list(good.values()) == [(ASKED, [OPENED], SAID), ("What is the toll?", [TOLL], TOLL)]
    without_text, failed = bad.values()
    assert "no text for its documents" in without_text and "overloaded" in failed
    assert "no text, for which the prompt's documents are taken: 1" in caplog.text


@pytest.mark.parametrize(
    "path", [*LOGS.glob("deepeval*"), *LOGS.glob("ragas*"), *LOGS.glob("llama*")], ids=lambda path: path.name
)
def test_documents_of_evaluation_tools_have_their_text_and_id(path):
    (row,) = (logged_row(raw.fields, {}) for raw in log_rows(path))
    assert (row.question, row.answer) == (ASKED, SAID)
    assert [(found.id, found.text) for found in row.documents] == [("d1", OPENED), ("d2", LONG)]


@pytest.mark.parametrize("name", ["plain", "grader", "target"])
def test_azures_results_give_the_applications_answer(name):
    assert read(LOGS / f"azure-{name}.json") == ({None: (ASKED, [OPENED], SAID)}, {})


def test_a_run_that_lists_its_ancestors_has_the_last_as_its_parent(tmp_path):
    rows = [ROOT, search("a", ASKED, OPENED), search("b", ASKED, OPENED, TOLL)]
    for row, ancestors in zip(rows, ([], ["root"], ["root", "a"]), strict=True):
        rows[rows.index(row)] = row | {"trace_id": None, "parent_run_id": None, "parent_run_ids": ancestors}
    assert read(saved(tmp_path / "log.json", [{"items": rows}])) == ({"root": (ASKED, [OPENED], SAID)}, {})


def test_named_columns_tell_one_row_from_a_wrapper(tmp_path):
    row = {"frage": ASKED, "results": [{"nr": 1, "text": OPENED}], "antwort": SAID}
    for content in (row, {"name": "Mine", "date": "Monday", "zeilen": [row]}):
        path = saved(tmp_path / "log.json", [content])
        good, _ = read(path, "question=frage", "documents=results", "answer=antwort")
        assert good == {None: (ASKED, [OPENED], SAID)}


def test_rows_come_in_any_order_and_later_traces_do_not_move_earlier_ones(tmp_path):
    runs = list(map(json.loads, gzip.decompress((LOGS / "langsmith.jsonl.gz").read_bytes()).splitlines()))
    expected = read(LOGS / "langsmith.jsonl.gz")
    for seed in range(3):
        random.Random(seed).shuffle(runs)
        before = read(saved(tmp_path / "log.jsonl", runs))
        assert before == expected
        after, _ = read(saved(tmp_path / "log.jsonl", [*runs, call("new", filled(ASKED), SAID, trace="0")]))
        assert list(after) == [*before[0], "0"]


def test_pages_of_an_api_may_part_a_trace_and_overlap(tmp_path):
    rows = json.loads(gzip.decompress((LOGS / "langfuse-page.json.gz").read_bytes()))["data"]
    pages = saved(tmp_path / "pages.jsonl", [{"data": rows[:6], "meta": {}}, {"data": rows[4:], "meta": {}}])
    assert read(pages) == read(LOGS / "langfuse-page.json.gz")


ROOT = run("root", "chain", {"question": ASKED}, {"answer": SAID})
TRACES = {
    "a rewrite and a grader, with no root and no times": [
        call("a", "Rewrite: " + ASKED, "bridge opening"),
        search("b", "bridge opening", OPENED),
        call("c", filled(ASKED), SAID),
        call("d", f"Does {OPENED} back this? {SAID}", "yes"),
    ],
    "a retry": [
        search("a", ASKED, OPENED),
        call("b", filled(ASKED), "", error="429"),
        call("c", filled(ASKED), SAID),
    ],
    "a retriever that wraps another": [
        ROOT,
        search("a", ASKED, OPENED),
        search("b", ASKED, OPENED, TOLL, parent_run_id="a"),
    ],
    "a template of an unknown form": [search("a", ASKED, OPENED), call("b", f"{OPENED} // {ASKED}", SAID)],
    "a rewrite, and no call for the answer": [
        ROOT,
        call("a", "Rewrite", "Keywords: x"),
        search("b", "x", OPENED),
    ],
    "the root alone": [ROOT | {"outputs": {"answer": SAID, "context": [{"page_content": OPENED}]}}],
    "nested runs": [ROOT | {"child_runs": [search("a", ASKED, OPENED)]}],
    "a trace with its observations": [
        {
            "id": "t",
            "input": json.dumps(ASKED),
            "output": SAID,
            "observations": [{"traceId": "t", "type": "RETRIEVER", "output": json.dumps([OPENED])}],
        }
    ],
    "a reranker": [
        {"context": {"trace_id": "t"}, "attributes": {"openinference.span.kind": kind} | attributes}
        for kind, attributes in {
            "CHAIN": {"input.value": ASKED, "output.value": SAID},
            "RETRIEVER": {
                f"retrieval.documents.{at}.document.content": text for at, text in enumerate([TOLL, OPENED])
            },
            "RERANKER": {"reranker.output_documents.0.document.content": OPENED},
        }.items()
    ],
}


@pytest.mark.parametrize("name", TRACES)
def test_the_answer_among_a_traces_steps(tmp_path, name):
    assert read(saved(tmp_path / "log.jsonl", TRACES[name])) == ({"t": (ASKED, [OPENED], SAID)}, {})


def observed(kind, given, output, **more):
    return {"traceId": "t", "type": kind, "input": given, "output": output} | more


def without_id(row):
    return {name: value for name, value in row.items() if name != "id"}


def genai(documents, **more):
    asked, said = (
        [{"role": role, "parts": [{"type": "text", "content": text}]}]
        for role, text in (("user", ASKED), ("assistant", SAID))
    )
    named = {"input.messages": asked, "output.messages": said, "retrieval.documents": documents} | more
    return {f"gen_ai.{name}": json.dumps(value) for name, value in named.items()}


FOUND, GENERATED = observed("RETRIEVER", ASKED, [OPENED]), observed("GENERATION", ASKED, SAID)
SPARSE = {
    "parents but no ids": list(
        map(
            without_id, [ROOT, search("a", ASKED, OPENED), run("b", "chain", {"input": "x"}, {"output": "y"})]
        )
    ),
    **{
        f"a stray {kind}": [FOUND, GENERATED, observed(kind, "cache miss", "went on")]
        for kind in ("EVENT", "TOOL", "GUARDRAIL", "SPAN", "FUTURE")
    },
    "a root among rows with no parents": [
        observed("SPAN", {"message": ASKED}, {"reply": SAID}),
        observed("RETRIEVER", "bridge", [OPENED]),
        observed("GENERATION", "Go on.", SAID),
    ],
    "a retrieval as a plain span": [observed("SPAN", ASKED, [OPENED], name="retrieve"), GENERATED],
    "a prompt that only instructs": [FOUND, observed("GENERATION", "Answer from the context.", SAID)],
    "a rewrite with no time": [FOUND, GENERATED, observed("GENERATION", "Rewrite it.", "bridge year")],
    "times on some rows": [
        FOUND,
        observed("GENERATION", ASKED, "A draft.", startTime="2025-01-01T00:00:01Z"),
        GENERATED | {"startTime": "2025-01-01T00:00:02Z"},
    ],
    "an answer that the application changed": [
        ROOT,
        search("a", ASKED, OPENED),
        call("b", filled(ASKED), "It was 1990."),
    ],
    "a call given its variables": [observed("GENERATION", {"question": ASKED, "context": [OPENED]}, SAID)],
    "observations without their trace's id": [
        {
            "id": "t",
            "input": ASKED,
            "output": SAID,
            "observations": [{"type": "RETRIEVER", "output": [OPENED]}],
        }
    ],
    "documents on the call's own span": [{"trace_id": "t", "attributes": genai([{"content": OPENED}])}],
}


@pytest.mark.parametrize("name", SPARSE)
def test_rows_with_few_fields_in_every_order(tmp_path, name):
    for rows in permutations(SPARSE[name]):
        assert read(saved(tmp_path / "log.jsonl", rows)) == ({"t": (ASKED, [OPENED], SAID)}, {})


@pytest.mark.parametrize(
    "found",
    [
        [{"id": "d1"}],
        ["doc_123", "docs/bridge.md#2"],
        ["Bridge guide.pdf", "大桥-2"],
        [OPENED, "d2"],
        "d1, d2",
    ],
)
@pytest.mark.parametrize("text", [TOLL, "大桥于1987年开通。"])
def test_calls_with_no_trace_stand_alone_and_say_when_documents_lack_text(tmp_path, found, text):
    rows = [genai(found) | {"gen_ai.operation.name": "chat"}, {"attributes": genai([{"content": text}])}]
    good, bad = read(saved(tmp_path / "log.jsonl", rows))
    assert list(good.values()) == [(ASKED, [text], SAID)] and "no text for its documents" in bad[None]


def said(*texts):
    return [{"role": "assistant", "content": text} for text in texts]


BOTH = {"choices": [{"message": message} for message in said(SAID, TOLL)]}


@pytest.mark.parametrize(
    "output",
    [
        BOTH,
        said(SAID, TOLL),
        {"choices": [{"text": SAID}, {"text": TOLL}]},
        {"generations": [[{"text": SAID}, {"text": TOLL}]]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}} for text in (SAID, TOLL)]},
    ],
)
def test_each_choice_is_a_row(tmp_path, output):
    chat = {
        "id": "t",
        "messages": [{"role": "user", "content": filled(ASKED)}],
        "response": json.dumps(output),
    }
    plain = {"id": "t", "question": ASKED, "contexts": [OPENED], "response": output}
    for rows in ([FOUND, observed("GENERATION", ASKED, output)], [chat], [plain]):
        good, _ = read(saved(tmp_path / "log.jsonl", rows))
        assert good == {"t": (ASKED, [OPENED], SAID), "t-2": (ASKED, [OPENED], TOLL)}


@pytest.mark.parametrize(
    ("returned", "answers"),
    [
        (TOLL, [TOLL]),
        (BOTH, [SAID, TOLL]),
        (f"{SAID} It is free.", [f"{SAID} It is free."]),
        ("大桥于1978年开通。", ["大桥于1978年开通。"]),
        ("ok", [SAID, TOLL]),
        ("<generator object chat at 0x7f>", [SAID, TOLL]),
        (f"content='{SAID}' id='1'", [SAID, TOLL]),
        (["It opened", " in 1987."], [SAID, TOLL]),
    ],
)
def test_all_that_the_application_returned_is_audited(tmp_path, returned, answers):
    asked = call("b", filled(ASKED), "") | {"outputs": BOTH}
    good, _ = read(saved(tmp_path / "log.jsonl", [ROOT | {"outputs": {"output": returned}}, asked]))
    assert [answer for *_, answer in good.values()] == answers


def test_keys_in_fullwidth_letters(tmp_path):
    def wide(value):
        if isinstance(value, dict):
            return {"".join(chr(ord(own) + 0xFEE0) for own in key): wide(value[key]) for key in value}
        return list(map(wide, value)) if isinstance(value, list) else value

    for rows in (
        [ROOT, search("a", ASKED, OPENED), call("b", ASKED, SAID)],
        [FOUND, GENERATED],
        SPARSE["documents on the call's own span"],
        TRACES["a reranker"],
        TRACES["nested runs"],
        TRACES["a trace with its observations"],
    ):
        assert read(saved(tmp_path / "log.jsonl", wide(rows))) == ({"t": (ASKED, [OPENED], SAID)}, {})


def test_an_answer_that_was_logged_as_a_number(tmp_path):
    good, _ = read(saved(tmp_path / "log.jsonl", [FOUND, observed("GENERATION", ASKED, 1987)]))
    assert good == {"t": (ASKED, [OPENED], "1987")}


def test_rows_that_each_have_the_named_columns_are_not_joined(tmp_path):
    spans = [
        {"id": at, "trace_id": "t", "attributes": {"input.value": ASKED, "hits": [TOLL]}} for at in (1, 2)
    ]
    path = saved(tmp_path / "log.jsonl", spans)
    assert list(read(path, "question=attributes.input.value", "documents=attributes.hits")[0]) == [1, 2]
    saved(path, [{"id": 1, "custom_id": "a", "body": {"q": ASKED, "hits": [TOLL]}}])
    assert read(path, "question=body.q", "documents=body.hits")[0] == {1: (ASKED, [TOLL], None)}


def test_an_answer_beside_nested_documents_is_taken_with_them(tmp_path):
    row = {"id": 1, "inputs": {"question": ASKED}, "outputs": {"answer": SAID, "contexts": [OPENED]}}
    assert read(saved(tmp_path / "log.jsonl", [row]))[0] == {1: (ASKED, [OPENED], SAID)}


def test_several_questions_in_one_trace_each_get_a_row(tmp_path):
    rows = [search("a", ASKED, OPENED), call("b", filled(ASKED), SAID)]
    rows += [search("c", "Toll?", TOLL), call("d", filled("Toll?", TOLL), "$2.50")]
    good, _ = read(saved(tmp_path / "log.jsonl", rows))
    assert good == {"t-1": (ASKED, [OPENED], SAID), "t-2": ("Toll?", [TOLL], "$2.50")}


def test_nothing_vanishes_silently(tmp_path, caplog):
    rows = [
        search("a", ASKED, OPENED, trace="unfinished"),
        {"trace_id": "health", "span_id": "1", "attributes": {"http.route": "/health"}},
        {"trace_id": "private", "span_id": "2", "attributes": {"gen_ai.operation.name": "chat"}},
        {"trace_id": "agent", "span_id": "3", "attributes": {"gen_ai.operation.name": "invoke_agent"}},
        {"id": "plain", "trace_id": "x", "question": ASKED, "contexts": [OPENED], "answer": SAID},
        [1],
    ]
    good, bad = read(saved(tmp_path / "log.jsonl", rows))
    assert list(good) == ["plain"] and list(bad) == ["unfinished", "private", "agent", None]
    assert "no answer" in bad["unfinished"] and "which are left out: 1" in caplog.text


def test_column_supplies_what_a_trace_lacks(tmp_path):
    path = saved(tmp_path / "log.jsonl", [ROOT | {"outputs": {"said": SAID, "hits": [OPENED]}}])
    assert "no answer" in read(path)[1]["t"]
    assert read(path, "answer=outputs.said", "documents=outputs.hits")[0] == {"t": (ASKED, [OPENED], SAID)}
    own = {"trace_id": "t", "attributes": {"app.asked": ASKED, "app.hits": [OPENED]}}
    good, _ = read(saved(path, [own]), "question=attributes.app.asked", "documents=attributes.app.hits")
    assert list(good.values()) == [(ASKED, [OPENED], None)]


def request(name):
    return {"custom_id": name, "url": "/v1/chat/completions", "body": call("", filled(ASKED), "")["inputs"]}


def reply(name, text=SAID):
    body = call("", "", text)["outputs"]
    return {
        "id": "batch_req",
        "custom_id": name,
        "response": {"status_code": 200, "body": body},
        "error": None,
    }


def test_a_batch_is_joined_however_its_files_are_given(tmp_path):
    refused = {"status_code": 400, "body": {"error": {"message": "Too long."}}}
    errors = [
        {"custom_id": "c", "response": refused, "error": None},
        {"custom_id": "d", "response": None, "error": {"code": "batch_expired", "message": "It expired."}},
    ]
    files = [
        saved(tmp_path / "in.jsonl", map(request, "abcde")),
        saved(tmp_path / "out.jsonl", [reply("b", "1987"), reply("a"), reply("z")]),
        saved(tmp_path / "errors.jsonl", errors),
    ]
    saved(tmp_path / "other.jsonl", [reply("y")])
    (tmp_path / "joined").write_text("".join(file.read_text() for file in files))
    for given in ([tmp_path], files[:1], files[1:2], files, files[1::-1], [tmp_path / "joined"]):
        first, *others = log_files(given)
        good, bad = read(first, others=others)
        assert good == {"a": (ASKED, [OPENED], SAID), "b": (ASKED, [OPENED], "1987")}
        causes = {"c": "Too long.", "d": "It expired.", "e": "no reply", "z": "no request"}
        assert list(bad) == list(causes) and all(causes[name] in bad[name] for name in bad)


def test_the_named_files_of_a_batch_may_be_anywhere_and_among_others(tmp_path):
    (tmp_path / "in").mkdir()
    requests = saved(tmp_path / "in" / "monday.txt", [request("a")])
    replies = saved(tmp_path / "monday.jsonl", [reply("a")])
    saved(tmp_path / "in" / "tuesday.jsonl", [request("a")])
    saved(tmp_path / "tuesday.jsonl", [reply("a", "1978")])
    merged = saved(tmp_path / "merged.jsonl", [request("a") | reply("a")])
    for given in ([requests, replies], [replies, requests], [merged]):
        first, *others = log_files(given)
        assert read(first, others=others) == ({"a": (ASKED, [OPENED], SAID)}, {})
    with pytest.raises(InputError, match="not of one batch"):
        log_files([requests, saved(tmp_path / "other.jsonl", [reply("z")])])


def test_half_a_batch_or_an_unclear_one_is_refused(tmp_path):
    with pytest.raises(InputError, match="has their requests"):
        read(saved(tmp_path / "out.jsonl", [reply("a")]))
    with pytest.raises(InputError, match="has their replies"):
        read(saved(tmp_path / "in.jsonl", [request("b")]))
    saved(tmp_path / "again.jsonl", [reply("a", "1978")])
    with pytest.raises(InputError, match="answer the same requests"):
        read(saved(tmp_path / "in.jsonl", [request("a")]))
    assert read(tmp_path / "again.jsonl")[0]["a"][2] == "1978"
    saved(tmp_path / "in-2.jsonl", [request("a")])
    with pytest.raises(InputError, match="could have the requests"):
        read(tmp_path / "out.jsonl")
    assert (
        "used twice" in read(saved(tmp_path / "both", [request("a"), reply("a"), reply("a", "1978")]))[1]["a"]
    )
