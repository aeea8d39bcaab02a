"""Cast shadows, and the outlines of things that cast them. Coordinates run from -1 to 1 across the photo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur, power, resize

_GAMMA = 2.2
_SKY_TINT = (0.65, 0.0, -1.0)
"""How the depth of red, green and blue changes in a shadow that the sky lights."""
_DEPTHS = ((0.1, 0.4), (0.3, 1.0), (0.3, 1.0), (0.8, 1.5), (1.0, 1.9))
"""From a lamp's faint shadow to one in full sun. Each range is drawn as often as it stands here."""
_OUTDOOR_SHARE, _OUTDOOR_BLUE, _ANY_BLUE = 0.8, (0.0, 0.33), (-0.15, 0.45)
_SHARP_SHARE, _SHARP, _SOFT = 0.75, (0.001, 0.01), (0.006, 0.045)
"""The sun is small, so most edges are sharp. A window or a lamp gives a soft one."""

_BODY_LENGTHS, _BODY_WIDTHS = (0.1, 0.6), (0.1, 0.4)
"""The half-axes of the ellipse from which limbs grow."""
_MOST_LIMBS, _LIMB_OFFSETS = 5, (-0.1, 0.1)
"""As on a hand, limbs start a little to the side of one another."""
_LIMB_LENGTHS, _LIMB_RADII = (0.3, 2.5), (0.025, 0.2)
"""From a finger to an arm or a pole that runs out of the photo."""

_CROWN_FRINGES = (0.01, 0.08)
"""The width over which a crown thins out, as a share of the photo's side."""
_LEAST_COVER = 0.05
"""No stray leaf hangs where the crown is thinner than this."""
_CLUMP_SIZES, _TWIG_SIZE, _TWIG_WEIGHT = (0.02, 0.1), 0.35, 0.6
"""Leaves hang in clumps of such a share of the photo's side, which have finer and fainter gaps of their own."""
_CROWN_DENSITIES, _CLEAR_SKY = (0.2, 1.8), -3.0
"""In standard deviations of the clumps: from a crown that lets two fifths of the sun through to a dense one."""
_GROUND_SQUASHES = (1.0, 3.0)
"""Ground is seen at a slant, so dapples are this many times wider than high."""

_WALL_SHARE, _WALL_SHIFTS_ACROSS, _WALL_SHIFTS_UP = 0.35, (-0.3, 0.3), (-0.25, 0.1)
"""On a wall, a shadow is its thing's outline moved, and mostly down, since most light comes from above."""
_FOOT_OVERLAPS = (0, 0.15)
"""On the ground, it starts this far above the thing's lowest point, so that the two touch."""
_GROUND_DIRECTIONS = (1, 1, -1)
"""It falls away from the camera twice as often as towards it."""
_FORESHORTENINGS, _LEANS = (0.2, 0.8), (-1.5, 1.5)
"""How far it runs up or down the photo, and to the side, for each unit of the thing's height."""
_SHADE_TURNS, _SHADE_STARTS = (-0.6, 0.6), (-0.8, 1.0)
"""A thing's own shade: how far it turns from its shadow, in radians, and starts from its centre, in its spreads."""


