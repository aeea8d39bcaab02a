"""The training recipe for MNIST: a single-step denoiser, a time-conditioned model, and a class-conditioned one."""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...metrics import psnr
from ...networks import make_unet
from ...ops.draws import Draws
from ...pictures import colour, sheet
from ...pipelines.generation import EDAGenerationPipeline
from ...scheduler import EDAScheduler, Level
from ...task import Condition
from ...training.recipe import Batch, Recipe, Validation

VARIANTS = ("denoiser", "time", "class")
DENOISER_SIGMA = 0.5
"""Where white is 1, and so twice that in model space."""
_LABEL_DROPOUT = 0.1
_NO_CLASS = 10
_HELD_OUT = 200


def load_digits(folder: Path | None, dataset_name: str) -> tuple[Tensor, Tensor]:
    """(N, 1, 28, 28) images from 0 to 1 and their labels, from a folder's largest IDX files or else the Hub."""
    if folder is None:
        from datasets import load_dataset

        columns = load_dataset(dataset_name, split="train").with_format("numpy")[:]
        images, labels = columns["image"], columns["label"]
    else:
        arrays = []
        for pattern, header in (("*images*idx3*", 16), ("*labels*idx1*", 8)):
            path = max(folder.glob(pattern), key=lambda file: file.stat().st_size, default=None)
            if path is None:
                raise FileNotFoundError(f"{folder} has no file named {pattern}")
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            arrays.append(np.frombuffer(content, np.uint8, offset=header))
        images, labels = arrays
    return torch.tensor(images).view(len(labels), 1, 28, 28) / 255, torch.tensor(labels).long()


class DigitsRecipe(Recipe):
    """Trains Gaussian diffusion on MNIST."""

    pipeline_class = EDAGenerationPipeline
    summary = "Generates, edits and denoises handwritten digits, 28 pixels square."
    defaults = {
        "output_dir": Path("runs/digits"),
        "widths": [16, 48, 64],
        "train_batch_size": 32,
        "learning_rate": 3e-3,
        "keep": "last",  # Denoising at one level says little about the samples.
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--train_data_dir", type=Path, help="a folder of MNIST's IDX files")
        parser.add_argument("--dataset_name", default="ylecun/mnist", help="used if there is no --train_data_dir")
        parser.add_argument("--variant", choices=VARIANTS, help="one model; if not given, all, each in a subfolder")

    @classmethod
    def settings_of(cls, pipeline: Any) -> dict[str, Any]:
        is_denoiser = pipeline.scheduler.config.schedule == "karras"
        variant = "class" if pipeline.unet.config.num_class_embeds else "denoiser" if is_denoiser else "time"
        return super().settings_of(pipeline) | {"variant": variant}

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        images, labels = load_digits(args.train_data_dir, args.dataset_name)
        held = min(_HELD_OUT, len(images) // 2)
        self.images, self.labels, self.held_out = images[held:].to(device), labels[held:].to(device), images[:held]

    def build(self) -> EDAGenerationPipeline:
        variant = self.args.variant
        unet = make_unet(
            1, 1, self.args.widths, sample_size=28, num_class_embeds=_NO_CLASS + 1 if variant == "class" else None
        )
        if variant == "denoiser":
            scheduler = EDAScheduler(schedule="karras", sigma_max=2 * DENOISER_SIGMA, prediction_type="sample")
        else:
            options = {"beta_schedule": "squaredcos_cap_v2", "timestep_spacing": "trailing", "solver": "ancestral"}
            scheduler = EDAScheduler(prediction_type="v_prediction", **options)
        return EDAGenerationPipeline(unet, scheduler)

    def start(self, pipeline: EDAGenerationPipeline) -> None:
        if bool(pipeline.unet.config.num_class_embeds) != (self.args.variant == "class"):
            raise ValueError(f"{pipeline.model_name} is not a model of --variant {self.args.variant}")

    def batch(self, pipeline: EDAGenerationPipeline, draws: Draws) -> Batch:
        count = self.args.train_batch_size
        chosen = torch.randint(len(self.images), (count,), generator=draws.generator, device=self.device)
        clean, condition = 2 * self.images[chosen] - 1, {}
        if self.args.variant == "class":
            condition["labels"] = torch.where(draws.rand(count) < _LABEL_DROPOUT, _NO_CLASS, self.labels[chosen])
        return Batch(clean, pipeline.scheduler.sample_noise(clean, draws.generator), condition)

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        if self.args.variant == "denoiser":
            return torch.full((1, count), scheduler.schedule.t_max)
        return torch.from_numpy(draws.rng.integers(len(scheduler), size=(1, count)))

    def prepare(self, pipeline: Any, batch: Batch) -> Condition:
        return batch.condition

    def predict(self, pipeline: Any, x: Tensor, level: Level, condition: Condition) -> Tensor:
        return pipeline.unet(x, level.timestep, condition.get("labels")).sample.float()

    def loss(self, denoised: Tensor, batch: Batch, level: Level) -> Tensor:
        """The squared error of F itself, which weighs every level alike."""
        return ((denoised - batch.clean) / level.scheduler.preconditioning(level.sigma)[1]).square().mean()

    def validate(self, pipeline: EDAGenerationPipeline) -> Validation:
        clean, generator = self.held_out, torch.Generator().manual_seed(0)
        noisy = clean + DENOISER_SIGMA * torch.randn(clean.shape, generator=generator)
        rows = [noisy, pipeline.denoise(noisy, DENOISER_SIGMA, generator=generator, output_type="pt").images.cpu()]
        if self.args.variant != "denoiser":
            labels = range(10) if self.args.variant == "class" else None
            rows.append(pipeline(10, labels, generator=generator, output_type="pt").images)
        score = psnr(rows[1], clean)
        picture = sheet([[colour(image) for image in row[:10]] for row in rows], [], 56)
        return Validation({"PSNR at σ = 0.5": score}, score, picture)
