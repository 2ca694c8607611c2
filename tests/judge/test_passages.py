"""Passages: their offsets, their wording and their leads."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headtrace.judge.passages.splitting import find_passages
from headtrace.text.broken_words import mend_words
from headtrace.text.sentences import split_sentences

seeded = settings(derandomize=True, deadline=None, max_examples=150)
PIECES = [
    "\n", "\n\n", "\r\n", " ", "  ", "\t", "|", "| a | b |\n", "|---|---|\n", "x,1,2\n", "a  b\n", "a\tb\n",
    "# ", "- ", "key: ", "a_b = 1\n", "[main]\n", "```\n", '{"a": [1, {"b": null}]}', "{", '"', "\\",
    "**", "It is. ", "[1]", " fi ", "-\n", "ﬁ", "😀", "et al. ",
]  # fmt: skip
documents = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=24).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=8)
records = st.recursive(
    scalars, lambda inner: st.dictionaries(st.text(max_size=5), inner, min_size=1, max_size=3), max_leaves=8
)


def read(text):
    return [(text[passage.start : passage.end], passage.text) for passage in find_passages(text)]


def wordings(text):
    return [passage.text for passage in find_passages(text)]


@seeded
@given(text=documents)
def test_passages_are_ordered_trimmed_and_apart(text):
    passages = find_passages(text)
    assert all(first.end <= second.start for first, second in pairwise(passages))
    for passage in passages:
        assert 0 <= passage.start < passage.end <= len(text)
        assert text[passage.start : passage.end] == text[passage.start : passage.end].strip()
        assert passage.text


@seeded
@given(record=records, indent=st.sampled_from([None, 2]), ensure_ascii=st.booleans())
def test_each_json_leaf_is_cited_as_its_key_and_value(record, indent, ensure_ascii):
    def leaves(mapping):
        for key, value in mapping.items():
            yield from leaves(value) if isinstance(value, dict) else [{key: value}]

    text = json.dumps({"root": record}, indent=indent, ensure_ascii=ensure_ascii)
    assert [json.loads(f"{{{cited}}}") for cited, _ in read(text)] == list(leaves({"root": record}))


@seeded
@given(
    sentences=st.lists(
        st.sampled_from(['We had "tea" here.', "Zoë 😀 paid a\\b.", "It was\nfine."]), min_size=8
    ),
    ensure_ascii=st.booleans(),
)
def test_a_long_string_is_cited_by_sentence_despite_escapes(sentences, ensure_ascii):
    value = " ".join(sentences)
    text = json.dumps({"review": value}, ensure_ascii=ensure_ascii)
    assert [json.loads(f'"{cited}"') for cited, _ in read(text)] == [
        value[start:end] for start, end in split_sentences(value)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Note: this is only a label. More follows.\nOpens: 9 am\nCloses: 5 pm",
        "The rule that governs all of these cases is the\nfollowing: nobody may enter the\nhall after dark.",
        "Ingredients:\n- flour\n- Sugar: 5 g",
        "First, mix it\nThen, bake it\nLast, eat it",
        "It rose.  Then it fell\nIt sank.  Then it rose\nIt held.  Then it went",
        "It cost 1,200 euros\nand then 3,400 more\nand 5,600 at last",
        '{"depot": "Norvale", "crates": {"reserved": 5',
        "See the list.\n[1]\nIt is short.",
        "[" * 500,
    ],
)
def test_prose_keeps_the_ranges_of_its_sentences(text):
    assert [(passage.start, passage.end) for passage in find_passages(text)] == split_sentences(text)


@pytest.mark.parametrize(
    "table",
    [
        "| Mill | 2022 | 2023 |\n|---|--:|---|\n| Arden | 410 | 455 |\n| **Belmar** | 620 | 587 |\n",
        "Mill | 2022 | 2023\n--- | --- | ---\nArden | 410 | 455\nBelmar | 620 | 587",
        "Mill | 2022 | 2023\n\nArden | 410 | 455\n\nBelmar | 620 | 587",
        "Mill\t2022\t2023\r\nArden\t410\t455\r\nBelmar\t620\t587\r\n",
        "Mill,2022,2023\nArden,410,455\nBelmar,620,587",
        "Mill    2022  2023\nArden    410   455\nBelmar   620   587",
    ],
)
def test_rows_name_their_cells(table):
    passages = find_passages(f"Output in tonnes.\n\n{table}")
    assert [(passage.kind, passage.lead, passage.text) for passage in passages] == [
        ("sentence", "", "Output in tonnes."),
        ("row", "Output in tonnes.", "Mill Arden: 2022 is 410; 2023 is 455."),
        ("row", "Output in tonnes.", "Mill Belmar: 2022 is 620; 2023 is 587."),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("| Arden | 410 |\n| Belmar | 620 |", ["Arden: 410.", "Belmar: 620."]),
        ("| Plan | SSO | Seats |\n|-|-|-|\n| Basic | ✗ | |", ["Plan Basic: no SSO."]),
        ('{"crates": {"inStock": 340, "sizes": [1, 2]}}', ["Crates, in stock: 340.", "Crates, sizes: 1, 2."]),
        (
            "{'OutdoorSeating': False, 'is_open': True, 'music': None}",
            ["No outdoor seating.", "Is open.", "It is not known whether there is music."],
        ),
        ('{"plans": [{"seats": 3, "name": "Basic"}]}', ["Plans, Basic, seats: 3.", "Plans, name: Basic."]),
        ('{"id": 1, "age": 7}\n{"id": 2, "age": 9}', ["Id: 1.", "Id 1, age: 7.", "Id: 2.", "Id 2, age: 9."]),
        ('It gave:\n```json\n{"size": 3}\n```', ["It gave:", "Size: 3."]),
        ("flush_timeout = 5min  # at most", ["Flush timeout: 5min (at most)."]),
        (
            "server:\n  port: 80\n  users:\n  - name: Bo\n    admin: false\nmode: fast",
            ["Server, port: 80.", "Server, users, name: Bo.", "Server, users, Bo: no admin.", "Mode: fast."],
        ),
        (
            "It is **very**\nwell [known](http://a.b/c) as `a_b_c`, 2*3*4.",
            ["It is very well known as a_b_c, 2*3*4."],
        ),
    ],
)
def test_wording(text, expected):
    assert wordings(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "# Basic\nIt has:\n\n- Mail.\n- Chat.\n\nDone.",
            ["", "Basic", "Basic. It has:", "Basic. It has:", "Basic"],
        ),
        ("[db]\nport = 5\n\n[web]\nport = 80", ["db", "web"]),
        ("# In seconds\nwait = 5\n\nport = 80", ["", "In seconds", ""]),
        ('{"name": "Finch", "stars": 4}', ["Finch", "Finch"]),
    ],
)
def test_leads(text, expected):
    assert [passage.lead for passage in find_passages(text)] == expected


@pytest.mark.parametrize(
    ("broken", "mended"),
    [
        ("insu ffi cient air fl ow", "insufficient air flow"),
        ("the fi rst speci fi c e ff ect on sta ff members", "the first specific effect on staff members"),
        ("de ﬁ ne the in fl uence in fi ve ﬁles", "define the influence in five files"),
        ("insuf-\nficient soft\u00adware, well-\nknown", "insufficient software, well-known"),
        ("a co-op, the co-\nop, pre-\nand post-war", "a co-op, the co-op, pre- and post-war"),
        ("wi fi is free, 8 fl oz, the ffi crate", "wi fi is free, 8 fl oz, the ffi crate"),
    ],
)
def test_broken_words(broken, mended):
    assert mend_words(broken) == mended


@pytest.mark.parametrize(
    "sentences",
    [
        ["Harlo et al. [2011] found it.", "Grazing was blamed."],
        ["It is approx. 5 km long, as Fig. 3, Tab. 2 and No. 5 show.", "57 crates came."],
        ["Acme Inc. and J. R. Smith sell 2 tsp. of salt, e.g. Maldon.", "They left."],
        ["Das ist z. B. Berlin.", "Es ist nicht weit."],
        ["It is deep.[1]", "It is cold. [1][2]", "It is wide.[3, 4]", "It is old. [Doc 1]", "Next."],
        ["It was good.", "taste was fine."],
    ],
)
def test_abbreviations_and_citation_markers(sentences):
    text = " ".join(sentences)
    assert [text[start:end] for start, end in split_sentences(text)] == sentences


def test_text_with_no_full_stop_is_divided_and_nothing_is_lost():
    for text in (" ".join(f"word{at}" for at in range(3000)), "橋" * 5000):
        passages = find_passages(text)
        assert max(passage.end - passage.start for passage in passages) < 700
        assert "".join(text[passage.start : passage.end] for passage in passages).replace(
            " ", ""
        ) == text.replace(" ", "")


@pytest.mark.parametrize(
    "text",
    ["[net]\nport = 80\nhost = x\n", "# Tolls\n\nThey are:\n\n1. Car\n2. Van\n\n| a | b |\n| 1 | 2 |\n"],
)
def test_a_carriage_return_alone_ends_a_line(text):
    assert find_passages(text.replace("\n", "\r")) == find_passages(text)
    assert split_sentences(text.replace("\n", "\r")) == split_sentences(text)
