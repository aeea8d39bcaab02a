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
_AIR, _TONGUE_HU = -1000.0, 50.0


def _arch(site: Site) -> list[tuple[Point, float]]:
    """Each tooth's centre and radius, from one last molar round to the other."""
    draws, front = site.draws, site.point_in(site.deep)
    facing = math.atan2(-front[1], -front[0]) + draws.uniform(-0.4, 0.4)  # Inwards, to stay in the body.
    scale, bend = draws.uniform(0.85, 1.15), draws.uniform(11, 18)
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
    hu = site.hu.lerp(torch.tensor(_TONGUE_HU).to(site.hu), blur(site.rod((across, down), 24), 3.0))
    if draws.chance(0.6):
        pocket = site.rod(site.near((across, down), 6), draws.uniform(8, 20))
        tongue = site.rod(site.near((across, down), 25), draws.uniform(10, 22))
        hu += (_AIR - hu) * blur(pocket * (1 - tongue), 1.0)
    if draws.chance(0.4):
        ridge = torch.stack([site.rod(centre, radius + 1.5) for centre, radius in arch]).amax(0)
        hu += (draws.uniform(400, 1200) - hu) * blur(ridge, 1.5)
    return hu


def with_crowned_teeth(site: Site) -> tuple[Tensor, Metal]:
    """The site's slice with a row of teeth, and the crowns and fillings of a few runs of them."""
    draws, arch = site.draws, _arch(site)
    hu, share = _mouth(site, arch), torch.zeros_like(site.hu)
    dentine, enamel = draws.uniform(1200, 1700), draws.uniform(1500, 3000)
    runs = [(draws.integer(0, len(arch) - 1), draws.choice([1, 1, 2, 3])) for _ in range(draws.integer(1, 3))]
    for index, (centre, radius) in enumerate(arch):
        unevenness = 0.25 * draws.smooth(hu.shape, 4 / site.pixel_mm)[0]
        tooth, core, pulp = (
            (blur(site.rod(centre, part * radius), 2.0) + unevenness * site.rod(centre, 1.2 * radius) > 0.5).float()
            for part in (0.9, draws.uniform(0.5, 0.8), draws.uniform(0.1, 0.35))
        )
        for region, level in ((tooth, enamel), (core * tooth, dentine), (pulp * core, draws.uniform(200, 900))):
            hu += (level - hu) * blur(region, 0.9)
        if any(first <= index < first + length for first, length in runs):
            share += draws.choice([tooth] * 3 + [tooth * core, tooth * (1 - core)])  # Crown, filling or shell.
    return hu, Metal(share.clamp(0, 1), draws.choice(DENTAL_ALLOYS))
