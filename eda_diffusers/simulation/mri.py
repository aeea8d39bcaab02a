"""Bias-free MRI of any contrast from a label map, and the fields of receive coils."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur
from .anatomy import CSF, GREY, WHITE, Anatomy


@dataclass
class SimulatedScan:
    voxels: Tensor
    spacing: list[float]
    importance: Tensor
    """How much an error in the field matters at each voxel: 1 in the brain or an organ, 0 in air."""


def coil_field(shape: Sequence[int], draws: Draws) -> Tensor:
    """The log sensitivity of an array of loop coils around the volume, times a central transmit brightening."""
    grid, power = draws.grid(shape), torch.zeros(tuple(shape), device=draws.device)
    size, side = draws.uniform(0.3, 1.0), draws.rng.normal(size=3) * draws.choice([0, 0, 2])
    for _ in range(draws.choice([1, 2, 4, 8, 12, 16])):
        direction = draws.rng.normal(size=3) + side
        centre = direction * draws.uniform(1.15, 2.0) / np.linalg.norm(direction)
        squared = sum((x - float(c)).square() for x, c in zip(grid, centre, strict=True))
        power += draws.log_uniform(0.2, 1) * (squared + size**2) ** -3
    x, y, z = ((axis - draws.uniform(-0.2, 0.2)).square() for axis in grid)
    return power.log() / 2 + draws.choice([0, 1]) * draws.uniform(0, 1.5) * (-(x + y + z) / draws.uniform(0.3, 1)).exp()


def _posed(anatomy: Anatomy, draws: Draws) -> tuple[Tensor, float]:
    """The labels turned, stretched and mirrored, on a grid of about 2 mm."""
    step, stored = draws.uniform(1.9, 2.4) / anatomy.spacing, np.array(anatomy.labels.shape)
    shape = [round(n / step * draws.uniform(1, 1.08)) for n in stored]
    turn = Rotation.from_rotvec(draws.rng.normal(size=3) * 0.13).as_matrix() * draws.rng.uniform(0.92, 1.1, 3) * step
    turn[:, 0] *= draws.choice([-1, 1])
    offsets = [axis * n / 2 for axis, n in zip(draws.grid(shape), shape, strict=True)]
    padded = functional.pad(anatomy.labels, (1,) * 6)
    index = torch.zeros(shape, dtype=torch.int32, device=draws.device)
    for row, n in zip(turn, padded.shape, strict=True):
        x, y, z = (float(k) * offset for k, offset in zip(row, offsets, strict=True))
        index = index * n + (x + n / 2 + y + z).clamp_(0, n - 1).int()
    return _look_up(padded.flatten(), index), step * anatomy.spacing


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).view(index.shape)


def _contrast(anatomy: Anatomy, draws: Draws) -> tuple[Tensor, Tensor]:
    """Each tissue's intensity, and the relative strength of its texture."""
    count = int(anatomy.labels.max()) + 1 if anatomy.t1 is None else len(anatomy.t1)
    levels = 0.08 + draws.rand(count) ** 1.5 * 1.3
    texture = draws.log_uniform(0.01, 0.2 if anatomy.t1 is None else 0.12) * (draws.normal(count) * 0.7).exp()
    if anatomy.t1 is not None and anatomy.brain is not None:
        u = draws.uniform
        kind = draws.choice(["T1", "T1", "T1", "T2", "T2", "FLAIR", "any"])
        csf, grey, white = {
            "T1": (u(0.1, 0.4), u(0.55, 0.85), 1),
            "T2": (u(1.1, 2.2), 0.8, u(0.45, 0.72)),
            "FLAIR": (u(0.05, 0.4), 1, u(0.7, 0.92)),
            "any": (u(0.1, 1.3), u(0.3, 1.2), u(0.3, 1.2)),
        }[kind]
        t1 = anatomy.t1 * (1 + draws.uniform(0, 0.07) * draws.normal(count))
        if draws.chance(0.15):
            t1 = torch.where(anatomy.brain & (t1 > 70), torch.where(t1 > 133, WHITE, GREY), t1)
        darker, brighter = (t1 - GREY) / (CSF - GREY), (t1 - GREY) / (WHITE - GREY)
        inside = (grey + torch.where(t1 < GREY, darker * (csf - grey), brighter * (white - grey))).clamp(min=0.03)
        outside = anatomy.t1 / WHITE * (0.3 * draws.normal(count)).exp() * u(0.6, 1.5) if draws.chance(0.7) else levels
        levels = torch.where(anatomy.brain, inside, outside)
        # White matter is the most uniform tissue, and nothing outside the brain is very uniform.
        in_brain = draws.log_uniform(0.004, 0.04) * torch.where(anatomy.t1 > 150, 1, u(1, 2.2))
        texture = torch.where(anatomy.brain, in_brain, 1.7 * texture)
    levels[0] = 0
    return levels, texture


