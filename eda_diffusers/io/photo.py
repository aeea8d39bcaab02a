"""A photo in memory, whatever form it came in, and the way back to that form."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from ..ops.filters import resize
from .photo_files import open_photo

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "I;16B", "I;16L", "F")
_STRIP_PIXELS = 2**18


@dataclass
class Photo:
    """A picture of one to four channels.

    Example:
        >>> photo = Photo.of(np.zeros((4, 6, 3), np.uint8))
        >>> photo.like(photo.painted(photo.tensor() + 1)).max().item()
        255
    """

    pixels: np.ndarray
    """(H, W, C), upright, in its own type. It may share memory with the caller's array: never write to it."""
    source: Any
    profile: bytes | None = None
    """The ICC profile of a file."""

    @classmethod
    def of(cls, source: Any) -> Photo:
        """From a path, a file's bytes, a PIL image, an (H, W[, C]) array or tensor, or a (C, H, W) tensor."""
        profile = None
        if isinstance(source, str | os.PathLike | bytes):
            file = open_photo(source if isinstance(source, bytes) else Path(source))
            pixels, profile = file.pixels, file.field("icc-profile-data")
        elif isinstance(source, Image.Image):
            if source.mode == "CMYK":
                raise ValueError("CMYK is not supported: convert the photo to RGB")
            if source.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                source = ImageOps.exif_transpose(source)
            if source.mode in ("1", "I"):
                source = source.convert("L" if source.mode == "1" else "I;16")
            elif source.mode not in _PLAIN_MODES:
                source = source.convert("RGBA" if source.has_transparency_data else "RGB")
            pixels = np.asarray(source)
        elif isinstance(source, torch.Tensor):
            pixels = (source.float() if source.is_floating_point() else source).numpy(force=True)
            pixels = np.moveaxis(pixels, 0, -1) if _channels_first(source) else pixels
        elif isinstance(source, np.ndarray):
            pixels = source
        else:
            raise TypeError(f"expected a photo (path, PIL image, array or tensor), not {type(source).__name__}")
        if pixels.ndim not in (2, 3) or pixels.size == 0 or (pixels.ndim == 3 and pixels.shape[2] > 4):
            raise ValueError(f"a photo has shape (H, W) or (H, W, C) with up to 4 channels, not {pixels.shape}")
        return cls(np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder("="), copy=False), source, profile)

    @property
    def colour(self) -> np.ndarray:
        """The one or three channels that are not alpha."""
        return self.pixels[..., : 3 if self.pixels.shape[2] > 2 else 1]

    @property
    def white(self) -> float:
        if self.pixels.dtype in (np.uint8, np.uint16):
            return float(np.iinfo(self.pixels.dtype).max)
        if self.pixels.dtype.kind != "f":
            raise ValueError(f"a photo must be uint8, uint16 or float, not {self.pixels.dtype}")
        return 1.0

    def check_range(self) -> None:
        if self.white == 1 and not (self.pixels.min() >= -0.5 and self.pixels.max() <= 1.5):
            raise ValueError(f"a float photo runs from 0 to 1, not from {self.pixels.min():g} to {self.pixels.max():g}")

    def tensor(self, rows: slice = slice(None), columns: slice = slice(None)) -> torch.Tensor:
        """The colour channels, or a window of them, as (1, C, H, W) floats from 0 to 1."""
        return torch.from_numpy(self.colour[rows, columns].astype(np.float32)).div_(self.white).permute(2, 0, 1)[None]

    def strips(self) -> Iterator[slice]:
        """Runs of rows that are small enough to stay in a CPU's cache as floats."""
        height, width = self.pixels.shape[:2]
        rows = max(16, _STRIP_PIXELS // width)
        return (slice(top, min(top + rows, height)) for top in range(0, height, rows))

    def resized(self, size: Sequence[int]) -> torch.Tensor:
        """The colour channels at another size, as (1, C, H, W) floats from 0 to 1."""
        narrow = [resize(self.tensor(rows), (rows.stop - rows.start, size[1])) for rows in self.strips()]
        return resize(torch.cat(narrow, dim=2), size).contiguous()

    def painted(self, colour: torch.Tensor) -> np.ndarray:
        """This photo's pixels, with (1, C, H, W) floats for their colour. Alpha is kept."""
        channels, pixels = self.colour.shape[2], self.pixels.copy()
        values = (colour[0] if colour.shape[1] == channels else colour[0].mean(0, keepdim=True)).clamp(0, 1)
        values = values if self.white == 1 else values.mul_(self.white).round_()
        pixels[..., :channels] = values.permute(1, 2, 0).numpy(force=True)
        return pixels

    def align_mask(self, source: Any) -> np.ndarray:
        try:
            mask = Photo.of(source)
        except ValueError as error:
            name = f" {source}" if isinstance(source, str | os.PathLike) else ""
            raise ValueError(f"the mask{name} is unusable: {error}") from error
        if mask.pixels.shape[:2] != self.pixels.shape[:2]:
            sizes = ("{1}×{0}".format(*photo.pixels.shape) for photo in (mask, self))
            raise ValueError("the mask is {}, but the upright photo is {}".format(*sizes))
        return mask.marked()

    def marked(self) -> np.ndarray:
        """This picture as a mask of (H, W) booleans: its bright part, or what is painted on a clear layer."""
        alpha = self.pixels[..., self.colour.shape[2] :]
        values = alpha[..., 0] if alpha.size and alpha.min() < alpha.max() else self.colour.max(2)
        return np.asarray(values > values.max() / 2)

    def like(self, pixels: np.ndarray, output_type: str | None = None) -> Any:
        """Pixels of this photo's channels and type in the source's form. "np" and "pt" give floats from 0 to 1."""
        source, plain = self.source, pixels[..., 0] if pixels.shape[2] == 1 else pixels
        if output_type in ("np", "pt"):
            scaled = pixels.astype(np.float32) / self.white
            return scaled if output_type == "np" else torch.from_numpy(scaled).permute(2, 0, 1)
        if output_type is None and isinstance(source, torch.Tensor):
            tensor = torch.from_numpy(pixels).to(source)
            return (
                tensor.permute(2, 0, 1)
                if _channels_first(source)
                else tensor.reshape(*plain.shape[:2], *source.shape[2:])
            )
        if output_type is None and isinstance(source, np.ndarray):
            return pixels.reshape(*plain.shape[:2], *source.shape[2:])
        if pixels.dtype != np.uint8 and plain.ndim == 3:
            if output_type is None:
                return pixels  # PIL has no mode for deep colour.
            plain = (plain / self.white * 255).clip(0, 255).round().astype(np.uint8)
        image = Image.fromarray(plain)
        if isinstance(source, Image.Image):
            image.info.update({key: source.info[key] for key in ("icc_profile", "dpi") if key in source.info})
            if exif := source.getexif():
                image.info["exif"] = exif.tobytes()  # Without the thumbnail of the old pixels.
        elif self.profile:
            image.info["icc_profile"] = self.profile
        return image


def _channels_first(tensor: torch.Tensor) -> bool:
    return tensor.ndim == 3 and tensor.shape[0] <= 4 < tensor.shape[2]
