"""Classical metal artifact reduction from the image alone: project it again, and fill in the metal's trace."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ..filters import blur, dilate
from ..simulation.radon import parallel_beam

AIR = -1000.0
METAL_THRESHOLD = 3000.0
"""Just under the 3071 HU at which 12-bit scans saturate. Cortical bone and contrast agent stay below it."""


def find_metal(hu: Tensor, threshold: float) -> Tensor:
    """The regions above 5/6 of the threshold that somewhere reach it."""
    values = hu.cpu().numpy()
    regions, _ = ndimage.label(values >= threshold * 5 / 6, np.ones((3, 3)))
    return torch.from_numpy(np.isin(regions, np.unique(regions[values >= threshold]))).to(hu.device)


def implant_of(hu: Tensor, metal: Tensor) -> Tensor:
    """Bright regions without their bloom: the rim that is under 30% of the nearby peak."""
    return metal & (hu >= 0.3 * dilate(hu[None, None], 2)[0, 0])


def find_padding(hu: Tensor) -> Tensor:
    """Pixels that were not reconstructed: not finite, or filled with the corners' value outside the field of view."""
    corners, padding = hu[[0, 0, -1, -1], [0, -1, 0, -1]], ~hu.isfinite()
    fill = corners.median()
    if (corners == fill).sum() < 3 or fill > AIR:
        return padding
    y, x = (torch.linspace(-1, 1, n, device=hu.device) for n in hu.shape)
    return padding | ((hu == fill) & ((y[:, None].hypot(x) > 0.98) | (fill < -1100)))


def _bridge(sinogram: Tensor, trace: Tensor) -> Tensor:
    """Draws a straight line across the trace in each view."""
    last = sinogram.shape[-1] - 1
    bins = torch.arange(last + 1, device=sinogram.device)
    left = torch.where(trace, 0, bins).cummax(-1).values
    right = last - torch.where(trace.flip(-1), 0, bins).cummax(-1).values.flip(-1)
    return sinogram.gather(-1, left).lerp(sinogram.gather(-1, right), (bins - left) / (right - left).clamp(min=1))


def _tissue_prior(hu: Tensor, near_metal: Tensor) -> Tensor:
    """Air and bone as they are, with soft tissue flattened, since that is where streaks can be told from anatomy."""
    smooth = blur(hu, 1.0)
    soft = ((smooth > -350) & (smooth < 220)).float()
    level = blur(smooth * soft * ~near_metal, 10.0) / (blur(soft * ~near_metal, 10.0) + 0.02)
    return torch.where(soft > 0, level, torch.where(smooth < -900, AIR, smooth))


@dataclass
class Inpainted:
    """Slices in HU, with tissue in the metal's place."""

    li: Tensor
    """By linear interpolation (Kalender et al., 1987)."""
    nmar: Tensor
    """By interpolation after dividing by a tissue prior's projections (Meyer et al., 2010)."""


def inpaint(hu: Tensor, metal: Tensor) -> Inpainted:
    """Takes one slice of any shape, without padding values."""
    height, width = hu.shape
    size = -(-max(height, width) // 32) * 32
    beam, margins = parallel_beam(size, hu.device), (0, size - width, 0, size - height)
    covered = dilate(metal[None, None].float(), 1)[0, 0]
    near_metal = dilate(covered[None, None], 3)[0, 0] > 0

    def project(*slices: Tensor) -> Tensor:
        return beam.project(functional.pad(torch.stack(slices), margins))

    # What the metal's pixels hold lies in the trace and is replaced, but a sharp peak would ring outside it.
    emptied = torch.where(covered > 0, 0, hu)
    sinogram, shadow = project(1 - emptied / AIR, blur(covered, 0.7))
    trace = shadow > 0.5

    def corrected(filled: Tensor) -> Tensor:
        return emptied - AIR * beam.reconstruct((filled - sinogram)[None])[0, :height, :width]

    result = li = corrected(_bridge(sinogram, trace))
    for _ in range(2):
        prior = project(1 - _tissue_prior(result, near_metal) / AIR)[0].clamp(min=0) + 10
        result = corrected(_bridge((sinogram + 10) / prior, trace) * prior - 10)
    return Inpainted(li, result)
