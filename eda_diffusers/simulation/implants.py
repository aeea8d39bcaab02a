"""Metal to put into CT slices: implants, and what lies on the skin. Lengths are in millimetres."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.draws import Draws
from ..ops.filters import blur, resize

_TISSUE_HU = -400.0
_BONE_HU = 200.0
_TOOTH_HU = 1500.0
_FEWEST_PIXELS = 30
"""A smaller patch of bone or teeth is a speck, and no place for an implant."""
_CENTRAL = 0.36
"""Implants lie within this many image sides of the centre, so that most stay in the field of view."""
_ALLOYS = ("titanium", "titanium", "steel", "steel", "cobalt-chrome")
DENTAL_ALLOYS = ("amalgam", "gold", "titanium", "cobalt-chrome", "steel")
_SPINE_HALF_GAP, _SPINE_RADIUS = (6, 22), (1.5, 3.5)
"""Of the rods and screws, from the neck's to the lumbar spine's."""
_RODS_BEHIND, _LINK_BEHIND = 10, 13
"""How far they lie behind the bone that they hold."""
_SCREW_SHARE, _SCREW_LENGTH, _SCREW_TILT = 0.5, (8, 45), (0, 0.4)
"""A slice may cut only part of a screw. Screws converge, by this many radians."""
_LINK_SHARE, _LINK_RADIUS, _LINK_TILT = 0.25, (1.5, 4), (-0.2, 0.2)

Point = tuple[float, float]


class Metal(NamedTuple):
    share: Tensor
    """Of each pixel."""
    material: str


class Site:
    """A square slice, with the places and shapes that metal can take in it. Points are (across, down)."""

    def __init__(self, hu: Tensor, pixel_mm: float, outlines: Tensor | None, draws: Draws) -> None:
        self.hu, self.pixel_mm, self.outlines, self.draws = hu, pixel_mm, outlines, draws
        side_mm = len(hu) * pixel_mm
        self.y, self.x = (axis * side_mm / 2 for axis in draws.grid(hu.shape))
        tissue = (hu > _TISSUE_HU).float()
        self.body = blur(tissue, 5.0) > 0.5
        self.deep = (blur(tissue, 3.0) > 0.9) & (self.x.hypot(self.y) < _CENTRAL * side_mm)
        self.teeth = self.deep & (hu > _TOOTH_HU)

    def point_in(self, region: Tensor) -> Point:
        """A random point of the region, or the centre if it is empty."""
        pixels = region.nonzero()
        if not len(pixels):
            return 0.0, 0.0
        row, column = pixels[self.draws.integer(0, len(pixels) - 1)]
        return float(self.x[0, column]), float(self.y[row, 0])

    def anchor(self) -> Point:
        """Where an implant sits: most often in bone."""
        bone = self.deep & (self.hu > _BONE_HU)
        return self.point_in(bone if bone.sum() > _FEWEST_PIXELS and self.draws.chance(0.7) else self.deep)

    def near(self, point: Point, reach: float) -> Point:
        return point[0] + self.draws.uniform(-reach, reach), point[1] + self.draws.uniform(-reach, reach)

    def rod(self, start: Point, radius: float, length: float = 0.0, angle: float | None = None) -> Tensor:
        """A bar with round ends, at a random angle if given none. Without a length it is a disc."""
        angle = self.draws.uniform(0, 2 * math.pi) if angle is None else angle
        across, down = self.x - start[0], self.y - start[1]
        ahead = across * math.cos(angle) + down * math.sin(angle)
        aside = down * math.cos(angle) - across * math.sin(angle)
        distance = (ahead - ahead.clamp(0, length)).hypot(aside)
        return ((radius - distance) / self.pixel_mm + 0.5).clamp(0, 1)

    def height_above_skin(self) -> Tensor:
        """Negative under the skin. It is the distance to a smoothed outline, as a sheet would drape over it."""
        from scipy import ndimage

        body = ndimage.binary_fill_holes((blur(self.body.float(), 8.0) > 0.4).cpu().numpy())
        pixels = ndimage.distance_transform_edt(~body) - ndimage.distance_transform_edt(body)
        return blur(torch.from_numpy(pixels).to(self.hu), 2.0) * self.pixel_mm


def hips(site: Site) -> Metal:
    """One or two stems or heads, some in a cup."""
    draws, (across, down) = site.draws, site.anchor()
    share = torch.zeros_like(site.hu)
    for centre in [(across, down), (-across, down)][: draws.integer(1, 2)]:
        radius = draws.uniform(5, min(20, 30 * site.pixel_mm))
        share += site.rod(centre, radius, draws.uniform(0, 0.6) * radius)
        if draws.chance(0.3):
            shell = site.rod(centre, 1.6 * radius) - site.rod(centre, 1.35 * radius)
            share += shell * (site.x - centre[0] + (site.y - down) * draws.uniform(-1, 1) > 0)
    return Metal(share * site.body, draws.choice(_ALLOYS))


def spinal_fixation(site: Site) -> Metal:
    """Two rods, with pedicle screws or a cross-link in some slices."""
    draws, (across, down) = site.draws, site.anchor()
    half_gap, radius, tilt = (draws.uniform(*bounds) for bounds in (_SPINE_HALF_GAP, _SPINE_RADIUS, _SCREW_TILT))
    share = torch.zeros_like(site.hu)
    for side in (-1, 1):
        head = site.near((across + side * half_gap, down + _RODS_BEHIND), 2)
        share += site.rod(head, radius * draws.uniform(1, 2), draws.uniform(0, 4))
        if draws.chance(_SCREW_SHARE):
            share += site.rod(head, radius, draws.uniform(*_SCREW_LENGTH), -math.pi / 2 - side * tilt)
    if draws.chance(_LINK_SHARE):
        start = across - half_gap, down + _LINK_BEHIND
        share += site.rod(start, draws.uniform(*_LINK_RADIUS), 2 * half_gap, draws.uniform(*_LINK_TILT))
    return Metal(share * site.body, draws.choice(_ALLOYS))


def dental_work(site: Site) -> Metal:
    """Fillings and crowns, in the teeth if the slice has any, and else along an arch."""
    draws, (across, down) = site.draws, site.anchor()
    share = torch.zeros_like(site.hu)
    for _ in range(draws.choice([1, 1, 2, 3, 4, 6, 8])):
        along = draws.uniform(-1, 1)
        on_arch = (across + 25 * along, down + 35 * along**2 - 15)
        tooth = site.point_in(site.teeth) if site.teeth.sum() > _FEWEST_PIXELS else on_arch
        if draws.chance(0.6):
            share += site.rod(tooth, draws.uniform(0.8, 4), draws.uniform(0, 3))
        else:
            radius, wall = draws.uniform(3, 5), draws.uniform(0.5, 2)
            share += site.rod(tooth, radius) - site.rod(tooth, radius - wall)
    return Metal(share * site.body, draws.choice(DENTAL_ALLOYS))


def clips(site: Site) -> Metal:
    """Clips, seeds, coils and catheter tips."""
    draws, anchor = site.draws, site.anchor()
    share = torch.zeros_like(site.hu)
    for _ in range(draws.integer(1, 4)):
        share += site.rod(site.near(anchor, 25), draws.uniform(0.6, 3) * site.pixel_mm, draws.uniform(0, 8))
    return Metal(share * site.body, draws.choice(["titanium", "steel", "gold"]))


def free_shapes(site: Site) -> Metal:
    """Plates, fragments and ports of any outline."""
    draws, anchor, size = site.draws, site.anchor(), len(site.hu)
    share = torch.zeros_like(site.hu)
    for _ in range(draws.choice([1, 1, 2, 2, 3, 4])):
        height = round(draws.log_uniform(5, 60))  # In pixels, as is the width.
        width = min(max(round(height * draws.log_uniform(0.4, 2.5)), 4), 70)
        left, top = (
            min(max(round(mm / site.pixel_mm + (size - extent) / 2), 0), size - extent)
            for mm, extent in zip(anchor, (width, height), strict=True)
        )
        outline = resize(_outline(site)[None, None].float(), (height, width))[0, 0]
        share[top : top + height, left : left + width] += outline > 0.5
        anchor = site.near(anchor, 60 * site.pixel_mm)
    return Metal(share * site.body, draws.choice(("titanium", *_ALLOYS)))


def _outline(site: Site) -> Tensor:
    draws = site.draws
    if site.outlines is not None:
        return site.outlines[draws.integer(0, len(site.outlines) - 1)].rot90(draws.integer(0, 3)) > 0
    y, x = draws.grid((64, 64))
    return y.hypot(x) + 0.15 * draws.smooth((64, 64), 24)[0] < 0.8


def contrast_bolus(site: Site) -> Metal:
    """Contrast agent in a vein, hardly diluted yet."""
    draws = site.draws
    vein = site.rod(site.point_in(site.deep), draws.uniform(2, 8), draws.log_uniform(1, 30))
    return Metal(blur(vein, 1.0) * site.body * draws.uniform(0.35, 1), "contrast agent")


def shield(site: Site) -> Metal:
    """A wavy sheet on a spacer, over one side of the body."""
    draws, height = site.draws, site.height_above_skin()
    waves, density = draws.smooth(height.shape, 60 / site.pixel_mm, 2)
    middle = draws.uniform(5, 25) + draws.uniform(0, 4) * waves
    sheet = ((draws.uniform(0.6, 1.6) - (height - middle).abs()) / site.pixel_mm + 0.5).clamp(0, 1)
    facing = -math.pi / 2 + draws.uniform(-0.5, 0.5)
    covered = (site.y.atan2(site.x) - facing).cos() > draws.uniform(0.1, 0.8)
    share = sheet * covered * (height > 0) * draws.log_uniform(0.3, 1.1) * (1 + 0.2 * density)
    return Metal(share, "bismuth rubber")


def leads(site: Site) -> Metal:
    """ECG electrodes and their wires, on the skin and above it."""
    draws, height = site.draws, site.height_above_skin()
    share = torch.zeros_like(site.hu)
    for _ in range(draws.integer(1, 8)):
        start = site.point_in((height > 0) & (height < draws.log_uniform(3, 30)))
        wire = site.rod(start, draws.uniform(0.4, 1.6), draws.chance(0.5) * draws.uniform(0, 12))
        share += wire * draws.log_uniform(0.15, 1)
    return Metal(share, draws.choice(["steel", "copper"]))


_KINDS: dict[Callable[[Site], Metal], int] = {
    free_shapes: 7,
    spinal_fixation: 6,
    hips: 3,
    dental_work: 2,
    clips: 2,
    shield: 3,
    leads: 2,
    contrast_bolus: 1,
}
"""Each kind of metal, and how often it is drawn."""


def place_metal(hu: Tensor, pixel_mm: float, outlines: Tensor | None, draws: Draws) -> Metal:
    """Metal of a random kind for a square slice.

    Args:
        hu: The slice.
        pixel_mm: The size of its pixels.
        outlines: Optional (count, H, W) masks of implants, which are scaled down.
        draws: The source of chance.
    """
    site = Site(hu, pixel_mm, outlines, draws)
    kind = draws.choice([kind for kind, count in _KINDS.items() for _ in range(count)])
    if site.teeth.sum() > _FEWEST_PIXELS and draws.chance(0.5):
        kind = dental_work
    share, material = kind(site)
    return Metal(share.clamp(0, 1), material)
