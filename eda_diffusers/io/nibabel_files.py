"""NIfTI, Analyze and MGZ files, through nibabel."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError

from .facts import MAKER, check_size

MGH_SUFFIXES = (".mgz", ".mgh")
PAIR_SUFFIXES = (".hdr", ".img", ".hdr.gz", ".img.gz")
SUFFIXES = (".nii", ".nii.gz", *MGH_SUFFIXES, *PAIR_SUFFIXES)

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_NIFTI1_LARGEST_SIDE = 32767
_MGH_COMMAND_TAG = 3
"""FreeSurfer's tag for a command that made the file."""
_MGH_TAIL = 512
_SHEAR = 1e-3
"""The largest cosine between two axes that ITK takes for a right angle."""
_DAMAGED = (WrapStructError, HeaderDataError, EOFError, zlib.error, OSError)


def pair_of(path: Path) -> tuple[Path, Path]:
    """The header and the data file of an Analyze or NIfTI pair, from either."""
    at = max(path.name.lower().rfind(suffix) for suffix in (".hdr", ".img"))
    case = str.upper if path.name[at : at + 4].isupper() else str.lower
    header, data = (path.with_name(path.name[:at] + case(suffix) + path.name[at + 4 :]) for suffix in (".hdr", ".img"))
    return header, data


def _file_map(kind: type[SpatialImage], path: Path) -> Any:
    """In the place of nib.load and nib.save, which change a suffix that is in mixed case."""
    if path.name.lower().endswith(PAIR_SUFFIXES):
        header, data = pair_of(path)
        files = {"header": header, "image": data, "mat": header.with_suffix(".mat")}
        return kind.make_file_map({key: str(file) for key, file in files.items()})
    return kind.make_file_map({"image": str(path)})


def _stored_kind(path: Path) -> type[SpatialImage]:
    if path.suffix.lower() in MGH_SUFFIXES:
        return nib.MGHImage
    is_pair = path.name.lower().endswith(PAIR_SUFFIXES)
    with ImageOpener(pair_of(path)[0] if is_pair else path) as file:
        start = file.read(nib.Nifti2Header.sizeof_hdr)
    if nib.Nifti2Header.may_contain_header(start):
        return nib.Nifti2Pair if is_pair else nib.Nifti2Image
    if is_pair:
        return nib.Nifti1Pair if nib.Nifti1Header.may_contain_header(start) else nib.Spm2AnalyzeImage
    return nib.Nifti1Image


def open_image(path: Path, with_voxels: bool = True) -> SpatialImage:
    try:
        kind = _stored_kind(path)
        stored = kind.from_file_map(_file_map(kind, path), mmap=False)
        check_size(stored.shape)
        return kind(np.asanyarray(stored.dataobj), stored.affine, stored.header) if with_voxels else stored
    except _DAMAGED as error:
        raise ValueError(f"the file is truncated, empty or not a scan ({str(error).splitlines()[0]})") from error


def description(image: SpatialImage) -> str:
    header = image.header
    return header["descrip"].item().decode(errors="replace") if isinstance(header, nib.AnalyzeHeader) else ""


def is_ours(path: Path, image: SpatialImage) -> bool:
    if not isinstance(image, nib.MGHImage):
        return description(image).startswith(MAKER)
    try:
        with ImageOpener(path) as file:
            file.seek(image.header.get_footer_offset())
            return MAKER.encode() in file.read(_MGH_TAIL)
    except _DAMAGED:
        return False  # Reading its voxels will say what is wrong.


def unfit_intent(image: SpatialImage) -> str | None:
    intent = image.header.get_intent()[0] if isinstance(image, nib.Nifti1Pair) else "none"
    return None if intent in ("none", "time series") else f"no plain image by its NIfTI intent ({intent})"


def affine_in_mm(image: SpatialImage) -> np.ndarray:
    unit = image.header.get_xyzt_units()[0] if isinstance(image, nib.Nifti1Pair) else "mm"
    factor = _MM_PER_UNIT.get(unit, 1.0)
    return np.diag([factor] * 3 + [1.0]) @ (np.eye(4) if image.affine is None else image.affine)


def repetition_seconds(image: SpatialImage) -> float | None:
    if isinstance(image, nib.MGHImage):
        return float(image.header["tr"]) / 1000 or None
    if isinstance(image, nib.Nifti1Pair) and (unit := image.header.get_xyzt_units()[1]) in _SECONDS_PER_UNIT:
        return float(image.header["pixdim"][4]) * _SECONDS_PER_UNIT[unit]
    return float(image.header.get_zooms()[3]) if image.ndim > 3 else None


def is_sheared(image: SpatialImage) -> bool:
    axes = affine_in_mm(image)[:3, :3]
    axes = axes / np.linalg.norm(axes, axis=0)
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() > _SHEAR)


def as_nifti(voxels: np.ndarray, affine_mm: np.ndarray, seconds: float | None, pair: bool = False) -> nib.Nifti1Pair:
    """NIfTI-1, which ITK opens, unless the image is too large for it."""
    kinds = (nib.Nifti1Image, nib.Nifti1Pair), (nib.Nifti2Image, nib.Nifti2Pair)
    image = kinds[max(voxels.shape) > _NIFTI1_LARGEST_SIDE][pair](voxels, affine_mm, dtype=voxels.dtype)
    image.header.set_xyzt_units("mm", "sec" if seconds else None)
    if seconds:
        image.header["pixdim"][4] = seconds
    return image


def save_image(image: SpatialImage, path: Path, maker: str | None) -> None:
    """Writes the format that the path's suffix names, with as much of the header as that can hold."""
    voxels, is_pair = np.asanyarray(image.dataobj), path.name.lower().endswith(PAIR_SUFFIXES)
    affine, seconds = affine_in_mm(image), repetition_seconds(image)
    if path.suffix.lower() in MGH_SUFFIXES:
        return _save_mgh(image if isinstance(image, nib.MGHImage) else _as_mgh(voxels, affine, seconds), path, maker)
    if isinstance(image, nib.Nifti1Pair):
        second = isinstance(image.header, nib.Nifti2Header)
        kind = ((nib.Nifti1Image, nib.Nifti1Pair), (nib.Nifti2Image, nib.Nifti2Pair))[second][is_pair]
        image = image if type(image) is kind else kind.from_image(image)
    else:
        text = description(image) or maker or ""
        image = as_nifti(voxels, affine, seconds, is_pair)
        image.header["descrip"] = text.encode()
    if path.name.lower().endswith(".nii.gz"):
        with _compressed(path) as file:
            image.to_stream(file)
    else:
        image.to_file_map(_file_map(type(image), path))


@contextmanager
def _compressed(path: Path) -> Iterator[Any]:
    """Gzip by ISA-L, several times as fast as zlib. With no name or time in it, equal scans give equal files."""
    packed = BytesIO()  # A gzip file that meets a full disk prints a traceback when it is collected.
    with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=packed, mtime=0) as file:
        yield file
    path.write_bytes(packed.getbuffer())


def _as_mgh(voxels: np.ndarray, affine: np.ndarray, seconds: float | None) -> nib.MGHImage:
    image = nib.MGHImage(voxels if voxels.dtype == np.uint8 else voxels.astype(np.float32, copy=False), affine)
    image.header["tr"] = 1000 * (seconds or 0)
    return image


def _save_mgh(image: nib.MGHImage, path: Path, maker: str | None) -> None:
    content = image.to_bytes()
    if maker:
        text = maker.encode() + b"\0"
        content += struct.pack(">iq", _MGH_COMMAND_TAG, len(text)) + text
    with ImageOpener(path, "wb") as file:
        file.write(content)
