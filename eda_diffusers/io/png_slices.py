"""Slices as PNG: DeepLesion's format, which holds HU + 32768 in 16 bits, or any other grey picture."""

from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage
from PIL import Image, PngImagePlugin

from .facts import MAKER, Facts

_OFFSET = 32768
_DARK_HU = (-3100, 500)
"""Where the darkest tenth of a slice in HU lies: from the lowest padding to a crop of bone."""
_DEEP_GREY = b"\x10\x00"
"""The bit depth and colour type at the end of the file's first 26 bytes."""


def is_deep_png(path: Path) -> bool:
    """Whether a file is a 16-bit grey PNG, and so a slice and not a screenshot."""
    if path.suffix.lower() != ".png" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(26)[24:] == _DEEP_GREY


def is_ours(path: Path) -> bool:
    with Image.open(path) as picture:
        return str(picture.info.get("Software", "")).startswith(MAKER)


def open_image(path: Path) -> SpatialImage:
    with Image.open(path) as picture:
        if picture.mode not in ("1", "L", "I;16"):
            raise ValueError(f"this model takes a grey scan, not a picture of mode {picture.mode}")
        voxels = np.asarray(picture).T.astype(np.float32)
    in_hu = _DARK_HU[0] < np.percentile(voxels, 10) - _OFFSET < _DARK_HU[1]
    return nib.Nifti1Image(voxels - in_hu * _OFFSET, None, extra={"facts": Facts("CT" if in_hu else None)})


def save_image(image: SpatialImage, path: Path, maker: str | None) -> None:
    """Writes a slice in HU."""
    text = PngImagePlugin.PngInfo()
    if maker:
        text.add_text("Software", maker)
    stored = np.asarray(image.dataobj).T.round() + _OFFSET
    Image.fromarray(stored.clip(0, np.iinfo(np.uint16).max).astype(np.uint16)).save(path, pnginfo=text)
