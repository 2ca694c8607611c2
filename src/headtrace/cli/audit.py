"""headtrace audit"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.cluster import Ray, Workers, cluster_of
from headtrace.cli.console import complain, progress_display
from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError
from headtrace.results import printable
from headtrace.text.rows.columns import parse_columns

if TYPE_CHECKING:
    from headtrace.audit.summary import Summary

_BAD_ROWS, _OVER_LIMIT = 1, 3  # exit codes
_LISTED = 3


def audit(
    rows: Annotated[Path, Argument(help="Logged answers: JSON, JSON Lines, CSV, TSV, Parquet or xlsx.")],
    out: Annotated[
        Path, Option(help="A .jsonl, .parquet or .csv file, with a result for each row.", metavar="FILE")
    ],
    report: Annotated[Path | None, Option(help="The page. By default, beside --out.", metavar="FILE")] = None,
    limit: Annotated[int | None, Option(min=1, help="Take the first N rows.", metavar="N")] = None,
    column: options.Column = None,
    fail_above: Annotated[
        float | None,
        Option(help="Exit with 3 if a larger share of answers, 0 to 1, is from memory.", metavar="SHARE"),
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Replace an earlier audit, instead of resuming it.")
    ] = False,
    ray: Ray = None,
    workers: Workers = None,
    batch_size: Annotated[int, Option(min=1, help="The most short rows that are read together.")] = 16,
    top_k: options.TopK = None,
    verify: options.Verify = False,
    max_new_tokens: Annotated[int, Option(min=1, help="The longest answer, for rows that have none.")] = 128,
    system: options.System = None,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    model: options.ModelName = DEFAULT_MODEL,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
) -> None:
    """Trace logged answers, and report those that ignored their documents. An interrupted run resumes."""
    from headtrace.audit.job import Audit
    from headtrace.audit.report import report_page
    from headtrace.audit.storage import read_audit
    from headtrace.audit.summary import summarise
    from headtrace.batch.resumable import write_whole

    if fail_above is not None and not 0 <= fail_above <= 1:
        raise InputError(f"--fail-above is {fail_above:g}. Give a share from 0 to 1, such as 0.2 for 20%.")
    cluster = cluster_of(ray, workers)
    page = report or out.parent / f"{out.stem}.report.html"
    if page.suffix.lower() not in (".html", ".htm") or (
        page.exists() and rows.exists() and page.samefile(rows)
    ):
        raise InputError(
            f"Cannot write the report as {page}. Give a name that ends in .html, and is not the input."
        )
    tracer = options.TracerOptions(model, device, dtype, system, template, profile)
    columns = parse_columns(column or ())
    job = Audit(
        rows, out, tracer.load, tracer.identity(), columns, max_new_tokens, top_k, verify, limit, batch_size
    )
    with progress_display() as progress:
        job.run(progress, cluster, restart)
    summary = summarise(zip(read_audit(out), job.raw_rows(), strict=False), columns)
    write_whole(page, report_page(summary, rows.name).encode())
    _show(summary)
    complain("Results", str(out))
    complain("Report", str(page))
    if fail_above is not None and summary.memory_share > fail_above:
        complain("Failed", f"{summary.memory_share:.1%} of answers are from memory, above {fail_above:.1%}.")
        raise typer.Exit(_OVER_LIMIT)
    if summary.failed:
        raise typer.Exit(_BAD_ROWS)


def _show(summary: "Summary") -> None:
    console, table = Console(highlight=False), Table(box=None, show_header=False, pad_edge=False)
    for justify in ("left", "right", "right"):
        table.add_column(justify=justify)
    for label, count, whole in summary.figures():
        table.add_row(label, f"{count:,} of {whole:,}", f"{count / whole:.1%}" if whole else "")
    console.print(table)
    worst = [f"{one.id}: {one.result.question} -> {one.result.answer}" for one in summary.worst if one.result]
    for title, lines in (("Worst answers", worst), ("Bad rows", [one.error or "" for one in summary.errors])):
        if lines:
            console.print(Text(f"\n{title}", "bold"))
        for line in lines[:_LISTED]:
            console.print(
                Text(f"  {printable(' '.join(line.split()))}"),
                no_wrap=lines is worst,
                overflow="ellipsis" if lines is worst else "fold",
            )
