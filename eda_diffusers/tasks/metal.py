"""CT metal artifact reduction: the paper's Case 2, slice by slice, conditioned on what the sinogram shows."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from diffusers import UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad, pixel_shuffle, pixel_unshuffle

from ..ops.filters import blur, split_bands
from ..ops.tiles import tiled
from ..scheduler import EDAScheduler
from .base import Condition, Piece, Task, make_unet, run_unet
from .hardening import hardening
from .sinogram import METAL_THRESHOLD, Trace
from .stack import Stack

_FOLD = 2
_BANDS = (0.0, 0.05, 0.13, 0.23, 0.32, 0.41)
"""Centres in cycles per pixel. Streaks too fine for the pixels fold into moiré in the last two or three."""
_OUTPUTS = (3 * len(_BANDS), 4, 3, _FOLD**2)


def to_state(hu: Tensor) -> Tensor:
    return hu.clamp(-2000, 4000) / 1000


def nearness_to(metal: Tensor) -> Tensor:
    """From about 2 in the metal to -1.3 far from it."""
    return (blur(metal, 2.0) + 3 * blur(metal, 8.0) + 10 * blur(metal, 40.0) + 1e-3).log() / 3 + 1


class MetalTask(Task):
    """The UNet mixes four versions of the slice, by place and frequency band, and corrects what all get wrong.

    They are the state, the state without its fitted beam hardening, plain NMAR, and NMAR guided by that fit.
    """

    medium = "volume"
    modality = "CT"
    output_types = ("np", "pt", "nibabel")
    in_channels: ClassVar[int] = 6 * _FOLD**2 + 16
    streak_share: ClassVar[float] = 0.03
    """Where fine streaks have less than this share of the power of the scan's own detail, that detail is kept."""

    @register_to_config
    def __init__(self, threshold: float = METAL_THRESHOLD, tile: int = 128) -> None:
        super().__init__()

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        return make_unet(self.in_channels, sum(_OUTPUTS), widths, 1, sample_size=self.config.tile // _FOLD)

    def for_unet(self, unet: UNet2DModel) -> Task:
        from .metal_first import FirstMetalTask

        if unet.config.in_channels == self.in_channels:
            return self
        kind = FirstMetalTask if unet.config.in_channels == FirstMetalTask.in_channels else MetalTask
        return kind(self.config.threshold, self.config.tile).to(self.device)

    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Stack:
        return Stack.of(image, mask, spacing, self.config.threshold)

    def count(self, subject: Stack) -> int:
        return len(subject.places)

    def encode(self, subject: Stack) -> Iterator[Piece]:
        for place in subject.places:
            hu, metal, _ = subject.take(place, self.device)
            yield self.encode_slice(hu, metal)

    def encode_slice(self, hu: Tensor, metal: Tensor) -> Piece:
        trace, fitted = Trace(hu, metal), hu - hardening(hu, metal)
        guided, plain = trace.nmar(trace.without_metal(fitted)), trace.iterated_nmar()
        guides = [to_state(guided), to_state(plain), to_state(hu) - to_state(fitted), nearness_to(metal), metal.float()]
        return Piece(to_state(hu)[None, None], {"guides": torch.stack(guides)[None]})

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        sigma, (height, width) = scheduler.sigma(t, x), x.shape[2:]
        left = sigma / scheduler.top_sigma
        with torch.autocast(x.device.type, enabled=False):
            layers = pad(torch.cat([x, condition["guides"]], dim=1), (0, width % _FOLD, 0, height % _FOLD), "replicate")
            state, guided, plain, hardened, nearness, metal = layers.split(1, dim=1)
            # The metal's own pixels would ring in every band.
            others = torch.cat([plain, state - left * hardened, state], dim=1).sub_(guided)
            others[:, 1:] *= 1 - metal
            # Each is (batch, version, band, pixel of a block, H / 2, W / 2).
            bands = pixel_unshuffle(split_bands(torch.cat([guided, others], dim=1), _BANDS)[:, :, :, None], _FOLD)
            base, options = bands[:, 0], bands[:, 1:]
            inputs = _features(base, options, nearness, metal)
        outputs = tiled(lambda tiles: run_unet(unet, tiles, t, 1), inputs, self.config.tile // _FOLD)

        with torch.autocast(x.device.type, enabled=False):
            choice, cut, lift, correction = outputs.split(_OUTPUTS, dim=1)
            # With zero output the estimate is a fixed mix at the top level, and keeps more of the state as σ falls.
            plain_odds, *state_odds = (2 * choice).chunk(3, dim=1)
            odds = [torch.zeros_like(plain_odds), plain_odds - 1, *(part + 2.5 * (1 - left) for part in state_odds)]
            mixed = base + (torch.stack(odds, dim=1).softmax(1)[:, 1:, :, None] * options).sum(1)
            # Where moiré costs the finest bands, raising the middle ones keeps edges as steep as they were.
            gain = 1 - pad((3 * cut - 2).sigmoid(), (0, 0, 0, 0, 2, 0))
            gain = gain + 0.6 * pad((3 * lift - 3).sigmoid(), (0, 0, 0, 0, 2, 1))
            estimate = (mixed * gain[:, :, None]).sum(1) + 0.03 * correction.clamp(-5, 5).sinh()
            return (x - pixel_shuffle(estimate, _FOLD)[..., :height, :width]) / sigma

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Gives the scan its own fine detail back wherever that, and not the metal, is the source of the grain.

        The finest grain looks like moiré, so left alone the UNet would smooth a whole sharp scan.
        """
        nmar = start.condition["guides"][:, :1]
        layers = torch.cat([start.state - nmar, nmar, final], dim=1)
        streaks, own, result = (layers - blur(layers, 1.5)).split(1, dim=1)
        # Streaks are judged over a wide area, since where they fold into moiré they count as the scan's own.
        ratio = (blur(streaks.abs().clamp(max=0.2), 24.0) / (blur(own.abs(), 3.0) + 1e-3)).square()
        return final + (own + streaks - result) / (1 + (ratio / self.streak_share).square())

    def decode(self, subject: Stack, states: Iterator[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        slices = (1000 * state[0, 0] for state in states)
        return subject.rebuild(slices, output_type, maker)


def _features(base: Tensor, options: Tensor, nearness: Tensor, metal: Tensor) -> Tensor:
    """What the UNet sees, by block. asinh keeps both soft-tissue contrast and the strongest streaks in range."""
    guided, differences = base[:, :4].sum(1), options[:, :, :4].sum(2)
    pixels = [5 * guided, 5 * (guided + differences[:, 1]), 20 * differences[:, 1], 20 * base[:, 2:4].sum(1)]
    pixels.append(20 * base[:, 4:].sum(1))
    coarse = options[:, :, :2].mean(3)
    blocks = [20 * differences[:, ::2].mean(2), 40 * coarse.flatten(1, 2), base[:, 0].mean(1, keepdim=True)]
    # The power outside the metal's trace, against that inside it, tells a scan's own grain from moiré.
    grain = blur(torch.cat([base[:, 3:], options[:, 2, 3:]], dim=1).abs().mean(2), 2.5)
    levels = torch.cat([*pixels, *blocks, 300 * grain], dim=1).asinh() / 2
    return torch.cat([levels, avg_pool2d(nearness, _FOLD), pixel_unshuffle(metal, _FOLD)], dim=1)
