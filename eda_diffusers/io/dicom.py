"""DICOM series: grouping files, ordering their slices by position, and reading them as one volume."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.misc import is_dicom

from .volume_files import LPS_TO_RAS, check_size

_SAME_PLACE_MM = 0.01


def frame_value(header: Dataset, frame: int, group: str, keyword: str, default: Any = None) -> Any:
    """An attribute of one frame, wherever a classic or an enhanced file keeps it."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if header.get(sequence) and (items := header[sequence][index].get(group)) and keyword in items[0]:
            return items[0].get(keyword)
    return default if header.get(keyword) is None else header.get(keyword)


def _orientation(header: Dataset, frame: int = 0) -> np.ndarray:
    cosines = frame_value(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient", (1, 0, 0, 0, 1, 0))
    return np.array(cosines, float).reshape(2, 3)


@dataclass
class Plane:
    """One slice: a frame of a file, or a tile of a Siemens mosaic."""

    path: Path
    where: tuple[int, slice, slice]
    position: np.ndarray
    slope: float
    intercept: float


def _planes(path: Path, header: Dataset) -> list[Plane]:
    planes = []
    for frame in range(int(header.get("NumberOfFrames") or 1)):
        position = frame_value(header, frame, "PlanePositionSequence", "ImagePositionPatient")
        if position is None:
            position = (0, 0, int(header.get("InstanceNumber") or 0) + frame)
        if not np.allclose(_orientation(header, frame), _orientation(header), atol=0.01):
            raise ValueError(f"the frames of {path.name} are not parallel")
        slope, intercept = (
            float(frame_value(header, frame, "PixelValueTransformationSequence", keyword, default))
            for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
        )
        whole = slice(0, header.Rows), slice(0, header.Columns)
        planes.append(Plane(path, (frame, *whole), np.array(position, float), slope, intercept))
    return _mosaic_tiles(planes[0], header) if "MOSAIC" in header.get("ImageType", ()) else planes


def _mosaic_tiles(whole: Plane, header: Dataset) -> list[Plane]:
    with warnings.catch_warnings(action="ignore"):  # nibabel calls its DICOM reader experimental.
        from nibabel.nicom.dicomwrappers import wrapper_from_data
    mosaic = wrapper_from_data(header)
    if not mosaic.is_mosaic:
        raise ValueError(f"{whole.path.name} is a mosaic that has lost its Siemens header: convert it to NIfTI")
    height, width, count = mosaic.image_shape
    tiles = []
    for index in range(count):
        row, column = divmod(index, mosaic.mosaic_size)
        where = 0, slice(row * height, (row + 1) * height), slice(column * width, (column + 1) * width)
        position = mosaic.image_position + index * mosaic.voxel_sizes[2] * mosaic.slice_normal
        tiles.append(Plane(whole.path, where, position, whole.slope, whole.intercept))
    return tiles


def stored_pixels(path: Path) -> tuple[Dataset, np.ndarray]:
    """A file, and its stored values as (frames, rows, columns)."""
    try:
        dataset = pydicom.dcmread(path)
        return dataset, dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    except (AttributeError, EOFError, RuntimeError, ValueError) as error:
        raise ValueError(f"{path.name} is truncated or cannot be decoded ({str(error).splitlines()[0]})") from error


@dataclass
class Series:
    """The parallel slices of one size that share a folder and a series UID."""

    headers: dict[Path, Dataset]

    @property
    def first(self) -> Dataset:
        return next(iter(self.headers.values()))

    @property
    def modality(self) -> str | None:
        kinds = {str(kind).upper() for kind in self.first.get("ImageType", ())}
        return (
            "phase"
            if kinds & {"P", "PHASE"}
            else "localizer"
            if "LOCALIZER" in kinds and self.first.get("Modality") == "CT"
            else self.first.get("Modality")
        )

    @cached_property
    def grid(self) -> list[list[Plane]]:
        """The planes by position, and at each position by time."""
        for path, header in self.headers.items():
            if "Columns" not in header:
                raise ValueError(f"{path.name} is truncated, or is not DICOM")
            if header.get("SamplesPerPixel", 1) != 1:
                raise ValueError(f"{path.name} is a colour picture, not a scan")
        normal = np.cross(*_orientation(self.first))
        by_time = sorted(self.headers.items(), key=lambda item: int(item[1].get("InstanceNumber") or 0))
        planes = [plane for item in by_time for plane in _planes(*item)]
        depths = np.array([plane.position @ normal for plane in planes])
        ordered = np.sort(depths)
        starts = ordered[np.append(True, np.diff(ordered) > _SAME_PLACE_MM)]
        grid: list[list[Plane]] = [[] for _ in starts]
        for plane, index in zip(planes, np.searchsorted(starts, depths, side="right") - 1, strict=True):
            grid[index].append(plane)
        if len({len(times) for times in grid}) > 1:
            raise ValueError("some slice positions have more images than others: files are missing or duplicated")
        return grid

    @property
    def is_regular(self) -> bool:
        """Whether one affine describes every slice's position."""
        positions = np.array([times[0].position for times in self.grid])
        return bool(np.abs(positions - np.linspace(positions[0], positions[-1], len(positions))).max() < 0.1)

    def by_file(self) -> dict[Path, list[tuple[Plane, int, int]]]:
        """Each file's planes, with their slice and time indices."""
        files = defaultdict(list)
        for z, times in enumerate(self.grid):
            for t, plane in enumerate(times):
                files[plane.path].append((plane, z, t))
        return files

    def read(self) -> nib.Nifti1Image:
        """(column, row, slice[, time]) in rescaled values. A gantry tilt is a shear; uneven spacing is averaged."""
        grid, header = self.grid, self.first
        _, rows, columns = grid[0][0].where
        shape = (columns.stop - columns.start, rows.stop - rows.start, len(grid), len(grid[0]))
        check_size(shape)
        voxels = np.empty(shape, np.float32, order="F")
        for path, planes in self.by_file().items():
            stored = stored_pixels(path)[1]
            for plane, z, t in planes:
                voxels[:, :, z, t] = stored[plane.where].T * plane.slope + plane.intercept

        cosines, affine = _orientation(header), np.eye(4)
        row_mm, column_mm = map(float, frame_value(header, 0, "PixelMeasuresSequence", "PixelSpacing", (1, 1)))
        thickness = float(frame_value(header, 0, "PixelMeasuresSequence", "SliceThickness") or 1)
        span = grid[-1][0].position - grid[0][0].position
        step = span / (len(grid) - 1) if len(grid) > 1 else np.cross(*cosines) * thickness
        affine[:3] = np.column_stack([cosines[0] * column_mm, cosines[1] * row_mm, step, grid[0][0].position])
        image = nib.Nifti1Image(voxels if shape[3] > 1 else voxels[..., 0], LPS_TO_RAS @ affine)
        image.header.set_xyzt_units("mm")
        return image


def group_series(paths: Iterable[Path]) -> list[Series]:
    """The image series among some files. Other files are passed over, but a damaged image joins its series."""
    groups: dict[tuple[Any, ...], dict[Path, Dataset]] = defaultdict(dict)
    damaged = {}
    for path in paths:
        header = Dataset()
        if is_dicom(path):
            with warnings.catch_warnings(action="ignore"):
                try:
                    header = pydicom.dcmread(path, stop_before_pixels=True)
                except Exception:  # A header that is cut short fails in many ways.
                    damaged[path] = header
                    continue
            kind = header.file_meta.get("MediaStorageSOPClassUID")
            if "Columns" not in header and kind and "Image Storage" not in kind.name:
                continue
        elif path.suffix.lower() not in (".dcm", ".ima"):
            continue
        if "Columns" not in header:
            damaged[path] = header
            continue
        key = (
            path.parent,
            header.get("SeriesInstanceUID"),
            header.Rows,
            header.Columns,
            Series({path: header}).modality,
        )
        alike = (k for k in groups if k[:5] == key and np.allclose(k[5:], _orientation(header).ravel(), atol=0.01))
        groups[next(alike, (*key, *_orientation(header).ravel()))][path] = header
    for path, header in damaged.items():
        uid = header.get("SeriesInstanceUID")
        homes = [key for key in groups if key[0] == path.parent and uid in (None, key[1])]
        groups[homes[0] if len(homes) == 1 else (path, None)][path] = header
    return [Series(headers) for headers in groups.values()]


def only_series(path: Path) -> Series:
    files = [file for file in sorted(path.rglob("[!.]*")) if file.is_file()] if path.is_dir() else [path]
    found = group_series(files)
    if not found:
        raise ValueError("not a scan: expected NIfTI, DICOM, NRRD, MetaImage, MGZ or 16-bit PNG")
    if len(found) > 1:
        raise ValueError(f"the folder holds {len(found)} DICOM series: `eda-diffusers restore` takes them all")
    return found[0]
