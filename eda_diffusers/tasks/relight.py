"""Carries a gain that was found on a small copy back to the full-size photo, a strip at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..io.photo import Photo
from ..ops.filters import blur, dilate, resize

_BLACK = 0.02
"""Added before the logarithm, so that noise in the darkest pixels stays small."""
_STRIP_PIXELS = 2**18
_SEAM_ZOOM = 3
"""Seams are sought at up to this many times the working size."""


def to_log(photos: Tensor) -> Tensor:
    return (photos.clamp(min=0) + _BLACK).log()


def from_log(states: Tensor) -> Tensor:
    return states.exp() - _BLACK


def _strips(photo: Photo) -> Iterator[slice]:
    height, width = photo.pixels.shape[:2]
    rows = max(16, _STRIP_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def shrink(photo: Photo, size: Sequence[int]) -> Tensor:
    """The photo's colour at `size`, as (1, C, H, W) floats."""
    narrow = [resize(photo.tensor(rows), (rows.stop - rows.start, size[1])) for rows in _strips(photo)]
    return resize(torch.cat(narrow, dim=2), size).contiguous()


def _edge_model(small: Tensor, log_gain: Tensor) -> Tensor:
    """Per working pixel: the log gain, its slope on log brightness, that brightness, and the gain's local bounds.

    An edge that is sharper than the working grid would leave a dark and a bright line. So, at steep edges only,
    the gain follows the full-size photo's brightness, within the range that it has on the edge's two sides. It
    follows half way, since all the way would flatten the texture there.
    """
    gain, brightness = log_gain.mean(1, keepdim=True), to_log(small.mean(1, keepdim=True))
    means = blur(torch.cat([gain, brightness, gain * brightness, brightness.square()], dim=1), 1.0).split(1, dim=1)
    slope = ((means[2] - means[0] * means[1]) / (means[3] - means[1].square() + 1e-3)).clamp(-1, 0)
    near, far = (dilate(gain, radius) + dilate(-gain, radius) for radius in (1, 4))
    steep = ((near / (far + 0.1) - 0.35) / 0.25).clamp(0, 1)
    low, high = -dilate(-gain, 2) - gain, dilate(gain, 2) - gain
    return torch.cat([log_gain, slope * steep / 2, brightness, low, high], dim=1)


def _log_gain(model: Tensor, values: Tensor) -> Tensor:
    """The edge model's gain for pixels of any resolution."""
    gain, slope, brightness, low, high = resize(model, values.shape[2:]).split([values.shape[1], 1, 1, 1, 1], dim=1)
    detail = (slope * (to_log(values.mean(1, keepdim=True)) - brightness)).clamp_(low, high)
    return gain + detail * gain.abs().amax(1, keepdim=True).mul_(20).clamp_(max=1)


def _seam(lit: Tensor, log_gain: Tensor) -> Tensor:
    """The line that is left along a shadow's edge in `lit`, a relit log image, finer than `log_gain`'s grid.

    A median along the edge keeps a seam and drops texture. The seam is how far that median lies outside the range
    of its values on the two sides, so a real step in the surface is not touched.
    """
    slopes = torch.cat(torch.gradient(blur(log_gain.mean(1, keepdim=True), 2.0), dim=(3, 2)), dim=1)
    slopes = resize(slopes, lit.shape[2:])[0]
    strength = ((slopes[0].hypot(slopes[1]) - 0.015) / 0.02).clamp(0, 1)
    rows, columns = strength.nonzero(as_tuple=True)
    across = functional.normalize(slopes[:, rows, columns].T, dim=1)
    along = across.flip(1) * torch.tensor([-1, 1])
    cell, pixel = (2 / torch.tensor(images.shape[:1:-1]) for images in (log_gain, lit))
    centres = (torch.stack([columns, rows], dim=1) + 0.5) * pixel - 1
    line = along[:, None] * torch.linspace(-5, 5, 9)[:, None] * cell
    lines = [
        functional.grid_sample(
            lit, ((centres + side * across * cell)[:, None] + line)[None], "bilinear", "border", False
        )[0]
        for side in (0, -5, 5)
    ]
    middle, *sides = (samples.median(2).values for samples in lines)
    excess = middle - middle.clamp(torch.minimum(*sides), torch.maximum(*sides))
    # On a rough surface the median is uncertain, and a seam that is no larger than that is left alone.
    roughness = (lines[0] - middle[..., None]).abs().median(2).values.mean(0)
    signal = excess.square().mean(0)
    seam = torch.zeros_like(lit)
    seam[0, :, rows, columns] = excess * strength[rows, columns] * signal / (signal + (3 * roughness).square() + 1e-8)
    return seam.clamp_(-0.3, 0.3)


def relight(photo: Photo, small: Tensor, log_gain: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The photo's pixels under the gain, and the shadow that this undoes: (H, W, C) factors, 1 where lit."""
    height, width, channels = photo.colour.shape
    pixels, shadow = photo.pixels.copy(), np.ones(photo.colour.shape, np.float32)
    if not log_gain.any():
        return pixels, shadow
    if channels == 1:
        log_gain = log_gain.mean(1, keepdim=True)
    if min(height / small.shape[2], width / small.shape[3]) < 1 and min(height, width) > 1:
        small, log_gain = resize(small, (height, width)), resize(log_gain, (height, width))
    model = _edge_model(small, log_gain)
    medium = shrink(
        photo, [min(n, _SEAM_ZOOM * cells) for n, cells in zip((height, width), small.shape[2:], strict=True)]
    )
    gain = _log_gain(model, medium)
    seam = _seam(to_log(medium) + gain, log_gain) * (gain != 0)
    # Each is enlarged down the rows once, and across them a strip at a time.
    model, seam = (resize(layers, (height, layers.shape[3])) for layers in (model, seam))
    changed = model[0, :channels].abs().amax((0, 2)) > 1e-4
    for rows in _strips(photo):
        if not changed[rows].any():
            continue
        values = photo.tensor(rows).contiguous()
        factor = _log_gain(model[:, :, rows], values).sub_(resize(seam[:, :, rows], values.shape[2:])).exp_()
        lit = values.addcmul(values + _BLACK, factor - 1)
        lit.clamp_(values.clamp(max=0), values.clamp(min=1)).mul_(photo.white)
        pixels[rows, :, :channels] = (lit if photo.white == 1 else lit.round_())[0].permute(1, 2, 0).numpy()
        shadow[rows] = factor.reciprocal_()[0].permute(1, 2, 0).numpy()
    return pixels, shadow
