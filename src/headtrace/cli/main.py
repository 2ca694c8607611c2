"""The entry point: one message and exit code 2 for every expected failure."""

import atexit
import gc
import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from headtrace.cli.ask import ask, rerank
from headtrace.cli.audit import audit
from headtrace.cli.calibrate import calibrate
from headtrace.cli.cluster import RayCommand
from headtrace.cli.compare import compare
from headtrace.cli.console import complain, show_warnings
from headtrace.cli.evaluate import evaluate
from headtrace.cli.heads import heads
from headtrace.cli.serve import serve
from headtrace.cli.study import study
from headtrace.errors import HeadtraceError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("ask")(ask)
app.command("rerank")(rerank)
app.command("audit", cls=RayCommand)(audit)
app.command("compare")(compare)
app.command("serve")(serve)
app.command("calibrate", cls=RayCommand)(calibrate)
app.command("eval")(evaluate)
app.command("heads")(heads)
app.add_typer(study, name="study")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"headtrace {version('headtrace')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tell whether each part of a model's answer came from the documents or from memory."""


def main() -> None:
    """Run the command line. An expected failure prints its message and exits with 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the documents' characters
    for name in (
        "torchao",
        "torch.utils._pytree",
    ):  # transformers imports torchao, which warns of GPU kernels
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    # Importing torch and transformers makes millions of objects that last, and each collection visits them.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    try:
        with show_warnings():
            app()
    except HeadtraceError as error:
        complain("Error", str(error))
        sys.exit(2)
