"""Multiply a finished request's stored queries with its stored keys, once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from headtrace.vllm_plugin.holds import Hold
from headtrace.vllm_plugin.store import Store
from headtrace.vllm_plugin.wire import UnobservedError

_BLOCK_ROWS = 64  # at a time, since scores are [heads, rows, tokens] and logits [rows, vocabulary]


class Wanted(NamedTuple):
    """Positions count the prompt and then the answer."""

    prompt_length: int
    rows: Sequence[int]  # the start and end of those whose attention is read; none if they are equal
    tokens: Sequence[int] = ()  # the answer's, if they are scored. With `rows`, they were generated.
    documents: Sequence[int] = ()  # the start and end of their tokens, if the claim probe is to be fed
    mixes: Sequence[Sequence[float]] = ()  # weights of the observed heads, if the attention is to be mixed


@dataclass(frozen=True)
class Weights:
    """The parts of a model that reading needs."""

    scales: Sequence[float]  # of each layer's scores
    projections: Sequence[Tensor]  # for each layer, [observed heads, width, hidden]
    gain: Tensor  # of the final RMS norm
    epsilon: float
    unembedding: Tensor
    logits: Callable[[Tensor], Tensor]  # from normed states

    def scaled(self, states: Tensor) -> Tensor:
        """What the final norm multiplies each of the last layer's states by."""
        return self.gain.float() * (states.float().square().mean(-1, keepdim=True) + self.epsilon).rsqrt()


