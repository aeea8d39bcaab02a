"""What a file says about its image, apart from the values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MAKER = "eda-diffusers"
"""Starts the mark that our outputs carry."""
EARLIER_OUTPUT = f"an earlier output of {MAKER}"
MAX_VOXELS = 2**31
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class Unfit(ValueError):
    """A sound file that is not known to suit the model. In a folder it is passed over."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"this is {reason}; pass --force, or force=True, to restore it all the same")
        self.reason = reason


@dataclass
class Facts:
    """It travels in the `extra` of a nibabel image."""

    modality: str | None = None
    """As DICOM names it."""
    unfit: str | None = None
    """What the image is, if it is not a plain image of its modality."""
    padding: np.ndarray | None = None
    """Which voxels the file declares to lie outside the image."""
    b_values: np.ndarray | None = None
    """Of each volume of a diffusion series."""

    @classmethod
    def of(cls, image: Any) -> Facts:
        return getattr(image, "extra", {}).get("facts") or cls()

    def against(self, modality: str | None) -> str | None:
        """Why a model for this modality, or for any if None, should leave the image alone."""
        if modality and self.modality not in (None, "OT", modality):
            return f"of modality {self.modality}, and the model is for {modality}"
        return self.unfit


def check_size(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise ValueError(f"an image of shape {shape} is past the limit of {MAX_VOXELS:,} voxels")
