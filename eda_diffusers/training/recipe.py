"""What the training loop needs to know about a task: its model, data, loss and validation."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from diffusers import ModelMixin
from PIL import Image
from torch import Tensor, nn

from ..ops.draws import Draws
from ..pipelines.base import EDAPipeline
from ..pipelines.restoration import EDARestorationPipeline
from ..scheduler import EDAScheduler, Level, euler_step
from ..task import Condition, Task

USUAL_STEPS = 5
"""Training follows a sampler of this many steps most of the time."""
_MOST_STEPS = 20


@dataclass
class Batch:
    """Images in model space."""

    clean: Tensor
    noise: Tensor
    """N, drawn for each image."""
    condition: Condition = field(default_factory=dict)
    """As the task's `encode` gives it."""
    weight: Tensor | None = None
    """Each pixel's weight in the loss, if they are not all alike."""


@dataclass
class Validation:
    scores: dict[str, float]
    """For the log and the model card."""
    merit: float
    """One figure, where higher is better. The run keeps the weights that earn the most."""
    picture: Image.Image | None = None


class Recipe(ABC):
    """How to train one kind of model. The defaults here suit restoration.

    A subclass writes `build`, `batch` and `validate`, and goes to `train`. examples/custom_task.py is a whole one.

    Args:
        args: The run's flags.
        device: Where batches are made.

    Example:
        >>> from eda_diffusers.tasks.general.recipe import RestorationRecipe
        >>> class WideRecipe(RestorationRecipe):
        ...     defaults = {**RestorationRecipe.defaults, "widths": [64, 96, 128]}
    """

    pipeline_class: ClassVar[type[EDAPipeline]] = EDARestorationPipeline
    task_class: ClassVar[type[Task]] = Task  # type: ignore[type-abstract]
    """A model that is fine-tuned must have a task of this class."""
    defaults: ClassVar[dict[str, Any]] = {}
    """The recipe's own defaults for the shared flags."""
    summary: ClassVar[str] = "Restores images with the degradation that it was trained on."
    """One sentence for the model card, on what the model does."""
    top_share: ClassVar[float] = 0.5
    """Among images that start from the forward process, the share that start at its top level."""
    allows_workers: ClassVar[bool] = False
    """Offers --dataloader_num_workers, which runs `batch` in forked processes on the CPU.

    It must then need no trained weights, and read no photo's file, since libvips hangs after a fork.
    """

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        self.args, self.device = args, device
        self.notes: list[str] = []
        """Findings to print, and to put in the model card."""

    @staticmethod  # noqa: B027
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        """Adds the recipe's own flags."""

    @classmethod
    def settings_of(cls, pipeline: Any) -> dict[str, Any]:
        """The flags that a saved pipeline shows it was built with. A format-1 checkpoint holds none of its own."""
        widths = pipeline.unet.config.get("block_out_channels")
        return {"widths": list(widths)} if widths else {}

    @abstractmethod
    def build(self) -> EDAPipeline:
        """An untrained pipeline."""

    def make_network(self, task: Task) -> ModelMixin:
        """The untrained network that `build` uses. Override it to use another than the UNet."""
        return task.make_unet(self.args.widths)

    def start(self, pipeline: Any) -> None:
        """Sees the pipeline before the first step, and refuses to fine-tune a model of another task."""
        if not isinstance(pipeline.task, self.task_class):
            raise ValueError(f"{pipeline.model_name} is a {type(pipeline.task).__name__} model: use its own script")

    def pretrained_parameters(self, pipeline: Any) -> Iterable[nn.Parameter]:
        """Weights that came from another model. They learn slowly, so that they keep their features."""
        return ()

    @abstractmethod
    def batch(self, pipeline: Any, draws: Draws) -> Batch:
        """Makes a batch.

        Args:
            pipeline: The one in training, or a worker's copy, for its task and its scheduler's `sample_noise`.
            draws: The only source of chance, so that a resumed run sees what an unbroken one would.
        """

    @abstractmethod
    def validate(self, pipeline: Any) -> Validation:
        """Scores a pipeline on data that training does not see, the same each time."""

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        """(levels, count): the sampler's levels to follow. The last --rollout_steps are learned from."""
        length, columns = self.args.rollout_steps, []
        # A model that meets the low levels only in the forward process learns to do next to nothing there.
        if draws.chance(self.args.sampler_share):
            steps = max(USUAL_STEPS, length)
            last = min(draws.integer(length, steps + 1), steps)
            return scheduler.spaced_timesteps(steps)[:last, None].expand(-1, count)
        for _ in range(count):
            steps = max(length, USUAL_STEPS if draws.chance(0.8) else draws.integer(2, _MOST_STEPS))
            first = 0 if draws.chance(self.top_share) else draws.integer(min(1, steps - length), steps - length)
            columns.append(scheduler.spaced_timesteps(steps)[first : first + length].float())
        return torch.stack(columns, dim=1)

    def top_or_one_jump(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        """Timesteps for a model whose first step does most of the work, so that steps between need not be run."""
        levels = scheduler.spaced_timesteps(USUAL_STEPS)
        chosen = [0, draws.integer(1, USUAL_STEPS - 1)] if draws.chance(self.args.sampler_share) else [0]
        return levels[chosen, None].expand(-1, count)

    def objective(self, pipeline: Any, batch: Batch, draws: Draws) -> Tensor:
        """Starts from the forward process. Later levels are reached as in sampling, with the network's own errors."""
        scheduler, losses = pipeline.scheduler, []
        times, condition = self.timesteps(scheduler, len(batch.clean), draws), self.prepare(pipeline, batch)
        x = scheduler.add_noise(batch.clean, batch.noise, times[0])
        for index, t in enumerate(times):
            level, graded = scheduler.level(t, x), index >= len(times) - self.args.rollout_steps
            with torch.set_grad_enabled(graded):
                output = self.predict(pipeline, scheduler.scale_model_input(x, t), level, condition)
            denoised = scheduler.denoised(output, t, x)
            if graded:
                losses.append(self.loss(denoised, batch, level))
            else:
                torch.clear_autocast_cache()  # It holds copies of the weights that carry no gradient.
            if index + 1 < len(times):
                after = times[index + 1]
                landing = scheduler.landing(scheduler.sigma(after, x))
                u = euler_step(x / scheduler.scale(t, x), denoised.detach(), level.sigma, landing)
                x = scheduler.scale(after, x) * u
        return torch.stack(losses).mean()

    def prepare(self, pipeline: Any, batch: Batch) -> Condition:
        """What `predict` is given at every level."""
        return pipeline.task.prepare(batch.condition)  # type: ignore[no-any-return]

    def predict(self, pipeline: Any, x: Tensor, level: Level, condition: Condition) -> Tensor:
        """The network F."""
        return pipeline.task.predict(pipeline.unet, x, level, condition)  # type: ignore[no-any-return]

    def loss(self, denoised: Tensor, batch: Batch, level: Level) -> Tensor:
        """How far an estimate at this level is from the clean images."""
        return log_error(denoised - batch.clean, batch.weight, self.args.error_floor)


def log_error(error: Tensor, weight: Tensor | None, floor: float) -> Tensor:
    """The mean log of each image's weighted squared error, so that hard images do not drown the rest."""
    weight = torch.ones_like(error) if weight is None else weight.expand_as(error)
    squared = (weight * error.square()).flatten(1).sum(1) / weight.flatten(1).sum(1).clamp(min=1e-6)
    return (squared + floor**2).log().mean()
