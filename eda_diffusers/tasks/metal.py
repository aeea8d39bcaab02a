"""CT metal artifact reduction: the paper's Case 2, slice by slice, conditioned on an inpainted sinogram."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from diffusers import UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..filters import blur
from ..io.volume import REMOVED, Volume
from ..scheduler import EDAScheduler
from .base import Condition, Piece, Task, make_unet, run_unet
from .sinogram import AIR, METAL_THRESHOLD, find_metal, find_padding, implant_of, inpaint
from .tiles import tiled

_FOLD = 2
_BAND_WIDTHS = (0.8, 2.5, 8.0)
"""The blurs, in pixels, that split the state's difference from NMAR into bands."""
_STREAK_SHARE = 0.15
"""Where fine streaks have less than this share of the power of the scan's own detail, that detail is kept."""
_LARGEST_SIDE = 2048


def to_state(hu: Tensor) -> Tensor:
    return hu.clamp(-2000, 4000) / 1000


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
        lowest = np.fmin.reduce(data, axis=None)
        if not lowest < 0:
            raise ValueError(f"this is not CT in Hounsfield units: its lowest value is {lowest:g}, and air is -1000")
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
            return hu, metal, padding | implant_of(hu, metal)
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


class MetalTask(Task):
    """The UNet chooses, by pixel and band, between the state and the NMAR image, and corrects what both get wrong."""

    medium = "volume"
    modality = "CT"
    output_types = ("np", "pt", "nibabel")

    @register_to_config
    def __init__(self, threshold: float = METAL_THRESHOLD, tile: int = 128) -> None:
        super().__init__()

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        return make_unet(9, len(_BAND_WIDTHS) + 4, widths, _FOLD, sample_size=self.config.tile // _FOLD)

    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Stack:
        return Stack.of(image, mask, spacing, self.config.threshold)

    def count(self, subject: Stack) -> int:
        return len(subject.places)

    def encode(self, subject: Stack) -> Iterator[Piece]:
        for place in subject.places:
            hu, metal, _ = subject.take(place, self.device)
            yield self.encode_slice(hu, metal)

    def encode_slice(self, hu: Tensor, metal: Tensor) -> Piece:
        inpainted = inpaint(hu, metal)
        nearness = (
            blur(metal.float(), 2.0) + 3 * blur(metal.float(), 8.0) + 10 * blur(metal.float(), 40.0) + 1e-3
        ).log()
        guides = torch.stack([to_state(inpainted.nmar), to_state(inpainted.li), nearness / 3 + 1, metal.float()])
        return Piece(to_state(hu)[None, None], {"guides": guides[None]})

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        nmar, li, nearness, metal = condition["guides"].split(1, dim=1)
        sigma = scheduler.sigma(t, x)
        difference = x - nmar
        smoothed = [difference, *(blur(difference, width) for width in _BAND_WIDTHS), torch.zeros_like(x)]
        bands = -torch.cat(smoothed, dim=1).diff(dim=1)
        grain = blur((x - blur(x, _BAND_WIDTHS[0])).abs(), 3.0)
        # asinh keeps both soft-tissue contrast and the strongest streaks in range.
        levels = torch.cat([5 * nmar, 5 * x, 20 * difference, 40 * bands[:, 1:3], 20 * (li - nmar), 100 * grain], dim=1)
        inputs = torch.cat([levels.asinh() / 2, nearness, metal], dim=1)
        outputs = tiled(lambda tiles: run_unet(unet, tiles, t, _FOLD), inputs, self.config.tile)
        keep, correction, calm = outputs.split([bands.shape[1], 1, 2], dim=1)
        # With zero output the estimate is about NMAR at the top level, and keeps more of the state as σ falls.
        estimate = nmar + (bands * (2 * keep + 2 - 5 * sigma).sigmoid()).sum(1, keepdim=True)
        estimate = estimate + 0.05 * correction.clamp(-5, 5).sinh()
        # Streaks finer than the pixels fold into moiré, which lies outside the metal's trace and so is in NMAR too.
        soft = blur(estimate, _BAND_WIDTHS[0])
        flat = 2 * soft - blur(soft, _BAND_WIDTHS[0])
        finest = torch.cat([estimate - flat, flat - soft], dim=1)
        return (x - estimate + (finest * (3 * calm - 2).sigmoid()).sum(1, keepdim=True)) / sigma

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Gives the scan its own fine detail back wherever that, and not the metal, is the source of the grain.

        The UNet learns from noise-free targets, so left alone it would smooth a whole sharp scan.
        """
        nmar = start.condition["guides"][:, :1]
        layers = torch.cat([start.state - nmar, nmar, final], dim=1)
        streaks, own, result = (layers - blur(layers, 1.5)).split(1, dim=1)
        # Streaks are judged over a wide area, since where they fold into moiré they count as the scan's own.
        ratio = (blur(streaks.abs().clamp(max=0.2), 24.0) / (blur(own.abs(), 3.0) + 1e-3)).square()
        return final + (own + streaks - result) / (1 + (ratio / _STREAK_SHARE).square())

    def decode(self, subject: Stack, states: list[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        slices = (1000 * state[0, 0] for state in states)
        return subject.rebuild(slices, output_type, maker)
