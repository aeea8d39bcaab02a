"""Hints as users give them, for a (1, 1, H, W) mask of shadows: clicks, strokes, boxes and loose masks."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..ops.draws import Draws
from ..ops.filters import blur, dilate

_MASK_KINDS = ("exact", "exact", "rough", "wide", "box")
_KINDS = (*_MASK_KINDS, "box", "stroke", "click", "click", "click")
_STROKE_POINTS = 4


class Hint(NamedTuple):
    meant: Tensor
    """The shadows that the user has in mind."""
    marked: Tensor
    click: tuple[float, float] | None = None
    """(x, y), in the place of anything marked."""


def _plane(mask: Tensor) -> np.ndarray:
    return mask[0, 0].numpy(force=True) > 0.5


def _like(values: np.ndarray, mask: Tensor) -> Tensor:
    return torch.from_numpy(values).to(mask)[None, None]


def roughen(mask: Tensor, draws: Draws) -> Tensor:
    """A mask dilated or eroded, with a ragged edge."""
    shape, side = mask.shape[2:], max(mask.shape[2:])
    ragged = draws.uniform(0, 0.6) * draws.smooth(shape, side * draws.uniform(0.02, 0.15))
    level = (draws.uniform(-3.5, 0.9) + ragged).clamp(max=2).sigmoid()
    rough = (blur(mask, side * draws.uniform(0.005, 0.03)) > level).float()
    return rough if rough.sum() > 0.5 * mask.sum() else mask


def bounding_box(mask: Tensor) -> Tensor:
    box = torch.zeros_like(mask)
    for rows, columns in ndimage.find_objects(_plane(mask).view(np.uint8)):
        box[..., rows, columns] = 1
    return box


def deepest_point(mask: Tensor) -> tuple[int, int]:
    """The (x, y) furthest from the mask's edge."""
    row, column = ndimage.maximum_position(ndimage.distance_transform_cdt(np.pad(_plane(mask), 1))[1:-1, 1:-1])
    return int(column), int(row)


def _points_in(region: np.ndarray, count: int, draws: Draws) -> np.ndarray:
    """(count, 2) rows and columns. People aim at the middle of a region."""
    depth = ndimage.distance_transform_cdt(region).clip(min=region).ravel().astype(float) ** 1.5
    return np.column_stack(np.unravel_index(draws.rng.choice(depth.size, count, p=depth / depth.sum()), region.shape))


def _stroke(region: np.ndarray, draws: Draws) -> np.ndarray:
    points, line = _points_in(region, _STROKE_POINTS, draws), np.zeros_like(region)
    for start, end in zip(points, points[1 : draws.integer(2, _STROKE_POINTS)], strict=False):
        line[*np.linspace(start, end, math.ceil(np.abs(end - start).max()) + 1).round().astype(int).T] = True
    return np.asarray(ndimage.binary_dilation(line & region, iterations=draws.integer(1, 4)))


def random_hint(mask: Tensor, draws: Draws, whole: bool = False) -> Hint:
    """A hint at one shadow or at all of them. With `whole`, it is always a mask or a box of all."""
    shadows, kind = _plane(mask), draws.choice(_MASK_KINDS if whole else _KINDS)
    if not shadows.any():
        return Hint(0 * mask, 0 * mask)
    if not whole and (kind in ("click", "stroke") or draws.chance(0.3)):
        [[row, column]] = _points_in(shadows, 1, draws)
        # Parts that a thin gap divides are one shadow to a user.
        regions, _ = ndimage.label(_plane(dilate(mask, 1)))
        mask = mask * _like(regions == regions[row, column], mask)
        if kind == "click":
            return Hint(mask, 0 * mask, (float(column), float(row)))
    if kind == "stroke":
        return Hint(mask, _like(_stroke(_plane(mask), draws), mask))
    if kind == "wide":
        reach = draws.uniform(0.005, 0.07) * max(shadows.shape)
        return Hint(mask, _like(ndimage.distance_transform_edt(~_plane(mask)) < reach, mask))
    if kind == "box":
        box = dilate(bounding_box(mask), draws.choice([0, 0, 2, 5, 10]))
        return Hint(_like(shadows, mask) * box, box)
    return Hint(mask, roughen(mask, draws) if kind == "rough" else mask)
