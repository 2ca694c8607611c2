"""Options that several commands share."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel
from typer import Argument, Option

from headtrace.defaults import CACHE_TOKENS, DEFAULT_CHECKER, DEFAULT_MODEL
from headtrace.documents.reading import read_text
from headtrace.errors import InputError

if TYPE_CHECKING:
    from headtrace.answering.tracer import Tracer
    from headtrace.backends.protocols import LanguageModel
    from headtrace.engine import Model

_MODEL_HELP = "A Hugging Face name, a folder, FILE.gguf or ollama:NAME."
ModelName = Annotated[str, Option("--model", help=_MODEL_HELP, metavar="MODEL")]
ModelArgument = Annotated[str | None, Argument(help=_MODEL_HELP, metavar="MODEL")]
SameModel = Annotated[str | None, Option("--model", help="The same as MODEL.", metavar="MODEL")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, Option(help="int8, float32, bfloat16, float16, or auto: the fastest that suits.")]
DeviceMap = Annotated[
    str | None, Option(help="Spread the model over devices: auto, balanced or sequential.", metavar="MAP")
]
Quantize = Annotated[Literal["8bit", "4bit"] | None, Option(help="Quantise the weights as they load.")]
Calibrate = Annotated[
    bool, Option("--calibrate/--no-calibrate", help="Where no profile fits, make one, or stop with an error.")
]
Drafting = Annotated[
    bool, Option("--drafting", help="Read quotations ahead in half precision too. It may change a token.")
]
System = Annotated[str | None, Option(help="The system prompt.", metavar="TEXT")]
Template = Annotated[
    str | None,
    Option(
        help="The user's turn, with {documents} and {question}: a file, or text in which \\n is a new line.",
        metavar="TEXT|FILE",
    ),
]
ProfileFolder = Annotated[Path | None, Option(help="Use the profile in this folder.", metavar="FOLDER")]
Split = Annotated[
    Literal["all", "dev", "test"], Option(help="Which rows to take: dev is a fixed third, and test the rest.")
]
Column = Annotated[
    list[str] | None,
    Option(
        help="Where rows have their question, documents, answer or id. Can be repeated.", metavar="ROLE=NAME"
    ),
]
TopK = Annotated[
    int | None, Option(min=1, help="Cut documents into passages, and read only the best K.", metavar="K")
]
Retriever = Annotated[
    str | None,
    Option(help="An embedding model or a cross-encoder that chooses passages, not BM25.", metavar="NAME"),
]
Verify = Annotated[bool, Option("--verify", help="Remove each cited sentence, and report the effect.")]
Checker = Annotated[
    str,
    Option(
        help="The entailment model: a Hugging Face name or a folder. auto chooses by language.",
        metavar="NAME",
    ),
]
Check = Annotated[
    bool, Option("--check/--no-check", help="--no-check judges claims by heads alone, with no second model.")
]
FlagBelow = Annotated[
    float | None,
    Option(help="Flag a claim whose p_supported is below this, 0 to 1. 0 flags nothing.", metavar="P"),
]
Reviewer = Annotated[
    str | None,
    Option(
        help="An OpenAI-compatible API that is sent doubtful claims, with their evidence, for a second "
        "opinion. Its key is $HEADTRACE_REVIEWER_KEY.",
        metavar="URL",
    ),
]
ReviewerModel = Annotated[
    str | None, Option(help="The reviewer's model, unless its API lists only one.", metavar="NAME")
]
Diagnose = Annotated[
    bool,
    Option("--diagnose/--no-diagnose", help="Tell whether the documents hold an answer to the question."),
]
Repair = Annotated[bool, Option("--repair", help="Correct or remove flagged claims, and check again.")]
CrossEncoder = Annotated[
    bool | None,
    Option(
        "--cross-encoder/--no-cross-encoder",
        help="Whether a small cross-encoder helps to rank and to diagnose. It does, unless --no-check.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Write JSON to standard output.")]


@dataclass(frozen=True, kw_only=True)
class TracerOptions:
    """A tracer as the command line describes it, before anything loads."""

    model: str
    device: str
    dtype: str
    system: str | None = None
    template: str | None = None
    profile: Path | None = None
    checker: str = DEFAULT_CHECKER
    check: bool = True
    calibrate: bool = True
    device_map: str | None = None
    quantize: str | None = None
    drafting: bool = False
    cross_encoder: bool | None = None
    retriever: str | None = None
    flag_below: float | None = None
    reviewer: str | None = field(default=None, repr=False)
    reviewer_model: str | None = None
    diagnose: bool = True

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Those of a command's arguments that have the names of these fields."""
        return cls(**{own.name: arguments[own.name] for own in fields(cls) if own.name in arguments})

    def __post_init__(self) -> None:
        check_share("--flag-below", self.flag_below)

    def identity(self) -> dict[str, object]:
        """All that can change a verdict but the threshold, as far as it is known before the model loads."""
        stored = self.profile / "profile.json" if self.profile else None
        return {
            "model": absolute_name(self.model),
            "dtype": self.dtype,
            "quantize": self.quantize,
            "prompt": [self.system, template_text(self.template)],
            "profile": read_text(stored) if stored and stored.is_file() else None,
            "checker": absolute_name(self.checker) if self.check else None,
            "retriever": self.retriever and absolute_name(self.retriever),
            "reviewer": self._reviewer_name(),
        }

    def _reviewer_name(self) -> str | None:
        """Its model or else its host. The rest of its address may hold credentials."""
        from headtrace.answering.reviewing import reviewer_at

        reviewer = reviewer_at(self.reviewer, self.reviewer_model)
        return (reviewer.client.model or reviewer.client.url.netloc.decode()) if reviewer else None

    def load(self, cache_tokens: int = CACHE_TOKENS) -> "Tracer":
        from headtrace.answering.tracer import Tracer
        from headtrace.backends.llamacpp.model import is_gguf

        if self.check or self.cross_encoder or not is_gguf(self.model):
            quiet_transformers()
        given: dict[str, Any] = vars(self) | {"template": template_text(self.template)}
        return Tracer.from_pretrained(**given, cache_tokens=cache_tokens)


