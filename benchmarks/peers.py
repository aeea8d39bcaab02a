"""The paper's baselines, as recipes with the general recipe's UNet, crops, optimiser and budget.

Each network also sees the degraded image, and one more channel for a second time.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from eda_diffusers import EDARestorationPipeline, EDAScheduler
from eda_diffusers.metrics import psnr
from eda_diffusers.networks import run_network
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.tiles import tiled
from eda_diffusers.tasks.general import PatchTask
from eda_diffusers.tasks.general.patches import FOLD, centred
from eda_diffusers.tasks.general.recipe import RestorationRecipe
from eda_diffusers.training.recipe import Batch, Validation

RESIDUAL_SPREAD = 0.1
"""Diffusion from noise works on clean - degraded, in units of this."""
TIME_SCALE = 100
"""Times from 0 to 1 are stretched to the range of the EDA network's."""


class PeerTask(PatchTask):
    def __init__(self, tile: int = 64) -> None:
        super().__init__(3, tile)
        self.in_channels = 7 * FOLD**2


def network(pipeline, x: Tensor, degraded: Tensor, t: Tensor, span: Tensor | float = 0.0) -> Tensor:
    inputs, tile = torch.cat([x, centred(degraded), span + 0 * x[:, :1]], dim=1), pipeline.task.config.tile
    return tiled(
        lambda tiles: run_network(pipeline.unet, tiles, TIME_SCALE * t.flatten(), FOLD), inputs, tile, tile // 4
    )


class Peer(RestorationRecipe, ABC):
    def build(self) -> EDARestorationPipeline:
        task = PeerTask(self.args.resolution)
        return EDARestorationPipeline(self.make_network(task), EDAScheduler.for_restoration("residual", 0.0), task)

    def batch(self, pipeline, draws: Draws) -> Batch:
        clean, degraded = self.crops(pipeline.task, draws)
        return Batch(clean, draws.normal(*clean.shape), {"degraded": degraded})

    def validate(self, pipeline) -> Validation:
        clean, degraded = self.crops(pipeline.task, Draws(0, self.device))
        score = psnr(self.sample(pipeline, degraded, 5, Draws(0, self.device)).clamp(0, 1), clean)
        return Validation({"PSNR on training crops": score}, score)

    @staticmethod
    @abstractmethod
    def sample(pipeline, degraded: Tensor, steps: int, draws: Draws) -> Tensor: ...


class Gaussian(Peer):
    """Conditional diffusion from noise: a cosine schedule, v-prediction and DDIM's steps."""

    def objective(self, pipeline, batch: Batch, draws: Draws) -> Tensor:
        degraded, t = batch.condition["degraded"], draws.rand(len(batch.clean), 1, 1, 1)
        target, signal, noise = (
            (batch.clean - degraded) / RESIDUAL_SPREAD,
            (t * math.pi / 2).cos(),
            (t * math.pi / 2).sin(),
        )
        velocity = network(pipeline, signal * target + noise * batch.noise, degraded, t)
        return (velocity - (signal * batch.noise - noise * target)).square().mean()

    @staticmethod
    def sample(pipeline, degraded: Tensor, steps: int, draws: Draws) -> Tensor:
        x, turn = draws.normal(*degraded.shape), math.pi / 2 / steps
        for t in torch.arange(steps, 0, -1, device=x.device) / steps:
            x = math.cos(turn) * x - math.sin(turn) * network(pipeline, x, degraded, t)
        return degraded + RESIDUAL_SPREAD * x


