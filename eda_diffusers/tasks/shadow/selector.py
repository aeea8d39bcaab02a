"""Turns a hint into the shadow that it means: a click, a stroke, a box or a loose mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...networks import lay_out, make_unet, run_network
from ...ops.filters import blur, full_precision, resize
from .cues import FOLD, appearance
from .finder import Found
from .materials import MATERIAL_CHANNELS, Materials

CLICK_RADIUS = 2.5
"""In working pixels."""
_DOUBT = 0.002
"""A mask starts as this far from certain."""
_OUTPUT_GAIN = 6.0
"""An output of one just overturns that."""
_REACHES = (2.0, 10.0)
"""The widths, in blocks, over which nearness to the hint is measured."""
_WIDTHS = (32, 48, 64, 64)


def click_at(x: float, y: float, like: Tensor) -> Tensor:
    """A small disc, in a map of the shape of `like`."""
    rows, columns = (torch.arange(n, device=like.device) for n in like.shape[2:])
    return ((rows[:, None] - y).hypot(columns - x) <= CLICK_RADIUS).float()[None, None]


class Selector(nn.Module):
    """With its output at zero it takes a mask as it is, and for a click it gives what the finder found."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = make_unet(2 * FOLD**2 + 16 + MATERIAL_CHANNELS, FOLD**2, _WIDTHS)
        self.materials = Materials()
        lay_out(self.unet)

    def forward(self, light: Tensor, found: Found, hint: Tensor, is_click: Tensor) -> Tensor:
        """Logits of the shadow that is meant.

        Args:
            light: The photos' logarithm.
            found: What the finder made of them.
            hint: At the photos' size: a mask, a click's disc, or as one great click all that the finder is sure of.
            is_click: (batch, 1, 1, 1).
        """
        shadow = found.shadow
        materials = self.materials(found.features, shadow.shape[2:])
        with full_precision(light):
            blocks, marked = (functional.avg_pool2d(layer, FOLD) for layer in (light, hint))
            area = hint.sum((2, 3), keepdim=True).clamp(min=1)
            hinted_colour = (light * hint).sum((2, 3), keepdim=True) / area
            nearness = [blur(marked, reach) for reach in _REACHES]
            features = {
                "brightness and tint": appearance(light),
                "hint": functional.pixel_unshuffle(2 * hint - 1, FOLD),
                "found": (shadow / 4).tanh(),
                "difference from the hinted colour": (4 * (blocks - hinted_colour)).asinh(),
                "nearness": torch.cat([near / (near.amax((2, 3), keepdim=True) + 1e-9) for near in nearness], dim=1),
                "hint's size": ((area / hint[0].numel()).log() / 4 + 1).expand_as(shadow),
                "is a click": is_click.to(shadow).expand_as(shadow),
                "materials": materials,
            }
            start = torch.where(is_click, resize(shadow, hint.shape[2:]), hint.clamp(_DOUBT, 1 - _DOUBT).logit())
        output = run_network(self.unet, torch.cat(list(features.values()), dim=1), light.new_zeros(1))
        return start + _OUTPUT_GAIN * functional.pixel_shuffle(output, FOLD)


def probability(logits: Tensor) -> Tensor:
    return ((logits.sigmoid() - _DOUBT) / (1 - 2 * _DOUBT)).clamp(0, 1)
