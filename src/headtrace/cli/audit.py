"""headtrace audit"""

from dataclasses import replace
from functools import partial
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
from headtrace.defaults import DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.errors import InputError
from headtrace.logs.columns import parse_columns
from headtrace.logs.traces import log_files
from headtrace.results import Result, printable
from headtrace.results.outline import Outline
from headtrace.results.support import judged_part, tone, wording

if TYPE_CHECKING:
    from headtrace.audit.summary import Figure, Summary

BAD_ROWS, OVER_LIMIT = 1, 3  # exit codes
_LONGEST_QUOTE = 240  # characters; the report has the rest


def audit(
    logs: Annotated[
        list[Path],
        Argument(
            help="Logged answers or traces: JSON, JSON Lines, CSV, TSV, Parquet or xlsx. "
            "For an OpenAI batch, its files or their folder.",
            metavar="ROWS",
        ),
    ],
    out: Annotated[
        Path, Option(help="A .jsonl, .parquet or .csv file, with a result for each row.", metavar="FILE")
    ],
    report: Annotated[Path | None, Option(help="The page. By default, beside --out.", metavar="FILE")] = None,
    limit: Annotated[int | None, Option(min=1, help="Take the first N rows.", metavar="N")] = None,
    column: options.Column = None,
    max_unsupported: Annotated[
        float | None,
        Option(
            help="Exit with 3 if a larger share of answers, 0 to 1, has a contradicted or unsupported claim. "
            "Rows that could not be judged count as such answers.",
            metavar="SHARE",
        ),
    ] = None,
    fail_above: Annotated[
        float | None,
        Option(
            help="Exit with 3 if a larger share of answers, 0 to 1, is from memory or could not be judged.",
            metavar="SHARE",
        ),
    ] = None,
    generate: Annotated[
        bool, Option("--generate", help="Write answers for rows that have none. They are otherwise bad rows.")
    ] = False,
    repair: options.Repair = False,
    send_scores: Annotated[
        str | None,
        Option(
            help="Send each score by OTLP to this address, on the trace that it came from.", metavar="URL"
        ),
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Replace an earlier audit, instead of resuming it.")
    ] = False,
    ray: Ray = None,
    workers: Workers = None,
    batch_size: Annotated[int, Option(min=1, help="The most short rows that are read together.")] = 16,
    checker: options.Checker = DEFAULT_CHECKER,
    check: options.Check = True,
    flag_below: options.FlagBelow = None,
    reviewer: options.Reviewer = None,
    reviewer_model: options.ReviewerModel = None,
    diagnose: options.Diagnose = True,
    cross_encoder: options.CrossEncoder = None,
    top_k: options.TopK = None,
    retriever: options.Retriever = None,
    verify: options.Verify = False,
    max_new_tokens: Annotated[int, Option(min=1, help="The longest answer, for --generate.")] = 128,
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
    """Check logged answers, and report those that their documents do not back. An interrupted run resumes."""
    from headtrace.audit.job import Audit
    from headtrace.audit.report import check_report_path, remove_report, write_report
    from headtrace.audit.scores import Collector

    options.check_share("--max-unsupported", max_unsupported)
    options.check_share("--fail-above", fail_above)
    if retriever and not top_k:
        raise InputError("--retriever does nothing alone in an audit. Add --top-k K.")
    rows, *others = log_files(logs)
    cluster = cluster_of(ray, workers)
    page = report or out.parent / f"{out.stem}.report.html"
    check_report_path(page)
    tracer = options.TracerOptions.among(locals())
    job = Audit(
        rows,
        out,
        replace(tracer, flag_below=None).load,  # the audit gives each row the threshold of its results
        tracer.identity(),
        columns=parse_columns(column or ()),
        max_new_tokens=max_new_tokens,
        top_k=top_k,
        verify=verify,
        limit=limit,
        batch_rows=batch_size,
        others=others,
        generate=generate,
        flag_below=flag_below,
        repair=repair,
        remarks=["no-diagnose"] if not diagnose else ["no-cross-encoder"] * (cross_encoder is False),
    )
    collector = None if send_scores is None else Collector(send_scores, job.first_rows())
    with progress_display() as progress:
        write = partial(write_report, name=rows.name, path=page)
        summary = job.run(progress, cluster, restart, write, partial(remove_report, page))
    _show(summary)
    complain("Results", str(out))
    complain("Report", str(page))
    if collector:
        sent = collector.send(job.audited(summary.rows))
        rest = " The other rows name no trace and span." * (sent < summary.rows)
        complain("Scores", f"{sent:,} of {summary.rows:,} were sent to their traces.{rest}")
    gates = [
        (max_unsupported, summary.flagged, "have a contradicted or unsupported claim"),
        (fail_above, summary.from_memory, "are from memory"),
    ]
    _end(summary, [(most, count, fault) for most, count, fault in gates if most is not None])


def _end(summary: "Summary", gates: list[tuple[float, int, str]]) -> None:
    """A gate is a limit, the number of answers with some fault, and the words for that."""
    exceeded = [gate for gate in gates if summary.share_against(gate[1]) > gate[0]]
    unjudged = f", and {summary.unjudged:,} could not be judged" if summary.unjudged else ""
    for most, count, fault in exceeded:
        share = f"{summary.share_against(count):.1%}, above {most:.1%}"
        complain("Failed", f"{count:,} of {summary.rows:,} answers {fault}{unjudged}. That is {share}.")
    if exceeded:
        raise typer.Exit(OVER_LIMIT)
    if unchecked := summary.unjudged + (summary.late if gates else 0):
        complain("Failed", f"{unchecked:,} of {summary.rows + summary.late:,} rows were not checked.")
        raise typer.Exit(BAD_ROWS)


def _show(summary: "Summary") -> None:
    console = Console(highlight=False)
    console.print(_figures(summary.support_figures()))
    for note in summary.notes():
        console.print(one_line(note, "dim"))
    if summary.worst:
        console.print(Text("\nWorst answers, by risk", "bold"))
        answers = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        answers.add_column(no_wrap=True)
        answers.add_column(overflow="fold")
        for record in summary.worst:
            if result := record.checked:
                answers.add_row(f"{result.risk or 0:.2f}", quoted(f"{record.id}:", result.question))
                answers.add_row("", _worst_claim(result))
        console.print(answers)
    console.print(Text("\nWhere the words came from", "bold"))
    console.print(_figures(summary.origin_figures()))
    if summary.most_from_memory:
        console.print(Text("\nOther answers from memory", "bold"))
    for record in summary.most_from_memory:
        if result := record.checked:
            sample = quoted(
                f"{record.id}:", " -> ".join(filter(None, (result.question, judged_part(result).answer)))
            )
            console.print(Text("  ") + sample, no_wrap=True, overflow="ellipsis")
    if summary.errors:
        console.print(Text("\nBad rows", "bold"))
    for record in summary.errors:
        console.print(Text("  ") + one_line(record.error or ""), overflow="fold")


def _figures(figures: "list[Figure]") -> Table:
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column()
    for _ in ("count", "share"):
        table.add_column(justify="right", no_wrap=True)
    for label, part, whole in figures:
        table.add_row(label, f"{part:,} of {whole:,}", f"{part / whole:.1%}" if whole else "")
    return table


def _worst_claim(result: Result) -> Text:
    """The claim that is least likely to be supported, with the sentence that contradicts it."""
    from headtrace.audit.support import flagged_claims

    claim, *others = flagged_claims(result)
    colour = "red" if tone([claim]) == "contradicted" else "yellow"
    lines = [quoted(f"{wording(claim)}:", claim.text, colour)]
    for conflict in claim.conflicts[:1]:
        lines.append(quoted(f"{Outline(result).name(conflict.document)} says:", conflict.quote, "dim"))
    if others:
        lines.append(Text(f"and {len(others):,} more", "dim"))
    return Text("\n").join(lines)


def quoted(label: str, text: str, style: str = "bold") -> Text:
    """A label, and the start of a user's text."""
    quote = Text.assemble(one_line(label, style), " ", one_line(text))
    quote.truncate(_LONGEST_QUOTE, overflow="ellipsis")
    return quote


def one_line(text: str, style: str = "") -> Text:
    """A user's text, which cannot act on the terminal."""
    return Text(printable(" ".join(text.split())), style)
