import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from headtrace.defaults import DEFAULT_MODEL

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PLUGIN = ["-p", PROJECT["entry-points"]["pytest11"]["headtrace"], "-p", "no:cacheprovider"]
TWO_TESTS = "def test_one(headtrace_tracer): pass\ndef test_two(headtrace_tracer): pass"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, in which pytest loads no other plug-in."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    return tmp_path


def run_here(project, source, *options):
    (test := project / f"test_{project.name}.py").write_text(source)
    return pytest.main([*PLUGIN, "--import-mode=importlib", "--capture=no", str(test), *options])


def run_apart(project, source, *options):
    (project / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", *PLUGIN, *options]
    return subprocess.run(command, cwd=project, capture_output=True, text=True).stdout


def test_a_run_without_the_fixture_imports_only_the_plugin(project):
    source = """import sys
def test_it():
    assert not {"torch", "numpy", "pydantic", "httpx"} & sys.modules.keys()
    ours = {name.rpartition(".")[2] for name in sys.modules if name.startswith("headtrace")}
    assert ours == {"headtrace", "errors", "integrations", "pytest_plugin"}
"""
    assert "1 passed" in run_apart(project, source)


def test_the_guides_example_fails_with_its_evidence_and_needs_no_torch_with_a_server(project, url, example):
    source = example("testing.md", "def test_")
    source += "\ndef test_no_torch():\n    assert 'torch' not in __import__('sys').modules"
    shown = run_apart(project, source, "--headtrace-tracer", url)
    assert "1 failed, 1 passed" in shown
    assert "document 0 disagrees: The Velmor bridge opened in 1987." in shown


def test_the_model_is_loaded_once(project, loads):
    assert run_here(project, TWO_TESTS) == 0
    assert loads == [(DEFAULT_MODEL, {})]


def test_an_option_overrides_the_configuration(project, loads):
    settings = "headtrace_tracer = a\nheadtrace_checker = b\nheadtrace_flag_below = 0.9"
    (project / "pytest.ini").write_text(f"[pytest]\n{settings}")
    assert run_here(project, TWO_TESTS, "--headtrace-flag-below", "0") == 0
    assert loads == [("a", {"checker": "b", "flag_below": 0.0})]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--headtrace-flag-below=70%", "flag_below is '70%'. Give a probability"),
        ("--headtrace-flag-below=70", "flag_below is 70.0. Give a probability"),
        ("--headtrace-checker=other", "A server decides checker for itself"),
    ],
)
def test_a_bad_setting_fails_the_tests_with_its_cause(project, url, capsys, option, message):
    assert run_here(project, TWO_TESTS, "--headtrace-tracer", url, option) == 1
    assert message in capsys.readouterr().out
