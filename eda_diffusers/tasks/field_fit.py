"""Fits one smooth 3-D field to slices of a log-intensity cube, differentiably in the network's weights.

Two kinds of evidence meet the basis's Gaussian prior in one linear system. Neighbouring pixels of one tissue
differ only by the field's gradient, which finds strong fields. All pixels of one tissue belong under one
histogram peak, which ties distant parts together and gives the precision.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..bases import SmoothBasis
from ..ops.filters import contract

_BINS, _LOW, _HIGH = 224, -2.25, 1.75
_BIN_WIDTH = (_HIGH - _LOW) / (_BINS - 1)


class Slices:
    """Planes across each axis of a batch of cubes, at `positions` of shape (batch, 3, planes per axis)."""

    def __init__(self, positions: Tensor, size: int) -> None:
        self.size = size
        cells = torch.arange(size**3, device=positions.device).view(size, size, size)
        self.index = torch.cat([cells.movedim(axis, 0)[positions[:, axis]] for axis in range(3)], dim=1)
        # The cube axes that run down and across each plane, and through it.
        axes = torch.tensor([[1, 2, 0], [0, 2, 1], [0, 1, 2]], device=positions.device)
        self.axes = axes.repeat_interleave(positions.shape[2], dim=0).T[:, None, :, None, None]

    def take(self, cubes: Tensor, offset: int = 0) -> Tensor:
        """The planes, (batch, planes, size, size), or those `offset` cells further on."""
        index = self.index
        if offset:
            stride = self.size ** (2 - self.axes[2])
            depth = index[..., :1, :1] // stride
            index = index + ((depth + offset).clamp(0, self.size - 1) - depth) * stride
        return cubes.flatten(1).gather(1, index.flatten(1)).view(index.shape)

    def put(self, planes: Tensor) -> Tensor:
        """Sums planes into empty cubes."""
        cubes = planes.new_zeros(len(planes), self.size**3)
        return cubes.scatter_add(1, self.index.flatten(1), planes.flatten(1)).view(-1, *[self.size] * 3)

    def put_edges(self, edges: Tensor) -> Tensor:
        """Sums values on the planes' (down, across) edges into one cube per axis: (3, batch, size, size, size)."""
        index = (self.index + self.axes[:2] * self.size**3).movedim(0, 1).flatten(1)
        cubes = edges.new_zeros(len(edges), 3 * self.size**3).scatter_add(1, index, edges.flatten(1))
        return cubes.view(-1, 3, *[self.size] * 3).movedim(1, 0)


def differences(planes: Tensor) -> Tensor:
    """Each pixel's step to the next one down and across, stacked on axis 1; zero at the far borders."""
    down, across = functional.pad(planes.diff(dim=-2), (0, 0, 0, 1)), functional.pad(planes.diff(dim=-1), (0, 1))
    return torch.stack([down, across], dim=1)


class Peaks:
    """Weighted histograms of log intensity, smoothed with one Gaussian bandwidth per (image, tissue)."""

    def __init__(self, bandwidth: Tensor) -> None:
        centres = torch.arange(_BINS, device=bandwidth.device) * _BIN_WIDTH
        distance = centres[:, None] - centres
        # Clamped, since the far tails would be denormal numbers, which are very slow on a CPU.
        self.kernel = (-0.5 * (distance / bandwidth[..., None, None]).square()).clamp(min=-30).exp()
        self.moment = self.kernel * distance

    def locate(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """For values (batch, points) and weights (batch, tissues, points): the mean shift, and the density.

        The mean shift is how far a value lies above the mean of those near it.
        """
        position = ((values - _LOW) / _BIN_WIDTH).clamp(0, _BINS - 1.001)[:, None]
        left = position.long().expand_as(weights)
        fraction = position.frac()
        empty, upper = weights.new_zeros(*weights.shape[:2], _BINS), weights * fraction
        counts = empty.scatter_add(2, left, weights - upper) + empty.scatter_add(2, left, upper).roll(1, 2)
        counts = (counts / (counts.sum(2, keepdim=True) + 1e-20) + 1e-7)[..., None]
        density = (self.kernel @ counts)[..., 0]
        shift = (self.moment @ counts)[..., 0] / density
        return shift.gather(2, left) + fraction * shift.diff().gather(2, left), density.gather(2, left)


@dataclass
class Evidence:
    """What the network says about the slices. Weights are precisions."""

    edges: Tensor
    """(batch, 2, planes, size, size): that a pixel and the next one down, or across, are the same tissue."""
    tissues: Tensor
    """(batch, tissues, planes, size, size): that a pixel is a pure sample of each tissue."""
    bandwidth: Tensor
    """(batch, tissues): how far apart two log intensities can lie and belong to one peak."""
    gain: Tensor
    """(batch, tissues): over-relaxation, since a mean shift covers only part of the way to its peak."""


def fit_field(
    basis: SmoothBasis, slices: Slices, values: Tensor, evidence: Evidence, sigma: Tensor, iterations: int
) -> Tensor:
    """The most probable field σ·N in `values`, the slices' log intensities, as cubes (batch, 1, size, size, size)."""
    table = basis.axis_functions(slices.size).to(values.device)
    steps = functional.pad(table.diff(dim=0), (0, 0, 0, 1))
    along = [[steps if axis == d else table for axis in range(3)] for d in range(3)]
    orders, amplitudes = (part.to(values.device) for part in basis.terms(3))
    pairs = orders.T[:, :, None] * table.shape[1] + orders.T[:, None]

    def project(cubes: Tensor, tables: list[Tensor]) -> Tensor:
        return contract(cubes, tables)[:, *orders.T] * amplitudes

    def gram(cubes: Tensor, tables: list[Tensor]) -> Tensor:
        return contract(cubes, [(t[:, :, None] * t[:, None]).flatten(1) for t in tables])

    def system(products: Tensor) -> Tensor:
        matrix = products[:, *pairs] * amplitudes * amplitudes[:, None]
        # The small share of the diagonal keeps the matrix well conditioned in float32.
        return matrix + torch.diag_embed(sigma.view(-1, 1) ** -2 + 1e-5 * matrix.diagonal(dim1=1, dim2=2))

    def solve(matrix: Tensor, target: Tensor) -> Tensor:
        weights = torch.stack([torch.linalg.solve(m, v) for m, v in zip(matrix, target, strict=True)])
        return basis.combine(weights, (len(weights), 1, *[slices.size] * 3))

    edge_products = torch.stack(list(map(gram, slices.put_edges(evidence.edges), along))).sum(0)
    slopes = slices.put_edges(evidence.edges * differences(values))
    edge_target = torch.stack(list(map(project, slopes, along))).sum(0)
    field = solve(system(edge_products), edge_target)

    total = evidence.tissues.sum(1)
    matrix = system(edge_products + gram(slices.put(total), [table] * 3))
    peaks, weights = Peaks(evidence.bandwidth), evidence.tissues.flatten(2)
    pull = weights * evidence.gain[..., None]
    for _ in range(iterations):
        current = slices.take(field)
        shift, _ = peaks.locate((values - current).flatten(1), weights)
        target = total * current + (pull * shift).sum(1).view_as(total)
        field = solve(matrix, edge_target + project(slices.put(target), [table] * 3))
    return field
