"""The `probe` part: tell the passage's answer from memory's by the retrieval heads, and find it there."""

import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from headtrace.engine import Head, Job, Model, Record, head_logits
from headtrace.engine.relevance import explain
from headtrace.jobs.runner import Arrays
from headtrace.stats import auc, measure
from headtrace.studies.atlas.bench import Bench, Split, answer_tokens
from headtrace.studies.atlas.ranking import retrieval_heads
from headtrace.studies.passes import stack
from headtrace.studies.scores import estimate, plain, stored
from headtrace.text.phrases import find_phrases
from headtrace.text.vocabulary import NEGATIONS
from headtrace.text.words import contains_words

_TOP = 10  # likeliest tokens, over which a feature is centred
_LEAST_SPREAD = 1e-6
_ASKED_PER_ROW = 2
_FEWEST = 4  # prompts of each split
_HEADS = 40  # the paper's; at most a quarter of a small model's
_PENALTY, _FOLDS = 30.0, 4
_NEIGHBOURS, _SHUFFLES = 5, 200
_SPLITS: tuple[Split, Split] = "dev", "test"


def probe(
    bench: Bench, scoring: Bench | None = None, explained: int | None = None, likeliest: int = 10
) -> dict[str, Any]:
    """The probe's AUC, ROC curve and accuracy, a two-dimensional picture, and two ways to locate the answer.

    Each prompt gives two cases: the token of the passage's answer, and that of the model's closed-book
    answer. A case has one feature for each retrieval head: what the head adds to that token's logit, less
    what it adds to the ten likeliest tokens', over their spread. `auc_uncentred` is raw, as in the paper.
    `when_given` has the prompts on which the passage's token is the model's first choice.

    Args:
        scoring: Another bench of the same model, on whose rows the retrieval heads are chosen.
        explained: AttnLRP, which takes a backward pass, locates the answer on only this many prompts.
        likeliest: A prompt is used if both answers are among this many likeliest tokens.
    """
    heads = retrieval_heads(scoring or bench, min(_HEADS, bench.share_of_heads(0.25)))
    (_, dev), (jobs, test) = (_contested(bench, heads, split, likeliest) for split in _SPLITS)
    summary: dict[str, Any] = {"heads": list(map(str, heads)), "rows": len(test), "fitted_on": len(dev)}
    summary["likeliest"] = likeliest
    if min(len(dev), len(test)) < _FEWEST:
        return summary
    weights, uncentred = _fitted(dev), _fitted(dev, "uncentred")
    rests = [[row for n, row in enumerate(dev) if n % _FOLDS != at] for at in range(_FOLDS)]
    unseen = np.concatenate([_cases(dev[at::_FOLDS])[0] @ _fitted(rest) for at, rest in enumerate(rests)])
    thresholds, false, true = _roc(_cases(dev)[1], unseen)
    threshold = thresholds[np.argmax(true - false)]

    features, labels = _cases(test)
    scores, given = features @ weights, stack(test, "ranks")[:, 0] == 0
    unrecorded = [replace(job, record=None) for job in jobs[:explained]]
    heatmaps = bench.passes.each("Explaining the passage's answer", unrecorded, _heatmap)
    maps = {
        "attention": [(weights * row["features"][0]) @ row["attention"] for row in test],
        "attnlrp": [heatmap["inputs"] for heatmap in heatmaps],
    }
    hits = {name: np.array(list(map(_hits, own, test))) for name, own in maps.items()}
    picture = _picture(features)
    return summary | {
        "auc": _area(scores),
        "auc_uncentred": _area(_cases(test, "uncentred")[0] @ uncentred),
        "auc_of_logit": _area(stack(test, "logits")),
        "accuracy": estimate(((scores >= threshold) == labels).reshape(-1, 2).mean(1)),
        "weights": plain(weights),
        "threshold": plain(threshold),
        "roc": dict(zip(("false", "true"), map(plain, _roc(labels, scores)[1:]), strict=True)),
        "localisation": {name: estimate(own) for name, own in hits.items()}
        | {"chance": estimate([row["answer"].size / row["passage"].size for row in test])},
        "when_given": {"auc": _area(scores.reshape(-1, 2)[given])}
        | {name: estimate(own[given[: len(own)]]) for name, own in hits.items()},
        "picture": picture | {"from_context": labels.tolist()},
        "separation": separation(np.array(picture["points"])),
    }


def _fitted(rows: Sequence[Arrays], kind: str = "features") -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    (features, labels), scaler = _cases(rows, kind), StandardScaler()
    regression = LogisticRegression(C=1 / _PENALTY).fit(scaler.fit_transform(features), labels)
    return regression.coef_[0] / scaler.scale_


