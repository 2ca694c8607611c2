"""The `domain` part, and labelling facts that have no domain."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from headtrace.engine.loading import choose_device
from headtrace.engine.tokenizing import load_tokenizer
from headtrace.errors import ModelError, first_line
from headtrace.heads import HeadsLike
from headtrace.studies.competition.facts import Fact
from headtrace.studies.competition.inspection import attribution_of, inspect, lens_of
from headtrace.studies.competition.steering import ALPHAS, Scale, Sweep
from headtrace.studies.competition.trials import Trials

UNLABELLED = "(no domain)"


def domain(
    trials: Trials, heads: HeadsLike | None = None, alphas: Sequence[float] = ALPHAS, scale: Scale = "scores"
) -> list[dict[str, Any]]:
    """`lens`, `attribution` and `steer` for each domain, the largest first. The same heads steer all."""
    sweep = Sweep.of(trials, heads, alphas, scale)
    measured, tokens = inspect(trials), sweep.run(trials, "Steering")
    domains = [row.fact.domain.strip() or UNLABELLED for row in trials.rows]

    def entry(name: str, count: int) -> dict[str, Any]:
        rows = np.array(domains) == name
        return {
            "domain": name,
            "rows": count,
            "lens": trials.split_by_spelling(partial(lens_of, trials, measured), rows),
            "attribution": trials.split_by_spelling(partial(attribution_of, trials, measured), rows),
            "steer": sweep.counts(trials, tokens, rows),
        }

    return [entry(name, count) for name, count in Counter(domains).most_common()]


def label_domains(
    facts: Sequence[Fact],
    classifier: str | os.PathLike[str],
    labels: Sequence[str] = (),
    device: str | None = None,
) -> list[Fact]:
    """Give each fact without a domain the classifier's best label for its true statement.

    `classifier` names a text-classification model or, with `labels`, an entailment model that chooses
    among them.
    """
    from transformers import pipeline

    def statement(fact: Fact) -> str:
        return f"{fact.base_prompt.rstrip()} {fact.factual}."

    texts = list(dict.fromkeys(statement(fact) for fact in facts if not fact.domain.strip()))
    if not texts:
        return list(facts)
    task, target = "zero-shot-classification" if labels else "text-classification", choose_device(device)
    try:
        tokenizer = load_tokenizer(str(classifier))
        classify = pipeline(
            task, model=str(classifier), tokenizer=tokenizer, device=target, trust_remote_code=False
        )
    except (OSError, ValueError, KeyError, AttributeError) as error:
        message = f"Cannot load the classifier {str(classifier)!r}: {first_line(error)}\nName a {task} model."
        raise ModelError(message) from error
    architectures = classify.model.config.architectures or ()
    if not any(name.endswith("ForSequenceClassification") for name in architectures):
        raise ModelError(
            f"{classifier} was not trained to classify, so its labels would be random. Name a {task} model."
        )
    if labels:
        best = [classify(text, candidate_labels=list(labels))["labels"][0] for text in texts]
    else:
        best = [prediction["label"] for prediction in classify(texts)]
    found = dict(zip(texts, best, strict=True))
    return [
        fact if fact.domain.strip() else fact.model_copy(update={"domain": found[statement(fact)]})
        for fact in facts
    ]
