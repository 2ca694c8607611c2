"""Patch a model for the length of a run, and restore it afterwards."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from headtrace.engine.attention import NAME, attention, register


@dataclass
class _Attachment:
    undo: ExitStack
    runs: int = 0


_changed = threading.Condition()
_attachments: dict[nn.Module, _Attachment] = {}


@contextmanager
def attention_set_to(module: Any, name: str) -> Iterator[None]:
    """Switch the text model's attention function, and turn dropout off."""
    register(NAME, attention)
    config = module.config.get_text_config()
    before = config._attn_implementation
    config._attn_implementation = name
    try:
        with without_dropout(module):
            yield
    finally:
        config._attn_implementation = before


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    """An adapter's new layers may be in training mode though the model is not."""
    may_train = module.training or hasattr(module, "peft_config")
    training = [part for part in module.modules() if part.training] if may_train else []
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def forward_set_to(parts: Iterable[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """Have each part call `forward(part, ...)`. One with its own is offloaded or wrapped, and keeps it."""
    patched = {part for part in parts if "forward" not in vars(part)}
    for part in patched:
        vars(part)["forward"] = partial(forward, part)
    try:
        yield
    finally:
        for part in patched:
            del vars(part)["forward"]


@contextmanager
def exclusively(module: nn.Module) -> Iterator[None]:
    """Wait until no run is using the model, and let none start."""
    with _changed:
        _changed.wait_for(lambda: module not in _attachments)
        yield


@contextmanager
def attached(module: nn.Module, hooks: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    """Keep our attention function and hooks on the model while any thread has a run on it."""
    with _changed:
        if module not in _attachments:
            with ExitStack() as undo:
                undo.enter_context(attention_set_to(module, NAME))
                undo.enter_context(hooks())
                _attachments[module] = _Attachment(undo.pop_all())
        _attachments[module].runs += 1
    try:
        yield
    finally:
        with _changed:
            _attachments[module].runs -= 1
            if not _attachments[module].runs:
                _attachments.pop(module).undo.close()
                _changed.notify_all()
