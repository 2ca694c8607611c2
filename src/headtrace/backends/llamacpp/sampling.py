"""Choosing the next token, by the rules of `engine.sampling`. A seed gives other tokens than there."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from headtrace.decoding import Chosen, check_sampling
from headtrace.request import Request


def log_sum(logits: np.ndarray) -> float:
    """What to take from a logit to get its log-probability."""
    return float((most := logits.max()) + np.log(np.exp(logits - most).sum()))


def token_chooser(request: Request, said: Sequence[int], chosen: list[Chosen]) -> Callable[[np.ndarray], int]:
    """Penalties count the tokens that were `said` and those since. With `logprobs`, each goes to `chosen`."""
    check_sampling(request.temperature, request.top_p)
    counts, random = (
        Counter(said),
        np.random.default_rng(None if request.seed is None else request.seed % 2**64),
    )

    def sample(logits: np.ndarray) -> int:
        tokens = np.argsort(-logits)
        weights = np.exp((logits[tokens].astype(np.float64) - logits[tokens[0]]) / request.temperature)
        weights *= weights.cumsum() - weights < request.top_p * weights.sum()
        return int(random.choice(tokens, p=weights / weights.sum()))

    def choose(logits: np.ndarray) -> int:
        lowered = logits.copy()
        penalties = np.array(list(counts.values())) * request.frequency_penalty + request.presence_penalty
        lowered[list(counts)] -= penalties
        counts[token := sample(lowered) if request.temperature else int(lowered.argmax())] += 1
        if request.logprobs is not None:
            log_probs, best = logits - log_sum(logits), np.argsort(-logits)[: request.logprobs].tolist()
            chosen.append(Chosen(token, float(log_probs[token]), [(at, float(log_probs[at])) for at in best]))
        return token

    return choose
