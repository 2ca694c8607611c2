"""What `calibrate` and `eval` do with a user's labelled claims, and print of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.table import Table
from typer import Option

from headtrace.stats import Score

if TYPE_CHECKING:
    from headtrace.training.support.calibration import Learned
    from headtrace.training.support.thresholds import TradeOff

FalseAlarms = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="Choose --flag-below so that this share of faithful answers is flagged.",
        metavar="SHARE",
    ),
]
TuneChecker = Annotated[
    Path | None,
    Option(help="Tune the checker on --data, and write it here, for --checker.", metavar="FILE.safetensors"),
]


def show_learned(learned: "Learned") -> None:
    """The figures before and after, and what became of them."""
    console = Console(highlight=False, markup=False)
    console.print(f"AUC of {learned.claims} labelled claims, each judged without its own label")
    console.print(f"  before: {learned.before or 'it needs both labels'}")
    console.print(f"  after:  {learned.after or 'there are too few labels to try'}")
    console.print("The new weights are better." if learned.is_better else "The old weights are kept.")
    if learned.trade_off:
        show_trade_off(learned.trade_off)


def show_trade_off(trade_off: "TradeOff") -> None:
    """A row for each threshold."""
    header: Sequence[str] = (
        "--flag-below",
        f"Faithful {trade_off.unit} flagged",
        f"Faulty {trade_off.unit} flagged",
        "",
    )
    table = Table(*header, box=None, pad_edge=False)
    for own in trade_off.thresholds:
        table.add_row(
            f"{own.flag_below:g}", _share(own.false_alarms), _share(own.caught), "chosen" * own.is_chosen
        )
    Console(highlight=False).print("", table)


def _share(score: Score | None) -> str:
    return f"{score.value:.0%} of {score.rows} ({score.low:.0%} to {score.high:.0%})" if score else "none"
