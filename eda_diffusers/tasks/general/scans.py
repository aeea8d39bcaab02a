"""Any local degradation of scans, such as noise or low resolution: slice by slice, in the scan's own units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import ModelMixin
from torch import Tensor
from torch.nn import functional

from ...io.volume import Volume
from ...scheduler import Level
from ...task import Condition, Piece, Request, Restored, Task
from .patches import FOLD, predict_in_tiles

_WHITE_PERCENTILE = 99.5
_LOWEST_STATE, _HIGHEST_STATE = -0.25, 4.0
"""Values outside this, such as padding, are held at it for the network and keep their distance from it."""


def enlarged_volume(volume: Volume, factors: Sequence[int]) -> Volume:
    """By cubic interpolation along the axes right, anterior and superior."""
    if max(factors) == 1:
        return volume
    data = torch.from_numpy(volume.data)
    for axis, factor in zip(volume.orientation[0], factors, strict=True):
        lines = data.movedim(axis, -1)
        longer = functional.interpolate(lines.flatten(0, 2)[None, None], scale_factor=(1, factor), mode="bicubic")
        data = longer.view(*lines.shape[:3], -1).movedim(-1, axis) if factor > 1 else data
    return volume.enlarged(data.contiguous().numpy())


@dataclass
class Slab:
    """A scan as slices across its thickest voxels, with the values that model space calls 0 and 1."""

    volume: Volume
    axis: int
    black: float
    white: float

    def view(self, data: np.ndarray) -> np.ndarray:
        """(X, Y, Z, T) as (T, slice, row, column), the same way up however a file stores it."""
        return np.moveaxis(self.volume.upright(data), (3, self.axis), (0, 1))

    @property
    def places(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.view(self.volume.data).shape[:2]))

    def states(self, voxels: np.ndarray) -> Tensor:
        scaled = (torch.from_numpy(voxels.copy()) - self.black) / (self.white - self.black)
        return scaled.nan_to_num(0).clamp(_LOWEST_STATE, _HIGHEST_STATE)

    def with_neighbours(self, place: Sequence[int]) -> Tensor:
        """(3, H, W): a slice, and the ones before and after it. The first and last slices have one neighbour twice."""
        slices, index = self.view(self.volume.data)[place[0]], place[1]
        last = len(slices) - 1
        return self.states(slices[[index, min(abs(index - 1), last), max(last - abs(last - index - 1), 0)]])


class ScanTask(Task):
    """The network sees each slice between its two neighbours.

    Args:
        tile: The side of the tiles that the network works in.
        scale: How many times larger the result is, along the axes right, anterior and superior.
        window: The values that model space calls 0 and 1, for scans in fixed units such as HU. If None, they are 0
            and each scan's own bright tissue.
        modality: The DICOM modality that it was trained on, if that is known.

    Example:
        >>> unet = ScanTask(window=(-1000, 1000), modality="CT").make_unet(widths=[8, 16])
    """

    medium = "volume"
    in_channels, out_channels = 3 * FOLD**2, FOLD**2

    def __init__(
        self,
        tile: int = 64,
        scale: Sequence[int] = (1, 1, 1),
        window: Sequence[float] | None = None,
        modality: str | None = None,
    ) -> None:
        super().__init__()
        self.modality = modality

    def read(self, image: Any, request: Request) -> Slab:
        if request.mask is not None:
            raise ValueError("this model takes no mask")
        volume = Volume.of(image, request.spacing)
        if not request.force:
            volume.check_fit(self.modality)
        return self.slab(volume)

    def slab(self, volume: Volume) -> Slab:
        """Takes a degraded scan to the result's grid."""
        axes, shape = volume.orientation[0], volume.data.shape
        # The thickest voxels, or else the axis that the file has last. A single slice has its own.
        axis = max(range(3), key=lambda n: (shape[axes[n]] == 1, round(volume.spacing[axes[n]], 2), axes[n]))
        black, white = self.config.window or (0.0, np.nanpercentile(np.abs(volume.data[::2, ::2]), _WHITE_PERCENTILE))
        if not black < white < np.inf:
            raise ValueError("the image has almost no voxels that differ from zero")
        return Slab(enlarged_volume(volume, self.config.scale), axis, float(black), float(white))

    def count(self, subject: Slab) -> int:
        return len(subject.places)

    def encode(self, subject: Slab) -> Iterator[Piece]:
        for place in subject.places:
            layers = subject.with_neighbours(place).to(self.device)[None]
            yield Piece(layers[:, :1], {"neighbours": layers[:, 1:]})

    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        return predict_in_tiles(network, [x, condition["neighbours"]], level, self.config.tile)

    def decode(self, subject: Slab, states: Iterator[Tensor], request: Request) -> Restored:
        volume, removed = subject.volume, np.zeros_like(subject.volume.data)
        for place, state in zip(subject.places, states, strict=True):
            start = subject.states(subject.view(volume.data)[place])
            change = torch.where(start > _LOWEST_STATE, start - state[0, 0], 0)
            subject.view(removed)[place] = (subject.white - subject.black) * change.numpy()
        if volume.facts.padding is not None and volume.facts.padding.shape == removed.shape:
            removed[volume.facts.padding] = 0
        size = float(np.sqrt(np.square(removed).mean()))
        return Restored(
            volume.like(volume.data - removed, request.output_type, request.maker),
            volume.like(removed, request.output_type, f"{request.maker} degradation", is_map=True),
            {"summary": f"changed by {size:.3g}, as a root mean square", "rms_change": size},
        )

    def preview(self, before: Any, removed: Any, after: Any) -> Any:
        start = enlarged_volume(Volume.of(before), self.config.scale)
        return super().preview(start.like(start.data), removed, after)

    def judge(self, example: Any) -> Any:
        from ...metrics.judges import volume_judge

        return volume_judge(example, lambda volume: enlarged_volume(volume, self.config.scale))
