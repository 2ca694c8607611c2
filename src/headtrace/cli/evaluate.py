"""headtrace eval"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.console import complain, progress_display
from headtrace.cli.own_labels import FalseAlarms, show_trade_off
from headtrace.defaults import DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.logs.columns import parse_columns
from headtrace.results import Source, printable

if TYPE_CHECKING:
    from headtrace.evaluation.report import Report


def evaluate(
    rows: Annotated[list[Path], Argument(help="Labelled rows, or the public data that docs/data.md lists.")],
    task: Annotated[
        str,
        Option(
            help="verdicts, citations, claims, diagnosis, steering, focus, rerank or unsupported. "
            "all is the first two, or claims where those are labelled."
        ),
    ] = "all",
    column: options.Column = None,
    passages: Annotated[int, Option(min=2, help="For focus and rerank: passages for each question.")] = 6,
    split: options.Split = "all",
    limit: Annotated[
        int | None, Option(min=1, help="Take at most this many rows of each kind, or sources of claims.")
    ] = None,
    compare: Annotated[
        int,
        Option(
            min=0, help="For steering: other methods answer this many rows of each kind too.", metavar="N"
        ),
    ] = 0,
    false_alarms: FalseAlarms = None,
    flag_below: Annotated[
        float | None, Option(min=0, max=1, help="Flag claims whose p_supported is below this.")
    ] = None,
    as_json: options.AsJson = False,
    checker: options.Checker = DEFAULT_CHECKER,
    check: options.Check = True,
    cross_encoder: options.CrossEncoder = None,
    system: options.System = None,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    calibrate: options.Calibrate = True,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    device_map: options.DeviceMap = None,
    quantize: options.Quantize = None,
) -> None:
    """Measure claims, verdicts, citations, steering, focus or reranking beside baselines. A run resumes."""
    from headtrace.evaluation.tasks import Selection, prepare_task
    from headtrace.training.stored_checker import stored_checkers

    selection = Selection(rows, split, limit, parse_columns(column or ()), passages, compare, false_alarms)
    measure = prepare_task(task, selection)
    tracer = options.TracerOptions.among(locals()).load(0)
    pipeline = tracer.pipeline
    pipeline.checkers = pipeline.checkers and stored_checkers(pipeline.checkers)
    pipeline.flag_below = flag_below
    made = pipeline.profile.summary.calibration
    if made.get("own_rows") and "fitted_on" not in made:  # an older profile does not say which rows
        complain("Note", "This profile was fitted on --data rows too. Figures on those rows will flatter it.")
    with progress_display() as progress:
        measured = measure(pipeline, progress)
    if as_json:
        options.print_json(measured)
    else:
        _show(measured)


def _show(report: "Report") -> None:
    console = Console(highlight=False)
    console.print(Text.assemble((printable(report.model), "bold"), ": value (95% interval), baselines\n"))
    for figure in report.figures:
        # Two lines each: a column for every baseline would not fit a terminal.
        ours = next(iter(figure.methods.values()))
        others = [f"{method} {score.value:.3f}" for method, score in figure.methods.items()][1:]
        console.print(Text.assemble(figure.measure, (f" ({figure.rows} rows)", "dim")))
        line = Text.assemble((str(ours), "bold"), "   ", (", ".join(others), "dim"))
        console.print(Padding(line, (0, 0, 0, 2), expand=False))
    if not report.figures:
        console.print("No figure can be measured. Give rows of both labels, or rows with their evidence.")
    if report.trade_off:
        show_trade_off(report.trade_off)
    if report.cells:
        verdicts = [*get_args(Source), "no span"]
        cells = Table("Verdicts", *verdicts, box=None, pad_edge=False)
        for cell, counts in report.cells.items():
            cells.add_row(cell, *(str(counts.get(verdict, 0)) for verdict in verdicts))
        console.print("", cells)
