"""Options that several commands share."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel
from typer import Argument, Option

from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError
from headtrace.text.files import read_text

ModelName = Annotated[str, Option("--model", help="A Hugging Face name or a folder.", metavar="MODEL")]
ModelArgument = Annotated[str | None, Argument(help="A Hugging Face name or a folder.", metavar="MODEL")]
SameModel = Annotated[str | None, Option("--model", help="The same as MODEL.", metavar="MODEL")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, Option(help="auto, float32, bfloat16 or float16. auto is float32 on a CPU.")]
System = Annotated[str | None, Option(help="The system prompt.", metavar="TEXT")]
Template = Annotated[
    str | None,
    Option(
        help="The user's turn, with {documents} and {question}: a file, or text in which \\n is a new line. "
        "Each template needs its own profile.",
        metavar="TEXT|FILE",
    ),
]
ProfileFolder = Annotated[Path | None, Option(help="Use the profile in this folder.", metavar="FOLDER")]
Split = Annotated[
    Literal["all", "dev", "test"], Option(help="Which rows to take: dev is a fixed third, and test the rest.")
]
AsJson = Annotated[bool, Option("--json", help="Write JSON to standard output.")]


def one_model(argument: str | None, option: str | None) -> str:
    if argument and option and argument != option:
        raise InputError(f"Two models are named: {argument} and {option}. Give one.")
    return argument or option or DEFAULT_MODEL


def template_text(template: str | None) -> str | None:
    if template is None:
        return None
    if "{question}" in template or not os.path.exists(template):  # noqa: PTH110 (Path raises on long text)
        return template.replace("\\n", "\n")
    # Editors differ in line ends and add a last one; neither should call for a new profile.
    return read_text(Path(template)).replace("\r\n", "\n").removesuffix("\n")


def quiet_transformers() -> None:
    """Keep its bar for loading weights out of our output. Downloads still show theirs."""
    from huggingface_hub.utils import enable_progress_bars
    from transformers.utils import logging

    logging.disable_progress_bar()
    if sys.stderr.isatty() and not os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS"):
        enable_progress_bars()


def print_json(value: BaseModel) -> None:
    # All ASCII, so that no console encoding can damage it and no character in it can act on a terminal.
    print(json.dumps(value.model_dump(mode="json"), indent=2))
