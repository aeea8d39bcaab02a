"""The training recipe for a degradation of the user's own."""

import argparse
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...bases import Basis, FittedBasis, PixelBasis, ResidualBasis, SmoothBasis
from ...ops.draws import Draws
from ...ops.filters import resize
from ...pictures import sheet
from ...pipelines.restoration import EDARestorationPipeline
from ...scheduler import EDAScheduler
from ...training.arguments import positive
from ...training.data import add_data_arguments, examples_from, hold_out
from ...training.recipe import Batch, Recipe, Validation
from .pairs import Pairs, PhotoPairs, ScanPairs, is_scan
from .patches import FOLD
from .photos import PatternTask, PhotoTask
from .scans import ScanTask

_FITTED_PAIRS = 256
_VALIDATION_PAIRS = 16
_HEALTHY_SHARE = 0.04
"""Of training images: those without any degradation, so that the model learns to leave such images alone."""
_SPACING: dict[str, Any] = {"timestep_spacing": "karras", "sigma_min": 0.01}
_PATCH_STEPS = 2
"""More steps cost PSNR on local degradations."""


class _Fit(NamedTuple):
    explained: float
    """The share of the held-out squared error that the basis could remove."""
    task: PatternTask
    basis: Basis
    eta: float


class RestorationRecipe(Recipe):
    """Trains restoration on any pairs of photos or scans, or on clean ones that it degrades."""

    top_share = 0.8
    defaults = {"output_dir": Path("runs/restoration"), "rollout_steps": 2}

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add_data_arguments(parser)
        add = parser.add_argument
        add(
            "--basis", choices=["residual", "smooth", "fitted"], default="residual", help="the noise pattern, for pairs"
        )
        add("--basis_rank", type=positive, default=6, help="principal components of a fitted basis")
        add("--basis_eta", type=float, default=10.0, help="η of the residual basis; inf gives flow matching")
        add("--degradation", choices=["poisson", "gaussian", "downsample"], help="simulate this on clean images")
        add("--photons", type=float, default=30.0, help="Poisson noise: the mean count of a white pixel")
        add("--noise_sigma", type=float, default=0.1, help="Gaussian noise: its deviation, where white is 1")
        add("--scale", type=positive, default=2, help="downsampling: by how much")
        add("--resolution", type=positive, default=64, help="side of a tile, or of a smooth or fitted basis's grid")

    @classmethod
    def settings_of(cls, pipeline: Any) -> dict[str, Any]:
        config, basis = pipeline.scheduler.config, pipeline.scheduler.basis
        settings = super().settings_of(pipeline)
        settings["resolution"] = pipeline.task.config.get("tile") or pipeline.task.config.size
        if basis == PixelBasis():
            return settings | {"degradation": "gaussian", "noise_sigma": config.sigma_max}
        settings["basis"] = config.basis["kind"]
        return settings | ({"basis_eta": config.basis_eta} if basis == ResidualBasis() else {})

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        examples, given = examples_from(args)
        if not examples:
            raise ValueError("name the images with --train_data_dir or --dataset_name")
        if not args.degradation and any("degraded" not in example for example in examples + given):
            raise ValueError("found no pairs: give degraded/ and clean/ folders, or --degradation for clean images")
        if args.basis != "residual" and (args.degradation or is_scan(examples[0])):
            raise ValueError("--basis is for pairs of photos; scans and --degradation bring their own noise pattern")
        if args.resolution % (multiple := FOLD * 2 ** (len(args.widths) - 1)):
            raise ValueError(f"--resolution must be a multiple of {multiple}")
        self.pairs: Pairs = (ScanPairs if is_scan(examples[0]) else PhotoPairs)(*hold_out(examples, given), args)

    def build(self) -> EDARestorationPipeline:
        args = self.args
        if args.basis != "residual":
            explained, task, basis, eta = max(map(self._fit, (True, False)), key=lambda fit: fit.explained)
            how = "multiplicative" if task.config.multiplicative else "additive"
            self.notes.append(f"The {args.basis} basis, {how}, explains {explained:.1%} of the held-out degradation.")
            return EDARestorationPipeline(
                self.make_network(task), EDAScheduler.for_restoration(basis, eta, **_SPACING), task
            )
        if args.degradation == "gaussian":
            scheduler = EDAScheduler(schedule="karras", sigma_max=args.noise_sigma, sigma_min=args.noise_sigma / 80)
        else:
            eta = math.inf if args.degradation == "poisson" else args.basis_eta
            scheduler = EDAScheduler.for_restoration("residual", eta, **_SPACING)
        task = self.pairs.task()
        return EDARestorationPipeline(self.make_network(task), scheduler, task, _PATCH_STEPS)

    def _fit(self, multiplicative: bool) -> _Fit:
        pairs = self.pairs
        assert isinstance(pairs, PhotoPairs)
        if pairs.scale > 1:
            raise ValueError("--basis needs pairs of one size")
        task = PatternTask(pairs.channels, self.args.resolution, multiplicative)
        chosen = (
            pairs.pair(index, None) for index in range(0, len(pairs.examples), len(pairs.examples) // _FITTED_PAIRS + 1)
        )
        residuals = torch.cat([task.small_state(degraded) - task.small_state(clean) for clean, degraded in chosen])
        noise = residuals / EDAScheduler.for_restoration("pixel", 0).top_sigma
        if not noise.any():
            raise ValueError("the degraded images are the same as the clean ones")
        smooth = SmoothBasis(decay=2.0, scale=noise.square().mean().sqrt().item()), 0.0
        basis, eta = FittedBasis.fit(noise, self.args.basis_rank) if self.args.basis == "fitted" else smooth
        left = total = 0.0
        for clean, degraded in (pairs.load(example, task) for example in pairs.held_out[:_VALIDATION_PAIRS]):
            change = basis.project(task.small_state(clean) - task.small_state(degraded))
            best = task.from_state(task.to_state(degraded.tensor()) + resize(change, clean.pixels.shape[:2]))
            left += (best - clean.tensor()).square().mean().item()
            total += (degraded.tensor() - clean.tensor()).square().mean().item()
        return _Fit(1 - left / max(total, 1e-12), task, basis, eta)

    def start(self, pipeline: Any) -> None:
        task, basis, name = pipeline.task, pipeline.scheduler.basis, pipeline.model_name
        if not isinstance(task, PhotoTask if isinstance(self.pairs, PhotoPairs) else ScanTask):
            raise ValueError(f"{name} is a {type(task).__name__} model, which does not suit these images")
        if isinstance(self.pairs, PhotoPairs) and self.pairs.channels > task.config.channels:
            raise ValueError(f"{name} is a model of grey images, and these are in colour")
        if not np.array_equal(task.config.get("scale", 1), self.pairs.scale):
            raise ValueError(f"{name} enlarges by {task.config.get('scale', 1)}, and these pairs by {self.pairs.scale}")
        is_gaussian = self.args.degradation == "gaussian"
        if (basis == PixelBasis()) != is_gaussian or (self.args.degradation and isinstance(task, PatternTask)):
            raise ValueError(f"{name} has a {type(basis).__name__}, which does not suit this degradation")

    def crops(self, task: Any, draws: Draws) -> tuple[torch.Tensor, torch.Tensor]:
        """A batch of clean crops, and one of degraded crops with any context after their own channels."""
        clean, degraded = zip(*(self.pairs.crop(task, draws) for _ in range(self.args.train_batch_size)), strict=True)
        return torch.stack(clean), torch.stack(degraded)

    def batch(self, pipeline: Any, draws: Draws) -> Batch:
        task, scheduler = pipeline.task, pipeline.scheduler
        clean, layers = self.crops(task, draws)
        degraded, neighbours = layers[:, : clean.shape[1]], layers[:, clean.shape[1] :]
        noise = scheduler.sample_noise(clean, draws.generator, degraded - clean)
        if scheduler.basis == PixelBasis():
            noise = (degraded - clean) / scheduler.top_sigma if isinstance(task, ScanTask) else noise
        elif isinstance(task, PatternTask):  # Half of the patterns are the pairs' own, and half are new draws.
            own = scheduler.basis.project(degraded - clean) / scheduler.top_sigma
            noise = torch.where(draws.rand(len(clean), 1, 1, 1) < 0.5, own, noise)
        healthy = draws.rand(len(clean), 1, 1, 1) < _HEALTHY_SHARE
        condition = {"neighbours": torch.where(healthy, clean, neighbours)} if isinstance(task, ScanTask) else {}
        return Batch(clean, noise * ~healthy, condition)

    def validate(self, pipeline: EDARestorationPipeline) -> Validation:
        examples = self.pairs.held_out[:_VALIDATION_PAIRS]
        shown = [self.pairs.score(pipeline, example, Draws([index, 1])) for index, example in enumerate(examples)]
        before, after = np.mean([one[:2] for one in shown], axis=0).tolist()
        picture = sheet([one[2] for one in shown[:4]], ["input", "restored", "clean"])
        return Validation({"PSNR of the input": before, "PSNR": after}, after, picture)
