"""Planes across the three axes of a batch of cubes, and the smooth basis on them.

Values on planes are (batch, axis, plane, size, size). A basis function is a product of one function per axis, so
all sums over a plane's pixels are products of small matrices, and no step touches the whole cube.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...bases import SmoothBasis

_AXES = ((0, 1, 2), (1, 0, 2), (2, 0, 1))
"""For the planes across each axis: the cube's axes that run through, down and across them."""


def take(cubes: Tensor, positions: Tensor) -> Tensor:
    """The planes of (batch, 1, size, size, size) cubes at `positions`, which are (batch, 3, planes)."""
    images = torch.arange(len(cubes), device=cubes.device)[:, None]
    return torch.stack([cubes[:, 0].movedim(1 + axis, 1)[images, positions[:, axis]] for axis in range(3)], dim=1)


def differences(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's step to the next one down, and across; zero at the far borders."""
    return functional.pad(planes.diff(dim=-2), (0, 0, 0, 1)), functional.pad(planes.diff(dim=-1), (0, 1))


class _Lookups(NamedTuple):
    """Where each basis function, and each pair of them, lies in a table over (axis, through, down, across)."""

    single: Tensor
    pair: Tensor


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _lookups(basis: SmoothBasis, device: torch.device) -> _Lookups:
    orders, count = basis.terms(3)[0].T, basis.order + 1
    pairs = orders[:, :, None] * count + orders[:, None]

    def places(indices: Tensor, side: int) -> Tensor:
        flat = [
            ((axis * side + indices[a]) * side + indices[b]) * side + indices[c] for axis, (a, b, c) in enumerate(_AXES)
        ]
        return torch.stack(flat).to(device)

    return _Lookups(places(orders, count), places(pairs, count**2))


def _squares(table: Tensor) -> Tensor:
    """The products of each two functions in the last axis."""
    return (table[..., :, None] * table[..., None, :]).flatten(-2)


class PlaneBasis:
    """The basis functions, with their amplitudes, where a cube's cells were sampled.

    Args:
        basis: The functions.
        sampling: (batch, 3, size, size). For each axis, it takes a function at the cells' centres to its values at
            the voxels that the cells hold.
        positions: Of the planes, (batch, 3, planes).
    """

    def __init__(self, basis: SmoothBasis, sampling: Tensor, positions: Tensor) -> None:
        self.amplitudes, self.lookups = basis.terms(3, positions.device)[1], _lookups(basis, positions.device)
        self.tables = sampling @ basis.axis_functions(sampling.shape[2], positions.device)
        """(batch, 3, size, order + 1)."""
        self.through = self.tables.take_along_dim(positions[..., None], dim=2)
        down, across = (torch.stack([self.tables[:, axes[n]] for axes in _AXES], dim=1)[:, :, None] for n in (1, 2))
        step_down, step_across = (functional.pad(table.diff(dim=3), (0, 0, 0, 1)) for table in (down, across))
        self.in_plane = {"values": (down, across), "down": (step_down, across), "across": (down, step_across)}
        """The tables that give a function's values on a plane, and its steps to the next pixel down and across."""

    def _core(self, weights: Tensor) -> Tensor:
        """(batch, axis, through, down, across): each function's weight, by its orders."""
        count = self.tables.shape[3]
        table = weights.new_zeros(len(weights), 3 * count**3)
        table[:, self.lookups.single] = (weights * self.amplitudes)[:, None]
        return table.view(-1, 3, count, count, count)

    def field(self, weights: Tensor) -> Tensor:
        """The sum of the functions under (batch, functions) weights, on the planes."""
        core, (down, across) = self._core(weights), self.in_plane["values"]
        return down @ (self.through @ core.flatten(3)).unflatten(3, core.shape[3:]) @ across.mT

    def cubes(self, weights: Tensor) -> Tensor:
        """The same on the whole cube, (batch, 1, size, size, size)."""
        x, y, z = self.tables.unbind(1)
        planes = y[:, None] @ self._core(weights)[:, 0] @ z[:, None].mT
        return (x @ planes.flatten(2)).unflatten(2, planes.shape[2:])[:, None]

    def products(self, **planes: Tensor) -> Tensor:
        """The sum of planes times each function. A keyword says whether it is their "values", "down" or "across"."""
        terms = [self.in_plane[kind][0].mT @ values @ self.in_plane[kind][1] for kind, values in planes.items()]
        table = self.through.mT @ torch.stack(terms).sum(0).flatten(3)
        return table.flatten(1)[:, self.lookups.single].sum(1) * self.amplitudes

    def gram(self, **planes: Tensor) -> Tensor:
        """The same for each product of two functions: (batch, functions, functions)."""
        squares = {kind: [_squares(table) for table in self.in_plane[kind]] for kind in planes}
        terms = [squares[kind][0].mT @ values @ squares[kind][1] for kind, values in planes.items()]
        table = _squares(self.through).mT @ torch.stack(terms).sum(0).flatten(3)
        sums = table.flatten(1).index_select(1, self.lookups.pair.flatten()).view(-1, *self.lookups.pair.shape).sum(1)
        return sums * self.amplitudes * self.amplitudes[:, None]
