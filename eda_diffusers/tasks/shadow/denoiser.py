"""The shadow denoiser: features, and heads that describe a shadow as a matte times a colour, or a page's lighting.

The state is the photo's logarithm. Features and heads are by block of 4×4 pixels.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.filters import blur, resize
from . import paper
from .cues import FOLD, EdgeRatios, appearance, edge_ratios
from .materials import MATERIAL_CHANNELS

_PIXELS = FOLD**2
_PAGE_INPUTS = 14
_FIRST_HEADS = {"matte": _PIXELS, "colour": 3, "trust": 2, "tone": 1, "evening": 2}
_GAINED_HEADS = {"paper": 4, "levelling": 1, "example": 1}
_HEAD_CHANNELS = _FIRST_HEADS | _GAINED_HEADS
GAINED_CHANNELS = _PAGE_INPUTS + MATERIAL_CHANNELS, sum(_GAINED_HEADS.values())
"""The last inputs and outputs. A network of layout 1 lacks them."""
IN_CHANNELS = 2 * _PIXELS + 16 + _PAGE_INPUTS + MATERIAL_CHANNELS
OUT_CHANNELS = sum(_HEAD_CHANNELS.values())

_TINT_EMPHASIS = 2.0
"""A ratio's tint is small beside its depth, so it is shown enlarged."""
_PAPER_GAIN, _PAPER_ODDS_GAIN = 8.0, 4.0
_COLOUR_UNIT, _LAST_COLOUR_UNIT = 0.25, 0.05
"""What a colour output of one stands for: the first in proportion to what is left, and the second always."""
_TONE_UNIT, _TONE_PIXELS = 0.2, 6.0
_FINE_PIXELS, _BROAD_PIXELS = 1.0, 3.5
"""The two scales at which the edge is evened out."""
_LEVELLING_BLOCKS = 4.0
"""How far a block looks for examples of its surface: past a leaf's shadow, or a penumbra."""
_MASKED_EXAMPLE_ODDS = -2.0
"""In the logarithm. What was never in shadow is the better example, until the network says otherwise."""
_EXAMPLE_ODDS_RANGE = 4.0
"""A vote is held within this, so that every block keeps some weight to divide by."""


class Cues(NamedTuple):
    ratios: EdgeRatios
    page: Tensor
    """The state without its text."""
    paper_odds: Tensor

    @classmethod
    def of(cls, x: Tensor, left: Tensor, condition: dict[str, Tensor]) -> Cues:
        page = paper.bare(x, condition["ink"])
        return cls(edge_ratios(x, condition["mask"], left), page, paper.paper_odds(page))


class Heads(NamedTuple):
    matte: Tensor
    """For each pixel: how much more or less of the shadow it has than the mask says."""
    colour: Tensor
    """What to add to the shadow's log colour."""
    trust: Tensor
    """How far to believe the nearby edge ratio, and the overall one."""
    tone: Tensor
    """Under a camera's tone curve, bright and dark pixels lose different shares of their light."""
    evening: Tensor
    """How much fine and broad detail to smooth away along the edge."""
    paper: Tensor
    """For each 2×2 pixels of a page: what to add to the log odds that they are bare paper."""
    levelling: Tensor
    """How far to bring a block's colour to that of the examples around it."""
    example: Tensor
    """What to add to the log odds that a block shows how the surface looks in the light."""


