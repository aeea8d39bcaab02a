"""A CT volume as axial slices with their metal, and the way back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...io.facts import Unfit
from ...io.masks import aligned
from ...io.volume import Volume
from ...task import Request
from .segmentation import edge_share, find_metal, find_padding, metal_threshold
from .units import AIR

_SMALLEST_SIDE, _LARGEST_SIDE = 16, 2048
_THINNEST_REFORMAT = 64
"""A coronal or sagittal stack with fewer planes cuts the rays through metal too short to correct them."""
_FAT = -30.0
_LEAST_AIR_AND_FAT = 0.01
"""Resampling leaves a few negative voxels in any scan, but only CT has whole regions of them."""
_STORED_FLOOR = -1024.0

Place = tuple[int, int]
"""The time and the index of a slice."""


class Slice(NamedTuple):
    hu: Tensor
    """With air for padding."""
    metal: Tensor
    padding: Tensor


@dataclass
class Slices:
    """A volume, and the axis across its axial slices."""

    volume: Volume
    axis: int

    @classmethod
    def of(cls, volume: Volume, has_spacing: bool = False) -> Slices:
        slices = cls(volume, _array_axis(volume, has_spacing) if volume.affine is None else 2)
        count, *sides = slices.view(volume.data).shape[1:]
        is_slab = min(sides) < min(count, _THINNEST_REFORMAT, max(sides) / 3)
        if volume.affine is not None and (is_slab or min(sides) < _SMALLEST_SIDE <= count):
            raise ValueError("this is a coronal or sagittal reformat, too thin to reslice: restore the axial series")
        if not _SMALLEST_SIDE <= min(sides) <= max(sides) <= _LARGEST_SIDE:
            raise ValueError(f"slices must be {_SMALLEST_SIDE} to {_LARGEST_SIDE} pixels a side, not {sides}")
        return slices

    def view(self, data: np.ndarray) -> np.ndarray:
        """(X, Y, Z, T) as (T, slice, row, column), the same way up however a file stores it."""
        return np.moveaxis(self.volume.upright(data), (3, self.axis), (0, 1))


def _array_axis(volume: Volume, has_spacing: bool) -> int:
    """An array has no header, so its slices are told by their square pixels, their square shape, or their fewness."""
    shape = volume.data.shape[:3]

    def others(values: Any, axis: int) -> np.ndarray:
        return np.delete(values, axis)

    signs = [
        lambda axis: shape[axis] < _SMALLEST_SIDE,
        lambda axis: has_spacing and np.isclose(*others(volume.spacing, axis)) and len(set(volume.spacing)) > 1,
        lambda axis: np.equal(*others(shape, axis)),
        lambda axis: (
            2 * shape[axis] <= min(others(shape, axis)) and np.ptp(others(shape, axis)) < min(others(shape, axis))
        ),
        lambda axis: has_spacing,
    ]
    for sign in signs:
        for axis in (2, 0):
            if sign(axis):
                return axis
    raise ValueError(f"cannot tell which axis of shape {shape} runs across the slices: give `spacing`, or an affine")


@dataclass
class Stack:
    slices: Slices
    metal: np.ndarray
    """(T, slice, row, column)."""
    threshold: float | None
    """None if the metal is a user's mask."""

    @classmethod
    def of(cls, image: Any, request: Request) -> Stack:
        volume = Volume.of(image, request.spacing)
        if not request.force:
            volume.check_fit("CT")
        slices = Slices.of(volume, request.spacing is not None)
        hu = slices.view(volume.data)
        if not request.force and np.mean(hu[:, :, ::4, ::4] < _FAT) < _LEAST_AIR_AND_FAT:
            raise Unfit(f"not CT in Hounsfield units: it has no air or fat, under {_FAT:g}")
        if request.mask is not None:
            marked = slices.view(aligned(request.mask, volume)[..., None] > 0)
            return cls(slices, np.broadcast_to(marked, hu.shape), None)
        if volume.facts.padding is not None and volume.data.max(initial=AIR, where=volume.facts.padding) > 0:
            hu = slices.view(np.where(volume.facts.padding, AIR, volume.data))
        threshold = request.options.get("threshold") or metal_threshold(hu)
        return cls(slices, np.stack([find_metal(part, threshold) for part in hu]), threshold)

    @property
    def volume(self) -> Volume:
        return self.slices.volume

    @property
    def places(self) -> list[Place]:
        """Those with metal."""
        return [(time, index) for time, index in np.argwhere(self.metal.any((2, 3))).tolist()]

    def take(self, place: Place, device: torch.device | str = "cpu") -> Slice:
        def of(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values[place].copy()).to(device)

        hu, declared = of(self.slices.view(self.volume.data)), self.volume.facts.padding
        padding = find_padding(hu, None if declared is None else of(self.slices.view(declared)))
        return Slice(torch.where(padding, AIR, hu), of(self.metal), padding)

    def artifact(self, restored: Iterable[Tensor]) -> np.ndarray:
        """What to subtract from the volume, given each slice with metal as restored. The implant keeps its values."""
        artifact = np.zeros_like(self.volume.data)
        for place, estimate in zip(self.places, restored, strict=True):
            hu, metal, padding = self.take(place)
            kept = metal.float() if self.threshold is None else edge_share(hu, metal)
            change = (1 - kept) * (hu - estimate.clamp(min=min(float(hu.min()), _STORED_FLOOR)))
            self.slices.view(artifact)[place] = torch.where(padding, 0, change).numpy()
        return artifact

    def mask(self) -> np.ndarray:
        """The metal as ones, in the volume's own axes."""
        mask = np.zeros_like(self.volume.data, np.uint8)
        self.slices.view(mask)[...] = self.metal
        return mask
