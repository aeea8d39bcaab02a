"""Groups DICOM files into series, by what their headers say and not by where they lie."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
from pydicom import Dataset

from .headers import frame_count, looks_like_dicom, orientation, read_file, stored_pixels
from .kinds import class_name, is_image_class, is_ours, unfit_file
from .planes import PARALLEL
from .series import Series

_DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")
_SAME_ACQUISITION = ("SeriesNumber", "SeriesDescription", "FrameOfReferenceUID", "ProtocolName")
"""What slices that each have a series UID of their own must share."""


@dataclass
class Found:
    series: list[Series] = field(default_factory=list)
    not_images: dict[Path, str] = field(default_factory=dict)
    """DICOM objects that hold no new slice, each with what it is."""
    damaged: list[Path] = field(default_factory=list)
    """Files that should be DICOM images, and cannot be read."""
    others: list[Path] = field(default_factory=list)


def group_series(paths: Iterable[Path]) -> Found:
    """Sorts any files into series and the rest."""
    found, headers, partial = Found(), {}, {}
    for path in paths:
        if not looks_like_dicom(path):
            found.others.append(path)
            continue
        try:
            header = read_file(path)
            if not is_image_class(header):
                found.not_images[path] = f"no image, but a DICOM {str(class_name(header)).removesuffix(' Storage')}"
                continue
            if "Columns" in header:
                orientation(header), unfit_file(header)  # Values are parsed, and so fail, only on first use.
                headers[path] = header
                continue
        except Exception:  # A header that is cut short fails in many ways.
            header = Dataset()
        partial[path] = header.get("SeriesInstanceUID")

    for alike in _alike(_without_copies(headers, found)):
        found.series += [part for series in _by_uid(alike) for part in _apart(series)]
    _assign_damaged(found, partial)
    return found


def only_series(path: Path) -> Series:
    """The series of a file, or the one series in a folder, apart from localizers and the like."""
    files = [file for file in sorted(path.rglob("[!.]*")) if file.is_file()] if path.is_dir() else [path]
    found = group_series(files)
    series = [one for one in found.series if not one.facts.unfit] or found.series
    if not series and found.damaged:
        raise ValueError(f"{found.damaged[0].name} is truncated, empty or not DICOM")
    if not series:
        what = next(iter(found.not_images.values()), "not a scan")
        raise ValueError(f"{what}: expected NIfTI, DICOM, NRRD, MetaImage, MGZ, Analyze or 16-bit PNG")
    if len(series) > 1:
        raise ValueError(f"the folder holds {len(series)} DICOM series: `eda-diffusers restore` takes them all")
    return series[0]


def _without_copies(headers: dict[Path, Dataset], found: Found) -> dict[Path, Dataset]:
    """Of several files of one instance, the one in the fullest folder stays. A UID alone is not trusted."""
    crowd = Counter(path.parent for path in headers)
    instances: dict[Hashable, list[Path]] = defaultdict(list)
    for path in sorted(headers, key=lambda path: (-crowd[path.parent], len(path.name))):
        identity = ("SOPInstanceUID", "SeriesInstanceUID", "PatientID", "InstanceNumber", "ImagePositionPatient")
        earlier = instances[tuple(str(headers[path].get(keyword)) for keyword in identity)]
        if any(_same_pixels(path, other) for other in earlier):
            found.not_images[path] = "a copy of another file"
        else:
            earlier.append(path)
    return {path: header for path, header in headers.items() if path not in found.not_images}


def _same_pixels(first: Path, second: Path) -> bool:
    try:
        return np.array_equal(stored_pixels(first)[1], stored_pixels(second)[1])
    except ValueError:
        return False


def _split(headers: dict[Path, Dataset], key: Callable[[Path, Dataset], Hashable]) -> list[dict[Path, Dataset]]:
    parts: dict[Hashable, dict[Path, Dataset]] = defaultdict(dict)
    for path, header in headers.items():
        parts[key(path, header)][path] = header
    return list(parts.values())


def _values(header: Dataset, *keywords: str) -> tuple[str, ...]:
    return tuple(str(header.get(keyword)) for keyword in keywords)


def _alike(headers: dict[Path, Dataset]) -> list[dict[Path, Dataset]]:
    """The parallel images of one patient, study, size and kind."""
    directions: list[np.ndarray] = []

    def key(path: Path, header: Dataset) -> Hashable:
        cosines = orientation(header)
        direction = next((n for n, known in enumerate(directions) if np.abs(known - cosines).max() < PARALLEL), None)
        if direction is None:
            direction = len(directions)
            directions.append(cosines)
        identity = _values(header, "PatientID", "PatientName", "StudyInstanceUID", "Modality", "Rows", "Columns")
        return *identity, direction, unfit_file(header), is_ours(header)

    return _split(headers, key)


def _by_uid(headers: dict[Path, Dataset]) -> list[Series]:
    """Series by their UID. Some Canon scanners give each slice a UID of its own, and those are joined."""
    series: list[Series] = []
    lone: dict[Path, Dataset] = {}
    for part in _split(headers, lambda path, header: header.get("SeriesInstanceUID") or path.parent):
        places = {_values(header, "ImagePositionPatient") for header in part.values()}
        if len(places) == 1 and all(frame_count(header) == 1 for header in part.values()):
            lone |= part
        else:
            series.append(Series(part))
    for part in _split(lone, lambda path, header: _values(header, *_SAME_ACQUISITION)):
        by_uid = _split(part, lambda path, header: header.get("SeriesInstanceUID") or path)
        places = {_values(next(iter(one.values())), "ImagePositionPatient") for one in by_uid}
        series += [Series(part)] if len(places) == len(by_uid) else map(Series, by_uid)
    return series


def _apart(series: Series) -> list[Series]:
    """Splits what shares a UID and is no one volume: reused UIDs, and acquisitions that overlap."""
    try:
        by_folder = [Series(part) for part in _split(series.headers, lambda path, header: path.parent)]
        if len(by_folder) > 1 and _repeat_each_other(by_folder):
            return [part for one in by_folder for part in _apart(one)]
        if series.is_full and series.is_regular:
            return [series]
        acquisitions = [Series(part) for part in _split(series.headers, lambda _, h: h.get("AcquisitionNumber"))]
        spans = [[series.depth(one.stacks[end][0]) for end in (0, -1)] for one in acquisitions]
    except ValueError:  # Reading the series will say what is wrong with it.
        return [series]
    overlap = any(max(a[0], b[0]) <= min(a[1], b[1]) for a, b in combinations(spans, 2))
    # Acquisitions that start or end together are time points, and a missing file must fail them.
    distinct = all(len({round(span[end], 2) for span in spans}) == len(spans) for end in (0, 1))
    return acquisitions if overlap and distinct else [series]


def _repeat_each_other(parts: list[Series]) -> bool:
    """Whether two of the parts hold an image of the same place, contrast and time."""
    images = [
        {(round(part.depth(plane), 2), plane.contrast, plane.diffusion, plane.time) for plane in part.planes}
        for part in parts
    ]
    return sum(map(len, images)) > len(set().union(*images))


def _shape_of_name(path: Path) -> str:
    """Such as IM# for IM007. Long runs of hexadecimal digits count as numbers too."""
    return re.sub(r"[\da-f-]{16,}|\d+", "#", path.name.lower())


def _assign_damaged(found: Found, partial: dict[Path, str | None]) -> None:
    """A file that cannot be read fails each series that it may belong to."""
    owners = {path: series for series in found.series for path in series.headers}
    shapes = {(path.parent, _shape_of_name(path)) for path in owners}
    for path in list(found.others):
        if path.suffix.lower() in _DICOM_SUFFIXES or (path.parent, _shape_of_name(path)) in shapes:
            found.others.remove(path)
            partial[path] = None
    for path, series_uid in partial.items():
        beside = sorted(other for other in owners if other.parent == path.parent)
        homes = {owners[other] for other in beside if series_uid == owners[other].first.get("SeriesInstanceUID")}
        if not homes:
            before, after = [other for other in beside if other < path], [other for other in beside if other > path]
            homes = {owners[other] for other in before[-1:] + after[:1]}
        for series in homes:
            series.damaged.append(path)
        if all(series.facts.unfit for series in homes):
            found.damaged.append(path)
