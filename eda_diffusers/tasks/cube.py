"""The working grid for bias fields: a small cube laid over the body."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..ops.filters import contract

_BODY_LEVEL = 0.25
"""A voxel brighter than this share of the typical tissue is body, not air."""
_SHORTEST_SIDE = 0.6
"""No side of the cube covers less than this share of the longest, so a thin slab is not stretched to fill it."""


def _memory_order(voxels: Tensor) -> list[int]:
    """The axes from the slowest in memory to the fastest."""
    return sorted(range(3), key=voxels.stride().__getitem__, reverse=True)


def _sample(voxels: Tensor, mask: Tensor | None, indices: Sequence[Tensor]) -> Tensor:
    """Voxels on a grid of indices, with zero for those that are masked out, negative or not finite."""
    picked = []
    for part in (voxels,) if mask is None else (voxels, mask):
        memory_order = _memory_order(part)
        part = part.permute(memory_order)
        for place, axis in enumerate(memory_order):
            part = part.index_select(place, indices[axis].to(part.device))
        picked.append(part.movedim((0, 1, 2), tuple(memory_order)))
    usable = picked[0].nan_to_num(0, 0, 0).clamp_(min=0)
    return usable if mask is None else usable * picked[1]


@dataclass
class Cube:
    """Where the cube lies in a volume, in voxels. A cube axis runs against the volume's where `flips` says so."""

    size: int
    shape: tuple[int, ...]
    flips: tuple[bool, ...]
    start: Tensor
    cell: Tensor
    occupied: Tensor
    """(3, 2): the span of cells that the body fills along each axis."""
    level: float
    """The intensity of typical tissue."""

    @classmethod
    def around(
        cls, voxels: Tensor, mask: Tensor | None, spacing: Sequence[float], flips: Sequence[bool], size: int
    ) -> "Cube":
        probes = [((torch.arange(min(n, 64)) + 0.5) * n / min(n, 64)).long() for n in voxels.shape]
        indices = [n - 1 - p if flip else p for p, n, flip in zip(probes, voxels.shape, flips, strict=True)]
        coarse = _sample(voxels, mask, indices).cpu()
        signal = coarse[coarse > 0]
        if len(signal) < 16:
            raise ValueError("the image has almost no positive voxels" + (" inside the mask" * (mask is not None)))
        if coarse.min() == coarse.max():
            raise ValueError("the image is constant, so it shows no anatomy")
        signal = signal.clamp(max=signal.topk(len(signal) // 200 + 1).values[-1]).double()
        level = signal[signal >= 0.999 * signal.mean()].mean().item()

        body, bounds = coarse > _BODY_LEVEL * level, []
        for axis, n in enumerate(voxels.shape):
            profile = body.movedim(axis, 0).sum((1, 2))
            inside = (profile > 0.02 * profile.max()).nonzero()
            bounds.append([int(inside[0]) * n / len(profile), (int(inside[-1]) + 1) * n / len(profile)])
        box, mm = torch.tensor(bounds, dtype=torch.float64), torch.tensor(spacing, dtype=torch.float64)
        extent = box[:, 1] - box[:, 0]
        # Rounded, so that spacings which differ in their last digits give the same grid.
        side = extent.maximum((_SHORTEST_SIDE * (extent * mm).max() / mm).round())
        start, cell = box.mean(1) - side / 2, side / size
        return cls(size, tuple(voxels.shape), tuple(flips), start, cell, (box - start[:, None]) / cell[:, None], level)

    def sample(self, voxels: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each cell's mean, in units of `level`, and relative spread, over 2×2×2 voxels. Empty cells hold zero."""
        indices, cells = [], []
        for axis, n in enumerate(self.shape):
            low, high = self.occupied[axis].tolist()
            cells.append(slice(int(low + 1e-6), min(int(high + 1 - 1e-6), self.size)))
            taps = (torch.arange(2 * cells[-1].start, 2 * cells[-1].stop) + 0.5) / 2
            index = (self.start[axis] + taps.double() * self.cell[axis]).floor().long().clamp(0, n - 1)
            indices.append(n - 1 - index if self.flips[axis] else index)
        picked = _sample(voxels, mask, indices).div_(self.level).clamp_(max=1e3)
        moments = []
        for part in (picked.sign(), picked, picked.square()):
            part = part[::2] + part[1::2]
            part = part[:, ::2] + part[:, 1::2]
            moments.append(part[:, :, ::2] + part[:, :, 1::2])
        count, total, squares = moments
        mean = total / count.clamp(min=1)
        spread = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt() / mean.clamp(min=1e-3)
        cubes = mean.new_zeros(2, *[self.size] * 3)
        cubes[:, *cells] = torch.stack([mean * (count >= 4), spread])
        return cubes[0], cubes[1]

    def expand(self, values: Tensor, like: Tensor) -> Tensor:
        """Interpolates a cube at every voxel, in the memory layout of `like`. Beyond the cube it is constant."""
        tables = []
        for axis, n in enumerate(self.shape):
            position = ((torch.arange(n) + 0.5 - self.start[axis]) / self.cell[axis] - 0.5).clamp(0, self.size - 1)
            table = (1 - (torch.arange(self.size)[:, None] - position).abs()).clamp(min=0).to(values)
            tables.append(table.flip(1) if self.flips[axis] else table)
        order = _memory_order(like)
        return contract(values.permute(order)[None], [tables[axis] for axis in order])[0].movedim((0, 1, 2), order)
