"""Contact sheets for previews, demos and validation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .io.photo import Photo
from .io.volume import Volume

PICTURE_WIDTH = 384
_CAPTION = 22
_SCALE_HEIGHT = 16
_SHOWN_CHANGE = 0.4
"""In a photo, where white is 1."""


def grey(values: np.ndarray, low: float, high: float) -> Image.Image:
    scaled = (np.nan_to_num(values, nan=low) - low) / max(high - low, 1e-30)
    return Image.fromarray((scaled.clip(0, 1) * 255).round().astype(np.uint8))


def signed(values: np.ndarray, limit: float) -> Image.Image:
    """Blue at -limit, white at zero and red at +limit."""
    x = np.nan_to_num(values / max(limit, 1e-30)).clip(-1, 1)[..., None]
    colour = np.where(x > 0, (178, 24, 43), (33, 102, 172))
    return Image.fromarray((255 + np.abs(x) * (colour - 255)).round().astype(np.uint8))


def sheet(rows: Sequence[Sequence[Image.Image]], titles: Sequence[str], width: int = 256) -> Image.Image:
    """Rows of pictures, each scaled to `width`, under one title a column."""
    heights = [max(1, min(round(width * row[0].height / row[0].width), 2 * width)) for row in rows]
    page = Image.new("RGB", (width * max(map(len, rows)), _CAPTION + sum(heights)))
    for column, title in enumerate(titles):
        ImageDraw.Draw(page).text((column * width + 4, 3), title, "white", ImageFont.load_default(14))
    top = _CAPTION
    for row, height in zip(rows, heights, strict=True):
        for column, picture in enumerate(row):
            page.paste(picture.convert("RGB").resize((width, height)), (column * width, top))
        top += height
    return page


def with_scale(picture: Image.Image, low: str, high: str) -> Image.Image:
    """A picture from `signed`, with its colour scale along the bottom and these labels at the ends."""
    picture = picture.copy()
    width, top = picture.width, picture.height - _SCALE_HEIGHT
    picture.paste(signed(np.linspace(-1, 1, width)[None].repeat(_SCALE_HEIGHT, 0), 1), (0, top))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(_SCALE_HEIGHT - 3)
    pen.line((0, top, width, top), "black")
    pen.text((3, top + 1), low, "white", font)
    pen.text((width - 3, top + 1), high, "white", font, anchor="ra")
    return picture


def middle_planes(*scans: Any) -> Iterator[tuple[list[np.ndarray], tuple[int, int]]]:
    """The scans' middle planes across each axis, upright, with the size of a picture that keeps their proportions."""
    volumes = [Volume.of(scan) for scan in scans]
    voxels = [volume.upright(volume.data)[..., 0] for volume in volumes]
    extent = np.multiply(voxels[0].shape, [volumes[0].spacing[axis] for axis in volumes[0].orientation[0]])
    for axis in (2, 1, 0):
        planes = [np.rot90(values.take(values.shape[axis] // 2, axis)) for values in voxels]
        if min(planes[0].shape) > 1:
            across, down = np.delete(extent, axis)
            yield planes, (PICTURE_WIDTH, max(1, round(PICTURE_WIDTH * down / across)))


def volume_rows(before: Any, removed: Any, after: Any) -> list[list[Image.Image]]:
    """Before, removed and after, for a degradation that is added."""
    rows = []
    for (first, middle, last), size in middle_planes(before, removed, after):
        low, high = np.nanpercentile(last, (0.5, 99.5))
        limit = float(np.nanpercentile(np.abs(middle), 99.5))
        scaled = with_scale(signed(middle, limit).resize(size), f"{-limit:.3g}", f"+{limit:.3g}")
        rows.append([grey(first, low, high).resize(size), scaled, grey(last, low, high).resize(size)])
    return rows


def photo_rows(before: Any, after: Any) -> list[list[Image.Image]]:
    """Before, their difference, and after."""
    photos = [Photo.of(image) for image in (before, after)]
    height, width = photos[1].pixels.shape[:2]
    size = [max(1, round(n * PICTURE_WIDTH / max(width, height / 2))) for n in (height, width)]
    first, last = (photo.resized(size)[0] for photo in photos)
    change = signed((first - last).mean(0).numpy(), _SHOWN_CHANGE)
    return [[colour(first), with_scale(change, f"{-_SHOWN_CHANGE}", f"+{_SHOWN_CHANGE}"), colour(last)]]


def colour(photo: Any) -> Image.Image:
    """From a (C, H, W) tensor of one or three channels, from 0 to 1."""
    return grey(photo.expand(3, -1, -1).permute(1, 2, 0).numpy(force=True), 0, 1)
