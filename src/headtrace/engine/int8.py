"""Eight-bit matrix products on a CPU, for models that we loaded ourselves. All else stays in float32.

Each output of a weight and each token of an input has its own scale, so a row never depends on its batch.
"""

import ctypes
import mmap
import sys
import threading
import warnings
import weakref
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

PROJECTIONS = ("o_proj", "c_proj", "dense", "out_proj", "wo")  # the names of attention's output layer
NARROWEST = 256  # a smaller product costs less than rounding its input
_BLOCK = 16  # inputs that are mixed
_ZERO = 128  # the code of an input of 0. oneDNN is quickest on unsigned inputs.
_ROWS_AT_ONCE = 256  # of a weight, which then stay in the processor's cache while they are rounded
_FEW_ROWS = 16
_STEPS_TO_REPAY = 32  # packing a weight for FBGEMM costs about as much as it saves in so many products
_latest = threading.local()


def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < _BLOCK:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix


_HADAMARD = _hadamard()


def is_available() -> bool:
    """Whether this processor and this build of torch have quick 8-bit products."""
    has_kernels = torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qlinear_pointwise")
    return has_kernels and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@cache
def _steps_need_fbgemm() -> bool:
    """Without VNNI, oneDNN lays a weight out anew for each product. That is four fifths of a step's time."""
    has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch, "qint8")
    return has_fbgemm and not any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


class Int8Linear(nn.Module):
    """Stands in for a linear layer. `weight` is the exact [outputs, inputs], where a lens needs it."""

    def __init__(self, weight: Tensor, bias: Tensor | None, keeps_weight: bool) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.weight = weight.detach() if keeps_weight else None
        self.bias = None if bias is None else bias.detach().float()
        codes, scales, sums = map(
            torch.cat, zip(*map(_rounded_weight, weight.split(_ROWS_AT_ONCE)), strict=True)
        )
        self._packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._scales, self._zeros = scales / _BLOCK, torch.zeros(len(codes), dtype=torch.long)
        # oneDNN would sum the weights anew in each call, if it were told of the inputs' zero.
        self._offsets = -_ZERO * sums * self._scales
        self._steps = 0

    @cached_property
    def _packed_for_steps(self) -> Any:
        with warnings.catch_warnings(action="ignore"):  # that torch will drop such tensors
            codes = torch.quantize_per_tensor(
                self._packed.to_dense().T.contiguous().float(), 1.0, 0, torch.qint8
            )
        return torch.ops.quantized.linear_prepack(codes, None)

    def _product(self, codes: Tensor) -> Tensor:
        """Both libraries give the very same numbers."""
        if _steps_need_fbgemm() and len(codes) <= _FEW_ROWS:
            if self._steps >= _STEPS_TO_REPAY:
                product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
                sums = product(codes.float(), 1.0, 0, self._packed_for_steps)
                return sums.mul_(self._scales).add_(self._offsets)
            self._steps += 1
        weight = self._packed, self._scales, self._zeros, self._offsets
        return torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 0, *weight, 1.0, 0, torch.float32, "none", [], ""
        )

    def forward(self, hidden: Tensor) -> Tensor:
        codes, scales = _rounded_input(hidden)
        rows = self._product(codes)
        rows.mul_(scales)
        return (rows if self.bias is None else rows.add_(self.bias)).view(*hidden.shape[:-1], -1)


def is_int8(module: Any) -> bool:
    """Whether `use_int8` has changed it."""
    return getattr(module, "has_int8_products", False)


def has_wide_layers(module: nn.Module) -> bool:
    """Whether rounding would make it quicker."""
    return any(_is_wide(part, NARROWEST) for part in module.modules())


def use_int8(module: nn.Module, narrowest: int) -> None:
    """Change a model for good. One with no layer this wide only becomes float32."""
    embeddings: Any = module.get_input_embeddings()  # type: ignore[operator]
    head = module.get_output_embeddings()  # type: ignore[operator]
    uses = [parameter.data_ptr() for _, parameter in module.named_parameters(remove_duplicate=False)]
    for name in [name for name, part in module.named_modules() if _is_wide(part, narrowest)]:
        part: Any = module.get_submodule(name)
        is_read = bool(head) and (part is head or (name.endswith(PROJECTIONS) and "mlp" not in name))
        weight = part.weight.T if type(part) is Conv1D else part.weight
        with torch.no_grad():
            module.set_submodule(name, Int8Linear(weight, part.bias, is_read).eval())
        if not is_read and uses.count(weight.data_ptr()) == 1:
            _discard(part.weight)
        vars(module)["has_int8_products"] = True
    # Few rows of the table are ever read, so it stays in the checkpoint's precision, and mostly on disk.
    table = embeddings.weight if is_int8(module) else None
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor is not table and tensor.is_floating_point():
            tensor.data = tensor.data.float()
    if table is not None:
        embeddings.register_forward_hook(lambda _, __, rows: rows.float())


def _is_wide(part: Any, narrowest: int) -> bool:
    inputs = part.weight.shape[type(part) is nn.Linear] if type(part) in (nn.Linear, Conv1D) else 0
    return bool(inputs) and min(part.weight.shape) >= narrowest and not inputs % _BLOCK


def _mixed(rows: Tensor) -> Tensor:
    """A few inputs are far larger than the rest. Spread over their blocks, they cost a fifth of the error.

    Mixing both sides of a product multiplies it by the size of a block, and changes nothing else.
    """
    return (rows.reshape(-1, _BLOCK).float() @ _HADAMARD).view(-1, rows.shape[-1])


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-30)


def _rounded_weight(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, and each output's scale and sum of codes.

    AVX2 adds the products of two neighbours in 16 bits, which saturate unless their codes add up to 128 at
    most. Every processor gets the same codes, and so the same sums.
    """
    mixed = _mixed(weight)
    scales = torch.maximum(_largest(mixed), _largest(mixed[:, ::2] + mixed[:, 1::2])) / 127
    codes = mixed.div_(scales).round_()
    return codes.to(torch.int8), scales[:, 0], codes.sum(1)


def _rounded_input(hidden: Tensor) -> tuple[Tensor, Tensor]:
    """The codes, and each row's scale. Queries, keys and values have one input, which is rounded once."""
    if getattr(_latest, "input", lambda: None)() is not hidden:
        mixed = _mixed(hidden)
        scales = _largest(mixed) / 127
        # A cast cuts off the fraction, so the half makes it round. It is quicker by way of 16 bits.
        _latest.rounded = mixed.div_(scales).add_(_ZERO + 0.5).short().byte(), scales
        _latest.input = weakref.ref(hidden)
    return _latest.rounded


def _discard(weight: Tensor) -> None:
    """Free a weight that is never read again. Its checkpoint stays mapped, which would keep it in memory."""
    if sys.platform == "linux" and weight.is_contiguous():
        start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        size = max(weight.data_ptr() + weight.nbytes - start, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)
