from importlib.util import find_spec

import pytest
from gguf_files import write_gguf
from tiny import tiny_module, tiny_tokenizer


@pytest.fixture(scope="session")
def engine():
    if not find_spec("llama_cpp"):
        pytest.skip("llama-cpp-python is not installed: run make test-llamacpp")


@pytest.fixture
def tiny_file(engine, tmp_path):
    """Writes a tiny random model, with some settings changed."""

    def write(changes=(), **settings):
        path = tmp_path / f"tiny-{len(list(tmp_path.iterdir()))}.gguf"
        return str(write_gguf(path, tiny_module(**settings), tiny_tokenizer(bos=True), changes=changes))

    return write
