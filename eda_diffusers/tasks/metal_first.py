"""The first layout of the CT network's channels, which saved pipelines and checkpoints may have."""

from collections.abc import Sequence

import torch
from diffusers import UNet2DModel
from torch import Tensor

from ..ops.filters import blur
from ..ops.tiles import tiled
from ..scheduler import EDAScheduler
from .base import Condition, Piece, make_unet, run_unet
from .metal import MetalTask, nearness_to, to_state
from .sinogram import Trace

_FOLD = 2
_BAND_WIDTHS = (0.8, 2.5, 8.0)
"""The blurs, in pixels, that split the state's difference from NMAR into bands."""


class FirstMetalTask(MetalTask):
    """The UNet chooses, by pixel and band, between the state and the NMAR image, and corrects what both get wrong."""

    in_channels = 9 * _FOLD**2
    streak_share = 0.15

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        return make_unet(9, len(_BAND_WIDTHS) + 4, widths, _FOLD, sample_size=self.config.tile // _FOLD)

    def encode_slice(self, hu: Tensor, metal: Tensor) -> Piece:
        trace = Trace(hu, metal)
        li = trace.li()
        guides = torch.stack([to_state(trace.iterated_nmar(li)), to_state(li), nearness_to(metal), metal.float()])
        return Piece(to_state(hu)[None, None], {"guides": guides[None]})

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        nmar, li, nearness, metal = condition["guides"].split(1, dim=1)
        sigma = scheduler.sigma(t, x)
        difference = x - nmar
        smoothed = [difference, *(blur(difference, width) for width in _BAND_WIDTHS), torch.zeros_like(x)]
        bands = -torch.cat(smoothed, dim=1).diff(dim=1)
        grain = blur((x - blur(x, _BAND_WIDTHS[0])).abs(), 3.0)
        # asinh keeps both soft-tissue contrast and the strongest streaks in range.
        levels = torch.cat([5 * nmar, 5 * x, 20 * difference, 40 * bands[:, 1:3], 20 * (li - nmar), 100 * grain], dim=1)
        inputs = torch.cat([levels.asinh() / 2, nearness, metal], dim=1)
        outputs = tiled(lambda tiles: run_unet(unet, tiles, t, _FOLD), inputs, self.config.tile)
        keep, correction, calm = outputs.split([bands.shape[1], 1, 2], dim=1)
        # With zero output the estimate is about NMAR at the top level, and keeps more of the state as σ falls.
        estimate = nmar + (bands * (2 * keep + 2 - 5 * sigma).sigmoid()).sum(1, keepdim=True)
        estimate = estimate + 0.05 * correction.clamp(-5, 5).sinh()
        # Streaks finer than the pixels fold into moiré, which lies outside the metal's trace and so is in NMAR too.
        soft = blur(estimate, _BAND_WIDTHS[0])
        flat = 2 * soft - blur(soft, _BAND_WIDTHS[0])
        finest = torch.cat([estimate - flat, flat - soft], dim=1)
        return (x - estimate + (finest * (3 * calm - 2).sigmoid()).sum(1, keepdim=True)) / sigma
