"""headtrace study"""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from headtrace.cli import options
from headtrace.cli.cluster import Ray, RayCommand, Workers, cluster_of, working_on
from headtrace.cli.console import complain, progress_display
from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError
from headtrace.results import printable

if TYPE_CHECKING:
    from headtrace.engine import Model
    from headtrace.studies.report import Report

study = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Run a poster's experiments on any model."
)


_Out = Annotated[Path, Option(help="For results.json, the figures and report.html.", metavar="DIR")]


@study.command(cls=RayCommand)
def atlas(
    out: _Out,
    data: Annotated[
        list[Path] | None,
        Option(
            help="NQ-Swap, TriviaQA, biographies or CounterFact. Can be repeated. A kind that is not given "
            "is built in.",
            metavar="ROWS",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            help="heads, roles, ablation, transfer, vectors, needle or probe. Can be repeated.",
            metavar="PART",
        ),
    ] = None,
    limit: Annotated[
        int, Option(min=1, help="Held-out questions for ablation. Other parts get half.", metavar="N")
    ] = 200,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    ray: Ray = None,
    workers: Workers = None,
) -> None:
    """Which heads read the prompt and which recall, by relevance (AttnLRP). An interrupted run resumes."""
    from headtrace.studies.atlas import load_material, prepare
    from headtrace.studies.atlas.study import PARTS, run_study

    parts, material = _parts(only, PARTS), load_material(data or ())
    loaded = _model_for("atlas", out, model, device, dtype)
    with working_on(cluster_of(ray, workers), loaded, device), progress_display() as progress:
        report = run_study(prepare(loaded, material, limit=limit, progress=progress), out, parts)
    _show(out, report, parts)


