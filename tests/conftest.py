import os
from pathlib import Path

import pytest
from tiny import tiny_module, tiny_tokenizer

from headtrace import Tracer, calibrate

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Tests never read or write the user's own profiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADTRACE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield Path(os.environ["HEADTRACE_CACHE"])


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, cache):
    """A tiny random chat model on disk, calibrated."""
    folder = tmp_path_factory.mktemp("tiny")
    module, tokenizer = tiny_module(), tiny_tokenizer()
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    calibrate(module, tokenizer, scenes=8)
    return folder


@pytest.fixture(scope="session")
def tiny_tracer(tiny_folder):
    return Tracer.from_pretrained(tiny_folder, device="cpu")


@pytest.fixture(scope="session")
def default_tracer(cache):
    return Tracer.from_pretrained()


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public evaluation data in ../shared/data")
    return SHARED_DATA
