"""Printed pages, and photos of them in uneven light."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur, resize
from ..ops.log_domain import to_log

_LETTERS = list(string.ascii_lowercase + "eeaaont" + " " * 6)
_LINE_HEIGHT = 1.3
"""In font sizes."""
_LETTER_WIDTH = 0.47

Box = tuple[int, int, int, int]


class _Printer:
    """Fills boxes of a white page with one kind of block each."""

    def __init__(self, side: int, pictures: Sequence[Tensor], draws: Draws) -> None:
        self.page, self.pictures, self.draws = Image.new("RGB", (side, side), "white"), pictures, draws
        self.pen = ImageDraw.Draw(self.page)
        self.font_size = max(5, round(side * draws.log_uniform(0.01, 0.045)))

    def colour(self, darkest: int, lightest: int) -> tuple[int, ...]:
        """Grey half of the time."""
        channels = [self.draws.integer(darkest, lightest) for _ in range(3)]
        return tuple(channels[:1] * 3 if self.draws.chance(0.5) else channels)

    def text(self, box: Box, size: int | None = None) -> None:
        left, top, right, bottom = box
        size, draws = size or self.font_size, self.draws
        font, ink = ImageFont.load_default(size), self.colour(0, 50 if draws.chance(0.9) else 170)
        boldness = size // 20 * draws.integer(0, 1)
        for y in range(top, bottom - size + 1, round(_LINE_HEIGHT * size)):
            length = (right - left) / (_LETTER_WIDTH * size) * (draws.uniform(0.2, 1) if draws.chance(0.15) else 1)
            if draws.chance(0.03):  # A highlighter.
                self.pen.rectangle((left, y, right, y + size), self.colour(120, 255))
            self.pen.text((left, y), "".join(draws.rng.choice(_LETTERS, int(length))), ink, font, stroke_width=boldness)

    def heading(self, box: Box) -> None:
        self.text(box, max(min(self.font_size * self.draws.integer(2, 4), box[3] - box[1]), 5))

    def panel(self, box: Box) -> None:
        self.pen.rectangle(box, self.colour(*self.draws.choice([(150, 240), (150, 240), (0, 200)])))
        if self.draws.chance(0.7):
            self.text(box)

    def chart(self, box: Box) -> None:
        left, top, right, bottom = box
        draws = self.draws
        self.pen.rectangle(box, outline=self.colour(0, 120))
        for _ in range(draws.integer(2, 14)):
            x, y, reach = (
                draws.integer(left, right),
                draws.integer(top, bottom),
                draws.integer(2, (right - left) // 4 + 2),
            )
            shape: Any = draws.choice([self.pen.rectangle, self.pen.ellipse, self.pen.line])
            shape((x, y, min(x + reach, right), min(y + draws.integer(1, 2 * reach), bottom)), self.colour(0, 240))

    def figures(self, box: Box) -> None:
        left, top, right, bottom = box
        draws = self.draws
        across, down, gap = draws.choice([1, 1, 2, 3, 6]), draws.choice([1, 1, 2, 3]), draws.integer(0, 5)
        width, height = (right - left) // across, (bottom - top) // down
        for column, row in np.ndindex(across, down):
            picture = Image.fromarray(draws.choice(self.pictures)[0, :3].permute(1, 2, 0).cpu().numpy())
            picture = picture.convert("L") if draws.chance(0.3) else picture
            picture = picture.resize((max(width - gap, 1), max(height - gap, 1)))
            self.page.paste(picture, (left + column * width, top + row * height))


def printed_page(side: int, pictures: Sequence[Tensor], draws: Draws) -> Tensor:
    """A (1, 3, side, side) page of made-up words, with headings, panels, charts and any (1, 3, H, W) uint8 pictures."""
    printer = _Printer(side, pictures, draws)
    blocks = [printer.text] * draws.choice([4, 6, 12, 40]) + [printer.heading, printer.panel, printer.chart]
    blocks += [printer.figures] * (2 * bool(pictures))
    margin, columns = round(side * draws.uniform(0.02, 0.12)), draws.choice([1, 1, 2, 2, 3])
    width, gutter = (side - 2 * margin) // columns, side // 40
    for left in range(margin, margin + columns * width, width):
        top = margin
        while top < side - margin - gutter:
            bottom = min(top + round(side * draws.uniform(0.06, 0.35)), side - margin)
            draws.choice(blocks)((left, top, left + width - gutter, bottom))
            top = bottom + draws.integer(0, gutter)
    return torch.from_numpy(np.array(printer.page)).to(draws.device).permute(2, 0, 1)[None] / 255


def _uneven_light(outline: Tensor, draws: Draws) -> Tensor:
    """The share of the light that is left by soft shadows from several lamps, a curved page and the lens."""
    shape, side = outline.shape[2:], outline.shape[2]
    y, x = draws.grid(shape)
    log_light = draws.uniform(0, 0.12) * draws.smooth(shape, side * draws.uniform(0.4, 1))[None]
    log_light = log_light - draws.uniform(0, 0.15) * (x.square() + y.square())
    if draws.chance(0.3):  # The fold of a book.
        across = draws.choice([x, y]) - draws.choice([-1, 1, draws.uniform(-1, 1)])
        log_light = log_light - draws.uniform(0.1, 0.6) * (-across.abs() / draws.uniform(0.03, 0.3)).exp()
    for _ in range(draws.choice([0, 1, 1, 1, 2, 3])):
        moved = outline.roll((draws.integer(0, side // 8), draws.integer(0, side // 8)), (2, 3))
        matte = blur(moved, side * draws.log_uniform(0.004, 0.07))
        log_light = log_light + (1 - matte * draws.uniform(0.1, 0.6)).log()
    tint = 1 + draws.uniform(-0.2, 0.15) * torch.tensor([1.0, 0, -1], device=draws.device).view(1, 3, 1, 1)
    return ((log_light - log_light.max()) * tint).exp()


def photograph(printed: Tensor, table: Tensor, outline: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """Photographs a page, slightly askew, under the shadow of an outline.

    Args:
        printed: (1, 3, H, W).
        table: What lies around it, in the same shape.
        outline: (1, 1, h, w), of any size.
        draws: The source of chance.

    Returns:
        The photo, the log shading in it, and where the page lies.
    """
    shape = printed.shape[2:]
    y, x = draws.grid(shape)
    zoom, skew = draws.uniform(1.05, 1.4) if draws.chance(0.25) else 0.9, draws.uniform(-0.08, 0.08)
    grid = zoom * torch.stack([x + skew * y, y - skew * x], dim=-1)
    layers = torch.cat([printed, torch.ones_like(printed[:, :1])], dim=1)
    page, on_page = functional.grid_sample(layers, grid[None], align_corners=False).split([3, 1], dim=1)
    paper, black = draws.uniform(0.55, 0.95) * (0.035 * draws.normal(1, 3, 1, 1)).exp(), draws.uniform(0.03, 0.3)
    even = paper * (black * on_page + (1 - black) * page) + table * (1 - on_page) * draws.uniform(0.3, 1)
    even = blur(even, draws.uniform(0.3, 1.0))
    even = (even + draws.chance(0.5) * draws.uniform(0, 1) * (even - blur(even, 1.5))).clamp(0, 1)  # Phones sharpen.
    light = resize(_uneven_light(outline, draws), shape)
    photo = (even * light + draws.uniform(0, 0.012) * draws.normal(1, 1, *shape)).clamp(0, 1)
    return photo, to_log(paper * light) - to_log(paper), on_page
