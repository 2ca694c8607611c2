"""One tracer for a whole pytest run. Every run loads this file, so only the fixture imports the rest."""

from contextlib import suppress
from typing import Any

import pytest

_SETTINGS = {
    "tracer": "a model's name or folder, or the address of a headtrace server",
    "checker": "the entailment model that checks claims",
    "flag_below": "flag a claim whose p_supported is below this",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    """Each setting is both an option and a key of the configuration file."""
    group = parser.getgroup("headtrace", "the headtrace_tracer fixture")
    for name, meaning in _SETTINGS.items():
        group.addoption(f"--headtrace-{name.replace('_', '-')}", metavar=name.upper(), help=meaning)
        parser.addini(f"headtrace_{name}", meaning)


@pytest.fixture(scope="session")
def headtrace_tracer(pytestconfig: pytest.Config) -> Any:
    """A Tracer, or a RemoteTracer where --headtrace-tracer is an address. It is made on first use."""
    from headtrace.defaults import DEFAULT_MODEL
    from headtrace.errors import HeadtraceError
    from headtrace.integrations.common import tracer_from
    from headtrace.request import check_threshold

    options = {name: value for name in _SETTINGS if (value := _setting(pytestconfig, name)) != ""}
    with suppress(KeyError, ValueError):  # check_threshold names what is no number
        options["flag_below"] = float(options["flag_below"])
    try:
        check_threshold(options.get("flag_below"))
        return tracer_from(options.pop("tracer", DEFAULT_MODEL), **options)
    except HeadtraceError as error:
        message = f"headtrace_tracer: {error}"
    pytest.fail(message, pytrace=False)


def _setting(config: pytest.Config, name: str) -> Any:
    return config.getoption(f"headtrace_{name}") or config.getini(f"headtrace_{name}")
