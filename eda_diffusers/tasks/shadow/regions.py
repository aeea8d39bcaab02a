"""Regions of a map of probabilities, (1, 1, H, W)."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...ops.filters import blur, dilate, erode

LIKELY = 0.3
"""Above this probability, a pixel is part of a region."""
_RIM_PIXELS, _CLEAR_STEP = 3, 0.3
"""A step of this much in log brightness, between so few pixels on either side, is wholly an edge."""
_EXACT_FIT = 0.6
"""Against their refined forms, exact masks follow edges about as well, and boxes and wide masks under half as well."""
_STROKE_AREA = 0.5
"""A hint with less than this share of its shadow's area is a stroke, whose outline may follow texture by chance."""
_GAP_RADIUS = 8
"""In working pixels. A spot of sun under a tree is smaller, and a pale surface that the selector misses is larger."""


def regions_with(chance: Tensor, marks: Tensor, least: float = 0) -> Tensor:
    """The probabilities in and just around the regions that hold more than `least` marked pixels; zero elsewhere."""
    regions, count = ndimage.label(chance[0, 0].numpy(force=True) > LIKELY)
    marked = np.bincount(regions[marks[0, 0].numpy(force=True)], minlength=count + 1) > least
    marked[0] = False
    return chance * dilate(torch.from_numpy(marked[regions]).to(chance.device), 2)


def is_exact(hint: Tensor, refined: Tensor, light: Tensor) -> bool:
    """Whether a user's outline is better kept than refined, on a photo whose logarithm is `light`."""
    is_stroke = hint.sum() < _STROKE_AREA * refined.sum()
    return not is_stroke and _edge_fit(hint, light) >= _EXACT_FIT * _edge_fit(refined, light)


def without_gaps(hint: Tensor, refined: Tensor) -> Tensor:
    """A user's mask, less the lit spots in its shadow. People outline a tree's shadow, and leave those in."""
    closed = erode(dilate(refined, _GAP_RADIUS), _GAP_RADIUS)
    disputed = (hint - refined).clamp(min=0)
    return hint - disputed.minimum(closed - refined)


def _edge_fit(mask: Tensor, light: Tensor) -> float:
    """From 0 to 1: how well a mask's outline follows the photo's edges.

    An edge counts whichever side is darker, since a shadow can end where its surface does.
    """
    region, brightness = (mask > 0.5).float(), light.mean(1, keepdim=True)
    rims = torch.cat([region - erode(region, _RIM_PIXELS), dilate(region, _RIM_PIXELS) - region])
    inside, outside = (blur(rims * brightness, _RIM_PIXELS) / (blur(rims, _RIM_PIXELS) + 1e-6)).split(1)
    steps = (outside - inside)[region > erode(region, 1)]
    return float((steps.abs() / _CLEAR_STEP).clamp(max=1).sum() / max(len(steps), 1))
