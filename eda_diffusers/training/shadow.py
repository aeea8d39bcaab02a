"""The training recipe for shadows."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ..io.pairs import Example, check_same_size, list_images
from ..io.photo import Photo
from ..metrics import psnr
from ..ops.draws import Draws
from ..ops.filters import blur, resize
from ..pictures import colour, sheet
from ..pipelines.restoration import EDARestorationPipeline
from ..scheduler import EDAScheduler
from ..simulation.samples import sample_photos
from ..simulation.shadows import cast_shadow, roughen, silhouette, text_page
from ..tasks.relight import from_log, shrink, to_log
from ..tasks.shadow import ShadowTask
from .data import add_data_arguments, examples_from, hold_out, load_all, random_crop
from .recipe import Batch, Recipe

_STORED_SIDE = 256
_FINDER_PHOTOS = 2
"""The finder sees this many photos for each one that the UNet sees, since finding is the harder part."""


class ShadowRecipe(Recipe):
    """Trains shadow removal on real pairs, and on shadows that it casts on photos and pages of text."""

    task_class = ShadowTask
    summary = "Removes cast shadows from photos, with or without a mask."
    top_share = 0.85
    defaults = {
        "output_dir": Path("runs/shadow"),
        "widths": [32, 64, 96, 96],
        "train_batch_size": 5,
        "rollout_steps": 2,
        "error_floor": 0.02,
        "learning_rate": 1.5e-3,
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add_data_arguments(parser)
        parser.add_argument("--photos_dir", type=Path, help="more photos to cast shadows on")
        parser.add_argument("--resolution", type=int, default=192, help="side of a training crop, a multiple of 32")
        parser.add_argument("--backbone", help="Hub id of a ResNet-18 to start the finder from: microsoft/resnet-18")
        parser.add_argument("--freeze_finder", action="store_true", help="train the UNet alone, which is faster")

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        examples = examples_from(args)
        training, held_out = hold_out([example for example in examples if "degraded" in example])
        scenes = defaultdict(list)
        for number, (example, pair) in enumerate(zip(training, load_all(training, self._load), strict=True)):
            scenes[number if example.get("scene") is None else example["scene"]].append(pair)
        # A scene with many pairs is drawn more often than a small one, but not in proportion.
        self.scenes = [pairs for pairs in scenes.values() for _ in range(round(len(pairs) ** 0.5))]
        self.held_out = load_all(held_out[:: len(held_out) // 40 + 1], self._load)
        photos = [example for example in examples if "degraded" not in example]
        photos += [
            {"name": path.name, "clean": path} for path in (list_images(args.photos_dir) if args.photos_dir else [])
        ]
        self.photos = load_all(photos or [{"clean": photo} for photo in sample_photos()], self._load)

    def _load(self, example: Example) -> Tensor:
        """Clean, or clean, degraded and mask, as uint8 channels at about the working size."""
        clean = Photo.of(example["clean"])
        scale = _STORED_SIDE / min(clean.pixels.shape[:2])
        size = [round(n * scale) for n in clean.pixels.shape[:2]]
        layers = [shrink(clean, size).expand(1, 3, *size)]
        if "degraded" in example:
            degraded = Photo.of(example["degraded"])
            check_same_size(degraded.pixels[..., 0], clean.pixels[..., 0])
            layers.append(shrink(degraded, size).expand(1, 3, *size))
            if "mask" in example:
                layers.append(shrink(Photo.of(degraded.align_mask(example["mask"]).astype(np.float32)), size))
            else:
                layers.append((blur(to_log(layers[0]) - to_log(layers[1]), 1).mean(1, keepdim=True) > 0.2).float())
        return (torch.cat(layers, dim=1) * 255).round().clamp(0, 255).byte().to(self.device)

    def build(self) -> EDARestorationPipeline:
        task = ShadowTask()
        if self.args.backbone:
            from huggingface_hub import hf_hub_download
            from safetensors.torch import load_file

            task.finder.load_resnet(load_file(hf_hub_download(self.args.backbone, "model.safetensors")))
        scheduler = EDAScheduler.for_restoration("residual", 10.0, timestep_spacing="karras", sigma_min=0.03)
        return EDARestorationPipeline(task.make_unet(self.args.widths), scheduler, task)

    def start(self, pipeline: Any) -> None:
        super().start(pipeline)
        pipeline.task.finder.requires_grad_(not self.args.freeze_finder)

    def _view(self, stored: Tensor, draws: Draws) -> Tensor:
        size = self.args.resolution
        view = resize(random_crop(stored, round(_STORED_SIDE * draws.uniform(0.6, 1)), draws) / 255, (size, size))
        view = view.flip(3) if draws.chance(0.5) else view
        return (view.rot90(draws.integer(1, 3), (2, 3)) if draws.chance(0.4) else view).contiguous()

    def _real_pair(self, draws: Draws) -> Tensor:
        return self._view(draws.choice(draws.choice(self.scenes)), draws)

    def _outline(self, draws: Draws) -> Tensor:
        if self.scenes and draws.chance(0.4):
            return (blur(self._real_pair(draws)[:, 6:], 1.5) > 0.5).float()
        return silhouette([self.args.resolution] * 2, draws)

    def _surface(self, draws: Draws) -> Tensor:
        if draws.chance(0.08):
            return text_page(self.args.resolution, draws)
        if self.scenes and draws.chance(0.45):
            return self._real_pair(draws)[:, :3]
        return self._view(draws.choice(self.photos), draws)

    def _example(self, draws: Draws, shadowless: float) -> tuple[Tensor, Tensor, Tensor]:
        """Clean, degraded and mask."""
        if draws.chance(shadowless) or not self.scenes or draws.chance(0.55):
            clean = self._surface(draws)
            if draws.chance(0.2):  # A dark object of a shadow's shape, which must stay dark.
                thing = self._view(draws.choice(self.photos), draws) * draws.uniform(0.1, 0.7)
                clean = clean.lerp(thing, blur(self._outline(draws), 0.5))
            degraded, matte = cast_shadow(clean, self._outline(draws), draws)
            mask = (matte > 0.35).float()
            if draws.chance(1.6 * shadowless):
                degraded, mask = clean, 0 * mask
        else:
            clean, degraded, mask = self._real_pair(draws).split(3, dim=1)
        pair = torch.cat([clean, degraded])
        if draws.chance(0.25):  # Another surface, which the shadow either stops at or falls on too.
            other, region = self._surface(draws) * draws.log_uniform(0.25, 1.2), blur(self._outline(draws), 0.6)
            if draws.chance(0.6):
                pair, mask = pair.lerp(other, region), mask * (region < 0.5)
            else:
                pair = pair.lerp(other * blur(pair + 0.01, 1.0) / blur(clean + 0.01, 1.0), region)
            clean = pair[:1]
        if draws.chance(0.25):  # Another surface colour under the same shadow.
            swapped = clean[:, draws.rng.permutation(3).tolist()]
            pair = from_log(to_log(pair) + to_log(swapped) - to_log(clean)).clamp(min=0)
        pair = (
            pair ** draws.log_uniform(0.8, 1.25) * (0.05 * draws.normal(1, 3, 1, 1) + draws.uniform(-0.25, 0.2)).exp()
        )
        pair = pair.mean(1, keepdim=True).expand_as(pair) if draws.chance(0.04) else pair
        clean, degraded = (pair + draws.uniform(0, 0.006) * draws.normal(1, 1, *pair.shape[2:])).clamp(0, 1).split(1)
        return clean, degraded, mask

    def batch(self, pipeline: EDARestorationPipeline, draws: Draws) -> Batch:
        count = self.args.train_batch_size
        total = count * (1 if self.args.freeze_finder else _FINDER_PHOTOS)
        examples = [self._example(draws, 0.05 if i < count else 0.25) for i in range(total)]
        clean, degraded, truth = (torch.cat(part) for part in zip(*examples, strict=True))
        photos, clean, degraded = degraded, clean[:count], degraded[:count].clone()
        given = [draws.chance(0.7) for _ in range(count)]
        masks = [roughen(mask, draws) if draws.chance(0.5) else mask for mask in truth[:count].split(1)]
        for index in range(count):
            if given[index] and draws.chance(0.1):  # A second shadow, which the mask does not name.
                outline = silhouette(clean.shape[2:], draws) * (blur(masks[index], 5) < 0.02)
                both = torch.stack([clean[index], degraded[index]])
                clean[index], degraded[index] = (
                    both * cast_shadow(torch.full_like(both[:1], 0.5), outline, draws)[0] * 2
                )
        condition = {
            "photos": photos,
            "truth": truth,
            "mask": torch.cat(masks),
            "given": torch.tensor(given, device=self.device),
        }
        # Away from its shadow a real pair differs by noise and exposure, and deep inside by highlights that the
        # shadowed photo never had. Neither is part of the degradation.
        assert isinstance(pipeline.task, ShadowTask)
        regions, residual = (
            pipeline.task.conditions(truth[:count], condition["given"]),
            to_log(degraded) - to_log(clean),
        )
        residual = blur(residual, 1.0).lerp(residual, regions["edge"]) * regions["support"]
        target = to_log(degraded) - residual
        noise = pipeline.scheduler.sample_noise(target, draws.generator, residual)
        # Weighting by brightness makes an error in the logarithm count as it does in the photo.
        return Batch(target, noise, condition, (clean + 0.1).square())

    def prepare(self, model: Any, batch: Batch) -> Tensor:
        """Trains the finder, and puts its masks in the place of those that are not given."""
        truth, given = batch.condition["truth"], batch.condition["given"]
        logits = model["task"].finder(batch.condition["photos"])
        found = resize(logits[: len(given)].detach(), truth.shape[2:]).sigmoid()
        mask = torch.where(given.view(-1, 1, 1, 1), batch.condition["mask"], found)
        batch.condition = model["task"].conditions(mask, given)
        return 3 * functional.binary_cross_entropy_with_logits(logits, functional.avg_pool2d(truth, 4))

    def validate(self, pipeline: EDARestorationPipeline) -> tuple[dict[str, float], Image.Image]:
        pairs = [(pair / 255).split(3, dim=1) for pair in self.held_out]
        for seed in range(0 if pairs else 4):
            draws = Draws([seed, 1], self.device)
            clean = resize(Photo.of(sample_photos(("gravel",))[0]).tensor().to(self.device), (256, 256))
            degraded, matte = cast_shadow(clean, silhouette((256, 256), draws), draws)
            pairs.append((clean, degraded, matte))
        scores, rows = [], []
        for clean, degraded, mask in ([layer[0] for layer in pair] for pair in pairs):
            results = [degraded, *pipeline([degraded, degraded, clean], mask=[None, mask, None]).images]
            scores.append([psnr(result, clean) for result in results[:3]] + [float(psnr(results[3], clean) < 40)])
            rows.append([colour(image) for image in (*results[:3], clean)])
        names = ["PSNR of the input", "PSNR without a mask", "PSNR with a mask", "share of clean photos changed"]
        picture = sheet(rows[:: len(rows) // 6 + 1], ["input", "no mask", "mask", "clean"])
        return dict(zip(names, np.mean(scores, axis=0).tolist(), strict=True)), picture