class Reading:
    """One request's part of the store. The arrays have the names and shapes of an `Observation`'s."""

    def __init__(self, store: Store, weights: Weights, hold: Hold, block_size: int, wanted: Wanted) -> None:
        assert hold.finished
        self._store, self._weights, self._hold, self._wanted = store, weights, hold, wanted
        starts = store.indices(hold.finished.blocks) * block_size
        slots = (starts[:, None] + store.indices(range(block_size))).flatten()
        self._slots = slots[: hold.finished.computed]
        layout = store.layout
        self._by_layer = by_layer = sorted(layout.observed, key=lambda head: head.layer)
        self._order = store.indices(list(map(by_layer.index, layout.observed)))

    @torch.inference_mode()
    def arrays(self) -> dict[str, Tensor]:
        wanted, found = self._wanted, dict[str, Tensor]()
        rows, first = range(*wanted.rows), wanted.prompt_length - 1
        if rows:
            found["attention"] = self._mixed(rows) if wanted.mixes else self._attention(rows)
        if rows and wanted.documents and self._store.states:
            found |= self._probed(range(max(rows.start, first), rows.stop))
        if wanted.tokens:
            predicting, tokens = range(first, first + len(wanted.tokens)), self._store.indices(wanted.tokens)
            states = self._store.last_states[self._slots[predicting.start : predicting.stop]]
            found |= (
                self._generated(states, tokens, self._lent(predicting))
                if rows
                else self._given(states, tokens)
            )
        return {name: array.cpu().contiguous() for name, array in found.items()}

    def _attention(self, rows: range) -> Tensor:
        """In float16, since it is most of what is sent."""
        layers = [self._of_heads(layer, rows) for layer in sorted({head.layer for head in self._by_layer})]
        found = [torch.cat([block.half() for block in blocks], 1) for blocks in layers]
        return torch.cat(found).index_select(0, self._order)

    def _mixed(self, rows: range) -> Tensor:
        """[mixes, rows, prompt tokens]. Heads that no mix has are not computed."""
        layout, length = self._store.layout, self._wanted.prompt_length
        mixes = torch.tensor(self._wanted.mixes)
        total = torch.zeros(len(mixes), len(rows), length, device=self._slots.device)
        for layer in range(layout.layers):
            weights = mixes[:, [head.layer == layer for head in layout.observed]]
            if used := weights.any(0).nonzero().flatten().tolist():
                weights, blocks = weights[:, used].to(total.device), self._of_heads(layer, rows, used)
                for part, block in zip(total.split(_BLOCK_ROWS, 1), blocks, strict=True):
                    part.flatten(1).addmm_(weights, block.flatten(1))
        return total.half()

    def _of_heads(self, layer: int, rows: range, among: list[int] | slice = slice(None)) -> Iterator[Tensor]:
        """The attention of some of a layer's observed heads on the prompt, for each block of rows."""
        layout, own = self._store.layout, self._store.layers[layer]
        kept = [layout.keys_in(layer).index(layout.key_head_of(head)) for head in layout.observed_in(layer)]
        keys = own.keys[self._slots[: rows.stop, None], self._store.indices(kept)[among]]
        queries = own.queries.index_select(0, self._slots[rows.start : rows.stop])[:, among]
        return (block[..., : self._wanted.prompt_length] for block in self._patterns(layer, queries, keys))

    def _probed(self, rows: range) -> dict[str, Tensor]:
        lent, documents, shares = self._lent(rows), slice(*self._wanted.documents), []

        def pooled(block: Tensor) -> Tensor:
            on_documents, on_answer = block[..., documents], block[..., self._wanted.prompt_length :]
            return torch.stack([on_documents.sum(-1), on_answer.sum(-1), on_documents.amax(-1)], -1)

        for layer, own in enumerate(self._store.layers):
            keys = own.keys.index_select(0, self._slots[: rows.stop])
            blocks = self._patterns(layer, own.all_queries.index_select(0, lent), keys)
            shares.append(torch.cat(list(map(pooled, blocks)), 1))
        states = torch.stack([table[lent] for table in self._store.states.values()], 1)
        return {"shares": torch.cat(shares).transpose(0, 1), "states": states.float()}

    def _patterns(self, layer: int, queries: Tensor, keys: Tensor) -> Iterator[Tensor]:
        """[heads, rows, tokens] for each block of rows. The queries are those of the last tokens."""
        heads, length, first = queries.shape[1], len(keys), len(keys) - len(queries)
        keys = keys.float().permute(1, 2, 0)
        for block in (queries.float() * self._weights.scales[layer]).split(_BLOCK_ROWS):
            grouped = block.transpose(0, 1).reshape(len(keys), -1, block.shape[-1])  # by their key head
            scores = (grouped @ keys).view(heads, len(block), length)
            scores[..., first:] += scores.new_full((len(block), length - first), -torch.inf).triu(1)
            first += len(block)
            yield scores.softmax(-1)

    def _given(self, states: Tensor, tokens: Tensor) -> dict[str, Tensor]:
        """For tokens in a prompt, whose logits vLLM has not computed."""
        log_probs, choices, normed = [], [], (states * self._weights.scaled(states)).to(states.dtype)
        for block, said in zip(normed.split(_BLOCK_ROWS), tokens.split(_BLOCK_ROWS), strict=True):
            logs = self._weights.logits(block).float().log_softmax(-1)
            best, choice = logs.max(-1)
            log_probs.append(torch.stack([logs.gather(1, said[:, None])[:, 0], best], 1))
            choices.append(choice)
        return {"log_probs": torch.cat(log_probs), "choices": torch.cat(choices)}

    def _generated(self, states: Tensor, tokens: Tensor, lent: Tensor) -> dict[str, Tensor]:
        weights, choices, best = self._weights, self._store.choices[lent], self._store.best[lent]
        directions, chosen = (weights.unembedding[ids] * weights.scaled(states) for ids in (tokens, choices))
        behind = ((directions - chosen) * states).sum(-1).clamp(max=0)
        shares = [
            ((projection.float() @ directions.T) * own.outputs[lent].float().permute(1, 2, 0)).sum(1)
            for projection, own in zip(weights.projections, self._store.layers, strict=True)
        ]
        log_probs = torch.stack([best + behind, best], 1)
        return {"logit_shares": torch.cat(shares)[self._order], "log_probs": log_probs, "choices": choices}

    def _lent(self, positions: range) -> Tensor:
        if not all(position in self._hold.rows for position in positions):
            raise UnobservedError("The running answers had more tokens than the plug-in's answer_tokens.")
        return self._store.indices([self._hold.rows[position] for position in positions])
