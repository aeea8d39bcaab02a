"""Any degradation of photos: local ones in tiles, and image-wide patterns on a small copy."""

from abc import ABC
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from diffusers import ModelMixin
from torch import Tensor
from torch.nn import functional

from ...io.photo import Photo
from ...networks import run_network
from ...ops.filters import full_precision, resize
from ...ops.log_domain import from_log, to_log
from ...ops.tiles import Blend, Place, tile_places
from ...scheduler import Level
from ...task import Condition, Piece, Request, Restored, Task
from .patches import FOLD, OUTPUT_SCALE, centred, predict_in_tiles

_BLOCK, _BLOCK_OVERLAP = 1024, 64
"""A large image is sampled in blocks, so that the sampler's memory does not grow with it."""


def enlarged_photo(photo: Photo, factor: int) -> Photo:
    """By bicubic interpolation, in the photo's own type."""
    if factor == 1:
        return photo
    layers = torch.from_numpy(photo.pixels.astype(np.float32)).permute(2, 0, 1)[None]
    large = functional.interpolate(layers, scale_factor=factor, mode="bicubic")[0].clamp_(0, photo.white)
    large = large if photo.white == 1 else large.round_()
    return Photo(large.permute(1, 2, 0).numpy().astype(photo.pixels.dtype), photo.source, photo.profile)


class PhotoTask(Task, ABC):
    def read(self, image: Any, request: Request) -> Photo:
        if request.mask is not None:
            raise ValueError("this model takes no mask")
        photo = Photo.of(image)
        photo.check_range()
        if photo.colour.shape[2] > self.config.channels:
            raise ValueError("this model was trained on grey images, and this one is in colour")
        return photo

    def spread_channels(self, images: Tensor) -> Tensor:
        return images.expand(-1, self.config.channels, -1, -1).to(self.device)

    def finish(self, photo: Photo, restored: Tensor, request: Request) -> Restored:
        """The photo with `restored`, (1, C, H, W), for its colour, and the input minus that."""
        colour = (restored if restored.shape[1] == photo.colour.shape[2] else restored.mean(1, keepdim=True)).clamp_(
            0, 1
        )
        removed = photo.tensor().sub_(colour)[0].permute(1, 2, 0).numpy()
        change = float(np.sqrt(np.square(removed).mean()))
        report = {"summary": f"changed by {change:.1%} of white, as a root mean square", "rms_change": round(change, 5)}
        return Restored(photo.like(photo.painted(colour), request.output_type), removed, report)


class PatchTask(PhotoTask):
    """For degradations that can be judged from a patch: blur, noise, stripes, haze, low resolution.

    Args:
        channels: 1 for grey photos, or 3.
        tile: The side of the tiles that the network works in.
        scale: How many times larger the result is. Sampling starts at a bicubic enlargement.

    Example:
        >>> unet = PatchTask(channels=1, scale=2).make_unet(widths=[8, 16])
    """

    def __init__(self, channels: int = 3, tile: int = 64, scale: int = 1) -> None:
        super().__init__()
        self.in_channels = self.out_channels = channels * FOLD**2

    def read(self, image: Any, request: Request) -> Photo:
        return enlarged_photo(super().read(image, request), self.config.scale)

    def _blocks(self, photo: Photo) -> list[Place]:
        return tile_places(photo.pixels.shape[:2], _BLOCK, _BLOCK_OVERLAP)

    def count(self, subject: Photo) -> int:
        return len(self._blocks(subject))

    def encode(self, subject: Photo) -> Iterator[Piece]:
        for place in self._blocks(subject):
            yield Piece(self.spread_channels(Photo(subject.pixels[place], None).tensor()))

    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        return predict_in_tiles(network, [x], level, self.config.tile)

    def decode(self, subject: Photo, states: Iterator[Tensor], request: Request) -> Restored:
        blend = Blend(subject.pixels.shape[:2], _BLOCK_OVERLAP)
        for place, state in zip(self._blocks(subject), states, strict=True):
            blend.add(place, state)
        return self.finish(subject, blend.result(), request)

    def judge(self, example: Any) -> Any:
        from ...metrics.judges import photo_judge

        return photo_judge(example, enlarge=lambda photo: enlarged_photo(photo, self.config.scale))


class PatternTask(PhotoTask):
    """For degradations that span the image, in a smooth or fitted basis. What is removed lies in that basis.

    Args:
        channels: 1 for grey photos, or 3.
        size: The side of the small copy that the network sees.
        multiplicative: Whether the pattern multiplies the photo, as light does, or is added to it.

    Example:
        >>> unet = PatternTask(size=32).make_unet(widths=[8, 16])
    """

    mirror_axes = ()
    """A fixed pattern has its own left and right."""

    def __init__(self, channels: int = 3, size: int = 64, multiplicative: bool = True) -> None:
        super().__init__()
        self.in_channels, self.out_channels = (channels + 2) * FOLD**2, channels * FOLD**2

    def to_state(self, images: Tensor) -> Tensor:
        return to_log(images) if self.config.multiplicative else images

    def from_state(self, states: Tensor) -> Tensor:
        return from_log(states) if self.config.multiplicative else states

    def small_state(self, photo: Photo) -> Tensor:
        return self.to_state(self.spread_channels(photo.resized([self.config.size] * 2)))

    def read(self, image: Any, request: Request) -> tuple[Photo, Tensor]:  # type: ignore[override]
        photo = super().read(image, request)
        return photo, self.small_state(photo)

    def encode(self, subject: tuple[Photo, Tensor]) -> Iterator[Piece]:
        yield Piece(subject[1])

    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        across = torch.linspace(-1, 1, x.shape[2], device=x.device).expand(len(x), 1, *x.shape[2:])
        inputs = torch.cat([x + 1 if self.config.multiplicative else centred(x), across, across.mT], dim=1)
        change = run_network(network, inputs, level.timestep, FOLD) * (OUTPUT_SCALE / level.sigma)
        with full_precision(x):
            return level.scheduler.mean_noise(x) + level.scheduler.basis.project(change)

    def decode(self, subject: tuple[Photo, Tensor], states: Iterator[Tensor], request: Request) -> Restored:
        photo, start = subject
        change = resize(next(states) - start.cpu(), photo.pixels.shape[:2])
        return self.finish(photo, self.from_state(change.add_(self.to_state(photo.tensor()))), request)
