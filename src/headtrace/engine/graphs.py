"""Decode with a static cache, so that on CUDA each step is the replay of one recorded graph.

A step has fixed shapes and reads nothing on the host. It writes its keys into fixed buffers, attends to them
through a mask, and gives its logits and all that is recorded of it as one vector.
"""

import logging
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.call import Call, Packed, calling
from headtrace.engine.packing import packed_forward
from headtrace.engine.recorder import Deferred, Recorder
from headtrace.errors import first_line

_BUCKET = 1024  # tokens; requests of like length share a graph
_WARM_UPS = 2
_lock = threading.Lock()
_idle: weakref.WeakKeyDictionary[Any, "StaticStep"] = weakref.WeakKeyDictionary()  # the latest, by model


def wants_static_cache(module: Any) -> bool:
    """The model's owner asks for one in the same way as for transformers' `generate`."""
    is_asked = getattr(getattr(module, "generation_config", None), "cache_implementation", None) == "static"
    return is_asked and len({weight.device for weight in module.parameters()}) == 1


class _Layer(NamedTuple):
    keys: Tensor
    values: Tensor
    position: Tensor

    def update(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.keys.index_copy_(2, self.position, keys), self.values.index_copy_(
            2, self.position, values
        )


class StaticStep:
    """The buffers and the graph for one shape of cache and recording. One run at a time may use it."""

    def __init__(self, cache: Any, length: int, key: object) -> None:
        like = cache.layers[0].keys
        self.key, self._length = key, length
        self._token, self._position = (torch.zeros(1, dtype=torch.long, device=like.device) for _ in range(2))
        self.layers = [
            _Layer(_zeros(own.keys, length), _zeros(own.values, length), self._position)
            for own in cache.layers
        ]
        self._replay: Callable[[], Tensor] | None = None
        self.shapes: dict[Any, torch.Size] = {}  # of the parts of a step's vector; None is the logits
        self.works: dict[int, Any] = {}  # by layer: what records its deferred attention

    def load(self, cache: Any) -> None:
        """Copy a cache in, and have it go on in these buffers."""
        for ours, own in zip(self.layers, cache.layers, strict=True):
            held, own.buffers = own.get_seq_length(), (ours.keys, ours.values)
            for buffer, old in zip(own.buffers, (own.keys, own.values), strict=True):
                buffer[:, :, :held] = old
                buffer[:, :, held:] = 0  # a masked NaN from an earlier run would still spread
            own.keys, own.values = (buffer[:, :, :held] for buffer in own.buffers)

    def __call__(self, module: Any, anatomy: Anatomy, like: Recorder, token: int, position: int) -> Tensor:
        """The vector of one step."""
        self._token.fill_(token)
        self._position.fill_(position)
        if self._token.is_cuda and not self.shapes:
            with torch.cuda.device(self._token.device):
                self._replay = _captured(lambda: self._step(module, anatomy, like))
        return self._replay().clone() if self._replay else self._step(module, anatomy, like)

    def _step(self, module: Any, anatomy: Anatomy, like: Recorder) -> Tensor:
        # To the hooks it is always the buffers' last token. Only the mask and the position say otherwise.
        last = range(self._length - 1, self._length)
        seen = torch.arange(self._length, device=self._position.device) <= self._position
        recorder, packed = Recorder(like.record, like.heads, last), Packed(slice(0, 1), self, {})
        packed.masks[None] = seen[None, None, None]
        with calling([Call(recorder, positions=last, packed=packed, defers=True)]):
            parts: dict[Any, Tensor] = {
                None: packed_forward(module, anatomy, self._token, self._position, slice(None))
            }
        parts |= recorder.only_step()
        self.works = {layer: steps.work for layer, steps in recorder.deferred.items()}
        self.shapes = {name: part.shape for name, part in parts.items()}
        return torch.cat([part.flatten() for part in parts.values()]).float()


class StaticSteps:
    """One run's steps on a `StaticStep`, which is free for the next run once this is dropped."""

    @torch.inference_mode()
    def __init__(self, module: Any, anatomy: Anatomy, cache: Any, recorder: Recorder, longest: int) -> None:
        self._module, self._anatomy, self._cache, self._recorder = module, anatomy, cache, recorder
        length, record = -(-longest // _BUCKET) * _BUCKET, recorder.record
        # A graph holds the addresses of the weights.
        weights = [weight.data_ptr() for weight in module.parameters()]
        key = (
            length,
            recorder.heads,
            record.outputs,
            record.stream,
            bool(record.regions),
            tuple(record.states),
            weights,
        )
        with _lock:
            step = _idle.pop(module, None)
        if step is None or step.key != key:
            del step  # before its successor takes memory
            step = StaticStep(cache, length, key)
        step.load(cache)
        self._step, self._vectors = step, list[Tensor]()
        weakref.finalize(self, _idle.__setitem__, module, step)

    @torch.inference_mode()
    def feed(self, token: int, position: int) -> Tensor:
        """[1, vocabulary]."""
        vector = self._step(self._module, self._anatomy, self._recorder, token, position)
        self._vectors.append(vector)
        return vector[None, : self._step.shapes[None].numel()]

    @torch.inference_mode()
    def flush(self, length: int) -> None:
        """Bring the cache and the recorder up to date with the steps so far, which leave `length` tokens."""
        if not self._vectors:
            return
        vectors, self._vectors, shapes = torch.stack(self._vectors), [], self._step.shapes
        for layer in self._cache.layers:
            layer.keys, layer.values = (buffer[:, :, :length] for buffer in layer.buffers)
        columns = vectors.split([shape.numel() for shape in shapes.values()], 1)
        recorder = self._recorder
        recorder.flush()
        for (name, shape), column in zip(shapes.items(), columns, strict=True):
            if name is None:
                continue
            (kind, layer), rows = name, column.reshape(-1, *shape[1:])
            if kind == "queries":
                key = self._cache.layers[layer].keys
                recorder.deferred[layer] = Deferred(self._step.works[layer], length - len(rows), [rows], key)
            else:
                recorder.add(kind, layer, rows)


def _zeros(like: Tensor, length: int) -> Tensor:
    return like.new_zeros(*like.shape[:2], length, like.shape[3])


def _captured(step: Callable[[], Tensor]) -> Callable[[], Tensor] | None:
    """A step writes the same keys however often it runs, so warming up and capturing change nothing."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UPS):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    try:
        # Where a capture fails, `graph` raises before it restores the stream. The outer block restores it.
        with (
            torch.cuda.stream(stream),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            vector = step()
    except RuntimeError as error:  # such as where experts are chosen on the host
        logging.getLogger("headtrace").warning("Decoding goes on without a CUDA graph: %s", first_line(error))
        return None

    def replay() -> Tensor:
        graph.replay()
        return vector

    return replay
