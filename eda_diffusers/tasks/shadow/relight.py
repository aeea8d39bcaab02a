"""Carries a gain that was found on a small copy back to the full-size photo, a strip at a time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...io.photo import Photo
from ...ops.filters import blur, dilate, erode, resize
from ...ops.log_domain import BLACK, to_log

_SOFT_EDGE, _SHARP_EDGE = 0.35, 0.6
"""The share of a step in the gain that falls within three working pixels, for an edge to count as each."""
_FOLLOWED_SHARE = 0.5
"""Following the photo's brightness all the way would flatten the texture along an edge."""
_LEAST_GAIN = 0.05
"""Where the log gain is below this, detail fades out with it."""
_UNCHANGED = 1e-4
_FAINT_SLOPE, _CLEAR_SLOPE = 0.015, 0.035
"""Of the log gain per working pixel: a seam is sought from the first, and in full from the second."""
_SEAM_REACH, _SEAM_SAMPLES = 5, 9
"""In working pixels: along the edge and to each side of it."""
_SEAM_ABOVE_ROUGHNESS = 3.0
_STRONGEST_SEAM = 0.3


class EdgeModel(NamedTuple):
    """An edge that is sharper than the working grid would leave a dark and a bright line.

    So, at steep edges only, the gain follows the full-size photo's brightness, within the range that it has on the
    edge's two sides.
    """

    log_gain: Tensor
    slope: Tensor
    """Of the log gain on log brightness."""
    brightness: Tensor
    lowest: Tensor
    highest: Tensor
    """How far below and above its own value the gain goes nearby."""

    @classmethod
    def of(cls, small: Tensor, log_gain: Tensor) -> EdgeModel:
        gain, brightness = log_gain.mean(1, keepdim=True), to_log(small.mean(1, keepdim=True))
        moments = blur(torch.cat([gain, brightness, gain * brightness, brightness.square()], dim=1), 1.0)
        mean_gain, mean_brightness, product, square = moments.split(1, dim=1)
        slope = (product - mean_gain * mean_brightness) / (square - mean_brightness.square() + 1e-3)
        near_step, whole_step = (dilate(gain, radius) - erode(gain, radius) for radius in (1, 4))
        steep = _ramp(near_step / (whole_step + 0.1), _SOFT_EDGE, _SHARP_EDGE)
        slope = _FOLLOWED_SHARE * steep * slope.clamp(-1, 0)
        return cls(log_gain, slope, brightness, erode(gain, 2) - gain, dilate(gain, 2) - gain)

    def gain_for(self, values: Tensor) -> Tensor:
        """The log gain for these pixels, to whose size the model has been enlarged."""
        detail = to_log(values.mean(1, keepdim=True)).sub_(self.brightness).mul_(self.slope)
        in_shadow = self.log_gain.abs().amax(1, keepdim=True).div_(_LEAST_GAIN).clamp_(max=1)
        return self.log_gain + detail.clamp_(self.lowest, self.highest).mul_(in_shadow)


class _Enlarged:
    """A map at the photo's size, which is made a window at a time so that it stays in the CPU's cache."""

    def __init__(self, layer: Tensor, height: int, width: int) -> None:
        rows = layer.shape[2]
        self.wide = resize(layer, (rows, width)).contiguous()
        self.blend = resize(torch.eye(rows)[None, None], (height, rows))[0, 0]
        """How much each of the photo's rows takes from each of the map's."""

    def window(self, rows: slice, columns: slice) -> Tensor:
        blend = self.blend[rows]
        used = _span(blend.any(0))
        return blend[:, used] @ self.wide[:, :, used, columns]


