"""`serve --vllm` refuses bad input before it loads anything."""

from importlib.util import find_spec

import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["model", "--upstream", "http://127.0.0.1:1"], "but not both"),
        (["model --dtype 'half"], "No closing quotation"),
        pytest.param(
            ["model"], "pip install", marks=pytest.mark.skipif(bool(find_spec("vllm")), reason="it is there")
        ),
    ],
)
def test_the_cause_is_named(headtrace, arguments, cause):
    code, _, errors = headtrace("serve", "--vllm", *arguments)
    assert (code, cause in " ".join(errors.split())) == (2, True)
