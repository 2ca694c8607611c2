import openai
import pytest
from serving import serving


@pytest.fixture(scope="session")
def url(tiny_tracer):
    with serving(tiny_tracer, max_body_bytes=2**20, max_new_tokens=400) as address:
        yield address


@pytest.fixture
def chat(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0).chat.completions
