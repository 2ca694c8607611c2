"""Long documents, cut into sentences and passages."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headtrace.judge.passages.splitting import find_passages
from headtrace.text import sentences
from headtrace.text.documents import Document
from headtrace.text.excerpts import Excerpt, header_finder, passage_ranges
from headtrace.text.search import bm25_scorer
from headtrace.text.sentences import citable_sentences, split_sentences

RUN_ONS = ["so we went over the bridge and ", "桥在1987年开通，很长", "สะพานนี้เปิดใช้เมื่อปีนั้น", "x"]


@pytest.mark.parametrize("unit", RUN_ONS)
@pytest.mark.parametrize("size", [600, 9000])
def test_text_with_no_full_stops_gives_short_citations_and_passages(unit, size):
    text = (unit * (size // len(unit))).strip()
    pieces = [text[start:end] for start, end in citable_sentences(text)]
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "") and max(map(len, pieces)) < 310
    assert sum(piece.count("1987") for piece in pieces) == text.count("1987")
    assert not any(piece.startswith(("\u0e35", "\u0e49", "\u0e31")) for piece in pieces)  # Thai's marks
    assert max(end - start for start, end in passage_ranges(text)) <= 700


def test_a_long_sentence_is_cited_whole():
    text = "You may copy it, " * 50 + "and sell it."
    assert list(citable_sentences(text)) == [(0, len(text))]


SAID = [
    "这座桥于1987年开通。",
    "它长吗？",
    "It opened in 1987. ",
    "Dr. Orl said “Go. Now.” Then he left. ",
    "and so ",
]


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(SAID), st.integers(1, 60)), min_size=12, max_size=20))
def test_a_line_is_split_in_windows_as_it_is_whole(runs):
    text = "".join(unit * times for unit, times in runs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sentences, "_WINDOW", len(text))
        whole = sentences._split(text)
    assert split_sentences(text) == whole


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("| Town | Toll | Use |\n", "| Orl{0} | {0} | cars |\n"),
        ("| Town | Toll | Use |\r\n|---|---|---|\r\n", "| Orl{0} | {0} | cars |\r\n"),
        ("Town | Toll | Use\n\n", "Orl{0} | {0} | cars\n\n"),
        ("Town,Toll,Use\n", "Orl{0},{0},cars\n"),
        ("Town\tToll\tUse\n", "Orl{0}\t{0}\tcars\n"),
    ],
)
def test_rows_from_the_middle_of_a_table_are_read_with_its_header(header, row):
    text = "Tolls, by town.\n\n" + header + "".join(map(row.format, range(300)))
    ((start, end),) = [own for own in passage_ranges(text) if "Orl200" in text[slice(*own)]]
    excerpt = header_finder([Document(text)])(Excerpt(0, start, end))
    read = excerpt.cut_from([Document(text)]).text
    assert "Town Orl200: Toll is 200; Use is cars." in [passage.text for passage in find_passages(read)]
    for word in ("Toll", "Orl200"):
        assert text[slice(*excerpt.in_whole(read.index(word), read.index(word) + len(word)))] == word


def test_prose_has_no_header():
    documents = [Document("It opened, at last, in 1987.\n" * 100)]
    assert not any(
        header_finder(documents)(Excerpt(0, *own)).header for own in passage_ranges(documents[0].text)
    )


def test_neighbouring_characters_count_in_a_script_without_spaces():
    scrambled, right = bm25_scorer(["นาพะส", "สะพาน"], "en", pairs=True)("สะพาน")
    assert right > scrambled > 0