class Refusion(Peer):
    """Mean-reverting diffusion (Luo et al., 2023): the state decays towards the degraded image, plus white noise.

    The network predicts the noise. It learns by the L1 error of the step that follows from it, and samples from
    the posterior.
    """

    STEPS, STATIONARY_NOISE, LAST_DECAY = 100, 50 / 255, 0.005

    @classmethod
    def decay(cls, t: Tensor) -> Tensor:
        """How much of clean - degraded is left. The rate of reversion rises as 1 - cos²."""
        return cls.LAST_DECAY ** (t - (math.pi * t).sin() / math.pi)

    @classmethod
    def posterior(cls, x: Tensor, start: Tensor, t: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and deviation of the state at `before`, given those at t and at 0, all less the degraded image."""
        now, then = cls.decay(t), cls.decay(before)
        step = now / then
        mean = (step * (1 - then**2) * x + then * (1 - step**2) * start) / (1 - now**2)
        return mean, cls.STATIONARY_NOISE * ((1 - then**2) * (1 - step**2) / (1 - now**2)).sqrt()

    @classmethod
    def start_from(cls, pipeline, x: Tensor, degraded: Tensor, t: Tensor) -> Tensor:
        # x is nearly all noise at most times, so the network gives what the noise differs from it by.
        scaled = x / cls.STATIONARY_NOISE
        spread = (1 - cls.decay(t) ** 2).sqrt()
        noise = spread * scaled + cls.decay(t) * network(pipeline, scaled, degraded, t)
        return (x - cls.STATIONARY_NOISE * spread * noise) / cls.decay(t)

    def objective(self, pipeline, batch: Batch, draws: Draws) -> Tensor:
        degraded, start = batch.condition["degraded"], batch.clean - batch.condition["degraded"]
        t = ((draws.rand(len(start), 1, 1, 1) * self.STEPS).floor() + 1) / self.STEPS
        x = self.decay(t) * start + self.STATIONARY_NOISE * (1 - self.decay(t) ** 2).sqrt() * batch.noise
        guess = self.start_from(pipeline, x, degraded, t)
        steps = [self.posterior(x, one, t, t - 1 / self.STEPS)[0] for one in (guess, start)]
        return self.STEPS * (steps[0] - steps[1]).abs().mean()

    @classmethod
    def sample(cls, pipeline, degraded: Tensor, steps: int, draws: Draws) -> Tensor:
        x = cls.STATIONARY_NOISE * draws.normal(*degraded.shape)
        for index in torch.arange(steps, 0, -1, device=x.device):
            t, before = index / steps, (index - 1) / steps
            mean, deviation = cls.posterior(x, cls.start_from(pipeline, x, degraded, t), t, before)
            x = mean + deviation * draws.normal(*x.shape)
        return degraded + x


class MeanFlow(Peer):
    """Mean flows (Geng et al., 2025): the network gives the average velocity from a time t back to a time r."""

    SPANNED_SHARE, NUDGE = 0.25, 1e-3

    def objective(self, pipeline, batch: Batch, draws: Draws) -> Tensor:
        degraded, count = batch.condition["degraded"], len(batch.clean)
        target = (batch.clean - degraded) / RESIDUAL_SPREAD
        r, t = (draws.normal(2, count, 1, 1, 1) - 0.4).sigmoid().sort(0).values
        span = (t - r) * (draws.rand(count, 1, 1, 1) < self.SPANNED_SHARE)
        x, velocity = target.lerp(batch.noise, t), batch.noise - target
        average = network(pipeline, x, degraded, t, span)
        with torch.no_grad():  # The derivative along the path, by a finite difference.
            later = network(pipeline, x + self.NUDGE * velocity, degraded, t + self.NUDGE, span + self.NUDGE)
            wanted = velocity - span * (later - average) / self.NUDGE
        error = (average - wanted).square().mean((1, 2, 3))
        return (error / (error.detach() + 1e-3)).mean()

    @staticmethod
    def sample(pipeline, degraded: Tensor, steps: int, draws: Draws) -> Tensor:
        x = draws.normal(*degraded.shape)
        for t in torch.arange(steps, 0, -1, device=x.device) / steps:
            x = x - network(pipeline, x, degraded, t, 1 / steps) / steps
        return degraded + RESIDUAL_SPREAD * x
