"""Draws what a Gaussian diffusion model can do: `python examples/diffusion_tour.py --model digits -o tour`."""

import argparse
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from eda_diffusers import EDAGenerationPipeline, EDAScheduler
from eda_diffusers.bases import FittedBasis, SmoothBasis
from eda_diffusers.metrics import psnr
from eda_diffusers.ops.filters import blur
from eda_diffusers.pictures import colour, sheet

NOISE = 0.5
"""The deviation of the noise to remove, where white is 1."""
Page = tuple[list[Tensor], list[str]]
"""Columns, each a batch of images, and their titles."""


def seeded(seed: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def forward_process(image: Tensor) -> Page:
    """One row a basis: pixel, smooth, residual (towards a blurred copy), and fitted (to stripes)."""
    stripes = torch.randn(32, 1, 1, image.shape[3], generator=seeded()).expand(-1, *image.shape[1:])
    bases = [("pixel", 0.0), (SmoothBasis(decay=1.5), 0.0), ("residual", 10.0), FittedBasis.fit(0.7 * stripes, 8)]
    times, rows = torch.tensor([0, 10, 25, 50, 99]), []
    for basis, eta in bases:
        scheduler = EDAScheduler.for_restoration(basis, eta)
        noise = scheduler.sample_noise(image, seeded(), blur(image, image.shape[3] / 10) - image)
        rows.append(scheduler.add_noise(image.expand(len(times), -1, -1, -1), noise, times))
    return list(torch.stack(rows, dim=1)), [f"t = {t}" for t in times.tolist()]


def noisy(clean: Tensor, sigma: float) -> Tensor:
    return clean + sigma * torch.randn(clean.shape, generator=seeded(1))


def denoising(pipe: EDAGenerationPipeline, clean: Tensor) -> Page:
    start = noisy(clean, NOISE)
    columns = {"noisy": start, "blur": blur(start, 1.2)}
    for name, steps in (("1 step", 1), ("20 steps", 20)):
        columns[name] = pipe.denoise(start, NOISE, steps, generator=seeded(), output_type="pt").images
    titles = [f"{name} {psnr(images.clamp(0, 1), clean):.1f} dB" for name, images in columns.items()]
    return [clean, *columns.values()], ["clean", *titles]


def fixed_sigma(denoiser: EDAGenerationPipeline, clean: Tensor) -> Page:
    """The denoiser is told 0.5 each time. Rows alternate between its input and its output."""
    levels, columns = [0, 0.2, 0.4, 0.5, 0.6, 0.8, 1.0], []
    for sigma in levels:
        start = noisy(clean[:3], sigma)
        columns.append(torch.stack([start, denoiser.denoise(start, NOISE, output_type="pt").images], 1).flatten(0, 1))
    return columns, [f"sigma {sigma}" for sigma in levels]


def scribble() -> Image.Image:
    image = Image.new("L", (56, 56))
    ImageDraw.Draw(image).line([(16, 12), (40, 10), (24, 28), (42, 36), (16, 48)], 255, 4)
    return image


def tour(pipe: EDAGenerationPipeline, denoiser: EDAGenerationPipeline, steps: int) -> dict[str, Page]:
    def sample(count: int, seed: int = 0, **options: object) -> Tensor:
        return pipe(count, num_inference_steps=steps, generator=seeded(seed), output_type="pt", **options).images

    classes = (pipe.unet.config.num_class_embeds or 1) - 1
    labels = [index % classes for index in range(5)] if classes else None
    clean, strengths = sample(5, class_labels=labels), [0, 0.2, 0.4, 0.6, 0.8, 1.0]
    pages = {
        "forward_process": forward_process(clean[-1:]),
        "denoising": denoising(pipe, clean),
        "samples": ([sample(5, seed, class_labels=seed % classes if classes else None) for seed in range(10)], []),
        "editing": ([sample(5, image=scribble(), strength=s) for s in strengths], [f"strength {s}" for s in strengths]),
        "fixed_sigma": fixed_sigma(denoiser, clean),
    }
    if classes:
        scales = [0, 1, 2, 4, 8]
        pages["guidance"] = (
            [sample(5, class_labels=labels, guidance_scale=s) for s in scales],
            [f"guidance {s}" for s in scales],
        )
    return pages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="digits", help="a shipped name, folder or Hub id")
    parser.add_argument("--denoiser", help="a single-step denoiser; if not given, --model is held at one level")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("-o", "--output", type=Path, default=Path("tour"))
    args = parser.parse_args()
    pipes = [EDAGenerationPipeline.from_pretrained(name) for name in (args.model, args.denoiser or args.model)]
    for pipe in pipes:
        pipe.set_progress_bar_config(disable=True)
    args.output.mkdir(parents=True, exist_ok=True)
    for name, (columns, titles) in tour(*pipes, args.steps).items():
        rows = [[colour(image) for image in row] for row in zip(*columns, strict=True)]
        sheet(rows, titles, 128).save(args.output / f"{name}.png")
        print(args.output / f"{name}.png", *titles, sep="  ")


if __name__ == "__main__":
    main()
