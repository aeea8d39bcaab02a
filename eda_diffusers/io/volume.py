"""A scan in memory, whatever form it came in, and the way back to that form."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.spatialimages import SpatialImage
from numpy.lib.recfunctions import structured_to_unstructured
from PIL import Image

from .photo import Photo
from .photo_files import SAVE_OPTIONS
from .volume_files import open_volume

REMOVED = " degradation"
"""Ends the header's description in an image of what was removed."""
_COLOURS = ((3, 3), (4, 4))
"""The last axis, and the values per voxel, of RGB and RGBA."""
_COMMENT = 6
"""The NIfTI extension code for plain text."""


@dataclass
class Volume:
    data: np.ndarray
    """(X, Y, Z, T) in float32. It may share memory with the caller's array: never write to it."""
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    source: Any

    @classmethod
    def of(cls, source: Any, spacing: Sequence[float] | None = None, modality: str | None = None) -> "Volume":
        """From a path, a nibabel image, a grey PIL image, or an array or tensor of two to four axes."""
        if isinstance(source, str | os.PathLike):
            source = open_volume(Path(source)).image
        if isinstance(source, SpatialImage):
            array = np.asanyarray(source.dataobj)
            if modality and (found := source.extra.get("modality")) not in (None, "OT", modality):
                raise ValueError(f"this model is for {modality} images, and this one is {found}")
            if spacing is None and (affine := _affine(source)) is not None:
                spacing = voxel_sizes(affine)
        elif isinstance(source, torch.Tensor):
            array = (source if source.is_complex() else source.float()).numpy(force=True)
        elif isinstance(source, Image.Image):
            if source.mode == "P" or len(source.getbands()) > 1:
                raise ValueError(f"this model takes a grey scan, not a picture of mode {source.mode}")
            array = np.asarray(source)
        elif isinstance(source, np.ndarray):
            array = source
        else:
            raise TypeError(f"expected a path, nibabel image, array or tensor, not {type(source).__name__}")

        if array.dtype.kind not in "buif":
            raise ValueError(f"voxels must be real numbers, not {array.dtype}; for complex data, take the magnitude")
        if array.ndim < 2 or array.size == 0 or sum(n > 1 for n in array.shape[3:]) > 1:
            raise ValueError(f"expected a slice, a volume or a series of volumes, not shape {array.shape}")
        sizes = [1.0] * 3 if spacing is None else [float(mm) for mm in spacing]
        if len(sizes) not in (min(array.ndim, 3), 3) or not all(0 < mm < np.inf for mm in sizes):
            raise ValueError(f"spacing needs one positive size for each spatial axis, not {tuple(sizes)}")
        data = np.asarray(array, np.float32).reshape(*(*array.shape, 1)[:3], -1, order="A")
        if not data.flags.writeable or min(data.strides) < 0:  # torch takes neither
            data = data.copy(order="K")
        return cls(data, array.shape, (*sizes, min(sizes))[:3], source)

    @cached_property
    def orientation(self) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        """The data's axes in the order right, anterior, superior, and whether each runs the other way."""
        if (affine := _affine(self.source)) is None:
            return (0, 1, 2), (False,) * 3
        codes = nib.io_orientation(affine)
        axes = tuple(int(axis) for axis in np.argsort(codes[:, 0]))
        return axes, tuple(bool(codes[axis, 1] < 0) for axis in axes)

    def upright(self, data: np.ndarray) -> np.ndarray:
        """A view of (X, Y, Z, T) voxels whose axes run right, anterior and superior."""
        axes, flips = self.orientation
        return data.transpose(*axes, 3)[tuple(slice(None, None, -1 if flip else 1) for flip in flips)]

    def align_mask(self, source: Any) -> np.ndarray:
        """A mask as booleans on this volume's (X, Y, Z) grid, turned to its orientation if need be."""
        mask = Volume.of(self._grey_mask(source))
        region = mask.data[..., 0] > 0
        if mask.data.shape[3] > 1:
            raise ValueError(f"the mask must be one volume, not a series of shape {mask.shape}")
        ours, theirs = _affine(self.source), _affine(mask.source)
        if ours is not None and theirs is not None:
            turn = nib.io_orientation(np.linalg.solve(ours, theirs))
            theirs = theirs @ nib.orientations.inv_ornt_aff(turn, region.shape)
            region = nib.apply_orientation(region, turn)
            corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(region.shape) - 1)
            drift = np.abs(apply_affine(np.linalg.solve(ours, theirs), corners) - corners).max()
            if region.shape == self.data.shape[:3] and drift > 0.25:
                raise ValueError(f"the mask lies up to {drift:.1f} voxels off the image; resample it to the image")
        if region.shape != self.data.shape[:3]:
            raise ValueError(f"the mask has shape {mask.shape}, but the image has {self.shape}")
        return region.copy()

    def _grey_mask(self, source: Any) -> Any:
        """A mask without its colour channels, if it has any."""
        if isinstance(source, Image.Image):
            return Photo.of(source).marked()
        if isinstance(source, str | os.PathLike):
            try:
                if Path(source).suffix.lower() in SAVE_OPTIONS:
                    return Photo.of(source).marked().T  # A slice that is read from a file has its columns first.
                source = open_volume(Path(source)).image
            except ValueError as error:
                raise ValueError(f"the mask {source} is unusable: {error}") from error
        values = np.asanyarray(source.dataobj) if isinstance(source, SpatialImage) else source
        if not isinstance(values, np.ndarray):
            return source
        if values.dtype.names:  # NIfTI's RGB type
            values = structured_to_unstructured(values)
        elif values.dtype != np.uint8 or (values.shape[-1], values.size / self.data[..., 0].size) not in _COLOURS:
            return source
        marked = values[..., :3].max(-1)
        return nib.Nifti1Image(marked, source.affine) if isinstance(source, SpatialImage) else marked

    def like(self, data: np.ndarray, output_type: str | None, maker: str) -> Any:
        """(X, Y, Z, T) voxels in the source's form, or as `output_type`. T may be 1 where the source is a series."""
        data = data.reshape(self.shape if data.shape == self.data.shape else self.shape[:3], order="A")
        source = self.source
        if output_type == "nibabel" or (output_type is None and isinstance(source, SpatialImage)):
            return self._nibabel(data, maker)
        if output_type == "pt" or (output_type is None and isinstance(source, torch.Tensor)):
            return torch.from_numpy(data).to(source.device if isinstance(source, torch.Tensor) else "cpu")
        return Image.fromarray(data) if output_type is None and isinstance(source, Image.Image) else data

    def _nibabel(self, data: np.ndarray, maker: str) -> SpatialImage:
        source = self.source
        if not isinstance(source, SpatialImage):
            image = nib.Nifti1Image(data, np.diag([*self.spacing, 1]))
        else:
            image = type(source)(data, source.affine, source.header)
        image.set_data_dtype(np.float32)
        if isinstance(image, nib.Nifti1Pair):
            header = image.header
            if earlier := header["descrip"].item():
                header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT, earlier))
            header["descrip"] = f"{maker}; ".encode() + earlier if earlier else maker.encode()
            if maker.endswith(REMOVED):  # The scan's display range does not suit it.
                header["cal_min"] = header["cal_max"] = 0
        return image


def _affine(source: Any) -> np.ndarray | None:
    if not isinstance(source, SpatialImage) or (affine := source.affine) is None:
        return None
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4:
        raise ValueError("the header's affine is singular or not finite")
    return np.asarray(affine)
