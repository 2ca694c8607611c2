import sys

import pytest
from audit.scripted_log import ScriptedTracer

from headtrace.cli.main import main
from headtrace.cli.options import TracerOptions


@pytest.fixture
def tracer(monkeypatch):
    scripted = ScriptedTracer()

    def load(options):
        scripted.options = options
        return scripted

    monkeypatch.setattr(TracerOptions, "load", load)
    return scripted


@pytest.fixture
def headtrace(tracer, monkeypatch, capsys, tmp_path):
    """Run the command with the scripted tracer; give its exit code, output on one line, and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("HEADTRACE_CACHE", str(tmp_path / "cache"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["headtrace", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        printed, errors = capsys.readouterr()
        return exit_.value.code, " ".join(printed.split()), errors

    return run


@pytest.fixture
def audit(headtrace):
    def run(*more, out="out.jsonl", log="log.jsonl"):
        return headtrace("audit", log, "--out", out, "--batch-size", 1, *more)

    return run