@study.command(cls=RayCommand)
def competition(
    out: _Out,
    data: Annotated[
        str | None,
        Option(
            help="Facts in the comp-mech format: a file, or hf://datasets/OWNER/NAME[/FILE]. "
            "By default, a small built-in set.",
            metavar="ROWS",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            help="lens, attribution, suppression, steer, premise, domain or familiarity. Can be repeated.",
            metavar="PART",
        ),
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Take the first N usable rows.", metavar="N")] = None,
    known: Annotated[bool, Option("--known", help="Keep only the facts that the model knows.")] = False,
    heads: Annotated[
        str, Option(help="The heads to steer, as in L10H7,L11H10, or how many to find.", metavar="NAMES|N")
    ] = "2",
    alpha: Annotated[list[float] | None, Option(help="Can be repeated. 5 and 50 by default.")] = None,
    scale: Annotated[
        Literal["scores", "weights"], Option(help="Multiply attention before the softmax, or after it.")
    ] = "scores",
    premise: Annotated[
        list[str] | None, Option(help="Another premise word. Can be repeated.", metavar="WORD")
    ] = None,
    classifier: Annotated[
        str | None, Option(help="A text classifier, to label rows without a domain.", metavar="MODEL")
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(help="A domain for an entailment --classifier to choose. Can be repeated.", metavar="DOMAIN"),
    ] = None,
    bos: Annotated[bool, Option("--bos", help="Start prompts with the model's usual BOS token.")] = False,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    ray: Ray = None,
    workers: Workers = None,
) -> None:
    """A remembered fact against a counterfactual in the prompt. An interrupted run resumes."""
    from headtrace.heads import as_heads
    from headtrace.studies.competition import label_domains, load_facts, prepare
    from headtrace.studies.competition.steering import ALPHAS
    from headtrace.studies.competition.study import PARTS, run_study

    parts = _parts(only, PARTS)
    if label and not classifier:
        raise InputError("--label gives the choices of a classifier. Name one with --classifier.")
    steered = int(heads) if heads.isdecimal() else as_heads(heads)
    facts = load_facts(data)
    loaded = _model_for("competition", out, model, device, dtype)
    with working_on(cluster_of(ray, workers), loaded, device), progress_display() as progress:
        trials = prepare(loaded, facts, known=known, limit=limit, bos=bos, progress=progress)
        if classifier:
            labelled = label_domains([row.fact for row in trials.rows], classifier, label or (), device)
            trials = trials.with_facts(labelled)
        report = run_study(trials, out, parts, steered, alpha or ALPHAS, scale, premise or ())
    _show(out, report, parts)


@study.command(cls=RayCommand)
def focus(
    out: _Out,
    data: Annotated[
        list[Path] | None,
        Option(
            help="Questions with a gold passage among distractors, or a HELMET task. Can be repeated. "
            "By default, a small built-in set.",
            metavar="ROWS",
        ),
    ] = None,
    train: Annotated[
        list[Path] | None,
        Option(
            help="Other questions with a gold passage, to learn heads and directions on. Can be repeated.",
            metavar="ROWS",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            help="heads, sparsity, reweight, directions, control, helmet or alignment. Can be repeated.",
            metavar="PART",
        ),
    ] = None,
    limit: Annotated[
        int, Option(min=2, help="Held-out questions. Sweeps and HELMET tasks get a quarter.", metavar="N")
    ] = 200,
    passages: Annotated[int, Option(min=2, help="For each question, with the gold one.")] = 6,
    context_tokens: Annotated[
        int | None, Option(min=128, help="For helmet and alignment. 2048, or a smaller window.")
    ] = None,
    task_rows: Annotated[int | None, Option(min=1, help="For each HELMET task.", metavar="N")] = None,
    share: Annotated[
        int, Option(min=1, help="Questions that one HELMET context is asked. More is faster.", metavar="N")
    ] = 1,
    against: Annotated[
        Path | None, Option(help="Another model's study, for alignment to compare with.", metavar="DIR")
    ] = None,
    rows: Annotated[
        Literal["answer", "question", "all"], Option(help="Where edits act. all is the paper's, and slower.")
    ] = "answer",
    learn_among: Annotated[
        Literal["golds", "retrieved"],
        Option(help="The distractors in training. retrieved is the paper's, and slower."),
    ] = "golds",
    places: Annotated[
        int, Option(min=1, max=5, help="For control: how many places each gold passage takes.", metavar="N")
    ] = 1,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    ray: Ray = None,
    workers: Workers = None,
) -> None:
    """The heads that let a model be distracted, and how to turn them. An interrupted run resumes."""
    from headtrace.studies.focus import load_material, prepare
    from headtrace.studies.focus.study import PARTS, alignment_in, run_study

    parts, material = _parts(only, PARTS), load_material(data or (), train or ())
    compared = alignment_in(against, parts) if against else None
    # This study needs no gradients and compares no logits, so it can run in int8.
    loaded = _model_for("focus", out, model, device, dtype, is_exact=dtype != "int8")
    with working_on(cluster_of(ray, workers), loaded, device), progress_display() as progress:
        bench = prepare(
            loaded,
            material,
            limit=limit,
            passages=passages,
            rows=rows,
            learn_among=learn_among,
            progress=progress,
        )
        tokens = context_tokens or min(2048, loaded.window or 2048)
        report = run_study(bench, out, parts, tokens, task_rows, share, compared, places)
    _show(out, report, parts)


def _parts(only: list[str] | None, known: Collection[str]) -> list[str]:
    parts = [name.strip() for names in only or known for name in names.split(",")]
    if unknown := [name for name in parts if name not in known]:
        raise InputError(f"The study has no part {unknown[0]!r}. It has: {', '.join(known)}.")
    return parts


def _model_for(name: str, out: Path, model: str, device: str, dtype: str, is_exact: bool = True) -> "Model":
    """Load the model. A folder that cannot take the results is refused as soon as that can be known."""
    from headtrace.studies.report import check_same_run, model_setting

    check_same_run(out, {"study": name})
    loaded = options.in_transformers(options.load_model(model, device, dtype, is_exact=is_exact), "A study")
    check_same_run(out, model_setting(loaded))
    return loaded


def _show(out: Path, report: "Report", parts: list[str]) -> None:
    from headtrace.studies.report import REPORT_FILE

    console = Console(highlight=False)
    console.print(Text(printable(" ".join(report.introduction))))
    for part, section in (pair for pair in report.sections().items() if pair[0] in parts):
        table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
        for number, name in enumerate(section.table.header):
            table.add_column(name, justify="right" if number else "left", overflow="fold")
        for row in section.table.rows:
            table.add_row(*(Text(printable(str(cell))) for cell in row))
        console.print(Text(f"\n{part}", "bold"), Text(printable(section.text)), table, sep="\n")
    complain("Report", str(out / REPORT_FILE))
