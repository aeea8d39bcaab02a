"""The photos that shadow training draws on, held as bytes at about the working size."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...io.pairs import Example, check_same_size, find_examples, list_images
from ...io.photo import Photo
from ...ops.filters import blur
from ...ops.log_domain import to_log
from ...simulation.samples import sample_photos
from ...training.data import examples_from, hold_out, load_all

STORED_SIDE = 256
"""The shorter one."""
_SHADOW_DEPTH = 0.2
"""A pair without a mask is in shadow where its log brightness differs by more than this."""
_MOST_VALIDATION_PAIRS = 40


@dataclass
class Library:
    """Each item is (1, channels, H, W) in uint8."""

    scenes: list[list[Tensor]] = field(default_factory=list)
    """Pairs, as clean, degraded and mask. A scene stands here as often as it is to be drawn."""
    masked: list[Tensor] = field(default_factory=list)
    """Photos, each with the mask of its shadows."""
    objects: list[Tensor] = field(default_factory=list)
    """Photos, each with the mask of its people, animals and things."""
    photos: list[Tensor] = field(default_factory=list)
    """Photos that may or may not hold shadows."""
    shadowless: list[Tensor] = field(default_factory=list)
    """Photos that were screened, and have no cast shadow to speak of."""
    pages: list[Tensor] = field(default_factory=list)
    """Photographed pages."""

    @classmethod
    def load(cls, args: argparse.Namespace, device: torch.device) -> tuple[Self, Self]:
        """One for training, and one for validation."""

        def loaded(examples: list[Example]) -> list[Tensor]:
            return [layers.to(device) for layers in load_all(examples, _layers)]

        def listed(*folders: Path | None) -> list[Example]:
            return [{"name": path.name, "clean": path} for folder in folders if folder for path in list_images(folder)]

        examples, given = examples_from(args)
        pairs, held_pairs = hold_out([example for example in examples if "degraded" in example], given)
        pairs += [example for folder in args.pairs_dir or () for example in find_examples(folder)]
        training, validation = cls(_by_scene(pairs, loaded)), cls()
        validation.scenes = [[pair] for pair in loaded(held_pairs[:: len(held_pairs) // _MOST_VALIDATION_PAIRS + 1])]
        training.masked, validation.masked = map(loaded, hold_out(_marked(args.masked_dir, "mask")))
        objects = _marked(args.objects_dir, "object")
        photos = [example for example in examples if "degraded" not in example] + listed(*args.photos_dir or ())
        names = set(args.shadowless.read_text(encoding="utf-8-sig").splitlines()) if args.shadowless else set()
        training.shadowless = loaded([{"clean": one["clean"]} for one in objects + photos if _file_name(one) in names])
        objects, photos = ([one for one in part if _file_name(one) not in names] for part in (objects, photos))
        training.objects, validation.objects = map(loaded, hold_out(objects))
        training.photos = loaded(photos or [{"clean": photo} for photo in sample_photos()])
        training.pages = loaded(listed(args.pages_dir))
        validation.photos = loaded([{"clean": photo} for photo in sample_photos(("gravel", "immunohistochemistry"))])
        return training, validation


def _file_name(example: Example) -> str:
    return example["clean"].name if isinstance(example["clean"], Path) else ""


def _marked(folder: Path | None, name: str) -> list[Example]:
    """The files of `photo/`, with those of the same names in `name/`."""
    if folder is None:
        return []
    if not ((folder / "photo").is_dir() and (folder / name).is_dir()):
        raise FileNotFoundError(f"{folder} needs the subfolders photo/ and {name}/")
    found = find_examples(folder, columns=("photo", name, "none"))
    return [{"name": one["name"], "clean": one["degraded"], "mask": one["clean"]} for one in found]


def _by_scene(pairs: list[Example], loaded: Callable[[list[Example]], list[Tensor]]) -> list[list[Tensor]]:
    """A scene with many pairs is drawn more often than a small one, but not in proportion."""
    scenes: dict[Any, list[Tensor]] = defaultdict(list)
    for number, (example, layers) in enumerate(zip(pairs, loaded(pairs), strict=True)):
        scenes[(number,) if example.get("scene") is None else example["scene"]].append(layers)
    return [scene for scene in scenes.values() for _ in range(round(len(scene) ** 0.5))]


def _layers(example: Example) -> Tensor:
    """Whichever of clean, degraded and mask the example has. A pair always gets a mask."""
    clean = Photo.of(example["clean"])
    scale = STORED_SIDE / min(clean.pixels.shape[:2])
    size = [round(n * scale) for n in clean.pixels.shape[:2]]
    layers = [clean.resized(size).expand(1, 3, *size)]
    if "degraded" in example:
        degraded = Photo.of(example["degraded"])
        check_same_size(degraded.pixels[..., 0], clean.pixels[..., 0])
        layers.append(degraded.resized(size).expand(1, 3, *size))
    if "mask" in example:
        layers.append(Photo.of(clean.align_mask(example["mask"]).astype(np.float32)).resized(size))
    elif "degraded" in example:
        layers.append((blur(to_log(layers[0]) - to_log(layers[1]), 1).mean(1, keepdim=True) > _SHADOW_DEPTH).float())
    return (torch.cat(layers, dim=1) * 255).round().clamp(0, 255).byte()
