"""A norm with its denominator frozen is linear, so it can be applied to one head's share alone."""

import torch
from torch import Tensor, nn


def _centred(norm: nn.Module, hidden: Tensor) -> Tensor:
    return hidden - hidden.mean(-1, keepdim=True) if type(norm).__name__.endswith("LayerNorm") else hidden


def norm_scale(norm: nn.Module, hidden: Tensor) -> Tensor:
    """What `norm` divides each row of `hidden` by: [rows, hidden] -> [rows]."""
    epsilon = getattr(norm, "variance_epsilon", None) or getattr(norm, "eps", None) or 1e-6
    return (_centred(norm, hidden.float()).square().mean(-1) + epsilon).sqrt()


def frozen_norm(norm: nn.Module, share: Tensor, scale: Tensor) -> Tensor:
    """Apply `norm` without its bias to `share`, [..., rows, hidden], dividing by the whole sum's `scale`."""
    # Measure the gain instead of reading the weight: Gemma stores it minus one, and OLMo has none.
    like = next(norm.parameters(), share)
    device = share.device if like.is_meta else like.device
    signs = (1 - 2 * (torch.arange(share.shape[-1], device=device) % 2)).to(like.dtype)
    up, down = norm.forward(torch.stack([signs, -signs]) * 64).to(share)
    gain = (up - down) / 2 * signs.to(share)
    return _centred(norm, share) * gain / scale.to(share)[:, None]
