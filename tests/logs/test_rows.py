import csv
import gzip
import io
import json
import tempfile
from unittest.mock import patch

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headtrace import InputError
from headtrace.logs import json_values, read_records, stream_records, tables
from headtrace.logs.cells import listed
from headtrace.logs.columns import expanded, logged_row, parse_columns, row_id
from headtrace.logs.raw import TOO_LONG

ASKED, TEXTS, SAID = "Où, and when?", ["It opened; in 1987, ‘late’.", 'It\'s "412"\nm long.'], "In 1987."


def logged(tmp_path, content, *columns):
    (tmp_path / "rows").write_bytes(
        content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
    )
    rows = [
        logged_row(row.fields, parse_columns(columns)) for row in expanded(read_records(tmp_path / "rows"))
    ]
    return [(row.question, [document.text for document in row.documents], row.answer) for row in rows]


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def test_every_container_gives_the_same_rows(tmp_path):
    rows = [{"question": "Où?\u2028"}, {"question": "When?"}]
    lines = "\r\n\r\n".join(json.dumps({"Question": row["question"]}, ensure_ascii=False) for row in rows)
    contents = [
        lines.encode("utf-16"),
        gzip.compress(lines.encode()),
        json.dumps({"data": rows}, indent=1).encode(),
    ]
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet")
    assert [[row.fields for row in read_records(path)] for path in tmp_path.iterdir()] == [rows] * 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1}\n{"a": }', "line 2 is not valid JSON"),
        (b'{"a": 1}\n\n3', "line 3 is a int"),
        (b"", "has no rows"),
        (b"[" * 100_000, "nested too deeply"),
        (b"question,contexts\na,b,c", "line 2 has 3 cells"),
        (b'question,contexts\n\na,"b\nc', "line 3 is not valid CSV"),
        (b"question,Question\na,b", "two columns named"),
        (b"Only prose.", "has no columns"),
        (b"PK\x03\x04 cut", "as an xlsx workbook"),
        (b'{"dev": [{"a": 1, "b": 2}], "test": [{"a": 1, "b": 2}]}', "each of dev, test"),
        (b'{"data": [{"query": "a"}], "retried": [{"query": "b"}]}', "each of data, retried"),
        (b'{"a": ' * 70 + b"1" + b"}" * 70, "more than 64 levels"),
        (b"PAR1 cut", "damaged Parquet"),
        (gzip.compress(b"{}")[:-6], "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows_are_named(tmp_path, content, message):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_records(tmp_path / "rows")


@pytest.mark.parametrize(
    "content",
    [
        {"question": ASKED, "contexts": TEXTS, "answer": SAID, "ground_truths": ["x"]},
        {"question": [ASKED], "contexts": [TEXTS], "answer": [SAID]},
        {"question": {"0": ASKED}, "contexts": {"0": TEXTS}, "answer": {"0": SAID}},
        [{"user_input": ASKED, "retrieved_contexts": TEXTS, "reference_contexts": ["x"], "response": SAID}],
        {"testCases": [{"input": ASKED, "retrievalContext": TEXTS, "context": ["x"], "actualOutput": SAID}]},
        {
            "run": {
                "log": [
                    {"query": ASKED, "source_nodes": [{"node": {"text": t}} for t in TEXTS], "response": SAID}
                ]
            }
        },
        {"results": [{"query": ASKED, "retrieved_context": [{"text": t} for t in TEXTS], "response": SAID}]},
        [{"_id": "5a", "question": ASKED, "context": [["Title", [t]] for t in TEXTS], "answer": SAID}],
        [
            {
                "question": ASKED,
                "context": {"title": ["A", "B"], "sentences": [[t] for t in TEXTS]},
                "answer": SAID,
            }
        ],
    ],
)
def test_each_tools_layout_gives_the_same_row(tmp_path, content):
    assert logged(tmp_path, content) == [(ASKED, TEXTS, SAID)]


def test_gold_answers_are_not_taken_for_logged_ones(tmp_path):
    asked = {"id": "q1", "question": ASKED, "answers": [{"text": "1987", "answer_start": 3}]}
    squad = {"data": [{"title": "T", "paragraphs": [{"context": "a | b", "qas": [asked, asked]}]}]}
    assert logged(tmp_path, squad) == [(ASKED, ["a | b"], None)] * 2
    assert logged(tmp_path, squad, "answer=answers")[0][2] == "1987"
    swap = {"question": ASKED, "org_context": "a", "sub_context": "b", "sub_answer": ["b"]}
    assert logged(tmp_path, swap) == [(ASKED, ["b"], None)]


@pytest.mark.parametrize(
    "cell", [json.dumps(TEXTS), repr(TEXTS), str(np.array(TEXTS, object)), "|".join(TEXTS)]
)
@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_tables_as_spreadsheets_save_them(tmp_path, cell, delimiter, encoding):
    rows = [
        ["Export", "March"],
        [],
        ["", " Question", "CONTEXTS", "Answer"],
        ["", "", "", ""],
        [0, ASKED, cell, SAID],
    ]
    assert logged(tmp_path, table(rows, delimiter).encode(encoding)) == [(ASKED, TEXTS, SAID)]


def test_a_workbook(tmp_path):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet()
    for row in (
        ["Log"],
        [],
        ["Input", "Retrieval Context", "Actual Output"],
        [ASKED, repr(TEXTS), 1987],
        [ASKED, "x"],
    ):
        sheet.append(row)
    book.save(content)
    assert logged(tmp_path, content.getvalue()) == [(ASKED, TEXTS, "1987"), (ASKED, ["x"], None)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8")), max_size=5))
def test_any_list_survives_each_notation(items):
    for cell in (json.dumps(items), repr(items), str(np.array(items, object))):
        assert listed(cell) == items


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"question": "a", "query": "b", "contexts": []}, "Both question and query"),
        ({"frage": "a", "contexts": []}, "--column question=NAME"),
        ({"question": "a", "contexts": "['cut short"}, "not a whole one"),
        ({"question": "a", "contexts": "['a' ... 'z']"}, "NumPy"),
        ({"contexts": [], "answer": "a", "ms": 3}, r"not read: ms\. .* --column question= if"),
        ({"query": "a", "contexts": [], "answer": "b", "completion": "c"}, "Both answer and completion"),
        ({"query": "a", "contexts": [], "answer": {"choices": [{"text": "b"}] * 2}}, "has 2 choices"),
    ],
)
def test_what_is_ambiguous_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        logged_row(fields, {})


