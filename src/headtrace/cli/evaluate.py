"""headtrace eval"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.console import complain, progress_display
from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError
from headtrace.results import Source, printable

if TYPE_CHECKING:
    from headtrace.evaluation.report import Report


def evaluate(
    rows: Annotated[list[Path], Argument(help="Labelled rows, or SQuAD, NQ-Swap or CounterFact files.")],
    task: Annotated[
        Literal["all", "verdicts", "citations", "steering"],
        Option(
            help="What to measure. all is verdicts and citations; steering generates answers, and is slower."
        ),
    ] = "all",
    split: options.Split = "all",
    limit: Annotated[int | None, Option(min=1, help="Take at most this many rows of each kind.")] = None,
    compare: Annotated[
        int,
        Option(
            min=0, help="For steering: other methods answer this many rows of each kind too.", metavar="N"
        ),
    ] = 0,
    as_json: options.AsJson = False,
    system: options.System = None,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
) -> None:
    """Measure verdicts, citations or steering, beside baselines. An interrupted run resumes."""
    from headtrace.evaluation.steering_rows import steering_questions
    from headtrace.evaluation.tasks import load_rows

    if task == "steering":
        questions = steering_questions(rows, split)
    elif compare:
        raise InputError("--compare is for steering. Add --task steering, or leave it out.")
    else:
        labelled = load_rows(rows, task=task, split=split, limit=limit)

    from headtrace.engine import Model
    from headtrace.evaluation import report
    from headtrace.evaluation.steering import evaluate_steering
    from headtrace.mapping.profile_store import find_profile
    from headtrace.mapping.reader import Reader
    from headtrace.text.prompt_format import PromptFormat

    options.quiet_transformers()
    loaded = Model.from_pretrained(model, device=device, dtype=dtype)
    prompt_format = PromptFormat(loaded.tokenizer, system, options.template_text(template))
    found = find_profile(loaded, prompt_format, profile)
    if found.summary.calibration.get("own_rows"):
        complain("Note", "This profile was fitted on --data rows too. Figures on those rows will flatter it.")
    with progress_display() as progress:
        if task == "steering":
            reader = Reader(loaded, prompt_format, found.heads)
            measured = evaluate_steering(reader, found, questions, limit, compare, progress)
        else:
            measured = report.evaluate(loaded, prompt_format, found, labelled, progress)
    if as_json:
        options.print_json(measured)
    else:
        _show(measured)


def _show(report: "Report") -> None:
    console = Console(highlight=False)
    console.print(Text.assemble((printable(report.model), "bold"), ": value (95% interval), baselines\n"))
    for figure in report.figures:
        # Two lines each: a column for every baseline would not fit a terminal.
        others = [f"{method} {score.value:.3f}" for method, score in figure.methods.items()][1:]
        console.print(Text.assemble(figure.measure, (f" ({figure.rows} rows)", "dim")))
        line = Text.assemble((str(figure.methods["headtrace"]), "bold"), "   ", (", ".join(others), "dim"))
        console.print(Padding(line, (0, 0, 0, 2), expand=False))
    if not report.figures:
        console.print("No figure can be measured. Give rows of both labels, or rows with their evidence.")
    if report.cells:
        verdicts = [*get_args(Source), "no span"]
        cells = Table("Verdicts", *verdicts, box=None, pad_edge=False)
        for cell, counts in report.cells.items():
            cells.add_row(cell, *(str(counts.get(verdict, 0)) for verdict in verdicts))
        console.print("", cells)
