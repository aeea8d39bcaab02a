"""Fits one smooth 3-D field to planes of a log-intensity cube, differentiably in the network's weights.

Two kinds of evidence meet the basis's Gaussian prior in one linear system. Neighbouring pixels of one tissue
differ only by the field's gradient, which finds strong fields. All pixels of one tissue belong under one
histogram peak, which ties distant parts together and gives the precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .planes import PlaneBasis, differences

_BINS, _LOW, _HIGH = 224, -2.25, 1.75
"""The histogram of log intensity, around the body's mean."""
_BIN_WIDTH = (_HIGH - _LOW) / (_BINS - 1)
_FARTHEST_EXPONENT = -30.0
"""The kernel's tails beyond it would be denormal numbers, which are very slow on a CPU."""
_RIDGE = 1e-5
"""This share of its diagonal keeps the system well conditioned in float32."""


class Peaks:
    """Weighted histograms of log intensity, smoothed with one Gaussian bandwidth per (image, tissue)."""

    def __init__(self, bandwidth: Tensor) -> None:
        centres = torch.arange(_BINS, device=bandwidth.device) * _BIN_WIDTH
        distance = centres[:, None] - centres
        self.kernel = (-0.5 * (distance / bandwidth[..., None, None]).square()).clamp(min=_FARTHEST_EXPONENT).exp()
        self.moment = self.kernel * distance

    def locate(self, values: Tensor, weights: Tensor, with_density: bool = False) -> list[Tensor]:
        """For values (batch, points) and weights (batch, tissues, points): the mean shift, and the density if asked.

        The mean shift is how far a value lies above the mean of those near it.
        """
        position = ((values - _LOW) / _BIN_WIDTH).clamp(0, _BINS - 1.001)[:, None]
        left, fraction = position.long().expand_as(weights), position.frac()
        empty, upper = weights.new_zeros(*weights.shape[:2], _BINS), weights * fraction
        counts = empty.scatter_add(2, left, weights - upper) + empty.scatter_add(2, left, upper).roll(1, 2)
        counts = (counts / (counts.sum(2, keepdim=True) + 1e-20) + 1e-7)[..., None]
        density = (self.kernel @ counts)[..., 0]
        shift = (self.moment @ counts)[..., 0] / density
        shifts = shift.gather(2, left).addcmul(fraction, shift.diff().gather(2, left))
        return [shifts, density.gather(2, left)] if with_density else [shifts]


class Evidence(NamedTuple):
    """What the network says about the planes. Weights are precisions."""

    down: Tensor
    """On the planes: that a pixel and the next one down are the same tissue."""
    across: Tensor
    """The same for the next one across."""
    tissues: Tensor
    """(batch, tissues, pixels): that a pixel is a pure sample of each tissue."""
    bandwidth: Tensor
    """(batch, tissues): how far apart two log intensities can lie and belong to one peak."""
    gain: Tensor
    """(batch, tissues): over-relaxation, since a mean shift covers only part of the way to its peak."""


def _solver(gram: Tensor, prior_width: Tensor) -> Callable[[Tensor], Tensor]:
    """Factorises the system once. Nothing is checked, since that would wait for the device."""
    matrix = gram + torch.diag_embed(prior_width.view(-1, 1) ** -2 + _RIDGE * gram.diagonal(dim1=1, dim2=2))
    factor = torch.linalg.cholesky_ex(matrix).L
    return lambda target: torch.cholesky_solve(target[..., None], factor)[..., 0]


def fit_field(
    basis: PlaneBasis, values: Tensor, evidence: Evidence, prior_width: Tensor, iterations: int, momentum: float
) -> Tensor:
    """The basis weights of the most probable field in `values`, the planes' log intensities.

    Mean shift creeps where the histogram's peaks are broad, so each iteration looks ahead by Nesterov's momentum.
    """
    down, across = differences(values)
    edge_gram = basis.gram(down=evidence.down, across=evidence.across)
    edge_target = basis.products(down=evidence.down * down, across=evidence.across * across)
    weights = _solver(edge_gram, prior_width)(edge_target)

    purity = evidence.tissues.sum(1).view_as(values)
    solve = _solver(edge_gram + basis.gram(values=purity), prior_width)
    peaks, pull = Peaks(evidence.bandwidth), evidence.tissues * evidence.gain[..., None]
    last = weights
    for _ in range(iterations):
        field = basis.field(weights + momentum * (weights - last))
        last = weights
        [shift] = peaks.locate((values - field).flatten(1), evidence.tissues)
        target = (pull * shift).sum(1).view_as(values).addcmul(purity, field)
        weights = solve(edge_target + basis.products(values=target))
    return weights
