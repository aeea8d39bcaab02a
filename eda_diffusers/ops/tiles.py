"""Runs a network over an image of any size in tiles of the size that it was trained on."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

_PIXELS_PER_CALL = 2**16


def tile_places(shape: Sequence[int], tile: int, overlap: int) -> list[tuple[slice, ...]]:
    """Evenly spread tiles of one size that cover `shape`, overlapping by at least `overlap`."""
    spans = []
    for length in shape:
        count = max(1, math.ceil((length - overlap) / (tile - overlap)))
        starts = torch.linspace(0, max(length - tile, 0), count).round().long().tolist()
        spans.append([slice(start, start + tile) for start in starts])
    return list(itertools.product(*spans))


def blend_window(shape: Sequence[int], overlap: int, device: torch.device) -> Tensor:
    """Falls smoothly to almost zero at a tile's edges, so that no seam shows."""
    down, across = (
        ((torch.arange(n, device=device) + 0.5) / overlap).clamp(max=1).mul(math.pi / 2).sin() ** 2 for n in shape
    )
    return (down * down.flip(0))[:, None] * (across * across.flip(0))


def tiled(network: Callable[[Tensor], Tensor], inputs: Tensor, tile: int) -> Tensor:
    """Tiles bound the memory. They also keep GroupNorm's statistics as they were in training."""
    height, width = inputs.shape[2:]
    if (height, width) == (tile, tile):
        return network(inputs)
    inputs = functional.pad(inputs, (0, max(tile - width, 0), 0, max(tile - height, 0)), mode="replicate")
    places, window = (
        tile_places(inputs.shape[2:], tile, tile // 4),
        blend_window((tile, tile), tile // 4, inputs.device),
    )
    total, weight = None, inputs.new_zeros(inputs.shape[2:])
    per_call = max(1, _PIXELS_PER_CALL // tile**2) * (1 if inputs.device.type == "cpu" else 8)
    for first in range(0, len(places), per_call):
        group = places[first : first + per_call]
        outputs = network(torch.cat([inputs[..., rows, columns] for rows, columns in group]))
        if total is None:
            total = outputs.new_zeros(len(inputs), outputs.shape[1], *weight.shape)
        for place, output in zip(group, outputs.split(len(inputs)), strict=True):
            total[:, :, *place].addcmul_(output, window)
            weight[place] += window
    assert total is not None
    return total.div_(weight)[..., :height, :width]
