import os
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import pdf

from headtrace import InputError, read_documents
from headtrace.documents.decoding import decoded
from headtrace.documents.reading import extract
from headtrace.judge.passages.splitting import find_passages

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
    # UTF-16 is told by its content too, so it needs some real words.
    text = TEXT * 9 + text[:9] if encoding == "utf-16" else text
    assert str(decoded(text.encode(encoding), "file")) == text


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
        str(decoded(content, "file"))


def test_a_folder_gives_its_text_files_and_says_what_it_left_out(tmp_path, caplog):
    for name in ("b.md", "sub/A.TXT", "c.png", ".git/x.txt", ".hidden.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    documents = read_documents([tmp_path, tmp_path / "b.md"])
    assert [(document.id, document.text) for document in documents] == [
        ("b.md", "b.md"),
        ("sub/A.TXT", "sub/A.TXT"),
    ]
    assert "c.png" in caplog.text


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
    monkeypatch.setattr("headtrace.documents.reading.MAX_DOCUMENT_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        read_documents([tmp_path])


def test_a_pdf_gives_its_pages(tmp_path, caplog):
    (tmp_path / "a.pdf").write_bytes(pdf("The bridge opened in 1987.", "", "It is 412 m long."))
    (document,) = read_documents([tmp_path])
    assert [document.page_at(document.text.index(words)) for words in ("The", "1987", "It is")] == [1, 1, 3]
    assert "no text on page 2" in caplog.text


@pytest.mark.parametrize(("content", "message"), [(b"%PDF-1.7 cut", "Cannot read the PDF"), (None, "OCR")])
def test_a_pdf_without_text_is_refused(tmp_path, content, message):
    (tmp_path / "a.pdf").write_bytes(content or pdf(""))
    with pytest.raises(InputError, match=message):
        read_documents([tmp_path])


def test_html_gives_what_a_browser_shows(tmp_path):
    (tmp_path / "a.html").write_text(
        "<title>Bridges</title><style>p {}</style><h1>Velmor</h1><p>It opened\n in <b>19</b>87 &amp; stands."
        "<script>alert('<p>')</script><table><tr><td>Length<td>412 m</table>"
    )
    (document,) = read_documents([tmp_path])
    assert (document.title, document.text) == (
        "Bridges",
        "Velmor\n\nIt opened in 1987 & stands.\n\nLength | 412 m",
    )


def test_html_keeps_its_facts_and_its_declared_encoding(tmp_path):
    markup = '<meta charset="windows-1251">Мост: 10<sup>6</sup> <del>5</del>7'
    markup += "<div hidden><div>a</div>b</div><pre>x\ny</pre>"
    (tmp_path / "a.html").write_bytes(markup.encode("cp1251"))
    assert read_documents([tmp_path])[0].text == "Мост: 10^6 7\n\nx\ny"


def test_html_blocks_stay_apart_and_hidden_ones_are_left_out(tmp_path):
    markup = "<div>one</div><div>two<br>three</div><ol><li>four</ol><p style='display: none'>no</p>"
    (tmp_path / "a.html").write_text(markup + "<table><tr><th>a<th><p>b</p><tr><td>c<td>d</table>")
    (tmp_path / "empty.html").write_text("")
    full, empty = read_documents([tmp_path])
    assert full.text.split("\n\n") == ["one", "two", "three", "four", "a | b", "c | d"] and not empty.text


def test_a_missing_extra_is_named_by_its_libraries(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    (tmp_path / "a.pdf").write_bytes(b"%PDF")
    with pytest.raises(ImportError, match=r"Run: pip install (?!.*headtrace).*'openpyxl>=3.1'"):
        read_documents([tmp_path])


@pytest.mark.parametrize("text", ["café", "Zürich", "a,£5,€6,½\n", "x;“a”;‘b’;–\n", "5°C "])
def test_short_western_text_is_never_taken_for_utf_16(text):
    with suppress(InputError):  # too little text to tell may be refused
        assert str(decoded(text.encode("cp1252"), "file")) == text


@pytest.mark.parametrize(
    ("markup", "title", "text"),
    [
        ("<meta charset=utf-8><title>T</title><style>p {}</style><main>a</main><p>b", "T", "a\n\nb"),
        ("<body><p>a</p></body></html><p>b</p>", None, "a\n\nb"),
        ("<body><svg><title>icon</title></svg><p>a", None, "a"),
    ],
)
def test_html_with_missing_or_early_tags_loses_no_text(tmp_path, markup, title, text):
    (tmp_path / "a.html").write_text(markup)
    (document,) = read_documents([tmp_path])
    assert (document.title, document.text) == (title, text)


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ('<meta charset="iso-8859-1">', "cp1252", "The toll is €5 – it’s “cheap”."),
        ("<META HTTP-EQUIV=Content-Type CONTENT='text/html; charset=US-ASCII'>", "cp1252", "€5 – café"),
        ('<?xml version="1.0" encoding="latin1"?>', "cp1252", "1987–1990"),
        ("<meta charset=iso-8859-9>", "cp1254", "Köprü €5, değil"),
        ("<meta charset=gb2312>", "gb18030", "朱镕基𠀀"),
        ("<meta charset=x-sjis>", "cp932", "①橋"),
        ("<meta charset=ks_c_5601-1987>", "cp949", "똠방"),
        ("<meta charset=tis-620>", "cp874", "สะพาน…"),
        ("<meta charset=iso-2022-jp>", "iso2022_jp", "橋は長い"),
        ("<!-- <meta charset=latin1> --><meta charset=nothing><meta charset=koi8-r>", "koi8_r", "Мост"),
        ("<meta charset=latin1>", "utf-8", "café €5"),
        ("<meta charset=latin1>", "utf-16", "café €5"),
        ("<meta charset=utf-16>", "utf-8", "plain"),
    ],
)
def test_a_page_s_label_is_read_as_a_browser_reads_it(label, codec, text):
    document, warnings = extract(f"{label}<p>{text}".encode(codec), "a.html")
    assert document.text == text and not warnings


def test_warnings_come_as_values(caplog):
    assert "no text on page 2, 3" in extract(pdf("A bridge.", "", ""), "a.pdf").warnings[0]
    assert "a.txt is read as cp1252" in extract(TEXT.encode("cp1252"), "a.txt").warnings[0]
    assert "not shift_jis" in extract(b"<meta charset=sjis>a\x81", "a.html").warnings[0]
    assert not caplog.text


def test_an_html_row_stays_one_line_with_a_cell_for_each_column():
    markup = """<table><tr><th>Bridge<th>Notes<th>Toll
    <tr><td rowspan=2>Velmor<td><p>Opened in 1987.</p><p>Closed<br>in 2001.</p><td><ul><li>€5<li>€9</ul>
    <tr><td colspan=2><div>unknown</div></table>"""
    text = extract(markup.encode(), "a.html").document.text
    assert [passage.text for passage in find_passages(text)] == [
        "Bridge Velmor: Notes is Opened in 1987. Closed in 2001.; Toll is €5 €9.",
        "Bridge Velmor: Notes is unknown; Toll is unknown.",
    ]


def test_a_table_that_lays_out_a_page_keeps_its_paragraphs():
    markup = f"<table><tr><td>Menu<td>{'<p>The bridge opened in 1987.</p>' * 100}</table>"
    assert extract(markup.encode(), "a.html").document.text.count("1987.\n\nThe") == 99


def test_a_folder_gives_any_plain_text_but_no_secrets(tmp_path, caplog):
    read = {
        "Makefile": b"all:",
        "a.conf": b"port 80",
        "b.log": "é ok\r\n".encode("utf-16"),
        "secrets.md": b"How",
    }
    noted = {"a.bin": b"\x7fELF\2\1\0", "prod.env": b"A=1", "deploy": b"-----BEGIN RSA PRIVATE KEY-----"}
    noted |= {"client_secret.json": b"{}", "cut.docx": b"PK\3\4", "old.rtf": rb"{\rtf1 a}"}
    unseen = {".env": b"A=1", "~$report.docx": b"\5Owner", "a.conf~": b"port 8", "Thumbs.db": b"\0"}
    for name, content in (read | noted | unseen | {"node_modules/x.md": b"x"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.txt")
    assert [document.id for document in read_documents(tmp_path)] == list(read)
    assert all(name in caplog.text for name in [*noted, "node_modules", "pipe.txt"])
    assert "report" not in caplog.text and "Thumbs" not in caplog.text
    assert read_documents(tmp_path / ".env")[0].text == "A=1"  # a file that is named is always read
