"""Noise schedules: σ(t) and s(t), differentiable in t. In each, t is the timestep that the network is given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class Schedule(ABC):
    """Takes and returns float64 tensors on the CPU."""

    t_min: float
    t_max: float

    @abstractmethod
    def sigma(self, t: Tensor) -> Tensor: ...

    @abstractmethod
    def time(self, sigma: Tensor) -> Tensor:
        """The inverse of `sigma`."""

    def scale(self, t: Tensor) -> Tensor:
        return torch.ones_like(t)


class KarrasSchedule(Schedule):
    """s = 1, and t = ¼·ln σ, which is EDM's c_noise."""

    def __init__(self, sigma_min: float, sigma_max: float) -> None:
        self.t_min, self.t_max = math.log(sigma_min) / 4, math.log(sigma_max) / 4

    def sigma(self, t: Tensor) -> Tensor:
        return (4 * t).exp()

    def time(self, sigma: Tensor) -> Tensor:
        return sigma.log() / 4


class BetaSchedule(Schedule):
    """A schedule built on ᾱ_t = Π(1 - β), with ln ᾱ linear between whole t, and ᾱ = 1 at t = -1."""

    def __init__(self, betas: Tensor) -> None:
        self.t_min, self.t_max = 0.0, len(betas) - 1.0
        self.knots = torch.cat([betas.new_zeros(1), (-betas).log1p().cumsum(0)])

    def log_alpha_bar(self, t: Tensor) -> Tensor:
        left = (t.detach().floor().long() + 1).clamp(0, len(self.knots) - 2)
        return self.knots[left].lerp(self.knots[left + 1], t + 1 - left)

    def time_at(self, log_alpha_bar: Tensor) -> Tensor:
        return torch.as_tensor(np.interp(-log_alpha_bar.numpy(), -self.knots.numpy(), np.arange(len(self.knots)) - 1))


class PaperSchedule(BetaSchedule):
    """s = 1 and σ = sqrt(1 - ᾱ)."""

    def sigma(self, t: Tensor) -> Tensor:
        return (-self.log_alpha_bar(t).expm1()).sqrt()

    def time(self, sigma: Tensor) -> Tensor:
        return self.time_at((-sigma.square().clamp(max=1)).log1p())


class DDPMSchedule(BetaSchedule):
    """s = sqrt(ᾱ) and σ = sqrt((1 - ᾱ)/ᾱ): variance preserving."""

    def sigma(self, t: Tensor) -> Tensor:
        return (-self.log_alpha_bar(t)).expm1().sqrt()

    def time(self, sigma: Tensor) -> Tensor:
        return self.time_at(-sigma.square().log1p())

    def scale(self, t: Tensor) -> Tensor:
        return (self.log_alpha_bar(t) / 2).exp()


def make_betas(kind: str, start: float, end: float, count: int, trained: Sequence[float] | None) -> Tensor:
    if trained is not None:
        return torch.tensor(trained, dtype=torch.float64)
    if kind == "linear":
        return torch.linspace(start, end, count, dtype=torch.float64)
    if kind == "scaled_linear":
        return torch.linspace(start**0.5, end**0.5, count, dtype=torch.float64).square()
    if kind == "squaredcos_cap_v2":
        alpha_bar = ((torch.linspace(0, 1, count + 1, dtype=torch.float64) + 0.008) / 1.008 * math.pi / 2).cos() ** 2
        return (1 - alpha_bar[1:] / alpha_bar[:-1]).clamp(max=0.999)
    raise ValueError(f"beta_schedule must be linear, scaled_linear or squaredcos_cap_v2, not {kind!r}")


def space_timesteps(schedule: Schedule, spacing: str, steps: int, offset: int, sigma_min: float, rho: float) -> Tensor:
    """The falling timesteps at which a sampler of `steps` steps calls the network."""
    if spacing == "karras":
        top = schedule.sigma(torch.tensor(schedule.t_max, dtype=torch.float64)).item()
        sigmas = torch.linspace(top ** (1 / rho), sigma_min ** (1 / rho), steps, dtype=torch.float64) ** rho
        return schedule.time(sigmas).float()
    count = round(schedule.t_max) + 1
    if steps > count:
        raise ValueError(f"num_inference_steps is {steps}, but the schedule has only {count} timesteps")
    times: np.ndarray
    if spacing == "leading":
        times = np.arange(steps)[::-1] * (count // steps) + offset
    elif spacing == "trailing":
        times = np.round(count - np.arange(steps) * (count / steps)) - 1
    else:
        times = np.linspace(0, count - 1, steps).round()[::-1]
    return torch.from_numpy(times.astype(np.int64)).clamp(max=count - 1)
