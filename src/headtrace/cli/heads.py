"""headtrace heads"""

import io
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel
from rich.console import Console
from rich.text import Text
from typer import Option

from headtrace.cli import options
from headtrace.cli.console import complain
from headtrace.errors import InputError
from headtrace.results import printable

if TYPE_CHECKING:
    from headtrace.engine import Head

_LEADING = 12
_MARKS = {
    "R": ("bold blue", "retrieval"),
    "C": ("bold dark_orange", "contextual"),
    "B": ("bold magenta", "both"),
    "o": ("", "also observed"),
    "·": ("dim", "not read"),
}


class HeadMap(BaseModel):
    """The output of `headtrace heads --json`."""

    model: str
    method: str
    retrieval: list[str]  # best first
    contextual: list[str]
    observed: list[str]
    scores: dict[str, dict[str, float | None]]  # by kind and head; None where the method left a head out


def heads(
    name: options.ModelArgument = None,
    figure: Annotated[
        Path | None, Option(help="Also draw the scores: a .png, .pdf or .svg.", metavar="FILE")
    ] = None,
    as_json: options.AsJson = False,
    template: options.Template = None,
    profile: options.ProfileFolder = None,
    calibrate: options.Calibrate = True,
    model: options.SameModel = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    device_map: options.DeviceMap = None,
    quantize: options.Quantize = None,
) -> None:
    """Show which heads a model's profile reads, by layer."""
    chosen = options.one_model(name, model)
    if figure and figure.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"Cannot draw {figure}. Give a name that ends in .png, .pdf or .svg.")

    from headtrace.studies.scores import plain

    tracer = options.TracerOptions.among(locals() | {"model": chosen, "check": False}).load(0)
    loaded, found = tracer.model, tracer.pipeline.profile
    head_map = HeadMap(
        model=loaded.name,
        method=str(found.summary.calibration.get("method", "attention")),
        retrieval=found.summary.retrieval_heads[:_LEADING],
        contextual=found.summary.contextual_heads[:_LEADING],
        observed=found.summary.observed_heads,
        scores={
            kind: dict(zip(map(str, loaded.heads), plain(found.arrays[f"score.{view}"]), strict=True))
            for kind, view in (("retrieval", "copy"), ("contextual", "claim"))
        },
    )
    if as_json:
        options.print_json(head_map)
    else:
        _show(head_map, loaded.heads)
    if figure:
        _draw(head_map, figure)


def _show(found: HeadMap, every: "tuple[Head, ...]") -> None:
    def mark(name: str) -> str:
        if name in found.retrieval:
            return "B" if name in found.contextual else "R"
        return "C" if name in found.contextual else "o" if name in found.observed else "·"

    console, across = Console(highlight=False, soft_wrap=True), max(head.index for head in every) + 1
    width = 3 if 3 * across + 4 <= console.width else 1
    read = f": {len(found.observed)} of {len(every)} heads are read\n"
    console.print(Text.assemble((printable(found.model), "bold"), read))
    numbers = "".join(f"{at:>3}" if width > 1 else str(at % 10) for at in range(across))
    console.print(Text(f"   H{numbers}", "dim"))
    for layer, own in groupby(every, key=lambda head: head.layer):
        cells = ((key.rjust(width), _MARKS[key][0]) for key in map(mark, map(str, own)))
        console.print(Text.assemble((f"L{layer:<3}", "dim"), *cells))
    legend = (Text.assemble((key, style), f" {meaning}") for key, (style, meaning) in _MARKS.items())
    console.print(Text("\n") + Text("   ").join(legend))
    console.print(f"Retrieval heads copy the answer's words:    {' '.join(found.retrieval[:5])}")
    console.print(f"Contextual heads find the source sentence:  {' '.join(found.contextual[:5])}")


def _draw(found: HeadMap, path: Path) -> None:
    from matplotlib.figure import Figure

    from headtrace.atomic_files import write_whole
    from headtrace.studies.drawing import head_map

    figure, content = Figure((9, 6), layout="constrained"), io.BytesIO()
    for axes, (kind, scores) in zip(figure.subplots(2, 1), found.scores.items(), strict=True):
        title = f"{kind.capitalize()} heads: attention on the source, less that on its strongest rival"
        head_map(axes, scores, title, getattr(found, kind), signed=True)
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    write_whole(path, content.getvalue())
    complain("Figure", str(path))
