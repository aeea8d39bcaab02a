"""Cast shadows, surfaces to cast them on, and masks as rough as a user's."""

import math
import string
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..ops.draws import Draws
from ..ops.filters import blur


def silhouette(shape: Sequence[int], draws: Draws) -> Tensor:
    """A (1, 1, H, W) outline of something that casts a shadow: a blob, a box, limbs or leaves."""
    size, (y, x) = max(shape), draws.grid(shape)
    wobble = draws.uniform(0, 0.06) * draws.smooth(shape, size * draws.uniform(0.08, 0.3), 2)
    y, x = y + wobble[0] - draws.uniform(-0.8, 0.8), x + wobble[1] - draws.uniform(-0.8, 0.8)

    def along(angle: float) -> Tensor:
        return x * math.cos(angle) + y * math.sin(angle)

    kind, turn = draws.choice(["blob", "box", "box", "limbs", "limbs", "leaves"]), draws.uniform(0, 2 * math.pi)
    if kind == "blob":
        region = draws.smooth(shape, size * draws.uniform(0.2, 0.6))[0] > draws.uniform(0.2, 1.2)
    elif kind == "box":
        sides = [
            along(turn + k * math.pi / 2 + draws.uniform(-0.3, 0.3)) < draws.log_uniform(0.08, 1.5) for k in range(4)
        ]
        region = torch.stack(sides).all(0)
    elif kind == "leaves":
        near = (x.square() + y.square()) * draws.uniform(0.5, 3)
        region = draws.smooth(shape, size * draws.uniform(0.03, 0.09))[0] > near - 1
    else:
        region = (along(turn) / draws.uniform(0.1, 0.6)).square() + (
            along(turn + 1.57) / draws.uniform(0.1, 0.4)
        ).square() < 1
        for _ in range(draws.integer(1, 5)):
            angle = draws.uniform(0, 2 * math.pi)
            ahead, aside = along(angle), along(angle + math.pi / 2) + draws.uniform(-0.1, 0.1)
            region |= (ahead - ahead.clamp(0, draws.uniform(0.3, 2.5))).hypot(aside) < draws.log_uniform(0.025, 0.2)
    return region[None, None].float()


def cast_shadow(photo: Tensor, outline: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Darkens a (1, 3, H, W) sRGB photo under an outline. Returns it with the matte, which is 1 in full shadow."""
    shape, size = photo.shape[2:], max(photo.shape[2:])
    softness = size * draws.log_uniform(0.0015, 0.012 if draws.chance(0.7) else 0.03)
    blend, drift = draws.smooth(shape, size * draws.uniform(0.3, 1), 2)
    matte = blur(outline, softness).lerp(blur(outline, softness * draws.uniform(1, 2.5)), (2 * blend).sigmoid())
    # What still lights a shadow is most often the sky, which is bluer than the sun.
    blue = draws.uniform(-0.02, 0.22) if draws.chance(0.8) else draws.uniform(-0.15, 0.3)
    tint = 1 + torch.tensor([0.65, 0, -1], device=photo.device) * blue + 0.015 * draws.normal(3)
    strength = draws.uniform(0.08, 0.35) if draws.chance(0.2) else draws.uniform(0.25, 1.4)
    depth = strength * tint.view(1, 3, 1, 1) * (draws.uniform(0, 0.13) * drift).exp()
    shaded = photo * (1 - matte * (1 - (-2.2 * depth).exp())) ** (1 / 2.2)
    # A camera's tone curve is steeper than a power law in the shadows, and flatter near white.
    toe = draws.uniform(-0.1, 0.6) * (0.5 - photo.mean(1, keepdim=True))
    return photo * (shaded / photo.clamp(min=1e-4)).clamp(1e-3, 1) ** (1 + toe), matte


def roughen(mask: Tensor, draws: Draws) -> Tensor:
    """A mask dilated or eroded, with a ragged edge."""
    shape, size = mask.shape[2:], max(mask.shape[2:])
    ragged = draws.uniform(0, 0.6) * draws.smooth(shape, size * draws.uniform(0.02, 0.15))
    level = (draws.uniform(-3.5, 0.9) + ragged).clamp(max=2).sigmoid()
    rough = (blur(mask, size * draws.uniform(0.005, 0.03)) > level).float()
    return rough if rough.sum() > 0.5 * mask.sum() else mask


def text_page(size: int, draws: Draws) -> Tensor:
    """A (1, 3, size, size) page of made-up words, with rules and dark boxes."""
    paper = draws.uniform(170, 250) * draws.rng.uniform(0.95, 1.02, 3)
    page = Image.new("RGB", (size, size), tuple(int(v) for v in paper))
    pen, height, top = (
        ImageDraw.Draw(page),
        max(5, round(size * draws.log_uniform(0.02, 0.08))),
        draws.integer(0, size // 6),
    )
    font, margin, letters = (
        ImageFont.load_default(height),
        draws.integer(0, size // 5),
        list(string.ascii_lowercase + " " * 6),
    )
    while top < size:
        ink = tuple(draws.integer(0, 60 if draws.chance(0.9) else 200) for _ in range(3))
        if draws.chance(0.06):
            bottom = top + draws.choice([1, height, 4 * height])
            pen.rectangle((margin, top, draws.integer(size // 2, size), bottom), ink)
            top = bottom
        elif draws.chance(0.85):
            pen.text((margin, top), "".join(draws.rng.choice(letters, round(1.7 * size / height))), ink, font)
        top += round(1.4 * height)
    pixels = torch.from_numpy(np.array(page)).to(draws.device).permute(2, 0, 1)[None] / 255
    return (pixels * (1 + 0.02 * draws.smooth((size, size), size))).clamp(0, 1)