def test_a_summary_has_no_question(tmp_path):
    row = {"id": 1, "documents": [{"id": 1, "text": "D."}], "document_ids": [7], "answer": "A."}
    for content in (row, row | {"question": " "}, row | {"question": None}):
        assert logged(tmp_path, content) == logged(tmp_path, [content]) == [("", ["D."], "A.")]
    assert logged(tmp_path, [row | {"prompt": "Sum it up.", "ms": 3}], "question=") == [("", ["D."], "A.")]


@pytest.mark.parametrize(
    "row",
    [
        {"frage": "Q?", "contexts": ["D."], "answer": "A."},
        {"frage": "Q?", "contexts": ["D."], "antwort": "A."},
        {"inputs.frage": "Q?", "inputs.quellen": "D.", "inputs.antwort": "A."},
    ],
)
def test_a_graders_call_is_not_taken_for_the_row(tmp_path, row):
    with pytest.raises(InputError, match=r"No column holds the question.*frage"):
        logged(tmp_path, [row | {"grader": {"prompt": "Rate it.", "response": "4"}}])


def test_a_column_may_be_a_path(tmp_path):
    row = {"key": 7, "request": {"Frage": ASKED}, "docs": "[1] A note."}
    assert logged(tmp_path, [row], "question=request.frage") == [(ASKED, ["[1] A note."], None)]
    assert row_id(row, {"id": "key"}) == 7


def test_a_bad_line_spoils_no_other(tmp_path):
    (tmp_path / "rows").write_bytes(b'{"a": \n{"a": "\xc3\xa9"}\n\n{"a": "\xff"}\n[1]\n{"a": 1}\n{"a"')
    rows = list(stream_records(tmp_path / "rows"))
    assert [(row.number, bool(row.fault)) for row in rows] == [(1, 1), (2, 0), (4, 0), (5, 1), (6, 0), (7, 1)]
    assert rows[1].fields == {"a": "é"}


def test_exports_of_real_tools(shared_data):
    found = {
        path.name: [len(logged_row(row.fields, {}).documents) for row in read_records(path)]
        for path in (shared_data / "user-files").iterdir()
    }
    assert found["ragchecker.json"][0] == 4 and found["deepeval.csv"][:2] == [2, 1]
    assert min(found["ragas-v01.csv"]) > 1


def test_a_stray_quotation_mark_swallows_no_row(tmp_path):
    (tmp_path / "rows").write_text('question,contexts\nq1,"open\nq2,b\nq3,c\n')
    rows = list(stream_records(tmp_path / "rows"))
    assert [(row.number, row.fields.get("question")) for row in rows] == [(2, None), (3, "q2"), (4, "q3")]
    raw = b'question\tcontexts\nq1\t"Open\nq2\tHe is 6"\n'
    assert logged(tmp_path, raw) == [("q1", ['"Open'], None), ("q2", ['He is 6"'], None)]


