"""Each loader on a small model-written sample in its set's shape, and on the real files."""

import json

import pytest

from headtrace.datasets.claim_loading import has_claim_labels, load_claim_rows, written_rows
from headtrace.errors import InputError

OPENED, LONG = "The bridge opened in 1987.", "It is 412 m long."
PAGE, ASKED, FALSE = f"{OPENED} {LONG}", "When did it open?", "It opened in 1978."
ABOUT, ANY = "What does the page say about Velmor?", "What do the documents say?"


@pytest.fixture
def write(tmp_path):
    def written(*records, name="rows.jsonl"):
        lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return written


def told(row):
    """The question, the documents, the marked words with their verdicts, and the words of the evidence."""
    return (
        row.question,
        [document.text for document in row.documents],
        [(row.answer[mark.start : mark.end], mark.support) for mark in row.labels],
        [row.documents[at].text[start:end] for at, start, end in row.evidence],
    )


def loaded(*paths, **options):
    return sorted(map(told, load_claim_rows(paths, **options)))


def wice(claim, label, lines):
    meta = {"id": "dev01-0", "claim_title": "Velmor"}
    return {
        "claim": claim,
        "evidence": [OPENED, LONG],
        "label": label,
        "supporting_sentences": lines,
        "meta": meta,
    }


def qed(annotation):
    return {"question_text": ASKED, "title_text": "Velmor", "paragraph_text": PAGE, "annotation": annotation}


def expert(claim, support, evidence=f"[1] https://example.org\n\n{PAGE}"):
    return {"claim_string": claim, "support": support, "evidence": [evidence]}


def mtrag(target, kind):
    turns = [{"text": "Hello."}, {"text": ASKED}]
    own = {"targets": [{"text": target}], "Answerability": [kind]}
    return {"conversation_id": "c", "contexts": [{"text": PAGE, "title": "Velmor"}], "input": turns} | own


