"""Restoration of any paired degradation: local ones in tiles, and image-wide patterns on a small copy."""

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from diffusers import UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..io.photo import Photo
from ..ops.filters import resize
from ..ops.tiles import blend_window, tile_places, tiled
from ..scheduler import EDAScheduler
from .base import Condition, Piece, Task, make_unet, run_unet
from .relight import from_log, shrink, to_log

FOLD = 2
_OUTPUT_SCALE = 0.2
"""The change in an image, from 0 to 1, that a network output of one stands for."""
_BLOCK, _BLOCK_OVERLAP = 1024, 64
"""A large image is sampled in blocks, so that the sampler's memory does not grow with it."""


class GeneralTask(Task, ABC):
    medium = "photo"
    output_types = ("np", "pt", "pil")

    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Photo:
        if mask is not None:
            raise ValueError("this model takes no mask")
        photo = Photo.of(image)
        photo.check_range()
        if photo.colour.shape[2] > self.config.channels:
            raise ValueError("this model was trained on grey images, and this one is in colour")
        return photo

    def spread_channels(self, images: Tensor) -> Tensor:
        return images.expand(-1, self.config.channels, -1, -1).to(self.device)

    def finish(self, photo: Photo, restored: Tensor, output_type: str | None) -> tuple[Any, np.ndarray]:
        """The photo with `restored`, (C, H, W), for its colour, and the input minus that."""
        channels, pixels = photo.colour.shape[2], photo.pixels.copy()
        values = (restored if len(restored) == channels else restored.mean(0, keepdim=True)).clamp_(0, 1)
        removed = photo.tensor()[0].sub_(values).permute(1, 2, 0).numpy()
        values = values.mul_(photo.white) if photo.white == 1 else values.mul_(photo.white).round_()
        pixels[..., :channels] = values.permute(1, 2, 0).numpy()
        return photo.like(pixels, output_type), removed


class PatchTask(GeneralTask):
    """For degradations that can be judged from a patch: blur, noise, stripes, haze."""

    @register_to_config
    def __init__(self, channels: int = 3, tile: int = 64) -> None:
        super().__init__()

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        return make_unet(self.config.channels, self.config.channels, widths, FOLD, sample_size=self.config.tile // FOLD)

    def count(self, subject: Photo) -> int:
        return len(tile_places(subject.pixels.shape[:2], _BLOCK, _BLOCK_OVERLAP))

    def encode(self, subject: Photo) -> Iterator[Piece]:
        for place in tile_places(subject.pixels.shape[:2], _BLOCK, _BLOCK_OVERLAP):
            yield Piece(self.spread_channels(Photo(subject.pixels[place], None).tensor()), {})

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        change = tiled(lambda tiles: run_unet(unet, tiles, t, FOLD), 4 * x - 2, self.config.tile)
        return change * (_OUTPUT_SCALE / scheduler.sigma(t, x))

    def decode(self, subject: Photo, states: Iterator[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        shape = subject.pixels.shape[:2]
        total, weight = torch.zeros(self.config.channels, *shape), torch.zeros(shape)
        for place in tile_places(shape, _BLOCK, _BLOCK_OVERLAP):
            state = next(states)[0]
            window = blend_window(state.shape[1:], _BLOCK_OVERLAP, state.device)
            total[:, *place].addcmul_(state, window)
            weight[place] += window
        return self.finish(subject, total.div_(weight), output_type)


class PatternTask(GeneralTask):
    """For degradations that span the image, in a smooth or fitted basis. What is removed lies in that basis."""

    @register_to_config
    def __init__(self, channels: int = 3, size: int = 64, multiplicative: bool = True) -> None:
        super().__init__()

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        channels = self.config.channels
        return make_unet(channels + 2, channels, widths, FOLD, sample_size=self.config.size // FOLD)

    def to_state(self, images: Tensor) -> Tensor:
        return to_log(images) if self.config.multiplicative else images

    def from_state(self, states: Tensor) -> Tensor:
        return from_log(states) if self.config.multiplicative else states

    def small_state(self, photo: Photo) -> Tensor:
        return self.to_state(self.spread_channels(shrink(photo, [self.config.size] * 2)))

    def encode(self, subject: Photo) -> Iterator[Piece]:
        yield Piece(self.small_state(subject), {})

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        ramp = torch.linspace(-1, 1, x.shape[2], device=x.device).expand(len(x), 1, *x.shape[2:])
        inputs = torch.cat([x + 1 if self.config.multiplicative else 4 * x - 2, ramp, ramp.mT], dim=1)
        change = run_unet(unet, inputs, t, FOLD) * (_OUTPUT_SCALE / scheduler.sigma(t, x))
        with torch.autocast(x.device.type, enabled=False):
            return scheduler.mean_noise(x) + scheduler.basis.project(change)

    def decode(self, subject: Photo, states: Iterator[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        change = resize(next(states) - self.small_state(subject).cpu(), subject.pixels.shape[:2])
        return self.finish(subject, self.from_state(change.add_(self.to_state(subject.tensor())))[0], output_type)
