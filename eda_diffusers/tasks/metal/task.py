"""CT metal artifact reduction: the paper's Case 2, slice by slice, conditioned on what the sinogram shows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from diffusers import ModelMixin
from torch import Tensor

from ...networks import run_network
from ...ops.draws import Draws
from ...ops.filters import blur, full_precision
from ...ops.tiles import tiled
from ...scheduler import Level
from ...task import Condition, Demo, Piece, Request, Restored, Task
from . import OPTIONS, denoiser
from .priors import Priors, priors_of
from .segmentation import USUAL_THRESHOLD
from .stack import Stack
from .units import HU_PER_UNIT, to_state

_OVERLAP_PIXELS = 32
_GRAIN_PIXELS = 1.5
_STREAK_SHARE = 0.03
"""Where fine streaks have less than this share of the power of the scan's own detail, that detail is kept."""
_STRONGEST_STREAK = 0.2
_STREAK_AREA, _DETAIL_AREA = 24.0, 3.0
"""Streaks are judged over a wide area, since where they alias they count as the scan's own detail."""


class MetalTask(Task):
    """The network mixes the state with three classical corrections of it, and corrects what all get wrong.

    Args:
        threshold: The HU that metal reaches. By default 3000, or just under the level at which the scan saturates.
        tile: The side, in pixels, of the tiles that the network works in.
        nmar_iterations: Of the plain NMAR that is one of its priors.
        puts_grain_back: For a network that has not learned to keep a scan's grain. It keeps some fine streaks too.

    Example:
        >>> from eda_diffusers import EDARestorationPipeline
        >>> pipe = EDARestorationPipeline.from_pretrained("ct-metal", task=MetalTask(threshold=2400))
    """

    medium = "volume"
    modality = "CT"
    options = OPTIONS
    finds_mask = True
    windows = {"soft tissue": (-160, 240), "brain": (0, 80), "lung": (-1350, 150), "bone": (-500, 1500)}
    in_channels, out_channels = denoiser.IN_CHANNELS, denoiser.OUT_CHANNELS

    def __init__(
        self, threshold: float | None = None, tile: int = 192, nmar_iterations: int = 1, puts_grain_back: bool = False
    ) -> None:
        super().__init__()

    @classmethod
    def upgraded_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        threshold = None if config["threshold"] == USUAL_THRESHOLD else config["threshold"]
        return {**config, "threshold": threshold, "nmar_iterations": 2, "puts_grain_back": True}

    def read(self, image: Any, request: Request) -> Stack:
        threshold = request.options.get("threshold") or self.config.threshold
        return Stack.of(image, replace(request, options={"threshold": threshold}))

    def count(self, subject: Stack) -> int:
        return len(subject.places)

    def encode(self, subject: Stack) -> Iterator[Piece]:
        for place in subject.places:
            hu, metal, _ = subject.take(place, self.device)
            priors = priors_of(hu, metal, self.config.nmar_iterations)
            yield Piece(to_state(hu)[None, None], {name: part[None, None] for name, part in priors._asdict().items()})

    def prepare(self, condition: Condition) -> Condition:
        with full_precision(condition["guided"]):
            return denoiser.condition_of(Priors(**condition))

    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        with full_precision(x):
            versions = denoiser.versions_of(x, level.left, condition)
            features = denoiser.features(versions, condition)
        blocks, overlap = self.config.tile // denoiser.FOLD, _OVERLAP_PIXELS // denoiser.FOLD
        outputs = tiled(lambda tiles: run_network(network, tiles, level.timestep), features, blocks, overlap)
        with full_precision(x):
            clean = denoiser.estimate(outputs, versions, level.left)[..., : x.shape[2], : x.shape[3]]
            return (x - clean) / level.sigma

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Gives the scan its own fine detail back wherever that, and not the metal, is the source of the grain."""
        if not self.config.puts_grain_back:
            return final
        nmar = start.condition["guided"]
        layers = torch.cat([start.state - nmar, nmar, final], dim=1)
        streaks, own, result = (layers - blur(layers, _GRAIN_PIXELS)).split(1, dim=1)
        streak_level = blur(streaks.abs().clamp(max=_STRONGEST_STREAK), _STREAK_AREA)
        power_ratio = (streak_level / (blur(own.abs(), _DETAIL_AREA) + 1e-3)).square()
        return final + (own + streaks - result) / (1 + (power_ratio / _STREAK_SHARE).square())

    def decode(self, subject: Stack, states: Iterator[Tensor], request: Request) -> Restored:
        volume, report = subject.volume, _report(subject, request)
        artifact = subject.artifact(HU_PER_UNIT * state[0, 0] for state in states)
        kind, maker = request.output_type, request.maker
        return Restored(
            volume.like(volume.data - artifact, kind, maker if report["changed"] else None),
            volume.like(artifact, kind, f"{maker} degradation", is_map=True),
            report,
            volume.like(subject.mask(), kind, f"{maker} mask", is_map=True) if request.return_mask else None,
        )

    def preview(self, before: Any, removed: Any, after: Any) -> Any:
        from .showcase import preview

        return preview(before, removed, after)

    def judge(self, example: Any) -> Any:
        from .showcase import judge

        return judge(example, self.config.threshold)

    def demo(self, draws: Draws) -> Demo:
        from .showcase import slice_with_screws

        return slice_with_screws(draws)


def _report(stack: Stack, request: Request) -> dict[str, Any]:
    places, total = stack.places, stack.metal.shape[0] * stack.metal.shape[1]
    how = "from the mask" if stack.threshold is None else f"at a threshold of {stack.threshold:g} HU"
    # Slices are counted in the order that the volume stores them.
    is_flipped = stack.volume.orientation[1][stack.slices.axis]
    indices = {stack.metal.shape[1] - 1 - index if is_flipped else index for _, index in places}
    return {
        "summary": f"metal in {len(places)} of {total} slices, {how}" if places else f"no metal found {how}",
        "changed": bool(places),
        "method": f"steps: {request.steps}; metal {how}",
        "threshold": stack.threshold,
        "metal_slices": sorted(indices),
    }
