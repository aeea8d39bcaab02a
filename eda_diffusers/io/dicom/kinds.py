"""Tells what a DICOM object, or one frame of it, is."""

import re

from pydicom import Dataset, uid

from ..facts import MAKER
from ..image_types import unfit_type, unfit_units
from .headers import frame_count, frame_value, numbers, strings

_SLICE_CLASSES = re.compile(r"(Legacy Converted )?(Enhanced )?(MR|CT|PET|Positron Emission Tomography) Image Storage")
_FRAME_TYPE_GROUPS = ("MRImageFrameTypeSequence", "CTImageFrameTypeSequence", "PETFrameTypeSequence")
_GE_PART_TAG = (0x0043, 0x102F)
_GE_PARTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}


def class_name(header: Dataset) -> str | None:
    """The name of the object's SOP class, or its UID if that is private."""
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(kind).name if kind else None


def is_image_class(header: Dataset) -> bool:
    """Whether the object should have pixels. One that names no class may, as may one that ends before its instance."""
    is_directory = header.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage
    is_cut_short = "SOPInstanceUID" not in header and not is_directory
    return is_cut_short or "Image Storage" in (class_name(header) or "Image Storage")


def is_ours(header: Dataset) -> bool:
    return str(header.get("DerivationDescription", "")).startswith(MAKER)


def unfit_frame(header: Dataset, frame: int) -> str | None:
    """What a frame is, unless it is known to be a plain slice."""

    def of_frame(keyword: str) -> object:
        values = (frame_value(header, frame, group, keyword) for group in _FRAME_TYPE_GROUPS)
        return next((value for value in values if value and value != header.get(keyword)), header.get(keyword))

    if (name := class_name(header)) and not _SLICE_CLASSES.fullmatch(name):
        return f"no slice of a scan, but a DICOM {name.removesuffix(' Storage')}"
    if header.get("SamplesPerPixel", 1) != 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        return "a colour picture"
    parts = strings(of_frame("ComplexImageComponent"))
    if str(header.get("Manufacturer", "GE")).upper().startswith("GE"):
        parts += [_GE_PARTS.get(int(code), "") for code in _ge_part(header)]
    kinds = strings(of_frame("FrameType") or header.get("ImageType"))
    units = frame_value(header, frame, "PixelValueTransformationSequence", "RescaleType")
    description = str(header.get("SeriesDescription", ""))
    return unfit_type(["", "", "", *parts]) or unfit_type(kinds, description) or unfit_units(units)


def _ge_part(header: Dataset) -> tuple[float, ...]:
    value = getattr(header.get(_GE_PART_TAG), "value", None)
    return (int.from_bytes(value[:2], "little"),) if isinstance(value, bytes) else numbers(value)


def unfit_file(header: Dataset) -> str | None:
    """What a file is, if none of its frames is a plain slice."""
    reasons = (unfit_frame(header, frame) for frame in range(frame_count(header)))
    first = next(reasons)
    return first if first and all(reasons) else None
