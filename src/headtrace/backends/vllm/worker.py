"""vLLM's own worker for the platform, which also fills the store. `--worker-cls` chooses it."""

from functools import partial
from typing import Any, ClassVar

import torch
import vllm
from torch import Tensor
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.forward_context import get_forward_context
from vllm.logger import init_logger
from vllm.platforms import current_platform

from headtrace.errors import ModelError
from headtrace.vllm_plugin.configuration import Options, layout_of, refuse_unsupported, refuse_untested
from headtrace.vllm_plugin.holds import Holds
from headtrace.vllm_plugin.keeper import Keeper
from headtrace.vllm_plugin.matching import profile_for
from headtrace.vllm_plugin.reading import Weights
from headtrace.vllm_plugin.store import Store
from headtrace.vllm_plugin.wire import NAME, ServedModel

if current_platform.is_cpu():
    from vllm.v1.worker.cpu_worker import CPUWorker as PlatformWorker
else:
    from vllm.v1.worker.gpu_worker import Worker as PlatformWorker

_log = init_logger(f"vllm.{NAME}")  # vLLM shows only its own loggers


class Worker(PlatformWorker):
    """A process has one. It has no store until the KV cache has a size."""

    store: ClassVar[Store | None] = None

    def load_model(self, **options: Any) -> None:
        refuse_untested(vllm.__version__)
        refuse_unsupported(config := self.vllm_config)
        self._options, text = Options.of(config), config.model_config.hf_text_config
        heads = text.num_hidden_layers, text.num_attention_heads
        profile = profile_for(config.model_config.model, *heads, self._options.profile)
        self._served = ServedModel(config.model_config.served_model_name, profile)
        self._layout = layout = layout_of(config, profile)
        # vLLM finds compiled graphs by this, and one that was made without our hooks must not be found.
        config.additional_config[f"{NAME}_states"] = list(layout.probed_layers)
        super().load_model(**options)
        if (
            getattr(getattr(self.get_model().lm_head, "weight", None), "dtype", None)
            != config.model_config.dtype
        ):
            raise ModelError("The headtrace plug-in cannot read a quantised lm_head. Use another checkpoint.")
        for number, layer in enumerate(self.get_model().model.layers):
            kernel = layer.self_attn.attn.impl
            kernel.forward = partial(_attend, number, kernel.forward)
            if number in (*layout.probed_layers, layout.layers - 1):
                layer.register_forward_hook(_states_hook(number))
        self._weights = self._read_weights()

    def determine_available_memory(self) -> int:
        # Read first: a stored startup plan sets it too, but to the whole budget.
        is_fixed = bool(self.cache_config.kv_cache_memory_bytes)
        budget = super().determine_available_memory()
        if is_fixed:
            return budget
        return self._layout.cache_share(budget, self._options.answer_tokens, self.model_config.dtype.itemsize)

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)
        (group,), layout, dtype = kv_cache_config.kv_cache_groups, self._layout, self.model_config.dtype
        block_size, rows = group.kv_cache_spec.block_size, self._options.answer_tokens
        slots, step = kv_cache_config.num_blocks * block_size, self.scheduler_config.max_num_batched_tokens
        Worker.store = store = Store(layout, slots, rows, step, dtype, self.device)
        self._keeper = Keeper(store, self._weights, Holds(rows, self._options.hold_seconds), block_size)
        get_kv_transfer_group().keeper = self._keeper
        self.get_model().logits_processor.register_forward_hook(
            lambda _, inputs, logits: self._keeper.after_logits(inputs[1], logits)
        )
        slot_bytes, row_bytes = layout.slot_values * dtype.itemsize, layout.row_values * dtype.itemsize
        _log.info(
            "headtrace observes %d heads, and keeps %.0f MiB: %d bytes for each of %d cached tokens, "
            "and %d bytes for each of %d answer tokens.",
            *(len(layout.observed), (slots * slot_bytes + rows * row_bytes) / 2**20),
            *(slot_bytes, slots, row_bytes, rows),
        )

    def headtrace_model(self) -> bytes:
        return self._served.packed()

    def headtrace_call(self, method: str, key: str, *arguments: Any) -> Any:
        return self._keeper.call(method, key, *arguments)

    @torch.inference_mode()
    def _read_weights(self) -> Weights:
        model, layout = self.get_model(), self._layout
        norm, blocks = model.model.norm, [layer.self_attn for layer in model.model.layers]

        def columns(layer: int) -> Tensor:
            """Measured, since the layer may have packed or quantised its weights. Row 0 gives its bias."""
            units = torch.eye(layout.heads * layout.width, dtype=self.model_config.dtype, device=self.device)
            chosen = units.unflatten(0, (layout.heads, -1))[layout.observed_in(layer)].flatten(0, 1)
            written, _ = blocks[layer].o_proj(torch.cat([units[:1] * 0, chosen]))
            return (written[1:] - written[0]).view(-1, layout.width, layout.hidden)

        return Weights(
            scales=[block.attn.impl.scale for block in blocks],
            projections=list(map(columns, range(layout.layers))),
            gain=norm.weight,
            epsilon=norm.variance_epsilon,
            unembedding=model.lm_head.weight,
            logits=model.compute_logits,
        )


def _attend(
    number: int,
    forward: Any,
    layer: Any,
    query: Tensor,
    key: Tensor,
    *inputs: Any,
    output: Tensor,
    **more: Any,
) -> Any:
    """Around any backend's kernel. That is inside vLLM's attention operator, which is never compiled."""
    if store := Worker.store:
        if number == 0:
            store.begin(len(query), get_forward_context().slot_mapping.get(layer.layer_name))
        store.keep_inputs(number, query, key)
    returned = forward(layer, query, key, *inputs, output=output, **more)
    if store:
        store.keep_outputs(number, output)
    return returned


def _states_hook(number: int) -> Any:
    def hook(_: Any, __: Any, output: tuple[Tensor, Tensor]) -> None:
        torch.ops.headtrace.keep_states(*output, number)

    return hook


# An operator, so that torch.compile leaves it alone. One that declared no change would be dropped as unused.
@torch.library.custom_op("headtrace::keep_states", mutates_args=["added"])
def _keep_states(added: Tensor, residual: Tensor, layer: int) -> None:
    if Worker.store:
        Worker.store.keep_states(layer, added + residual)