@pytest.mark.parametrize(
    ("cell", "texts"),
    [
        ("Plan | Price\nBasic | 5", None),
        ("if a || b", None),
        ("[Document(metadata={'page': 1}, page_content='a'), Document(page_content='b')]", ["a", "b"]),
        ('{"title": ["T", "U"], "sentences": [["a"], ["b"]]}', ["a", "b"]),
    ],
)
def test_further_cells(cell, texts):
    assert [one.text for one in logged_row({"query": "q", "contexts": cell}, {}).documents] == (
        texts or [cell]
    )


def test_further_layouts(tmp_path):
    row = {
        "question": "Où «\xa0fermé\xa0» à côté, déjà, and where else is it?",
        "docs": [{"text": "a"}, {"text": "b"}],
    }
    parts = {"response": [{"type": "text", "text": text} for text in ("One.", "Two.")]}
    for content in (
        json.dumps([row | parts] * 2, ensure_ascii=False)
        .replace("[{", "[\n{")
        .replace("}]", "}\n]")
        .encode("cp1252"),
        "\n".join([json.dumps({"data": row | parts})] * 2).encode(),
        {"0": row | parts, "1": row | parts},
    ):
        assert logged(tmp_path, content) == [(row["question"], ["a", "b"], "One.\nTwo.")] * 2


@pytest.mark.parametrize("damaged", [b"Is the caf\xe9 open on Sundays?", "Où\0".encode()])
def test_a_damaged_first_row_does_not_decide_the_encoding(tmp_path, damaged):
    (tmp_path / "rows").write_bytes(b"question,context\n" + damaged + ",a\nZürich?,b\n".encode())
    assert read_records(tmp_path / "rows")[1].fields["question"] == "Zürich?"


def lines(tmp_path, name, *rows):
    (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return read_records(tmp_path / name)


CHAT = [{"role": "user", "content": "Q?"}]


@pytest.mark.parametrize(
    "row",
    [
        {"input": CHAT, "metadata": {"contexts": ["D."]}},
        {"messages": [*CHAT, {"role": "assistant", "content": "A."}]},
        {"request": {"query": "Q?"}, "hits": [{"id": 1, "text": "D."}]},
        {"input": {"text": "Q?"}, "output": {"answer": "A."}},
        {"frage": "Q?", "quellen": [{"nr": 1, "inhalt": "D."}], "antwort": "A."},
    ],
)
@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_one_row_is_no_wrapper(tmp_path, row, name):
    assert [found.fields for found in lines(tmp_path, name, row)] == [row]


def test_one_line_of_json_lines_is_a_row_unless_it_holds_questions(tmp_path):
    row = {"documents": ["D."], "results": [{"a": 1, "b": 2}]}
    assert lines(tmp_path, "log.jsonl", row)[0].fields == row
    assert len(lines(tmp_path, "log.jsonl", {"data": [{"question": "Q?"}] * 2})) == 2


EARLIER = [{"role": "user", "content": "Who built it?"}, {"role": "assistant", "content": "Marta."}]
PROMPT = {"role": "user", "content": [{"type": "text", "text": "Context: D.\nQuestion: Q?"}]}
REPLY = {"role": "assistant", "content": "A."}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [*EARLIER, PROMPT, REPLY], "documents": None, "answer": ""},
        {
            "messages": json.dumps([*EARLIER, PROMPT]),
            "response": json.dumps({"choices": [{"message": REPLY}]}),
        },
        {"messages": [*EARLIER, *CHAT, REPLY], "documents": [{"id": "d", "data": {"text": "D."}}]},
        {"messages": [*EARLIER, *CHAT, {"role": "tool", "content": "D."}, REPLY]},
        {"input": [*EARLIER, *CHAT], "output": "A.", "metadata": {"contexts": ["D."]}},
        {"request": {"messages": [*EARLIER, PROMPT]}, "response": {"choices": [{"message": REPLY}]}},
    ],
)
def test_a_chat_is_read_as_the_server_reads_it(tmp_path, row):
    (raw,) = expanded(lines(tmp_path, "log.jsonl", row))
    read = logged_row(raw.fields, {})
    assert (read.question, [found.text for found in read.documents], read.answer) == ("Q?", ["D."], "A.")
    assert read.history == (("user", "Who built it?"), ("assistant", "Marta."))


