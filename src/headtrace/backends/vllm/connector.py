"""A KV connector that moves no cache. It is how vLLM's scheduler tells the worker of observed requests."""

from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata

from headtrace.vllm_plugin.holds import Finished, Scheduled
from headtrace.vllm_plugin.keeper import Keeper
from headtrace.vllm_plugin.wire import NAME


@dataclass
class Step(KVConnectorMetadata):
    """What the scheduler sends with each step."""

    scheduled: list[Scheduled]
    finished: list[Finished]


class HeadtraceConnector(KVConnectorBase_V1):
    """The scheduler has one of these, and the worker another."""

    keeper: Keeper  # the worker's

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._block_size = kv_cache_config.kv_cache_groups[0].kv_cache_spec.block_size
        self._running: dict[str, tuple[str, Any]] = {}
        self._finished: list[Finished] = []

    def on_new_request(self, request: Any) -> None:
        key = (request.kv_transfer_params or {}).get(NAME)
        if isinstance(key, str) and request.prompt_token_ids and request.prompt_embeds is None:
            self._running[request.request_id] = key, request

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        scheduled, size = [], self._block_size
        for name, count in scheduler_output.num_scheduled_tokens.items():
            if name in self._running:
                key, request = self._running[name]
                start, (blocks,) = request.num_computed_tokens, self._kv_cache_manager.get_block_ids(name)
                positions = range(max(start, request.num_prompt_tokens - 1), start + count)
                slots = {at: blocks[at // size] * size + at % size for at in positions}
                scheduled.append(Scheduled(name, key, slots))
        finished, self._finished = self._finished, []
        return Step(scheduled, finished)

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        """True keeps the blocks until `get_finished` names the request."""
        if (name := request.request_id) not in self._running:
            return False, None
        (key, _), ids = self._running.pop(name), list(request.all_token_ids)
        lengths = request.num_prompt_tokens, min(request.num_computed_tokens, len(ids))
        self._finished.append(Finished(name, key, ids, *lengths, block_ids, request.cache_salt))
        return True, None

    def bind_connector_metadata(self, connector_metadata: Step) -> None:
        super().bind_connector_metadata(connector_metadata)
        self.keeper.before_step(connector_metadata.scheduled, connector_metadata.finished)

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], None]:
        return self.keeper.holds.take_released(), None

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        return 0, False

    def _move_nothing(self, *_: Any, **__: Any) -> None:
        pass

    update_state_after_alloc = start_load_kv = wait_for_layer_load = _move_nothing
    save_kv_layer = wait_for_save = _move_nothing
