"""A scan in memory, whatever form it came in, and the way back to that form."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from nibabel.affines import voxel_sizes
from nibabel.spatialimages import SpatialImage
from PIL import Image

from . import toolkits
from .facts import Facts, Unfit
from .volume_files import open_volume

_COMMENT = 6
"""The NIfTI extension code for plain text."""
_MOST_CHANNELS = 4
_FLAT_SHARE = 0.6
"""In a label map, more than this share of the voxels equal their neighbour. Noise leaves a scan far fewer."""
_LARGEST_FIRST_LABEL = 4


@dataclass
class Volume:
    """A slice, a volume or a series of volumes.

    Example:
        >>> volume = Volume.of(np.ones((16, 16, 4)), spacing=(1, 1, 3))
        >>> volume.like(2 * volume.data).shape
        (16, 16, 4)
    """

    data: np.ndarray
    """(X, Y, Z, T) in float32. It may share memory with the caller's array: never write to it."""
    shape: tuple[int, ...]
    """The same, with only the axes that the source has."""
    spacing: tuple[float, ...]
    source: Any
    affine: np.ndarray | None = None
    facts: Facts = field(default_factory=Facts)
    pack: Callable[[np.ndarray, Any], Any] | None = None
    """The way back to another toolkit's image."""
    has_channel: bool = False
    """Whether the source is an array with a first axis of one."""

    @classmethod
    def of(cls, source: Any, spacing: Sequence[float] | None = None) -> Volume:
        """Reads any form of scan.

        Args:
            source: A path, an array or tensor, a grey PIL image, or a nibabel, SimpleITK, ANTsPy, TorchIO or MONAI one.
            spacing: The voxel sizes, in the place of the source's own.
        """
        if isinstance(source, str | os.PathLike):
            source = open_volume(Path(source)).image
        affine, pack, has_channel = None, None, False
        if isinstance(source, SpatialImage):
            array, affine = np.asanyarray(source.dataobj), source.affine
        elif foreign := toolkits.unpack(source):
            array, affine, pack = foreign.voxels, foreign.affine, foreign.pack
        else:
            array = _plain_array(source)
            if has_channel := _has_channel(array):
                array = array[0]

        if array.dtype.kind not in "buif":
            raise ValueError(f"voxels must be real numbers, not {array.dtype}; for complex data, take the magnitude")
        if array.ndim < 2 or array.size == 0 or sum(n > 1 for n in array.shape[3:]) > 1:
            raise ValueError(f"expected a slice, a volume or a series of volumes, not shape {array.shape}")
        if affine is not None and (not np.isfinite(affine).all() or np.linalg.matrix_rank(affine) < 4):
            raise ValueError("the header's affine is singular or not finite")
        if spacing is None:
            spacing = [1.0] * 3 if affine is None else voxel_sizes(affine)
        sizes = [float(mm) for mm in spacing]
        if len(sizes) not in (min(array.ndim, 3), 3) or not all(0 < mm < np.inf for mm in sizes):
            raise ValueError(f"spacing needs one positive size for each spatial axis, not {tuple(sizes)}")
        data = np.asarray(array, np.float32).reshape(*(*array.shape, 1)[:3], -1, order="A")
        if not data.flags.writeable or min(data.strides) < 0:  # torch takes neither
            data = data.copy(order="K")
        return cls(data, array.shape, (*sizes, min(sizes))[:3], source, affine, Facts.of(source), pack, has_channel)

    def check_fit(self, modality: str | None) -> None:
        """Raises `Unfit` for what a model of this modality, or of any if None, should leave alone."""
        if reason := self.facts.against(modality):
            raise Unfit(reason)
        if _holds_labels(self.data[..., 0]):
            raise Unfit("a mask or a label map, by its values")

    @cached_property
    def orientation(self) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        """The data's axes in the order right, anterior, superior, and whether each runs the other way."""
        if self.affine is None:
            return (0, 1, 2), (False,) * 3
        codes = nib.io_orientation(self.affine)
        axes = tuple(int(axis) for axis in np.argsort(codes[:, 0]))
        return axes, tuple(bool(codes[axis, 1] < 0) for axis in axes)

    def upright(self, data: np.ndarray) -> np.ndarray:
        """A view of (X, Y, Z, T) voxels whose axes run right, anterior and superior."""
        axes, flips = self.orientation
        return data.transpose(*axes, 3)[tuple(slice(None, None, -1 if flip else 1) for flip in flips)]

    def enlarged(self, data: np.ndarray) -> Volume:
        """The volume that covers the same space with the more numerous voxels of `data`."""
        factors, finer = np.divide(data.shape[:3], self.data.shape[:3]), np.eye(4)
        finer[:3] = np.column_stack([np.diag(1 / factors), (1 / factors - 1) / 2])
        shape = (*data.shape[: min(len(self.shape), 3)], *self.shape[3:])
        affine = None if self.affine is None else self.affine @ finer
        return replace(self, data=data, shape=shape, spacing=tuple(self.spacing / factors), affine=affine)

    def like(
        self, data: np.ndarray, output_type: str | None = None, maker: str | None = None, is_map: bool = False
    ) -> Any:
        """The way back to the source's form.

        Args:
            data: (X, Y, Z, T) voxels. T may be 1 where the source is a series.
            output_type: "np", "pt" or "nibabel", in the place of the source's form.
            maker: What made the voxels, for the header's description. None leaves that as it is.
            is_map: Whether they are no longer the scan's kind of values, so that its display range does not suit.
        """
        data = data.reshape(self.shape if data.shape == self.data.shape else self.shape[:3], order="A")
        source = self.source
        if output_type == "nibabel" or (output_type is None and isinstance(source, SpatialImage)):
            return self._nibabel(data, maker, is_map)
        if output_type is None and self.pack:
            return self.pack(data, self.affine)
        data = data[None] if self.has_channel else data
        if output_type == "pt" or (output_type is None and isinstance(source, torch.Tensor)):
            return torch.from_numpy(data).to(source.device if isinstance(source, torch.Tensor) else "cpu")
        return Image.fromarray(data) if output_type is None and isinstance(source, Image.Image) else data

    def _nibabel(self, data: np.ndarray, maker: str | None, is_map: bool) -> SpatialImage:
        if isinstance(self.source, SpatialImage):
            image = type(self.source)(data, self.affine, self.source.header)
        else:
            image = nib.Nifti1Image(data, np.diag([*self.spacing, 1]) if self.affine is None else self.affine)
        image.set_data_dtype(data.dtype)
        header = image.header
        if maker and isinstance(header, nib.AnalyzeHeader):
            earlier = header["descrip"].item()
            if earlier and isinstance(image, nib.Nifti1Pair):
                header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT, earlier))
            header["descrip"] = f"{maker}; ".encode() + earlier if earlier else maker.encode()
            if is_map:
                header["cal_min"] = header["cal_max"] = 0
        return image


