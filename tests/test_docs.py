"""The examples that users see first do run."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.real_model


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "1987"),
        ("docs/usage.md", "memory The Velmor bridge opened in 1987."),
        ("docs/engine.md", "Apple"),
        ("docs/steering.md", "India. | unsteered"),
        ("docs/competition.md", "[L10H7, L11H10]"),
    ],
)
def test_python_examples(page, printed, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), {"__name__": __name__})
    assert printed in capsys.readouterr().out


def test_the_demo_shows_both_verdicts():
    recipe = re.search(r"headtrace (ask .*) --html", (ROOT / "Makefile").read_text().replace("\\\n", ""))[1]
    command = [sys.executable, "-m", "headtrace", *shlex.split(recipe), "--json"]
    result = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)
    assert {span["text"]: span["source"] for span in result["spans"]} == {
        "1987": "context",
        "Tokyo": "memory",
    }
