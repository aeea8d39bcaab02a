"""The training recipe for CT metal artifacts."""

import argparse
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...io import pairs
from ...ops.draws import Draws
from ...ops.filters import blur, dilate
from ...pictures import grey, sheet
from ...pipelines.restoration import EDARestorationPipeline
from ...scheduler import EDAScheduler, Level
from ...simulation.metal_pairs import MetalPair, simulate_pair
from ...simulation.trunk import made_up_slice
from ...task import Request
from ...training.arguments import positive
from ...training.data import add_data_arguments, examples_from, hold_out, load_all
from ...training.recipe import Batch, Recipe, Validation, log_error
from . import baselines
from .examples import Example
from .priors import Priors
from .segmentation import USUAL_THRESHOLD
from .showcase import SHOWN_HU, windowed_psnr
from .stack import Stack
from .task import MetalTask

_TWIN_EVERY = 3
"""One example in so many has a twin with lesions, which doubles the cost of its priors."""
_MADE_UP_SHARE = 0.04
"""Of simulations. Their flat organs stand for the phantoms that physicists scan."""
_JAW_SHARE, _JAW_CANDIDATES, _ENAMEL = 0.1, 24, 1900.0
"""Jaws are rare in training sets and common in use, so some simulations take the slice with most enamel of several."""
_AT_METAL_SHARE = 0.4
_DRAWN_NOISE_SHARE = 0.2
"""Of batches. The rest start exactly at the degraded image, as restoration does."""
_SOFT_TISSUE_RANGE = 0.25
"""250 HU. Beyond it, the soft-tissue terms of the loss count an error less and less."""
_SHADING_PIXELS, _STREAK_PIXELS = 3.0, 0.8
_GRAIN_AREA = 4.0
_FAR_NEARNESS = 0.0
"""The priors' nearness about 30 pixels from a screw, and 90 from a hip."""
_VALIDATION_SLICES = 16
_LAST_SIGMA = 0.4


