"""Label maps to draw MRI from: read from files, or made up."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from torch import Tensor

from ..io.tables import number, read_table
from ..ops.draws import Draws

CSF, GREY, WHITE = 44.0, 96.0, 160.0
"""The T1 intensities that anchor every other tissue's."""
_FIRST_OUTSIDE_BRAIN = 14
_HEAD_MM = (176, 216, 184)


class _Head(IntEnum):
    AIR, CSF, GREY, WHITE, SKULL, FAT, SKIN, NUCLEI = range(8)


_HEAD_T1 = (0, CSF, GREY, WHITE, 18, 200, 90, 125)
_HEAD_BRAIN = (_Head.CSF, _Head.GREY, _Head.WHITE, _Head.NUCLEI)
_AIR, _FAT, _MUSCLE, _FIRST_ORGAN = range(4)
"""The labels of a made-up body."""


@dataclass
class Anatomy:
    labels: Tensor
    """Tissue numbers, (X, Y, Z) in uint8; 0 is air."""
    spacing: float
    t1: Tensor | None = None
    """Each tissue's T1 intensity, for a head."""
    brain: Tensor | None = None
    """Whether each tissue is part of the brain, for a head."""


def read_label_map(path: Path, device: torch.device) -> Anatomy:
    """A label map with cubic voxels. A labels.csv beside it, if there is one, makes it a head; see docs/training.md."""
    image = nib.as_closest_canonical(nib.load(path))
    labels = np.asarray(image.dataobj).astype(np.int32)
    lookup, table = np.zeros(labels.max() + 1, np.uint8), path.with_name("labels.csv")
    t1 = brain = None
    if table.exists():
        rows = [row for row in read_table(table, "label") if number(row, "label") < len(lookup)]
        if not rows:
            raise ValueError(f"{table} has no row for any label of {path.name}")
        classes = {int(number(row, "label")): int(number(row, "tissue_class")) for row in rows}
        levels = {int(number(row, "tissue_class")): number(row, "t1_mean") for row in rows}
        lookup[list(classes)] = list(classes.values())
        t1 = torch.tensor([levels.get(tissue, 0.0) for tissue in range(max(levels) + 1)], device=device)
        tissues = torch.arange(len(t1), device=device)
        brain = (tissues > 0) & (tissues < _FIRST_OUTSIDE_BRAIN)
    else:
        present = np.union1d(labels, 0)
        if len(present) > 256:
            raise ValueError(f"{path} has {len(present)} distinct values, so it is not a label map")
        lookup[present] = np.arange(len(present))
    return Anatomy(torch.from_numpy(lookup[labels]).to(device), float(image.header.get_zooms()[0]), t1, brain)


def _ellipsoid(offsets: tuple[Tensor, Tensor, Tensor], half_axes: tuple[float, float, float]) -> Tensor:
    """Below 1 inside."""
    x, y, z = ((offset / half_axis).square() for offset, half_axis in zip(offsets, half_axes, strict=True))
    return x + y + z


def made_up_head(draws: Draws, spacing: float = 2.0) -> Anatomy:
    """Scalp, skull and a folded brain with ventricles and deep nuclei. Lengths are shares of the half side."""
    shape = [round(mm / spacing) for mm in _HEAD_MM]
    x, y, z = draws.grid(shape)
    radius = (x.abs() ** 2.3 + y.abs() ** 2.2 + z.square()).sqrt() + 0.015 * draws.smooth(shape, 50 / spacing)[0]
    # The distance from a sulcus: the zeros of a random field near the surface, and the midline above the callosum.
    sulci = draws.smooth(shape, 11 / spacing)[0].abs() + (10 * (0.6 - radius)).clamp(min=0)
    midline = x.abs() * 14 + 9 * (0.25 - y.square() - 3 * z.square()).clamp(min=0)
    fold = sulci.minimum(midline)
    labels = torch.zeros(shape, dtype=torch.uint8, device=draws.device)
    for tissue, region in [
        (_Head.SKIN, radius < 0.97),
        (_Head.FAT, radius < 0.94),
        (_Head.SKULL, radius < 0.9),
        (_Head.CSF, radius < 0.84),
        (_Head.GREY, (radius < 0.81) & (fold > 0.1)),
        (_Head.WHITE, (radius < 0.76) & (fold > 0.55)),
        (_Head.NUCLEI, _ellipsoid((x.abs() - 0.26, y, z + 0.1), (0.11, 0.18, 0.14)) < 1),
        (_Head.CSF, _ellipsoid((x.abs() - 0.08 - y.square(), y, z - 0.05), (0.06, 0.35, 0.13)) < 1),
    ]:
        labels[region] = tissue
    brain = torch.tensor([tissue in _HEAD_BRAIN for tissue in _Head], device=draws.device)
    return Anatomy(labels, spacing, torch.tensor(_HEAD_T1, device=draws.device), brain)


def made_up_body(draws: Draws) -> Anatomy:
    """Organs of random shapes and sizes, with fat between and around them. The body may overfill the view."""
    shape, organs = [draws.integer(64, 96) for _ in range(3)], draws.integer(3, 7)
    claims = draws.smooth(shape, draws.uniform(10, 36), organs).movedim(0, -1).contiguous()
    labels = _FIRST_ORGAN + claims.max(-1).indices
    for tissue in (_FAT, _FIRST_ORGAN + organs, _FIRST_ORGAN + organs + 1):  # As sheets or as lumps.
        pattern = draws.smooth(shape, draws.log_uniform(4, 24))[0]
        labels[pattern.abs() < draws.uniform(0, 0.3) if draws.chance(0.5) else pattern > draws.uniform(0.7, 2)] = tissue
    stretch = [draws.choice([1.05, 1.05, 1.2, 0.6, 0.2]) for _ in shape]
    x, y, z = ((axis * k).square() for axis, k in zip(draws.grid(shape), stretch, strict=True))
    radius = (x + y + z).sqrt() + 0.06 * draws.smooth(shape, 30)[0]
    fat_from = 1 - draws.uniform(0, 0.2)
    labels[radius > fat_from - draws.uniform(0, 0.15)] = _MUSCLE
    labels[radius > fat_from] = _FAT
    labels[radius > 1] = _AIR
    return Anatomy(labels.to(torch.uint8), 2.0)


def made_up_rodent(draws: Draws) -> Anatomy:
    """A small smooth brain, high in a head that is mostly muscle."""
    body = made_up_body(draws)
    labels, first = body.labels, int(body.labels.max()) + 1
    skull, cortex, tracts, fluid = range(first, first + 4)
    x, y, z = draws.grid(labels.shape)
    half_axes = draws.uniform(0.35, 0.6), draws.uniform(0.5, 0.9), draws.uniform(0.25, 0.4)
    radius = _ellipsoid((x, y, z - 0.35), half_axes).sqrt() + 0.04 * draws.smooth(labels.shape, 20)[0]
    labels[(labels > _FAT) & (draws.smooth(labels.shape, 25)[0] > -0.3)] = _MUSCLE
    labels[radius < 1.08] = skull
    labels[radius < 1] = cortex
    labels[(radius - 0.7).abs() < 0.03] = tracts
    labels[(radius < 0.6) & (draws.smooth(labels.shape, 8)[0] > 1.5)] = fluid
    return Anatomy(labels, 0.2)
