"""The slices in one DICOM file: its frames, or the tiles of a mosaic."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from .headers import frame_count, frame_value, numbers, orientation, strings
from .kinds import unfit_frame

PARALLEL = 0.01
"""The largest difference between the direction cosines of parallel slices."""

_CONTRAST = (
    ("MREchoSequence", "EffectiveEchoTime"),
    ("", "EchoTime"),
    ("", "EchoNumbers"),
    ("MRModifierSequence", "InversionTimes"),
    ("", "InversionTime"),
    ("MRTimingAndRelatedParametersSequence", "FlipAngle"),
)
_TIME = (
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("", "TemporalPositionIdentifier"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("", "TriggerTime"),
    ("", "AcquisitionNumber"),
    ("FrameContentSequence", "FrameAcquisitionNumber"),
    ("", "AcquisitionDate"),
    ("", "AcquisitionTime"),
)
"""Each as its functional group, if it has one, and its keyword; the first that differs decides the order."""
_PRIVATE_B_VALUES = {"SIEMENS": (0x0019, 0x100C), "GE": (0x0043, 0x1039), "PHILIPS": (0x2001, 0x1003)}
_GE_B_VALUE_FLAG = 10**9
"""Some GE versions add this to the b-value."""
_UIH_SLICES = (0x0065, 0x1051)

Key = tuple[tuple[float, ...], ...]


@dataclass
class Plane:
    path: Path
    where: tuple[int, slice, slice]
    """In the file's (frames, rows, columns)."""
    position: np.ndarray
    slope: float
    intercept: float
    contrast: Key
    """Its echo, inversion and flip angle."""
    diffusion: Key
    """Its b-value and its gradient."""
    time: Key


def planes_of(path: Path, header: Dataset) -> list[Plane]:
    """The plain slices of a file. If it has none, all of its frames."""
    frames = list(range(frame_count(header)))
    if len(frames) > 1:
        frames = [frame for frame in frames if not unfit_frame(header, frame)] or frames
        cosines = orientation(header, frames[0])
        if not all(np.allclose(orientation(header, frame), cosines, atol=PARALLEL) for frame in frames):
            raise ValueError(f"the frames of {path.name} are not parallel")
    planes, kinds = [_plane(path, header, frame) for frame in frames], strings(header.get("ImageType"))
    if "MOSAIC" in kinds:
        return _siemens_tiles(planes[0], header)
    return _uih_tiles(planes[0], header) if "VFRAME" in kinds else planes


def _plane(path: Path, header: Dataset, frame: int) -> Plane:
    def key(attributes: tuple[tuple[str, str], ...]) -> Key:
        return tuple(numbers(frame_value(header, frame, group, keyword)) for group, keyword in attributes)

    number = int(header.get("InstanceNumber") or 0)
    position = frame_value(header, frame, "PlanePositionSequence", "ImagePositionPatient", (0, 0, number + frame))
    slope, intercept = (
        float(frame_value(header, frame, "PixelValueTransformationSequence", keyword, default))
        for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
    )
    where = frame, slice(0, header.Rows), slice(0, header.Columns)
    time = (*key(_TIME), (number, frame))
    return Plane(
        path, where, np.array(position, float), slope, intercept, key(_CONTRAST), _diffusion(header, frame), time
    )


def _diffusion(header: Dataset, frame: int) -> Key:
    b_value = numbers(frame_value(header, frame, "MRDiffusionSequence", "DiffusionBValue"))
    for maker, tag in _PRIVATE_B_VALUES.items():
        if not b_value and str(header.get("Manufacturer", "")).upper().startswith(maker):
            b_value = tuple(value % _GE_B_VALUE_FLAG for value in numbers(header.get(tag))[:1])
    nested = frame_value(header, frame, "MRDiffusionSequence", "DiffusionGradientDirectionSequence")
    gradient = numbers((nested[0] if nested else header).get("DiffusionGradientOrientation"))
    return b_value, tuple(round(part, 2) for part in gradient)


def _tiles(whole: Plane, height: int, width: int, across: int, positions: list[np.ndarray]) -> list[Plane]:
    tiles = []
    for index, position in enumerate(positions):
        row, column = divmod(index, across)
        where = 0, slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)
        tiles.append(replace(whole, where=where, position=position))
    return tiles


def _siemens_tiles(whole: Plane, header: Dataset) -> list[Plane]:
    with warnings.catch_warnings(action="ignore"):  # nibabel calls its DICOM reader experimental.
        from nibabel.nicom.dicomwrappers import wrapper_from_data
    mosaic = wrapper_from_data(header)
    if not mosaic.is_mosaic:
        raise ValueError(f"{whole.path.name} is a mosaic that has lost its Siemens header: convert it to NIfTI")
    height, width, count = mosaic.image_shape
    step = mosaic.voxel_sizes[2] * mosaic.slice_normal
    return _tiles(whole, height, width, mosaic.mosaic_size, [mosaic.image_position + n * step for n in range(count)])


def _uih_tiles(whole: Plane, header: Dataset) -> list[Plane]:
    """United Imaging's grid is as wide as a square one would be, and only as high as it need be."""
    element = header.get(_UIH_SLICES)
    items = element.value if element is not None and element.VR == "SQ" else []
    positions = [np.array(numbers(item.get("ImagePositionPatient"))) for item in items]
    across = max(math.ceil(math.sqrt(len(positions))), 1)
    down = max(math.ceil(len(positions) / across), 1)
    if not positions or not all(map(len, positions)) or header.Columns % across or header.Rows % down:
        raise ValueError(f"{whole.path.name} is a United Imaging grid whose slices are not listed: convert it to NIfTI")
    return _tiles(whole, header.Rows // down, header.Columns // across, across, positions)
