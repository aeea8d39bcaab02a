"""Carries a gain that was found on a small copy back to the full-size photo, a strip at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..filters import blur, dilate, resize
from ..io.photo import Photo

_BLACK = 0.02
"""Added before the logarithm, so that noise in the darkest pixels stays small."""
_STRIP_PIXELS = 2**18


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
    the gain follows the full-size photo's brightness, within the range that it has on the edge's two sides.
    """
    gain, brightness = log_gain.mean(1, keepdim=True), to_log(small.mean(1, keepdim=True))
    means = blur(torch.cat([gain, brightness, gain * brightness, brightness.square()], dim=1), 1.0).split(1, dim=1)
    slope = ((means[2] - means[0] * means[1]) / (means[3] - means[1].square() + 1e-3)).clamp(-1, 0)
    near, far = (dilate(gain, radius) + dilate(-gain, radius) for radius in (1, 4))
    steep = ((near / (far + 0.1) - 0.35) / 0.25).clamp(0, 1)
    low, high = -dilate(-gain, 2) - gain, dilate(gain, 2) - gain
    return torch.cat([log_gain, slope * dilate(steep, 1), brightness, low, high], dim=1)


def relight(photo: Photo, small: Tensor, log_gain: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The photo's pixels under the gain, and the shadow that this undoes: (H, W, C) factors, 1 where lit."""
    height, width, channels = photo.colour.shape
    pixels, shadow = photo.pixels.copy(), np.ones(photo.colour.shape, np.float32)
    if channels == 1:
        log_gain = log_gain.mean(1, keepdim=True)
    if min(height / small.shape[2], width / small.shape[3]) < 1:
        small, log_gain = resize(small, (height, width)), resize(log_gain, (height, width))
    model = _edge_model(small, log_gain)
    tall = resize(model, (height, model.shape[3]))
    changed = tall[0, :channels].abs().amax((0, 2)) > 1e-4
    for rows in _strips(photo):
        if not changed[rows].any():
            continue
        strip = resize(tall[:, :, rows], (rows.stop - rows.start, width))
        gain, slope, brightness, low, high = strip.split([channels, 1, 1, 1, 1], dim=1)
        values = photo.tensor(rows).contiguous()
        detail = (slope * (to_log(values.mean(1, keepdim=True)) - brightness)).clamp_(low, high)
        factor = (gain + detail * gain.abs().amax(1, keepdim=True).mul_(20).clamp_(max=1)).exp_()
        lit = values.addcmul(values + _BLACK, factor - 1)
        lit.clamp_(values.clamp(max=0), values.clamp(min=1)).mul_(photo.white)
        pixels[rows, :, :channels] = (lit if photo.white == 1 else lit.round_())[0].permute(1, 2, 0).numpy()
        shadow[rows] = factor.reciprocal_()[0].permute(1, 2, 0).numpy()
    return pixels, shadow
