"""Importing JAX takes most of a GPU's memory, so nothing of ours may do it, even through another library."""

import os
import subprocess
import sys

from tiny import BRIDGE, QUESTION, SOUP, tiny_checker

SCRIPT = """
import importlib, pkgutil, sys
import headtrace

for found in pkgutil.walk_packages(headtrace.__path__, "headtrace."):
    if not found.name.startswith(("headtrace.__main__", "headtrace.integrations.")):
        try:
            importlib.import_module(found.name)
        except ModuleNotFoundError as missing:  # engines that are installed apart
            assert missing.name.partition(".")[0] in ("vllm", "llama_cpp"), missing
folder, checker, question, *documents = sys.argv[1:]
tracer = headtrace.Tracer.from_pretrained(folder, device="cpu", checker=checker)
print(len(tracer.trace(question, documents, "It opened in 1987.", top_k=1).claims()))
"""


def test_jax_is_not_imported_where_it_is_installed(tiny_folder, tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax" / "__init__.py").write_text("raise SystemExit('JAX was imported')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", SCRIPT, tiny_folder, tiny_checker(), QUESTION, SOUP, BRIDGE]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr
