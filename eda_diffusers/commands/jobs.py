"""Turns the command line's inputs into jobs, each with the files that it reads and writes."""

import argparse
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..io import photo_files, volume_files
from ..tasks import Task

if TYPE_CHECKING:
    from ..io.dicom import Series

_SUFFIX = re.compile(r"(\.nii)?\.[a-z]\w*$", re.IGNORECASE)
# BIDS names for masks, labels, phase and quantitative maps, which a correction would falsify.
_NOT_INTENSITY = re.compile(r"_(mask|dseg|probseg|phase\w*|\w*map)\.|_part-(phase|real|imag)_")
_BESIDE_BIDS = {"derivatives", "sourcedata"}


@dataclass
class Job:
    label: Path
    """The input, as messages name it."""
    source: "Path | Series"
    output: Path
    into_folder: bool = False
    """Whether the output is a folder of DICOM files."""
    mask: Path | None = None
    degradation: Path | None = None
    preview: Path | None = None

    @property
    def reads(self) -> list[Path]:
        return [self.source] if isinstance(self.source, Path) else list(self.source.headers)

    @property
    def writes(self) -> list[Path]:
        main = [self.output / path.name for path in self.reads] if self.into_folder else [self.output]
        return main + [path for path in (self.degradation, self.preview) if path]


def _files_below(folder: Path, skipped: set[Path]) -> list[Path]:
    """Without hidden files, the `skipped` files and folders, or what a BIDS data set keeps beside its raw scans."""
    found = []
    for root, folders, files in os.walk(folder, followlinks=True):
        above = {path.resolve() for path in (Path(root), *Path(root).parents)}  # A link to one of these is a loop.
        for names in (folders, files):
            names[:] = sorted(n for n in names if n[0] != "." and Path(root, n).resolve() not in skipped | above)
        for name in _BESIDE_BIDS.intersection(folders) if "dataset_description.json" in files else ():
            print(f"{Path(root, name)}: passed over, since it is not raw BIDS data; name it to restore it")
            folders.remove(name)
        found += [Path(root, name) for name in files]
    return found


def _sources(inputs: list[Path], skipped: set[Path], task: Task) -> "list[Path | Series]":
    """A file that is named is always a job, if only to fail. One that is found must look like the task's."""
    named = [path for path in inputs if not path.is_dir()]
    found = [file for path in inputs if path.is_dir() for file in _files_below(path, skipped)]
    files = list(dict.fromkeys(named + found))
    if task.medium == "photo":
        return [path for path in files if path in named or path.suffix.lower() in photo_files.SAVE_OPTIONS]
    suffixes = tuple(suffix for suffix in volume_files.SUFFIXES if suffix != ".png")
    plain = [path for path in files if path.name.lower().endswith(suffixes) or volume_files.is_deep_png(path)]
    for path in [path for path in plain if path not in named and _NOT_INTENSITY.search(path.name)]:
        print(f"{path}: passed over, since its name says that it is not a magnitude image")
        plain.remove(path)
    series = []
    if others := sorted(path for path in set(files).difference(plain) if path.is_file()):
        from ..io.dicom import group_series

        series = group_series(others)
    taken = {path for one in series for path in one.headers}.union(plain)
    return [*plain, *series, *(path for path in named if path not in taken)]


def _beside(output: Path, choice: Path | bool | None, ending: str) -> Path | None:
    if choice is True:
        return output.with_name(_SUFFIX.sub("", output.name) + ending)
    return choice or None


def plan(args: argparse.Namespace, task: Task) -> list[Job]:
    """Raises before anything is written if an output would be an input, or two outputs would be one file."""
    inputs, output = [Path(os.path.normpath(path.absolute())) for path in args.inputs], Path(args.output)
    sources = _sources(inputs, {path.resolve() for path in (output, args.mask) if path}, task)
    if not sources:
        raise ValueError(f"no {'photos' if task.medium == 'photo' else 'scans'} in {', '.join(map(str, args.inputs))}")
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in inputs]))
    one_file = len(inputs) == 1 and not inputs[0].is_dir()
    names_file = one_file and not output.is_dir() and not args.output.endswith(("/", os.sep))
    homes = [(source if isinstance(source, Path) else next(iter(source.headers))).parent for source in sources]
    crowd = Counter(folder for home in homes for folder in (home, *home.parents))
    names_volume = output.name.lower().endswith(volume_files.SUFFIXES)

    jobs: list[Job] = []
    for source, home in zip(sources, homes, strict=True):
        if one_file or isinstance(source, Path):
            path = source if isinstance(source, Path) else inputs[0]
            job = Job(path, source, output if names_file else output / path.relative_to(root))
        elif len(sources) == 1 and names_volume:
            job = Job(home, source, output)
        elif len(source.headers) == 1 and crowd[home] > 1:
            [path] = source.headers
            job = Job(path, source, output / path.relative_to(root))
        else:
            job = Job(home, source, output / home.relative_to(root), into_folder=True)
            if crowd[home] > 1:
                name = f"series-{int(source.first.get('SeriesNumber') or 0)}"
                repeats = sum(other.label.parent == home and other.label.name.split("_")[0] == name for other in jobs)
                name += f"_{repeats + 1}" if repeats else ""
                job.label, job.output = home / name, job.output / name
        job.mask = args.mask
        if args.mask and args.mask.is_dir() and (len(sources) > 1 or task.medium == "photo"):
            job.mask = _mask_for(args.mask / job.label.relative_to(root))
        ending = "_degradation.tif" if task.medium == "photo" else "_degradation.nii.gz"
        job.degradation = _beside(job.output.absolute(), args.save_degradation, ending)
        job.preview = _beside(job.output.absolute(), args.preview, "_preview.png")
        jobs.append(job)
    _check_targets(jobs)
    return jobs


def _mask_for(path: Path) -> Path:
    """The mask of this name, in whatever format it has."""
    stem = _SUFFIX.sub("", path.name)
    matches = [other for other in path.parent.glob("*") if _SUFFIX.sub("", other.name) == stem]
    return matches[0] if len(matches) == 1 else path


def _identity(path: Path) -> object:
    """Equal for two names of one file: links, or spellings on a disk that ignores case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _check_targets(jobs: list[Job]) -> None:
    masks = {job.mask for job in jobs if job.mask}
    reads = [
        *(path for job in jobs for path in job.reads),
        *masks,
        *(file for mask in masks for file in mask.glob("*")),
    ]
    inputs, seen = set(map(_identity, reads)), set()
    for job in jobs:
        for path in job.writes:
            if _identity(path) in inputs:
                raise ValueError(f"{path} is an input, and inputs are never overwritten")
            if _identity(path) in seen:
                raise ValueError(f"two outputs would both be {path}")
            seen.add(_identity(path))
