"""Writes example pairs to try training on: sample photos, blurred and striped. `python examples/make_pairs.py DIR`.

DIR/train and DIR/test each get degraded/ and clean/, cut from different photos.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from eda_diffusers.simulation.samples import sample_photos

PHOTOS = {
    "train": ("astronaut", "rocket", "immunohistochemistry", "retina", "hubble_deep_field", "brick", "grass", "camera"),
    "test": ("coffee", "chelsea"),
}
SIDE = 128


def degrade(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    stripes = rng.normal(0, 0.08, (1, clean.shape[1], 1))
    return (ndimage.gaussian_filter(clean, (0.7, 0.7, 0)) + stripes).clip(0, 1)


def write_pairs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for split, names in PHOTOS.items():
        for name, photo in zip(names, sample_photos(names), strict=True):
            for index in range(24 if split == "train" else 8):
                top, left = (rng.integers(n - SIDE) for n in photo.shape[:2])
                clean = photo[top : top + SIDE, left : left + SIDE] / 255
                clean = clean[..., rng.permutation(3)] if split == "train" else clean
                for role, values in (("clean", clean), ("degraded", degrade(clean, rng))):
                    (folder / split / role).mkdir(parents=True, exist_ok=True)
                    Image.fromarray((values * 255).round().astype("u1")).save(
                        folder / split / role / f"{name}{index}.png"
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_pairs(parser.parse_args().folder)
