"""Implants to put into CT slices, and a made-up slice to put them in."""

import math

import torch
from torch import Tensor

from ..ops.draws import Draws
from ..ops.filters import blur, resize


def made_up_slice(size: int, draws: Draws) -> Tensor:
    """A trunk in HU: fat, muscle, organs, gas, a vertebra and ribs."""
    shape, (y, x) = (size, size), draws.grid((size, size))
    radius = (x / 0.88).hypot(y / 0.66) + 0.02 * draws.smooth(shape, size / 4)[0]
    organs, gas, ribs = (draws.smooth(shape, size / k)[0] for k in (7, 12, 16))
    hu = torch.where(organs.abs() < 0.2, -90.0, torch.where(organs > 0, 60.0, 130.0))
    hu[(gas > 1.7) & (y < 0.1)] = -950
    hu[radius > 0.74] = 50
    hu[((radius - 0.79).abs() < 0.03) & (ribs > 0.3) & (y > -0.3)] = 700
    vertebra = x.hypot(y - 0.3) / 0.14
    hu[vertebra < 1] = 900
    hu[vertebra < 0.85] = 250
    hu[radius > 0.88] = -100
    hu[radius > 1] = -1000
    return blur(hu + 12 * draws.normal(*shape), 0.7)


def place_implants(hu: Tensor, pixel_mm: float, shapes: Tensor | None, draws: Draws) -> tuple[Tensor, str]:
    """Each pixel's share of metal, and the metal's name. `shapes` are optional (count, H, W) outlines."""
    size = hu.shape[0]
    y, x = (axis * size / 2 * pixel_mm for axis in draws.grid(hu.shape))
    central = (blur((hu > -400).float(), 3) > 0.9) & (x.hypot(y) < 0.36 * size * pixel_mm)
    in_bone = central & (hu > 200)
    sites = (in_bone if in_bone.sum() > 50 and draws.chance(0.7) else central).nonzero()
    row, column = draws.choice(sites.tolist()[::7] or [[size // 2, size // 2]])
    y, x, metal = y - y[row], x - x[:, column], torch.zeros_like(hu)

    def rod(across: float, down: float, radius: float, length: float = 0, angle: float = 0) -> Tensor:
        dx, dy = x - across, y - down
        ahead, aside = dx * math.cos(angle) + dy * math.sin(angle), dy * math.cos(angle) - dx * math.sin(angle)
        return ((radius - (ahead - ahead.clamp(0, length)).hypot(aside)) / pixel_mm + 0.5).clamp(0, 1)

    u, kind = draws.uniform, draws.choice(["hip", "spine", "spine", "dental", "clips"] + ["shapes"] * 4)
    material = draws.choice(["titanium"] * 3 + ["steel", "cobalt-chrome"])
    if kind == "hip":
        mirror = -2 * float(column - size / 2) * pixel_mm
        for across in [0, mirror][: draws.choice([1, 1, 2])]:
            radius = u(5, min(16, 30 * pixel_mm))
            metal += rod(across, 0, radius, u(0, 0.6) * radius, u(0, 6.3))
            if draws.chance(0.3):
                metal += (rod(across, 0, 1.6 * radius) - rod(across, 0, 1.35 * radius)) * (
                    x - across + y * u(-1, 1) > 0
                )
    elif kind == "spine":
        gap, radius, tilt = u(8, 20), u(1.5, 3.5), u(0, 0.4)
        for side in (-1, 1):
            metal += rod(side * gap, 10, radius, draws.choice([0, 1, 1]) * u(8, 45), -math.pi / 2 - side * tilt)
            metal += rod(side * gap, 12, radius * u(1, 1.8))
    elif kind == "dental":
        material = draws.choice(["amalgam", "gold", "titanium", "cobalt-chrome"])
        for _ in range(draws.integer(1, 5)):
            along = u(-1, 1)
            metal += rod(25 * along, 30 * along**2 - 15, u(1, 3), u(0, 3), u(0, 6.3))
    elif kind == "clips":
        material = draws.choice(["titanium", "steel", "gold"])
        for _ in range(draws.integer(1, 4)):
            metal += rod(u(-25, 25), u(-25, 25), u(1, 3) * pixel_mm, u(0, 8), u(0, 6.3))
    else:
        for _ in range(draws.choice([1, 1, 2, 2, 3, 4])):
            height = round(draws.log_uniform(5, 60))
            width = min(max(round(height * draws.log_uniform(0.4, 2.5)), 4), 70)
            if shapes is None:
                a, b = draws.grid((64, 64))
                outline = a.hypot(b) + 0.15 * draws.smooth((64, 64), 24)[0] < 0.8
            else:
                outline = shapes[draws.integer(0, len(shapes) - 1)].rot90(draws.integer(0, 3)) > 0
            top, left = min(max(row - height // 2, 0), size - height), min(max(column - width // 2, 0), size - width)
            metal[top : top + height, left : left + width] += (
                resize(outline[None, None].float(), (height, width))[0, 0] > 0.5
            )
            row, column = row + draws.integer(-60, 60), column + draws.integer(-60, 60)
    return metal.clamp(0, 1) * (blur((hu > -400).float(), 5) > 0.5), material
