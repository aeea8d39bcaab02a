"""A CT volume as axial slices, and the way back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..io.volume import REMOVED, Volume
from .sinogram import AIR, find_metal, find_padding

_LARGEST_SIDE = 2048
_FAT = -30.0


@dataclass
class Stack:
    """A CT volume as axial slices."""

    volume: Volume
    mask: np.ndarray | None
    threshold: float
    places: list[tuple[int, int]] = field(init=False)
    """The (time, slice) of each slice with metal."""

    def __post_init__(self) -> None:
        data = self.volume.data
        if max(self.slices(data).shape[2:]) > _LARGEST_SIDE or min(self.slices(data).shape[2:]) < 16:
            raise ValueError(
                f"slices must be 16 to {_LARGEST_SIDE} pixels a side; the image has shape {self.volume.shape}"
            )
        # Resampling leaves a few negative voxels in any scan, but only CT has whole regions of them.
        if np.mean(self.slices(data)[:, :, ::4, ::4] < _FAT) < 0.01:
            raise ValueError(f"this is not CT in Hounsfield units: it has no air or fat, under {_FAT:g}")
        marked = data >= self.threshold if self.mask is None else np.broadcast_to(self.mask[..., None], data.shape)
        self.places = [(time, index) for time, index in np.argwhere(self.slices(marked).any((2, 3))).tolist()]

    @classmethod
    def of(cls, image: Any, mask: Any, spacing: Sequence[float] | None, threshold: float) -> "Stack":
        volume = Volume.of(image, spacing, "CT")
        return cls(volume, None if mask is None else volume.align_mask(mask), threshold)

    def slices(self, data: np.ndarray) -> np.ndarray:
        """A view of (X, Y, Z, T) as (T, slice, row, column), the same way up however a file stores it."""
        view = self.volume.upright(data)
        # A thin coronal or sagittal stack has no axial planes to speak of.
        across = 2 if min(view.shape[:2]) >= 16 else int(np.argmin(view.shape[:3]))
        return np.moveaxis(view, (3, across), (0, 1))

    def take(self, place: tuple[int, int], device: torch.device | str = "cpu") -> tuple[Tensor, Tensor, Tensor]:
        """A slice with air for padding, its metal, and the pixels that must stay as they are."""
        hu = torch.from_numpy(self.slices(self.volume.data)[place].copy()).to(device)
        padding = find_padding(hu)
        hu = torch.where(padding, AIR, hu)
        if self.mask is None:
            metal = find_metal(hu, self.threshold)
        else:
            metal = torch.from_numpy(self.slices(self.mask[..., None])[0, place[1]].copy()).to(device)
        return hu, metal, padding | metal

    def rebuild(self, slices: Iterable[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        """The volume with its metal slices replaced, and the artifact."""
        data = self.volume.data
        result, artifact = data.copy(order="K"), np.zeros(data.shape, data.dtype, "F" if np.isfortran(data) else "C")
        for place, restored in zip(self.places, slices, strict=True):
            hu, _, fixed = self.take(place)
            change = torch.where(fixed, 0, hu - restored.clamp(min=min(float(hu.min()), -1024))).numpy()
            self.slices(artifact)[place] = change
            self.slices(result)[place] -= change
        return self.volume.like(result, output_type, maker), self.volume.like(artifact, output_type, maker + REMOVED)
