"""Flags, identifiers, versions, links and quotations are right only letter for letter."""

import pytest

from headtrace.judge.support.literals import missing_literals
from headtrace.text.documents import as_documents
from headtrace.text.sample import Sample

MANUAL = """Release 2.14.1 adds --dry-run and --[no-]colour. Set max_retries, or call reload_all().
A long name such as --ignore-
    missing is broken at the line's end. See https://www.example.org/docs/tool/ for more.
The mayor said "we will not raise the toll this year"."""


@pytest.mark.parametrize(
    ("answer", "missing"),
    [
        ("Pass `--dry-run`, `--no-colour` or `--ignore-missing`.", []),
        ("Pass `--dry-runs` or --dry.", ["--dry-runs", "--dry"]),
        ("Pass --no-dry-run, --run or --release.", ["--no-dry-run", "--run", "--release"]),
        (
            'Go to "https://xample.org/docs/tool" and run "tool --frob now".',
            ["https://xample.org/docs/tool", "--frob"],
        ),
        ("It came in v2.14.1, and not in 2.14.10.", ["2.14.10"]),
        ("Set `max_retries` and call `reload_all()`.", []),
        ("Set `max_retry`.", ["max_retry"]),
        ("Open `my_settings.toml`.", []),
        ("Use `asked_about` as you did.", []),
        ("See http://example.org/docs/tool.", []),
        ("See https://example.org/docs/tools.", ["https://example.org/docs/tools"]),
        ('The mayor said "We will not raise ... this year."', []),
        ('The mayor said "we will never raise the toll".', ["we will never raise the toll"]),
        ('Type "my own text goes here" in the box.', []),
        ("```sh\ntool --dry-run --force https://mine.example\n```", ["--force"]),
        ("```py\nmy_client = 1\n```\n\nThen close `my_client`.", []),
    ],
)
def test_only_what_the_sources_lack_is_missing(answer, missing):
    sample = Sample("How does asked_about work?", as_documents([MANUAL]), answer)
    places = [place for own in sample.statements for _, place in missing_literals(own, sample)]
    assert [answer[start:end] for start, end in places] == missing
