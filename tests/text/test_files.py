import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headtrace import InputError, read_documents
from headtrace.text import files
from headtrace.text.files import decode_text
from headtrace.text.records import read_records

TEXT = "The café opened in 1987 – it’s 412 m from the bridge.\r\nNext line."


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_give_the_same_text_with_its_line_ends(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes(TEXT.encode(encoding))
    assert read_documents([tmp_path / "a.txt"])[0].text == TEXT


@settings(derandomize=True, deadline=None)
@given(
    text=st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_survives(text, encoding):
    assert decode_text(text.encode(encoding), "file") == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"%PDF-1.7\nstream", "not a text file"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01", "not a text file"),
        ("Мост открыли в 1987 году.".encode("cp1251"), "Save it as UTF-8"),
        (TEXT.encode() + b"\xe9", "Save it as UTF-8"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        decode_text(content, "file")


def test_a_folder_gives_its_text_files_and_says_what_it_left_out(tmp_path, caplog):
    for name in ("b.md", "sub/A.TXT", "c.pdf", ".git/x.txt", ".hidden.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    documents = read_documents([tmp_path, tmp_path / "b.md"])
    assert [(document.id, document.text) for document in documents] == [
        ("b.md", "b.md"),
        ("sub/A.TXT", "sub/A.TXT"),
    ]
    assert "c.pdf" in caplog.text


def test_an_empty_file_is_kept_and_reported(tmp_path, caplog):
    (tmp_path / "a.txt").touch()
    assert [document.text for document in read_documents([tmp_path])] == [""]
    assert "a.txt is empty" in caplog.text


def test_files_with_one_name_get_different_ids(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "notes.md").write_text(folder)
    assert [document.id[-10:] for document in read_documents([tmp_path / "a", tmp_path / "b"])] == [
        "a/notes.md",
        "b/notes.md",
    ]


def test_missing_empty_and_huge_paths_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        read_documents([tmp_path / "absent"])
    with pytest.raises(InputError, match=r"has no \.txt"):
        read_documents([tmp_path])
    (tmp_path / "a.txt").write_text(TEXT, encoding="utf-8")
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read_documents([tmp_path])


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
        (b"PAR1 cut", "damaged Parquet"),
        (gzip.compress(b"{}")[:-6], "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows_are_named(tmp_path, content, message):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_records(tmp_path / "rows")
