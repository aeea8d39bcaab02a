"""The EDA scheduler: forward process, preconditioning and sampling step. docs/scheduler.md has the mathematics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from diffusers import ConfigMixin, SchedulerMixin
from diffusers.configuration_utils import register_to_config
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from .bases import Basis, PixelBasis, make_basis
from .schedules import DDPMSchedule, KarrasSchedule, PaperSchedule, Schedule, make_betas, space_timesteps

Generators = torch.Generator | list[torch.Generator] | None
Time = Tensor | float

_TIME_TOLERANCE = 1e-4
"""Timesteps pass through float32."""
_CHOICES = {
    "schedule": ("ddpm", "eda", "karras"),
    "prediction_type": ("epsilon", "sample", "v_prediction", "edm"),
    "solver": ("euler", "heun", "ancestral"),
    "timestep_spacing": ("leading", "trailing", "linspace", "karras"),
    "variance_type": ("fixed_small", "fixed_small_log", "fixed_large", "learned", "learned_range"),
}
# Settings of other schedulers that `from_config` would otherwise drop without a word.
_UNSUPPORTED = (
    "rescale_betas_zero_snr",
    "use_exponential_sigmas",
    "use_beta_sigmas",
    "use_lu_lambdas",
    "use_flow_sigmas",
    "use_karras_sigmas",
    "shift",
    "sigma_schedule",
    "snr_shift_scale",
    "original_inference_steps",
)


@dataclass
class EDASchedulerOutput(BaseOutput):
    prev_sample: Tensor
    pred_original_sample: Tensor


class SDECoefficients(NamedTuple):
    """dx = (f·x + phi·Σ_m h_m) dt + g·Σ_m h_m dω_m."""

    f: Tensor
    phi: Tensor
    g: Tensor


class Level(NamedTuple):
    """One noise level, as a task's denoiser sees it. Its tensors are on the state's device."""

    timestep: Tensor
    """One for the batch, or one for each image."""
    sigma: Tensor
    """Shaped to multiply the batch."""
    left: Tensor
    """σ over the top σ: the share of the degradation that the forward process leaves at this level."""
    steps_after: int
    """How many more times the sampler will call the network."""
    scheduler: EDAScheduler


def euler_step(u: Tensor, denoised: Tensor, sigma: Time, sigma_next: Time) -> Tensor:
    """One Euler step of the probability flow, in u = x/s. The basis has no part in it."""
    return denoised.lerp(u, sigma_next / sigma)


class EDAScheduler(SchedulerMixin, ConfigMixin):
    """Diffusion with arbitrary noise: x_t = s·(x_0 + σ·N), with N = Σ_m (η + ε_m)/(η + 1)·h_m.

    The defaults are DDPM's, so that `from_config` reads other schedulers' configs. `for_restoration` gives the
    paper's settings. Arguments that are not listed here are those of `DDPMScheduler` and `DDIMScheduler`.

    Args:
        basis: The patterns h_m: a `Basis`, or the kind "pixel", "residual" or "smooth".
        basis_eta: η. At 0 the weights have no mean, and at infinity no spread.
        schedule: "ddpm", the paper's "eda", or "karras".
        solver: "euler", "heun", or DDPM's "ancestral".
        prediction_type: What the network gives: "epsilon" for N, "sample", "v_prediction" or "edm".
        sigma_min: The last level under "karras" spacing.
        sigma_max: The top level of the "karras" schedule.
        sigma_data: The clean images' standard deviation, for "edm" preconditioning.
        rho: The exponent of "karras" spacing.
        churn: EDM's γ, with no fresh noise. An Euler step goes down to the next σ over 1 + γ, and σ is then
            raised to that next level, so that each step sees a nearly clean state and may still change it much.

    Example:
        >>> scheduler = EDAScheduler.for_restoration("residual", basis_eta=10.0)
        >>> clean, degraded = torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8)
        >>> noise = scheduler.sample_noise(clean, residual=degraded - clean)
        >>> x = scheduler.add_noise(clean, noise, torch.tensor([50]))
    """

    @register_to_config
    def __init__(
        self,
        *,
        basis: Basis | str | dict[str, Any] = "pixel",
        basis_eta: float = 0.0,
        schedule: str = "ddpm",
        solver: str = "euler",
        prediction_type: str = "epsilon",
        num_train_timesteps: int = 1000,
        beta_start: float = 0.0001,
        beta_end: float = 0.02,
        beta_schedule: str = "linear",
        trained_betas: Sequence[float] | None = None,
        sigma_min: float | None = None,
        sigma_max: float = 80.0,
        sigma_data: float = 0.5,
        rho: float = 7.0,
        churn: float = 0.0,
        timestep_spacing: str | None = None,
        steps_offset: int = 0,
        set_alpha_to_one: bool = True,
        variance_type: str = "fixed_small",
        clip_sample: bool | None = None,
        clip_sample_range: float = 1.0,
        thresholding: bool = False,
        dynamic_thresholding_ratio: float = 0.995,
        sample_max_value: float = 1.0,
    ) -> None:
        self.basis = make_basis(basis)
        self.register_to_config(
            basis=self.basis.to_config(),
            clip_sample=schedule == "ddpm" if clip_sample is None else clip_sample,
            timestep_spacing=timestep_spacing or {"ddpm": "leading", "eda": "trailing"}.get(schedule, "karras"),
        )
        for name, choices in _CHOICES.items():
            if self.config[name] not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {self.config[name]!r}")
        if not (basis_eta >= 0 and churn >= 0):
            raise ValueError(f"basis_eta and churn must be zero or more, not {basis_eta} and {churn}")
        if solver == "ancestral" and (schedule != "ddpm" or self.basis != PixelBasis() or basis_eta):
            raise ValueError("the ancestral solver needs the ddpm schedule, the pixel basis and basis_eta=0")

        self.schedule: Schedule
        if schedule == "karras":
            if self.config.timestep_spacing != "karras":
                raise ValueError("the karras schedule has no whole timesteps: use timestep_spacing='karras'")
            self.schedule = KarrasSchedule(sigma_min or 0.002, sigma_max)
        else:
            betas = make_betas(beta_schedule, beta_start, beta_end, num_train_timesteps, trained_betas)
            self.schedule = (DDPMSchedule if schedule == "ddpm" else PaperSchedule)(betas)
        self.lowest_sigma = sigma_min or self.sigma(self.schedule.t_min).item()
        self.top_sigma = self.sigma(self.schedule.t_max).item()
        if not 0 < self.lowest_sigma < self.top_sigma:
            raise ValueError(f"sigma_min must lie between 0 and the schedule's top σ, {self.top_sigma:.3g}")

        self.order = 2 if solver == "heun" else 1
        self.init_noise_sigma = 1.0 if schedule == "ddpm" else math.hypot(self.top_sigma, 1)
        self.set_timesteps(num_train_timesteps if trained_betas is None else len(trained_betas))

    @classmethod
    def for_restoration(cls, basis: Basis | str, basis_eta: float, **options: Any) -> Self:
        """The paper's schedule: s = 1, σ = sqrt(1 - ᾱ), 100 linear β; the network predicts N.

        Args:
            basis: The noise's patterns.
            basis_eta: η.
            options: Any other arguments of the scheduler.
        """
        return cls(basis=basis, basis_eta=basis_eta, **{"schedule": "eda", "num_train_timesteps": 100, **options})

    @classmethod
    def from_config(cls, config: Any = None, return_unused_kwargs: bool = False, **kwargs: Any) -> Any:
        """Builds the scheduler from its own config, or from that of another of diffusers' schedulers."""
        if "basis" not in config:
            # diffusers would drop what the source left at its defaults, and ours differ from most schedulers'.
            config = {key: value for key, value in config.items() if value is not None and key != "_use_default_values"}
        settings = {**config, **kwargs}
        if refused := [name for name in _UNSUPPORTED if settings.get(name)]:
            raise ValueError(f"EDAScheduler cannot honour {', '.join(refused)}")
        if "clip_sample" not in settings and "beta_start" in settings:  # PNDM, Euler and the like never clip.
            kwargs["clip_sample"] = False
        config = {key: value for key, value in config.items() if key not in _UNSUPPORTED}
        return super().from_config(config, return_unused_kwargs, **kwargs)

    # The forward process

    def sigma(self, t: Time, like: Tensor | None = None) -> Tensor:
        """σ(t) in float32, shaped to multiply the batch `like`."""
        return _coefficient(self.schedule.sigma(_as_time(t)), like)

    def scale(self, t: Time, like: Tensor | None = None) -> Tensor:
        """s(t) in float32, shaped to multiply the batch `like`."""
        return _coefficient(self.schedule.scale(_as_time(t)), like)

    def level(self, t: Time, like: Tensor, steps_after: int = 0) -> Level:
        """The level at t, for the batch `like`."""
        sigma = self.sigma(t, like)
        return Level(torch.as_tensor(t).to(like.device), sigma, sigma / self.top_sigma, steps_after, self)

    @property
    def alphas_cumprod(self) -> Tensor:
        """1/(1 + σ²) at each whole timestep: DDPM's ᾱ, and under any schedule what gives the right SNR."""
        if self.config.schedule == "karras":
            raise AttributeError("the karras schedule has no whole timesteps, and so no alphas_cumprod")
        return 1 / (1 + self.sigma(torch.arange(self.schedule.t_max + 1)).square())

    @property
    def _spread(self) -> float:
        """1/(η + 1), the standard deviation of a basis weight. One minus it is the weight's mean."""
        return 1 / (self.config.basis_eta + 1)

    def pattern(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        """Σ_m w_m·h_m. A residual is scaled so that the degraded image is the process's mean at the top level."""
        if residual is not None:
            residual = residual.float() / (self.top_sigma * ((1 - self._spread) or 1))
        return self.basis.combine(weights, shape, residual)

    def sample_noise(self, like: Tensor, generator: Generators = None, residual: Tensor | None = None) -> Tensor:
        """Draws N, in float32, for a batch. `residual` is degraded - clean, for the residual basis."""
        draw = randn_tensor(self.basis.weight_shape(like.shape), generator, like.device, torch.float32)
        return self.pattern(1 - self._spread + self._spread * draw, like.shape, residual)

    def mean_noise(self, like: Tensor, residual: Tensor | None = None) -> Tensor:
        """The mean of N, η/(η + 1)·Σh_m."""
        weights = torch.full(self.basis.weight_shape(like.shape), 1 - self._spread, device=like.device)
        return self.pattern(weights, like.shape, residual)

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Time) -> Tensor:
        """The forward process.

        Args:
            original_samples: A batch of clean images, x_0.
            noise: N, from `sample_noise`.
            timesteps: One for the batch, or one for each image.

        Returns:
            x_t = s·(x_0 + σ·N).
        """
        self._check_range(timesteps)
        x = original_samples
        return (self.scale(timesteps, x) * (x.float() + self.sigma(timesteps, x) * noise.float())).to(x.dtype)

    def get_velocity(self, sample: Tensor, noise: Tensor, timesteps: Time) -> Tensor:
        """The target of "v_prediction" for clean images `sample`: (N - σ·x_0)/sqrt(1 + σ²)."""
        self._check_range(timesteps)
        sigma = self.sigma(timesteps, sample)
        return ((noise.float() - sigma * sample.float()) / (1 + sigma.square()).sqrt()).to(sample.dtype)

    def _check_range(self, timesteps: Time) -> None:
        times, low, high = _as_time(timesteps), self.schedule.t_min, self.schedule.t_max
        if not ((times >= low - _TIME_TOLERANCE) & (times <= high + _TIME_TOLERANCE)).all():
            raise ValueError(f"timesteps of the {self.config.schedule} schedule run from {low:.4g} to {high:.4g}")

    @torch.inference_mode(False)
    @torch.enable_grad()
    def sde_coefficients(self, t: Time) -> SDECoefficients:
        """The SDE whose marginals `add_noise` draws from."""
        t = _as_time(t).clone().requires_grad_()
        sigma, scale = self.schedule.sigma(t), self.schedule.scale(t) + 0 * t
        sigma_rate, scale_rate = (torch.autograd.grad(value.sum(), t)[0] for value in (sigma, scale))
        f = scale_rate / scale
        phi = scale * sigma_rate * (1 - self._spread)
        g = scale * (2 * sigma * sigma_rate).sqrt() * self._spread
        return SDECoefficients(f.detach().float(), phi.detach().float(), g.detach().float())

    # Preconditioning

    def preconditioning(self, sigma: Any) -> tuple[Any, Any]:
        """c_skip and c_out in D = c_skip·u + c_out·F, for a float or a tensor σ."""
        kind, data = self.config.prediction_type, self.config.sigma_data
        if kind == "epsilon":
            return 1.0, -sigma
        if kind == "sample":
            return 0.0, 1.0
        if kind == "v_prediction":
            return 1 / (sigma**2 + 1), -sigma / (sigma**2 + 1) ** 0.5
        return data**2 / (sigma**2 + data**2), sigma * data / (sigma**2 + data**2) ** 0.5

    def scale_model_input(self, sample: Tensor, timestep: Time) -> Tensor:
        """c_in·u. That is x itself, except under EDM's preconditioning."""
        if self.config.prediction_type != "edm":
            return sample
        spread = (self.sigma(timestep, sample).square() + self.config.sigma_data**2).sqrt()
        return (sample / (self.scale(timestep, sample) * spread)).to(sample.dtype)

    def denoised(self, model_output: Tensor, timestep: Time, sample: Tensor) -> Tensor:
        """D(x; σ) in float32, from the network's output. Each image may have its own timestep."""
        c_skip, c_out = self.preconditioning(self.sigma(timestep, sample))
        return c_skip * sample.float() / self.scale(timestep, sample) + c_out * model_output.float()

    # Sampling

    def spaced_timesteps(self, steps: int) -> Tensor:
        """The distinct timesteps of a run of `steps` steps."""
        if steps < 1:
            raise ValueError(f"num_inference_steps must be at least 1, not {steps}")
        config = self.config
        return space_timesteps(
            self.schedule, config.timestep_spacing, steps, config.steps_offset, self.lowest_sigma, config.rho
        )

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        timesteps: Sequence[float] | None = None,
        sigmas: Sequence[float] | None = None,
    ) -> None:
        """Lays out a run, from one of `num_inference_steps`, `timesteps` and `sigmas`.

        Args:
            num_inference_steps: How many levels to space as the config says.
            device: Where `self.timesteps` goes.
            timesteps: The levels' falling timesteps.
            sigmas: The levels' falling σ, with or without a last zero.
        """
        if sum(choice is not None for choice in (num_inference_steps, timesteps, sigmas)) != 1:
            raise ValueError("give one of num_inference_steps, timesteps and sigmas")
        if num_inference_steps is not None:
            times = self.spaced_timesteps(num_inference_steps)
        else:
            times = torch.as_tensor(timesteps) if sigmas is None else self._times_of(sigmas)
            if (times.diff() >= 0).any() or times[0] > self.schedule.t_max + _TIME_TOLERANCE:
                raise ValueError(f"timesteps and sigmas must fall, from at most timestep {self.schedule.t_max:g}")
        to_zero = self.config.set_alpha_to_one or self.config.solver == "ancestral"
        end = (
            (0.0, 1.0) if to_zero else (self.sigma(self.schedule.t_min).item(), self.scale(self.schedule.t_min).item())
        )
        self._times = times.tolist()
        self._levels = [*zip(self.sigma(times).tolist(), self.scale(times).tolist(), strict=True), end]
        self._index = {t: i for i, t in enumerate(self._times)}
        self.set_begin_index(0)
        self.num_inference_steps = len(times)
        self.sigmas = torch.tensor([sigma for sigma, _ in self._levels])
        # Heun calls the network twice at every level but the first: to correct one step and to start the next.
        self.timesteps = times.repeat_interleave(self.order)[self.order - 1 :].to(device)

    def _times_of(self, sigmas: Sequence[float]) -> Tensor:
        levels = torch.as_tensor(sigmas, dtype=torch.float64)
        levels = levels[:-1] if len(levels) > 1 and levels[-1] == 0 else levels
        if not ((levels > 0) & (levels <= self.top_sigma * (1 + _TIME_TOLERANCE))).all():
            raise ValueError(f"sigmas must lie above 0 and at most at {self.top_sigma:.4g}")
        return self.schedule.time(levels).float()

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Starts afresh at this entry of `timesteps`, as image-to-image pipelines do."""
        self.begin_index = begin_index
        self._heun_start: tuple[Tensor, Tensor] | None = None

    def landing(self, sigma_next: Any) -> Any:
        """The σ to which a step towards the level `sigma_next` takes the state."""
        return sigma_next / (1 + self.config.churn) if self.config.solver == "euler" else sigma_next

    def step(
        self,
        model_output: Tensor,
        timestep: Time,
        sample: Tensor,
        generator: Generators = None,
        return_dict: bool = True,
    ) -> EDASchedulerOutput | tuple[Tensor, Tensor]:
        """Moves a batch to the next level.

        Args:
            model_output: The network's output F.
            timestep: One of `self.timesteps`.
            sample: The state x at that timestep.
            generator: For the ancestral solver's noise.
            return_dict: If false, a tuple is returned.

        Returns:
            The next state as `prev_sample`, and the denoised estimate as `pred_original_sample`.
        """
        t = float(timestep)
        index = self._index.get(t)
        if index is None:
            index = min(range(len(self._times)), key=lambda i: abs(self._times[i] - t))
            if not math.isclose(self._times[index], t, rel_tol=1e-2, abs_tol=1e-3):
                raise ValueError(f"{t:g} is not one of this run's timesteps; see set_timesteps")
        (sigma, scale), (sigma_next, scale_next) = self._levels[index : index + 2]

        output, variance = model_output.float(), None
        if output.shape[1] == 2 * sample.shape[1]:
            output, variance = output.chunk(2, dim=1)
        u = sample.float() / scale
        c_skip, c_out = self.preconditioning(sigma)
        estimate = (c_skip * u).add_(output, alpha=c_out)
        denoised = self._limit(estimate)

        if self.config.solver == "ancestral":
            x = scale_next * denoised.lerp(u, (sigma_next / sigma) ** 2)
            if t > 0:
                noise = randn_tensor(x.shape, generator, x.device, model_output.dtype)
                x += self._ancestral_deviation(index, variance) * noise.float()
        elif self._heun_start is not None:
            (start, first_slope), self._heun_start = self._heun_start, None
            x = scale * (start + (sigma - self._levels[index - 1][0]) * (first_slope + (u - denoised) / sigma) / 2)
        else:
            if self.order == 2:
                estimate = denoised
                self._heun_start = (u, (u - denoised) / sigma) if index + 1 < len(self._times) else None
            x = euler_step(u, estimate, sigma, self.landing(sigma_next))
            if denoised is not estimate:  # As in DDIM, clipping moves x̂_0 and leaves the noise estimate alone.
                x.add_(denoised).sub_(estimate)
            x *= scale_next

        result = x.to(sample.dtype), denoised.to(sample.dtype)
        return EDASchedulerOutput(*result) if return_dict else result

    def _limit(self, denoised: Tensor) -> Tensor:
        config = self.config
        if config.thresholding:
            bound = denoised.flatten(1).abs().quantile(config.dynamic_thresholding_ratio, dim=1)
            bound = _coefficient(bound.clamp(1, config.sample_max_value), denoised)
            return denoised.clamp(-bound, bound) / bound
        return denoised.clamp(-config.clip_sample_range, config.clip_sample_range) if config.clip_sample else denoised

    def _ancestral_deviation(self, index: int, predicted: Tensor | None) -> Time:
        (sigma, scale), (sigma_next, scale_next) = self._levels[index : index + 2]
        small = max((scale_next * sigma_next) ** 2 * (1 - (sigma_next / sigma) ** 2), 1e-20)
        large = 1 - (scale / scale_next) ** 2
        kind = self.config.variance_type
        if not kind.startswith("learned"):
            return math.sqrt(large if kind == "fixed_large" else small)
        if predicted is None:
            raise ValueError(f"variance_type={kind!r} needs a network that outputs twice the sample's channels")
        if kind == "learned":
            return predicted.sqrt()
        return ((math.log(small) + (predicted + 1) / 2 * math.log(large / small)) / 2).exp()

    def __len__(self) -> int:
        return int(self.config.num_train_timesteps)


def _as_time(t: Time) -> Tensor:
    return t.detach().cpu().double() if isinstance(t, Tensor) else torch.tensor(t, dtype=torch.float64)


def _coefficient(value: Tensor, like: Tensor | None) -> Tensor:
    value = value.float()
    return value if like is None else value.reshape(-1, *[1] * (like.ndim - 1)).to(like.device)
