"""MRI bias field correction: the paper's Case 1, in the log domain, on a small cube over the body."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import ModelMixin
from torch import Tensor

from ...bases import SmoothBasis
from ...io.volume import Volume
from ...networks import run_network
from ...ops.draws import Draws
from ...ops.filters import full_precision
from ...scheduler import EDAScheduler, Level
from ...task import Condition, Demo, Piece, Request, Restored, Task
from . import OPTIONS, denoiser
from .bids import collections
from .cube import Cube
from .field_fit import fit_field
from .inputs import read_scan, voxels_to_fit, weights_of
from .planes import PlaneBasis

_HALF_SIGNAL = 0.2
"""The share of typical tissue at which a cell is half body and half air."""
_NO_SIGNAL = 0.08
"""The share of the body level below which a cell says nothing about the field."""
_PRIOR_EXPONENT = 0.4
"""The prior narrows more slowly than σ, since later steps must also mend what earlier ones missed."""
_FULL_STEPS = 2
"""The last ones. Earlier steps need only get near, and half of the planes do that in half the time."""
_RAISED_BODY = 0.4
"""A dim cell that the correction raises to this share of typical tissue is body too."""
_AIR_MARGIN = 0.1
"""Nothing constrains the field in air, so there it stays within this of the range that it has in the body."""


@dataclass
class Scan:
    volume: Volume
    grid: Volume
    """The volume over which the cube lies: this one, or the first of those that share its field."""
    cube: Cube
    piece: Piece


class BiasFieldTask(Task):
    """The network marks pure tissue in planes of the cube, and a weighted fit turns that into one 3-D field.

    Args:
        size: The cube's side.
        slices_per_axis: The planes that the last steps look at across each axis.
        tissues: The groups of tissue that the network tells apart.
        iterations: Of the fit, in each step.
        body_level: The cube covers the voxels that are brighter than this share of the typical tissue.
        follows_voxels: Whether the field is taken at the voxels that a cell holds, and not at the cell's centre.
        follows_state: Whether each step depends on the state alone, and not on the field that the scan had at first.
            A dim side then counts as body once it has been raised.
        shortest_side: No side of the cube covers less than this share of the longest. The lower it is, the more a
            field may change across a thin slab.
        momentum: Of the fit's iterations.

    Example:
        >>> from eda_diffusers import EDARestorationPipeline
        >>> pipe = EDARestorationPipeline.from_pretrained("mri-bias", task=BiasFieldTask(slices_per_axis=16))
    """

    medium = "volume"
    modality = "MR"
    options = OPTIONS
    region_masks = "desc-brain_mask"
    mirror_axes = (-3, -2, -1)

    def __init__(
        self,
        size: int = 64,
        slices_per_axis: int = 8,
        tissues: int = 3,
        iterations: int = 8,
        body_level: float = 0.05,
        follows_voxels: bool = True,
        follows_state: bool = True,
        shortest_side: float = 0.3,
        momentum: float = 0.7,
    ) -> None:
        super().__init__()
        self.in_channels = denoiser.FEATURES * denoiser.FOLD**2
        self.out_channels = denoiser.out_channels(tissues) * denoiser.FOLD**2

    @classmethod
    def upgraded_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        cube = {"body_level": 0.25, "shortest_side": 0.6, "follows_voxels": False, "follows_state": False}
        return {**config, **cube, "momentum": 0.0}

    def batches(self, names: Sequence[Path], options: dict[str, Any]) -> list[tuple[list[Path], dict[str, Any]]]:
        if options.get("shared_field") is None:
            return [(group, options | {"shared_field": True}) for group in collections(names)]
        return [(list(names), options)] if options["shared_field"] else super().batches(names, options)

    def read(self, image: Any, request: Request) -> Scan:
        return self._sharing_a_field([image], [request])[0]

    def read_all(self, images: Sequence[Any], requests: Sequence[Request]) -> Iterator[Scan]:
        if requests and requests[0].options["shared_field"]:
            return iter(self._sharing_a_field(images, requests))
        return super().read_all(images, requests)

    def _sharing_a_field(self, images: Sequence[Any], requests: Sequence[Request]) -> list[Scan]:
        """The field is fitted to the sum of the scans that lie on the first one's grid, under the first one's mask."""
        volumes = [read_scan(image, request) for image, request in zip(images, requests, strict=True)]
        grid, options = volumes[0], requests[0].options
        parts = [
            voxels_to_fit(volume, request.options["b_values"])
            for volume, request in zip(volumes, requests, strict=True)
            if _voxel_map(volume, grid) is None
        ]
        weights, (axes, flips) = weights_of(grid, requests[0].mask, options["weights"]), grid.orientation
        cube, piece = self.lay_cube(
            torch.from_numpy(sum(parts[1:], parts[0])).permute(axes),
            None if weights is None else torch.from_numpy(weights).permute(axes),
            [grid.spacing[axis] for axis in axes],
            flips,
        )
        piece.condition["smoothness"] = options["smoothness"]
        return [Scan(volume, grid, cube, piece) for volume in volumes]

    def lay_cube(
        self, voxels: Tensor, weights: Tensor | None, spacing: Sequence[float], flips: Sequence[bool]
    ) -> tuple[Cube, Piece]:
        """Takes a volume to model space; training calls this on simulated volumes."""
        config = self.config
        cube = Cube.around(
            voxels, weights, spacing, flips, config.size, config.body_level, config.follows_state, config.shortest_side
        )
        mean, spread = cube.sample(voxels, weights, detrend=config.follows_state)
        floor = _NO_SIGNAL * config.body_level
        signal = (mean > floor) * mean.square() / (mean.square() + _HALF_SIGNAL**2)
        if not (signal > 0.5).any():
            raise ValueError("the image has only scattered positive voxels, and no body to fit a field to")
        confidence = torch.ones_like(mean)
        if weights is not None and weights.is_floating_point():
            confidence = cube.average(weights / weights.max()) / cube.average(weights > 0).clamp(min=1e-3)
        cubes = {"signal": signal, "spread": spread, "confidence": confidence}
        condition = {name: values.to(self.device)[None, None] for name, values in cubes.items()}
        sampling = cube.sampling() if self.config.follows_voxels else torch.eye(cube.size).repeat(3, 1, 1)
        condition |= {"sampling": sampling.to(self.device)[None], "span": cube.occupied.float().to(self.device)[None]}
        return cube, Piece(mean.clamp(min=floor).log().to(self.device)[None, None], condition)

    def encode(self, subject: Scan) -> Iterator[Piece]:
        yield subject.piece

    def prepare(self, condition: Condition) -> Condition:
        body = (condition["signal"] > 0.5).float()
        share = body / body.sum((2, 3, 4), keepdim=True).clamp(min=1)
        return {**condition, "body_share": share.flatten(1)}

    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        basis = _basis(level.scheduler, condition.get("smoothness", 1.0))
        positions = self._positions(level, condition)

        def centred(cubes: Tensor) -> Tensor:
            return cubes - torch.linalg.vecdot(cubes.flatten(1), condition["body_share"]).view(-1, 1, 1, 1, 1)

        with full_precision(x):
            planes = denoiser.Planes.of(centred(x), condition, positions, self.config.follows_state)
            features = denoiser.features(planes)
        times = level.timestep.expand(len(x))[:, None].expand(-1, positions[0].numel()).flatten()
        outputs = run_network(network, features.flatten(0, 2), times, denoiser.FOLD)
        with full_precision(x):
            evidence = denoiser.evidence(outputs.unflatten(0, positions.shape).movedim(3, 1), planes)
            on_planes, prior_width = PlaneBasis(basis, condition["sampling"], positions), level.sigma**_PRIOR_EXPONENT
            iterations, momentum = self.config.iterations, self.config.momentum
            weights = fit_field(on_planes, planes.values, evidence, prior_width, iterations, momentum)
            return centred(on_planes.cubes(weights)) / level.sigma

    def _positions(self, level: Level, condition: Condition) -> Tensor:
        """Evenly spread planes across the body. Training chooses its own `places`, fewer and at random."""
        low, high = condition["span"][..., None].unbind(2)
        count = self.config.slices_per_axis
        count = count if level.steps_after < _FULL_STEPS else max(1, count // 2)
        places = condition.get("places", (torch.arange(count, device=low.device) + 0.5) / count)
        return (low + places * (high - low)).long().clamp(0, self.config.size - 1)  # type: ignore[no-any-return]

    def mirrored(self, piece: Piece, axes: Sequence[int]) -> Piece:
        result = super().mirrored(piece, axes)
        sampling, span = piece.condition["sampling"].clone(), piece.condition["span"].clone()
        for axis in axes:
            sampling[:, axis], span[:, axis] = sampling[:, axis].flip(1, 2), self.config.size - span[:, axis].flip(1)
        return Piece(result.state, result.condition | {"sampling": sampling, "span": span})

    def decode(self, subject: Scan, states: Iterator[Tensor], request: Request) -> Restored:
        volume, start = subject.volume, subject.piece.state[0, 0].cpu()
        final, signal = next(states)[0, 0], subject.piece.condition["signal"][0, 0].cpu()
        is_body, log_field = signal > 0.5, start - final
        if self.config.follows_state:
            is_body |= (signal > 0) & (final > final[is_body].mean() + math.log(_RAISED_BODY))
        body = is_body.flatten().nonzero()[:, 0]
        in_body, brightness = log_field.flatten()[body], start.flatten()[body].exp()
        scale = (brightness / in_body.exp()).sum() / brightness.sum()  # So that the body's mean stays as it was.
        cube = scale * log_field.clamp(in_body.min() - _AIR_MARGIN, in_body.max() + _AIR_MARGIN).exp()

        field = _on_grid(cube, subject)[..., None]
        if volume.facts.padding is not None:
            field[volume.facts.padding.all(3)] = 1
        low, high = np.percentile((scale * in_body.exp()).numpy(), (1, 99)).round(3).tolist()
        return Restored(
            volume.like(
                (torch.from_numpy(volume.data) / torch.from_numpy(field)).numpy(), request.output_type, request.maker
            ),
            volume.like(field, request.output_type, f"{request.maker} degradation", is_map=True),
            {"summary": f"field from {low:.2f} to {high:.2f}", "field_range": [round(low, 3), round(high, 3)]},
        )

    def preview(self, before: Any, removed: Any, after: Any) -> Any:
        from .showcase import preview

        return preview(before, removed, after)

    def judge(self, example: Any) -> Any:
        from .showcase import judge

        return judge(example)

    def demo(self, draws: Draws) -> Demo:
        from .showcase import biased_head

        return biased_head(draws)


def _basis(scheduler: EDAScheduler, smoothness: float) -> SmoothBasis:
    """Smoothness divides the number of times that the field may cross zero along an axis."""
    basis = scheduler.basis
    if not isinstance(basis, SmoothBasis):
        raise ValueError("bias field correction needs a scheduler with the smooth basis")
    # The prior's amplitude falls with the order, and would leave the added functions next to none.
    widening = max(smoothness**-basis.decay, 1)
    return replace(basis, order=max(1, round(basis.order / smoothness)), scale=basis.scale * widening)


def _voxel_map(volume: Volume, grid: Volume) -> np.ndarray | None:
    """The affine from a volume's voxels to the grid's, or None if they are the same."""
    same_shape = volume.data.shape[:3] == grid.data.shape[:3]
    if volume.affine is None or grid.affine is None:
        if not same_shape:
            raise ValueError(f"arrays of shapes {grid.shape} and {volume.shape} cannot share a field")
        return None
    mapping = np.linalg.solve(grid.affine, volume.affine)
    return None if same_shape and np.allclose(mapping, np.eye(4), atol=0.01) else mapping


def _on_grid(cube: Tensor, subject: Scan) -> np.ndarray:
    """A cube of values at every voxel of the subject's volume."""
    axes, _ = subject.grid.orientation
    like = torch.from_numpy(subject.grid.data[..., 0]).permute(axes)
    sampling = subject.piece.condition["sampling"][0].cpu()
    values = subject.cube.expand(cube, like, sampling).movedim((0, 1, 2), axes).numpy()
    if (mapping := _voxel_map(subject.volume, subject.grid)) is None:
        return values
    from scipy import ndimage

    return ndimage.affine_transform(values, mapping, 0, subject.volume.data.shape[:3], order=1, mode="nearest")