class MetalRecipe(Recipe):
    """Trains CT metal artifact reduction on clean slices, into which it simulates metal, or on pairs."""

    task_class = MetalTask
    summary = "Removes metal artifacts from reconstructed CT."
    defaults = {
        "output_dir": Path("runs/ct-metal"),
        "widths": [32, 48, 64, 64],
        "train_batch_size": 5,
        "sampler_share": 0.2,
        "error_floor": 0.005,
        "learning_rate": 1.2e-3,
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add_data_arguments(parser)
        add = parser.add_argument
        add("--metal_shapes", type=Path, help="an .npz whose 'masks' are more implant outlines")
        add("--lesion_weight", type=float, default=3.0, help="of keeping faint lesions, in the loss")
        add("--streak_weight", type=float, default=0.5, help="of edges that the clean slice lacks, in the loss")
        add("--grain_weight", type=float, default=0.1, help="of keeping a scan's grain away from metal, in the loss")
        add("--simulations", type=positive, default=1000, help="scans to simulate and keep, about 4 MB each")
        add(
            "--resolution",
            type=positive,
            help="side of a training crop, a multiple of 16; the task's tile if not given",
        )

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        examples, given = examples_from(args)
        for example in examples:  # A subfolder is one patient.
            example["scene"] = example.get("scene") or Path(example["name"]).parts[0]
        self.slices, self.held_out = (
            [item for items in load_all(part, self._load) for item in items] for part in hold_out(examples, given)
        )
        self.outlines = args.metal_shapes and torch.from_numpy(np.load(args.metal_shapes)["masks"]).to(device)
        self.count = len(self.slices) if self.slices and isinstance(self.slices[0], MetalPair) else args.simulations
        self.example = cache(self._example)
        self.validation_pair = cache(lambda index: self._pair(self.held_out, index, 0))

    def _load(self, example: pairs.Example) -> list[Any]:
        """The pair's slices with metal, or else the clean scan's slices without any."""
        clean = Stack.of(example["clean"], Request())
        if "degraded" not in example:
            places = sorted(set(np.ndindex(clean.metal.shape[:2])) - set(clean.places))  # type: ignore[arg-type]
            return [clean.take(place, self.device).hu for place in places]
        degraded = Stack.of(example["degraded"], Request())
        pairs.check_same_size(degraded.volume, clean.volume)
        if not degraded.places:
            raise ValueError(f"the degraded image has no metal: nothing reaches {degraded.threshold:g} HU")
        slices = [(degraded.take(place, self.device), clean.take(place, self.device)) for place in degraded.places]
        return [MetalPair(before.hu, after.hu, before.metal.float()) for before, after in slices]

    def build(self) -> EDARestorationPipeline:
        task = MetalTask()
        scheduler = EDAScheduler.for_restoration("residual", 10.0, timestep_spacing="karras", sigma_min=_LAST_SIGMA)
        return EDARestorationPipeline(self.make_network(task), scheduler, task, default_num_inference_steps=1)

    def _pair(self, slices: list[Any], index: int, seed: int) -> MetalPair:
        if slices and isinstance(slices[0], MetalPair):
            return slices[index % len(slices)]  # type: ignore[no-any-return]
        draws = Draws([index, seed, 2], self.device)
        if not slices or draws.chance(_MADE_UP_SHARE):
            hu = made_up_slice(384, draws)
        elif draws.chance(_JAW_SHARE):
            hu = max((draws.choice(slices) for _ in range(_JAW_CANDIDATES)), key=lambda one: int((one > _ENAMEL).sum()))
        else:
            hu = max((draws.choice(slices) for _ in range(2)), key=torch.numel)  # Whole slices before crops.
        return simulate_pair(hu, self.outlines, draws)

    def _example(self, index: int, nmar_iterations: int) -> Example:
        pair = self._pair(self.slices, index, self.args.seed + 1)
        return Example.of(pair, index % _TWIN_EVERY == 0, nmar_iterations, Draws([index, 3], self.device))

    def batch(self, pipeline: Any, draws: Draws) -> Batch:
        """The first two images are twins: one place beside the metal, without and with lesions."""
        config, scheduler = pipeline.task.config, pipeline.scheduler
        size = self.args.resolution or config.tile
        pipeline.task.register_to_config(tile=size)  # The copy that is saved keeps its own.
        twins = self.example(draws.integer(0, self.count - 1) // _TWIN_EVERY * _TWIN_EVERY, config.nmar_iterations)
        crops = [twins.crop(size, True, draws)]
        for _ in range(self.args.train_batch_size - 1):
            example = self.example(draws.integer(0, self.count - 1), config.nmar_iterations)
            crops.append(example.crop(size, draws.chance(_AT_METAL_SHARE), draws)[:1])
        degraded, clean, weight, *priors = torch.cat(crops).split(1, dim=1)
        noise = scheduler.mean_noise(clean, degraded - clean)
        if draws.chance(_DRAWN_NOISE_SHARE):
            noise = scheduler.sample_noise(clean, draws.generator, degraded - clean)
            noise[1] = noise[0]
        return Batch(clean, noise, Priors(*priors)._asdict(), weight)

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        return self.top_or_one_jump(scheduler, count, draws)

    def loss(self, denoised: Tensor, batch: Batch, level: Level) -> Tensor:
        """Bone and bloom would dominate a plain squared error, so soft tissue has terms of its own."""
        assert batch.weight is not None
        floor, weight, tissue = self.args.error_floor, batch.weight, batch.weight > 0
        result, target = (_SOFT_TISSUE_RANGE * (x / _SOFT_TISSUE_RANGE).asinh() for x in (denoised, batch.clean))
        result = torch.where(tissue, result, target)
        everything = log_error(denoised - batch.clean, weight, 2 * floor)
        soft_tissue = log_error(result - target, weight, floor)
        shading = log_error(blur(result - target, _SHADING_PIXELS), weight, floor / 2)
        # The least squared error leaves part of each streak, which a reader minds more than a softened edge.
        false_edges = log_error((_slopes(result) - _slopes(target)).clamp(min=0), weight, floor / 2)
        fidelity = 0.4 * everything + 0.4 * soft_tissue + 0.2 * shading
        # It also smooths away whatever grain might be the metal's, which changes how the whole scan looks.
        is_far = batch.condition["nearness"] < _FAR_NEARNESS
        lost_grain = log_error((_grain(target) - _grain(result)).clamp(min=0), tissue * is_far.float(), floor)
        return (
            fidelity
            + self.args.streak_weight * false_edges
            + self.args.grain_weight * lost_grain
            + self.args.lesion_weight * _lost_lesions(denoised, batch)
        )

    def validate(self, pipeline: EDARestorationPipeline) -> Validation:
        is_paired = self.held_out and isinstance(self.held_out[0], MetalPair)
        total = len(self.held_out) if is_paired else min(_VALIDATION_SLICES, 2 * self.args.simulations)
        scores, rows = [], []
        for index in range(0, total, max(total // _VALIDATION_SLICES, 1)):
            degraded, clean, share = self.validation_pair(index)
            mask = None if degraded.max() >= USUAL_THRESHOLD else share > 0.5
            results = [degraded, baselines.nmar(degraded, mask), pipeline(degraded, mask=mask).images[0]]
            if not torch.equal(results[1], degraded):
                scores.append([windowed_psnr(hu, clean, ~dilate(share > 0.1, 2)) for hu in results])
                rows.append([grey(hu.cpu().numpy(), *SHOWN_HU) for hu in (*results, clean)])
        before, nmar, restored = np.mean(scores, axis=0).tolist()
        picture = sheet(rows[:5], ["input", "NMAR", "restored", "clean"])
        return Validation({"PSNR of the input": before, "PSNR of NMAR": nmar, "PSNR": restored}, restored, picture)


def _slopes(images: Tensor) -> Tensor:
    """The size of the slope down and across, as two channels."""
    return torch.cat(torch.gradient(blur(images, _STREAK_PIXELS), dim=(2, 3)), dim=1).abs()


def _grain(images: Tensor) -> Tensor:
    """The local size of the finest detail."""
    return blur((images - blur(images, 1.0)).abs(), _GRAIN_AREA)


def _lost_lesions(denoised: Tensor, batch: Batch) -> Tensor:
    """A faint lesion adds next to nothing to any squared error, so the twins' difference is a term of its own."""
    lesions = batch.clean[1] - batch.clean[0]
    lost = (denoised[1] - denoised[0] - lesions) * dilate(lesions != 0, 4)
    return (lost.square().sum() / (lesions.square().sum() + 0.02)).log1p()
