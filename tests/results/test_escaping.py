import unicodedata

import pytest
from hypothesis import given, settings
from results.samples import texts

from headtrace.results import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2Jgone", r"\x1b[2Jgone"),
        ("\x9b31m\x07\x00\x7f", r"\x9b31m\x07\x00\x7f"),
        ("safe\u202etxt.exe\u2066", r"safe\u202etxt.exe\u2066"),
        ("one\r\ntwo\nthree\rfour", "one\ntwo\nthree\\rfour"),
        ("caf\udce9.txt", r"caf\udce9.txt"),
    ],
)
def test_what_could_steer_a_terminal_is_written_out(text, shown):
    assert printable(text) == shown


def test_ordinary_text_is_untouched():
    text = "[red] :smile: C:\\new\t橋 e\u0301\xa0👩\u200d🔬 שלום\u200f"
    assert printable(text) == text


@settings(derandomize=True, deadline=None)
@given(texts)
def test_no_control_remains_and_a_second_pass_changes_nothing(text):
    shown = printable(text)
    assert {character for character in shown if unicodedata.category(character) == "Cc"} <= {"\n", "\t"}
    assert printable(shown) == shown
