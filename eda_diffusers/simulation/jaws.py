"""A made-up row of teeth with crowns. Few training slices pass through teeth, and many scans with metal do."""

import math

import torch
from torch import Tensor

from ..ops.filters import blur
from .implants import DENTAL_ALLOYS, Metal, Point, Site

PIXEL_MM = (0.33, 0.6)
"""The range for heads, which are scanned with a narrower view than bodies."""
_TEETH_A_SIDE = 7
_INCISOR_MM, _MOLAR_MM = 2.6, 5.2
"""Radii."""
_BEND_MM = (11, 18)
"""How far from the front the arch has turned halfway to the back. With the radii, it gives an adult's width."""
_MOUTH_MM = 24
"""The radius that fills the arch."""
_AIR, _TONGUE_HU = -1000.0, 50.0
_BONE_HU, _PULP_HU, _DENTINE_HU, _ENAMEL_HU = (400, 1200), (200, 900), (1200, 1700), (1500, 3000)
"""Wide ranges, since a slice mixes these thin layers with their neighbours."""
_TOOTH_SHARE, _CORE_SHARES, _PULP_SHARES = 0.9, (0.5, 0.8), (0.1, 0.35)
"""Of a tooth's room in the arch: the radius of its enamel, of the dentine in that, and of the pulp."""
_BUMP_HEIGHT, _BUMP_MM = 0.25, 4
"""So that teeth are not perfect discs."""


def _painted(hu: Tensor, level: float, region: Tensor, edge_pixels: float) -> Tensor:
    return hu + (level - hu) * blur(region, edge_pixels)


def _arch(site: Site) -> list[tuple[Point, float]]:
    """Each tooth's centre and radius, from one last molar round to the other."""
    draws, front = site.draws, site.point_in(site.deep)
    facing = math.atan2(-front[1], -front[0]) + draws.uniform(-0.4, 0.4)  # Inwards, to stay in the body.
    scale, bend = draws.uniform(0.85, 1.15), draws.uniform(*_BEND_MM)
    sides = []
    for side in (-1, 1):
        (across, down), walked, last_radius, teeth = front, 0.0, 0.0, []
        for radius in (scale * torch.linspace(_INCISOR_MM, _MOLAR_MM, _TEETH_A_SIDE)).tolist():
            step = last_radius + radius
            walked, last_radius = walked + step, radius
            heading = facing + side * (math.pi / 2 - math.atan(walked / bend))
            across, down = across + step * math.cos(heading), down + step * math.sin(heading)
            teeth.append(((across, down), radius))
        sides.append(teeth)
    return sides[0][::-1] + sides[1]


def _mouth(site: Site, arch: list[tuple[Point, float]]) -> Tensor:
    """The slice with a tongue inside the arch, often under a pocket of air, and at times with bone around the teeth."""
    draws = site.draws
    across, down = torch.tensor([centre for centre, _ in arch]).mean(0).tolist()
    hu = _painted(site.hu, _TONGUE_HU, site.rod((across, down), _MOUTH_MM), edge_pixels=3.0)
    if draws.chance(0.6):
        pocket = site.rod(site.near((across, down), 6), draws.uniform(8, 20))
        tongue = site.rod(site.near((across, down), 25), draws.uniform(10, 22))
        hu = _painted(hu, _AIR, pocket * (1 - tongue), edge_pixels=1.0)
    if draws.chance(0.4):
        ridge = torch.stack([site.rod(centre, radius + 1.5) for centre, radius in arch]).amax(0)
        hu = _painted(hu, draws.uniform(*_BONE_HU), ridge, edge_pixels=1.5)
    return hu


def with_crowned_teeth(site: Site) -> tuple[Tensor, Metal]:
    """The site's slice with a row of teeth, and the crowns and fillings of a few runs of them."""
    draws, arch = site.draws, _arch(site)
    hu, share = _mouth(site, arch), torch.zeros_like(site.hu)
    dentine, enamel = draws.uniform(*_DENTINE_HU), draws.uniform(*_ENAMEL_HU)
    runs = [(draws.integer(0, len(arch) - 1), draws.choice([1, 1, 2, 3])) for _ in range(draws.integer(1, 3))]
    for index, (centre, radius) in enumerate(arch):
        bumps = _BUMP_HEIGHT * draws.smooth(hu.shape, _BUMP_MM / site.pixel_mm)[0]
        tooth, core, pulp = (
            (blur(site.rod(centre, part * radius), 2.0) + bumps * site.rod(centre, 1.2 * radius) > 0.5).float()
            for part in (_TOOTH_SHARE, draws.uniform(*_CORE_SHARES), draws.uniform(*_PULP_SHARES))
        )
        for region, level in ((tooth, enamel), (core * tooth, dentine), (pulp * core, draws.uniform(*_PULP_HU))):
            hu = _painted(hu, level, region, edge_pixels=0.9)
        if any(first <= index < first + length for first, length in runs):
            share += draws.choice([tooth] * 3 + [tooth * core, tooth * (1 - core)])  # Crown, filling or shell.
    return hu, Metal(share.clamp(0, 1), draws.choice(DENTAL_ALLOYS))
