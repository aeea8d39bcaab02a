"""The denoiser for degradations that can be judged from a patch."""

import torch
from diffusers import ModelMixin
from torch import Tensor

from ...networks import run_network
from ...ops.tiles import tiled
from ...scheduler import Level

FOLD = 2
OUTPUT_SCALE = 0.2
"""The change in an image, from 0 to 1, that a network output of one stands for."""


def centred(images: Tensor) -> Tensor:
    """Values from 0 to 1, at about unit variance."""
    return 4 * images - 2


def predict_in_tiles(network: ModelMixin, layers: list[Tensor], level: Level, tile: int) -> Tensor:
    """The noise in the first of `layers`. The others are its context."""
    inputs = centred(torch.cat(layers, dim=1))
    change = tiled(lambda tiles: run_network(network, tiles, level.timestep, FOLD), inputs, tile, tile // 4)
    return change * (OUTPUT_SCALE / level.sigma)
