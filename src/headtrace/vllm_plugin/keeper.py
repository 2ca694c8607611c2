"""The plug-in's state beside the model, and the calls that reach it from the API server."""

from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from headtrace.vllm_plugin.holds import Finished, Holds, Scheduled
from headtrace.vllm_plugin.reading import Reading, Wanted, Weights
from headtrace.vllm_plugin.store import Store
from headtrace.vllm_plugin.wire import UnobservedError

_GONE = "The plug-in no longer holds this request. It has expired, or another replica answered it."


class Keeper:
    """vLLM calls it from one thread, between steps. Its calls give None while a request is still running."""

    def __init__(self, store: Store, weights: Weights, holds: Holds, block_size: int) -> None:
        self.store, self.holds, self._weights, self._block_size = store, holds, weights, block_size
        self._sampling: dict[int, int] = {}  # the row for each slot whose logits this step will compute

    def before_step(self, scheduled: list[Scheduled], finished: list[Finished]) -> None:
        for request in finished:
            self.holds.finish(request)
        self.store.lend(lent := self.holds.lend(scheduled))
        ends = [request.slots[max(request.slots)] for request in scheduled if request.slots]
        self._sampling = {slot: lent[slot] for slot in ends if slot in lent}

    def after_logits(self, normed: Tensor, logits: Tensor) -> None:
        """Note the step's own logits, which would be most of the cost of reading if they were made again."""
        if not (sampling := self._sampling):
            return
        store, self._sampling = self.store, {}
        states, rows = (
            store.last_states[store.indices(list(sampling))],
            store.indices(list(sampling.values())),
        )
        # Each of vLLM's runners orders its batch in a way of its own, so a request is known by its state.
        own = torch.cdist(states * self._weights.scaled(states), normed.float()).argmin(1)
        store.best[rows], store.choices[rows] = logits.index_select(0, own).float().log_softmax(-1).max(-1)

    def call(self, method: str, key: str, *arguments: Any) -> Any:
        """Run `tokens`, `read` or `release`. A failure is returned as a string, since vLLM may end on one."""
        methods: dict[str, Any] = {"tokens": self._tokens, "read": self._read, "release": self.holds.release}
        try:
            return methods[method](key, *arguments)
        except UnobservedError as error:
            return str(error)
        except RuntimeError as error:  # such as running out of memory
            return f"Reading the heads failed with {type(error).__name__}."

    def _tokens(self, key: str) -> Finished | None:
        if (hold := self.holds.get(key)) is None:
            raise UnobservedError(_GONE)
        return hold.finished

    def _read(self, key: str, wanted: list[Any]) -> bytes | None:
        if self._tokens(key) is None or (hold := self.holds.get(key)) is None:
            return None
        try:
            return save(Reading(self.store, self._weights, hold, self._block_size, Wanted(*wanted)).arrays())
        finally:
            self.holds.release(key)
