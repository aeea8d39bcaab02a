"""Patterned floors and walls, whose dark parts are no shadows."""

import math

import torch
from torch import Tensor

from ..ops.draws import Draws
from ..ops.filters import blur

_TILES_ACROSS = (2.5, 14.0)
_STEEPEST_PERSPECTIVE = 0.45
"""The top of the view is then nearly three times as far away as the bottom."""
_DARK_SQUARES = (0.15, 0.8)
"""Their brightness against the light ones'."""
_DYE = 0.15
"""The deviation of each channel's log, between two colours of one material."""
_JOINT_WIDTHS, _TILE_VARIATION = (0.03, 0.15), 0.2
_TONES = 16
"""The tiles' tones repeat after this many rows and columns."""


def patterned(surface: Tensor, other: Tensor, draws: Draws) -> Tensor:
    """Lays a surface out as a chequerboard, as tiles or bricks, or with stripes of another.

    Args:
        surface: (1, 3, H, W), from 0 to 1.
        other: A second material, in the same shape.
        draws: The source of chance.
    """
    y, x = draws.grid(surface.shape[2:])
    nearness, turn = 1 + draws.uniform(0, _STEEPEST_PERSPECTIVE) * y, draws.uniform(0, math.pi)
    scale = draws.log_uniform(*_TILES_ACROSS) / 2 / nearness
    across = scale * (x * math.cos(turn) + y * math.sin(turn)) + draws.uniform()
    down = scale * (y * math.cos(turn) - x * math.sin(turn)) + draws.uniform()
    surface, other, region = draws.choice([_chequered, _tiled, _striped])(surface, other, across, down, draws)
    return surface.lerp(other, blur(region.float(), 0.6)).clamp(max=1)


def _chequered(surface: Tensor, other: Tensor, across: Tensor, down: Tensor, draws: Draws) -> tuple[Tensor, ...]:
    dyed = surface * draws.uniform(*_DARK_SQUARES) * (_DYE * draws.normal(1, 3, 1, 1)).exp()
    return surface, draws.choice([dyed, dyed, other]), (across.floor() + down.floor()) % 2 == 1


def _tiled(surface: Tensor, other: Tensor, across: Tensor, down: Tensor, draws: Draws) -> tuple[Tensor, ...]:
    if draws.chance(0.5):  # Bricks are twice as long as high, and each row is shifted by half of one.
        across = (across + down.floor()) / 2
    tones = draws.uniform(0, _TILE_VARIATION) * (
        draws.normal(1, _TONES, _TONES) + _DYE * draws.normal(3, _TONES, _TONES)
    )
    tiles = surface * tones[:, down.floor().long() % _TONES, across.floor().long() % _TONES].exp()
    return tiles, other, torch.minimum(across % 1, down % 1) < draws.uniform(*_JOINT_WIDTHS)


def _striped(surface: Tensor, other: Tensor, across: Tensor, down: Tensor, draws: Draws) -> tuple[Tensor, ...]:
    """The stripes are of another material, since darker ones of the same could be a fence's shadow."""
    return surface, other, across % 1 < draws.uniform(0.1, 0.6)
