"""Facts in one model's tokens, and passes over them that are batched and resumable."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from operator import attrgetter
from typing import Any

import numpy as np

from headtrace.backends.engines import runner_for
from headtrace.engine import Job, Model, Named, Prompt
from headtrace.errors import InputError, PromptTooLongError
from headtrace.jobs.batching import like_lengths
from headtrace.jobs.runner import Arrays, Progress, Runner, no_progress
from headtrace.studies.competition.facts import Fact, gap_after
from headtrace.studies.passes import stack

GROUPS = ("premise", "subject", "relation", "attribute", "repeated subject", "repeated relation", "last")
_BATCH_TOKENS = 1536
_SCREENED_TOGETHER = 256


@dataclass(frozen=True)
class Trial:
    """One fact's prompt, in a model's tokens."""

    fact: Fact
    ids: tuple[int, ...]
    groups: tuple[tuple[int, ...], ...]  # the positions of each of GROUPS; a group may have none
    answers: tuple[int, int]  # the first token in which the factual answer and the counterfactual differ
    shared: tuple[int, ...]  # their tokens before that, such as "19" of two years; `ids` ends with them
    several_tokens: bool

    @property
    def attribute(self) -> range:
        positions = self.groups[GROUPS.index("attribute")]
        return range(positions[0], positions[-1] + 1)


@dataclass(frozen=True)
class Trials:
    """The rows of a study on one model. Make them with `prepare`."""

    model: Model
    rows: list[Trial]
    left_out: dict[str, int]  # by reason
    bos: bool
    runner: Runner = field(repr=False)

    @property
    def progress(self) -> Progress:
        """Where passes over the rows are reported."""
        return self.runner.progress

    @cached_property
    def spelled_out(self) -> np.ndarray:
        """A mask of the rows whose subject spells out the true answer."""
        return np.array([row.fact.spelled_out for row in self.rows])

    @cached_property
    def facts(self) -> np.ndarray:
        """A number for each row's fact. One fact may have several counterfactuals, which go alike."""
        return np.unique([row.fact.base_prompt for row in self.rows], return_inverse=True)[1]

    def summary(self) -> dict[str, Any]:
        """The "data" section of results.json."""
        return {
            "rows": len(self.rows),
            "facts": len(set(self.facts)),
            "spelled_out": int(self.spelled_out.sum()),
            "several_tokens": sum(row.several_tokens for row in self.rows),
            "subject_not_found": sum(not row.groups[GROUPS.index("subject")] for row in self.rows),
            "left_out": self.left_out,
        }

    def reworded(self, reword: Callable[[Fact], Fact]) -> "Trials":
        """The same facts in other prompts, tokenised anew."""
        facts = [reword(row.fact) for row in self.rows]
        return prepare(self.model, facts, bos=self.bos, progress=self.progress)

    def with_facts(self, facts: Sequence[Fact]) -> "Trials":
        """The same prompts, with other labels."""
        rows = [replace(row, fact=fact) for row, fact in zip(self.rows, facts, strict=True)]
        return replace(self, rows=rows)

    def gather(
        self, stage: str, setting: object, measure: partial[Arrays], tokens: int = _BATCH_TOKENS
    ) -> Arrays:
        """`measure`'s arrays for all rows, in order. `setting` is all else that they depend on."""

        @wraps(measure.func)
        def work(rows: list[Trial]) -> list[Arrays]:
            arrays = measure(rows)
            return [{name: np.asarray(arrays[name][at]) for name in arrays} for at in range(len(rows))]

        key = attrgetter("ids", "groups", "answers")
        batches = like_lengths([row.ids for row in self.rows], tokens)
        found = list(self.runner.run(stage, work, self.rows, key, setting, batches))
        return {name: stack(found, name) for name in found[0]}

    def split_by_spelling(
        self, summarise: Callable[[np.ndarray], dict[str, Any]], among: np.ndarray | None = None
    ) -> dict[str, Any]:
        """`summarise(mask of rows)`, and the same by whether the subject spells out the answer."""
        chosen, spelled = np.ones(len(self.rows), bool) if among is None else among, self.spelled_out
        halves = {"spelled_out": chosen & spelled, "not_spelled_out": chosen & ~spelled}
        return summarise(chosen) | {name: summarise(mask) for name, mask in halves.items()}


