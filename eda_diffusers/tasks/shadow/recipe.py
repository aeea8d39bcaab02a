"""The training recipe for shadows: the finder, the selector of hinted shadows, and the network that removes them."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from diffusers import ModelMixin
from torch import Tensor, nn
from torch.nn import functional

from ...networks import make_unet
from ...ops.draws import Draws
from ...ops.filters import blur, full_precision, resize
from ...ops.log_domain import from_log, to_log
from ...pipelines.restoration import EDARestorationPipeline
from ...scheduler import EDAScheduler, Level
from ...task import Task
from ...training.arguments import positive
from ...training.data import add_data_arguments
from ...training.recipe import Batch, Recipe, Validation, log_error
from .batches import MaskSource, ShadowBatch, ToFind, ToSelect, to_find, to_remove, to_select
from .cues import FOLD
from .finder import Found, ResNetFinder
from .labelled import Labels
from .library import Library
from .scenes import Scenes
from .selector import probability
from .task import ShadowTask
from .teacher import taught
from .validation import validate

PARTS = ("finder", "selector", "remover")
_FINDER_PHOTOS = 2
"""The finder sees this many photos for each one that the others see, since finding is the hardest part."""
_FINDER_WEIGHT, _PAGE_WEIGHT = 3.0, 0.1
_LAST_SIGMA = 0.3
_DRAWN_NOISE_SHARE = 0.2
"""Of batches. The rest start exactly at the degraded image, as restoration does."""
_USABLE_OVERLAP = 0.5
"""A mask with less would only teach the remover to do too little."""
_FEATURELESS_SHARE = 0.25
"""Of photos: those whose features the selector and the remover are denied, so that they learn from pixels too."""


class ShadowRecipe(Recipe):
    """Trains shadow removal on real pairs and masks, and on shadows that it casts on photos and pages."""

    task_class = ShadowTask
    summary = "Removes cast shadows from photos, with or without a mask."
    allows_workers = True
    defaults = {
        "output_dir": Path("runs/shadow"),
        "widths": [32, 64, 96, 96],
        "train_batch_size": 5,
        "sampler_share": 0.2,
        "error_floor": 0.015,
        "learning_rate": 1.5e-3,
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add_data_arguments(parser)
        add = parser.add_argument
        add("--pairs_dir", type=Path, nargs="+", help="more pairs, none of which is held out")
        add("--masked_dir", type=Path, help="photo/ and mask/: photos with all their shadows marked")
        add("--objects_dir", type=Path, help="photo/ and object/: photos with people, animals or things marked")
        add("--photos_dir", type=Path, nargs="+", help="any photos, to cast shadows on and for a teacher to label")
        add("--shadowless", type=Path, help="a text file that names, one a line, those photos that have no cast shadow")
        add("--pages_dir", type=Path, help="photographed pages, to learn what a page looks like")
        add("--teacher", help="a model whose finder labels the photos and the objects' backgrounds")
        add("--resolution", type=positive, default=192, help="side of a training crop, a multiple of 32")
        add("--backbone", help="Hub id to start a new finder from: microsoft/resnet-18, or facebook/dinov2-small")
        add("--attention", action="store_true", help="give a new UNet attention at its coarsest level")
        add("--parts", choices=PARTS, nargs="+", default=list(PARTS), help="what to train")
        add("--freeze_finder", action="store_true", help="leave the finder out of --parts, which is faster")

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        self.parts = set(args.parts) - ({"finder"} if args.freeze_finder else set())
        training, self.held_out = Library.load(args, device)
        self.scenes = Scenes(training, args.resolution)
        self.labels = Labels(self.scenes)

    def build(self) -> EDARestorationPipeline:
        backbone = self.args.backbone or ""
        task = ShadowTask(backbone=backbone if "dino" in backbone.lower() else None)
        if backbone and isinstance(task.finder, ResNetFinder):
            from huggingface_hub import hf_hub_download
            from safetensors.torch import load_file

            task.finder.load_resnet(load_file(hf_hub_download(backbone, "model.safetensors")))
        scheduler = EDAScheduler.for_restoration("residual", 10.0, timestep_spacing="karras", sigma_min=_LAST_SIGMA)
        return EDARestorationPipeline(self.make_network(task), scheduler, task, default_num_inference_steps=1)

    def make_network(self, task: Task) -> ModelMixin:
        return make_unet(task.in_channels, task.out_channels, self.args.widths, add_attention=self.args.attention)

    def start(self, pipeline: Any) -> None:
        super().start(pipeline)
        task = pipeline.task
        remover = nn.ModuleList([pipeline.unet, task.materials])
        for part, module in zip(PARTS, (task.finder, task.selector, remover), strict=True):
            module.requires_grad_(part in self.parts)
        if self.args.teacher:
            teacher = EDARestorationPipeline.from_pretrained(self.args.teacher).to(pipeline.device)
            with torch.autocast(pipeline.device.type, enabled=self.args.mixed_precision in ("bf16", "fp16")):
                self.labels.taught = list(
                    taught(teacher.task, self.scenes.library.photos + self.scenes.library.objects)
                )

    def pretrained_parameters(self, pipeline: Any) -> Iterable[nn.Parameter]:
        finder = pipeline.task.finder
        return finder.backbone.parameters() if isinstance(finder, ResNetFinder) else ()

    def batch(self, pipeline: Any, draws: Draws) -> ShadowBatch:
        count, nothing = self.args.train_batch_size, torch.zeros(0, device=self.device)
        batch = to_remove(self.scenes, count, draws) if "remover" in self.parts else ShadowBatch(nothing, nothing)
        if "finder" in self.parts:
            batch.to_find = to_find(self.labels, _FINDER_PHOTOS * count, draws)
        if "selector" in self.parts:
            batch.to_select = to_select(self.labels, count, draws)
        return batch

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        return self.top_or_one_jump(scheduler, count, draws)

    def objective(self, pipeline: Any, batch: Any, draws: Draws) -> Tensor:
        losses = [super().objective(pipeline, _finished(pipeline, batch, draws), draws)] if len(batch.clean) else []
        losses += [_FINDER_WEIGHT * _finder_loss(pipeline.task, batch.to_find)] if batch.to_find else []
        losses += [_FINDER_WEIGHT * _selector_loss(pipeline.task, batch.to_select, draws)] if batch.to_select else []
        return torch.stack(losses).sum()

    def loss(self, denoised: Tensor, batch: Batch, level: Level) -> Tensor:
        """A page may come out at any even brightness. A tint is small in the squared error, and plain to the eye."""
        assert batch.weight is not None
        error, floor = denoised - batch.clean, self.args.error_floor
        offset = (error * batch.weight).sum((2, 3), keepdim=True) / batch.weight.sum((2, 3), keepdim=True).clamp(min=1)
        error = error - offset * batch.condition["is_page"]
        tint = blur(error - error.mean(1, keepdim=True), 3.0)
        return 0.75 * log_error(error, batch.weight, floor) + 0.25 * log_error(tint, batch.weight, floor / 3)

    def validate(self, pipeline: EDARestorationPipeline) -> Validation:
        return validate(pipeline, self.held_out, self.parts)


@torch.no_grad()
def _finished(pipeline: Any, drawn: ShadowBatch, draws: Draws) -> Batch:
    """The remover's batch, with masks as it will meet them."""
    task, scheduler, source = pipeline.task, pipeline.scheduler, drawn.condition["source"]
    assert drawn.weight is not None
    clean, residual, counted = drawn.clean.float(), drawn.noise.float(), drawn.weight.float()
    truth, mask, ink = (drawn.condition[name].float() for name in ("mask", "hint", "ink"))
    degraded, is_page = clean + residual, source == MaskSource.PAGE
    found, is_unaided = task.find(from_log(degraded)), source == MaskSource.FOUND
    own_masks = _own_masks(task, degraded, found, mask, truth, is_unaided)
    mask = torch.where(is_unaided | (source == MaskSource.SELECTED), own_masks, mask)
    with full_precision(clean):
        settings = ~is_page & ~is_unaided, is_page, ink
        # Away from its shadow a real pair differs by noise and exposure, and deep inside by highlights that the
        # shadowed photo never had. Neither is part of the degradation.
        regions = task.conditions(truth, *settings)
        residual = blur(residual, 1.0).lerp(residual, regions["edge"]) * regions["support"]
        target = degraded - residual
        noise = scheduler.mean_noise(target, residual)
        if draws.chance(_DRAWN_NOISE_SHARE):
            noise = scheduler.sample_noise(target, draws.generator, residual)
        # Weighting by brightness makes an error in the logarithm count as it does in the photo.
        weight = counted * (from_log(clean).clamp(max=1) + 0.1).square()
        condition = task.conditions(mask, *settings) | {"features": _some_withheld(found.features, draws)}
        return Batch(target, noise, condition, weight)


