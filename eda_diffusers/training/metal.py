"""The training recipe for CT metal artifacts."""

import argparse
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from .. import baselines
from ..io.pairs import Example, check_same_size
from ..metrics import psnr
from ..ops.draws import Draws
from ..ops.filters import blur, dilate
from ..pictures import grey, sheet
from ..pipelines.restoration import EDARestorationPipeline
from ..scheduler import EDAScheduler
from ..simulation.ct import Scanner
from ..simulation.implants import made_up_slice, place_implants
from ..tasks.metal import MetalTask, to_state
from ..tasks.metal_first import FirstMetalTask
from ..tasks.sinogram import AIR, METAL_THRESHOLD, find_metal
from ..tasks.stack import Stack
from .data import add_data_arguments, examples_from, hold_out, load_all
from .recipe import Batch, Recipe

_NEAR_METAL_PIXELS = 24
_NEAR_METAL_WEIGHT = 2.0


def _pose(hu: Tensor, size: int, draws: Draws) -> tuple[Tensor, float]:
    """The slice turned, mirrored, stretched and zoomed into a square, and the zoom."""
    zoom = size / max(*hu.shape, 300) * draws.uniform(0.9, 1.45)
    angle = draws.uniform(-0.3, 0.3) if draws.chance(0.7) else draws.uniform(0, 2 * math.pi)
    y, x = (axis * size / zoom * draws.uniform(0.9, 1.1) for axis in draws.grid((size, size)))
    x = x * draws.choice([-1, 1])
    turned = [
        (x * math.cos(angle) - y * math.sin(angle)) / hu.shape[1],
        (x * math.sin(angle) + y * math.cos(angle)) / hu.shape[0],
    ]
    grid = torch.stack(turned, dim=-1) + 0.06 * draws.normal(2)
    posed = functional.grid_sample((hu - AIR)[None, None], grid[None], "bicubic", align_corners=False)[0, 0]
    return posed.clamp(min=0) + AIR, zoom


