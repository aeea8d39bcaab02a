"""Restoration: sampling that starts at the degraded image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from diffusers import ModelMixin
from diffusers.utils import BaseOutput
from torch import Tensor

from .. import __version__
from ..scheduler import EDAScheduler, Generators
from ..task import Piece, Request, Restored, Task
from .base import EDAPipeline, StepCallback
from .ensemble import mirroring, spread

_ACCELERATOR_BATCH = 8


@dataclass
class RestorationOutput(BaseOutput):
    """Each field is a list with one item for each input."""

    images: list[Any]
    """The restored images, of the kind, size and geometry that went in."""
    degradations: list[Any]
    """What was removed from each."""
    reports: list[dict[str, Any]]
    """What was found and what was done, as plain values."""
    uncertainties: list[Any] | None = None
    """For an ensemble, the standard deviation of its members' degradations."""
    masks: list[Any] | None = None
    """With `return_masks`, where the task found something."""


@dataclass
class _Run:
    """How one call samples."""

    steps: int
    members: int
    batch_size: int
    generator: Generators
    callback: StepCallback | None


class EDARestorationPipeline(EDAPipeline):
    """Removes the degradation that its task and network were trained on.

    Args:
        unet: A `UNet2DModel`, or any network that meets the contract in `eda_diffusers.networks`.
        scheduler: The forward process that it was trained on, and the sampler.
        task: The way from an image to model space and back.
        default_num_inference_steps: The steps that a call takes unless it is told otherwise.

    Example:
        >>> from eda_diffusers.tasks.general import PatchTask
        >>> task, scheduler = PatchTask(), EDAScheduler.for_restoration("residual", basis_eta=10.0)
        >>> pipe = EDARestorationPipeline(task.make_unet([8, 16]), scheduler, task)
    """

    task: Task
    component_names = ("unet", "scheduler", "task")

    def __init__(
        self, unet: ModelMixin, scheduler: EDAScheduler, task: Task, default_num_inference_steps: int = 5
    ) -> None:
        super().__init__()
        has, needs = (unet.config.in_channels, unet.config.out_channels), (task.in_channels, task.out_channels)
        if has != needs:
            raise ValueError(f"{type(task).__name__} needs a network of {needs} channels in and out, not {has}")
        self.register_modules(unet=unet, scheduler=scheduler, task=task)
        self.register_to_config(default_num_inference_steps=default_num_inference_steps)

    @property
    def maker(self) -> str:
        """The version and the model, as outputs' headers name them."""
        return f"eda-diffusers {__version__} {self.model_name}"

    @torch.no_grad()
    def __call__(
        self,
        image: Any,
        num_inference_steps: int | None = None,
        mask: Any = None,
        generator: Generators = None,
        batch_size: int | None = None,
        spacing: Sequence[float] | None = None,
        output_type: str | None = None,
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
        ensemble_size: int = 1,
        return_masks: bool = False,
        force: bool = False,
        **options: Any,
    ) -> RestorationOutput:
        """Restores one image, or a list of them.

        Args:
            image: A path, array, tensor, or a PIL, nibabel, SimpleITK, ANTsPy, TorchIO or MONAI image; or a list.
            num_inference_steps: The model's own default if not given.
            mask: One for all images, or a list. Each task says what it means.
            generator: For an ensemble's draws, which are otherwise seeded with 0.
            batch_size: Images or slices that are sampled together: 1 on a CPU and 8 elsewhere by default.
            spacing: Voxel sizes, for an array.
            output_type: "np", "pt", and "pil" for photos or "nibabel" for scans. By default, the kind that went in.
            return_dict: If false, returns `(images, degradations)`.
            callback_on_step_end: Called as `(pipe, step, timestep, {"latents": state})`. It may return another state.
            ensemble_size: Averages this many runs, from mirrored inputs and other draws of the forward process.
            return_masks: Also returns where the task found something, if it looks for anything.
            force: Restores a file that is not known to suit the model, such as a quantitative map.
            options: The task's own, which `pipe.task.options` lists.

        Returns:
            The `images`, their `degradations` and `reports`, and `uncertainties` and `masks` if asked for.

        Example:
            >>> from eda_diffusers.tasks.general import PatchTask
            >>> task, scheduler = PatchTask(), EDAScheduler.for_restoration("residual", basis_eta=10.0)
            >>> pipe = EDARestorationPipeline(task.make_unet([8]), scheduler, task)
            >>> restored = pipe(torch.rand(3, 40, 60)).images[0]
        """
        images = list(image) if isinstance(image, list | tuple) else [image]
        steps = self.config.default_num_inference_steps if num_inference_steps is None else num_inference_steps
        if batch_size is None:
            batch_size = 1 if self.task.device.type == "cpu" else _ACCELERATOR_BATCH
        if ensemble_size > 1 and generator is None:
            generator = torch.Generator().manual_seed(0)
        run = _Run(steps, ensemble_size, batch_size, generator, callback_on_step_end)
        self._check(run, output_type, return_masks)

        shared = Request(None, spacing, {}, force, output_type, return_masks, self.maker, steps)
        requests = self._requests(shared, len(images), mask, options)
        results, uncertainties = [], []
        for result, uncertainty in self._restore(images, requests, run):
            results.append(result)
            uncertainties.append(uncertainty)
        if getattr(self, "_all_hooks", None):
            self.maybe_free_model_hooks()

        restored, removed = [result.image for result in results], [result.degradation for result in results]
        if not return_dict:
            return restored, removed  # type: ignore[return-value]
        known = {"summary": "restored", "changed": True, "model": self.model_name, "steps": steps}
        known["method"] = f"steps: {steps}"
        return RestorationOutput(
            images=restored,
            degradations=removed,
            reports=[known | result.report for result in results],
            uncertainties=uncertainties if ensemble_size > 1 else None,
            masks=[result.mask for result in results] if return_masks else None,
        )

    def _check(self, run: _Run, output_type: str | None, return_masks: bool) -> None:
        if output_type not in (None, *self.task.output_types):
            raise ValueError(f"output_type must be one of {', '.join(self.task.output_types)}, not {output_type!r}")
        if min(run.batch_size, run.members) < 1:
            raise ValueError(f"batch_size and ensemble_size must be at least 1, not {run.batch_size} and {run.members}")
        if return_masks and not self.task.finds_mask:
            raise ValueError(f"{self.model_name} looks for no mask, so it has none to give")
        self.scheduler.set_timesteps(run.steps)
        if self.scheduler.sigmas[0] < 0.999 * self.scheduler.top_sigma:
            raise ValueError("restoration starts at the top noise level: use trailing or karras timestep_spacing")

    def _requests(self, shared: Request, count: int, mask: Any, options: dict[str, Any]) -> list[Request]:
        """Each image's own mask and options."""

        def for_each(value: Any, plural: str) -> list[Any]:
            values = list(value) if isinstance(value, list | tuple) else [value] * count
            if len(values) != count:
                raise ValueError(f"got {count} images and {len(values)} {plural}")
            return values

        if unknown := options.keys() - {option.name for option in self.task.options}:
            raise TypeError(f"{self.model_name} has no option {', '.join(sorted(unknown))}")
        columns = {}
        for option in self.task.options:
            value = option.checked(options.get(option.name))
            columns[option.name] = for_each(value, option.name) if option.per_image else [value] * count
        return [
            replace(shared, mask=one, options={name: values[index] for name, values in columns.items()})
            for index, one in enumerate(for_each(mask, "masks"))
        ]

    def _restore(self, images: list[Any], requests: list[Request], run: _Run) -> Iterator[tuple[Restored, Any]]:
        """Each result, and its uncertainty. Pieces are encoded, sampled and decoded as needed, to bound the memory."""
        task, sampled = self.task, WeakKeyDictionary[Piece, Tensor]()
        inputs = zip(task.read_all(images, requests), requests, strict=True)
        while group := list(islice(inputs, run.batch_size)):
            counts = [task.count(subject) for subject, _ in group]
            pieces = (piece for subject, _ in group for piece in task.encode(subject))
            with self.progress_bar(total=sum(counts) * run.members * len(self.scheduler.timesteps)) as bar:
                finals = self._finals(pieces, sampled, run, bar)
                for (subject, request), count in zip(group, counts, strict=True):
                    if run.members == 1:
                        yield task.decode(subject, islice(finals, count), request), None
                        continue
                    states = list(islice(finals, count))
                    members = (
                        task.decode(subject, (state[member, None] for state in states), request).degradation
                        for member in range(run.members)
                    )
                    mean = task.decode(subject, (state.mean(0, keepdim=True) for state in states), request)
                    yield mean, spread(members)

    def _finals(
        self, pieces: Iterable[Piece], sampled: WeakKeyDictionary[Piece, Tensor], run: _Run, bar: Any
    ) -> Iterator[Tensor]:
        """Each piece's final states on the CPU, one for each member. A piece that subjects share is sampled once."""
        for _, alike in groupby(pieces, lambda piece: piece.state.shape):  # Nothing is padded, so none affects another.
            while batch := list(islice(alike, run.batch_size)):  # noqa: B031
                if new := [piece for piece in dict.fromkeys(batch) if piece not in sampled]:
                    sampled.update(zip(new, self._members(Piece.join(new), run, bar).cpu(), strict=True))
                yield from (sampled[piece] for piece in batch)

    def _members(self, start: Piece, run: _Run, bar: Any) -> Tensor:
        """(image, member, ...)."""
        finals = [self._final(start, start.state, run, bar)]
        for member in range(1, run.members):
            axes = mirroring(member, self.task.mirror_axes)
            x = self.task.redraw(self.scheduler, start.state, finals[0], run.generator)
            finals.append(self._final(self.task.mirrored(start, axes), x.flip(axes), run, bar).flip(axes))
        return torch.stack(finals, dim=1)

    def _final(self, start: Piece, x: Tensor, run: _Run, bar: Any) -> Tensor:
        self.scheduler.set_timesteps(run.steps)
        network = partial(self.task.predict, self.unet, condition=self.task.prepare(start.condition))
        final = self.task.settle(self.sample(network, x, run.generator, run.callback, bar), start)
        if not final.isfinite().all():
            raise FloatingPointError(f"the model gave non-finite values in {self.unet.dtype}")
        return final
