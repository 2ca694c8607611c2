"""The manual's examples run, and print what they should."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from serving import serving

from headtrace import Tracer

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"(?s)```python\n(.*?)```(?:\n\n```text\n(.*?)```)?")
OPENED = r"The Velmor bridge opened in 1987\."
HIGH, LOW = r"(0\.[5-9]\d*|1\.0)", r"0\.[01]\d*"
SHOWN = (
    rf"(?s:The only claim is supported\. Risk {LOW}\.\n.* supported [\d.]+  {OPENED}\n +source:  {OPENED}.*)"
)
# By page, a pattern for the whole output of each example, except those whose output the page itself shows.
PRINTED = {
    "README.md": [
        rf"{HIGH}\nsupported \['{OPENED}'\]\ncontradicted \['It is closed to lorries\.'\]\n{SHOWN}",
    ],
    "docs/tutorial.md": [
        r"risk: ([5-9]\d|100)%\n\['(made )?locally'\]",
        r"The ferry leaves every 40 minutes.* \[supported\]\nrisk: 1?\d%",
    ],
    "docs/usage.md": [
        rf"{SHOWN}\ncontradicted {OPENED}\nmemory {OPENED}",
        r"It is 412 m long\. \[\('removed', ' It is made of gold\.'\)\]",
        r"It may have been 1978\. It opened in 1987\.",
    ],
    "docs/claims.md": ["contradicted (covers )?water damage"],
    "docs/engine.md": [
        r"tensor\(\[0\.69\d+\]\)\ntensor\(\[\[-(4\.0|3\.9)\d+\],\s+\[ 0\.2\d+\]\]\)\n Apple\.",
        r"tensor\(4196\)",
        "Rome",
    ],
    "docs/steering.md": [
        r"The Taj Mahal is in India\. \| unsteered: The Taj Mahal is in England\.\nTrue .*Tokyo.*",
    ],
    "docs/focus.md": [rf"\['bridge', None\]\n{OPENED}"],
    "docs/competition.md": [r"\[L10H7, L11H10\]\n1\.0 [2-4] 3[6-8] [01]\n5\.0 1[6-8] (1[89]|20) [3-5]"],
}


def run_examples(page, capsys, replaced=()):
    """What each example prints, unless the page shows that. Then the two must be the same."""
    names, printed = {"__name__": __name__}, []
    for code, shown in EXAMPLE.findall((ROOT / page).read_text(encoding="utf-8")):
        for old, new in replaced:
            code = code.replace(old, new)
        exec(code, names)
        output = capsys.readouterr().out.strip()
        if shown:
            assert output == shown.strip()
        elif output:
            printed.append(output)
    return printed


def assert_match(printed, patterns):
    for output, pattern in zip(printed, patterns, strict=True):
        assert re.fullmatch(pattern, output), output


def test_no_page_with_an_example_is_left_out():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    found = {page.relative_to(ROOT).as_posix() for page in pages if EXAMPLE.search(page.read_text("utf-8"))}
    assert found == {*PRINTED, "docs/server.md", "docs/atlas.md", "docs/litellm.md", "docs/testing.md"}


@pytest.mark.real_model
@pytest.mark.parametrize("page", PRINTED)
def test_python_examples(page, capsys, monkeypatch, default_tracer):
    monkeypatch.setattr(Tracer, "from_pretrained", lambda: default_tracer)  # loaded once for all pages
    monkeypatch.chdir(ROOT)  # the tutorial reads examples/
    assert_match(run_examples(page, capsys), PRINTED[page])


@pytest.mark.real_model
def test_the_servers_examples(default_tracer, capsys):
    with serving(default_tracer) as url:
        printed = run_examples("docs/server.md", capsys, [("http://127.0.0.1:8000", url)])
    supported = rf"{LOW} \['supported'\]"
    assert_match(printed, [rf"{OPENED} \[1\]\n{supported}", rf"{LOW} \[\]", supported, LOW])


def test_the_atlas_example_on_a_tiny_model(tiny_folder, capsys):
    smaller = [("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny_folder)), ("limit=24", "limit=1")]
    figure = r"\{'value': [-\d.]+, 'low': [-\d.]+, 'high': [-\d.]+, 'rows': 1\}"
    removed = rf"\{{'recall': {figure}, 'change': {figure}, 'against_random': {figure}\}}"
    assert_match(run_examples("docs/atlas.md", capsys, smaller), [rf"\(L\dH\d,\)\n{removed}"])


@pytest.mark.real_model
def test_the_demo_flags_its_one_wrong_row():
    recipe = re.search(r"headtrace (ask .*)--html", (ROOT / "Makefile").read_text().replace("\\\n", ""))[1]
    command = f"{shlex.quote(sys.executable)} -m headtrace {recipe.replace('$$', '$')} --json"
    result = json.loads(subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, check=True).stdout)
    (flagged,) = [claim for claim in result["claims"] if claim["support"] not in ("supported", "no_claim")]
    assert (flagged["support"], "1981" in flagged["text"]) == ("contradicted", True)
    assert "opened in 1987" in flagged["conflicts"][0]["quote"]
