"""Regions of a map of probabilities, (1, 1, H, W)."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...ops.filters import dilate, erode

LIKELY = 0.3
"""Above this probability, a pixel is part of a region."""
_RIM_PIXELS, _EDGE_STEP = 3, 0.12
"""Across so few pixels on either side of a loose outline, log brightness changes by much less than this on average."""


def regions_with(chance: Tensor, marks: Tensor, least: float = 0) -> Tensor:
    """The probabilities in and just around the regions that hold more than `least` marked pixels; zero elsewhere."""
    regions, count = ndimage.label(chance[0, 0].numpy(force=True) > LIKELY)
    marked = np.bincount(regions[marks[0, 0].numpy(force=True)], minlength=count + 1) > least
    marked[0] = False
    return chance * dilate(torch.from_numpy(marked[regions]).to(chance.device), 2)


def follows_an_edge(mask: Tensor, light: Tensor) -> bool:
    """Whether the photo, whose logarithm is `light`, is darker just inside the mask's outline than just outside."""
    region, brightness = (mask > 0.5).float(), light.mean(1, keepdim=True)
    inside = brightness[region > erode(region, _RIM_PIXELS)]
    outside = brightness[dilate(region, _RIM_PIXELS) > region]
    return bool(outside.mean() - inside.mean() > _EDGE_STEP)