def add_lesions(voxels: Tensor, draws: Draws) -> None:
    """Brightens or darkens a few sharp-edged lumps, which a correction must leave as they are."""
    for _ in range(draws.choice([0, 0, 1, 1, 2, 4])):
        size = draws.uniform(0.03, 0.17) * max(voxels.shape)
        window = []
        for n in voxels.shape:
            centre, radius = draws.uniform(0.25, 0.75) * n, size * draws.uniform(0.75, 1.3)
            window.append(slice(max(0, round(centre - radius)), round(centre + radius) + 1))
        lump = voxels[*window]
        x, y, z = draws.grid(lump.shape)
        inside = x.square() + y.square() + z.square() + draws.uniform(0, 0.15) * draws.smooth(lump.shape, size)[0] < 0.8
        lump *= 1 + inside * math.expm1(draws.choice([-1, 1]) * draws.log_uniform(0.1, 0.7))


def simulate_scan(anatomy: Anatomy, draws: Draws) -> SimulatedScan:
    """A bias-free scan with random contrast, texture, lesions, resolution, coverage and noise."""
    labels, step = _posed(anatomy, draws)
    labels, (levels, texture) = labels.int(), _contrast(anatomy, draws)
    # Each tissue mixes the two textures in its own way, or their common part would itself be a bias field.
    fine, coarse = (draws.smooth(labels.shape, draws.uniform(*length))[0] for length in ((1.5, 4), (5, 20)))
    grain = _look_up(texture, labels) * fine + _look_up(0.6 * texture * draws.normal(len(texture)), labels) * coarse
    voxels = _look_up(levels, labels) * grain.exp()
    add_lesions(voxels, draws)
    voxels = blur(voxels, draws.uniform(0.2, 0.75), ndim=3)
    brain = torch.ones_like(levels) if anatomy.brain is None else anatomy.brain.float()
    matter = brain.clamp(min=0.1) * (levels > 0.1)
    importance = _look_up(matter, labels)
    stripped = anatomy.brain is not None and draws.chance(0.3)
    kept = _look_up(brain, labels) if stripped else blur((labels > 0).float(), 1, 3) if draws.chance(0.15) else None
    return acquire(voxels, importance, kept, [step] * 3, draws, noise=draws.log_uniform(0.004, 0.06))


def acquire(
    voxels: Tensor, importance: Tensor, kept: Tensor | None, spacing: list[float], draws: Draws, noise: float
) -> SimulatedScan:
    """Images a volume whose tissue is about 1: slab, slice thickness, Rician noise, and zero outside `kept`."""
    stack = torch.stack([voxels, importance, torch.ones_like(voxels) if kept is None else kept])
    axis = draws.integer(0, 2)
    n = voxels.shape[axis]
    if draws.chance(0.3):
        length = 1 if draws.chance(0.15) else round(n * draws.uniform(0.2, 0.8))
        first = round(n * draws.uniform(0.4, 0.7) - length / 2)
        stack = stack.narrow(axis + 1, min(max(first, 0), n - length), length)
    if stack.shape[axis + 1] > 12 and draws.chance(0.3):
        thickness = draws.integer(2, 3)
        stack = stack.unfold(axis + 1, thickness, thickness).mean(-1)
        spacing[axis] *= thickness
    voxels, importance, inside = stack[0], stack[1], stack[2] > 0.3
    # Noise enters after the field does, so in a corrected scan its level varies smoothly.
    level = noise * (draws.uniform(0, 0.35) * draws.smooth(voxels.shape, 50)[0]).exp()
    grain = level * draws.normal(*voxels.shape)
    noisy = torch.hypot(voxels + grain, grain.flip(0, 1, 2))
    return SimulatedScan(noisy * inside, spacing, importance * inside)
