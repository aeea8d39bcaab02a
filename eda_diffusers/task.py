"""The contract of a task: what the pipeline, the training loop, the command line and the app need from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from diffusers import ConfigMixin, ModelMixin, UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from .bases import ResidualBasis
from .networks import make_unet
from .ops.draws import Draws
from .options import Option
from .scheduler import EDAScheduler, Level

if TYPE_CHECKING:
    from PIL import Image

    from .io.pairs import Example
    from .metrics.judges import Judge

_REDRAWN_SHARE = 0.2

Condition = dict[str, Any]
"""Tensors with a batch axis, and plain settings that hold for a whole call."""


@dataclass(frozen=True)
class Request:
    """What the user asked for one image."""

    mask: Any = None
    spacing: Sequence[float] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The task's own options, each with its value or default."""
    force: bool = False
    """Whether to restore an image that is not known to suit the task."""
    output_type: str | None = None
    return_mask: bool = False
    maker: str = "eda-diffusers"
    """The version and the model, for headers."""
    steps: int = 1


@dataclass(eq=False)
class Piece:
    """A batch of states at the top noise level, with what conditions the network."""

    state: Tensor
    condition: Condition = field(default_factory=dict)

    @staticmethod
    def join(pieces: Sequence[Piece]) -> Piece:
        condition = {
            key: torch.cat([piece.condition[key] for piece in pieces]) if isinstance(value, Tensor) else value
            for key, value in pieces[0].condition.items()
        }
        return Piece(torch.cat([piece.state for piece in pieces]), condition)


@dataclass
class Restored:
    """One image's result."""

    image: Any
    degradation: Any
    """What was removed."""
    report: dict[str, Any] = field(default_factory=dict)
    """Plain values. "summary" is a line for people, and "changed" is false if the image came back as it was."""
    mask: Any = None
    """Where the task found something, if that was asked for."""


@dataclass
class Demo:
    """A generated input, with a measure of any version of it."""

    degraded: Any
    measure: str
    score: Callable[[Any], float]


