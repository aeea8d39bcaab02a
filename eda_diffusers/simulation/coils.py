"""The log sensitivity of MRI receive coils, over a volume."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..ops.draws import Draws
from ..scheduler import EDAScheduler

_NO_FIELD_SHARE = 0.06
"""Of random fields, so that a model learns to leave an even scan alone."""
_SPREADS = {"array": (0.03, 0.35), "loops": (0.15, 0.65), "basis": (0.02, 0.3)}
"""For each kind of field, the range of its standard deviation in the body."""
_PROBE_STRIDE = 3


def array_field(shape: Sequence[int], draws: Draws) -> Tensor:
    """An array of loops around the volume, times the central brightening of a transmit field."""
    grid, power = draws.grid(shape), torch.zeros(tuple(shape), device=draws.device)
    radius = draws.uniform(0.3, 1.0)
    favoured_side = draws.rng.normal(size=3) * draws.choice([0, 0, 2])
    for _ in range(draws.choice([1, 2, 4, 8, 12, 16])):
        direction = draws.rng.normal(size=3) + favoured_side
        centre = direction * draws.uniform(1.15, 2.0) / np.linalg.norm(direction)
        x, y, z = ((axis - float(at)).square() for axis, at in zip(grid, centre, strict=True))
        # A loop's field falls as the cube of the distance, and the loops' squares add up.
        power += draws.log_uniform(0.2, 1) * (x + y + radius**2 + z) ** -3
    x, y, z = ((axis - draws.uniform(-0.2, 0.2)).square() for axis in grid)
    brightening = draws.choice([0, 1]) * draws.uniform(0, 1.5)
    return power.log() / 2 + brightening * (-(x + y + z) / draws.uniform(0.3, 1)).exp()


def loop_field(body: Tensor, spacing: Sequence[float], draws: Draws) -> Tensor:
    """A few loops that lie against the skin, each on a random side."""
    probe = body[::_PROBE_STRIDE, ::_PROBE_STRIDE, ::_PROBE_STRIDE].nonzero().cpu().numpy()
    points = np.vstack([probe * _PROBE_STRIDE, np.divide(body.shape, 2)]) * spacing
    middle, half_size = points.mean(0), max(np.ptp(points, axis=0).max() / 2, max(spacing))
    grid = [(axis + 1) * n * mm / 2 for axis, n, mm in zip(draws.grid(body.shape), body.shape, spacing, strict=True)]
    radius, power = half_size * draws.log_uniform(0.25, 0.9), torch.zeros(body.shape, device=draws.device)
    for _ in range(draws.choice([1, 1, 1, 2, 3, 6])):
        direction = draws.rng.normal(size=3) * (points.std(0) + 1e-3)  # Seldom off the cut face of a thin slab.
        direction /= np.linalg.norm(direction)
        skin = ((points - middle) @ direction).max()
        centre = middle + direction * (skin + half_size * draws.uniform(0, 0.3))
        x, y, z = (((axis - float(at)) / radius).square() for axis, at in zip(grid, centre, strict=True))
        power += draws.log_uniform(0.3, 1) * (x + y + 1 + z) ** -3
    return power.log() / 2


def random_field(body: Tensor, spacing: Sequence[float], scheduler: EDAScheduler, draws: Draws) -> Tensor:
    """A field from coils, which the scheduler's basis spans only nearly, or from that basis. Its mean is zero."""
    kind = draws.choice(["array", "array", "loops", "loops", "basis"])
    if kind == "basis":
        field = scheduler.sample_noise(body[None, None].float(), draws.generator)[0, 0]
    else:
        field = array_field(body.shape, draws) if kind == "array" else loop_field(body, spacing, draws)
    spread = 0 if draws.chance(_NO_FIELD_SHARE) else draws.uniform(*_SPREADS[kind])
    inside = field[body] if body.sum() > 1 else field
    return ((field - inside.mean()) * spread / inside.std().clamp(min=0.05)).clamp(-3, 3)
