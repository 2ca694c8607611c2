"""The files in logs/ were written by the tools themselves: see the README there."""

import gzip
import json
import random
from pathlib import Path

import pytest

from headtrace import InputError
from headtrace.audit.log_rows import log_rows
from headtrace.files.rows.columns import logged_row, parse_columns, row_id
from headtrace.files.traces import log_among

LOGS = Path(__file__).parent / "logs"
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


def read(path, *columns):
    """The good rows by id, and the causes of the bad ones by id."""
    good, bad, chosen = {}, {}, parse_columns(columns)
    for raw in log_rows(path):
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
        {"id": "plain", "trace_id": "x", "question": ASKED, "contexts": [OPENED], "answer": SAID},
        [1],
    ]
    good, bad = read(saved(tmp_path / "log.jsonl", rows))
    assert list(good) == ["plain"] and list(bad) == ["unfinished", "private", None]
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
        good, bad = read(log_among(given))
        assert good == {"a": (ASKED, [OPENED], SAID), "b": (ASKED, [OPENED], "1987")}
        causes = {"c": "Too long.", "d": "It expired.", "e": "no reply", "z": "no request"}
        assert list(bad) == list(causes) and all(causes[name] in bad[name] for name in bad)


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