def _holds_labels(voxels: np.ndarray) -> bool:
    """Whether the voxels are flat regions of whole numbers that count from about one, or of black and white."""
    probe = voxels[:, ::4, ::4]
    marked = probe[1:] != 0
    values, neighbours = probe[1:][marked], probe[:-1][marked]
    if not len(values) or np.mean(values == neighbours) < _FLAT_SHARE or (values != np.round(values)).any():
        return False
    return bool(0 < values.min() <= _LARGEST_FIRST_LABEL or (values == np.iinfo(np.uint8).max).all())


def _plain_array(source: Any) -> np.ndarray:
    if isinstance(source, torch.Tensor):
        return (source if source.is_complex() else source.float()).numpy(force=True)
    if isinstance(source, Image.Image):
        if source.mode == "P" or len(source.getbands()) > 1:
            raise ValueError(f"this model takes a grey scan, not a picture of mode {source.mode}")
        return np.asarray(source)
    if not isinstance(source, np.ndarray):
        raise TypeError(f"expected a path, an image, an array or a tensor, not {type(source).__name__}")
    return source


def _has_channel(array: np.ndarray) -> bool:
    """Whether an array is (1, X, Y, Z). One that may hold several channels first is refused."""
    if array.ndim != 4 or len(array) > _MOST_CHANNELS:
        return False
    if len(array) > 1:
        raise ValueError(f"shape {array.shape} seems to have its channels first: move them last, as (X, Y, Z, T)")
    return True
