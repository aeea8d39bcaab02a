"""Connected regions of a map of probabilities, (1, 1, H, W)."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...ops.filters import dilate

LIKELY = 0.3
"""Above this probability, a pixel is part of a region."""


def regions_with(chance: Tensor, marks: Tensor, least: float = 0) -> Tensor:
    """The probabilities in and just around the regions that hold more than `least` marked pixels; zero elsewhere."""
    regions, count = ndimage.label(chance[0, 0].numpy(force=True) > LIKELY)
    marked = np.bincount(regions[marks[0, 0].numpy(force=True)], minlength=count + 1) > least
    marked[0] = False
    return chance * dilate(torch.from_numpy(marked[regions]).to(chance.device), 2)
