"""What the restoration pipeline and the training loop need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from diffusers import ConfigMixin, ModelMixin, UNet2DModel
from torch import Tensor
from torch.nn import functional

from ..scheduler import EDAScheduler

Condition = dict[str, Tensor]


@dataclass
class Piece:
    """A batch of states at the top noise level, with what conditions the network."""

    state: Tensor
    condition: Condition

    @staticmethod
    def join(pieces: Sequence["Piece"]) -> "Piece":
        condition = {key: torch.cat([piece.condition[key] for piece in pieces]) for key in pieces[0].condition}
        return Piece(torch.cat([piece.state for piece in pieces]), condition)


class Task(ModelMixin, ConfigMixin, ABC):
    """The way from a user's image to model space and back. It is saved with the pipeline."""

    medium: ClassVar[str]
    """"volume" or "photo": which files the command line gives this task."""
    modality: ClassVar[str | None] = None
    """The DICOM modality that the task is for."""
    output_types: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        super().__init__()
        # A task may have no weights, and diffusers reads a component's device and dtype off its tensors.
        self.register_buffer("placement", torch.zeros(1))

    def for_unet(self, unet: UNet2DModel) -> "Task":
        """The task that suits this network's channels, which an earlier release may have laid out."""
        return self

    @abstractmethod
    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Any:
        """Checks one input, and returns the task's own record of it, which `encode` and `decode` are given."""

    @abstractmethod
    def encode(self, subject: Any) -> Iterator[Piece]:
        """The parts of a subject that need sampling, all of one shape, each as a batch of one."""

    def count(self, subject: Any) -> int:
        """How many pieces `encode` gives."""
        return 1

    @abstractmethod
    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        """The network F, in float32: its estimate of the noise N in x."""

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Adjusts a batch of final states while its conditions, which are not kept for `decode`, are at hand."""
        return final

    @abstractmethod
    def decode(self, subject: Any, states: Iterator[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        """The restored image and what was removed, from all the pieces' final states. `maker` is for headers."""


def make_unet(in_channels: int, out_channels: int, widths: Sequence[int], fold: int, **options: Any) -> UNet2DModel:
    """A convolutional UNet for `run_unet`, whose output starts at zero."""
    unet = UNet2DModel(
        in_channels=in_channels * fold**2,
        out_channels=out_channels * fold**2,
        block_out_channels=tuple(widths),
        down_block_types=("DownBlock2D",) * len(widths),
        up_block_types=("UpBlock2D",) * len(widths),
        **{"layers_per_block": 1, "norm_num_groups": 8, "add_attention": False, **options},
    )
    torch.nn.init.zeros_(unet.conv_out.weight)
    torch.nn.init.zeros_(unet.conv_out.bias)
    return unet


def run_unet(unet: UNet2DModel, inputs: Tensor, t: Tensor, fold: int) -> Tensor:
    """Runs the UNet on `fold`×`fold` pixel blocks packed into channels, which divides its cost by fold²."""
    packed = functional.pixel_unshuffle(inputs, fold).to(unet.conv_in.weight.dtype, memory_format=torch.channels_last)
    return (
        functional.pixel_shuffle(unet(packed, t.to(inputs.device).repeat(len(inputs) // t.numel())).sample, fold)
        .float()
        .contiguous()
    )