@pytest.mark.parametrize(
    ("path", "cell"),
    [
        ("x.1", ["no", "Q?"]),
        ("x[-1].said", [{}, {"said": "Q?"}]),
        ("x.input.value", {"input.value": "Q?"}),
        ('x["a.b"].0.c', json.dumps({"a.b": json.dumps([{"c": "Q?"}])})),
        ("x.c", repr({"c": "Q?"})),
    ],
)
def test_a_path_reaches_items_dotted_keys_and_json_in_strings(path, cell):
    fields = {"x": cell, "found.hits": [{"_source": {"body": text}} for text in TEXTS]}
    row = logged_row(fields, {"question": path, "documents": "found.hits[*]._source.body"})
    assert (row.question, [found.text for found in row.documents]) == ("Q?", TEXTS)
    with pytest.raises(InputError, match="There is no column"):
        logged_row(fields, {"question": path + ".9"})


@pytest.mark.parametrize("empty", ["", [], [{"context": "c", "qas": []}]])
def test_a_row_without_paragraphs_stays(tmp_path, empty):
    rows = [{"question": "Q?", "contexts": ["D."], "paragraphs": empty}] * 2
    assert logged(tmp_path, rows) == [("Q?", ["D."], None)] * 2


def test_a_list_of_answers_is_ambiguous():
    fields = {"question": "Q?", "contexts": [], "answer": ["One.", "Two."]}
    with pytest.raises(InputError, match=r"ambiguous.*answer\[0\]"):
        logged_row(fields, {})
    assert logged_row(fields, {"answer": "answer[1]"}).answer == "Two."


@pytest.mark.parametrize(
    "text",
    [
        '["Velmor"](https://example.org) opened.',
        "[open(2)](open.html)",
        "[open(2)]",
        "['Tis] said",
        '["a"], b',
    ],
)
def test_words_in_brackets_are_text(text):
    assert [found.text for found in logged_row({"query": "q", "context": text}, {}).documents] == [text]


@pytest.mark.parametrize("title", ["[Draft] Log,,", "{v2} Log", "[2026] Log"])
def test_tables_that_were_joined_end_to_end(tmp_path, title):
    first = f"\ufeff{title}\nquestion,contexts,answer\nq,d,a\n"
    joined = first * 2 + '\ufeff"Answer",Question,Contexts,Note\na,q,d,n\n'
    assert logged(tmp_path, joined.encode()) == [("q", ["d"], "a")] * 3


def test_a_code_fence_around_rows_is_no_row(tmp_path):
    (tmp_path / "rows.jsonl").write_text("```json\n" + '{"question": "q", "context": "d"}\n' * 2 + "```\n")
    (tmp_path / "rows.csv").write_text("```csv\nquestion,context\nq,d\nq,d\n```\n")
    for path in tmp_path.iterdir():
        assert [row.fields for row in read_records(path)] == [{"question": "q", "context": "d"}] * 2


def test_a_question_merged_beside_its_documents_is_one_row(tmp_path):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ["question", "context", "answer"],
        ["q", "a", "x"],
        [None, "b"],
        ["r", "c", "y"],
        ["s", None, "z"],
    ):
        book.active.append(row)
    for cells in ("A2:A3", "C2:C3", "B4:B5"):
        book.active.merge_cells(cells)
    book.save(content)
    assert logged(tmp_path, content.getvalue()) == [
        ("q", ["a", "b"], "x"),
        ("r", ["c"], "y"),
        ("s", ["c"], "z"),
    ]


def test_a_line_past_the_limit_spoils_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROW_CHARACTERS", 100)
    (tmp_path / "rows").write_text(f"question,context\nq,{'x' * 200_000}\nr,d\n")
    assert [(row.number, row.fault) for row in stream_records(tmp_path / "rows")] == [(2, TOO_LONG), (3, "")]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(max_size=90),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(JSON, min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_json_is_the_same_when_it_is_read_in_pieces(values, indent):
    texts = [json.dumps(value, indent=indent) + "\n" for value in values]
    with patch.object(json_values, "PIECE", 32), tempfile.TemporaryFile() as scratch:
        read = json_values.JsonValues(io.StringIO("".join(texts)), "rows", scratch)
        found = [(line, json_values.in_memory(value)) for line, value in read]
    assert found == [(1 + "".join(texts[:at]).count("\n"), value) for at, value in enumerate(values)]


def test_a_long_json_text_gives_its_rows_and_the_line_of_its_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(json_values, "PIECE", 32)
    rows = [{"question": ASKED, "contexts": TEXTS * 3, "answer": SAID}] * 5
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for content in (rows, {"data": rows}, columns):
        assert logged(tmp_path, content) == [(ASKED, TEXTS * 3, SAID)] * 5
    with pytest.raises(InputError, match="line 41 is not valid JSON"):
        logged(tmp_path, b"[\n" + b'{"a": 1},\n' * 39 + b'{"a" 1}' + b',\n{"a": 1}' * 40 + b"]")
