"""Small image filters on tensors."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK = 64
_MARGIN = 8
"""Keeps the seam at which an FFT wraps around away from the image."""


def blur(images: Tensor, sigma: float | Sequence[float], ndim: int = 2) -> Tensor:
    """Gaussian blur over the last `ndim` axes, as products with the non-zero blocks of a banded matrix."""
    result, widths = images.float(), sigma if isinstance(sigma, Sequence) else [sigma] * ndim
    with full_precision(images):
        for axis, width in zip(range(-ndim, 0), widths, strict=True):
            result = _blur_along(result, axis, max(width, 1e-3))
    return result


def _blur_along(images: Tensor, axis: int, width: float) -> Tensor:
    size = images.shape[axis]
    blocks = _gaussian_blocks(size, width, images.device)
    if axis == -1:
        lines = images.reshape(-1, size)
        parts = [lines[:, first : first + len(table)] @ table for first, table in blocks]
    else:
        lines = images.reshape(-1, size, math.prod(images.shape[axis + 1 :]))
        parts = [
            table.T.expand(len(lines), -1, -1).bmm(lines[:, first : first + len(table)]) for first, table in blocks
        ]
    return (torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]).view(images.shape)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _gaussian_blocks(size: int, width: float, device: torch.device) -> list[tuple[int, Tensor]]:
    """Each block's first input pixel and its (inputs, outputs) table."""
    x, reach, blocks = torch.arange(size, device=device), math.ceil(5 * width), []
    step = size if size <= 3 * _BLOCK + 2 * reach else _BLOCK
    for start in range(0, size, step):
        first = max(start - reach, 0)
        exponent = -0.5 * ((x[first : start + step + reach, None] - x[start : start + step]) / width).square()
        table = exponent.clamp(min=-13).exp() * (exponent > -12)
        blocks.append((first, table / table.sum(0)))
    return blocks


def split_bands(images: Tensor, centres: Sequence[float]) -> Iterator[Tensor]:
    """Images that sum to these, one at a time: rings of frequency around `centres`, in cycles per pixel."""
    from scipy.fft import next_fast_len

    height, width = images.shape[-2:]
    rows, columns = (2 * next_fast_len((n + 1) // 2 + _MARGIN, real=True) for n in (height, width))
    margins = (_MARGIN, columns - width - _MARGIN, _MARGIN, rows - height - _MARGIN)
    spectrum = torch.fft.rfft2(functional.pad(images, margins, "replicate"))
    for ring in _rings(rows, columns, tuple(centres), images.device):
        yield torch.fft.irfft2(spectrum * ring)[..., _MARGIN : _MARGIN + height, _MARGIN : _MARGIN + width]


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _rings(rows: int, columns: int, centres: tuple[float, ...], device: torch.device) -> Tensor:
    radius = torch.fft.fftfreq(rows, device=device)[:, None].hypot(torch.fft.rfftfreq(columns, device=device))
    ramps = (((radius - low) / (high - low)).clamp(0, 1) for low, high in pairwise(centres))
    above = [(ramp * math.pi / 2).sin().square() for ramp in ramps]
    return -torch.stack([torch.ones_like(radius), *above, torch.zeros_like(radius)]).diff(dim=0)


def dilate(images: Tensor, radius: int) -> Tensor:
    """The maximum over a square around each pixel, along the last two axes. Masks stay boolean."""
    for axis in (-2, -1):
        first, last = images.narrow(axis, 0, 1), images.narrow(axis, -1, 1)
        images = torch.cat([*[first] * radius, images, *[last] * radius], dim=axis)
        covered = 1
        while covered < 2 * radius + 1:  # Each pass doubles the window.
            shift = min(covered, 2 * radius + 1 - covered)
            length = images.shape[axis] - shift
            images = images.narrow(axis, 0, length).maximum(images.narrow(axis, shift, length))
            covered += shift
    return images


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    """Bilinear, and without aliasing when it shrinks."""
    shrinks = any(new < old for new, old in zip(size, images.shape[-2:], strict=True))
    return functional.interpolate(images, tuple(size), mode="bilinear", antialias=shrinks)


def contract(grid: Tensor, tables: Sequence[Tensor]) -> Tensor:
    """Applies one (size, new size) matrix along each axis after the batch axis."""
    with full_precision(grid):
        for table in tables:
            grid = torch.tensordot(grid, table, dims=([1], [0]))
    return grid


def asinh(values: Tensor) -> Tensor:
    """The same as torch's, which a CPU computes one value at a time and so four times slower."""
    size = values.abs()
    return (size + (size.square() + 1).sqrt()).log().copysign(values)


def power(values: Tensor, exponent: Tensor | float) -> Tensor:
    """For a positive exponent, the same as torch's, which takes a CPU up to five times as long."""
    return (values.log() * exponent).exp()


def erode(images: Tensor, radius: int) -> Tensor:
    """The minimum over a square around each pixel, along the last two axes."""
    return ~dilate(~images, radius) if images.dtype == torch.bool else -dilate(-images, radius)


def full_precision(like: Tensor) -> torch.autocast:
    """A context without autocast, for the arithmetic around a network, which half precision would spoil."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)
