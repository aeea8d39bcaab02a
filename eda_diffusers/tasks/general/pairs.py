"""The user's own pairs, of photos or of scans, as the general recipe needs them."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ...io import photo_files
from ...io.pairs import Example
from ...io.photo import Photo
from ...io.volume import Volume
from ...metrics import psnr
from ...ops.draws import Draws
from ...pictures import colour
from ...training.data import load_all
from .photos import PatchTask, PatternTask, enlarged_photo
from .scans import ScanTask

_CACHE_BYTES = 2**31
_VALIDATION_SIDE = 256
_VALIDATION_SLICES = 8
_SIGNED_SHARE = 0.05
"""Scans with this share of clearly negative voxels are in fixed units, as HU are."""
_PADDING_BELOW = -1100.0

Shown = tuple[float, float, list[Image.Image]]
"""The PSNR before and after, and pictures of the input, the result and the clean image."""


def is_scan(example: Example) -> bool:
    source = example["clean"]
    return isinstance(source, Path) and source.suffix.lower() not in photo_files.SUFFIXES


def _factors(degraded: Sequence[int], clean: Sequence[int]) -> tuple[int, ...]:
    if any(large % small for small, large in zip(degraded, clean, strict=True)):
        raise ValueError(f"the degraded image has shape {tuple(degraded)} and the clean one {tuple(clean)}")
    return tuple(large // small for small, large in zip(degraded, clean, strict=True))


class Pairs(ABC):
    """Reads every pair once to check it, and then keeps as many in memory as fit."""

    def __init__(self, examples: list[Example], held_out: list[Example], args: argparse.Namespace) -> None:
        self.args, self.examples, self.held_out = args, examples, held_out
        self.facts = load_all([*examples, *held_out], self.inspect)
        if len(scales := {facts["scale"] for facts in self.facts}) > 1:
            raise ValueError(f"the clean images must all be larger by one factor, not by {sorted(scales)}")
        [self.scale] = scales
        room = max(1, int(_CACHE_BYTES / np.mean([facts["bytes"] for facts in self.facts])))
        self.pair = lru_cache(room)(lambda index, task: self.load(self.examples[index], task))

    @property
    def adds_noise(self) -> bool:
        return self.args.degradation in ("gaussian", "poisson")

    def noisy(self, clean: Tensor, draws: Draws) -> Tensor:
        if self.args.degradation == "gaussian":
            return clean + self.args.noise_sigma * draws.normal(*clean.shape)
        return torch.poisson(clean.clamp(min=0) * self.args.photons, draws.generator) / self.args.photons

    @abstractmethod
    def inspect(self, example: Example) -> dict[str, Any]:
        """Raises if the pair is unusable. Returns its "scale" and "bytes", and whatever else `task` needs."""

    @abstractmethod
    def task(self) -> Any:
        """The task for a new model that works in tiles."""

    @abstractmethod
    def load(self, example: Example, task: Any) -> Any: ...

    @abstractmethod
    def crop(self, task: Any, draws: Draws) -> tuple[Tensor, Tensor]:
        """Clean and degraded channels in model space, never turned, since a degradation may have a direction."""

    @abstractmethod
    def score(self, pipeline: Any, example: Example, draws: Draws) -> Shown: ...


def _tile(layers: Tensor, tile: int) -> Tensor:
    return functional.pad(layers, (0, tile - layers.shape[-1], 0, tile - layers.shape[-2]), mode="replicate")


def _corner(shape: Sequence[int], tile: int, draws: Draws) -> tuple[slice, slice]:
    top, left = (draws.integer(0, max(n - tile, 0)) for n in shape)
    return slice(top, top + tile), slice(left, left + tile)


class PhotoPairs(Pairs):
    def _read(self, example: Example) -> tuple[Photo, Photo]:
        """Clean and degraded, each at its own size. Noise is added later, afresh for each crop."""
        clean = Photo.of(example["clean"])
        clean.check_range()
        if self.args.degradation == "downsample":
            factor = self.args.scale
            small = [n // factor for n in clean.pixels.shape[:2]]
            clean = Photo(clean.colour[: small[0] * factor, : small[1] * factor], None)
            values = functional.interpolate(clean.tensor(), small, mode="bicubic", antialias=True).clamp(0, 1)
            return clean, Photo(values[0].permute(1, 2, 0).numpy(), None)
        degraded = clean if self.adds_noise else Photo.of(example["degraded"])
        degraded.check_range()
        return clean, degraded

    def inspect(self, example: Example) -> dict[str, Any]:
        clean, degraded = self._read(example)
        down, across = _factors(degraded.pixels.shape[:2], clean.pixels.shape[:2])
        if down != across:
            raise ValueError(f"the clean image is {down} times as high, but {across} times as wide")
        channels = max(photo.colour.shape[2] for photo in (clean, degraded))
        return {"scale": down, "bytes": clean.pixels.nbytes + degraded.pixels.nbytes * down**2, "channels": channels}

    @property
    def channels(self) -> int:
        return int(max(facts["channels"] for facts in self.facts))

    def task(self) -> PatchTask:
        return PatchTask(self.channels, self.args.resolution, self.scale)

    def load(self, example: Example, task: Any) -> tuple[Photo, Photo]:
        clean, degraded = self._read(example)
        return clean, enlarged_photo(degraded, self.scale)

    def crop(self, task: Any, draws: Draws) -> tuple[Tensor, Tensor]:
        photos = self.pair(draws.integer(0, len(self.examples) - 1), None)
        if isinstance(task, PatternTask):
            return task.small_state(photos[0])[0], task.small_state(photos[1])[0]
        place = _corner(photos[0].pixels.shape[:2], task.config.tile, draws)
        crops = (task.spread_channels(Photo(photo.pixels[place], None).tensor()) for photo in photos)
        clean, degraded = (_tile(crop, task.config.tile)[0] for crop in crops)
        return clean, self.noisy(clean, draws).clamp(0, 1) if self.adds_noise else degraded

    def score(self, pipeline: Any, example: Example, draws: Draws) -> Shown:
        clean, degraded = (photo.tensor()[0].expand(self.channels, -1, -1) for photo in self._read(example))
        if not isinstance(pipeline.task, PatternTask):
            place = _corner(degraded.shape[1:], _VALIDATION_SIDE, draws)
            degraded = degraded[:, *place]
            clean = clean[:, *(slice(part.start * self.scale, part.stop * self.scale) for part in place)]
        photo = Photo.of((self.noisy(clean, draws).clamp(0, 1) if self.adds_noise else degraded).permute(1, 2, 0))
        start = enlarged_photo(photo, self.scale).tensor()[0]
        restored = pipeline(photo.pixels, output_type="pt").images[0]
        return (
            psnr(start, clean, data_range=1),
            psnr(restored, clean, data_range=1),
            [*map(colour, (start, restored, clean))],
        )


class ScanPairs(Pairs):
    def _read(self, example: Example) -> tuple[Volume, Volume]:
        """Clean and degraded, both upright, and each at its own size."""
        clean = _upright(Volume.of(example["clean"]))
        if self.args.degradation != "downsample":
            return clean, clean if self.adds_noise else _upright(Volume.of(example["degraded"]))
        factors = [1 if axis == ScanTask().slab(clean).axis else self.args.scale for axis in range(3)]
        whole = clean.data[tuple(slice(n // k * k) for n, k in zip(clean.data.shape, factors, strict=False))]
        small = functional.avg_pool3d(torch.from_numpy(whole).movedim(3, 0), factors).movedim(0, 3).numpy()
        return _with_data(clean, whole), _with_data(clean, small)

    def inspect(self, example: Example) -> dict[str, Any]:
        clean, degraded = self._read(example)
        scale = _factors(degraded.data.shape, clean.data.shape)
        if scale[3] > 1:
            raise ValueError("the two series have different numbers of volumes")
        values = clean.data[np.isfinite(clean.data) & (clean.data > _PADDING_BELOW)][::7]
        low, high = np.percentile(values, (0.5, 99.5)).tolist()
        facts = {"scale": scale[:3], "bytes": 2 * clean.data.nbytes, "modality": clean.facts.modality}
        return facts | {"range": (low, high), "is_signed": np.mean(values < -0.1 * (high - low)) > _SIGNED_SHARE}

    def task(self) -> ScanTask:
        modalities = {facts["modality"] for facts in self.facts}
        is_fixed = modalities == {"CT"} or all(facts["is_signed"] for facts in self.facts)
        window = np.median([facts["range"] for facts in self.facts], axis=0).tolist() if is_fixed else None
        return ScanTask(self.args.resolution, self.scale, window, modalities.pop() if len(modalities) == 1 else None)

    def load(self, example: Example, task: Any) -> Any:
        clean, degraded = self._read(example)
        slab = task.slab(degraded)
        return slab.view(clean.data), slab

    def _layers(self, clean: np.ndarray, slab: Any, place: Sequence[int]) -> Tensor:
        """Clean, degraded, and the degraded neighbours."""
        return torch.cat([slab.states(clean[*place])[None], slab.with_neighbours(place)])

    def crop(self, task: Any, draws: Draws) -> tuple[Tensor, Tensor]:
        clean, slab = self.pair(draws.integer(0, len(self.examples) - 1), task)
        layers = self._layers(clean, slab, [draws.integer(0, n - 1) for n in clean.shape[:2]])
        corner = _corner(layers.shape[1:], task.config.tile, draws)
        layers = _tile(layers[:, *corner], task.config.tile).to(task.device)
        if not self.adds_noise:
            return layers[:1], layers[1:]
        noisy = self.noisy(layers[1:], draws)
        return layers[:1], noisy if clean.shape[1] > 1 else noisy[[0, 0, 0]]  # A lone slice is its own neighbour.

    def score(self, pipeline: Any, example: Example, draws: Draws) -> Shown:
        """On a few slices from the middle of the scan."""
        clean, degraded = self._read(example)
        slab = pipeline.task.slab(degraded)
        first = max(degraded.data.shape[slab.axis] - _VALIDATION_SLICES, 0) // 2
        parts = [
            volume.data[..., :1].take(
                range(first * k, min((first + _VALIDATION_SLICES) * k, volume.data.shape[slab.axis])), slab.axis
            )
            for volume, k in ((clean, self.scale[slab.axis]), (degraded, 1))
        ]
        if self.adds_noise:
            parts[1] = slab.black + (slab.white - slab.black) * self.noisy(slab.states(parts[0]), draws).numpy()
        part = _with_data(degraded, parts[1])
        start = pipeline.task.slab(part).volume.data
        restored = pipeline(part.source, force=True, output_type="np").images[0]
        states = [slab.states(voxels.reshape(start.shape)[..., 0]) for voxels in (start, restored, parts[0])]
        pictures = [colour(state.select(slab.axis, state.shape[slab.axis] // 2).rot90()[None]) for state in states]
        return psnr(states[0], states[2], data_range=1), psnr(states[1], states[2], data_range=1), pictures


def _with_data(volume: Volume, data: np.ndarray) -> Volume:
    """Other voxels, which a pipeline slices as it would the volume's."""
    result = Volume.of(nib.Nifti1Image(data, np.diag([*volume.spacing, 1])))
    result.facts.modality = volume.facts.modality
    return result


def _upright(volume: Volume) -> Volume:
    axes = volume.orientation[0]
    # A hair more thickness keeps the file's last axis as the one across the slices, where voxels are cubes.
    spacing = tuple(volume.spacing[axis] + 0.01 * (axis == 2) for axis in axes)
    return _with_data(replace(volume, spacing=spacing), np.ascontiguousarray(volume.upright(volume.data)))
