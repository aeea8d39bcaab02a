"""Scan files. Each format opens as a nibabel image, and saves one of the same shape back in that format."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError
from PIL import Image

if TYPE_CHECKING:
    from .dicom import Series

NIBABEL_SUFFIXES = (".nii", ".nii.gz", ".mgz", ".mgh")
ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
SUFFIXES = (*NIBABEL_SUFFIXES, *ITK_SUFFIXES, ".png")
MAX_VOXELS = 2**31
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_PNG_OFFSET = 32768


@dataclass
class VolumeFile:
    image: SpatialImage
    series: "Series | None" = None
    tags: dict[str, str] = field(default_factory=dict)
    """The key-value pairs of an NRRD or MetaImage header."""

    def save(self, image: SpatialImage, path: Path, into_folder: bool = False) -> None:
        """Writes the format that the path's suffix names. DICOM stays DICOM if it names none."""
        if self.series is not None and (into_folder or not path.name.lower().endswith(SUFFIXES)):
            from .dicom_derived import save_series

            return save_series(self.series, image, path, into_folder)
        if self.series is not None and not self.series.is_regular:
            raise ValueError("the slices are unevenly spaced, which only DICOM can hold: name a folder as the output")
        self.save_as_volume(image, path)

    def save_as_volume(self, image: SpatialImage, path: Path) -> None:
        name = path.name.lower()
        if name.endswith(NIBABEL_SUFFIXES):
            kind = nib.MGHImage if _is_mgh(path) else nib.Nifti1Image
            if kind is nib.MGHImage or not isinstance(image, kind):
                image = kind.from_image(image)
            return image.to_file_map(_file_map(kind, path))
        if name.endswith(ITK_SUFFIXES):
            return _save_itk(image, path, self.tags)
        if name.endswith(".png") and self.image.extra.get("modality") == "CT" and image.ndim == 2:
            stored = np.asarray(image.dataobj).T.round() + _PNG_OFFSET
            return Image.fromarray(stored.clip(0, 65535).astype(np.uint16)).save(path)
        raise ValueError(f"this scan is saved as {', '.join(NIBABEL_SUFFIXES + ITK_SUFFIXES)}, not as {path.name}")


def open_volume(source: "Path | Series") -> VolumeFile:
    """Reads a scan whole. A path with no known suffix is taken for DICOM: one file, or a folder of one series."""
    if isinstance(source, Path):
        source.stat()
        name = "" if source.is_dir() else source.name.lower()
        if name.endswith(NIBABEL_SUFFIXES):
            return VolumeFile(_open_nibabel(source))
        if name.endswith(ITK_SUFFIXES):
            return _open_itk(source)
        if name.endswith(".png"):
            return _open_png(source)
        from .dicom import only_series

        source = only_series(source)
    image = source.read()
    image.extra["modality"] = source.modality
    return VolumeFile(image, source)


def check_size(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise ValueError(f"an image of shape {shape} is past the limit of {MAX_VOXELS:,} voxels")


def _is_mgh(path: Path) -> bool:
    return path.suffix.lower() in (".mgz", ".mgh")


def _file_map(kind: type[SpatialImage], path: Path) -> Any:
    """In the place of nib.load and nib.save, which change a suffix that is in mixed case."""
    return kind.make_file_map({"image": str(path)})


def _open_nibabel(path: Path) -> SpatialImage:
    try:
        with ImageOpener(path) as file:
            second = nib.Nifti2Header.may_contain_header(file.read(nib.Nifti2Header.sizeof_hdr))
        kind = nib.MGHImage if _is_mgh(path) else nib.Nifti2Image if second else nib.Nifti1Image
        stored = kind.from_file_map(_file_map(kind, path), mmap=False)
        check_size(stored.shape)
        return type(stored)(np.asanyarray(stored.dataobj), stored.affine, stored.header)
    except (WrapStructError, HeaderDataError, EOFError, zlib.error, OSError) as error:
        raise ValueError(f"the file is truncated, empty or not a scan ({str(error).splitlines()[0]})") from error


def _open_itk(path: Path) -> VolumeFile:
    import SimpleITK as sitk

    try:
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        check_size(reader.GetSize())
        stored = reader.Execute()
    except RuntimeError as error:
        raise ValueError("the file is truncated, empty or not a scan, or its data file is missing") from error
    rank, affine = stored.GetDimension(), np.eye(4)
    space = min(rank, 3)
    affine[:space, :space] = (np.reshape(stored.GetDirection(), (rank, rank)) * stored.GetSpacing())[:space, :space]
    affine[:space, 3] = stored.GetOrigin()[:space]
    voxels = sitk.GetArrayFromImage(stored).T
    if stored.GetNumberOfComponentsPerPixel() > 1:  # A series, stored as a vector in each voxel.
        if rank != 3:
            raise ValueError("the file holds a colour picture, not a scan")
        voxels = np.moveaxis(voxels, 0, -1)
    tags = {key: stored.GetMetaData(key) for key in stored.GetMetaDataKeys() if not key.startswith(("ITK_", "NRRD_"))}
    return VolumeFile(nib.Nifti2Image(voxels, LPS_TO_RAS @ affine, dtype=voxels.dtype), tags=tags)


def _save_itk(image: SpatialImage, path: Path, tags: dict[str, str]) -> None:
    import SimpleITK as sitk

    voxels, affine, rank = (
        np.asarray(image.dataobj),
        np.eye(4) if image.affine is None else LPS_TO_RAS @ image.affine,
        min(image.ndim, 3),
    )
    stored = sitk.GetImageFromArray(np.moveaxis(voxels.T, 0, -1) if image.ndim == 4 else voxels.T, image.ndim == 4)
    spacing = voxel_sizes(affine)
    stored.SetSpacing(spacing[:rank].tolist())
    stored.SetOrigin(affine[:rank, 3].tolist())
    stored.SetDirection((affine[:3, :3] / spacing)[:rank, :rank].ravel().tolist())
    maker = (
        {"restored_by": image.header["descrip"].item().decode(errors="replace")} if "descrip" in image.header else {}
    )
    for key, value in {**tags, **maker}.items():
        if value:
            stored.SetMetaData(key, value)
    # The voxels always go in the one file: a detached one could be an input's, and could not appear with its header.
    attached = path.with_suffix(".mha" if path.suffix.lower() in (".mha", ".mhd") else ".nrrd")
    try:
        sitk.WriteImage(stored, attached, useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(str(error).splitlines()[-1]) from error
    attached.replace(path)


def is_deep_png(path: Path) -> bool:
    """Whether a file is a 16-bit grey PNG, and so a slice and not a screenshot."""
    if path.suffix.lower() != ".png" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(26)[24:] == b"\x10\x00"


def _open_png(path: Path) -> VolumeFile:
    """DeepLesion's format, HU + 32768 in 16 bits. Any other grey PNG is a plain slice."""
    with Image.open(path) as picture:
        if picture.mode not in ("1", "L", "I;16"):
            raise ValueError(f"this model takes a grey scan, not a picture of mode {picture.mode}")
        voxels = np.asarray(picture).T.astype(np.float32)
    is_ct = _PNG_OFFSET - 3100 < np.percentile(voxels, 10) < _PNG_OFFSET + 500
    return VolumeFile(nib.Nifti1Image(voxels - is_ct * _PNG_OFFSET, None, extra={"modality": "CT" if is_ct else None}))
