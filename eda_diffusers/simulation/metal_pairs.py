"""Training pairs for metal artifact reduction: a clean slice is posed, given metal, scanned and exported."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur
from . import jaws
from .ct import Scanner
from .implants import Site, place_metal

_AIR = -1000.0
_DENSEST_TISSUE = 2200.0
_SMALLEST_BODY_PIXELS = 300
"""A source crop smaller than this is not enlarged to fill the slice, which would leave it without detail."""
_SCANNED_RADIUS = 0.68
"""In image sides. Tissue beyond it would leave the detector."""
_STORED_FLOOR = -1024.0
_MADE_UP_TEETH_SHARE = 0.16
"""Of slices: those that get a made-up row of teeth. Dental work is the commonest metal, and the hardest."""
_SCANNED_SIDES = (384, 512, 512)
_PIXEL_MM, _FINEST_MM, _COARSEST_MM = (0.5, 1.1), 0.25, 1.2
"""The usual range of clinical pixels, and the limits after a slice has been zoomed."""
_CONTRAST_AGENT_SHARE = 0.15
_OWN_GRAIN_SHARE = 0.35
"""Of pairs: those where the artifact alone is laid on the real slice, which keeps its real grain."""
_COARSE_SHARE, _COARSE_MATRICES = 0.3, (352, 384, 416)
"""Public data sets are often resampled from the scanner's 512."""
_NARROW_SHARE, _NARROW_SIDES = 0.2, (256, 320)
_UNCLIPPED_SHARE = 0.3
"""Of files: those that hold any value, as a research reconstruction does. They are less often round."""
_ROUND_SHARE, _UNCLIPPED_ROUND_SHARE = 0.6, 0.3
_USUAL_CEILINGS = (3071,) * 5 + (2976, 4095)
"""Twelve bits from -1024 end at 3071, and from 0 at 4095. Planning systems clip at 2976."""
_SCRIPT_CEILINGS, _EXTENDED_CEILING = (2000, 4500), 30000


class MetalPair(NamedTuple):
    degraded: Tensor
    clean: Tensor
    metal: Tensor
    """Each pixel's share of metal."""


@dataclass(frozen=True)
class Export:
    """How a reconstruction reaches a file.

    Args:
        matrix: The side of the stored slice. If it is coarser than the scanner, grain and streaks alias.
        crop: The side of its central part that is kept, for a field of view narrower than the body.
        floor: The lowest value that is stored.
        ceiling: Where values saturate.
        round_view: Whether the corners are padding.
    """

    matrix: int
    crop: int
    floor: float
    ceiling: float
    round_view: bool

    @classmethod
    def random(cls, size: int, draws: Draws) -> Self:
        matrix = (
            draws.choice(_COARSE_MATRICES) if size > max(_COARSE_MATRICES) and draws.chance(_COARSE_SHARE) else size
        )
        crop = draws.choice(_NARROW_SIDES) if draws.chance(_NARROW_SHARE) else matrix
        if draws.chance(_UNCLIPPED_SHARE):
            return cls(matrix, crop, -math.inf, math.inf, draws.chance(_UNCLIPPED_ROUND_SHARE))
        ceiling = draws.choice([*_USUAL_CEILINGS, draws.uniform(*_SCRIPT_CEILINGS), _EXTENDED_CEILING])
        floor = draws.choice([_STORED_FLOOR, _STORED_FLOOR, _AIR])
        return cls(matrix, crop, floor, ceiling, draws.chance(_ROUND_SHARE))

    def apply(self, pair: MetalPair) -> MetalPair:
        layers = functional.interpolate(torch.stack(pair)[None], (self.matrix, self.matrix), mode="bicubic")[0]
        view = slice((self.matrix - self.crop) // 2, (self.matrix + self.crop) // 2)
        images, metal = layers[:2, view, view].clamp(self.floor, self.ceiling), layers[2, view, view].clamp(0, 1)
        if self.round_view:
            seen = _radii(metal) < 0.5
            images, metal = torch.where(seen, images, _AIR), metal * seen
        return MetalPair(images[0], images[1], metal)


def _radii(square: Tensor) -> Tensor:
    """Each pixel's distance from the centre, in image sides."""
    x = (torch.arange(len(square), device=square.device) + 0.5) / len(square) - 0.5
    return x[:, None].hypot(x)


def _pose(hu: Tensor, size: int, draws: Draws) -> tuple[Tensor, float]:
    """The slice turned, mirrored, stretched and zoomed into a square, and the zoom."""
    zoom = size / max(*hu.shape, _SMALLEST_BODY_PIXELS) * draws.uniform(0.8, 1.4)
    angle = draws.uniform(-0.3, 0.3) if draws.chance(0.7) else draws.uniform(0, 2 * math.pi)
    y, x = (axis * size / zoom * draws.uniform(0.9, 1.1) for axis in draws.grid((size, size)))
    x = x * draws.choice([-1, 1])
    across = (x * math.cos(angle) - y * math.sin(angle)) / hu.shape[1]
    down = (x * math.sin(angle) + y * math.cos(angle)) / hu.shape[0]
    grid = torch.stack([across, down], dim=-1) + 0.06 * draws.normal(2)
    above_air = functional.grid_sample((hu - _AIR)[None, None], grid[None], "bicubic", align_corners=False)[0, 0]
    return torch.where(_radii(above_air) < _SCANNED_RADIUS, above_air.clamp(min=0), 0) + _AIR, zoom


def _with_contrast_agent(hu: Tensor, draws: Draws) -> Tensor:
    """Bright vessels and bowel, which are anatomy and must stay."""
    soft = blur(hu, 2.0).abs() < 100
    blobs = blur((draws.smooth(hu.shape, draws.uniform(6, 20))[0] > 2.2).float() * soft, 0.8)
    return hu + blobs * draws.log_uniform(150, 1800)


def simulate_pair(hu: Tensor, outlines: Tensor | None, draws: Draws) -> MetalPair:
    """Scans a clean slice with and without random metal, in a random scanner.

    Args:
        hu: A slice without metal or padding values.
        outlines: Optional (count, H, W) masks of implants.
        draws: The source of chance.
    """
    size = draws.choice(_SCANNED_SIDES)
    hu, zoom = _pose(hu.clamp(_AIR, _DENSEST_TISSUE), size, draws)
    if draws.chance(_MADE_UP_TEETH_SHARE):
        pixel_mm = draws.uniform(*jaws.PIXEL_MM)
        hu, (metal, material) = jaws.with_crowned_teeth(Site(hu, pixel_mm, outlines, draws))
    else:
        pixel_mm = min(max(draws.log_uniform(*_PIXEL_MM) / zoom, _FINEST_MM), _COARSEST_MM)
        metal, material = place_metal(hu, pixel_mm, outlines, draws)
    if draws.chance(_CONTRAST_AGENT_SHARE):
        hu = _with_contrast_agent(hu, draws)
    degraded, clean = (part[0] for part in Scanner.random(pixel_mm, draws).scan(hu[None], metal[None], material, draws))
    if draws.chance(_OWN_GRAIN_SHARE):
        degraded, clean = degraded - clean + hu, hu
    return Export.random(size, draws).apply(MetalPair(degraded, clean, metal))
