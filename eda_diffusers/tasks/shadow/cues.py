"""What the shadow networks are told about a log photo, in blocks of 4×4 pixels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.filters import blur, dilate, erode

FOLD = 4

_BRIGHTNESS_GAIN, _TINT_GAIN = 2.0, 4.0
_THIN_SHADOW_WEIGHT = 0.1
"""A shadow too thin to have an inside still gives a sample of its colour."""
_SIDE_BLOCKS, _NEARBY_BLOCKS = 1.5, 4.0
"""The widths over which each side of the edge, and then their ratio, are averaged."""
_TINT_TOLERANCE, _TINT_PER_DEPTH = 0.06, 0.17
"""How coloured a shadow's log ratio can be: this much, and more the deeper it is."""
_DARKER_SHARPNESS = 20.0
_OUTLIER_RATIO = 0.12
_REWEIGHTINGS = 3


class EdgeRatios(NamedTuple):
    """The log ratio of shadow to light across the mask's edge, for each block."""

    nearby: Tensor
    overall: Tensor


def appearance(light: Tensor) -> Tensor:
    """Each pixel's brightness against the photo's mean, and the red and blue tint of each 2×2 pixels: 24 channels."""
    brightness = light.mean(1, keepdim=True)
    relative = _BRIGHTNESS_GAIN * (brightness - brightness.mean((2, 3), keepdim=True))
    tint = functional.avg_pool2d(_TINT_GAIN * (light - brightness)[:, ::2], 2)
    return torch.cat([functional.pixel_unshuffle(relative, FOLD), functional.pixel_unshuffle(tint, FOLD // 2)], dim=1)


def edge_ratios(light: Tensor, mask: Tensor, left: Tensor) -> EdgeRatios:
    """`left` is the share of the shadow that `light` still holds."""
    light, mask = (functional.avg_pool2d(layer, FOLD) for layer in (light, mask))
    inside, outside = erode(mask, 1) + _THIN_SHADOW_WEIGHT * mask.square(), 1 - dilate(mask, 1)
    sums = blur(torch.cat([light * inside, light * outside, inside, outside], dim=1), _SIDE_BLOCKS)
    shaded, lit, shaded_weight, lit_weight = sums.split([3, 3, 1, 1], dim=1)
    ratio = shaded / (shaded_weight + 1e-4) - lit / (lit_weight + 1e-4)

    # Where the surface changes at the edge too, the ratio is brighter or more coloured than a shadow, or an outlier.
    depth = ratio.mean(1, keepdim=True)
    tint = (ratio - depth).square().mean(1, keepdim=True) / (_TINT_TOLERANCE + _TINT_PER_DEPTH * depth.abs()).square()
    like_a_shadow = (-_DARKER_SHARPNESS * depth).sigmoid() / (1 + tint.square())
    weight = on_edge = shaded_weight * lit_weight * like_a_shadow ** left.square()
    for _ in range(_REWEIGHTINGS):
        overall = (ratio * weight).sum((2, 3), keepdim=True) / (weight.sum((2, 3), keepdim=True) + 1e-3)
        weight = on_edge / (1 + (ratio - overall).square().mean(1, keepdim=True) / _OUTLIER_RATIO**2)
    nearby = overall + blur((ratio - overall) * weight, _NEARBY_BLOCKS) / (blur(weight, _NEARBY_BLOCKS) + 1e-3)
    return EdgeRatios(nearby, overall.expand_as(nearby))
