"""headtrace compare"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.audit import BAD_ROWS, OVER_LIMIT, one_line, quoted
from headtrace.cli.console import complain
from headtrace.errors import InputError

if TYPE_CHECKING:
    from headtrace.audit.comparison import Change, Comparison, Outcome

_LISTED, _NAMED = 50, 5  # changed rows of each kind, and ids of unpaired ones
_VERDICTS = {
    "worse": ("Support got worse.", "bold red"),
    "better": ("Support got better.", "bold green"),
    "no_clear_change": ("No clear change in support: the interval includes zero.", "bold"),
}
_OF_JUDGES = "The answers are the same, so each change is the judge's.", "bold"
_HEADINGS = {"worse": "Rows that got worse", "better": "Rows that got better", "other": "Other changes"}


def compare(
    old: Annotated[Path, Argument(help="The earlier audit's results: .jsonl, .parquet or .csv.")],
    new: Annotated[Path, Argument(help="The later audit's results.")],
    max_increase: Annotated[
        float | None,
        Option(
            help="Exit with 3 if the share of flagged answers rose by more than this, 0 to 1, whatever the "
            "interval. By default, exit with 3 if the whole interval is above 0.",
            metavar="SHARE",
        ),
    ] = None,
    flag_below: options.FlagBelow = None,
    judges: Annotated[
        bool,
        Option("--judges", help="Compare two judges of the same answers, as after calibrating. No gate."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Say whether support got worse between two audits, and list the rows that changed."""
    from headtrace.audit.comparison import compare_audits

    options.check_share("--max-increase", max_increase)
    options.check_share("--flag-below", flag_below)
    if judges and max_increase is not None:
        raise InputError("--judges is no gate, so it takes no --max-increase. Give one of them.")
    comparison = compare_audits(old, new, flag_below, judges)
    if as_json:
        options.print_json(comparison)
    else:
        _show(comparison, judges)
    for gap in comparison.gaps:
        complain("Incomplete", gap)
    rise = (comparison.new_flagged - comparison.old_flagged) / comparison.pairs
    if not judges and (comparison.verdict == "worse" if max_increase is None else rise > max_increase):
        complain("Failed", f"The share of flagged answers rose by {100 * rise:.1f} points.")
        raise typer.Exit(OVER_LIMIT)
    if comparison.gaps:
        raise typer.Exit(BAD_ROWS)


def _show(comparison: "Comparison", of_judges: bool) -> None:
    console, change, pairs = Console(highlight=False), comparison.change, comparison.pairs
    console.print(Text(*(_OF_JUDGES if of_judges else _VERDICTS[comparison.verdict])))
    console.print(f"Answers with a contradicted or unsupported claim, among {pairs:,} paired rows:")
    for label, flagged in (("Old", comparison.old_flagged), ("New", comparison.new_flagged)):
        console.print(f"  {label:8}{flagged / pairs:.1%} ({flagged:,})")
    value, low, high = (f"{100 * share:+.1f}" for share in (change.value, change.low, change.high))
    console.print(f"  Change  {value} points (95% interval {low} to {high})")
    if comparison.paired_by_question:
        console.print(
            f"{comparison.paired_by_question:,} of those have different ids, and were paired by question."
        )
    for direction, heading in _HEADINGS.items():
        if rows := [row for row in comparison.changed if row.direction == direction]:
            console.print(Text(f"\n{heading}: {len(rows):,}", "bold"))
        for row in rows[:_LISTED]:
            _show_change(console, row)
        if len(rows) > _LISTED:
            console.print(f"  And {len(rows) - _LISTED:,} more, which --json lists.")
    if unpaired := [(name, left) for name, left in comparison.unpaired if left]:
        console.print(Text("\nNot paired, and left out of the figures", "bold"))
    for name, left in unpaired:
        more = ", ..." * (len(left) > _NAMED)
        ids = ", ".join(str(outcome.id) for outcome in left[:_NAMED])
        console.print(Text("  ") + one_line(f"{len(left):,} {name.replace('_', ' ')}: {ids}{more}"))


def _show_change(console: Console, change: "Change") -> None:
    console.print(Padding.indent(quoted(f"{change.new.id}:", change.new.question or ""), 2))
    for label, outcome in (("was", change.old), ("now", change.new)):
        console.print(Padding.indent(_said(label, outcome), 4))


def _said(label: str, outcome: "Outcome") -> Text:
    verdict = str(outcome.verdict).replace("_", " ")
    return quoted(f"{label} {verdict}:", outcome.claim or outcome.answer or "", "dim")