@dataclass(frozen=True)
class Shadow:
    """The light in a shadow.

    Args:
        depth: The log of how much darker the full shadow's stored values are.
        blue: How far the sky, which is bluer than the sun, tints it. Indoors it can be negative.
        softness: The width of its edge, as a share of the photo's side.
        widening: How many times wider the edge gets, far from what casts it.
        unevenness: How much its log depth varies across it.
        toe: How much more dark pixels lose than bright ones, under a camera's tone curve.
        glare: Light that the lens scatters into it, where white is 1.
    """

    depth: float
    blue: float
    softness: float
    widening: float = 1.0
    unevenness: float = 0.0
    toe: float = 0.0
    glare: float = 0.0

    @classmethod
    def random(cls, draws: Draws) -> Self:
        return cls(
            depth=draws.uniform(*draws.choice(_DEPTHS)),
            blue=draws.uniform(*(_OUTDOOR_BLUE if draws.chance(_OUTDOOR_SHARE) else _ANY_BLUE)),
            softness=draws.log_uniform(*(_SHARP if draws.chance(_SHARP_SHARE) else _SOFT)),
            widening=draws.uniform(1, 2.5),
            unevenness=draws.uniform(0, 0.15),
            toe=draws.uniform(-0.1, 0.6),
            glare=draws.chance(0.4) * draws.uniform(0, 0.06),
        )

    def cast(self, photo: Tensor, outline: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Darkens a (1, 3, H, W) sRGB photo under an outline. Returns it with the matte, which is 1 in full shadow."""
        shape, side = photo.shape[2:], max(photo.shape[2:])
        distance, drift = draws.smooth(shape, side * draws.uniform(0.3, 1), 2)
        near, far = (blur(outline, side * self.softness * factor) for factor in (1, self.widening))
        matte = near.lerp(far, (2 * distance).sigmoid())
        tint = 1 + self.blue * torch.tensor(_SKY_TINT, device=photo.device) + 0.015 * draws.normal(3)
        depth = self.depth * tint.view(1, 3, 1, 1) * (self.unevenness * drift).exp()
        # Light mixes linearly across the edge.
        factor = power(1 - matte * (1 - (-_GAMMA * depth).exp()), 1 / _GAMMA)
        factor = power(factor, 1 + self.toe * (0.5 - photo.mean(1, keepdim=True)))
        return photo * factor + (1 - factor) * photo.clamp(max=self.glare / tint.view(1, 3, 1, 1).square()), matte


def silhouette(shape: Sequence[int], draws: Draws) -> Tensor:
    """A (1, 1, H, W) outline of something that casts a shadow: a blob, a box, limbs or leaves."""
    y, x = draws.grid(shape)
    wobble = draws.uniform(0, 0.06) * draws.smooth(shape, max(shape) * draws.uniform(0.08, 0.3), 2)
    y, x = y + wobble[0] - draws.uniform(-0.8, 0.8), x + wobble[1] - draws.uniform(-0.8, 0.8)
    return draws.choice([_blob, _box, _box, _limbs, _limbs, _leaves])(y, x, draws)[None, None].float()


def _along(y: Tensor, x: Tensor, angle: float) -> Tensor:
    return x * math.cos(angle) + y * math.sin(angle)


def _blob(y: Tensor, x: Tensor, draws: Draws) -> Tensor:
    return draws.smooth(y.shape, max(y.shape) * draws.uniform(0.2, 0.6))[0] > draws.uniform(0.2, 1.2)


def _box(y: Tensor, x: Tensor, draws: Draws) -> Tensor:
    turn = draws.uniform(0, 2 * math.pi)
    angles = [turn + side * math.pi / 2 + draws.uniform(-0.3, 0.3) for side in range(4)]
    return torch.stack([_along(y, x, angle) < draws.log_uniform(0.08, 1.5) for angle in angles]).all(0)


def _leaves(y: Tensor, x: Tensor, draws: Draws) -> Tensor:
    thinning = (x.square() + y.square()) * draws.uniform(0.5, 3)
    return draws.smooth(y.shape, max(y.shape) * draws.uniform(0.03, 0.09))[0] > thinning - 1


def _limbs(y: Tensor, x: Tensor, draws: Draws) -> Tensor:
    turn = draws.uniform(0, 2 * math.pi)
    length, width = draws.uniform(*_BODY_LENGTHS), draws.uniform(*_BODY_WIDTHS)
    region = (_along(y, x, turn) / length).hypot(_along(y, x, turn + math.pi / 2) / width) < 1
    for _ in range(draws.integer(1, _MOST_LIMBS)):
        angle = draws.uniform(0, 2 * math.pi)
        ahead, aside = _along(y, x, angle), _along(y, x, angle + math.pi / 2) + draws.uniform(*_LIMB_OFFSETS)
        past_ends = ahead - ahead.clamp(0, draws.uniform(*_LIMB_LENGTHS))
        region |= past_ends.hypot(aside) < draws.log_uniform(*_LIMB_RADII)
    return region


def dappled(outline: Tensor, draws: Draws) -> Tensor:
    """A (1, 1, H, W) outline as a tree's crown: ragged at its fringe, and with gaps that the sun shines through."""
    height, width = outline.shape[2:]
    side, tall = max(height, width), (round(height * draws.uniform(*_GROUND_SQUASHES)), width)
    size = side * draws.log_uniform(*_CLUMP_SIZES)
    clumps = draws.smooth(tall, size) + _TWIG_WEIGHT * draws.smooth(tall, _TWIG_SIZE * size)
    clumps = resize(clumps[None] / math.hypot(1, _TWIG_WEIGHT), (height, width))
    cover = blur(outline, side * draws.log_uniform(*_CROWN_FRINGES))
    density = _CLEAR_SKY + (draws.uniform(*_CROWN_DENSITIES) - _CLEAR_SKY) * cover.sqrt()
    return ((clumps < density) & (cover > _LEAST_COVER)).float()


def far_side(thing: Tensor, thrown: Tensor, draws: Draws) -> Tensor:
    """A half-plane that holds the side of a thing that faces its thrown outline, and so faces away from the light."""
    y, x = draws.grid(thing.shape[2:])

    def centre(values: Tensor, outline: Tensor) -> float:
        return float((values * outline).sum() / outline.sum().clamp(min=1))

    angle = math.atan2(centre(y, thrown) - centre(y, thing), centre(x, thrown) - centre(x, thing))
    ahead = _along(y, x, angle + draws.uniform(*_SHADE_TURNS))
    ahead = ahead - centre(ahead, thing)
    spread = centre(ahead.square(), thing) ** 0.5
    return (ahead > spread * draws.uniform(*_SHADE_STARTS)).float()[None, None]


def thrown_outline(thing: Tensor, draws: Draws) -> Tensor:
    """Where the shadow of a (1, 1, H, W) outline falls: on the ground that it stands on, or on a wall behind it."""
    y, x = draws.grid(thing.shape[2:])
    rows = (thing[0, 0].amax(1) > 0.5).nonzero()
    if draws.chance(_WALL_SHARE) or not len(rows):
        source = [x + draws.uniform(*_WALL_SHIFTS_ACROSS), y + draws.uniform(*_WALL_SHIFTS_UP)]
    else:
        foot = y[rows[-1, 0]] - draws.uniform(*_FOOT_OVERLAPS)
        height = (foot - y) / (draws.choice(_GROUND_DIRECTIONS) * draws.uniform(*_FORESHORTENINGS))
        source = [x + draws.uniform(*_LEANS) * height, foot - height]
    grid = torch.stack(torch.broadcast_tensors(*source), dim=-1)
    return functional.grid_sample(thing, grid[None], align_corners=False)
