"""The examples that users see first do run."""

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
pytestmark = pytest.mark.real_model


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "1987"),
        ("docs/tutorial.md", "contradicted | The steel was made locally."),
        ("docs/usage.md", "memory The Velmor bridge opened in 1987."),
        ("docs/claims.md", "contradicted water damage"),
        ("docs/architecture.md", "['contradicted']"),
        ("docs/engine.md", "Apple"),
        ("docs/steering.md", "India. | unsteered"),
        ("docs/focus.md", "['bridge', None]"),
        ("docs/competition.md", "[L10H7, L11H10]"),
    ],
)
def test_python_examples(page, printed, capsys, monkeypatch, default_tracer):
    monkeypatch.setattr(Tracer, "from_pretrained", lambda: default_tracer)  # loaded once for all pages
    monkeypatch.chdir(ROOT)  # the tutorial reads examples/
    exec(examples(page), {"__name__": __name__})
    assert printed in capsys.readouterr().out


def test_the_servers_examples(default_tracer, capsys):
    with serving(default_tracer) as url:
        exec(examples("docs/server.md").replace("http://127.0.0.1:8000", url), {"__name__": __name__})
    printed = re.sub(r"0\.0\d*", "low", capsys.readouterr().out)
    assert printed.endswith("1987. [1]\nlow ['supported']\nlow []\nlow ['supported']\nlow\n")


def test_the_atlas_example_on_a_tiny_model(tiny_folder, capsys):
    code = examples("docs/atlas.md").replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny_folder))
    exec(code.replace("limit=24", "limit=1"), {"__name__": __name__})
    assert "against_random" in capsys.readouterr().out


def test_the_demo_finds_its_one_contradicted_claim():
    recipe = re.search(r"headtrace (ask .*)--html", (ROOT / "Makefile").read_text().replace("\\\n", ""))[1]
    command = [sys.executable, "-m", "headtrace", *shlex.split(recipe), "--json"]
    result = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)
    assert [claim["support"] for claim in result["claims"]] == [
        "supported",
        "supported",
        "contradicted",
        "supported",
    ]
    assert "from Japan" in result["claims"][2]["conflicts"][0]["quote"]
