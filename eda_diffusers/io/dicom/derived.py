"""Writes a restored volume as a new DICOM series, derived from the one that it was read from."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.valuerep import DSfloat

from .headers import frame_count, padding_range, stored_pixels
from .planes import Plane
from .provenance import mark_derived, own_group, unshare
from .series import Series

_BITS = 16


class Encoding(NamedTuple):
    signed: bool
    bits: int
    divisor: int = 1
    """The restored frames' stored values are divided by it, and their slope is multiplied."""

    def holds(self, low: float, high: float) -> bool:
        floor = -(2 ** (self.bits - 1)) if self.signed else 0
        return floor <= round(low / self.divisor) and round(high / self.divisor) < floor + 2**self.bits


def _encoding(header: Dataset, restored: list[float], kept: list[float]) -> Encoding:
    """The series' own if it holds all stored values, or else the least wider one."""
    signed, (low, high) = bool(header.PixelRepresentation), (min(restored), max(restored))
    coarse_unsigned = Encoding(False, _BITS, max(math.ceil(high / (2**_BITS - 1)), 1))
    coarse_signed = Encoding(True, _BITS, max(math.ceil(max(-low, high) / (2 ** (_BITS - 1) - 1)), 1))
    exact = [Encoding(signed, min(header.BitsStored, _BITS)), Encoding(signed, _BITS), Encoding(not signed, _BITS)]
    for encoding in (*exact, coarse_unsigned, coarse_signed):
        if encoding.holds(low, high) and all(encoding._replace(divisor=1).holds(value, value) for value in kept):
            return encoding
    raise ValueError("the restored and the untouched values do not fit one 16-bit type: save the scan as NIfTI")


def save_series(series: Series, voxels: np.ndarray, description: str, place: Callable[[Path], Path]) -> None:
    """Writes uncompressed files.

    Args:
        series: The source.
        voxels: Its new values, in the shape that `Series.read` gave.
        description: What made them.
        place: Gives the new file's path from the old one's.
    """
    voxels, files = voxels.reshape(*voxels.shape[:3], -1, order="A"), series.by_file()
    restored: list[float] = []
    kept: list[float] = []
    for path, planes in files.items():
        for plane, z, t in planes:
            ends = voxels[:, :, z, t].min(), voxels[:, :, z, t].max()
            restored += [(float(value) - plane.intercept) / plane.slope for value in ends]
        kept += padding_range(series.headers[path]) or ()
        if len({plane.where[0] for plane, _, _ in planes}) < frame_count(series.headers[path]):
            others = np.delete(stored_pixels(path)[1], [plane.where[0] for plane, _, _ in planes], axis=0)
            kept += [int(others.min()), int(others.max())]
    encoding, series_uid = _encoding(series.first, restored, kept), uid.generate_uid()

    for path, planes in files.items():
        dataset, old = stored_pixels(path)
        _store(dataset, old, [(plane, voxels[:, :, z, t].T) for plane, z, t in planes], encoding)
        mark_derived(dataset, series_uid, description)
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        pydicom.dcmwrite(place(path), dataset, enforce_file_format=True)


def _store(dataset: Dataset, old: np.ndarray, planes: list[tuple[Plane, np.ndarray]], encoding: Encoding) -> None:
    """Puts the planes' new values in the file. Other frames, and padding, keep theirs."""
    stored, padding = old.astype("<i2" if encoding.signed else "<u2"), padding_range(dataset)
    for plane, values in planes:
        before, exact = old[plane.where], (values - plane.intercept) / plane.slope
        new = np.rint(exact / encoding.divisor)
        if padding:
            low, high = padding
            was_padding = (before >= low) & (before <= high)
            # Tissue must not land on a value that means padding, so it steps back to the side that it came from.
            new = np.where((new >= low) & (new <= high), np.where(before > high, high + 1, low - 1), new)
            new = np.where(was_padding & (np.abs(exact - before) < 0.5), before, new)
        stored[plane.where] = new
    if padding:
        for keyword in {"PixelPaddingValue", "PixelPaddingRangeLimit"} & set(dataset.dir()):
            value = min(padding, key=lambda end: (end - dataset[keyword].value) % 2**_BITS)
            dataset.add_new(keyword, "SS" if encoding.signed else "US", value)
    if encoding.divisor > 1:
        _scale_slopes(dataset, [plane for plane, _ in planes], encoding.divisor)
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = _BITS, encoding.bits, encoding.bits - 1
    dataset.PixelRepresentation = int(encoding.signed)
    dataset.add_new("PixelData", "OW", stored.tobytes())


def _scale_slopes(dataset: Dataset, planes: list[Plane], factor: int) -> None:
    holders, keyword = {}, "PixelValueTransformationSequence"
    for frame, groups in enumerate(dataset.get("PerFrameFunctionalGroupsSequence") or []):
        [holders[frame]] = groups.PixelValueTransformationSequence = own_group(dataset, groups, keyword) or [Dataset()]
    unshare(dataset, keyword)
    for plane in planes:
        holder = holders.get(plane.where[0], dataset)
        holder.RescaleSlope = DSfloat(plane.slope * factor, auto_format=True)
        holder.RescaleIntercept = DSfloat(plane.intercept, auto_format=True)
        holder.RescaleType = holder.get("RescaleType") or ("HU" if dataset.get("Modality") == "CT" else "US")
