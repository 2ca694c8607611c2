"""Choose the built-in rows of a quick calibration, so that the model reads at most 20,000 tokens."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from headtrace.backends.backend import Backend
from headtrace.datasets.built_in.rows import PARTS, built_in_rows
from headtrace.datasets.rows import LabelledRow
from headtrace.defaults import DEFAULT_SCENES
from headtrace.errors import InputError
from headtrace.prompts.prompt_format import idle_rows
from headtrace.text.words import contains_words
from headtrace.training.origin.closed_book import NEW_TOKENS

# Tokens for each step. What is left of the 20,000 covers errors in the estimates, and a failed self-check.
ORIGINS, RECALL, DIAL = 10_400, 1_200, 1_800
_PADDING = 8  # tokens for each row of a batch
_DIAL_TOKENS = 40  # of a case's statement, reply and padding, beyond two prompts
# Scenes of this size are taken first. Shorter ones hardly show which heads find a source.
_CHARACTERS = range(400, 2000)
_Item = TypeVar("_Item")


class Plan(NamedTuple):
    """What the origin probes and the dial are fitted on."""

    scenes: list[list[LabelledRow]]
    questions: list[str]  # to ask without documents
    dial_cases: int


def plan_for(backend: Backend) -> Plan:
    """Tokens are counted with the model's own tokenizer and prompt format."""
    usable = [scene for scene in _by_documents(built_in_rows(DEFAULT_SCENES)) if _is_telling(scene)]
    usable.sort(key=lambda scene: sum(len(part.text) for part in scene[0].documents) not in _CHARACTERS)
    scenes = _within(ORIGINS, _fitting(backend, usable), lambda rows: _cost(backend, rows), PARTS)
    if len(scenes) < PARTS or len({scene[0].part for scene in scenes}) < 2:
        raise InputError(
            f"Calibration's rows do not fit a window of {backend.model.window} tokens. "
            "Use a shorter template, or another model."
        )
    asked = Counter(row.question for scene in scenes for row in scene if row.dataset != "small talk")
    lengths = {text: len(backend.prompt_format.prompt(text, ()).ids) for text, _ in asked.most_common()}
    longest = max(lengths.values())
    return Plan(
        scenes,
        list(lengths)[: max(RECALL // (longest + NEW_TOKENS), 2)],
        max(DIAL // (2 * longest + _DIAL_TOKENS), 2),
    )


def _by_documents(rows: Iterable[LabelledRow]) -> list[list[LabelledRow]]:
    return [list(scene) for _, scene in groupby(rows, lambda row: row.documents)]


def _is_telling(scene: Sequence[LabelledRow]) -> bool:
    """Whether it has an answer that the documents state, and one whose words they merely have."""
    text, mains = " ".join(part.text for part in scene[0].documents), [(row, row.labels[0]) for row in scene]
    decoys = (row.answer[label.start : label.end] for row, label in mains if not label.stated)
    has_source = any(label.stated and label.place for _, label in mains)
    return has_source and any(contains_words(text, said) for said in decoys)


def _fitting(backend: Backend, scenes: Iterable[list[LabelledRow]]) -> Iterable[list[LabelledRow]]:
    for scene in scenes:
        if all(backend.in_chat(row.system).fits(row.question, row.documents, row.answer) for row in scene):
            yield scene


def _cost(backend: Backend, rows: Sequence[LabelledRow]) -> int:
    """The tokens that reading these rows takes, given that what comes before the question is read once."""
    prompt_format, total = backend.in_chat(rows[0].system).prompt_format, 0
    for documents in (rows[0].documents, ()):
        prompts = [prompt_format.prompt(row.question, documents) for row in rows]
        shared = len(os.path.commonprefix([prompt.ids[: idle_rows(prompt).start] for prompt in prompts]))
        answers = map(prompt_format.answer, prompts, (row.answer for row in rows))
        total += sum(len(part.ids) for part in (*prompts, *answers)) - shared * (len(rows) - 1)
        total += _PADDING * len(rows)
    return total


def _within(budget: int, items: Iterable[_Item], cost: Callable[[_Item], int], least: int) -> list[_Item]:
    """Each item in turn that the budget still holds. If that is under `least`, the cheapest so many."""
    costs, chosen = [(cost(item), item) for item in items], []
    for own, item in costs:
        if own <= budget:
            budget -= own
            chosen.append(item)
    if len(chosen) >= least:
        return chosen
    return [item for _, item in sorted(costs, key=lambda pair: pair[0])[:least]]
