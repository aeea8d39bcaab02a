"""What the training loop needs to know about a task: its model, data, loss and validation."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from ..ops.draws import Draws
from ..pipelines.base import EDAPipeline
from ..pipelines.restoration import EDARestorationPipeline
from ..scheduler import EDAScheduler
from ..tasks.base import Condition, Task


@dataclass
class Batch:
    clean: Tensor
    noise: Tensor
    """N, drawn for each image."""
    condition: Condition
    weight: Tensor
    """Each pixel's weight in the loss."""


class Recipe(ABC):
    """The defaults here suit restoration."""

    pipeline_class: ClassVar[type[EDAPipeline]] = EDARestorationPipeline
    task_class: ClassVar[type[Task]]
    defaults: ClassVar[dict[str, Any]] = {}
    """The recipe's own defaults for the shared flags."""
    summary: ClassVar[str]
    """One sentence for the model card, on what the model does."""
    top_share: ClassVar[float] = 0.5
    """Among images that start from the forward process, the share that start at its top level."""

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        self.args, self.device = args, device
        self.notes: list[str] = []
        """Findings to print, and to put in the model card."""

    @staticmethod  # noqa: B027
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        """Adds the recipe's own flags."""

    @abstractmethod
    def build(self) -> EDAPipeline:
        """An untrained pipeline."""

    def resumed(self, pipeline: Any, weights: Mapping[str, Tensor]) -> Any:
        """The pipeline that a checkpoint's weights fit, which an earlier release may have written."""
        return pipeline

    def start(self, pipeline: Any) -> None:
        """Sees the pipeline before the first step, and refuses to fine-tune a model of another task."""
        if not isinstance(pipeline.task, self.task_class):
            raise ValueError(f"{pipeline.model_name} is a {type(pipeline.task).__name__} model: use its own script")

    @abstractmethod
    def batch(self, pipeline: Any, draws: Draws) -> Batch:
        """A batch that depends on nothing but `draws`, so that a resumed run sees what an unbroken one would."""

    @abstractmethod
    def validate(self, pipeline: Any) -> tuple[dict[str, float], Image.Image]:
        """Scores and a picture, on data that training does not see."""

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        """(levels, count), from a sampler of most often five steps. The last --rollout_steps are learned from."""
        length, columns = self.args.rollout_steps, []
        # A model that meets the low levels only in the forward process learns to do next to nothing there.
        if draws.chance(self.args.sampler_share):
            steps = max(5, length)
            last = min(draws.integer(length, steps + 1), steps)
            return scheduler.spaced_timesteps(steps)[:last, None].expand(-1, count)
        for _ in range(count):
            steps = max(length, 5 if draws.chance(0.8) else draws.integer(2, 20))
            first = 0 if draws.chance(self.top_share) else draws.integer(min(1, steps - length), steps - length)
            columns.append(scheduler.spaced_timesteps(steps)[first : first + length].float())
        return torch.stack(columns, dim=1)

    def predict(self, model: Any, scheduler: EDAScheduler, x: Tensor, t: Tensor, batch: Batch) -> Tensor:
        """The network F. `model` holds the pipeline's trainable components, by name."""
        return model["task"].predict(model["unet"], scheduler, x, t, batch.condition)

    def prepare(self, model: Any, batch: Batch) -> Tensor | float:
        """Runs whatever trainable part comes before the UNet, and returns its loss."""
        return 0.0

    def loss(self, denoised: Tensor, batch: Batch, sigma: Tensor) -> Tensor:
        """The log of each image's weighted squared error, so that hard images do not drown the rest."""
        weight = batch.weight.expand_as(denoised)
        error = (weight * (denoised - batch.clean).square()).flatten(1).sum(1) / weight.flatten(1).sum(1).clamp(
            min=1e-6
        )
        return (error + self.args.error_floor**2).log().mean()
