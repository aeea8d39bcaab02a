"""Label maps to draw MRI from: read from files, or made up."""

import csv
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from torch import Tensor

from ..ops.draws import Draws

CSF, GREY, WHITE = 44.0, 96.0, 160.0
"""The T1 intensities that anchor every other tissue's."""
_FIRST_OUTSIDE_BRAIN = 14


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
        with table.open(encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if int(row["label"]) < len(lookup)]
        levels = {int(row["tissue_class"]): float(row["t1_mean"]) for row in rows}
        lookup[[int(row["label"]) for row in rows]] = [int(row["tissue_class"]) for row in rows]
        t1 = torch.tensor([levels.get(tissue, 0.0) for tissue in range(max(levels) + 1)], device=device)
        tissues = torch.arange(len(t1), device=device)
        brain = (tissues > 0) & (tissues < _FIRST_OUTSIDE_BRAIN)
    else:
        present = np.union1d(labels, 0)
        if len(present) > 256:
            raise ValueError(f"{path} has {len(present)} distinct values, so it is not a label map")
        lookup[present] = np.arange(len(present))
    return Anatomy(torch.from_numpy(lookup[labels]).to(device), float(image.header.get_zooms()[0]), t1, brain)


def made_up_head(draws: Draws, spacing: float = 2.0) -> Anatomy:
    """Scalp, skull and a folded brain with ventricles and deep nuclei."""
    shape = [round(mm / spacing) for mm in (176, 216, 184)]
    x, y, z = draws.grid(shape)
    radius = (x.abs() ** 2.3 + y.abs() ** 2.2 + z.square()).sqrt() + 0.015 * draws.smooth(shape, 50 / spacing)[0]
    fold = draws.smooth(shape, 11 / spacing)[0].abs() + (10 * (0.6 - radius)).clamp(min=0)
    fold = fold.minimum(x.abs() * 14 + 9 * (0.25 - y.square() - 3 * z.square()).clamp(min=0))
    labels = torch.zeros(shape, dtype=torch.uint8, device=draws.device)
    for tissue, region in [
        (6, radius < 0.97),
        (5, radius < 0.94),
        (4, radius < 0.9),
        (1, radius < 0.84),
        (2, (radius < 0.81) & (fold > 0.1)),
        (3, (radius < 0.76) & (fold > 0.55)),
        (7, ((x.abs() - 0.26) / 0.11).square() + (y / 0.18).square() + ((z + 0.1) / 0.14).square() < 1),
        (1, ((x.abs() - 0.08 - y.square()) / 0.06).square() + (y / 0.35).square() + ((z - 0.05) / 0.13).square() < 1),
    ]:
        labels[region] = tissue
    t1 = torch.tensor([0, CSF, GREY, WHITE, 18, 200, 90, 125], device=draws.device)
    return Anatomy(labels, spacing, t1, torch.tensor([0, 1, 1, 1, 0, 0, 0, 1], device=draws.device).bool())


def made_up_body(draws: Draws) -> Anatomy:
    """Organs of random shapes and sizes, with fat between and around them. The body may overfill the view."""
    shape = [draws.integer(64, 96) for _ in range(3)]
    count = draws.integer(3, 7)
    labels = draws.smooth(shape, draws.uniform(10, 36), count).movedim(0, -1).contiguous().max(-1).indices + 3
    for tissue in (1, count + 3, count + 4):
        pattern = draws.smooth(shape, draws.log_uniform(4, 24))[0]
        sheets = draws.chance(0.5)
        labels[pattern.abs() < draws.uniform(0, 0.3) if sheets else pattern > draws.uniform(0.7, 2)] = tissue
    stretch = [draws.choice([1.05, 1.05, 1.2, 0.6, 0.2]) for _ in shape]
    x, y, z = ((axis * k).square() for axis, k in zip(draws.grid(shape), stretch, strict=True))
    radius = (x + y + z).sqrt() + 0.06 * draws.smooth(shape, 30)[0]
    rim = 1 - draws.uniform(0, 0.2)
    labels[radius > rim - draws.uniform(0, 0.15)] = 2
    labels[radius > rim] = 1
    labels[radius > 1] = 0
    return Anatomy(labels.to(torch.uint8), 2.0)
