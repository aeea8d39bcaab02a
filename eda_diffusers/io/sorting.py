"""Decides what each input is before any model runs: to be restored, passed over, or failed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from . import nibabel_files, photo_files, volume_files
from .facts import EARLIER_OUTPUT, Unfit
from .names import sidecars, unfit_picture_name
from .png_slices import is_deep_png

if TYPE_CHECKING:
    from .dicom.series import Series

_BESIDE_RAW_BIDS = {"derivatives", "sourcedata"}
_DATA_FILES = {".mhd": (".raw", ".zraw"), ".nhdr": (".raw", ".raw.gz"), ".hdr": (".mat",)}
"""What a header's own files usually end in."""


@dataclass(eq=False)
class Item:
    """A file, or a DICOM series."""

    source: Path | Series
    is_named: bool
    """Whether the user named it, and did not only name a folder that holds it among other things."""
    passed_over: str | None = None
    """What it is, if it is to be left alone."""
    error: str | None = None
    is_image: bool = True
    """Whether it is an image of the task's medium at all."""

    @property
    def files(self) -> list[Path]:
        if not isinstance(self.source, Path):
            return list(self.source.headers)
        is_pair = self.source.name.lower().endswith(nibabel_files.PAIR_SUFFIXES)
        return list(nibabel_files.pair_of(self.source)) if is_pair else [self.source]

    @property
    def folder(self) -> Path:
        return self.source.parent if isinstance(self.source, Path) else self.source.folder


@dataclass
class Sorter:
    """Sorts files for one task.

    Args:
        medium: "photo" or "volume".
        modality: The DICOM modality that the task is for, if it is for one.
        force: Whether to restore what is named, even if it is not known to be fit.
        skipped: Files and folders that a search leaves out, resolved.
    """

    medium: str
    modality: str | None
    force: bool = False
    skipped: set[Path] = field(default_factory=set)

    def sort(self, inputs: list[Path]) -> list[Item]:
        """An item for everything in or below the inputs, apart from hidden files and a scan's sidecars."""
        named = {path for path in inputs if not path.is_dir()}
        items: list[Item] = []
        found = [file for path in inputs if path.is_dir() for file in self._files_below(path, items)]
        files = list(dict.fromkeys([*(path for path in inputs if path in named), *found]))
        items += [Item(path, path in named, error="No such file") for path in files if not path.is_file()]
        files = [path for path in files if path.is_file()]
        if self.medium == "photo":
            return items + [self._photo(path, path in named) for path in files]
        return items + self._volumes(files, named, inputs)

    def _files_below(self, folder: Path, items: list[Item]) -> list[Path]:
        def unreadable(error: OSError) -> None:
            items.append(Item(Path(error.filename), False, error=error.strerror))

        found = []
        for root, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
            above = {path.resolve() for path in (Path(root), *Path(root).parents)}  # A link to one of these is a loop.
            for names in (folders, files):
                names[:] = sorted(
                    n for n in names if n[0] != "." and Path(root, n).resolve() not in self.skipped | above
                )
            for name in sorted(_BESIDE_RAW_BIDS.intersection(folders)) if "dataset_description.json" in files else ():
                items.append(Item(Path(root, name), False, "not raw BIDS data", is_image=False))
                folders.remove(name)
            found += [Path(root, name) for name in files]
        return found

    def _decided(self, item: Item, reason: str | None) -> Item:
        if reason and not item.is_named:
            item.passed_over = reason
        elif reason and not self.force:
            item.error = str(Unfit(reason))
        return item

    def _photo(self, path: Path, is_named: bool) -> Item:
        if is_named:
            reason = unfit_picture_name(path)
            return self._decided(Item(path, True), None if reason == EARLIER_OUTPUT else reason)
        if path.suffix.lower() not in photo_files.SUFFIXES:
            return Item(path, False, "not a photo in a format that can be read", is_image=False)
        try:
            reason = unfit_picture_name(path) or (EARLIER_OUTPUT if photo_files.open_photo(path).is_ours else None)
        except (OSError, ValueError) as error:
            return Item(path, False, error=str(error))
        return Item(path, False, reason)

    def _volumes(self, files: list[Path], named: set[Path], inputs: list[Path]) -> list[Item]:
        items: list[Item] = []
        taken: set[Path] = set()
        for path in files:
            is_png = is_deep_png(path) or (path in named and path.suffix.lower() == ".png")
            if path not in taken and (is_png or path.name.lower().endswith(volume_files.VOLUME_SUFFIXES)):
                item = Item(path, path in named)
                if len(item.files) > 1 and not item.files[0].is_file():
                    continue  # Some scanners name their DICOM files .img.
                items.append(self._volume(item, path))
                taken.update(item.files, sidecars(path))
                taken.update(path.with_suffix(suffix) for suffix in _DATA_FILES.get(path.suffix.lower(), ()))
        rest = [path for path in files if path not in taken]
        return items + (self._dicom(rest, named, inputs) if rest else [])

    def _volume(self, item: Item, path: Path) -> Item:
        try:
            return self._decided(item, volume_files.unfit_file(path, self.modality, item.is_named))
        except (OSError, ValueError) as error:
            item.error = str(error)
            return item

    def _dicom(self, files: list[Path], named: set[Path], inputs: list[Path]) -> list[Item]:
        from .dicom.grouping import group_series
        from .dicom.kinds import is_ours

        found, items = group_series(files), []
        for series in found.series:
            beside = [other for other in found.series if other.folder.is_relative_to(series.folder)]
            is_named = bool(named & series.headers.keys()) or (series.folder in inputs and beside == [series])
            earlier = EARLIER_OUTPUT if is_ours(series.first) and not is_named else None
            items.append(self._decided(Item(series, is_named), series.facts.against(self.modality) or earlier))
        items += [Item(path, path in named, error="truncated, empty or not DICOM") for path in found.damaged]
        unknown = dict.fromkeys(found.others, "not a scan in a format that can be read")
        return items + list(_not_images(found.not_images | unknown, named))


def _not_images(reasons: dict[Path, str], named: set[Path]) -> Iterable[Item]:
    for path, reason in reasons.items():
        if path in named and "copy" not in reason:
            yield Item(path, True, error=f"this is {reason}", is_image=False)
        else:
            yield Item(path, False, reason, is_image=False)
