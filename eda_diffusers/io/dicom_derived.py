"""Writes a restored volume as a new DICOM series, derived from the one that it was read from."""

import math
from pathlib import Path

import numpy as np
import pydicom
from nibabel.spatialimages import SpatialImage
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DSfloat

from .dicom import Series, stored_pixels

# Each describes the old pixels or their encoding.
_STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
)


def _encoding(low: float, high: float, signed: bool, bits: int) -> tuple[bool, int, int]:
    """Signedness, bits, and a divisor for stored values: the series' own if they hold the range, else wider."""
    for is_signed, width in ((signed, bits), (signed, 16), (not signed, 16)):
        floor = -(2 ** (width - 1)) if is_signed else 0
        if width <= 16 and floor <= round(low) and round(high) < floor + 2**width:
            return is_signed, width, 1
    return True, 16, math.ceil(max(-low, high) / 32767)


def _mark_derived(dataset: Dataset, series_uid: str, maker: str) -> None:
    source = Dataset()
    source.ReferencedSOPClassUID, source.ReferencedSOPInstanceUID = dataset.SOPClassUID, dataset.SOPInstanceUID
    kinds = np.atleast_1d(dataset.get("ImageType", [])).tolist()
    if "PerFrameFunctionalGroupsSequence" in dataset:  # An enhanced image is always PRIMARY.
        dataset.ImageType = ["DERIVED", "PRIMARY", *kinds[2:]]
        for element in dataset.iterall():
            if element.keyword == "FrameType":
                element.value = ["DERIVED", *element.value[1:]]
    else:
        dataset.ImageType = ["DERIVED", "SECONDARY", *kinds[2:]]
        dataset.SourceImageSequence = [source]
    dataset.SeriesInstanceUID = series_uid
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
    dataset.SeriesNumber = int(dataset.get("SeriesNumber") or 0) + 1000
    dataset.SeriesDescription = f"{dataset.get('SeriesDescription', '')[:55]} restored".strip()
    dataset.DerivationDescription = f"{maker}; research use only".encode("ascii", "replace").decode()


def _scale_slopes(dataset: Dataset, factor: int) -> None:
    if not any(element.keyword == "RescaleSlope" for element in dataset.iterall()):
        dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType = 1, 0, "US"
    for element in dataset.iterall():
        if element.keyword == "RescaleSlope":
            element.value = DSfloat(float(element.value) * factor, auto_format=True)


def save_series(series: Series, image: SpatialImage, path: Path, as_folder: bool) -> None:
    """Writes uncompressed files under their own names in the folder `path`, or a series of one file at `path`."""
    voxels, files = np.asarray(image.dataobj), series.by_file()
    voxels = voxels.reshape(*voxels.shape[:3], -1, order="A")
    ends = [
        (value - plane.intercept) / plane.slope
        for planes in files.values()
        for plane, z, t in planes
        for value in (voxels[:, :, z, t].min(), voxels[:, :, z, t].max())
    ]
    was_signed = bool(series.first.PixelRepresentation)
    signed, bits, divisor = _encoding(min(ends), max(ends), was_signed, series.first.BitsStored)
    series_uid, maker = generate_uid(), image.header["descrip"].item().decode(errors="replace")
    if as_folder:
        path.mkdir()
    for source, planes in files.items():
        dataset, old = stored_pixels(source)
        stored = np.zeros(old.shape, "<i2" if signed else "<u2")
        for plane, z, t in planes:
            stored[plane.where] = np.rint((voxels[:, :, z, t].T - plane.intercept) / (plane.slope * divisor))
        for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
            if (value := dataset.get(keyword)) is not None:
                value = round(int(np.array(value).astype("i2" if was_signed else "u2")) / divisor)
                del dataset[keyword]
                if np.iinfo(stored.dtype).min <= value <= np.iinfo(stored.dtype).max:
                    dataset.add_new(keyword, "SS" if signed else "US", value)
        if divisor > 1:
            _scale_slopes(dataset, divisor)
        for keyword in _STALE:
            dataset.pop(keyword, None)
        _mark_derived(dataset, series_uid, maker)
        dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, bits, bits - 1
        dataset.PixelRepresentation = int(signed)
        dataset.add_new("PixelData", "OW", stored.tobytes())
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        pydicom.dcmwrite(path / source.name if as_folder else path, dataset, enforce_file_format=True)
