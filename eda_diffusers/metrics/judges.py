"""How `eda-diffusers evaluate` scores a pair of photos or of scans, unless the task has its own way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..io.pairs import Example, check_same_size
from ..io.photo import Photo
from ..io.volume import Volume
from .functions import lab_error, psnr, ssim

Scores = dict[str, float]


@dataclass
class Judge:
    """Scores any version of one example."""

    degraded: Any
    clean: Any
    protocol: str
    """The size, range and region that the scores are taken at."""
    score: Callable[[Any], Scores]
    """They include "PSNR", by which examples are ranked."""


def photo_judge(example: Example, parts: tuple[str, str] = ("inside", "outside"), enlarge: Any = None) -> Judge:
    """`parts` names the two sides of a mask, and `enlarge` brings the degraded photo to the clean one's size."""
    degraded, clean = (Photo.of(example[role]) for role in ("degraded", "clean"))

    def colour(image: Any) -> np.ndarray:
        photo = Photo.of(image)
        photo = enlarge(photo) if enlarge and photo.pixels.shape[:2] == degraded.pixels.shape[:2] else photo
        return photo.tensor()[0].expand(3, -1, -1).permute(1, 2, 0).numpy()

    target = clean.tensor()[0].expand(3, -1, -1).permute(1, 2, 0).numpy()
    check_same_size(colour(degraded.pixels)[..., 0], target[..., 0])
    regions: dict[str, Any] = {"": None}
    if "mask" in example:
        mask = clean.align_mask(example["mask"])
        regions |= {f", {name}": region for name, region in zip(parts, (mask, ~mask), strict=True) if region.any()}

    def score(image: Any) -> Scores:
        values, measures = colour(image), {"PSNR": psnr, "SSIM": ssim, "LAB error": lab_error}
        return {
            name + part: f(values, target, region) for part, region in regions.items() for name, f in measures.items()
        }

    protocol = "each image at its own size; RGB, range 0 to 1; all pixels, or each side of the mask"
    return Judge(degraded.pixels, clean.pixels, protocol, score)


def volume_judge(example: Example, enlarge: Any = None) -> Judge:
    """`enlarge` brings the degraded scan to the clean one's size."""
    degraded, clean = (Volume.of(example[role]) for role in ("degraded", "clean"))

    def voxels(image: Any) -> np.ndarray:
        volume = Volume.of(image)
        volume = enlarge(volume) if enlarge and volume.data.shape == degraded.data.shape else volume
        return np.nan_to_num(volume.upright(volume.data))

    target = np.nan_to_num(clean.upright(clean.data))
    check_same_size(voxels(degraded.source), target)

    def score(image: Any) -> Scores:
        return {"PSNR": psnr(voxels(image), target, None, float(np.ptp(target)) or 1.0)}

    return Judge(degraded.source, clean.source, "each scan at its own size; the clean one's range; all voxels", score)
