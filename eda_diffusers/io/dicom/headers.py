"""Reads DICOM files and their attributes, wherever a classic or an enhanced file keeps them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid

_PREAMBLE = 128
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
"""A file without a preamble starts with its meta information or its identifying group."""


def looks_like_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_PREAMBLE + 4)
    return start[_PREAMBLE:] == b"DICM" or (start[:2] in _FIRST_GROUPS and start[3:4] == b"\0")


def read_file(path: Path, with_pixels: bool = False) -> Dataset:
    with warnings.catch_warnings(action="ignore"):
        dataset = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def stored_pixels(path: Path) -> tuple[Dataset, np.ndarray]:
    """A file, and its stored values as (frames, rows, columns)."""
    try:
        dataset = read_file(path, with_pixels=True)
        return dataset, dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    except (AttributeError, EOFError, RuntimeError, ValueError) as error:
        raise ValueError(f"{path.name} is truncated or cannot be decoded ({str(error).splitlines()[0]})") from error


def frame_count(header: Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def frame_value(header: Dataset, frame: int, group: str, keyword: str, default: Any = None) -> Any:
    """An attribute of one frame: from its functional group, the shared one, or the top of the file."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if header.get(sequence) and (items := header[sequence][index].get(group)) and keyword in items[0]:
            return items[0].get(keyword)
    return default if header.get(keyword) is None else header.get(keyword)


def numbers(value: Any) -> tuple[float, ...]:
    """An attribute's numbers. A private one whose type the file does not state has none."""
    value = getattr(value, "value", value)
    try:
        return () if value is None or isinstance(value, bytes) else tuple(np.ravel(np.array(value, float)).tolist())
    except TypeError, ValueError:
        return ()


def strings(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else [str(one) for one in value or ()]


def orientation(header: Dataset, frame: int = 0) -> np.ndarray:
    """The directions of a row and of a column, as (2, 3)."""
    cosines = frame_value(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient", (1, 0, 0, 0, 1, 0))
    return np.array(cosines, float).reshape(2, 3)


def padding_range(header: Dataset) -> tuple[int, int] | None:
    """The lowest and highest stored value that mean "outside the image"."""
    ends = [header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    kind = "i2" if header.get("PixelRepresentation") else "u2"  # Writers often give the attribute the wrong sign.
    values = [int(np.array(end).astype(kind)) for end in ends if isinstance(end, int)]
    return (min(values), max(values)) if values else None
