import openai
import pytest
from scripted import script_verdicts
from serving import serving
from upstream import upstream_server


@pytest.fixture(scope="session")
def url(tiny_tracer):
    with serving(tiny_tracer, max_body_bytes=2**20, max_new_tokens=400) as address:
        yield address


@pytest.fixture(autouse=True)
def verdicts(request, monkeypatch):
    """A random model's verdicts are arbitrary, so these tests choose them."""
    if "tiny_tracer" in request.fixturenames:
        script_verdicts(monkeypatch, request.getfixturevalue("tiny_tracer"))


@pytest.fixture
def chat(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0).chat.completions


@pytest.fixture
def upstream():
    with upstream_server() as server:
        yield server
