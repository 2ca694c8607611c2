import pytest
from tiny import FAMILIES, tiny_module

from headtrace.engine import Model


@pytest.fixture(scope="module", params=FAMILIES)
def model(request):
    """One tiny model of each family, which never ends its turn."""
    return Model(tiny_module(request.param, eos_token_id=None))


@pytest.fixture
def llama():
    return Model(tiny_module(eos_token_id=None))


@pytest.fixture
def prompt():
    return [5, 71, 9, 300, 41, 12, 800, 9, 63, 17, 250, 33, 104]
