"""Choosing the next token."""

from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from headtrace.decoding import Chosen, check_sampling


def token_chooser(
    temperature: float,
    top_p: float,
    seed: int | None,
    frequency_penalty: float = 0.0,
    presence_penalty: float = 0.0,
    said: Sequence[int] = (),
) -> Callable[[Tensor], int]:
    """Greedy at temperature 0, else nucleus sampling. A checkpoint's own penalties never apply.

    The penalties are OpenAI's. They count the tokens that were `said` and those chosen since, not the prompt.
    """
    choose, counts = _sampler(temperature, top_p, seed), Counter(said)
    if not (frequency_penalty or presence_penalty):
        return choose

    def penalised(logits: Tensor) -> int:
        lowered = logits.to("cpu", torch.float32, copy=True)  # the run keeps the model's own logits
        lowered[list(counts)] -= torch.tensor(list(counts.values())) * frequency_penalty + presence_penalty
        counts[token := choose(lowered)] += 1
        return token

    return penalised


def with_log_probs(
    choose: Callable[[Tensor], int], count: int, chosen: list[Chosen]
) -> Callable[[Tensor], int]:
    """The same chooser, which also adds each token to `chosen`, with this many of the likeliest."""

    def noted(logits: Tensor) -> int:
        token, log_probs = choose(logits), logits.float().log_softmax(-1)
        values, tokens = log_probs.topk(min(count, len(log_probs)))
        likeliest = list(zip(tokens.tolist(), values.tolist(), strict=True))
        chosen.append(Chosen(token, float(log_probs[token]), likeliest))
        return token

    return noted


def _sampler(temperature: float, top_p: float, seed: int | None) -> Callable[[Tensor], int]:
    check_sampling(temperature, top_p)
    if temperature == 0:
        return lambda logits: int(logits.argmax())
    # Our own generator, on the CPU: the global one is left alone and threads cannot disturb each other.
    generator = torch.Generator()
    if seed is None:
        generator.seed()
    else:
        generator.manual_seed(seed % 2**64)

    def sample(logits: Tensor) -> int:
        shifted = (logits - logits.max()).cpu().double()
        probabilities, tokens = (shifted / temperature).softmax(-1).sort(descending=True)
        nucleus = probabilities * (probabilities.cumsum(-1) - probabilities < top_p)
        return int(tokens[torch.multinomial(nucleus, 1, generator=generator)])

    return sample