YEAR = {"paragraph_reference": {"start": 21, "end": 25, "string": "1987"}}
SENTENCES = [(OPENED, "Supported"), ("It is fine.", "Challenging to determine"), (FALSE, "Not Supported")]
SAMPLES = {
    "wice": (
        [wice("It spans 412 m.", "supported", [[1], [1, 9]]), wice(FALSE, "partially_supported", [[]])],
        [
            (ABOUT, [f"{OPENED}\n{LONG}"], [(FALSE, "unsupported")], []),
            (ABOUT, [f"{OPENED}\n{LONG}"], [("It spans 412 m.", "supported")], [LONG]),
        ],
    ),
    "qed": (
        [qed({"answer": [YEAR], "selected_sentence": {"start": 0, "end": 26, "string": OPENED}}), qed({})],
        [(ASKED, [PAGE], [("1987", "supported")], [OPENED])],
    ),
    "memerag": (
        [{"query_id": 1, "query": ASKED, "context": [{"text": OPENED}, {"text": LONG}],
          "answer": [{"sentence": text, "factuality": label} for text, label in SENTENCES]}],
        [(ASKED, [OPENED, LONG], [(OPENED, "supported"), (FALSE, "unsupported")], [])],
    ),
    "expertqa": (
        [{"question": ASKED, "answers": {"system": {"claims": [
            expert(OPENED, "Complete"), expert(FALSE, "Partial"), expert(LONG, None),
            expert(LONG, "Complete", "[1] https://example.org"),
        ]}}}],
        [(ASKED, [PAGE], [(FALSE, "unsupported")], []), (ASKED, [PAGE], [(OPENED, "supported")], [])],
    ),
    "begin": (
        ["knowledge\tmessage\tresponse\tbegin_label", f"{PAGE}\t{ASKED}\t{OPENED}\tFully attributable",
         f"{PAGE}\t{ASKED}\t{FALSE}\tNot fully attributable", f"{PAGE}\t\tNice!\tGeneric"],
        [(ANY, [PAGE], [("Nice!", "no_claim")], []), (ASKED, [PAGE], [(FALSE, "unsupported")], []),
         (ASKED, [PAGE], [(OPENED, "supported")], [])],
    ),
    "fever-symmetric": (
        [{"id": "51", "claim": OPENED, "evidence": PAGE, "gold_label": "SUPPORTS"},
         {"id": "510000002", "claim": FALSE, "evidence": PAGE, "gold_label": "REFUTES"}],
        [(ANY, [PAGE], [(FALSE, "contradicted")], []), (ANY, [PAGE], [(OPENED, "supported")], [])],
    ),
    "cg2c": (
        [{"text_a": PAGE, "text_b": [OPENED], "orig_label": 1},
         {"text_a": LONG, "text_b": [OPENED], "orig_label": 0}],
        [(ANY, [LONG], [(OPENED, "unsupported")], []), (ANY, [PAGE], [(OPENED, "supported")], [])],
    ),
    "mtrag": (
        [mtrag(OPENED, "ANSWERABLE"), mtrag("I cannot say.", "UNANSWERABLE"), mtrag(LONG, "PARTIAL")],
        [(ASKED, [PAGE], [("I cannot say.", "no_claim")], []), (ASKED, [PAGE], [(OPENED, "supported")], [])],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SAMPLES)
def test_a_public_set_is_known_by_its_fields(write, name):
    records, wanted = SAMPLES[name]
    path = write(*records, name="any.txt")
    assert has_claim_labels(path) and loaded(path) == wanted
    rows = load_claim_rows([path])
    # Rows that share their text are held out together.
    assert {(row.dataset, row.group) for row in rows} == {(name, rows[0].group)}


@pytest.mark.parametrize("gold", [["1987"], "1987", {"text": ["1987"], "answer_start": [21]}, None])
def test_questions_with_gold_answers_are_not_taken_for_labelled_claims(write, gold):
    assert not has_claim_labels(
        write({"question": ASKED, "context": PAGE, "answer": "1987", "answers": gold})
    )


def test_an_unmarked_claim_is_faithful_only_where_labels_are_complete(write):
    (memerag,) = load_claim_rows([write(*SAMPLES["memerag"][0])])
    (ragtruth,) = load_claim_rows([write({"source": PAGE, "responses": [RESPONSE]})])
    assert [memerag.support_of(*at) for at in ((0, 26), (27, 38), (0, 57))] == [
        "supported",
        None,
        "unsupported",
    ]
    assert [ragtruth.support_of(*at) for at in ((0, 18), (19, 33), (34, 51), (0, 51))] == [
        "contradicted", "unsupported", "supported", "contradicted",
    ]  # fmt: skip


LABELS = [
    {"start": 13, "end": 17, "label_type": "Evident Conflict"},
    {"start": 25, "end": 32, "label_type": "Subtle Baseless Info"},
]
RESPONSE = {"response": f"{FALSE} It is granite. {LONG}", "labels": LABELS}
SOURCES = [
    {"question": ASKED, "passages": f"passage 1:{OPENED}\n\npassage 2:{LONG}\n\n"},
    PAGE,
    {"name": "Café Velmor", "wifi": False},
]


def test_ragtruths_two_files_give_what_its_joined_shape_gives(write):
    joined = write(*({"source": source, "responses": [RESPONSE]} for source in SOURCES))
    sources = write(
        *(
            {"source_id": str(at), "source": "news", "source_info": source}
            for at, source in enumerate(SOURCES)
        ),
        name="source_info.jsonl",
    )
    responses = write(
        *(RESPONSE | {"source_id": at, "split": "test" if at else "train"} for at in range(3)),
        name="response.jsonl",
    )
    assert all(map(has_claim_labels, (joined, sources, responses)))
    assert loaded(joined) == loaded(responses, sources) == loaded(sources, responses)
    marks = [("1978", "contradicted"), ("granite", "unsupported")]
    assert {row.dataset: told(row)[1:3] for row in load_claim_rows([responses, sources])} == {
        "ragtruth qa": ([OPENED, LONG], marks),
        "ragtruth summary": ([PAGE], marks),
        "ragtruth data2txt": (['{"name": "Café Velmor", "wifi": false}'], marks),
    }
    assert [len(loaded(responses, sources, split=split)) for split in ("dev", "test")] == [1, 2]
    for path, message in (
        (responses, r"line 1: .* Give source_info.jsonl"),
        (sources, "Give its response.jsonl"),
    ):
        with pytest.raises(InputError, match=message):
            loaded(path)


OWN = {
    "question": ASKED,
    "documents": [PAGE],
    "answer": f"{OPENED} It is 500 m long.",
    "support": "supported",
}


def test_own_labels_read_the_same_from_csv_lines_and_listed_answers(write):
    first, second = (
        {"span": "1987", "evidence": "opened in 1987"},
        {"span": "500 m", "support": "contradicted"},
    )
    refusal = {"answer": "I cannot say.", "support": "no_claim"}
    table = write(
        "Question,Context,Response,Claim,Support,Evidence",
        f"{ASKED},{PAGE},{OWN['answer']},1987,Supported,OPENED  in 1987",
        f"{ASKED},{PAGE},{OWN['answer']},500 m, CONTRADICTED ,",
        f"{ASKED},{PAGE},I cannot say.,,No claim,",
        name="mine.csv",
    )
    lines = write(OWN | first, OWN | second, OWN | refusal)
    listed = write(OWN | {"answers": [first, second, refusal]}, name="listed.jsonl")
    assert loaded(table) == loaded(lines) == loaded(listed)
    assert loaded(table) == [
        (ASKED, [PAGE], [("1987", "supported"), ("500 m", "contradicted")], ["opened in 1987"]),
        (ASKED, [PAGE], [("I cannot say.", "no_claim")], []),
    ]


def test_own_columns_can_be_named(write):
    path = write({"frage": ASKED, "documents": [PAGE], "answer": 1987, "span": 1987, "support": "supported"})
    assert loaded(path, columns={"question": "frage"}) == [(ASKED, [PAGE], [("1987", "supported")], [])]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([OWN, OWN | {"support": "true"}], r"line 2: \"support\".*'supported', 'contradicted'"),
        ([OWN, OWN | {"span": "198"}], "line 2: .*'198' is not part of the answer"),
        ([OWN | {"evidence": "in 1978"}], "line 1: .*'in 1978' is in no document"),
        ([OWN | {"answer": " "}], "line 1: The answer is empty"),
        ([{"answer": OPENED, "support": "supported"}], "line 1: No column holds the question"),
        (
            [{"question": ASKED, "answer": OPENED}],
            'has no claim label, only question, answer. Add a "support"',
        ),
        ([OWN, "{"], "line 2"),
        (
            [{"source": PAGE, "responses": [{"response": "No.", "labels": LABELS}]}],
            "lies outside the response",
        ),
        ([{"source": {"passages": [PAGE]}, "responses": [RESPONSE]}], "as text"),
        ([wice(FALSE, "maybe", [])], 'line 1: "label"'),
        ([qed({})], "No labelled answers"),
    ],
)
def test_bad_rows_are_named(write, records, message):
    with pytest.raises(InputError, match=message):
        loaded(write(*records))


