"""Count the calls that make the host wait for a GPU. On a CPU, count those that would."""

import warnings

import torch
from torch.overrides import TorchFunctionMode

_READS = {"item", "tolist", "cpu", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}


class _Counter(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in (
            "__getitem__",
            "__setitem__",
        ):  # a list is sent to the device, and a mask is counted there
            parts = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.count += any(isinstance(part, list | range) or _is_mask(part) for part in parts)
        is_sent = name in ("tensor", "as_tensor") and "device" in kwargs and kwargs["device"] != "cpu"
        result = function(*args, **kwargs)
        self.count += name in _READS or (is_sent and result.numel() > 0)
        return result


def _is_mask(index):
    return torch.is_tensor(index) and index.dtype == torch.bool


def synchronisations(work, is_cuda=False):
    if not is_cuda:
        with _Counter() as counter:
            work()
        return counter.count
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(warning.message) for warning in caught)
