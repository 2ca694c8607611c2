"""HELMET's metrics, as its data.py and utils.py define them. Each takes the references, and then a reply."""

import re
import string
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Literal

from headtrace.datasets.retrieval import ndcg
from headtrace.text.words import find_words

Metric = Literal["substring match", "recall", "exact match", "choice", "ROUGE-L", "nDCG@10"]
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _normalised(text: str) -> str:
    return " ".join(re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


def substring_match(answers: Sequence[str], reply: str) -> float:
    """Whether the reply holds any answer. One that is all articles, and so empty, must stand as a word."""
    said, words = _normalised(reply), reply.lower().translate(_NO_PUNCTUATION).split()
    return any(own in said if (own := _normalised(answer)) else answer.lower() in words for answer in answers)


def recall(answers: Sequence[str], reply: str) -> float:
    """RULER's: the share of the answers that the reply holds, in any letter case."""
    return sum(answer.lower() in reply.lower() for answer in answers) / len(answers)


def exact_match(answers: Sequence[str], reply: str) -> float:
    """Whether the reply is a label and nothing else. It may repeat "label:" first."""
    return _normalised(re.sub(r"(?i)^\s*label:", "", reply)) in map(_normalised, answers)


def choice(letters: Sequence[str], reply: str) -> float:
    """Whether the first option's letter in the reply is the right one."""
    match = re.search(r"\b[A-H]\b", reply)
    return match is not None and match[0] in letters


def rouge_l(references: Sequence[str], reply: str) -> float:
    """F1 of the longest common subsequence of word stems, against the best reference."""
    from rouge_score.rouge_scorer import RougeScorer

    # Its own tokenizer drops every letter beyond ASCII.
    stems = SimpleNamespace(tokenize=lambda text: [word.stem for word in find_words(text)])
    return RougeScorer(["rougeL"], tokenizer=stems).score_multi(references, reply)["rougeL"].fmeasure


def chain_ndcg(grades: Sequence[int], reply: str) -> float:
    """Of the longest `id > id` chain. A repeated id is skipped, and an unknown one wastes its place."""
    chains = re.findall(r"\d+(?:\s*>\s*\d+)*", re.sub(r"(?i)[\[\]:]|id", "", reply))
    named = dict.fromkeys(int(number) - 1 for number in re.findall(r"\d+", max(chains, key=len, default="")))
    return ndcg(list(named), grades)


OF_ANSWERS: dict[Metric, Callable[[Sequence[str], str], float]] = {
    "substring match": substring_match,
    "recall": recall,
    "exact match": exact_match,
    "choice": choice,
    "ROUGE-L": rouge_l,
}
