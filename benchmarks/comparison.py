"""The paper's comparison: EDA, flow matching and conditional Gaussian diffusion, with one network and one budget.

python examples/make_pairs.py pairs && python benchmarks/comparison.py pairs runs/comparison
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from diffusers import UNet2DModel
from torch import Tensor

from eda_diffusers import EDARestorationPipeline, EDAScheduler
from eda_diffusers.io.pairs import find_examples
from eda_diffusers.io.photo import Photo
from eda_diffusers.metrics import psnr, ssim
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.tiles import tiled
from eda_diffusers.tasks.base import Condition, Piece, make_unet, run_unet
from eda_diffusers.tasks.general import FOLD, PatchTask
from eda_diffusers.training.loop import train
from eda_diffusers.training.recipe import Batch
from eda_diffusers.training.restoration import RestorationRecipe

RESIDUAL_SPREAD = 0.1


class FromNoise(PatchTask):
    """Gaussian diffusion of the correction, from pure noise, given the degraded image."""

    def encode(self, subject: Photo) -> Iterator[Piece]:
        self.degraded = subject.tensor()
        noise = torch.randn(self.degraded.shape, generator=torch.Generator().manual_seed(0))
        yield Piece(noise, {"degraded": self.degraded})

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        inputs = torch.cat([x, 4 * condition["degraded"] - 2], dim=1)
        return tiled(lambda tiles: run_unet(unet, tiles, t, FOLD), inputs, self.config.tile)

    def decode(self, subject: Photo, states: list[Tensor], output_type: str | None, maker: str) -> tuple:
        return self.finish(subject, (self.degraded + RESIDUAL_SPREAD * states[0])[0], output_type)


class FromNoiseRecipe(RestorationRecipe):
    def build(self) -> EDARestorationPipeline:
        options = {"beta_schedule": "squaredcos_cap_v2", "timestep_spacing": "trailing", "clip_sample": False}
        scheduler = EDAScheduler(prediction_type="v_prediction", **options)
        return EDARestorationPipeline(make_unet(6, 3, self.args.widths, FOLD), scheduler, FromNoise())

    def start(self, pipeline: EDARestorationPipeline) -> None:
        self.scheduler = pipeline.scheduler

    def batch(self, pipeline: EDARestorationPipeline, draws: Draws) -> Batch:
        clean, degraded = self.pairs(pipeline.task, draws)
        noise = pipeline.scheduler.sample_noise(clean, draws.generator)
        return Batch((clean - degraded) / RESIDUAL_SPREAD, noise, {"degraded": degraded}, torch.ones_like(clean))

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        return torch.from_numpy(draws.rng.integers(len(scheduler), size=(1, count)))

    def loss(self, denoised: Tensor, batch: Batch, sigma: Tensor) -> Tensor:
        return ((denoised - batch.clean).square() * (1 + sigma**-2)).mean()


METHODS = {
    "EDA": (RestorationRecipe, [], [1, 2, 5, 20]),
    "Flow matching": (RestorationRecipe, ["--basis_eta", "inf"], [1, 2, 5, 20]),
    "Gaussian, from noise": (FromNoiseRecipe, [], [1, 5, 100]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path, help="RGB pairs in train/ and test/, up to 1024 pixels a side")
    parser.add_argument("runs", type=Path, help="a folder for the three runs, which are resumed if they exist")
    parser.add_argument("--steps", default="1000", help="optimiser steps for each method")
    args = parser.parse_args()
    tests = [
        [Photo.of(e[role]).pixels for role in ("degraded", "clean")] for e in find_examples(args.pairs, split="test")
    ]

    def row(name: str, steps: object, images: list[np.ndarray], seconds: float) -> str:
        scores = [
            [f(image, pair[1], data_range=255) for f in (psnr, ssim)] for image, pair in zip(images, tests, strict=True)
        ]
        return "| {} | {} | {:.2f} | {:.3f} | {:.0f} |".format(
            name, steps, *np.mean(scores, 0), 1e3 * seconds / len(tests)
        )

    rows = [row("Input", "", [pair[0] for pair in tests], 0)]
    for index, (name, (recipe, flags, step_counts)) in enumerate(METHODS.items()):
        shared = ["--train_data_dir", str(args.pairs), "--output_dir", str(args.runs / str(index))]
        budget = ["--max_train_steps", args.steps, "--rollout_steps", "1", "--resume_from_checkpoint", "latest"]
        pipe = train(recipe, [*shared, *budget, "--sampler_share", "0", "--validation_steps", "100000", *flags])
        for steps in step_counts:
            start = time.perf_counter()
            images = [pipe(pair[0], steps).images[0] for pair in tests]
            rows.append(row(name, steps, images, time.perf_counter() - start))
    print("| Method | Steps | PSNR | SSIM | ms per image |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
