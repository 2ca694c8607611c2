"""headtrace eval"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.console import complain, progress_display
from headtrace.defaults import DEFAULT_MODEL
from headtrace.results import Source, printable

if TYPE_CHECKING:
    from headtrace.evaluation.report import Report


def evaluate(
    rows: Annotated[list[Path], Argument(help="Labelled rows, or SQuAD, NQ-Swap or CounterFact files.")],
    task: Annotated[
        Literal["all", "verdicts", "citations"], Option(help="Which rows to build from public data.")
    ] = "all",
    split: options.Split = "all",
    limit: Annotated[int | None, Option(min=1, help="Take at most this many rows of each kind.")] = None,
    as_json: options.AsJson = False,
    system: options.System = None,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
) -> None:
    """Measure verdicts and citations on labelled rows, beside baselines. An interrupted run resumes."""
    from headtrace.evaluation.tasks import load_rows

    labelled = load_rows(rows, task=task, split=split, limit=limit)

    from headtrace.engine import Model
    from headtrace.evaluation import report
    from headtrace.mapping.profile_store import find_profile
    from headtrace.text.prompt_format import PromptFormat

    options.quiet_transformers()
    loaded = Model.from_pretrained(model, device=device, dtype=dtype)
    prompt_format = PromptFormat(loaded.tokenizer, system, options.template_text(template))
    found = find_profile(loaded, prompt_format, profile)
    if found.summary.calibration.get("own_rows"):
        complain("Note", "This profile was fitted on --data rows too. Figures on those rows will flatter it.")
    with progress_display() as progress:
        measured = report.evaluate(loaded, prompt_format, found, labelled, progress)
    if as_json:
        options.print_json(measured)
    else:
        _show(measured)


def _show(report: "Report") -> None:
    console = Console(highlight=False)
    console.print(Text(printable(report.model), "bold"), end="\n\n")
    baselines = list(dict.fromkeys(method for figure in report.figures for method in figure.methods))[1:]
    table = Table("Measure", "Rows", box=None, pad_edge=False)
    table.add_column("headtrace (95% interval)", no_wrap=True)
    for method in baselines:
        table.add_column(method.replace(" ", "\n"), no_wrap=True)
    for figure in report.figures:
        others = [
            f"{figure.methods[method].value:.3f}" if method in figure.methods else "" for method in baselines
        ]
        table.add_row(figure.measure, str(figure.rows), str(figure.methods["headtrace"]), *others)
    console.print(table)
    if not report.figures:
        console.print("No figure can be measured. Give rows of both labels, or rows with their evidence.")
    if report.cells:
        verdicts = [*get_args(Source), "no span"]
        cells = Table("Verdicts", *verdicts, box=None, pad_edge=False)
        for cell, counts in report.cells.items():
            cells.add_row(cell, *(str(counts.get(verdict, 0)) for verdict in verdicts))
        console.print("", cells)
