"""Checks generation: digits against a separate classifier, the drop-in scheduler on CIFAR-10, and a step's cost."""

import argparse
import time
from pathlib import Path

import torch
from diffusers import DDIMScheduler, DDPMPipeline, DDPMScheduler
from torch import nn

from eda_diffusers import EDAGenerationPipeline, EDAScheduler
from eda_diffusers.tasks.digits.recipe import load_digits


def digit_accuracy(model: str, folder: Path | None, count: int) -> None:
    torch.manual_seed(0)
    images, labels = load_digits(folder, "ylecun/mnist")
    layers = [nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    classifier = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(512, 10))
    optimizer = torch.optim.Adam(classifier.parameters(), 2e-3)
    held = min(1000, len(images) // 2)
    for chosen in torch.randint(held, len(images), (5 * count, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(images[chosen]), labels[chosen]).backward()
        optimizer.step()
    classifier.eval().requires_grad_(False)
    share = (classifier(images[:held]).argmax(1) == labels[:held]).float().mean()
    print(f"classifier on {held} held-out digits: {share:.1%}")
    pipe, wanted = EDAGenerationPipeline.from_pretrained(model), torch.arange(count) % 10
    pipe.set_progress_bar_config(disable=True)
    for options in ({"guidance_scale": 1.0}, {}):
        drawn = torch.cat([pipe(class_labels=part, output_type="pt", **options).images for part in wanted.split(30)])
        share = (classifier(drawn).argmax(1) == wanted).float().mean()
        print(f"{count} generated digits read as asked, {options or 'default guidance'}: {share:.1%}")


def agreement(model: str) -> None:
    pipe = DDPMPipeline.from_pretrained(model)
    pipe.set_progress_bar_config(disable=True)
    config = pipe.scheduler.config
    for kind, solver in ((DDIMScheduler, "euler"), (DDPMScheduler, "ancestral")):
        results = []
        for pipe.scheduler in (kind.from_config(config), EDAScheduler.from_config(config, solver=solver)):
            results.append(pipe(2, torch.Generator().manual_seed(0), 10, "np").images)
        print(
            f"{solver} against {kind.__name__}, 10 steps: largest difference {abs(results[0] - results[1]).max():.1e}"
        )


def step_cost(repeats: int) -> None:
    schedulers = {
        "DDIM": DDIMScheduler(),
        **{basis: EDAScheduler(basis=basis) for basis in ("pixel", "smooth", "residual")},
    }
    for shape in ((1, 3, 32, 32), (4, 4, 64, 64), (1, 3, 1024, 1024)):
        x, output, best = torch.randn(shape), torch.randn(shape), dict.fromkeys(schedulers, float("inf"))
        for name, scheduler in list(schedulers.items()) * repeats:
            scheduler.set_timesteps(20)
            start = time.perf_counter()
            for t in scheduler.timesteps:
                scheduler.step(output, t, x)
            best[name] = min(best[name], (time.perf_counter() - start) / 20)
        print(f"µs per step on {shape}:", ", ".join(f"{name} {1e6 * seconds:.0f}" for name, seconds in best.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="digits")
    parser.add_argument("--mnist_dir", type=Path, help="MNIST's IDX files; the Hub's copy if not given")
    parser.add_argument("--ddpm", default="google/ddpm-cifar10-32", help="a DDPMPipeline's folder or Hub id")
    parser.add_argument("--digits", type=int, default=300, help="how many to generate")
    parser.add_argument("--repeats", type=int, default=7, help="of each timing")
    args = parser.parse_args()
    digit_accuracy(args.model, args.mnist_dir, args.digits)
    agreement(args.ddpm)
    step_cost(args.repeats)
