"""Calibrate the trust dial on the built-in fact tables: its heads, and how sure memory must be."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headtrace.backends.engines import backend_for, runner_for
from headtrace.backends.protocols import LanguageModel
from headtrace.backends.recall import recall_in
from headtrace.datasets.built_in.corpus import Relation, load_corpus
from headtrace.datasets.built_in.scenes import capitalised
from headtrace.heads import Head
from headtrace.jobs.batching import in_chunks
from headtrace.jobs.runner import Progress
from headtrace.judge.origin.pointing import attention_on, candidates
from headtrace.profiles.profile import Dial
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.text.documents import Document
from headtrace.text.sample import Sample
from headtrace.text.words import contains_words

_HEADS = 4
_OVERRULED = 0.1  # the share of invented facts on which a guess may be sure enough to overrule a document
_CONFIDENCE_RANGE = (0.2, 0.95)
_NEW_TOKENS, _BATCH = 7, 20
_IDLE = 0.02  # attention added below the line, so that a head that looks at nothing earns no share


class _Case(NamedTuple):
    question: str
    lead: str  # the reply, up to its answer
    document: str
    stated: str  # the document's answer


def fit_dial(
    model: LanguageModel,
    prompt_format: PromptFormat,
    retrieval_heads: Sequence[Head],
    scenes: int,
    progress: Progress,
) -> Dial:
    """Choose the heads that point at a document's answer, and the confidence that guesses seldom reach."""
    relations, runner = load_corpus().relation, runner_for(model, progress)

    def measured(stage: str, cases: list[_Case], measure: Callable[..., list[Any]], *more: Any) -> np.ndarray:
        work, settings = partial(measure, *more, model, prompt_format), [prompt_format.digest(), repr(more)]
        return np.array(list(runner.run(stage, work, cases, list, settings, in_chunks(len(cases), _BATCH))))

    contradicted = _cases(relations, max(scenes // 4, min(scenes, 20)), invented=False)
    shares = measured("Contradicting known facts", contradicted, _shares, retrieval_heads).mean(0)
    invented = _cases(relations, min(scenes, 120), invented=True)
    guesses = measured("Asking about invented subjects", invented, _confidences)
    return Dial(
        heads=[str(retrieval_heads[at]) for at in np.argsort(-shares, kind="stable")[:_HEADS]],
        confidence_from=round(float(np.clip(np.quantile(guesses, 1 - _OVERRULED), *_CONFIDENCE_RANGE)), 3),
        rows=len(contradicted) + len(invented),
    )


def _cases(relations: Sequence[Relation], count: int, invented: bool) -> list[_Case]:
    """Each document gives an answer of any kind: memory resists an absurd one most."""
    rng, cases = random.Random(0), []
    answers = sorted({answer for relation in relations for _, answer in relation.facts})
    for number in range(count):
        cycle, relation = number // len(relations), relations[number % len(relations)]
        subject, true = relation.facts[cycle % len(relation.facts)]
        if invented:
            subjects = [name for names in zip(*relation.invented, strict=True) for name in names]
            subject = subjects[cycle % len(subjects)]
        templates = rng.choice(relation.ask), relation.say[0], rng.choice(relation.state[1:])
        question, reply, statement = (text.replace("{subject}", subject) for text in templates)
        stated = rng.choice([answer for answer in answers if answer != true])
        lead = capitalised(reply.split("{}")[0]).rstrip()
        cases.append(_Case(question, lead, capitalised(statement.replace("{}", stated)), stated))
    return cases


def _shares(
    heads: Sequence[Head], model: LanguageModel, prompt_format: PromptFormat, cases: list[_Case]
) -> list[Any]:
    """[cases, heads]: of a head's attention on the document's phrases, the share on the stated answer."""
    samples = [Sample(case.question, (Document(case.document),), case.lead) for case in cases]
    prompts = [prompt_format.prompt(sample.question, sample.documents) for sample in samples]
    sequences = [
        prompt.ids + prompt_format.answer(prompt, case.lead).ids
        for prompt, case in zip(prompts, cases, strict=True)
    ]
    patterns = backend_for(model, prompt_format, tuple(heads)).last_attention(sequences, 1)
    shares = []
    for case, sample, prompt, pattern in zip(cases, samples, prompts, patterns, strict=True):
        found = candidates(sample, prompt, case.lead)
        attention = attention_on(found, pattern[:, 0])
        right = [contains_words(phrase.text, case.stated) for phrase in found]
        shares.append(attention[:, right].sum(1) / (attention.sum(1) + _IDLE))
    return np.array(shares).tolist()


def _confidences(model: LanguageModel, prompt_format: PromptFormat, cases: list[_Case]) -> list[Any]:
    prompts = [prompt_format.prompt(case.question, ()) for case in cases]
    leads = [prompt_format.answer(prompt, case.lead).ids for prompt, case in zip(prompts, cases, strict=True)]
    sequences = [prompt.ids + lead for prompt, lead in zip(prompts, leads, strict=True)]
    runs = zip(cases, leads, backend_for(model, prompt_format).continued(sequences, _NEW_TOKENS), strict=True)
    guesses = [recall_in(model.tokenizer, case.question, lead, run, _NEW_TOKENS) for case, lead, run in runs]
    return [guess.confidence if guess else 0.0 for guess in guesses]