def _span(marks: Tensor) -> slice:
    """From the first true value to the last."""
    places = marks.nonzero().flatten()
    return slice(int(places[0]), int(places[-1]) + 1)


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _seam(lit: Tensor, log_gain: Tensor) -> Tensor:
    """The line that is left along a shadow's edge in `lit`, a relit log image, finer than `log_gain`'s grid.

    A median along the edge keeps a seam and drops texture. The seam is how far that median lies outside the range
    of its values on the two sides, so a real step in the surface is not touched.
    """
    slopes = torch.cat(torch.gradient(blur(log_gain.mean(1, keepdim=True), 2.0), dim=(3, 2)), dim=1)
    slopes = resize(slopes, lit.shape[2:])[0]
    strength = _ramp(slopes[0].hypot(slopes[1]), _FAINT_SLOPE, _CLEAR_SLOPE)
    rows, columns = strength.nonzero(as_tuple=True)
    across = functional.normalize(slopes[:, rows, columns].T, dim=1)
    along = across.flip(1) * torch.tensor([-1, 1])
    # Positions are in grid_sample's units, where the image runs from -1 to 1.
    cell, pixel = (2 / torch.tensor(images.shape[:1:-1]) for images in (log_gain, lit))
    centres = (torch.stack([columns, rows], dim=1) + 0.5) * pixel - 1
    offsets = along[:, None] * torch.linspace(-_SEAM_REACH, _SEAM_REACH, _SEAM_SAMPLES)[:, None] * cell

    def line(aside: float) -> Tensor:
        points = (centres + aside * across * cell)[:, None] + offsets
        return functional.grid_sample(lit, points[None], "bilinear", "border", False)[0]

    on_edge = line(0)
    middle, *sides = (samples.median(2).values for samples in (on_edge, line(-_SEAM_REACH), line(_SEAM_REACH)))
    excess = middle - middle.clamp(torch.minimum(*sides), torch.maximum(*sides))
    # On a rough surface the median is uncertain, and a seam that is no larger than that is left alone.
    roughness = (on_edge - middle[..., None]).abs().median(2).values.mean(0)
    power = excess.square().mean(0)
    belief = power / (power + (_SEAM_ABOVE_ROUGHNESS * roughness).square() + 1e-8)
    seam = torch.zeros_like(lit)
    seam[0, :, rows, columns] = excess * strength[rows, columns] * belief
    return seam.clamp_(-_STRONGEST_SEAM, _STRONGEST_SEAM)


def relight(photo: Photo, sharp: Tensor, small: Tensor, log_gain: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Applies a gain.

    Args:
        photo: At its full size.
        sharp: A copy of up to a few times the working size, in which seams are sought.
        small: The working copy.
        log_gain: At the working size.

    Returns:
        The photo's new pixels, and the shadow that this undoes: (H, W, C) factors, 1 where it was lit.
    """
    height, width, channels = photo.colour.shape
    pixels, shadow = photo.pixels.copy(), np.ones(photo.colour.shape, np.float32)
    if not log_gain.any():
        return pixels, shadow
    if channels == 1:
        log_gain = log_gain.mean(1, keepdim=True)
    if min(height / small.shape[2], width / small.shape[3]) < 1 and min(height, width) > 1:
        small, log_gain = resize(small, (height, width)), resize(log_gain, (height, width))
    model = EdgeModel.of(small, log_gain)
    gain = EdgeModel(*(resize(layer, sharp.shape[2:]) for layer in model)).gain_for(sharp)
    seam = _seam(to_log(sharp) + gain, log_gain) * (gain != 0)

    is_changed = (log_gain.abs().amax(1, keepdim=True) > _UNCHANGED).float()
    changes, seams, *layers = (_Enlarged(layer, height, width) for layer in (is_changed, seam, *model))
    for rows in photo.strips():
        changed_columns = changes.window(rows, slice(None))[0, 0].amax(0) > 0
        if not changed_columns.any():
            continue
        columns = _span(changed_columns)
        values = photo.tensor(rows, columns).contiguous()
        gain = EdgeModel(*(layer.window(rows, columns) for layer in layers)).gain_for(values)
        factor = gain.sub_(seams.window(rows, columns)).exp_()
        lit = values.addcmul(values + BLACK, factor - 1)
        lit.clamp_(values.clamp(max=0), values.clamp(min=1)).mul_(photo.white)
        lit = lit if photo.white == 1 else lit.round_()
        factor.reciprocal_()
        for channel in range(channels):  # Copying a plane at a time is several times faster than interleaving all.
            pixels[rows, columns, channel] = lit[0, channel].numpy()
            shadow[rows, columns, channel] = factor[0, channel].numpy()
    return pixels, shadow