class Task(ModelMixin, ConfigMixin, ABC):
    """The way from a user's image to model space and back. It is saved with the pipeline.

    A subclass sets `in_channels` and `out_channels`, and writes `read`, `encode`, `predict` and `decode`. The
    arguments of its `__init__` are saved as `self.config`, and any modules that it holds are trained and saved too.
    It loads again wherever it has been imported. examples/custom_task.py is a whole one.

    Example:
        >>> from eda_diffusers.tasks.general import PatchTask
        >>> class GreyTask(PatchTask):
        ...     def __init__(self, tile=32):
        ...         super().__init__(channels=1, tile=tile)
        >>> unet = GreyTask().make_unet(widths=[8, 16])
    """

    medium: ClassVar[str] = "photo"
    """"photo" or "volume": which files the command line gives this task."""
    modality: str | None = None
    """The DICOM modality that the task is for, if it is for one."""
    options: ClassVar[tuple[Option, ...]] = ()
    finds_mask: ClassVar[bool] = False
    """Whether `decode` can give the mask of what was found."""
    region_masks: ClassVar[str | None] = None
    """The end of the BIDS names of masks that suit this task, such as "desc-brain_mask"."""
    windows: ClassVar[dict[str, tuple[float, float]]] = {}
    """Named ranges of values to look at a scan in."""
    mirror_axes: tuple[int, ...] = (-1, -2)
    """The axes of the state along which an ensemble may mirror it."""
    layout: ClassVar[int] = 2
    """The version of the config's keys and of the meaning of the network's channels."""
    in_channels: int
    out_channels: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls) and not hasattr(cls.__init__, "__wrapped__"):
            cls.__init__ = register_to_config(cls.__init__)  # type: ignore[method-assign]

    def __init__(self) -> None:
        super().__init__()
        self.register_to_config(_layout=self.layout)
        # A task may have no weights, and diffusers reads a component's device and dtype off its tensors.
        self.register_buffer("placement", torch.zeros(1))

    @classmethod
    def upgraded_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The config under which a task of an earlier layout behaves as it did."""
        return config

    def gained_channels(self, in_channels: int, out_channels: int) -> bool:
        """Whether a network with these channels is of an earlier layout, which today's only adds to."""
        return False

    @property
    def output_types(self) -> tuple[str, ...]:
        return "np", "pt", "pil" if self.medium == "photo" else "nibabel"

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        """An untrained network for this task, with `widths` channels at its levels."""
        return make_unet(self.in_channels, self.out_channels, widths)

    # From a user's image to the result

    @abstractmethod
    def read(self, image: Any, request: Request) -> Any:
        """Checks one input.

        Args:
            image: As the user gave it. `Photo.of` and `Volume.of` in `eda_diffusers.io` take every usual form.
            request: Its mask and options.

        Returns:
            The subject: the task's own record of the input, which `encode` and `decode` are given.
        """

    def read_all(self, images: Sequence[Any], requests: Sequence[Request]) -> Iterator[Any]:
        """Each image's subject. A task overrides this if images may inform one another."""
        return map(self.read, images, requests, strict=True)

    @abstractmethod
    def encode(self, subject: Any) -> Iterator[Piece]:
        """The parts of a subject that need sampling, each as a batch of one on `self.device`."""

    def count(self, subject: Any) -> int:
        """How many pieces `encode` gives."""
        return 1

    def prepare(self, condition: Condition) -> Condition:
        """Works out, once for a batch, whatever `predict` needs and no step changes."""
        return condition

    @abstractmethod
    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        """The denoiser. Training and sampling both call it.

        Args:
            network: To be called through `networks.run_network`.
            x: A batch of states.
            level: Their timestep and σ.
            condition: What `prepare` gave.

        Returns:
            F in float32. Under `EDAScheduler.for_restoration` that is the noise N in x = clean + σ·N.
        """

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Adjusts a batch of final states while its conditions, which are not kept for `decode`, are at hand."""
        return final

    def mirrored(self, piece: Piece, axes: Sequence[int]) -> Piece:
        """For an ensemble: the state, and each condition that has as many axes, reversed along `axes`."""
        condition = {
            key: value.flip(axes) if getattr(value, "ndim", 0) == piece.state.ndim else value
            for key, value in piece.condition.items()
        }
        return Piece(piece.state.flip(tuple(axes)), condition)

    def redraw(self, scheduler: EDAScheduler, start: Tensor, estimate: Tensor, generator: Any) -> Tensor:
        """Another start for an ensemble: a draw of the forward process from a first estimate of the clean state.

        A whole draw of a fixed basis would replace the image's degradation with an unrelated one, so there the start
        only moves a little towards it.
        """
        drawn = estimate + scheduler.top_sigma * scheduler.sample_noise(estimate, generator, start - estimate)
        return drawn if isinstance(scheduler.basis, ResidualBasis) else start.lerp(drawn, _REDRAWN_SHARE)

    @abstractmethod
    def decode(self, subject: Any, states: Iterator[Tensor], request: Request) -> Restored:
        """The way back. An ensemble calls it several times for one subject.

        Args:
            subject: What `read` gave.
            states: Each piece's final state, on the CPU.
            request: For `output_type`, `maker` and the options.
        """

    # For the command line and the app

    def batches(self, names: Sequence[Path], options: dict[str, Any]) -> list[tuple[list[Path], dict[str, Any]]]:
        """Which inputs go through one call together, and with which options. By default, each goes alone."""
        return [([name], options) for name in names]

    def preview(self, before: Any, removed: Any, after: Any) -> list[list[Image.Image]]:
        """Rows of three pictures: the input, what was removed, and the result."""
        from .pictures import photo_rows, volume_rows

        return photo_rows(before, after) if self.medium == "photo" else volume_rows(before, removed, after)

    def judge(self, example: Example) -> Judge:
        """How `eda-diffusers evaluate` scores one pair."""
        from .metrics.judges import photo_judge, volume_judge

        return photo_judge(example) if self.medium == "photo" else volume_judge(example)

    def demo(self, draws: Draws) -> Demo | None:
        """A generated input to try the model on, if the task can make one."""
        return None
