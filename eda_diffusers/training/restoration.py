"""The training recipe for a degradation of the user's own."""

import argparse
import math
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ..bases import Basis, FittedBasis, SmoothBasis
from ..io.pairs import Example, check_same_size
from ..io.photo import Photo
from ..metrics import psnr
from ..ops.draws import Draws
from ..ops.filters import resize
from ..pictures import colour, sheet
from ..pipelines.restoration import EDARestorationPipeline
from ..scheduler import EDAScheduler
from ..tasks.general import FOLD, GeneralTask, PatchTask, PatternTask
from .data import add_data_arguments, examples_from, hold_out, load_all, random_crop
from .recipe import Batch, Recipe

_CACHE_BYTES = 2**31
_FITTED_PAIRS = 256
_SPACING = {"timestep_spacing": "karras", "sigma_min": 0.01}


class RestorationRecipe(Recipe):
    """Trains restoration on any pairs of images, or on clean images with simulated noise."""

    task_class = GeneralTask
    summary = "Restores images with the degradation that it was trained on."
    top_share = 0.8
    defaults = {"output_dir": Path("runs/restoration"), "widths": [32, 48, 64], "rollout_steps": 2}

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add_data_arguments(parser)
        add = parser.add_argument
        add(
            "--basis", choices=["residual", "smooth", "fitted"], default="residual", help="the noise pattern, for pairs"
        )
        add("--basis_rank", type=int, default=6, help="principal components of a fitted basis")
        add("--basis_eta", type=float, default=10.0, help="η of the residual basis; inf gives flow matching")
        add("--degradation", choices=["poisson", "gaussian"], help="simulate this noise on clean images")
        add("--photons", type=float, default=30.0, help="Poisson noise: the mean count of a white pixel")
        add("--noise_sigma", type=float, default=0.1, help="Gaussian noise: its deviation, where white is 1")
        add("--resolution", type=int, default=64, help="side of a tile, or of a smooth or fitted basis's grid")

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        examples = examples_from(args)
        if not examples:
            raise ValueError("name the images with --train_data_dir or --dataset_name")
        if not args.degradation and "degraded" not in examples[0]:
            raise ValueError("found no pairs: give degraded/ and clean/ folders, or --degradation for clean images")
        if args.degradation and args.basis != "residual":
            raise ValueError("--degradation brings its own noise pattern, so it takes no --basis")
        if args.resolution % (multiple := FOLD * 2 ** (len(args.widths) - 1)):
            raise ValueError(f"--resolution must be a multiple of {multiple}")
        facts = load_all(examples, lambda e: [(p.colour.shape[2], p.pixels.nbytes) for p in self._load(e)])
        self.channels = max(channels for pair in facts for channels, _ in pair)
        self.examples, self.held_out = hold_out(examples)
        room = max(1, int(_CACHE_BYTES / np.mean([sum(size for _, size in pair) for pair in facts])))
        self._photos = lru_cache(room)(lambda index: self._load(self.examples[index]))

    def _load(self, example: Example) -> list[Photo]:
        """Clean, and then degraded unless it is simulated."""
        photos = [Photo.of(example[role]) for role in ("clean", "degraded")[: 1 if self.args.degradation else 2]]
        check_same_size(photos[-1].pixels[..., 0], photos[0].pixels[..., 0])
        for photo in photos:
            photo.check_range()
        return photos

    def build(self) -> EDARestorationPipeline:
        args = self.args
        task: PatchTask | PatternTask = PatchTask(self.channels, args.resolution)
        if args.degradation == "gaussian":
            level = args.noise_sigma
            scheduler = EDAScheduler(schedule="karras", sigma_max=level, sigma_min=level / 80)
        elif args.basis == "residual":
            scheduler = EDAScheduler.for_restoration(
                "residual", math.inf if args.degradation else args.basis_eta, **_SPACING
            )
        else:
            explained, task, basis, eta = max((self._fit(kind) for kind in (True, False)), key=lambda fit: fit[0])
            how = "multiplicative" if task.config.multiplicative else "additive"
            self.notes.append(f"The {args.basis} basis, {how}, explains {explained:.1%} of the held-out degradation.")
            scheduler = EDAScheduler.for_restoration(basis, eta, **_SPACING)
        return EDARestorationPipeline(task.make_unet(args.widths), scheduler, task)

    def _fit(self, multiplicative: bool) -> tuple[float, PatternTask, Basis, float]:
        """A basis for the residuals, and the share of the held-out squared error that it could remove."""
        task = PatternTask(self.channels, self.args.resolution, multiplicative)
        pairs = (self._photos(index) for index in range(0, len(self.examples), len(self.examples) // _FITTED_PAIRS + 1))
        residuals = torch.cat([task.small_state(degraded) - task.small_state(clean) for clean, degraded in pairs])
        noise = residuals / EDAScheduler.for_restoration("pixel", 0).top_sigma
        if not noise.any():
            raise ValueError("the degraded images are the same as the clean ones")
        smooth = SmoothBasis(decay=2.0, scale=noise.square().mean().sqrt().item()), 0.0
        basis, eta = FittedBasis.fit(noise, self.args.basis_rank) if self.args.basis == "fitted" else smooth
        left = total = 0.0
        for clean, degraded in map(self._load, self.held_out[:32]):
            change = basis.project(task.small_state(clean) - task.small_state(degraded))
            best = task.from_state(task.to_state(degraded.tensor()) + resize(change, clean.pixels.shape[:2]))
            left += (best - clean.tensor()).square().mean().item()
            total += (degraded.tensor() - clean.tensor()).square().mean().item()
        return 1 - left / max(total, 1e-12), task, basis, eta

    def start(self, pipeline: EDARestorationPipeline) -> None:
        super().start(pipeline)
        if self.channels > pipeline.task.config.channels:
            raise ValueError(f"{pipeline.model_name} is a model of grey images, and these are in colour")
        kind = pipeline.scheduler.basis.kind
        if (kind == "pixel") != (self.args.degradation == "gaussian") or (
            self.args.degradation and kind in ("smooth", "fitted")
        ):
            raise ValueError(f"{pipeline.model_name} has the {kind} basis, which does not suit this degradation")

    def _degrade(self, clean: Tensor, draws: Draws) -> Tensor:
        if self.args.degradation == "gaussian":
            return clean + self.args.noise_sigma * draws.normal(*clean.shape)
        return torch.poisson(clean.clamp(min=0) * self.args.photons, draws.generator) / self.args.photons

    def _example(self, task: GeneralTask, draws: Draws) -> Tensor:
        """Clean and degraded, in model space. They are never turned, since a degradation may have a direction."""
        photos = self._photos(draws.integer(0, len(self.examples) - 1))
        if isinstance(task, PatternTask):
            return torch.cat([task.small_state(photo) for photo in photos])
        tile, shape = task.config.tile, photos[0].pixels.shape[:2]
        top, left = (draws.integer(0, max(n - tile, 0)) for n in shape)
        crops = [Photo(photo.pixels[top : top + tile, left : left + tile], None).tensor() for photo in photos]
        pair = torch.cat([task.spread_channels(crop) for crop in crops])
        pair = functional.pad(pair, (0, tile - pair.shape[3], 0, tile - pair.shape[2]), mode="replicate")
        return torch.cat([pair, self._degrade(pair, draws).clamp(0, 1)]) if self.args.degradation else pair

    def pairs(self, task: GeneralTask, draws: Draws) -> Tensor:
        return torch.stack([self._example(task, draws) for _ in range(self.args.train_batch_size)], dim=1)

    def batch(self, pipeline: EDARestorationPipeline, draws: Draws) -> Batch:
        task, scheduler = pipeline.task, pipeline.scheduler
        assert isinstance(task, GeneralTask)
        clean, degraded = self.pairs(task, draws)
        noise = scheduler.sample_noise(clean, draws.generator, degraded - clean)
        if isinstance(task, PatternTask):  # Half of the patterns are the pairs' own, and half are new draws.
            own = scheduler.basis.project(degraded - clean) / scheduler.top_sigma
            noise = torch.where(draws.rand(len(clean), 1, 1, 1) < 0.5, own, noise)
        healthy = draws.rand(len(clean), 1, 1, 1) < 0.04
        return Batch(clean, noise * ~healthy, {}, torch.ones_like(clean))

    def validate(self, pipeline: EDARestorationPipeline) -> tuple[dict[str, float], Image.Image]:
        scores, rows = [], []
        for index, example in enumerate(self.held_out[:16]):
            draws, pair = (
                Draws([index, 1]),
                [photo.tensor().expand(-1, self.channels, -1, -1) for photo in self._load(example)],
            )
            images = torch.cat(
                [pair[0], self._degrade(pair[0], draws).clamp(0, 1) if self.args.degradation else pair[1]]
            )
            if isinstance(pipeline.task, PatchTask):
                images = random_crop(images, min(256, *images.shape[2:]), draws)
            restored = pipeline(images[1].permute(1, 2, 0), output_type="pt").images[0]
            scores.append([psnr(image, images[0]) for image in (images[1], restored)])
            rows.append([colour(image) for image in (images[1], restored, images[0])])
        before, after = np.mean(scores, axis=0).tolist()
        return {"PSNR of the input": before, "PSNR": after}, sheet(rows[:4], ["input", "restored", "clean"])