def _area(scores: np.ndarray) -> dict[str, Any] | None:
    """From each prompt's two scores in turn: the passage's, then memory's."""
    prompts, labels = [str(at // 2) for at in range(scores.size)], [True, False] * (scores.size // 2)
    area = measure(auc, prompts, labels, scores.ravel().tolist()) if prompts else None
    return stored(area) if area else None


def _contested(
    bench: Bench, heads: Sequence[Head], split: Split, likeliest: int
) -> tuple[list[Job], list[Arrays]]:
    """The counterfactual prompts on which both answers are likely, each up to where the two part."""
    tokenizer, questions = bench.model.tokenizer, bench.questions(split, _ASKED_PER_ROW * bench.limit)
    closed = [Job(bench.posed(question, "closed-book")[0]) for question in questions]
    jobs, spans = [], []
    for question, reply in zip(questions, bench.replies("Asking, closed-book", closed), strict=True):
        prompt, (swapped,) = bench.posed(question, "counterfactual")
        phrases = find_phrases(question.text, reply.text, new_only=True)
        answer = answer_tokens(prompt, swapped)
        if not phrases or not answer:
            continue
        # The same words lead up to both, so that only the answer differs.
        lead, said = reply.text[: phrases[0].start], reply.text[phrases[0].start : phrases[0].end]
        if contains_words(question.swapped_passage, said) or phrases[0].words[0].form in NEGATIONS:
            continue  # it could have been read, or is no answer
        read, recalled = (prompt.continuation(tokenizer, lead + text, " ").ids for text in (swapped, said))
        if (shared := tuple(os.path.commonprefix([read, recalled]))) in (read, recalled):
            continue
        pair = read[len(shared)], recalled[len(shared)]
        # The space before a number is no answer, and no head can find it in the passage.
        if all(tokenizer.decode([token]).strip() for token in pair):
            jobs.append(Job(prompt.ids + shared, pair, record=Record(heads, rows="last", outputs=True)))
            spans.append({"answer": answer, "passage": [at for at in prompt.span("document 0") if at]})
    rows, kept = list[Arrays](), list[int]()
    while (missing := bench.fewer(2) - len(kept)) and len(rows) < len(jobs):
        rows = bench.passes.each("Reading both answers", jobs[: len(rows) + missing], _features)
        kept = [at for at, row in enumerate(rows) if row["ranks"].max() < likeliest]
    located = [rows[at] | {key: np.array(span) for key, span in spans[at].items()} for at in kept]
    return [jobs[at] for at in kept], located


def _features(model: Model, job: Job) -> Arrays:
    """Here a job's `answer` holds the two competing tokens: the passage's, then memory's."""
    run, pair = model.run(job.prompt, record=job.record), list(job.answer)
    assert run.recording is not None
    logits = run.logits[0].log_softmax(-1)
    tokens = torch.tensor([pair + logits.topk(_TOP).indices.tolist()])
    added = head_logits(model, run.recording, tokens)[:, 0].T.numpy()
    return {
        # A head that raises all digits, or all names, says nothing for one of them.
        "features": (added[:2] - added[2:].mean(0)) / (added[2:].std(0) + _LEAST_SPREAD),
        "uncentred": added[:2],
        "attention": run.recording.patterns[:, 0].numpy(),
        "logits": logits[pair].numpy(),
        "ranks": (logits > logits[pair, None]).sum(-1).numpy(),
    }


def _heatmap(model: Model, job: Job) -> Arrays:
    return {"inputs": explain(model, job.prompt, job.answer[0]).inputs.numpy()}


def _cases(rows: Sequence[Arrays], kind: str = "features") -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([row[kind] for row in rows]), np.tile([True, False], len(rows))


def _roc(labels: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds between the scores, falling, with the false and the true positive rate at each."""
    ordered = np.unique(scores)[::-1]
    thresholds = np.concatenate([ordered[:1] + 1, (ordered[1:] + ordered[:-1]) / 2, ordered[-1:] - 1])
    called = scores >= thresholds[:, None]
    return thresholds, called[:, ~labels].mean(1), called[:, labels].mean(1)


def _hits(by_token: np.ndarray, row: Arrays) -> bool:
    return row["passage"][by_token[row["passage"]].argmax()] in row["answer"]


def separation(points: np.ndarray) -> dict[str, Any]:
    """How often most of a case's nearest points, of other prompts, are of its own kind.

    `points` has each prompt's two cases in turn. In `shuffled`, a coin tells which of the two is which.
    """
    prompts, rng = np.arange(len(points)) // 2, np.random.default_rng(0)
    distances = np.where(prompts[:, None] == prompts, np.inf, np.square(points[:, None] - points).sum(-1))
    nearest = distances.argsort(1, kind="stable")[:, :_NEIGHBOURS]

    def by_prompt(is_swapped: np.ndarray) -> np.ndarray:
        labels = np.column_stack([is_swapped, ~is_swapped]).ravel()
        return ((labels[nearest].mean(1) > 0.5) == labels).reshape(-1, 2).mean(1)

    shuffled = [by_prompt(coins).mean() for coins in rng.random((_SHUFFLES, len(points) // 2)) < 0.5]
    spread = dict(
        zip(("low", "value", "high"), plain(np.quantile(shuffled, [0.025, 0.5, 0.975])), strict=True)
    )
    found = estimate(by_prompt(np.zeros(len(points) // 2, bool)))
    return {"found": found, "shuffled": found | spread}


def _picture(features: np.ndarray) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it remarks on TensorFlow, and on a seed making it serial
            from umap import UMAP

            reducer = UMAP(n_neighbors=min(15, len(features) - 1), random_state=0, init="random")
            return {"method": "UMAP", "points": plain(reducer.fit_transform(features))}
    except ImportError:
        logging.getLogger("headtrace").warning("The picture uses PCA. For UMAP: pip install umap-learn")
    left, sizes, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    return {"method": "PCA", "points": plain(np.pad(left * sizes, [(0, 0), (0, 1)])[:, :2])}
