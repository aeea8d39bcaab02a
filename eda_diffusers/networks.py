"""What a denoiser network must offer, and the `UNet2DModel` that the shipped models use.

Any `ModelMixin` will do if:

- its config holds `in_channels` and `out_channels`, equal to the task's;
- `forward(sample, timestep)` takes (batch, in_channels, H, W) and one timestep for each image;
- it returns (batch, out_channels, H, W), as a tensor or as an output with `.sample`.

The built-in tasks give it sides that are multiples of 8. They train best if its output starts at zero, for which
each of them gives a sensible classical estimate.
"""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import ModelMixin, UNet2DModel
from torch import Tensor
from torch.nn import functional


def make_unet(in_channels: int, out_channels: int, widths: Sequence[int], **options: Any) -> UNet2DModel:
    """A convolutional UNet whose output starts at zero.

    Args:
        in_channels: Of its input.
        out_channels: Of its output.
        widths: The channels at each level, in multiples of 8.
        options: Any other arguments of `UNet2DModel`.
    """
    unet = UNet2DModel(
        in_channels=in_channels,
        out_channels=out_channels,
        block_out_channels=tuple(widths),
        down_block_types=("DownBlock2D",) * len(widths),
        up_block_types=("UpBlock2D",) * len(widths),
        **{"layers_per_block": 1, "norm_num_groups": 8, "add_attention": False, **options},
    )
    torch.nn.init.zeros_(unet.conv_out.weight)
    torch.nn.init.zeros_(unet.conv_out.bias)
    return unet


def memory_format(network: ModelMixin) -> torch.memory_format:
    """Channels last speeds up convolutions, but another network may call `view` on what it is given."""
    return torch.channels_last if isinstance(network, UNet2DModel) else torch.contiguous_format


def lay_out(network: ModelMixin) -> None:
    """Puts a network's weights in its memory format."""
    if memory_format(network) == torch.channels_last:
        network.to(memory_format=torch.channels_last)


def run_network(network: ModelMixin, inputs: Tensor, timestep: Tensor, fold: int = 1) -> Tensor:
    """Calls a network in its own precision.

    Args:
        network: One that meets this module's contract.
        inputs: (batch, channels, H, W).
        timestep: One, or one for each image. It is repeated if the batch holds several tiles of each.
        fold: Packs blocks of `fold`×`fold` pixels into channels, which divides the cost by fold².

    Returns:
        The output in float32, unfolded.
    """
    packed = functional.pixel_unshuffle(inputs, fold) if fold > 1 else inputs
    packed = packed.to(next(network.parameters()).dtype).contiguous(memory_format=memory_format(network))
    output = network(packed, timestep.repeat(len(inputs) // timestep.numel()))
    output = output if isinstance(output, Tensor) else output.sample
    return (functional.pixel_shuffle(output, fold) if fold > 1 else output).float().contiguous()
