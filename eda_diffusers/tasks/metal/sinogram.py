"""Classical metal artifact reduction from the image alone: project it again, and fill in the metal's trace."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.filters import blur, dilate
from ...ops.radon import parallel_beam
from .units import AIR

_SIZE_STEP = 32
"""Slices are padded to a multiple of this, so that similar sizes share a projector and its FFTs are quick."""
_FINEST_SIDE = 1024
"""A detector has about this many channels, so the streaks of a larger slice hold no finer detail."""
_SOFT_TISSUE = (-350.0, 220.0)
_GAS_BELOW = -900.0
_DENSEST_BONE = 1500.0
_PRIOR_OFFSET = 10.0
"""Pixels of water added to every ray before NMAR divides, so that rays through air do not divide by zero."""


class SliceBeam:
    """Projects and reconstructs slices of one shape, square or not, by way of a copy of the shape `scanned`."""

    def __init__(self, shape: Sequence[int], scanned: Sequence[int], size: int, device: torch.device) -> None:
        self.shape, self.scanned, self.device = tuple(shape), tuple(scanned), device
        self.beam = parallel_beam(size, device)

    @classmethod
    def around(cls, hu: Tensor) -> SliceBeam:
        scale = min(_FINEST_SIDE / max(hu.shape), 1)
        scanned = [max(round(scale * n), 1) for n in hu.shape]
        return cls(hu.shape, scanned, -(-max(scanned) // _SIZE_STEP) * _SIZE_STEP, hu.device)

    def halved(self) -> SliceBeam:
        """The same for every second pixel, view and bin."""
        shape, scanned = ([(n + 1) // 2 for n in sides] for sides in (self.shape, self.scanned))
        return SliceBeam(shape, scanned, self.beam.size // 2, self.device)

    def project(self, slices: Tensor) -> Tensor:
        height, width = self.scanned
        margins = (0, self.beam.size - width, 0, self.beam.size - height)
        return self.beam.project(functional.pad(_resized(slices, self.scanned), margins))

    def reconstruct(self, sinograms: Tensor) -> Tensor:
        height, width = self.scanned
        return _resized(self.beam.reconstruct(sinograms)[:, :height, :width], self.shape)


def _resized(slices: Tensor, shape: tuple[int, ...]) -> Tensor:
    if slices.shape[1:] == shape:
        return slices
    return functional.interpolate(slices[None], shape, mode="bicubic", antialias=True)[0]


class Trace:
    """The rays through the metal of a slice without padding values. Results are in HU, with tissue for metal."""

    def __init__(self, hu: Tensor, metal: Tensor) -> None:
        self.beam = SliceBeam.around(hu)
        self.covered = dilate(metal, 1)
        # What the metal's pixels hold lies in the trace and is replaced, but a sharp peak would ring outside it.
        self.emptied = torch.where(self.covered, 0, hu)
        self.sinogram, shadow = self.beam.project(torch.stack([_density(self.emptied), blur(self.covered, 0.7)]))
        rays, last = shadow > 0.5, shadow.shape[-1] - 1
        bins = torch.arange(last + 1, device=hu.device)
        # For each ray, the nearest ones on either side that miss the metal, and how far it lies between them.
        self._left = torch.where(rays, 0, bins).cummax(-1).values
        self._right = last - torch.where(rays.flip(-1), 0, bins).cummax(-1).values.flip(-1)
        self._between = (bins - self._left) / (self._right - self._left).clamp(min=1)

    def _bridge(self, sinograms: Tensor) -> Tensor:
        """Draws a straight line across the trace in each view."""
        left, right = (sinograms.gather(-1, side.expand_as(sinograms)) for side in (self._left, self._right))
        return left.lerp(right, self._between)

    def _corrected(self, filled: Tensor) -> Tensor:
        return self.emptied - AIR * self.beam.reconstruct(filled - self.sinogram)

    def li(self) -> Tensor:
        """Linear interpolation (Kalender et al., 1987)."""
        return self._corrected(self._bridge(self.sinogram[None]))[0]

    def nmar(self, *guesses: Tensor) -> Tensor:
        """For each guess, interpolation after dividing by the projections of its tissue prior (Meyer et al., 2010)."""
        priors = _density(self._tissue_prior(torch.stack(guesses)))
        paths = self.beam.project(priors).clamp_(min=0).add_(_PRIOR_OFFSET)
        return self._corrected(self._bridge((self.sinogram + _PRIOR_OFFSET) / paths) * paths - _PRIOR_OFFSET)

    def iterated_nmar(self) -> Tensor:
        """NMAR twice, starting from LI."""
        return self.nmar(*self.nmar(self.li()))[0]

    def _tissue_prior(self, hu: Tensor) -> Tensor:
        """Air and bone as they are, with soft tissue flattened, since there streaks can be told from anatomy."""
        smooth = blur(hu, 1.0)
        soft = (smooth > _SOFT_TISSUE[0]) & (smooth < _SOFT_TISSUE[1])
        trusted = soft & ~dilate(self.covered, 3)
        level = blur(smooth * trusted, 10.0) / (blur(trusted, 10.0) + 0.02)
        return torch.where(soft, level, torch.where(smooth < _GAS_BELOW, AIR, smooth))

    def without_metal(self, hu: Tensor) -> Tensor:
        """The slice with the metal and its rim filled in from around them."""
        hu, outside = hu.clamp(AIR, _DENSEST_BONE), ~dilate(self.covered, 1)
        return torch.where(outside, hu, blur(hu * outside, 3.0) / (blur(outside, 3.0) + 1e-3))


def _density(hu: Tensor) -> Tensor:
    """Relative to water."""
    return 1 - hu / AIR
