"""An MRI acquisition: coverage, slice thickness, a receive field and noise."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..ops.draws import Draws

_FEWEST_THICK_SLICES = 12
_NOISE_BLOB_VOXELS = 50


@dataclass
class Tissue:
    """What a perfect scanner would see. Typical tissue is about 1."""

    voxels: Tensor
    spacing: list[float]
    importance: Tensor
    """How much an error in the field matters at each voxel: 1 in the brain or an organ, 0 in air."""
    kept: Tensor
    """Where the scan is not set to zero, as it is outside a stripped brain."""
    has_noise: bool = False
    """Whether it is a real scan, and so needs little more."""


@dataclass
class SimulatedScan:
    voxels: Tensor
    spacing: list[float]
    importance: Tensor
    log_field: Tensor


@dataclass(frozen=True)
class Acquisition:
    """A protocol.

    Args:
        axis: The one across the slices.
        first: The first slice that is covered.
        count: How many are covered.
        thickness: How many are averaged into one.
        noise: Its deviation, where typical tissue is 1.
        noise_drift: How much that varies over the image, as it does under parallel imaging.
    """

    axis: int
    first: int
    count: int
    thickness: int
    noise: float
    noise_drift: float

    @classmethod
    def random(cls, tissue: Tissue, draws: Draws) -> Self:
        axis = draws.integer(0, 2)
        total = count = tissue.voxels.shape[axis]
        if draws.chance(0.35):
            count = 1 if draws.chance(0.2) else max(round(total * draws.uniform(0.15, 0.8)), 1)
        first = min(max(round(total * draws.uniform(0.4, 0.65) - count / 2), 0), total - count)
        thickness = draws.integer(2, 4) if count > _FEWEST_THICK_SLICES and draws.chance(0.3) else 1
        noise = draws.log_uniform(0.001, 0.015) if tissue.has_noise else draws.log_uniform(0.004, 0.06)
        return cls(axis, first, count, thickness, noise, draws.uniform(0, 0.25))

    def slab(self, tissue: Tissue) -> Tissue:
        """The part that is covered, in slices of this thickness."""

        def sliced(values: Tensor) -> Tensor:
            covered = values.narrow(self.axis, self.first, self.count)
            return (
                covered if self.thickness == 1 else covered.unfold(self.axis, self.thickness, self.thickness).mean(-1)
            )

        spacing = [mm * (self.thickness if axis == self.axis else 1) for axis, mm in enumerate(tissue.spacing)]
        voxels, importance, kept = map(sliced, (tissue.voxels, tissue.importance, tissue.kept))
        return replace(tissue, voxels=voxels, spacing=spacing, importance=importance, kept=kept)

    def scan(self, slab: Tissue, log_field: Tensor, draws: Draws) -> SimulatedScan:
        """Rician noise enters after the field does."""
        drift = self.noise_drift * draws.smooth(slab.voxels.shape, _NOISE_BLOB_VOXELS)[0]
        real = self.noise * drift.exp() * draws.normal(*slab.voxels.shape)
        inside = slab.kept > 0.3
        noisy = torch.hypot(slab.voxels * log_field.exp() + real, real.flip(0, 1, 2))
        return SimulatedScan(noisy * inside, slab.spacing, slab.importance * inside, log_field)