def test_splits_and_limits_keep_groups_whole(write):
    path = write(
        *(
            OWN | {"documents": [f"Page {at}."], "answer": answer}
            for at in range(30)
            for answer in (OPENED, FALSE)
        )
    )
    every, dev, test = (load_claim_rows([path], split=split) for split in ("all", "dev", "test"))
    assert len(every) == len(dev) + len(test) == 60 and 0 < len(dev) < len(test)
    assert not {row.group for row in dev} & {row.group for row in test}
    assert load_claim_rows([path], limit=4) == every[:8]


def test_the_built_in_rows_have_every_verdict_on_a_claim():
    rows = written_rows()
    supports = {mark.support for row in rows for mark in row.labels}
    assert supports >= {"supported", "contradicted", "unsupported"}
    assert set(written_rows(2)) < set(rows)


@pytest.mark.parametrize(
    ("name", "count", "faulty"),
    [
        ("ragtruth/test-qa.jsonl.gz", 900, 160),
        ("ragtruth/train-summary.jsonl.gz", 126, 43),
        ("ragtruth/train-data2txt.jsonl.gz", 180, 107),
        ("wice/claim_dev.jsonl.gz", 349, 234),
        ("qed/qed-dev.jsonl.gz", 1021, 0),
        ("memerag/de.jsonl.gz", 249, 70),
        ("expertqa/answers.jsonl.gz", 1688, 479),
        ("begin/begin_dev_wow.tsv.gz", 430, 250),
        ("fever-symmetric/test.jsonl.gz", 712, 356),
        ("cg2c/CG2C_doc.json.gz", 2068, 1034),
        ("mtrag/reference.jsonl.gz", 382, 0),
    ],
)
def test_the_published_files(shared_data, name, count, faulty):
    rows = load_claim_rows([shared_data / name])
    assert (len(rows), sum(row.has_fault for row in rows)) == (count, faulty)
    for row in rows:
        assert row.dataset.split()[0] == name.partition("/")[0] and row.question.strip()
        assert all(0 <= mark.start <= mark.end <= len(row.answer) for mark in row.labels)
        assert all(0 <= start <= end <= len(row.documents[at].text) for at, start, end in row.evidence)


def test_own_labels_may_name_their_place_and_leave_the_rest_unlabelled(tmp_path):
    (path := tmp_path / "own.csv").write_text(
        "question,documents,answer,span,support,span_start,is_complete\n"
        "Q?,Text.,No. No.,No.,supported,4,FALSE\n"
        "Q?,Text.,Yes. Yes.,Yes.,unsupported,,\n"
    )
    partly, wholly = load_claim_rows([path])
    assert (partly.support_of(0, 3), partly.support_of(4, 7)) == (None, "supported")
    assert (wholly.support_of(0, 4), wholly.support_of(5, 9)) == ("unsupported", "supported")
    path.write_text(path.read_text().replace(",4,", ",2,"))
    with pytest.raises(InputError, match='at "span_start" 2'):
        load_claim_rows([path])
