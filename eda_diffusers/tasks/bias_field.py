"""MRI bias field correction: the paper's Case 1, in the log domain, on a small cube over the body."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..bases import SmoothBasis
from ..io.volume import REMOVED, Volume
from ..scheduler import EDAScheduler
from .base import Condition, Piece, Task, make_unet, run_unet
from .cube import Cube
from .field_fit import Evidence, Peaks, Slices, differences, fit_field

_FOLD = 2
_FEATURES = 9
_FLOOR = 0.02
"""Cells darker than this share of the typical tissue carry no information about the field."""


@dataclass
class Scan:
    volume: Volume
    cube: Cube
    piece: Piece


class BiasFieldTask(Task):
    """The UNet marks pure tissue in slices of the cube, and a weighted fit turns that into one 3-D field."""

    medium = "volume"
    modality = "MR"
    output_types = ("np", "pt", "nibabel")

    @register_to_config
    def __init__(self, size: int = 64, slices_per_axis: int = 8, tissues: int = 3, iterations: int = 3) -> None:
        super().__init__()

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        return make_unet(_FEATURES, 2 + 3 * self.config.tissues, widths, _FOLD, sample_size=self.config.size // _FOLD)

    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Scan:
        volume = Volume.of(image, spacing, self.modality)
        if sum(n >= 8 for n in volume.data.shape[:3]) < 2:
            raise ValueError(f"an image of shape {volume.shape} is too small: two axes need at least 8 voxels")
        series = volume.data
        if np.mean(np.abs(series[::4, ::4, ::4] + 1000) < 40) > 0.1:
            raise ValueError("this model is for MRI, and this looks like CT: much of it is air at -1000")
        # One field serves a whole series, and its mean has the least noise.
        voxels = series[..., 0] if series.shape[3] == 1 else torch.from_numpy(series).nanmean(3).numpy()
        axes, flips = volume.orientation
        region = None if mask is None else torch.from_numpy(volume.align_mask(mask)).permute(axes)
        sizes = [volume.spacing[axis] for axis in axes]
        return Scan(volume, *self.lay_cube(torch.from_numpy(voxels).permute(axes), region, sizes, flips))

    def lay_cube(
        self, voxels: Tensor, mask: Tensor | None, spacing: Sequence[float], flips: Sequence[bool] = (False,) * 3
    ) -> tuple[Cube, Piece]:
        """Takes a volume to model space; training calls this on simulated volumes."""
        cube = Cube.around(voxels, mask, spacing, flips, self.config.size)
        mean, spread = (part.to(self.device)[None, None] for part in cube.sample(voxels, mask))
        signal = (mean > _FLOOR) * mean.square() / (mean.square() + 0.2**2)
        if not (signal > 0.5).any():
            raise ValueError("the image has only scattered positive voxels, and no body to fit a field to")
        condition = {"signal": signal, "spread": spread, "occupied": cube.occupied.float().to(self.device)[None]}
        return cube, Piece(mean.clamp(min=_FLOOR).log(), condition)

    def encode(self, subject: Scan) -> Iterator[Piece]:
        yield subject.piece

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        if not isinstance(scheduler.basis, SmoothBasis):
            raise ValueError("bias field correction needs a scheduler with the smooth basis")
        # Training chooses its own planes, fewer and at random.
        count, last_two = self.config.slices_per_axis, scheduler.timesteps[-2:]
        if t.max() > last_two[0]:  # Earlier steps need only get near, and half of the planes do that in half the time.
            count = max(1, count // 2)
        places = condition.get("places", (torch.arange(count, device=x.device) + 0.5) / count)
        low, high = condition["occupied"][..., None].unbind(2)
        slices = Slices((low + places * (high - low)).long().clamp(0, self.config.size - 1), self.config.size)
        body = condition["signal"] > 0.5

        with torch.autocast(x.device.type, enabled=False):
            x = x - _mean_over(x, body)
            values, signal, spread = (slices.take(cubes) for cubes in (x, condition["signal"], condition["spread"]))
            slopes, through = differences(values), (slices.take(x, 1) - slices.take(x, -1)).abs() / 2
            trust = signal / (1 + (spread / 0.1).square())
            shift, density = (
                part.view_as(values)
                for part in Peaks(x.new_full((1, 1), 0.06)).locate(values.flatten(1), trust.flatten(1)[:, None])
            )
            roughness = [(part / 0.05).asinh() / 2 for part in (*slopes.unbind(1), through, spread)]
            features = torch.stack([values, values.exp().clamp(max=4), 30 * shift, 3 * density, *roughness], 2)
            features = torch.cat([features * (signal > 0)[:, :, None], signal[:, :, None]], dim=2)

        times = t.expand(len(x)).repeat_interleave(values.shape[1])
        outputs = run_unet(unet, features.flatten(0, 1), times, _FOLD).unflatten(0, values.shape[:2]).movedim(2, 1)

        with torch.autocast(x.device.type, enabled=False):
            sigma = scheduler.sigma(t.expand(len(x)), x)
            evidence = self._weigh(outputs, trust, slopes)
            # The prior narrows more slowly than σ, since later steps must also mend what earlier ones missed.
            field = fit_field(scheduler.basis, slices, values, evidence, sigma**0.4, self.config.iterations)
            return (field - _mean_over(field, body)) / sigma

    def _weigh(self, outputs: Tensor, trust: Tensor, slopes: Tensor) -> Evidence:
        """Scales fixed, robust weights by the UNet's outputs, so that zero outputs give a classical estimator."""
        tissues = self.config.tissues
        logits, settings = outputs.split([2 + tissues, 2 * tissues], dim=1)
        share = (trust / trust.sum((1, 2, 3), keepdim=True).clamp(min=1))[:, None]
        factors = share * (7 * (logits * (2 / 7)).tanh()).exp()
        both_ends = trust[:, None] + differences(trust)
        edges = 2e6 * factors[:, :2] * both_ends / (1 + (slopes / 0.08).square()).square()
        bandwidth, gain = (settings * share).sum((2, 3, 4)).tanh().chunk(2, dim=1)
        widths = torch.linspace(0.04, 0.1, tissues, device=trust.device)
        return Evidence(edges, 3e4 * factors[:, 2:], widths * bandwidth.exp(), 1.5 + gain)

    def decode(self, subject: Scan, states: Iterator[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        volume, start = subject.volume, subject.piece.state[0, 0].cpu()
        body = subject.piece.condition["signal"][0, 0].cpu() > 0.5
        field = start - next(states)[0, 0]
        # Nothing constrains the field in air, so there it stays within the range that it has in the body.
        field = field.clamp(field[body].min() - 0.1, field[body].max() + 0.1).exp()
        field *= (start.exp() / field)[body].sum() / start.exp()[body].sum()
        axes, _ = volume.orientation
        series = torch.from_numpy(volume.data)
        full = subject.cube.expand(field, series[..., 0].permute(axes)).movedim((0, 1, 2), axes)[..., None]
        return (
            volume.like((series / full).numpy(), output_type, maker),
            volume.like(full.numpy(), output_type, maker + REMOVED),
        )


def _mean_over(cubes: Tensor, region: Tensor) -> Tensor:
    return (cubes * region).sum((2, 3, 4), keepdim=True) / region.sum((2, 3, 4), keepdim=True).clamp(min=1)
