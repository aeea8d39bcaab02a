"""Restoration: sampling that starts at the degraded image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any

import torch
from diffusers import UNet2DModel
from diffusers.utils import BaseOutput
from torch import Tensor

from .. import __version__
from ..scheduler import EDAScheduler, Generators
from ..tasks.base import Piece, Task
from .base import EDAPipeline, StepCallback


@dataclass
class RestorationOutput(BaseOutput):
    images: list[Any]
    """The restored images, of the kind, size and geometry that went in."""
    degradations: list[Any]
    """What was removed from each."""


class EDARestorationPipeline(EDAPipeline):
    """Removes the degradation that its task and UNet were trained on."""

    task: Task
    component_names = ("unet", "scheduler", "task")

    def __init__(self, unet: UNet2DModel, scheduler: EDAScheduler, task: Task) -> None:
        super().__init__()
        self.register_modules(unet=unet, scheduler=scheduler, task=task.for_unet(unet))

    @torch.no_grad()
    def __call__(
        self,
        image: Any,
        num_inference_steps: int = 5,
        mask: Any = None,
        generator: Generators = None,
        batch_size: int | None = None,
        spacing: Sequence[float] | None = None,
        output_type: str | None = None,
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
    ) -> RestorationOutput:
        """Restores one image, or a list of them. docs/api.md describes the arguments."""
        images = list(image) if isinstance(image, list | tuple) else [image]
        masks = list(mask) if isinstance(mask, list | tuple) else [mask] * len(images)
        if len(masks) != len(images):
            raise ValueError(f"got {len(images)} images and {len(masks)} masks")
        if output_type not in (None, *self.task.output_types):
            raise ValueError(f"output_type must be one of {', '.join(self.task.output_types)}, not {output_type!r}")
        if batch_size is None:
            batch_size = 1 if self.device.type == "cpu" else 8
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.scheduler.set_timesteps(num_inference_steps)
        if self.scheduler.sigmas[0] < 0.999 * self.scheduler.top_sigma:
            raise ValueError("restoration starts at the top noise level: use trailing or karras timestep_spacing")

        maker = f"eda-diffusers {__version__} {self.model_name}"
        results = []
        for first in range(0, len(images), batch_size):
            group = zip(images[first : first + batch_size], masks[first : first + batch_size], strict=True)
            subjects = [self.task.read(*inputs, spacing) for inputs in group]
            counts = [self.task.count(subject) for subject in subjects]
            pieces = (piece for subject in subjects for piece in self.task.encode(subject))
            with self.progress_bar(total=sum(counts) * len(self.scheduler.timesteps)) as bar:
                # Pieces are encoded, sampled and decoded as they are needed, to bound the memory.
                batches = _batches(pieces, batch_size)
                states = self._finals(batches, num_inference_steps, generator, callback_on_step_end, bar)
                for subject, count in zip(subjects, counts, strict=True):
                    results.append(self.task.decode(subject, islice(states, count), output_type, maker))
        restored, removed = [result[0] for result in results], [result[1] for result in results]
        output = RestorationOutput(images=restored, degradations=removed)
        return output if return_dict else output.to_tuple()

    def _finals(
        self, batches: Iterable[Piece], steps: int, generator: Generators, callback: StepCallback | None, bar: Any
    ) -> Iterator[Tensor]:
        """Each piece's final state, on the CPU."""
        for batch in batches:
            self.scheduler.set_timesteps(steps)
            network = partial(self.task.predict, self.unet, self.scheduler, condition=batch.condition)
            final = self.task.settle(self.sample(network, batch.state, generator, callback, bar), batch)
            if not final.isfinite().all():
                raise FloatingPointError(f"the model gave non-finite values in {self.unet.dtype}")
            yield from final.cpu().split(1)


def _batches(pieces: Iterable[Piece], size: int) -> Iterator[Piece]:
    """Joins neighbouring pieces of one shape. Nothing is padded, so no piece affects another."""
    for _, alike in groupby(pieces, lambda piece: piece.state.shape):
        while batch := list(islice(alike, size)):  # noqa: B031
            yield Piece.join(batch)
