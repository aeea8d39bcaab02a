"""The geometry of a third-generation scanner: an equiangular fan that turns around the slice."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..ops.radon import ParallelBeam

_FAN_REACH = 0.72
"""The fan's radius in image sides: just over the half diagonal, so that it sees the corners."""
_BINS_PER_PIXEL = 1.2
"""The detector is a little finer than the image, so that rebinning costs little sharpness."""


class FanBeam:
    """Resamples between parallel rays and a full turn of an equiangular fan, as scanners do before FBP."""

    def __init__(self, beam: ParallelBeam, source_distance: float, views: int) -> None:
        self.beam, self.distance, self.views = beam, source_distance, views
        self.half_angle = math.asin(_FAN_REACH * beam.size / source_distance)
        self.bins = round(2 * _BINS_PER_PIXEL * self.half_angle * source_distance)

    def from_parallel(self, sinograms: Tensor) -> Tensor:
        """Parallel sinograms of half a turn as fan sinograms, (batch, views, bins)."""
        turn = torch.arange(self.views, device=sinograms.device)[:, None] / self.views
        fan = torch.linspace(-self.half_angle, self.half_angle, self.bins, device=sinograms.device)
        full_turn = torch.cat([sinograms, sinograms.flip(2).roll(1, 2)], dim=1)
        return _sample_turn(full_turn, turn + fan / (2 * math.pi), self.beam.size + self.distance * fan.sin())

    def shifted(self, sinograms: Tensor, offsets: Tensor) -> Tensor:
        """Each view moved along the detector by its own offset, in bins."""
        turn = torch.arange(self.views, device=sinograms.device)[:, None] / self.views
        bins = torch.arange(self.bins, device=sinograms.device) - offsets[:, None]
        return _sample_turn(sinograms, turn.expand_as(bins), bins)

    def to_parallel(self, sinograms: Tensor) -> Tensor:
        """The inverse of `from_parallel`. Each line is measured twice in a turn, and the two are averaged."""
        beam = self.beam
        turn = torch.arange(2 * beam.views, device=sinograms.device)[:, None] / (2 * beam.views)
        fan = ((torch.arange(beam.bins, device=sinograms.device) - beam.size) / self.distance).clamp(-1, 1).asin()
        full_turn = _sample_turn(
            sinograms, turn - fan / (2 * math.pi), (fan / self.half_angle + 1) / 2 * (self.bins - 1)
        )
        return (full_turn[:, : beam.views] + full_turn[:, beam.views :].flip(2).roll(1, 2)) / 2


def _sample_turn(sinograms: Tensor, turn: Tensor, bins: Tensor) -> Tensor:
    closed = torch.cat([sinograms, sinograms[:, :1]], dim=1)
    grid = torch.stack([(bins / (sinograms.shape[2] - 1)).expand_as(turn), turn % 1], dim=-1) * 2 - 1
    return functional.grid_sample(closed[None], grid[None], align_corners=True)[0]
