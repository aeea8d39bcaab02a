"""Cuts an image of any size into overlapping tiles, and blends them again without seams."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

Place = tuple[slice, slice]

_PIXELS_PER_CALL = 2**15
"""On a CPU. More would fall out of its cache; an accelerator takes 16 times as many."""


def tile_places(shape: Sequence[int], tile: int, overlap: int) -> list[Place]:
    """Evenly spread tiles of one size that cover `shape`, overlapping by at least `overlap`."""
    spans = []
    for length in shape:
        count = max(1, math.ceil((length - overlap) / (tile - overlap)))
        stride = max(length - tile, 0) / max(count - 1, 1)
        spans.append([slice(round(index * stride), round(index * stride) + tile) for index in range(count)])
    return list(itertools.product(spans[0], spans[1]))


class Blend:
    """The weighted mean of overlapping tiles, whose weight falls smoothly to almost zero at their edges."""

    def __init__(self, shape: Sequence[int], overlap: int) -> None:
        self.shape, self.overlap = tuple(shape), overlap
        self._sums: tuple[Tensor, Tensor] | None = None

    def add(self, place: Place, tile: Tensor) -> None:
        """Adds a (..., h, w) tile."""
        if self._sums is None:
            self._sums = tile.new_zeros(*tile.shape[:-2], *self.shape), tile.new_zeros(self.shape)
        total, weight = self._sums
        down, across = (self._ramp(side, tile.device) for side in tile.shape[-2:])
        window = down[:, None] * across
        total[..., place[0], place[1]].addcmul_(tile, window)
        weight[place] += window

    def result(self) -> Tensor:
        assert self._sums is not None
        return self._sums[0].div_(self._sums[1])

    def _ramp(self, side: int, device: torch.device) -> Tensor:
        rise = ((torch.arange(side, device=device) + 0.5) / self.overlap).clamp(max=1).mul(math.pi / 2).sin().square()
        return rise * rise.flip(0)


def tiled(network: Callable[[Tensor], Tensor], inputs: Tensor, tile: int, overlap: int) -> Tensor:
    """Runs a network in tiles, which bound the memory and keep GroupNorm's statistics as they were in training."""
    height, width = inputs.shape[2:]
    if (height, width) == (tile, tile):
        return network(inputs)
    if min(height, width) < tile:
        inputs = functional.pad(inputs, (0, max(tile - width, 0), 0, max(tile - height, 0)), mode="replicate")
    places, blend = tile_places(inputs.shape[2:], tile, overlap), Blend(inputs.shape[2:], overlap)
    per_call = max(1, _PIXELS_PER_CALL // tile**2) * (1 if inputs.device.type == "cpu" else 16)
    for first in range(0, len(places), per_call):
        group = places[first : first + per_call]
        outputs = network(torch.cat([inputs[..., rows, columns] for rows, columns in group]))
        for place, output in zip(group, outputs.split(len(inputs)), strict=True):
            blend.add(place, output)
    return blend.result()[..., :height, :width]