def check_share(flag: str, share: float | None) -> None:
    """Refuse a limit that is not a share, such as a percentage."""
    if share is not None and not 0 <= share <= 1:
        raise InputError(f"{flag} is {share:g}. Give a share from 0 to 1, such as 0.2 for 20%.")


def load_model(
    name: str,
    device: str,
    dtype: str,
    device_map: str | None = None,
    quantize: str | None = None,
    is_exact: bool = False,
) -> "LanguageModel":
    """Load a model with no profile, and without transformers' progress bar. `is_exact` rules out int8."""
    from headtrace.backends.engines import as_model, load_parts
    from headtrace.backends.llamacpp.model import is_gguf

    if not is_gguf(name):
        quiet_transformers()
        if is_exact:
            from headtrace.engine import Model
            from headtrace.engine.cpu import use_packed_weights

            model = Model.from_pretrained(name, device=device, dtype=dtype)
            use_packed_weights(model.module)
            return model
    return as_model(*load_parts(name, device, dtype, device_map, quantize))


def in_transformers(model: "LanguageModel", purpose: str) -> "Model":
    """The model itself, for a purpose that needs edits or gradients."""
    from headtrace.engine import Model

    if not isinstance(model, Model):
        raise InputError(f"{purpose} cannot run on llama.cpp. Give a transformers checkpoint.")
    return model


def absolute_name(model: str) -> str:
    """A name for the model that does not depend on the working directory."""
    return os.path.realpath(model) if os.path.exists(model) else model  # noqa: PTH110


def one_model(argument: str | None, option: str | None) -> str:
    """The model that the argument or --model names, or else the default."""
    if argument and option and argument != option:
        raise InputError(f"Two models are named: {argument} and {option}. Give one.")
    return argument or option or DEFAULT_MODEL


def template_text(template: str | None) -> str | None:
    """The text of --template, which is given in place or as a file."""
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
    """Write it in ASCII, which no console encoding can damage and which cannot act on a terminal."""
    print(json.dumps(value.model_dump(mode="json"), indent=2))
