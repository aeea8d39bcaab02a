"""Writes example scans to try training on: made-up heads with and without noise. `python examples/make_scans.py DIR`.

DIR/train and DIR/test each get degraded/ and clean/, of different heads.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import blur
from eda_diffusers.simulation.anatomy import made_up_head

HEADS = {"train": range(8), "test": range(8, 10)}
NOISE = 14.0
"""Rician, where white matter is 160."""
TEXTURE = 0.05


def write_scans(folder: Path, spacing: float) -> None:
    for split, seeds in HEADS.items():
        for seed in seeds:
            draws = Draws(seed)
            head = made_up_head(draws, spacing)
            clean = blur(head.t1[head.labels.long()], 0.5, ndim=3) * (
                1 + TEXTURE * draws.smooth(head.labels.shape, 3)[0]
            )
            noisy = torch.hypot(clean + NOISE * draws.normal(*clean.shape), NOISE * draws.normal(*clean.shape))
            for role, voxels in (("clean", clean), ("degraded", noisy)):
                (folder / split / role).mkdir(parents=True, exist_ok=True)
                image = nib.Nifti1Image(voxels.numpy(), np.diag([spacing] * 3 + [1]))
                nib.save(image, folder / split / role / f"head{seed}.nii.gz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--spacing", type=float, default=2.0, help="in mm")
    args = parser.parse_args()
    write_scans(args.folder, args.spacing)
