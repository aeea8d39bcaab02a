"""Pictures of a result, at a size for the screen."""

from typing import Any

import numpy as np
from PIL import Image

from ..io.photo import Photo
from ..io.volume import Volume
from ..pictures import colour, grey, photo_rows, signed, with_scale
from .session import Result

PLANES = {"axial": 2, "coronal": 1, "sagittal": 0}
"""The upright axis across each."""
_PHOTO_SIDE, _SLICE_SIDE = 1400, 640


def photo_picture(pixels: np.ndarray) -> Image.Image:
    scale = min(_PHOTO_SIDE / max(pixels.shape[:2]), 1)
    return colour(Photo.of(pixels).resized([max(round(n * scale), 1) for n in pixels.shape[:2]])[0])


def photo_views(result: Result) -> list[Image.Image]:
    """Before, removed and after."""
    return [photo_picture(result.before), photo_rows(result.before, result.after)[0][1], photo_picture(result.after)]


def _upright(image: Any) -> np.ndarray:
    volume = Volume.of(image)
    return volume.upright(volume.data)[..., 0]


def slice_count(result: Result, plane: str) -> int:
    return int(_upright(result.after).shape[PLANES[plane]])


def most_changed(result: Result, plane: str) -> int:
    """The slice to show first: the middle one, unless most slices are as they were."""
    before, after = (np.moveaxis(_upright(image), PLANES[plane], 0) for image in (result.before, result.after))
    if before.shape != after.shape:
        return len(after) // 2
    sizes = np.abs(np.nan_to_num(before[:, ::4, ::4] - after[:, ::4, ::4])).sum((1, 2))
    return int(sizes.argmax()) if 0 < np.count_nonzero(sizes) < len(sizes) / 2 else len(sizes) // 2


def full_window(result: Result) -> tuple[float, float]:
    low, high = np.nanpercentile(_upright(result.after)[::2, ::2], (0.5, 99.5))
    return round(float(low), 2), round(float(high), 2)


def slice_views(result: Result, plane: str, index: int, low: float, high: float) -> list[Image.Image]:
    """Before, their difference and after, as radiologists see them. `index` counts the result's slices."""
    axis, volume = PLANES[plane], Volume.of(result.after)
    across, down = np.delete(
        np.multiply(_upright(result.after).shape, np.take(volume.spacing, volume.orientation[0])), axis
    )
    size = tuple(max(round(_SLICE_SIDE * mm / max(across, down)), 1) for mm in (across, down))
    planes = []
    for voxels in map(_upright, (result.before, result.after)):
        at = min(index * voxels.shape[axis] // slice_count(result, plane), voxels.shape[axis] - 1)
        picture = Image.fromarray(np.ascontiguousarray(np.rot90(voxels.take(at, axis))[:, ::-1]))
        planes.append(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))  # type: ignore[arg-type]
    limit = (high - low) / 2
    change = with_scale(signed(planes[0] - planes[1], limit), f"{-limit:.3g}", f"+{limit:.3g}")
    return [grey(planes[0], low, high), change, grey(planes[1], low, high)]
