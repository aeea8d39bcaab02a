"""Reads a job's input, and writes what became of it."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..io import nibabel_files
from ..io.atomic import Claim, Writer
from ..io.names import stem
from ..io.photo_files import PhotoFile, open_photo, save_map
from ..io.volume_files import SUFFIXES, VolumeFile, open_volume, save_volume
from .common import refuse_existing
from .jobs import Job

_TWO_FILES = (*nibabel_files.PAIR_SUFFIXES, ".mhd", ".nhdr")


@dataclass
class Opened:
    job: Job
    file: PhotoFile | VolumeFile
    image: Any
    """What the pipeline is given."""

    @classmethod
    def of(cls, job: Job, medium: str) -> Opened:
        source = job.item.source
        if medium == "photo":
            assert isinstance(source, Path)
            photo = open_photo(source)
            opened = cls(job, photo, photo.pixels)
            is_blank = _is_blank(opened.image, (0, 1))
        else:
            scan = open_volume(source)
            opened, is_blank = cls(job, scan, scan.image), _is_blank(np.asanyarray(scan.image.dataobj), None)
        if is_blank:
            raise ValueError("the image is blank: it has the same value everywhere")
        return opened

    def writers(self, restored: Any, maps: dict[str, Any], maker: str, report: dict[str, Any]) -> dict[Path, Writer]:
        """What writes each output, the main one first. `maps` holds the side outputs by name."""
        writers = {self.job.output: self._main_writer(restored, maker if report["changed"] else None, report["method"])}
        for name, path in self.job.side_outputs.items():
            if name == "preview":
                writers[path] = maps[name].save
            elif isinstance(self.file, PhotoFile):
                writers[path] = partial(save_map, maps[name])
            else:
                writers[path] = partial(save_volume, maps[name], maker=f"{maker} {name}")
        return writers | {target: partial(shutil.copyfile, source) for target, source in self.job.followers.items()}

    def _main_writer(self, restored: Any, maker: str | None, method: str) -> Writer:
        """An input that did not change is copied, or converted without a mark."""
        job, file, first = self.job, self.file, self.job.item.files[0]
        name = job.output.name.lower()
        stays_dicom = isinstance(file, VolumeFile) and file.series and (job.into_folder or not name.endswith(SUFFIXES))
        if not stays_dicom:
            same_format = name.removeprefix(stem(job.output).lower()) == first.name.removeprefix(stem(first)).lower()
            stands_alone = not name.endswith(_TWO_FILES) and not (isinstance(file, PhotoFile) and file.was_turned)
            if not maker and same_format and stands_alone:
                return partial(shutil.copyfile, first)
            return lambda path: file.save(restored, path, maker)

        def write_series(target: Path) -> None:
            def place(source: Path) -> Path:
                path = target / job.place_of(source) if job.into_folder else target
                path.parent.mkdir(parents=True, exist_ok=True)
                return path

            assert isinstance(file, VolumeFile)
            if maker:
                return file.save_series(restored, f"{maker}; {method}", place)
            for source in job.item.files:
                shutil.copyfile(source, place(source))

        return write_series


def _is_blank(values: np.ndarray, axes: tuple[int, ...] | None) -> bool:
    if values.dtype.kind not in "buif" or not values.size:
        return False  # The task names what is wrong with it.
    sample = values[::16, ::16]
    return not any((np.fmax.reduce(part, axes) > np.fmin.reduce(part, axes)).any() for part in (sample, values))


def claim(job: Job, overwrite: bool) -> Claim:
    """Notes the state of a job's outputs before it is restored, and refuses those that are in the way."""
    paths = [job.output] if job.into_folder else job.main_files
    claimed = Claim([*paths, *job.side_outputs.values(), *job.followers])
    refuse_existing(job.writes, overwrite)
    if job.into_folder and job.output.is_file():
        raise FileExistsError(f"{job.output} is a file, and a series needs a folder")
    if job.into_folder and job.output.is_dir():
        replaced = _series_in_the_way(job)
        refuse_existing(replaced, overwrite)
        claimed.make_way(replaced)
    return claimed


def _series_in_the_way(job: Job) -> list[Path]:
    """The files that make way for the new series: all of any series that has one of its names or the same source."""
    from ..io.dicom.grouping import group_series
    from ..io.dicom.kinds import is_ours

    assert not isinstance(job.item.source, Path)
    source, targets = job.item.source, set(job.main_files)
    instances = {header.get("SOPInstanceUID") for header in source.headers.values()}
    inputs = {path.resolve() for path in job.item.files}
    present = {path for folder in {target.parent for target in targets} for path in folder.glob("*") if path.is_file()}
    replaced = targets & present
    for series in group_series(sorted(path for path in present if path.resolve() not in inputs)).series:
        headers = series.headers.values()
        origins = {
            item.ReferencedSOPInstanceUID for header in headers for item in header.get("SourceImageSequence", ())
        }
        is_copy = any(header.get("SOPInstanceUID") in instances for header in headers)
        collides = bool(targets & series.headers.keys())
        if is_copy or (is_ours(series.first) and (collides or origins & instances)) or targets >= series.headers.keys():
            replaced |= series.headers.keys()
        elif collides or series.first.get("PatientID") != source.first.get("PatientID"):
            whose = "another series, which this program did not restore" if collides else "another patient's images"
            raise FileExistsError(f"{job.output} holds {whose}: name another folder")
    return sorted(replaced)
