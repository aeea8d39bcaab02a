"""One DICOM series as a volume: its slices ordered by position, and at each position by contrast and time."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import nibabel as nib
import numpy as np
from pydicom import Dataset

from ..facts import LPS_TO_RAS, Facts, check_size
from .headers import frame_value, numbers, orientation, padding_range, stored_pixels
from .kinds import unfit_file
from .planes import Plane, planes_of

_SAME_PLACE_MM = 0.01
_EVEN_WITHIN_MM = 0.1


@dataclass(eq=False)
class Series:
    """Parallel slices of one size and kind that make one volume, or one series of volumes."""

    headers: dict[Path, Dataset]
    damaged: list[Path] = field(default_factory=list)
    """Files that should be among its slices, and cannot be read."""

    @property
    def first(self) -> Dataset:
        return next(iter(self.headers.values()))

    @property
    def folder(self) -> Path:
        """The deepest folder that holds all of its files."""
        return Path(os.path.commonpath([path.parent for path in self.headers]))

    @property
    def title(self) -> str:
        return f"series {self.first.get('SeriesNumber') or 0} {self.first.get('SeriesDescription') or ''}".strip()

    @property
    def facts(self) -> Facts:
        return Facts(self.first.get("Modality") or None, unfit_file(self.first))

    @cached_property
    def planes(self) -> list[Plane]:
        return [plane for path, header in self.headers.items() for plane in planes_of(path, header)]

    @cached_property
    def cosines(self) -> np.ndarray:
        return orientation(self.first, self.planes[0].where[0])

    def depth(self, plane: Plane) -> float:
        """How far along the slices' normal a plane lies."""
        return float(plane.position @ np.cross(*self.cosines))

    @cached_property
    def stacks(self) -> list[list[Plane]]:
        """The planes at each position, in no order."""
        depths = np.array([self.depth(plane) for plane in self.planes])
        ordered = np.sort(depths)
        starts = ordered[np.append(True, np.diff(ordered) > _SAME_PLACE_MM)]
        stacks: list[list[Plane]] = [[] for _ in starts]
        for plane, index in zip(self.planes, np.searchsorted(starts, depths, side="right") - 1, strict=True):
            stacks[index].append(plane)
        return stacks

    @property
    def is_full(self) -> bool:
        """Whether every position has as many images."""
        return len({len(stack) for stack in self.stacks}) == 1

    @property
    def is_regular(self) -> bool:
        """Whether one affine describes every slice's position."""
        positions = np.array([stack[0].position for stack in self.stacks])
        even = np.linspace(positions[0], positions[-1], len(positions))
        return bool(np.abs(positions - even).max() < _EVEN_WITHIN_MM)

    @cached_property
    def grid(self) -> list[list[Plane]]:
        """The planes by position and volume. Each volume is of one contrast throughout."""
        if self.damaged:
            raise ValueError(f"{self.damaged[0].name} is truncated, empty or not DICOM")
        if not self.is_full:
            raise ValueError("some slice positions have more images than others: files are missing or duplicated")
        stacks = [sorted(stack, key=lambda plane: (plane.contrast, plane.time)) for stack in self.stacks]
        if len(stacks[0]) == 1:
            return stacks
        # Every position follows the order of the first, however its own images are numbered.
        order = [(plane.contrast, plane.diffusion) for plane in stacks[0]]
        grid = []
        for stack in stacks:
            alike = defaultdict(list)
            for plane in stack:
                alike[plane.contrast, plane.diffusion].append(plane)
            if any(len(planes) != order.count(kind) for kind, planes in alike.items()):
                raise ValueError("the slice positions differ in their echoes or b-values: files are missing or mixed")
            grid.append([alike[kind].pop(0) for kind in order])
        return grid

    def by_file(self) -> dict[Path, list[tuple[Plane, int, int]]]:
        """Each file's planes, with their slice and volume indices."""
        files = defaultdict(list)
        for z, volumes in enumerate(self.grid):
            for t, plane in enumerate(volumes):
                files[plane.path].append((plane, z, t))
        return files

    def read(self) -> nib.Nifti1Image:
        """(column, row, slice[, volume]) in rescaled values. A gantry tilt is a shear; uneven spacing is averaged."""
        grid, facts = self.grid, self.facts
        frame, rows, columns = grid[0][0].where
        shape = (columns.stop - columns.start, rows.stop - rows.start, len(grid), len(grid[0]))
        check_size(shape)
        voxels = np.empty(shape, np.float32, order="F")
        for path, planes in self.by_file().items():
            dataset, stored = stored_pixels(path)
            if (ends := padding_range(dataset)) and facts.padding is None:
                facts.padding = np.zeros(shape, bool, order="F")
            for plane, z, t in planes:
                pixels = stored[plane.where].T
                voxels[:, :, z, t] = pixels * plane.slope + plane.intercept
                if ends and facts.padding is not None:
                    facts.padding[:, :, z, t] = (pixels >= ends[0]) & (pixels <= ends[1])
        if any(any(plane.diffusion[0]) for plane in grid[0]):  # Some scanners give a b = 0 image no b-value.
            facts.b_values = np.array([sum(plane.diffusion[0]) for plane in grid[0]])

        image = nib.Nifti1Image(voxels if shape[3] > 1 else voxels[..., 0], self._affine(), extra={"facts": facts})
        image.header.set_xyzt_units("mm")
        milliseconds = frame_value(self.first, frame, "MRTimingAndRelatedParametersSequence", "RepetitionTime")
        for repetition in numbers(milliseconds):
            image.header["pixdim"][4] = repetition / 1000
            image.header.set_xyzt_units("mm", "sec")
        return image

    def _affine(self) -> np.ndarray:
        first, last, cosines = self.grid[0][0], self.grid[-1][0], self.cosines
        frame, group = first.where[0], "PixelMeasuresSequence"
        row_mm, column_mm = numbers(frame_value(self.first, frame, group, "PixelSpacing", (1, 1)))
        if len(self.grid) > 1:
            step = (last.position - first.position) / (len(self.grid) - 1)
        else:
            step = np.cross(*cosines) * float(frame_value(self.first, frame, group, "SliceThickness") or 1)
        affine = np.eye(4)
        affine[:3] = np.column_stack([cosines[0] * column_mm, cosines[1] * row_mm, step, first.position])
        return LPS_TO_RAS @ affine
