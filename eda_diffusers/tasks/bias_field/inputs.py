"""From a user's scan to the voxels and weights that a field is fitted to."""

import os
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...io.facts import Unfit
from ...io.masks import aligned
from ...io.names import read_b_values
from ...io.volume import Volume
from ...task import Request

_FEWEST_VOXELS = 8
_CT_AIR, _CT_AIR_WIDTH, _CT_AIR_SHARE = -1000.0, 40.0, 0.1
_LARGEST_NEGATIVE_SHARE = 0.1
"""Of the total size of the values. Ringing from resampling gives far less, and a z-score or a phase about half."""
_LARGEST_B0 = 50.0
"""In s/mm². Scanners give their unweighted volumes small b-values."""


def read_scan(image: Any, request: Request) -> Volume:
    volume = Volume.of(image, request.spacing)
    probe = volume.data[::4, ::4, ::4]
    if volume.facts.padding is not None:
        probe = probe[~volume.facts.padding[::4, ::4, ::4]]
    if not request.force:
        volume.check_fit("MR")
        if np.count_nonzero(np.abs(probe - _CT_AIR) < _CT_AIR_WIDTH) > _CT_AIR_SHARE * probe.size:
            raise Unfit("no MRI: it looks like CT, with much air at -1000")
    if sum(n >= _FEWEST_VOXELS for n in volume.data.shape[:3]) < 2:
        raise ValueError(f"an image of shape {volume.shape} is too small: two axes need {_FEWEST_VOXELS} voxels")
    finite = probe[np.isfinite(probe)]
    if not request.force and -finite[finite < 0].sum() > _LARGEST_NEGATIVE_SHARE * np.abs(finite).sum():
        raise ValueError("much of the image is negative, as after a z-score or in a phase image: correct the original")
    return volume


def voxels_to_fit(volume: Volume, b_values: Any) -> np.ndarray:
    """One field serves a whole series. It is fitted to the mean, which has the least noise, of the b = 0 volumes."""
    series = volume.data
    if isinstance(b_values, str | os.PathLike):
        b_values = read_b_values(Path(b_values))
    b_values = volume.facts.b_values if b_values is None else np.ravel(b_values)
    if b_values is not None and series.shape[3] > 1:
        if len(b_values) != series.shape[3]:
            raise ValueError(f"there are {len(b_values)} b-values for {series.shape[3]} volumes")
        series = series[..., b_values <= b_values.min() + _LARGEST_B0]
    return series[..., 0] if series.shape[3] == 1 else torch.from_numpy(series).nanmean(3).numpy()


def weights_of(volume: Volume, mask: Any, weights: Any) -> np.ndarray | None:
    """From 0 to 1 for each voxel, or None if all count alike. A mask of fractions is soft, and one of labels is not."""
    factors = []
    if mask is not None:
        values = np.nan_to_num(aligned(mask, volume))
        is_soft = values.max() <= 1 and bool((values != np.round(values)).any())
        factors.append(values.clip(min=0) if is_soft else values > 0)
    if weights is not None:
        values = aligned(weights, volume, "map of weights")
        if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
            raise ValueError("weights must be finite and not negative, and some must be above zero")
        factors.append(values / values.max())
    if volume.facts.padding is not None:
        factors.append(~volume.facts.padding.all(3))
    return reduce(np.multiply, factors) if factors else None
