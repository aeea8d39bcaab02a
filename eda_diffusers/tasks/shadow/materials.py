"""Tells the selector and the remover what each part of a photo is made of, from the features of the finder's DINOv2.

A dark tile and a shadow on a pale one can have the same colour, and differ in these.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops.filters import resize
from .backbones import WIDTH, PackedDino

FEATURES = len(PackedDino.read_layers) * WIDTH
"""Those that both forms of the backbone have, so that one network serves with either."""
MATERIAL_CHANNELS = 16


def no_features(photos: Tensor) -> Tensor:
    """What a finder without a DINOv2 gives in their place."""
    return photos.new_zeros(len(photos), FEATURES, 1, 1)


class Materials(nn.Module):
    """Narrows the features to a few channels. Where there are none, those are zero."""

    def __init__(self) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(FEATURES, MATERIAL_CHANNELS, 1, bias=False)

    def forward(self, features: Tensor, size: Sequence[int]) -> Tensor:
        narrowed: Tensor = self.narrow(features.to(self.narrow.weight.dtype))
        return resize(torch.tanh(narrowed.float()), size)
