"""A made-up CT slice, for the demo and for training without data."""

import torch
from torch import Tensor

from ..ops.draws import Draws
from ..ops.filters import blur

_HU = {"air": -1000, "gas": -950, "fat": -100, "muscle": 50, "organ": 60, "enhanced": 130}
_BONE_HU = {"marrow": 250, "rib": 700, "cortex": 900}
_GRAIN_HU = 12.0
_HALF_AXES = (0.88, 0.66)
"""Of the skin's ellipse, across and down, where the image runs from -1 to 1."""
_MUSCLE_FROM, _RIBS_AT, _FAT_FROM = 0.74, 0.79, 0.88
"""Layers of the body wall, as shares of the way to the skin."""
_VERTEBRA_DOWN, _VERTEBRA_RADIUS = 0.3, 0.14


def made_up_slice(size: int, draws: Draws) -> Tensor:
    """A trunk in HU: fat, muscle, organs, gas, a vertebra and ribs."""
    shape = (size, size)
    y, x = draws.grid(shape)
    radius = (x / _HALF_AXES[0]).hypot(y / _HALF_AXES[1]) + 0.02 * draws.smooth(shape, size / 4)[0]
    organs, gas, ribs = (draws.smooth(shape, size / blobs)[0] for blobs in (7, 12, 16))
    vertebra = x.hypot(y - _VERTEBRA_DOWN) / _VERTEBRA_RADIUS

    hu = torch.where(organs > 0, float(_HU["organ"]), _HU["enhanced"])
    hu[organs.abs() < 0.2] = _HU["fat"]
    hu[(gas > 1.7) & (y < 0.1)] = _HU["gas"]
    hu[radius > _MUSCLE_FROM] = _HU["muscle"]
    hu[((radius - _RIBS_AT).abs() < 0.03) & (ribs > 0.3) & (y > -0.3)] = _BONE_HU["rib"]
    hu[vertebra < 1] = _BONE_HU["cortex"]
    hu[vertebra < 0.85] = _BONE_HU["marrow"]
    hu[radius > _FAT_FROM] = _HU["fat"]
    hu[radius > 1] = _HU["air"]
    return blur(hu + _GRAIN_HU * draws.normal(*shape), 0.7)
