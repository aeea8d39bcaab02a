"""NRRD and MetaImage files, and SimpleITK's images."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.spatialimages import SpatialImage

from .facts import LPS_TO_RAS, MAKER, check_size
from .nibabel_files import affine_in_mm, as_nifti, repetition_seconds

NRRD_SUFFIXES = (".nrrd", ".nhdr")
SUFFIXES = (*NRRD_SUFFIXES, ".mha", ".mhd")

_MARK = "restored_by"
_MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
_OF_THE_OLD_DATA = (
    *("type", "encoding", "endian", "data file", "datafile", "byte skip", "byteskip", "line skip", "lineskip"),
    *("min", "max", "old min", "oldmin", "old max", "oldmax"),
)


@dataclass
class ItkHeader:
    tags: dict[str, str] = field(default_factory=dict)
    """Its key-value pairs."""
    nrrd: dict[str, Any] | None = None
    """All of an NRRD's fields, since ITK drops some, such as the measurement frame of its gradients."""

    @property
    def is_ours(self) -> bool:
        return self.tags.get(_MARK, "").startswith(MAKER)

    @property
    def unfit(self) -> str | None:
        return "a segmentation" if any(key.startswith("Segment") for key in self.tags) else None

    @property
    def b_values(self) -> np.ndarray | None:
        """A diffusion NRRD gives the largest, and scales each gradient by the root of its share."""
        gradients = [value.split() for key, value in sorted(self.tags.items()) if key.startswith("DWMRI_gradient_")]
        if not gradients:
            return None
        return np.asarray(float(self.tags.get("DWMRI_b-value", 1000)) * np.square(np.array(gradients, float)).sum(1))


def affine_of(spacing: Any, direction: Any, origin: Any) -> np.ndarray:
    """nibabel's affine from ITK's geometry, of any rank."""
    rank, affine = len(spacing), np.eye(4)
    space = min(rank, 3)
    affine[:space, :space] = (np.reshape(direction, (rank, rank)) * spacing)[:space, :space]
    affine[:space, 3] = origin[:space]
    return LPS_TO_RAS @ affine


def voxels_of(image: Any) -> np.ndarray:
    """A SimpleITK image's values as (X, Y[, Z[, T]]). A vector in each voxel is a series."""
    import SimpleITK as sitk

    voxels = sitk.GetArrayFromImage(image).T
    if image.GetNumberOfComponentsPerPixel() == 1:
        return np.asarray(voxels)
    if image.GetDimension() != 3:
        raise ValueError("this is a colour picture, not a scan")
    return np.moveaxis(voxels, 0, -1)


def to_itk(voxels: np.ndarray, affine: np.ndarray, seconds: float | None = None, as_vectors: bool = False) -> Any:
    """The inverse of `voxels_of` and `affine_of`."""
    import SimpleITK as sitk

    as_vectors = as_vectors and voxels.ndim == 4
    image = sitk.GetImageFromArray(np.moveaxis(voxels.T, 0, -1) if as_vectors else voxels.T, as_vectors)
    rank, lps, spacing, direction = image.GetDimension(), LPS_TO_RAS @ affine, voxel_sizes(affine), np.eye(4)
    direction[:3, :3] = lps[:3, :3] / spacing
    image.SetSpacing([*spacing.tolist(), seconds or 1.0][:rank])
    image.SetOrigin([*lps[:3, 3].tolist(), 0.0][:rank])
    image.SetDirection(direction[:rank, :rank].ravel().tolist())
    return image


def _reader(path: Path) -> Any:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise ValueError("the file is truncated, empty or not a scan, or its data file is missing") from error
    return reader


def open_header(path: Path) -> ItkHeader:
    reader = _reader(path)
    tags = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if not key.startswith(("ITK_", "NRRD_"))}
    if path.suffix.lower() not in NRRD_SUFFIXES:
        return ItkHeader(tags)
    import nrrd

    return ItkHeader(tags, nrrd.read_header(str(path)))


def open_image(path: Path, header: ItkHeader) -> SpatialImage:
    reader = _reader(path)
    check_size(reader.GetSize())
    try:
        stored = reader.Execute()
    except RuntimeError as error:
        raise ValueError("the file is truncated, or its data file is missing") from error
    affine = affine_of(stored.GetSpacing(), stored.GetDirection(), stored.GetOrigin())
    affine[:3] *= _MM_PER_UNIT.get((header.nrrd or {}).get("space units", ["mm"])[0], 1.0)
    return as_nifti(voxels_of(stored), affine, stored.GetSpacing()[3] if stored.GetDimension() > 3 else None)


def save_image(image: SpatialImage, path: Path, header: ItkHeader, maker: str | None) -> None:
    """The voxels go in the one file: a detached one could be an input's, and could not appear with its header."""
    import SimpleITK as sitk

    voxels, mark = np.asanyarray(image.dataobj), {_MARK: maker} if maker else {}
    is_nrrd = path.suffix.lower() in NRRD_SUFFIXES
    attached = path.with_suffix(".nrrd" if is_nrrd else ".mha")
    if is_nrrd and header.nrrd is not None:
        _save_like(voxels, attached, header.nrrd | mark)
    else:
        stored = to_itk(voxels, affine_in_mm(image), repetition_seconds(image))
        for key, value in (header.tags | mark).items():
            if value:
                stored.SetMetaData(key, value)
        try:
            sitk.WriteImage(stored, attached, useCompression=True, compressionLevel=1)
        except RuntimeError as error:
            raise OSError(str(error).splitlines()[-1]) from error
    attached.replace(path)


def _save_like(voxels: np.ndarray, path: Path, fields: dict[str, Any]) -> None:
    """An NRRD with the source's own fields and order of axes."""
    import nrrd

    listed = [axis for axis, kind in enumerate(fields.get("kinds", ())) if kind not in ("domain", "space", "time")]
    if listed and voxels.ndim == 4:
        voxels = np.moveaxis(voxels, 3, listed[0])
    kept = {key: value for key, value in fields.items() if key not in _OF_THE_OLD_DATA}
    nrrd.write(str(path), voxels.reshape(fields["sizes"]), {**kept, "encoding": "gzip"}, compression_level=1)
