"""Turns the inputs that are to be restored into jobs, each with the files that it reads and writes."""

import argparse
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..io import nibabel_files
from ..io.names import entities, sidecars, stem
from ..io.sorting import Item
from ..io.volume_files import VOLUME_SUFFIXES
from ..task import Task
from .parser import SIDE_OUTPUTS

_ENDINGS = {
    "photo": {"degradation": ".tif", "uncertainty": ".tif", "mask": ".png", "preview": ".png"},
    "volume": {"degradation": ".nii.gz", "uncertainty": ".nii.gz", "mask": ".nii.gz", "preview": ".png"},
}


@dataclass(eq=False)
class Job:
    item: Item
    label: Path
    """The input, as messages name it."""
    output: Path
    into_folder: bool = False
    """Whether the output is a folder of DICOM files."""
    mask: Path | None = None
    side_outputs: dict[str, Path] = field(default_factory=dict)
    followers: dict[Path, Path] = field(default_factory=dict)
    """Each sidecar's new place, and its old one."""

    def place_of(self, file: Path) -> Path:
        """Where a file of the series goes, within the output folder."""
        return file.relative_to(self.item.folder)

    @property
    def main_files(self) -> list[Path]:
        if self.into_folder:
            return [self.output / self.place_of(file) for file in self.item.files]
        is_pair = self.output.name.lower().endswith(nibabel_files.PAIR_SUFFIXES) and isinstance(self.item.source, Path)
        return list(nibabel_files.pair_of(self.output)) if is_pair else [self.output]

    @property
    def writes(self) -> list[Path]:
        return [*self.main_files, *self.side_outputs.values(), *self.followers]


def common_root(inputs: list[Path]) -> Path:
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in inputs]))


def label_of(item: Item) -> Path:
    return item.files[0] if isinstance(item.source, Path) or len(item.files) == 1 else item.folder


def plan(items: list[Item], inputs: list[Path], args: argparse.Namespace, task: Task) -> list[Job]:
    """A job for each item that is neither passed over nor failed."""
    chosen = [item for item in items if not item.passed_over and not item.error]
    root, output = common_root(inputs), Path(args.output)
    one_file = len(inputs) == 1 and not inputs[0].is_dir()
    is_folder = output.is_dir() or args.output.endswith(("/", os.sep))
    names_volume = output.name.lower().endswith(VOLUME_SUFFIXES) and not is_folder
    if names_volume and len(chosen) > 1:
        raise ValueError(f"{output} names one volume, and the inputs hold {len(chosen)}: name a folder as the output")
    # What is passed over counts too, so that an output's place does not depend on the model.
    crowd = Counter(folder for item in items if item.is_image for folder in (item.folder, *item.folder.parents))

    jobs: list[Job] = []
    series_names: Counter[Path] = Counter()
    for item in chosen:
        if names_volume or (one_file and not is_folder):
            job = Job(item, label_of(item), output)
        elif one_file or isinstance(item.source, Path) or (len(item.files) == 1 and crowd[item.folder] > 1):
            job = Job(item, item.files[0], output / item.files[0].relative_to(root))
        else:
            label = item.folder
            if crowd[item.folder] > 1:
                label /= f"series-{int(item.source.first.get('SeriesNumber') or 0)}"
                series_names[label] += 1
                label = label.with_name(f"{label.name}_{series_names[label]}") if series_names[label] > 1 else label
            job = Job(item, label, output / label.relative_to(root), into_folder=True)
        job.mask = _mask_for(job, root, args.mask, task, is_only=len(chosen) == 1)
        _add_side_outputs(job, args, task)
        jobs.append(job)
    return jobs


def _add_side_outputs(job: Job, args: argparse.Namespace, task: Task) -> None:
    output = Path(os.path.normpath(job.output.absolute()))
    for name in SIDE_OUTPUTS:
        if choice := getattr(args, f"save_{name}"):
            default = output.with_name(f"{stem(output)}_{name}{_ENDINGS[task.medium][name]}")
            job.side_outputs[name] = default if choice is True else choice
    if isinstance(job.item.source, Path) and task.medium == "volume":
        for file in sidecars(job.item.source):
            target = job.output.with_name(stem(job.output) + file.name.removeprefix(stem(job.item.source)))
            if _identity(target) != _identity(file):
                job.followers[target] = file


def _mask_for(job: Job, root: Path, given: Path | None, task: Task, is_only: bool) -> Path | None:
    """The given mask; or the one in the given folder with the input's name; or its BIDS mask, there or beside it."""
    if given is None:
        return _bids_mask(job.label, job.label.parent, task.region_masks) if not job.item.is_named else None
    if not given.is_dir():
        return given
    expected = given / job.label.relative_to(root)
    named = [other for other in expected.parent.glob("*") if stem(other) == stem(expected) and other.suffix != ".json"]
    if named and expected != given:
        return named[0] if len(named) == 1 else expected
    if found := _bids_mask(job.label, expected.parent, task.region_masks):
        return found
    return given if is_only and task.medium == "volume" else expected  # The folder may be one DICOM series.


def _bids_mask(scan: Path, folder: Path, ending: str | None) -> Path | None:
    """The mask whose entities the scan has too. Of several, the one that has the most."""
    own = entities(scan).items()
    if ending is None or "sub" not in entities(scan):
        return None
    masks = {
        path: {key: value for key, value in entities(path).items() if key not in ("desc", "suffix")}
        for path in sorted(folder.glob(f"sub-*_{ending}.nii*"))
    }
    return max((path for path in masks if masks[path].items() <= own), key=lambda path: len(masks[path]), default=None)


def _identity(path: Path) -> object:
    """Equal for two names of one file: links, or spellings on a disk that ignores case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def check_targets(reads: Iterable[Path], writes: Iterable[Path]) -> None:
    """Raises if an output would be an input, or two outputs would be one file."""
    files = [file for path in reads for file in (path.rglob("*") if path.is_dir() else Item(path, True).files)]
    inputs, seen = set(map(_identity, files)), set()
    for path in writes:
        if _identity(path) in inputs:
            raise ValueError(f"{path} is an input, and inputs are never overwritten")
        if _identity(path) in seen:
            raise ValueError(f"two outputs would both be {path}")
        seen.add(_identity(path))
