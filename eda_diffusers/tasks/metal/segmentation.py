"""Finds the metal in a stack of CT slices, and the padding around the field of view."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...ops.filters import blur, dilate, erode
from .units import AIR

USUAL_THRESHOLD = 3000.0
"""Just under the 3071 HU at which 12-bit scans saturate. Cortical bone and most contrast agent stay below it."""
_LOWEST_SATURATION = 2400.0
"""In a scan that is clipped below this, cortical bone saturates too and cannot be told from metal."""
_FEWEST_SATURATED = 4
_SATURATION_MARGIN = 0.98
"""The threshold's share of the saturation level: as 3000 is of 3071."""
_EXTENT_SHARE = 5 / 6
"""Metal reaches the threshold somewhere, and extends to where it falls below this share of it."""
_FAINT_SHARE = 0.5
"""Partial volume dims a thin wire, or a rod between two screws, to this share of the threshold."""
_WIRE_PIXELS = 100
"""The largest cross-section that is followed as a wire. Bone that is as bright comes in larger sheets."""
_BLOOM_SHARE, _BLOOM_PIXELS = 0.3, 10
"""Bloom is under this share of the peak within this distance."""
_ALWAYS_METAL = 5000.0
"""What reaches this is no bloom, even beside a denser metal."""
_EDGE_PIXELS = 0.55
_PADDING_BELOW = -1100.0
"""A value that fills the corners and lies below this is padding wherever it stands."""
_VIEW_RADIUS = 0.98

_ALL_AROUND = np.ones((3, 3, 3), bool)
_IN_PLANE = _ALL_AROUND & np.array([False, True, False])[:, None, None]


def saturation_level(hu: np.ndarray) -> float | None:
    """The value at which a scan's metal is clipped, if it is."""
    top = float(np.max(hu, initial=-np.inf, where=np.isfinite(hu)))
    if top < _LOWEST_SATURATION:
        return None
    # Saturation piles voxels up on one value, where the brightest bone or metal thins out towards its peak.
    bright = hu[hu >= _SATURATION_MARGIN * top]
    return top if np.count_nonzero(bright > top - 1) >= max(_FEWEST_SATURATED, len(bright) / 2) else None


def metal_threshold(hu: np.ndarray) -> float:
    """The usual threshold, or one just under the level at which this scan saturates, if that is lower."""
    level = saturation_level(hu)
    return float(round(_SATURATION_MARGIN * level)) if level and level < USUAL_THRESHOLD else USUAL_THRESHOLD


def find_metal(hu: np.ndarray, threshold: float) -> np.ndarray:
    """The metal in neighbouring slices, (slice, row, column), without its bloom."""
    metal = np.zeros(hu.shape, bool)
    faint = hu >= _FAINT_SHARE * threshold
    for box in ndimage.find_objects(faint.view(np.uint8)):  # One box around all that is bright, or none.
        values, faint = hu[box], faint[box]
        bright = _reaching(values >= _EXTENT_SHARE * threshold, values >= threshold)
        solid = _without_bloom(values, bright, saturation_level(values))
        solid[1:-1] |= solid[:-2] & solid[2:] & faint[1:-1]
        metal[box] = _reaching(solid | _wires(values, faint, solid), solid)
    return metal


def _reaching(candidates: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected parts of `candidates` that hold a seed."""
    parts, count = ndimage.label(candidates, _ALL_AROUND)
    seeded = np.zeros(count + 1, bool)
    seeded[parts[seeds & candidates]] = True
    return seeded[parts]


def _without_bloom(hu: np.ndarray, bright: np.ndarray, saturation: float | None) -> np.ndarray:
    solid = np.zeros_like(bright)
    for index in np.flatnonzero(bright.any((1, 2))):
        values = torch.from_numpy(np.where(bright[index], hu[index], 0))
        level = _BLOOM_SHARE * dilate(values, _BLOOM_PIXELS)
        if saturation:  # The true peak is far higher, so all around it that is not saturated too is bloom.
            saturated = _SATURATION_MARGIN * saturation
            level = torch.where(dilate(erode(values >= saturated, 1), _BLOOM_PIXELS), saturated, level)
        core = bright[index] & (values >= level.clamp(max=_ALWAYS_METAL)).numpy()
        solid[index] = bright[index] & ndimage.binary_fill_holes(core)
    return solid


def _wires(hu: np.ndarray, faint: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """The small bright spots of each slice that hold no solid metal, at half of their own peak."""
    spots, count = ndimage.label(faint, _IN_PLANE)
    labels, values = spots[faint], hu[faint]
    thin = np.bincount(labels, minlength=count + 1) <= _WIRE_PIXELS
    thin[spots[solid]] = False
    peaks = np.zeros(count + 1, hu.dtype)
    np.maximum.at(peaks, labels, values)
    wires = np.zeros_like(faint)
    wires[faint] = thin[labels] & (values >= peaks[labels] / 2)
    return wires


def edge_share(hu: Tensor, metal: Tensor) -> Tensor:
    """How much of each pixel of a slice keeps its value: all of the metal, and part of the ring around it.

    A pixel of the ring counts by how far the metal encloses it, which smooths the outline's steps, and by its
    brightness: wholly if it is as bright as its dimmest metal neighbour, and not at all at half of that.
    """
    dimmest = erode(torch.where(metal, hu, torch.inf), 1)
    brightness = (2 * hu / dimmest.clamp(min=1) - 1).clamp(0, 1)
    return torch.where(metal, 1, brightness * (2 * blur(metal, _EDGE_PIXELS)).clamp(max=1))


def find_padding(hu: Tensor, declared: Tensor | None = None) -> Tensor:
    """Pixels that were not reconstructed: not finite, or filled with the corners' value or one that the file declares.

    A fill value near air's is also what the darkest streaks are clipped to, so it counts only outside the view.
    """
    corners = hu[[0, 0, -1, -1], [0, -1, 0, -1]]
    fill = corners.median()
    filled = (hu == fill) & ((corners == fill).sum() >= 3) & (fill <= AIR)
    y, x = (torch.linspace(-1, 1, n, device=hu.device) for n in hu.shape)
    sure = (y[:, None].hypot(x) > _VIEW_RADIUS) | (hu < _PADDING_BELOW) | (hu > 0)
    return ~hu.isfinite() | ((filled if declared is None else filled | declared) & sure)
