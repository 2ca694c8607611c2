import sys

import pytest
from tiny import BRIDGE, SOUP

from headtrace.cli.main import main


@pytest.fixture
def headtrace(monkeypatch, capsys, tmp_path):
    """Run the command in a folder with two documents; give its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bridge.txt").write_text(BRIDGE)
    (tmp_path / "soup.md").write_text(SOUP)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["headtrace", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capsys.readouterr()

    return run