def prepare(
    model: Model,
    facts: Sequence[Fact],
    *,
    known: bool = False,
    limit: int | None = None,
    bos: bool = False,
    progress: Progress = no_progress,
) -> Trials:
    """Tokenise facts for a model, and keep the first `limit` that can be used.

    Args:
        known: Keep only facts whose bare `base_prompt` the model continues with the true answer.
        bos: Start prompts with the tokenizer's usual BOS token. The poster has none.
    """
    if limit is not None and limit < 1:
        raise InputError(f"limit is {limit}. Give 1 or more.")
    runner, rows, left_out = runner_for(model, progress), list[Trial](), Counter[str]()
    stage = "Finding facts that the model knows"
    for number, (trial, is_known) in enumerate(_screened(model, Runner(runner.folder), facts, bos, known), 1):
        if trial is None:
            left_out["one answer is the start of the other"] += 1
        elif not is_known:
            left_out["the model does not know the fact"] += 1
        else:
            rows.append(trial)
        if known:
            progress(stage, len(rows) if limit else number, limit or len(facts))
        if len(rows) == limit:
            break
    if not rows:
        reasons = "; ".join(f"{count} because {reason}" for reason, count in left_out.items()) or "none given"
        raise InputError(f"No fact can be used ({reasons}). Give other facts.")
    return Trials(model, rows, dict(left_out), bos, runner)


def bare_ids(model: Model, trial: Trial, bos: bool) -> tuple[int, ...]:
    """The fact's prompt without the counterfactual."""
    text = Named("text", trial.fact.base_prompt.rstrip())
    return Prompt.build(model.tokenizer, text, add_bos=bos).ids + trial.shared


def _screened(
    model: Model, runner: Runner, facts: Sequence[Fact], bos: bool, ask: bool
) -> Iterator[tuple[Trial | None, bool]]:
    """Each fact's trial, and whether the model knows it. It is asked only as far as the caller reads."""

    def next_tokens(prompts: list[tuple[int, ...]]) -> list[int]:
        runs = model.run_batch([Job(prompt) for prompt in prompts])
        return [int(run.logits[0].argmax()) for run in runs]

    bare = partial(bare_ids, model, bos=bos)
    said: dict[tuple[int, ...], int] = {}
    for start in range(0, len(facts), _SCREENED_TOGETHER):
        trials = [_trial(model, fact, bos) for fact in facts[start : start + _SCREENED_TOGETHER]]
        new = sorted({bare(trial) for trial in trials if trial and ask} - set(said))
        batches = like_lengths(new, _BATCH_TOKENS // 4)
        said |= zip(new, runner.run("", next_tokens, new, list, batches=batches), strict=True)
        yield from ((trial, not (trial and ask) or said[bare(trial)] == trial.answers[0]) for trial in trials)


def _trial(model: Model, fact: Fact, bos: bool) -> Trial | None:
    prompt = Prompt.build(model.tokenizer, Named("text", fact.text), add_bos=bos)
    if model.window and len(prompt.ids) > model.window:
        raise PromptTooLongError(
            f"The prompt that begins {fact.text[:40]!r} has {len(prompt.ids)} tokens, but the window of "
            f"{model.name} holds {model.window}. Shorten or remove that row."
        )
    true = prompt.continuation(model.tokenizer, fact.factual, gap_after(fact.text)).ids
    false = prompt.continuation(model.tokenizer, fact.counterfactual, gap_after(fact.text)).ids
    shared = tuple(os.path.commonprefix([true, false]))
    if shared in (true, false):
        return None
    ids, answers = prompt.ids + shared, (true[len(shared)], false[len(shared)])
    return Trial(fact, ids, _groups(prompt, fact, len(ids)), answers, shared, len(true) + len(false) > 2)


def _groups(prompt: Prompt, fact: Fact, length: int) -> tuple[tuple[int, ...], ...]:
    text, (_, end) = prompt.text, fact.attribute()
    start = text.find(fact.statement)
    attribute = prompt.tokens(end - len(fact.counterfactual), end)
    first = prompt.tokens(max(start, 0), end).start

    def subject(after: int, before: int) -> range:
        at = text.find(fact.subject, after, before)
        return prompt.tokens(at, at + len(fact.subject)) if at >= 0 else range(0)

    named, repeated = subject(max(start, 0), end - len(fact.counterfactual)), subject(end, len(text))
    after_full_stop = range(attribute.stop + 1, length - 1)
    return (
        tuple(range(first)),
        tuple(named),
        tuple(at for at in range(first, attribute.start) if at not in named),
        tuple(attribute),
        tuple(repeated),
        tuple(at for at in after_full_stop if at not in repeated),
        (length - 1,),
    )
