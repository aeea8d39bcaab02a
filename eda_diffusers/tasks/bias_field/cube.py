"""The working grid for bias fields: a small cube laid over the body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...ops.filters import contract

_PROBES = 64
"""Along each axis, to find the body."""
_STRAY_SHARE = 0.02
"""A plane with less than this share of the body that the fullest plane has holds only strays."""
_SAMPLES, _FEWEST_SAMPLES = 8, 4
"""In a cell, and of those for it to count."""
_MOSTLY_FILLED = 0.55
"""A body that spans less of the image than this needs the cube's cells for itself."""


def _memory_order(voxels: Tensor) -> list[int]:
    """The axes from the slowest in memory to the fastest."""
    return sorted(range(3), key=voxels.stride().__getitem__, reverse=True)


def _pick(voxels: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Voxels on a grid of indices."""
    memory_order = _memory_order(voxels)
    picked = voxels.permute(memory_order)
    for place, axis in enumerate(memory_order):
        picked = picked.index_select(place, indices[axis].to(voxels.device))
    return picked.movedim((0, 1, 2), tuple(memory_order))


def _usable(voxels: Tensor, weights: Tensor | None, indices: Sequence[Tensor]) -> Tensor:
    """The same, with zero for those that have no weight, are negative or are not finite."""
    usable = _pick(voxels, indices).nan_to_num_(0, 0, 0).clamp_(min=0)
    return usable if weights is None else usable.mul_(_pick(weights, indices) > 0)


def _block_sums(samples: Tensor, difference_axis: int | None = None) -> Tensor:
    """Over each 2×2×2 samples. The first four along `difference_axis` count negatively."""
    for axis in range(3):
        first, second = samples.unflatten(axis, (-1, 2)).unbind(axis + 1)
        samples = second - first if axis == difference_axis else second + first
    return samples


def _trend(mean: Tensor, is_full: Tensor, taps: Tensor, axis: int) -> Tensor:
    """Half the relative step between each cell's two `taps` along an axis, as the cells on either side predict it."""
    cells = torch.arange(mean.shape[axis], device=mean.device)
    before, after = (cells - 1).clamp(min=0), (cells + 1).clamp(max=len(cells) - 1)
    first, second = taps.to(mean).view(-1, 2).T
    centres = (first + second) / 2
    share = ((second - first) / 2 / (centres[after] - centres[before])).nan_to_num(0, 0, 0)
    step = (mean.index_select(axis, after) / mean.index_select(axis, before)).log()
    is_known = is_full & is_full.index_select(axis, before) & is_full.index_select(axis, after)
    return torch.where(is_known, step * share.view(-1, *[1] * (2 - axis)), 0)


def _box(body: Tensor, shape: Sequence[int]) -> Tensor:
    """(3, 2): where a body that was probed on a coarse grid starts and ends, in the voxels of a volume of `shape`."""
    bounds = []
    for axis, n in enumerate(shape):
        profile = body.sum([other for other in range(3) if other != axis])
        inside = (profile > _STRAY_SHARE * profile.max()).nonzero()
        bounds.append([int(inside[0]) * n / len(profile), (int(inside[-1]) + 1) * n / len(profile)])
    return torch.tensor(bounds, dtype=torch.float64)


def _typical(signal: Tensor) -> float:
    """The mean of the values above the mean, with the brightest 0.5% held down."""
    signal = signal.clamp(max=signal.topk(len(signal) // 200 + 1).values[-1]).double()
    return signal[signal >= 0.999 * signal.mean()].mean().item()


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
        cls,
        voxels: Tensor,
        weights: Tensor | None,
        spacing: Sequence[float],
        flips: Sequence[bool],
        size: int,
        body_level: float,
        steady: bool,
        shortest_side: float,
    ) -> Cube:
        """The cube over the body, which is whatever is brighter than `body_level` of the typical tissue.

        A field moves that outline, and with it the voxels that are sampled. So along an axis that the body mostly
        fills, a `steady` cube covers all the positive voxels, which no field changes.
        """
        probes = [((torch.arange(min(n, _PROBES)) + 0.5) * n / min(n, _PROBES)).long() for n in voxels.shape]
        indices = [n - 1 - p if flip else p for p, n, flip in zip(probes, voxels.shape, flips, strict=True)]
        coarse = _usable(voxels, weights, indices).cpu()
        signal = coarse[coarse > 0]
        if len(signal) < 16:
            raise ValueError("the image has almost no positive voxels" + (" inside the mask" * (weights is not None)))
        if coarse.min() == coarse.max():
            raise ValueError("the image is constant, so it shows no anatomy")
        level = _typical(signal)

        box = _box(coarse > body_level * level, voxels.shape)
        if steady:
            whole = _box(coarse > 0, voxels.shape)
            box = torch.where(box.diff() >= _MOSTLY_FILLED * whole.diff(), whole, box)
        extent, mm = box[:, 1] - box[:, 0], torch.tensor(spacing, dtype=torch.float64)
        # Rounded, so that spacings which differ in their last digits give the same grid.
        side = extent.maximum((shortest_side * (extent * mm).max() / mm).round())
        start, cell = box.mean(1) - side / 2, side / size
        occupied = (box - start[:, None]) / cell[:, None]
        return cls(size, tuple(voxels.shape), tuple(flips), start, cell, occupied, level)

    def _taps(self) -> tuple[list[slice], list[Tensor]]:
        """Along each axis: the cells that the body reaches, and two voxels for each of them."""
        cells, indices = [], []
        for axis, n in enumerate(self.shape):
            low, high = self.occupied[axis].tolist()
            cells.append(slice(int(low + 1e-6), min(int(high + 1 - 1e-6), self.size)))
            taps = (torch.arange(2 * cells[-1].start, 2 * cells[-1].stop) + 0.5) / 2
            index = (self.start[axis] + taps.double() * self.cell[axis]).floor().long().clamp(0, n - 1)
            indices.append(n - 1 - index if self.flips[axis] else index)
        return cells, indices

    def sampling(self) -> Tensor:
        """(3, size, size): for each axis, from a smooth function at the cells' centres to its means over their voxels.

        Several cells repeat one thick slice, and the field is then the same in all of them. A fit that took it to be
        smooth there would read those repeats as evidence that it has no slope.
        """
        matrices, centres = torch.eye(self.size).repeat(3, 1, 1), torch.arange(self.size)
        for axis, (cells, index) in enumerate(zip(*self._taps(), strict=True)):
            index = self.shape[axis] - 1 - index if self.flips[axis] else index
            position = ((index + 0.5 - self.start[axis]) / self.cell[axis] - 0.5).clamp(0, self.size - 1)
            weights = (1 - (position[:, None] - centres).abs()).clamp(min=0)
            matrices[axis, cells] = weights.unflatten(0, (-1, 2)).mean(1).float()
        return matrices

    def _placed(self, values: Tensor, cells: list[slice]) -> Tensor:
        cube = values.new_zeros([self.size] * 3)
        cube[*cells] = values
        return cube

    def sample(self, voxels: Tensor, weights: Tensor | None, detrend: bool) -> tuple[Tensor, Tensor]:
        """Each cell's mean, in units of `level`, and relative spread, over 2×2×2 voxels. Empty cells hold zero.

        With `detrend`, the spread is taken around the slope that the neighbouring cells give, so no field changes it.
        Otherwise cells whose anatomy slopes against the field look the purest, and pull every step back towards it.
        """
        cells, indices = self._taps()
        picked = _usable(voxels, weights, indices).div_(self.level).clamp_(max=1e3)
        count, total, squares = (_block_sums(part) for part in (picked.sign(), picked, picked.square()))
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean.square()) / mean.clamp(min=1e-3).square()
        for axis, taps in enumerate(indices if detrend else ()):
            slope = _block_sums(picked, axis) / (_SAMPLES * mean.clamp(min=1e-3))
            variance += (slope - _trend(mean, count == _SAMPLES, taps, axis)).square() - slope.square()
        spread = variance.clamp(min=0).sqrt()
        return self._placed(mean * (count >= _FEWEST_SAMPLES), cells), self._placed(spread, cells)

    def average(self, values: Tensor) -> Tensor:
        """Each cell's plain mean of any map of the volume."""
        cells, indices = self._taps()
        return self._placed(_block_sums(_pick(values, indices).float()) / _SAMPLES, cells)

    def expand(self, values: Tensor, like: Tensor, sampling: Tensor) -> Tensor:
        """Interpolates a cube at every voxel, in the memory layout of `like`. Beyond the cube it is constant.

        Each value lies where `sampling` took it. At the cells' centres, a steep field would come out rippled.
        """
        tables, cells = [], torch.arange(self.size, dtype=torch.float64)
        for axis, n in enumerate(self.shape):
            position = (torch.arange(n) + 0.5 - self.start[axis]) / self.cell[axis] - 0.5
            taken_at = (sampling[axis].double() @ cells).cummax(0).values
            position = torch.from_numpy(np.interp(position, taken_at, cells))
            table = (1 - (cells[:, None] - position).abs()).clamp(min=0).to(values)
            tables.append(table.flip(1) if self.flips[axis] else table)
        order = _memory_order(like)
        return contract(values.permute(order)[None], [tables[axis] for axis in order])[0].movedim((0, 1, 2), order)