def simulate_pair(hu: Tensor, shapes: Tensor | None, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """A slice with metal, the same without, and the metal, in a random scanner."""
    coarse = draws.chance(0.5)
    size = 512 if coarse else draws.choice([384, 512])
    hu, zoom = _pose(hu.clamp(AIR, 2200), size, draws)
    pixel_mm = min(max(draws.log_uniform(0.4, 1.0) / zoom, 0.25), 1.2)
    y, x = (axis * size / 2 for axis in draws.grid(hu.shape))
    hu = torch.where(y.hypot(x) < 0.68 * size, hu, AIR)
    metal, material = place_implants(hu, pixel_mm, shapes, draws)
    pair = torch.cat(Scanner.random(pixel_mm, draws).scan(hu[None], metal[None], material, draws))
    if coarse:  # A matrix too coarse for the scanner folds fine streaks into moiré, which buries the scan's own detail.
        size, pair[1] = draws.choice([320, 352, 384, 416]), hu + blur(pair[1] - hu, 2.5)
        layers = functional.interpolate(torch.cat([pair, metal[None]])[None], (size, size), mode="bicubic")[0]
        pair, metal, (y, x) = layers[:2], layers[2], (axis * size / 2 for axis in draws.grid((size, size)))
    elif draws.chance(0.5):  # The artifact alone, on the real slice with its real grain.
        pair = pair - pair[1] + hu
    if draws.chance(0.55):
        pair = pair.clamp(-1024, 3071 if draws.chance(0.8) else 30000)
    margin = (size - 320) // 2 if draws.chance(0.2) else 0  # A field of view that is narrower than the body.
    if draws.chance(0.5):
        pair = torch.where(y.hypot(x) < size / 2 - margin, pair, AIR)
    view = slice(margin, size - margin)
    return pair[0, view, view], pair[1, view, view], metal[view, view] > 0.5


def faint_lesions(hu: Tensor, metal: Tensor, draws: Draws) -> Tensor:
    """Small discs of low contrast, in HU, in the soft tissue around the metal."""
    near, far = (dilate(metal[None, None].float(), radius)[0, 0] > 0 for radius in (6, 30))
    sites, lesions = (far & ~near & (blur(hu, 2.0).abs() < 250)).nonzero()[::11].tolist(), torch.zeros_like(hu)
    y, x = (torch.arange(float(n), device=hu.device) for n in hu.shape)
    for _ in range(5 if sites else 0):
        row, column = draws.choice(sites)
        disc = (draws.uniform(3, 8) - (y[:, None] - row).hypot(x - column)).clamp(0, 1)
        lesions += draws.choice([-1, 1]) * draws.uniform(25, 70) * disc
    return lesions * (hu < 2000)


class MetalRecipe(Recipe):
    """Trains CT metal artifact reduction on clean slices, into which it simulates metal, or on pairs."""

    task_class = MetalTask
    summary = "Removes metal artifacts from reconstructed CT."
    top_share = 0.85
    defaults = {
        "output_dir": Path("runs/ct-metal"),
        "widths": [32, 48, 64, 64],
        "train_batch_size": 4,
        "rollout_steps": 2,
        "error_floor": 0.012,
        "learning_rate": 1.5e-3,
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add_data_arguments(parser)
        parser.add_argument("--metal_shapes", type=Path, help="an .npz whose 'masks' are more implant outlines")
        parser.add_argument("--lesion_weight", type=float, default=8.0, help="of keeping faint lesions, in the loss")
        parser.add_argument("--simulations", type=int, default=1000, help="scans to simulate and keep, 6 MB each")

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        examples = examples_from(args)
        for example in examples:  # A subfolder is one patient.
            example["scene"] = example.get("scene") or Path(example["name"]).parts[0]
        self.slices, self.held_out = (
            [item for items in load_all(part, self._load) for item in items] for part in hold_out(examples)
        )
        self.shapes = args.metal_shapes and torch.from_numpy(np.load(args.metal_shapes)["masks"]).to(device)
        self.paired = any("degraded" in example for example in examples)
        self._encoded = cache(self._encode)

    def _load(self, example: Example) -> list[Tensor]:
        """Each usable slice, as (clean,) or (degraded, clean)."""
        stacks = [
            Stack.of(example[role], None, None, METAL_THRESHOLD) for role in ("degraded", "clean") if role in example
        ]
        check_same_size(stacks[0].volume, stacks[-1].volume)
        places = stacks[0].places
        if len(stacks) == 1:
            places = sorted(set(np.ndindex(stacks[0].slices(stacks[0].volume.data).shape[:2])) - set(places))  # type: ignore[arg-type]
        elif not places:
            raise ValueError(f"the degraded image has no metal: nothing reaches {METAL_THRESHOLD:g} HU")
        return [torch.stack([stack.take(place, self.device)[0] for stack in stacks]) for place in places]

    def build(self) -> EDARestorationPipeline:
        task = MetalTask()
        scheduler = EDAScheduler.for_restoration("residual", 10.0, timestep_spacing="karras", sigma_min=0.03)
        return EDARestorationPipeline(task.make_unet(self.args.widths), scheduler, task)

    def resumed(self, pipeline: Any, weights: Mapping[str, Tensor]) -> Any:
        if weights["unet.conv_in.weight"].shape[1] != FirstMetalTask.in_channels:
            return pipeline
        unet = FirstMetalTask().make_unet(pipeline.unet.config.block_out_channels)
        return EDARestorationPipeline(unet, pipeline.scheduler, pipeline.task)

    def _pair(self, slices: list[Tensor], index: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
        if self.paired:
            degraded, clean = slices[index % len(slices)]
            return degraded, clean, find_metal(degraded, METAL_THRESHOLD)
        draws = Draws([index, seed, 2], self.device)
        candidates = [draws.choice(slices)[0] for _ in range(2)] if slices else [made_up_slice(384, draws)]
        return simulate_pair(max(candidates, key=torch.numel), self.shapes, draws)

    def _encode(self, task: MetalTask, index: int) -> tuple[Tensor, list[list[int]]]:
        """A pair and its twin with lesions, as channels (degraded, clean, weight, guides), and some metal pixels."""
        degraded, clean, truth = self._pair(self.slices, index, self.args.seed + 1)
        found = find_metal(degraded, task.config.threshold)
        metal = found if index % 4 and found.any() else truth
        near = dilate(metal[None, None].float(), _NEAR_METAL_PIXELS)
        weight, twins = (1 + (_NEAR_METAL_WEIGHT - 1) * near) * ~(metal | truth), []
        for lesions in (0, faint_lesions(clean, metal, Draws([index, 3], self.device)) * ~metal):
            piece, target = task.encode_slice(degraded + lesions, metal), to_state(clean + lesions)[None, None]
            twins.append(torch.cat([piece.state, target, weight, piece.condition["guides"]], dim=1))
        return torch.cat(twins).half(), metal.nonzero()[::5].tolist()

    def _crop(self, task: MetalTask, at_metal: bool, draws: Draws) -> Tensor:
        index, tile = (
            draws.integer(0, (len(self.slices) if self.paired else self.args.simulations) - 1),
            task.config.tile,
        )
        twins, sites = self._encoded(task, index)
        if min(twins.shape[2:]) < tile:
            twins = functional.pad(twins, [k for n in twins.shape[:1:-1] for k in (0, max(tile - n, 0))])
        top, left = (draws.integer(0, n - tile) for n in twins.shape[2:])
        if sites and at_metal:
            centre = zip(draws.choice(sites), twins.shape[2:], strict=True)
            top, left = (min(max(at - draws.integer(0, tile), 0), n - tile) for at, n in centre)
        crop = twins[..., top : top + tile, left : left + tile].rot90(draws.integer(0, 3), (2, 3))
        return crop.flip(3) if draws.chance(0.5) else crop

    def batch(self, pipeline: EDARestorationPipeline, draws: Draws) -> Batch:
        """The first two images are twins: one place beside the metal, without and with lesions."""
        assert isinstance(pipeline.task, MetalTask)
        crops = [self._crop(pipeline.task, True, draws)]
        crops += [
            self._crop(pipeline.task, draws.chance(0.35), draws)[:1] for _ in range(self.args.train_batch_size - 1)
        ]
        degraded, clean, weight, guides = torch.cat(crops).float().tensor_split([1, 2, 3], dim=1)
        noise = pipeline.scheduler.sample_noise(clean, draws.generator, degraded - clean)
        noise[1] = noise[0]
        return Batch(clean, noise, {"guides": guides}, weight)

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        return super().timesteps(scheduler, count - 1, draws)[:, [0, *range(count - 1)]]

    def loss(self, denoised: Tensor, batch: Batch, sigma: Tensor) -> Tensor:
        """A faint lesion adds next to nothing to the squared error, so the twins' difference is a term of its own."""
        lesions = batch.clean[1] - batch.clean[0]
        lost = (denoised[1] - denoised[0] - lesions) * dilate((lesions[None] != 0).float(), 4)[0]
        share = lost.square().sum() / (lesions.square().sum() + 0.02)
        return super().loss(denoised, batch, sigma) + self.args.lesion_weight * share.log1p()

    def validate(self, pipeline: EDARestorationPipeline) -> tuple[dict[str, float], Image.Image]:
        scores, rows = [], []
        for index in range(10):
            degraded, clean, metal = self._pair(self.held_out, index, 0)
            tissue = dilate(metal[None, None].float(), 2)[0, 0] == 0
            results = [degraded, baselines.nmar(degraded), pipeline(degraded).images[0]]
            scores.append([psnr(hu.clamp(AIR, 1600), clean.clamp(AIR, 1600), tissue, 2600) for hu in results])
            rows.append([grey(hu.cpu().numpy(), -300, 400) for hu in (*results, clean)])
        names = ["PSNR of the input", "PSNR of NMAR", "PSNR"]
        picture = sheet(rows[:5], ["input", "NMAR", "restored", "clean"])
        return dict(zip(names, np.mean(scores, axis=0).tolist(), strict=True)), picture
