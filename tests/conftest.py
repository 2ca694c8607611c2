import gc
import os
import shutil
from pathlib import Path

import pytest
from tiny import tiny_checker, tiny_module, tiny_tokenizer

from headtrace import Tracer, calibrate, defaults, stats
from headtrace.encoders import checkers, cross_encoder
from headtrace.text.words import is_english
from headtrace.training import budget

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"
os.environ["RAY_worker_niceness"] = "0"  # or its workers starve beside the other tests  # noqa: SIM112
RESAMPLES = stats._RESAMPLES
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all of torch and transformers


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only real_model tests get the real default checkers. A subprocess needs --checker or --no-check.

    This is a hook so that it comes before fixtures of every scope. Loaded models are kept by name, so the two
    kinds never mix.
    """
    # Most tests read no interval, and its resampling would be most of their time.
    stats._RESAMPLES = RESAMPLES if item.path.name == "test_statistics.py" else 40
    is_real = item.get_closest_marker("real_model")
    # A quick calibration of a tiny model would spend most of its time on counting the tokens of all scenes.
    budget.DEFAULT_SCENES = defaults.DEFAULT_SCENES if is_real or item.path.name == "test_quick.py" else 12
    checkers.ENGLISH_CHECKER = defaults.ENGLISH_CHECKER if is_real else tiny_checker("english")
    checkers.MULTILINGUAL_CHECKER = defaults.MULTILINGUAL_CHECKER if is_real else tiny_checker("multilingual")
    # A random cross-encoder would only add noise to a ranking, so in other tests it knows no language.
    cross_encoder.is_english = is_english if is_real else lambda _: False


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


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
