"""The light on a page is the colour of its bare paper, carried smoothly over its text and pictures.

Maps here are log colours at half the working size.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.filters import blur, dilate, erode, resize
from ...ops.log_domain import to_log

_STROKE_PIXELS = 1.4
"""Half the width of the strokes that are filled in, in working pixels."""
_PICTURE_PIXELS = 8
"""Half the side of the pictures that are told from paper by their darkness alone."""
_USUAL_ODDS, _LEAST_ODDS = 2.0, -6.0
_DARKNESS_COST, _TINT_COST = 15.0, 20.0
"""What the log odds of paper lose for each unit of log darkness and of log tint."""
_SCALES = {40.0: 1e-4, 10.0: 0.01, 3.0: 0.04, 0.8: 0.1}
"""Widths, coarse to fine, each with the weight of paper that it needs to overrule the coarser ones."""
_BRIGHTEST_WITHIN = 0.03
"""Paper within about this of the brightest sets the level to which all of it is raised."""
_DEEPEST = -3.0
_WHITE, _WHITE_SHARE = 0.985, 0.15
"""A camera exposes paper below white, so a page with this share at white is a screenshot or a finished scan."""


def is_already_white(photo: Tensor) -> bool:
    """Such a page has no lighting to even out, and its dark panels would be taken for shadows."""
    return bool((photo.amin(1) > _WHITE).float().mean() > _WHITE_SHARE)


def ink_of(sharp: Tensor, small: Tensor) -> Tensor:
    """How much darker than the paper the working copy is for its text, which a sharper copy resolves.

    It does not depend on the light, so it gives nothing of the shadow away.
    """
    zoom = sharp.shape[2] / small.shape[2]
    radius = max(round(_STROKE_PIXELS * zoom), 2)
    filled = erode(dilate(blur(sharp, zoom / 4), radius), radius)
    return to_log(resize(filled, small.shape[2:])) - to_log(small)


def bare(light: Tensor, ink: Tensor) -> Tensor:
    """The page without its text."""
    return functional.avg_pool2d(light + ink, 2)


def paper_odds(page: Tensor) -> Tensor:
    """The classical guess at which pixels are paper: those as bright as their surroundings, and of the usual tint."""
    brightness = page.mean(1, keepdim=True)
    darkness = erode(dilate(brightness, _PICTURE_PIXELS), _PICTURE_PIXELS) - brightness
    tint = page - brightness
    off_tint = (tint - tint.flatten(2).median(2).values[..., None, None]).abs().mean(1, keepdim=True)
    return (_USUAL_ODDS - _DARKNESS_COST * darkness - _TINT_COST * off_tint).clamp(min=_LEAST_ODDS)


def lighting(page: Tensor, odds: Tensor) -> Tensor:
    """The paper's colour everywhere, by weighted averages from coarse to fine."""
    weight = odds.sigmoid()
    light = ((page * weight).sum((2, 3), keepdim=True) / weight.sum((2, 3), keepdim=True).clamp(min=1e-6)).expand_as(
        page
    )
    for width, needed in _SCALES.items():
        misfit, support = blur(torch.cat([weight * (page - light), weight], dim=1), width).split([3, 1], dim=1)
        light = light + misfit / (support + needed)
    return light


def shading(light: Tensor, odds: Tensor) -> Tensor:
    """The lighting against that of the best lit paper: zero there, and negative in shadow."""
    brightest = (light.mean(1, keepdim=True) / _BRIGHTEST_WITHIN + functional.logsigmoid(odds)).flatten(2).softmax(2)
    level = (light.flatten(2) * brightest.detach()).sum(2)[..., None, None]
    return (light - level).clamp(min=_DEEPEST)
