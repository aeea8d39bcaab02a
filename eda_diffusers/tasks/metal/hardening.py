"""Fits the streaks that beam hardening makes, so that they go while the anatomy in the metal's trace stays.

A ray's error is mostly a smooth function of its path through metal. A few such functions are reconstructed, and
mixed so as to leave the flattest image, as in empirical beam hardening correction (Kyriakou et al., 2010). The mix
is fitted on every second pixel, at a quarter of the cost.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.filters import blur, dilate
from .sinogram import Trace

_STEP = 3
"""Flatness is judged between samples this far apart, on the grid of every second pixel."""
_EDGE_HU = 15.0
"""A step much larger than this is anatomy, and counts for little."""
_SMOOTHING = 0.66
"""Before steps are taken, in samples. With the halving, it comes to 1.5 pixels."""
_STORED_FLOOR = -1030.0
"""A slice that goes no lower was clipped, so its darkest pixels say nothing of their streak's depth."""
_DIMMEST_PEAK = 500.0
_REWEIGHTINGS = 8
_RIDGE = 1e-5


def hardening(hu: Tensor, metal: Tensor, trace: Trace) -> Tensor:
    """The streaks, in HU, of one slice without padding values."""
    patterns = _ray_errors(hu, metal, trace)
    # Lengths in the halved sinograms are counted in pixels of twice the size.
    streaks = trace.beam.halved().reconstruct(_halve(patterns) / 2)
    clipped = (hu == hu.min()) & (hu.min() > _STORED_FLOOR)
    usable = ~(dilate(metal, 3) | dilate(clipped, 1))
    scan, weight = _halve(torch.stack([hu * usable, usable]))
    layers = blur(torch.cat([streaks * weight, scan[None]]), _SMOOTHING) / (blur(weight, _SMOOTHING) + 0.05)
    steps = _steps(layers, usable[::2, ::2])
    mix = _robust_fit(steps[:-1], steps[-1])
    return trace.beam.reconstruct(torch.tensordot(mix, patterns, dims=1)[None])[0]


def _ray_errors(hu: Tensor, metal: Tensor, trace: Trace) -> Tensor:
    """Five sinograms: functions of each ray's path through metal, and through the tissue that hardened it first."""
    # An edge pixel is part metal: not at all at a quarter of the nearby peak, and wholly at three quarters.
    share = metal * (2 * hu / dilate(hu, 3).clamp(min=_DIMMEST_PEAK) - 0.5).clamp(0, 1)
    lengths = trace.beam.project(blur(share, 0.5)[None])[0], blur(trace.sinogram, 8.0)
    path, tissue = (length.clamp(min=0) / length.max().clamp(min=1e-3) for length in lengths)
    return torch.stack([path, path.square(), (10 * path).log1p(), path * tissue, path.square() * tissue])


def _halve(images: Tensor) -> Tensor:
    """Every second row and column, after a 1-2-1 filter."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :-2:2] + 2 * padded[:, 1:-1:2] + padded[:, 2::2]
    return (rows[..., :-2:2] + 2 * rows[..., 1:-1:2] + rows[..., 2::2]) / 16


def _steps(layers: Tensor, usable: Tensor) -> Tensor:
    """Each layer's differences down and across between usable samples, as (layer, steps)."""
    down = (layers[:, _STEP:] - layers[:, :-_STEP]) * (usable[_STEP:] & usable[:-_STEP])
    across = (layers[..., _STEP:] - layers[..., :-_STEP]) * (usable[:, _STEP:] & usable[:, :-_STEP])
    return torch.cat([down.flatten(1), across.flatten(1)], dim=1)


def _robust_fit(design: Tensor, observed: Tensor) -> Tensor:
    """The mix of the rows of `design` that explains `observed`, by least squares that discount large misfits.

    The rows are nearly parallel. Making them orthonormal first lets the fit run in float32, which every device has.
    """
    scale = design.norm(dim=1) + 1e-9
    identity = torch.eye(len(design), device=design.device)
    design = design / scale[:, None]
    whitening = torch.linalg.inv(torch.linalg.cholesky(design @ design.T + _RIDGE * identity))
    design, ridge = whitening @ design, _RIDGE * whitening @ whitening.T
    weight = torch.ones_like(observed)
    for _ in range(_REWEIGHTINGS):
        weighted = design * weight
        mix = torch.linalg.solve(weighted @ design.T + ridge * weight.mean(), weighted @ observed)
        weight = (1 + ((observed - mix @ design) / _EDGE_HU).square()) ** -0.75
    return mix @ whitening / scale
