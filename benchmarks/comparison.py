"""The paper's comparison: EDA against its baselines, with one network and one budget.

python examples/make_pairs.py pairs && python benchmarks/comparison.py pairs runs/comparison
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from peers import Gaussian, MeanFlow, Peer, Refusion

from eda_diffusers import train
from eda_diffusers.io.pairs import find_examples
from eda_diffusers.io.photo import Photo
from eda_diffusers.metrics import psnr, ssim
from eda_diffusers.ops.draws import Draws
from eda_diffusers.tasks.general.recipe import RestorationRecipe

METHODS = {
    "EDA, η = 10": (RestorationRecipe, [], [1, 2, 5]),
    "Flow matching, η = ∞": (RestorationRecipe, ["--basis_eta", "inf"], [1, 2, 5]),
    "Gaussian diffusion, from noise": (Gaussian, [], [1, 5, 100]),
    "Refusion": (Refusion, [], [5, 100]),
    "MeanFlow, from noise": (MeanFlow, [], [1, 5]),
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path, help="RGB pairs in train/ and test/, up to 1024 pixels a side")
    parser.add_argument("runs", type=Path, help="a folder for the runs, which are resumed if they exist")
    parser.add_argument("--steps", default="1000", help="optimiser steps for each method")
    args, more_flags = parser.parse_known_args()
    examples = find_examples(args.pairs, split="test")
    degraded, clean = ([Photo.of(one[role]).tensor() for one in examples] for role in ("degraded", "clean"))

    def row(name: str, steps: object, images: list[torch.Tensor], seconds: float) -> str:
        scores = [
            [f(image[0].clamp(0, 1), true[0]) for f in (psnr, ssim)] for image, true in zip(images, clean, strict=True)
        ]
        return "| {} | {} | {:.2f} | {:.3f} | {:.0f} |".format(
            name, steps, *np.mean(scores, 0), 1e3 * seconds / len(clean)
        )

    rows = [row("Input", "", degraded, 0)]
    for index, (name, (recipe, flags, step_counts)) in enumerate(METHODS.items()):
        places = ["--train_data_dir", str(args.pairs), "--output_dir", str(args.runs / str(index))]
        budget = ["--max_train_steps", args.steps, "--rollout_steps", "1", "--sampler_share", "0", "--keep", "last"]
        with torch.enable_grad():
            pipe = train(recipe, [*places, *budget, "--resume_from_checkpoint", "latest", *flags, *more_flags])
        for steps in step_counts:
            start = time.perf_counter()
            if issubclass(recipe, Peer):
                images = [
                    recipe.sample(pipe, image.to(pipe.device), steps, Draws(0, pipe.device)) for image in degraded
                ]
            else:
                images = [pipe(image[0], steps).images[0][None] for image in degraded]
            rows.append(row(name, steps, images, time.perf_counter() - start))
    print("| Method | Steps | PSNR | SSIM | ms an image |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
