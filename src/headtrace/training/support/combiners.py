"""Fit the small regressions that turn a claim's signs into its verdict."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from headtrace.judge.network import fit_network
from headtrace.judge.probe import fit_binary, stacked
from headtrace.judge.support.cases import ClaimFeatures
from headtrace.judge.support.weights import STOCK, TUNED, UNCHECKED, Combiner, risk_of
from headtrace.training.support.examples import Example

# Which way each sign may point: 1 only towards a fault, -1 only away from it, and 0 either way.
_WORDS = {
    "novel": 1, "novel_count": 1, "novel_names": 1, "absent": 1, "absent_count": 1, "unquoted": 1,
    "unmatched": 1, "opposed": 1, "missing_number": 1, "clashing_number": 1, "matched_number": -1,
    "derived_number": -1, "translated": 0, "length": 0, "position": 0,
    "short_answer": 0, "passages": 0, "fields": 0,
    "word_absent": 1, "word_novel": 1, "word_number": 1, "other_number": -1, "near_absent": 1, "place": 0,
}  # fmt: skip
PROBE_SIGNS = dict.fromkeys(
    ("probe", "probe_words", "probe_worst", "word_probe", "near_probe", "behind_peak"), 1
)
_HEADS = {
    "attended": -1, "least_attended": -1, "attended_after": -1, "located": -1, "word_attended": -1,
    "remembered": 1, **PROBE_SIGNS,
}  # fmt: skip
_ENTAILMENT = {
    "checked": 1,
    "neutral": 1,
    "contradicted": 1,
    "log_entailed": -1,
    "log_neutral": 1,
    "log_contradicted": 1,
}
PARTS = {
    TUNED: _WORDS | _HEADS | _ENTAILMENT,
    STOCK: _WORDS | _HEADS | _ENTAILMENT,
    UNCHECKED: _WORDS | _HEADS,
    "words alone": _WORDS,
    "heads alone": _HEADS,
    "checker alone": _ENTAILMENT,
}
_PENALTY, _NETWORK_PENALTY = 10.0, 40.0
_FAULTY_SHARE = 0.2  # about that of real generators in question answering
_FLAG_FROM = 0.6  # with a checker. On held-out answers it has the F1 of 0.5, and a fifth fewer false alarms.


def fit_combiners(
    examples: Sequence[Example], signs: Sequence[ClaimFeatures], is_tuned: bool
) -> dict[str, Combiner]:
    """Ours, with and without the checker, and one for each part alone as a baseline."""
    unfit = {STOCK} if is_tuned else {TUNED, "checker alone"}
    return {name: fit_combiner(examples, signs, own) for name, own in PARTS.items() if name not in unfit}


def fit_combiner(
    examples: Sequence[Example], signs: Sequence[ClaimFeatures], directions: Mapping[str, int]
) -> Combiner:
    """One that reads those of the named signs that there are."""
    claims = {name: np.array([own.of_claim[name] for own in signs]) for name in signs[0].of_claim}
    of_claims = {name: direction for name, direction in directions.items() if name in claims}
    is_faulty = np.array([example.is_faulty for example in examples])
    weights = np.array([example.row.weight for example in examples])
    fault = fit_network(claims, is_faulty, of_claims, _NETWORK_PENALTY, weights)

    faulty = np.flatnonzero(is_faulty).tolist()
    is_contradicted = np.array([examples[at].support == "contradicted" for at in faulty])
    either_way = dict.fromkeys(of_claims, 0)
    contradiction = fit_binary(
        {name: claims[name][faulty] for name in claims}, is_contradicted, either_way, _PENALTY
    )

    words = stacked([signs[at].for_words() for at in faulty])
    of_words = {name: direction for name, direction in directions.items() if name in words} | either_way
    word = fit_binary(words, np.concatenate([examples[at].faulty_words for at in faulty]), of_words, _PENALTY)

    # The network is fitted where faults are common. Calibration changes its probabilities, but not its flags.
    slope, shift, further_claims = _calibration(examples, logit(fault.probability(claims)))
    outputs = [round(slope * weight, 4) for weight in fault.outputs]
    return Combiner(
        fault=fault.model_copy(update={"outputs": outputs, "bias": round(slope * fault.bias + shift, 4)}),
        flag_from=round(
            float(expit(shift + slope * logit(_FLAG_FROM if "checked" in of_claims else 0.5))), 4
        ),
        contradiction=contradiction,
        word=word,
        further_claims=round(further_claims, 2),
    )


def _calibration(examples: Sequence[Example], logits: np.ndarray) -> list[float]:
    """The slope, shift and weight of further claims under which the answers' labels are likeliest.

    Each data set is weighed as if `_FAULTY_SHARE` of its answers were faulty, since most have far more.
    """
    by_answer = defaultdict(list)
    for at, example in enumerate(examples):
        if example.row.is_complete:
            by_answer[example.row].append(at)
    sizes = Counter(row.dataset for row in by_answer)
    kinds = Counter((row.dataset, row.has_fault) for row in by_answer)
    is_faulty = np.array([row.has_fault for row in by_answer])
    weights = np.where(is_faulty, _FAULTY_SHARE, 1 - _FAULTY_SHARE)
    weights *= [sizes[row.dataset] / kinds[row.dataset, row.has_fault] for row in by_answer]

    def loss(fitted: np.ndarray) -> float:
        faults = expit(fitted[0] * logits + fitted[1])
        risks = np.clip([risk_of(faults[own], fitted[2]) for own in by_answer.values()], 1e-4, 1 - 1e-4)
        return float(-np.log(np.where(is_faulty, risks, 1 - risks)) @ weights)

    return minimize(loss, [1, 0, 0.5], bounds=[(0.5, 2), (-3, 0), (0, 1)], tol=1e-5).x.tolist()
