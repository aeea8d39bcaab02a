"""Masks and weight maps of scans, in any form and orientation, on their scan's grid."""

import os
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from nibabel.spatialimages import SpatialImage
from numpy.lib.recfunctions import structured_to_unstructured
from PIL import Image

from .photo import Photo
from .photo_files import SUFFIXES as PICTURE_SUFFIXES
from .volume import Volume
from .volume_files import open_volume

_COLOURS = ((3, 3), (4, 4))
"""The last axis, and the values per voxel, of RGB and RGBA."""
_LARGEST_DRIFT = 0.25
"""In voxels, at a corner."""


def aligned(source: Any, volume: Volume, what: str = "mask") -> np.ndarray:
    """A map's values on the volume's (X, Y, Z) grid, turned to its orientation if need be."""
    other = Volume.of(_grey(source, volume, what))
    values = other.data[..., 0]
    if other.data.shape[3] > 1:
        raise ValueError(f"the {what} must be one volume, not a series of shape {other.shape}")
    if volume.affine is not None and other.affine is not None:
        turn = nib.io_orientation(np.linalg.solve(volume.affine, other.affine))
        affine = other.affine @ nib.orientations.inv_ornt_aff(turn, values.shape)
        values = nib.apply_orientation(values, turn)
        corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(values.shape) - 1)
        drift = np.abs(apply_affine(np.linalg.solve(volume.affine, affine), corners) - corners).max()
        if values.shape == volume.data.shape[:3] and drift > _LARGEST_DRIFT:
            raise ValueError(f"the {what} lies up to {drift:.1f} voxels off the image; resample it to the image")
    if values.shape != volume.data.shape[:3]:
        raise ValueError(f"the {what} has shape {other.shape}, but the image has {volume.shape}")
    return values.copy(order="K") if min(values.strides) < 0 else values


def _grey(source: Any, volume: Volume, what: str) -> Any:
    """The map without its colour channels, if it has any."""
    if isinstance(source, Image.Image):
        return Photo.of(source).marked()
    if isinstance(source, str | os.PathLike):
        try:
            if Path(source).suffix.lower() in PICTURE_SUFFIXES:
                return Photo.of(source).marked().T  # A slice that is read from a file has its columns first.
            source = open_volume(Path(source)).image
        except ValueError as error:
            raise ValueError(f"the {what} {source} is unusable: {error}") from error
    values = np.asanyarray(source.dataobj) if isinstance(source, SpatialImage) else source
    if not isinstance(values, np.ndarray):
        return source
    if values.dtype.names:  # NIfTI's RGB type
        values = structured_to_unstructured(values)
    elif values.dtype != np.uint8 or (values.shape[-1], values.size / volume.data[..., 0].size) not in _COLOURS:
        return source
    marked = values[..., :3].max(-1)
    return nib.Nifti1Image(marked, source.affine) if isinstance(source, SpatialImage) else marked
