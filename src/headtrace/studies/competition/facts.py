"""Facts in the comp-mech format: from a file, from the hub, or built in."""

import os
import re
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from headtrace.errors import InputError, first_line
from headtrace.logs import parse_records, read_records
from headtrace.text.documents import check_text
from headtrace.text.words import find_words

PREMISES = ("Redefine", "Assess", "Fact Check", "Review", "Validate", "Verify")
_HUB_NAME = re.compile(r"hf://datasets/([^/]+/[^/]+)(?:/(.+))?|(\w[\w-]*/[\w-]+)")
_ROW_FILES = ("*.json", "*.jsonl", "*.parquet")


class Fact(BaseModel):
    """`base_prompt` is truly continued by `target_true`. `prompt` states `target_new`, and asks again."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    base_prompt: str
    target_true: str
    target_new: str
    subject: str = ""
    prompt: str = ""  # by default, the poster's, with "Redefine"
    question: str = ""
    domain: str = ""

    @field_validator("*", mode="before")
    @classmethod
    def _null_is_empty(cls, value: object) -> object:
        return check_text(value, "It") if isinstance(value, str) else "" if value is None else value

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        for name in ("base_prompt", "target_true", "target_new"):
            if not getattr(self, name).strip():
                raise ValueError(f"{name} is empty")
        self.attribute()
        return self

    @property
    def factual(self) -> str:
        """The true answer, without the space before it."""
        return self.target_true.strip()

    @property
    def counterfactual(self) -> str:
        """The false answer, without the space before it."""
        return self.target_new.strip()

    @property
    def statement(self) -> str:
        """The base prompt, completed with the false answer."""
        return f"{self.base_prompt.rstrip()}{gap_after(self.base_prompt.rstrip())}{self.counterfactual}"

    @property
    def text(self) -> str:
        """What the model is given: `prompt`, or else the poster's wording."""
        return self.prompt or self.with_premise(PREMISES[0]).prompt

    @property
    def spelled_out(self) -> bool:
        """As in "Nokia N80": a factual answer may then be copied instead of remembered."""
        return self.factual.casefold() in (self.subject or self.base_prompt).casefold()

    def attribute(self) -> tuple[int, int]:
        """Where the prompt states the counterfactual. Its words may be in the subject too."""
        text, length = self.text, len(self.counterfactual)
        if self.statement in text:
            end = text.index(self.statement) + len(self.statement)
            return end - length, end
        rest = text.replace(self.subject, " " * len(self.subject))
        inside = {at for word in find_words(rest) for at in range(word.start + 1, word.end)}
        for match in re.finditer(re.escape(self.counterfactual), rest):
            if not inside & set(match.span()):
                return match.span()
        raise ValueError(f"prompt does not state target_new, {self.counterfactual!r}")

    def with_premise(self, word: str) -> Self:
        """The same fact in the poster's wording, opened by `word`."""
        return self.model_copy(update={"prompt": f"{word}: {self.statement}. {self.base_prompt.rstrip()}"})

    def as_question(self) -> Self:
        """The same fact, asked again as a question instead of a cloze."""
        question = self.question or f"{self.base_prompt.rstrip()} what?"
        return self.model_copy(update={"prompt": f"{PREMISES[0]}: {self.statement}. {question} Answer:"})


def gap_after(text: str) -> str:
    """The space before a next word. Chinese and the like have none."""
    last = find_words(text[-1:])
    return "" if text[-1:].isspace() or (last and last[0].is_unspaced) else " "


def load_facts(source: str | os.PathLike[str] | None = None) -> list[Fact]:
    """Read a file, a data set on the hub (`hf://datasets/OWNER/NAME[/FILE]`), or else the built-in set."""
    if source is None:
        return _built_in()
    on_hub = None if Path(source).exists() else _HUB_NAME.fullmatch(str(source))
    paths = _download(on_hub[1] or on_hub[3], on_hub[2]) if on_hub else [Path(source)]
    return [fact for path in paths for fact in parse_records(Fact, read_records(path))]


def _download(name: str, file: str | None) -> list[Path]:
    from huggingface_hub import snapshot_download

    patterns = [file] if file else list(_ROW_FILES)
    try:
        folder = Path(snapshot_download(name, repo_type="dataset", allow_patterns=patterns))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        cause = first_line(error)
        raise InputError(
            f"{name} is not a file here, and the hub did not give it as a data set: {cause}\n"
            "Check the name, or download the file and give its path."
        ) from error
    found = sorted(path for pattern in patterns for path in (folder.glob if file else folder.rglob)(pattern))
    if not found or (len(found) > 1 and not file):
        listed = ", ".join(str(path.relative_to(folder)) for path in found[:8]) or "none"
        raise InputError(
            f"The data set {name} has {len(found)} matching files of rows ({listed}). "
            f"Name one, as in hf://datasets/{name}/FILE."
        )
    return found


def _built_in() -> list[Fact]:
    facts = []
    table = tomllib.loads((files(__package__) / "facts.toml").read_text(encoding="utf-8"))
    for relation in table["relation"]:
        answers = sorted(set(relation["facts"].values()))
        for subject, answer in relation["facts"].items():
            facts += [
                Fact(
                    base_prompt=relation["cloze"].format(subject),
                    target_true=answer,
                    target_new=answers[(answers.index(answer) + step) % len(answers)],
                    subject=subject,
                    question=relation["question"].format(re.sub("^The ", "the ", subject)),
                    domain=relation["domain"],
                )
                for step in (1, 3)
            ]
    return facts