def features(x: Tensor, cues: Cues, condition: dict[str, Tensor]) -> Tensor:
    brightness, tint = appearance(x).split([_PIXELS, 8], dim=1)

    def everywhere(values: Tensor) -> Tensor:
        return values.expand(-1, -1, *brightness.shape[2:])

    def emphasised(ratio: Tensor) -> Tensor:
        return ratio + _TINT_EMPHASIS * (ratio - ratio.mean(1, keepdim=True))

    of_shadow = {
        "brightness": brightness,
        "mask": functional.pixel_unshuffle(2 * condition["mask"] - 1, FOLD),
        "tint": tint,
        "nearby ratio": emphasised(cues.ratios.nearby),
        "overall ratio": emphasised(cues.ratios.overall),
        "exposure": everywhere(x.mean((1, 2, 3), keepdim=True) + 1),
        "whether a user gave the mask": everywhere(condition["given"]),
    }
    off_paper = (_PAPER_GAIN * (cues.page - paper.lighting(cues.page, cues.paper_odds))).asinh()
    of_page = {
        "difference from the classical paper": functional.pixel_unshuffle(off_paper.mean(1, keepdim=True), 2),
        "its colour": functional.avg_pool2d(off_paper, 2),
        "classical odds": functional.pixel_unshuffle(cues.paper_odds / _PAPER_ODDS_GAIN, 2),
        "ink": functional.avg_pool2d(condition["ink"].mean(1, keepdim=True), FOLD),
        "most ink": functional.max_pool2d(condition["ink"].mean(1, keepdim=True), FOLD),
        "whether it is a page": everywhere(condition["is_page"]),
    }
    if_page = (part * condition["is_page"] for part in of_page.values())
    return torch.cat([*of_shadow.values(), *if_page, condition["materials"]], dim=1)


def degradation(outputs: Tensor, x: Tensor, left: Tensor, cues: Cues, condition: dict[str, Tensor]) -> Tensor:
    """The log of the shadow that x holds."""
    heads = Heads(*outputs.split(list(_HEAD_CHANNELS.values()), dim=1))
    lit = x - _matte(heads.matte, condition["mask"]) * _depth(heads, x, left, cues.ratios)
    lit = lit - _patchiness(lit, heads, condition["mask"])
    shadow = (x - _evened(lit, heads.evening, condition["edge"])) * condition["support"]
    return shadow.lerp(resize(_page_shading(heads.paper, cues), x.shape[2:]), condition["is_page"])


def _matte(detail: Tensor, mask: Tensor) -> Tensor:
    """Zero gives the mask, a little softened."""
    return blur(blur(mask, 1.0) + 0.5 * functional.pixel_shuffle(detail, FOLD), 0.5)


def _depth(heads: Heads, x: Tensor, left: Tensor, ratios: EdgeRatios) -> Tensor:
    """The full shadow's log colour. Zero gives the mean of the two edge ratios, and less of them as σ falls."""
    nearby, overall = (heads.trust - 2 * (1 - left)).sigmoid().split(1, dim=1)
    depth = nearby * ratios.nearby + overall * ratios.overall + (_LAST_COLOUR_UNIT + _COLOUR_UNIT * left) * heads.colour
    depth, tone = resize(torch.cat([depth, heads.tone], dim=1), x.shape[2:]).split([3, 1], dim=1)
    brightness = x.mean(1, keepdim=True)
    return depth + _TONE_UNIT * left * tone * (brightness - blur(brightness, _TONE_PIXELS))


def _patchiness(lit: Tensor, heads: Heads, mask: Tensor) -> Tensor:
    """What a matte of one colour leaves on an even surface, such as dapples and a tinted rim. Zero finds none."""
    blocks, masked = (functional.avg_pool2d(layer, FOLD) for layer in (lit, mask))
    odds = (_EXAMPLE_ODDS_RANGE * heads.example.tanh() + _MASKED_EXAMPLE_ODDS * masked).exp()
    weighted, weight = blur(torch.cat([blocks * odds, odds], dim=1), _LEVELLING_BLOCKS).split([3, 1], dim=1)
    return resize(heads.levelling.tanh() * (blocks - weighted / weight), lit.shape[2:])


def _evened(lit: Tensor, evening: Tensor, edge: Tensor) -> Tensor:
    """Zero smooths away a twentieth of the detail along the edge."""
    fine, broad = ((2 * resize(evening, lit.shape[2:]) - 3).sigmoid() * edge).split(1, dim=1)
    near, far = blur(lit, _FINE_PIXELS), blur(lit, _BROAD_PIXELS)
    return lit - fine * (lit - near) - broad * (near - far)


def _page_shading(votes: Tensor, cues: Cues) -> Tensor:
    """Zero gives the classical estimate."""
    odds = cues.paper_odds + _PAPER_ODDS_GAIN * functional.pixel_shuffle(votes, 2)
    return paper.shading(paper.lighting(cues.page, odds), odds)