def _own_masks(
    task: ShadowTask, light: Tensor, found: Found, hint: Tensor, truth: Tensor, is_unaided: Tensor
) -> Tensor:
    """The model's mask, unaided or from the hint, or else the truth where that is mostly wrong."""
    chance = resize(found.shadow, truth.shape[2:]).sigmoid()
    selected = probability(task.selector(light, found, torch.where(is_unaided, chance > 0.5, hint), is_unaided))
    torch.clear_autocast_cache()  # It holds copies of their weights that carry no gradient.
    mask = torch.where(is_unaided, (chance + selected) / 2, selected)
    shared, joint = (part.sum((2, 3), keepdim=True) for part in (mask * truth, mask.maximum(truth)))
    return torch.where(shared > _USABLE_OVERLAP * joint, mask, truth)


def _finder_loss(task: ShadowTask, views: ToFind) -> Tensor:
    photos, masks, known, is_page = (part.float() for part in views)
    found = task.finder(photos)
    masks, known = (functional.avg_pool2d(layer, FOLD) for layer in (masks, known))
    page = functional.binary_cross_entropy_with_logits(found.page, is_page.flatten())
    return _mask_loss(found.shadow, masks, known) + _PAGE_WEIGHT * page


def _selector_loss(task: ShadowTask, views: ToSelect, draws: Draws) -> Tensor:
    photos, marked, meant = views.photo.float(), views.marked.float(), views.meant.float()
    with torch.no_grad():
        shadow, page, features = task.finder(photos)
    found = Found(_less_sure(shadow, draws), page, _some_withheld(features, draws))
    is_unaided = views.is_click & (marked.amax((2, 3), keepdim=True) == 0)
    marked = torch.where(is_unaided, resize(found.shadow, marked.shape[2:]) > 0, marked)
    torch.clear_autocast_cache()  # It holds copies of the finder's weights that carry no gradient.
    return _mask_loss(task.selector(to_log(photos), found, marked, views.is_click), meant, torch.ones_like(meant))


def _some_withheld(features: Tensor, draws: Draws) -> Tensor:
    return features * (draws.rand(len(features), 1, 1, 1) > _FEATURELESS_SHARE)


def _less_sure(found: Tensor, draws: Draws) -> Tensor:
    """The finder knows its own training photos too well, and hints matter most where it is wrong."""
    is_changed, fading, lowering = draws.rand(3, len(found), 1, 1, 1)
    blotches = draws.smooth(found.shape[2:], found.shape[2] / 3, len(found))[:, None]
    return torch.where(is_changed < 0.6, found * fading + 3 * blotches - 4 * lowering, found)


def _mask_loss(logits: Tensor, masks: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy, and Dice's overlap, by which a small shadow counts as much as a large one."""
    entropy = functional.binary_cross_entropy_with_logits(logits, masks, known)
    chance, masks = (logits.sigmoid() * known).flatten(1), (masks * known).flatten(1)
    misfit = (chance - masks).square().mean(1) / (chance.square().mean(1) + masks.square().mean(1) + 0.01)
    return entropy + 0.5 * misfit.mean()
