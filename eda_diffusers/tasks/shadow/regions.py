"""Regions of a map of probabilities, (1, 1, H, W)."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...ops.filters import blur, dilate, erode

LIKELY = 0.3
"""Above this probability, a pixel is part of a region."""
_RIM_PIXELS, _EDGE_STEP = 3, 0.12
"""Across so few pixels on either side of a loose outline, log brightness changes by much less than this."""


def regions_with(chance: Tensor, marks: Tensor, least: float = 0) -> Tensor:
    """The probabilities in and just around the regions that hold more than `least` marked pixels; zero elsewhere."""
    regions, count = ndimage.label(chance[0, 0].numpy(force=True) > LIKELY)
    marked = np.bincount(regions[marks[0, 0].numpy(force=True)], minlength=count + 1) > least
    marked[0] = False
    return chance * dilate(torch.from_numpy(marked[regions]).to(chance.device), 2)


def share_on_an_edge(mask: Tensor, light: Tensor) -> float:
    """The share of a mask's outline where the photo, whose logarithm is `light`, is darker just inside than outside."""
    region, brightness = (mask > 0.5).float(), light.mean(1, keepdim=True)
    rims = torch.cat([region - erode(region, _RIM_PIXELS), dilate(region, _RIM_PIXELS) - region])
    inside, outside = (blur(rims * brightness, _RIM_PIXELS) / (blur(rims, _RIM_PIXELS) + 1e-6)).split(1)
    outline = region > erode(region, 1)
    return float(((outside - inside > _EDGE_STEP) & outline).sum() / outline.sum().clamp(min=1))
