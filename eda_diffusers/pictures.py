"""Contact sheets for previews, demos and validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_CAPTION = 22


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


def bias_rows(
    before: np.ndarray, field: np.ndarray, after: np.ndarray, spacing: Sequence[float]
) -> list[list[Image.Image]]:
    """Before, field and after, in the middle plane across each axis of (X, Y, Z) volumes."""
    rows = []
    for axis in (2, 1, 0):
        planes = [np.rot90(volume.take(volume.shape[axis] // 2, axis)) for volume in (before, np.log(field), after)]
        if min(planes[0].shape) == 1:
            continue
        top = float(np.percentile(np.nan_to_num(planes[2], posinf=0), 99.5))
        across, down = (
            volume_size * mm for i, (volume_size, mm) in enumerate(zip(before.shape, spacing, strict=True)) if i != axis
        )
        size = (256, max(1, round(256 * down / across)))
        rows.append(
            [p.resize(size) for p in (grey(planes[0], 0, top), signed(planes[1], 0.5), grey(planes[2], 0, top))]
        )
    return rows


def colour(photo: Any) -> Image.Image:
    """From a (C, H, W) tensor of one or three channels, from 0 to 1."""
    return grey(photo.expand(3, -1, -1).permute(1, 2, 0).numpy(force=True), 0, 1)
