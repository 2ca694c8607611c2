"""headtrace calibrate"""

from pathlib import Path
from typing import Annotated, Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from headtrace.cli import options
from headtrace.cli.console import progress_display
from headtrace.defaults import DEFAULT_MODEL, DEFAULT_SCENES
from headtrace.errors import InputError
from headtrace.results import printable


def calibrate(
    name: Annotated[str | None, Argument(help="A Hugging Face name or a folder.", metavar="MODEL")] = None,
    data: Annotated[
        list[Path] | None, Option(help="Add your own rows. Can be repeated.", metavar="ROWS")
    ] = None,
    split: options.Split = "all",
    limit: Annotated[
        int | None, Option(min=1, help="Take at most this many rows of each kind from --data.")
    ] = None,
    scenes: Annotated[int, Option(help="How many built-in sets of documents to read.")] = DEFAULT_SCENES,
    out: Annotated[Path | None, Option(help="Write here instead of in the cache.", metavar="FOLDER")] = None,
    only: Annotated[
        Literal["dial"] | None, Option(help="Fit just the trust dial, for a profile that exists.")
    ] = None,
    template: options.Template = None,
    model: Annotated[str | None, Option("--model", help="The same as MODEL.", metavar="MODEL")] = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
) -> None:
    """Find a model's heads, fit its probes and write its profile. An interrupted run resumes."""
    if name and model and name != model:
        raise InputError(f"Two models are named: {name} and {model}. Give one.")
    if only and (data or scenes != DEFAULT_SCENES):
        raise InputError(
            "--only dial keeps the profile's own rows and budget. Leave out --data and --scenes."
        )
    from headtrace.evaluation.tasks import load_rows

    rows = load_rows(data, split=split, limit=limit) if data else []

    from headtrace.engine import Model
    from headtrace.mapping.calibration import write_dial, write_profile
    from headtrace.mapping.profile import Profile
    from headtrace.mapping.profile_store import warn_if_weak
    from headtrace.text.prompt_format import PromptFormat

    options.quiet_transformers()
    loaded = Model.from_pretrained(name or model or DEFAULT_MODEL, device=device, dtype=dtype)
    prompt_format = PromptFormat(loaded.tokenizer, template=options.template_text(template))
    with progress_display() as progress:
        if only:
            folder = write_dial(loaded, prompt_format, out, progress)
        else:
            folder = write_profile(loaded, prompt_format, scenes, rows, out, progress)

    summary = Profile.load(folder).summary
    table = Table(
        "On held-out rows", "Rows", "headtrace (95% interval)", "String search", box=None, pad_edge=False
    )
    for measure, score in summary.held_out.items():
        table.add_row(measure, str(score.rows), str(score), f"{score.baseline:.3f}")
    console = Console(highlight=False)
    console.print(table)
    console.print(f"\nRetrieval heads:  {' '.join(summary.retrieval_heads[:8])}")
    console.print(f"Contextual heads: {' '.join(summary.contextual_heads[:8])}")
    if dial := summary.dial:
        console.print(
            f"Dial:             {' '.join(dial.heads)}; memory overrules from {dial.confidence_from}"
        )
    console.print(Text(printable(f"Profile: {folder}")), soft_wrap=True)
    warn_if_weak(summary, folder)
