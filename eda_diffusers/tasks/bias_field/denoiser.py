"""The MRI denoiser's features, and its heads, which scale fixed robust weights.

The network only says which pixels to believe, so it cannot draw anatomy, and with its output at zero the task is a
classical estimator. Tensors on planes are (batch, axis, plane, size, size).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.filters import asinh
from .field_fit import Evidence, Peaks
from .planes import differences, take

FOLD = 2
FEATURES = 9

_HALF_BODY, _SURE_BODY = 0.12, 0.25
"""As shares of the body's mean: where a cell counts half in the fit, and where it counts half in that mean."""
_MIXED_SPREAD = 0.1
"""A cell whose voxels vary by this share is trusted half as much, since it mixes tissues."""
_EDGE_STEP = 0.08
"""A step in log intensity much larger than this is an edge between tissues."""
_ROUGHNESS_UNIT = 0.05
"""Steps pass through asinh, which is linear below this."""
_FEATURE_BANDWIDTH = 0.06
_SHIFT_GAIN, _DENSITY_GAIN, _BRIGHTEST = 30.0, 3.0, 4.0
"""They bring the histogram's features, and the intensity, to about unit size."""

_LARGEST_LOG_FACTOR = 7.0
_EDGE_PRECISION, _TISSUE_PRECISION = 2e6, 3e4
"""The total weight of each kind of evidence, against a prior whose precision is about one."""
_BANDWIDTHS = (0.04, 0.1)
"""From the first tissue group's to the last's."""
_USUAL_GAIN = 1.5


class Planes(NamedTuple):
    values: Tensor
    """Log intensity."""
    through: Tensor
    """The size of its slope through the plane."""
    signal: Tensor
    """From 0 in air to 1 in the body."""
    spread: Tensor
    trust: Tensor
    """The fixed weight of each pixel."""

    @classmethod
    def of(cls, x: Tensor, condition: dict[str, Tensor], positions: Tensor, follows_state: bool) -> Planes:
        signal, spread, confidence = (take(condition[name], positions) for name in ("signal", "spread", "confidence"))
        before, after = (take(x, (positions + offset).clamp(0, x.shape[2] - 1)) for offset in (-1, 1))
        values = take(x, positions)
        if follows_state:
            values, signal = _reweighed(values, signal > 0)
        trust = confidence * signal / (1 + (spread / _MIXED_SPREAD).square())
        return cls(values, (after - before).abs() / 2, signal, spread, trust)


def _reweighed(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """The values around their body's mean, and their signal, whatever field the scan had at first."""

    def brighter_than(share: float) -> Tensor:
        return present * (2 * (values - math.log(share))).sigmoid()

    for _ in range(2):
        body, axes = brighter_than(_SURE_BODY).square(), (1, 2, 3, 4)
        values = values - (values * body).sum(axes, keepdim=True) / body.sum(axes, keepdim=True).clamp(min=1)
    return values, brighter_than(_HALF_BODY)


class Heads(NamedTuple):
    """The network's output for each pixel, with its channels second."""

    edges: Tensor
    """Two log factors: for the edge to the next pixel down, and across."""
    tissues: Tensor
    """A log factor for each tissue group."""
    bandwidth: Tensor
    """Votes, for each group, to widen its peak. They are averaged over the image."""
    gain: Tensor
    """Votes, for each group, to move further along the mean shift."""


def out_channels(tissues: int) -> int:
    return 2 + 3 * tissues


def features(planes: Planes) -> Tensor:
    """(batch, axis, plane, feature, size, size)."""
    values, (down, across) = planes.values, differences(planes.values)
    peaks = Peaks(values.new_full((1, 1), _FEATURE_BANDWIDTH))
    shift, density = peaks.locate(values.flatten(1), planes.trust.flatten(1)[:, None], with_density=True)

    def roughness(steps: Tensor) -> Tensor:
        return asinh(steps / _ROUGHNESS_UNIT) / 2

    in_body = {
        "log intensity": values,
        "intensity": values.exp().clamp(max=_BRIGHTEST),
        "distance from the nearest histogram peak": _SHIFT_GAIN * shift.view_as(values),
        "that peak's height": _DENSITY_GAIN * density.view_as(values),
        "step down": roughness(down),
        "step across": roughness(across),
        "step through": roughness(planes.through),
        "spread within the cell": roughness(planes.spread),
    }
    present = planes.signal > 0
    return torch.stack([*(feature * present for feature in in_body.values()), planes.signal], dim=3)


def evidence(outputs: Tensor, planes: Planes) -> Evidence:
    """From the network's (batch, channel, axis, plane, size, size)."""
    groups = (outputs.shape[1] - 2) // 3
    heads = Heads(*outputs.split([2, groups, groups, groups], dim=1))
    share = (planes.trust / planes.trust.sum((1, 2, 3, 4), keepdim=True).clamp(min=1))[:, None]
    edges = []
    steps, trust_steps = differences(planes.values), differences(planes.trust)
    for factor, step, trust_step in zip((share * _factor(heads.edges)).unbind(1), steps, trust_steps, strict=True):
        next_trust = planes.trust + trust_step
        edges.append(_EDGE_PRECISION * factor * next_trust / (1 + (step / _EDGE_STEP).square()).square())
    tissues = _TISSUE_PRECISION * share * _factor(heads.tissues)
    bandwidth = torch.linspace(*_BANDWIDTHS, groups, device=outputs.device) * _vote(heads.bandwidth, share).exp()
    return Evidence(edges[0], edges[1], tissues.flatten(2), bandwidth, _USUAL_GAIN + _vote(heads.gain, share))


def _factor(logits: Tensor) -> Tensor:
    """Zero leaves a weight as it is."""
    return (_LARGEST_LOG_FACTOR * (2 * logits / _LARGEST_LOG_FACTOR).tanh()).exp()


def _vote(votes: Tensor, share: Tensor) -> Tensor:
    """From -1 to 1, and zero for no change."""
    return (votes * share).flatten(2).sum(2).tanh()
