"""Small image filters on tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .bases import contract


def blur(images: Tensor, sigma: float | Sequence[float], ndim: int = 2) -> Tensor:
    """Gaussian blur over the last `ndim` axes. It is a matrix product, so its cost does not grow with σ."""
    sizes, tables = images.shape[-ndim:], []
    for size, width in zip(sizes, sigma if isinstance(sigma, Sequence) else [sigma] * ndim, strict=True):
        x = torch.arange(size, device=images.device)
        exponent = -0.5 * ((x[:, None] - x) / max(width, 1e-3)).square()
        table = exponent.clamp(min=-13).exp() * (exponent > -12)
        tables.append(table / table.sum(0))
    with torch.autocast(images.device.type, enabled=False):
        return contract(images.reshape(-1, *sizes).float(), tables).view(images.shape)


def dilate(images: Tensor, radius: int) -> Tensor:
    """The maximum over a square around each pixel of (batch, channels, H, W) images."""
    for axis, padding in ((2, (0, 0, radius, radius)), (3, (radius, radius, 0, 0))):
        images = functional.pad(images, padding, mode="replicate")
        covered = 1
        while covered < 2 * radius + 1:  # Each pass doubles the window.
            shift = min(covered, 2 * radius + 1 - covered)
            length = images.shape[axis] - shift
            images, covered = (
                images.narrow(axis, 0, length).maximum(images.narrow(axis, shift, length)),
                covered + shift,
            )
    return images


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear, and without aliasing when it shrinks."""
    shrinks = any(new < old for new, old in zip(size, images.shape[-2:], strict=True))
    return functional.interpolate(images, tuple(size), mode="bilinear", antialias=shrinks)
