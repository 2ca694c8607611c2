import os
import re
from pathlib import Path

import pytest
from scripted import script_verdicts
from serving import serving
from upstream import upstream_server

from headtrace import Tracer
from headtrace.integrations import RemoteTracer, common

# The tools read these on import. With them, they send and fetch nothing.
os.environ |= {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "RAGAS_DO_NOT_TRACK": "true",
}
os.environ |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_TELEMETRY_GROUPS": ""} | {
    f"LITELLM_LOCAL_{name}": "True"
    for name in (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
}


@pytest.fixture(autouse=True)
def verdicts(monkeypatch, tiny_tracer):
    """A random model's verdicts are arbitrary, so these tests choose them."""
    return script_verdicts(monkeypatch, tiny_tracer)


@pytest.fixture(scope="session")
def url(tiny_tracer):
    with serving(tiny_tracer) as address:
        yield address


@pytest.fixture(scope="session")
def broken_url():
    """Of a server that fails on every request."""
    with upstream_server() as server:
        server.status, server.reply = 500, {}
        yield server.url


@pytest.fixture(params=["local", "remote"])
def tracer(request, tiny_tracer, url):
    return tiny_tracer if request.param == "local" else RemoteTracer(url)


@pytest.fixture
def loads(monkeypatch, tiny_tracer):
    """Any model's name gives the tiny tracer. This lists what was asked for."""
    asked = []

    def load(name, **options):
        asked.append((name, options))
        return tiny_tracer

    monkeypatch.setattr(Tracer, "from_pretrained", load)
    yield asked
    common._loaded.cache_clear()


@pytest.fixture(scope="session")
def example():
    """The block of a page of the manual that has these words."""

    def find(page, words):
        text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
        (block,) = (own for own in re.findall(r"```\w+\n(.*?)```", text, re.DOTALL) if words in own)
        return block

    return find
