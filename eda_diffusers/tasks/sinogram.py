"""Classical metal artifact reduction from the image alone: project it again, and fill in the metal's trace."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ..ops.filters import blur, dilate
from ..ops.radon import parallel_beam

AIR = -1000.0
METAL_THRESHOLD = 3000.0
"""Just under the 3071 HU at which 12-bit scans saturate. Cortical bone and contrast agent stay below it."""


def find_metal(hu: Tensor, threshold: float) -> Tensor:
    """The regions above 5/6 of the threshold that somewhere reach it, without their bloom.

    Bloom is the rim under 30% of the nearby peak. What reaches 5000 HU is metal, even beside a denser one.
    """
    values = hu.cpu().numpy()
    regions, _ = ndimage.label(values >= threshold * 5 / 6, np.ones((3, 3)))
    bright = np.isin(regions, np.unique(regions[values >= threshold]))
    core = bright & (hu >= (0.3 * dilate(hu[None, None], 10)[0, 0]).clamp(max=5000)).cpu().numpy()
    return torch.from_numpy(bright & ndimage.binary_fill_holes(core)).to(hu.device)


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


class SliceBeam:
    """Projects and reconstructs slices that have the shape of `like`, square or not."""

    def __init__(self, like: Tensor) -> None:
        self.height, self.width = like.shape
        self.beam = parallel_beam(-(-max(like.shape) // 32) * 32, like.device)

    def project(self, *slices: Tensor) -> Tensor:
        margins = (0, self.beam.size - self.width, 0, self.beam.size - self.height)
        return self.beam.project(functional.pad(torch.stack(slices), margins))

    def reconstruct(self, *sinograms: Tensor) -> Tensor:
        return self.beam.reconstruct(torch.stack(sinograms))[:, : self.height, : self.width]


class Trace:
    """The rays through the metal of a slice without padding values. Results are in HU, with tissue for metal."""

    def __init__(self, hu: Tensor, metal: Tensor) -> None:
        self.beam = SliceBeam(hu)
        self.covered = dilate(metal[None, None].float(), 1)[0, 0]
        self.near_metal = dilate(self.covered[None, None], 3)[0, 0] > 0
        # What the metal's pixels hold lies in the trace and is replaced, but a sharp peak would ring outside it.
        self.emptied = torch.where(self.covered > 0, 0, hu)
        self.sinogram, shadow = self.beam.project(1 - self.emptied / AIR, blur(self.covered, 0.7))
        self.rays = shadow > 0.5

    def _corrected(self, filled: Tensor) -> Tensor:
        return self.emptied - AIR * self.beam.reconstruct(filled - self.sinogram)[0]

    def li(self) -> Tensor:
        """Linear interpolation (Kalender et al., 1987)."""
        return self._corrected(_bridge(self.sinogram, self.rays))

    def nmar(self, guess: Tensor) -> Tensor:
        """Interpolation after dividing by the projections of a tissue prior (Meyer et al., 2010), made of `guess`."""
        prior = self.beam.project(1 - _tissue_prior(guess, self.near_metal) / AIR)[0].clamp(min=0) + 10
        return self._corrected(_bridge((self.sinogram + 10) / prior, self.rays) * prior - 10)

    def iterated_nmar(self, li: Tensor | None = None) -> Tensor:
        """NMAR twice, starting from LI. Pass that if it is at hand."""
        return self.nmar(self.nmar(self.li() if li is None else li))

    def without_metal(self, hu: Tensor) -> Tensor:
        """The slice with the metal and its rim filled in from around them."""
        hu, outside = hu.clamp(AIR, 1500), 1 - dilate(self.covered[None, None], 1)[0, 0]
        return torch.where(outside > 0, hu, blur(hu * outside, 3.0) / (blur(outside, 3.0) + 1e-3))
