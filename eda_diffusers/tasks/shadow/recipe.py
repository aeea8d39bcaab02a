"""The training recipe for shadows: the finder, the selector of hinted shadows, and the network that removes them."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...ops.draws import Draws
from ...ops.filters import blur, resize
from ...ops.log_domain import to_log
from ...pipelines.restoration import EDARestorationPipeline
from ...scheduler import EDAScheduler, Level
from ...simulation.hints import random_hint, roughen
from ...task import Request
from ...training.arguments import positive
from ...training.data import add_data_arguments
from ...training.recipe import Batch, Recipe, Validation, log_error
from .cues import FOLD
from .finder import ResNetFinder
from .library import Library
from .scenes import Labelled, Scenes
from .selector import click_at, probability
from .task import ShadowTask
from .validation import validate

PARTS = ("finder", "selector", "remover")
_FINDER_PHOTOS = 2
"""The finder sees this many photos for each one that the others see, since finding is the hardest part."""
_FINDER_WEIGHT, _PAGE_WEIGHT = 3.0, 0.1
_PAGE_SHARE = 0.2
_MASK_SOURCES = ("exact", "rough", "found", "selected", "selected")
"""Where the remover's masks come from, so that it learns to live with the others' mistakes."""
_LAST_SIGMA = 0.3
_FEATURE_STEP = 1 / 8
"""Normalised features seldom pass 16, so a byte holds them in steps of this."""


class View(NamedTuple):
    """A photo for the finder, in bytes, since thousands are kept."""

    layers: Tensor
    """The photo, its mask, and where that is known."""
    features: Tensor
    is_page: bool

    @classmethod
    def of(cls, labelled: Labelled, features: Tensor) -> Self:
        layers = (255 * torch.cat(labelled[:3], dim=1)).round().clamp(0, 255).byte()
        return cls(layers, (features.float() / _FEATURE_STEP).round().clamp(-127, 127).char(), labelled.is_page)


@dataclass
class ShadowBatch(Batch):
    """The remover's images, and those of the other parts."""

    to_find: list[View] = field(default_factory=list)
    to_select: list[Labelled] = field(default_factory=list)


class ShadowRecipe(Recipe):
    """Trains shadow removal on real pairs and masks, and on shadows that it casts on photos and pages."""

    task_class = ShadowTask
    summary = "Removes cast shadows from photos, with or without a mask."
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
        add("--finder_views", type=positive, default=4000, help="views to keep a DINOv2's features of, 1.2 MB each")
        add("--parts", choices=PARTS, nargs="+", default=list(PARTS), help="what to train")
        add("--freeze_finder", action="store_true", help="leave the finder out of --parts, which is faster")

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        self.parts = set(args.parts) - ({"finder"} if args.freeze_finder else set())
        training, self.held_out = Library.load(args, device)
        self.scenes = Scenes(training, args.resolution)
        self.kept_view = cache(lambda finder, index: self._view(finder, Draws([index, args.seed, 5], device)))

    def build(self) -> EDARestorationPipeline:
        backbone = self.args.backbone or ""
        task = ShadowTask(backbone=backbone if "dino" in backbone.lower() else None)
        if backbone and isinstance(task.finder, ResNetFinder):
            from huggingface_hub import hf_hub_download
            from safetensors.torch import load_file

            task.finder.load_resnet(load_file(hf_hub_download(backbone, "model.safetensors")))
        scheduler = EDAScheduler.for_restoration("residual", 10.0, timestep_spacing="karras", sigma_min=_LAST_SIGMA)
        return EDARestorationPipeline(self.make_network(task), scheduler, task, default_num_inference_steps=1)

    def start(self, pipeline: Any) -> None:
        super().start(pipeline)
        for part, module in zip(PARTS, (pipeline.task.finder, pipeline.task.selector, pipeline.unet), strict=True):
            module.requires_grad_(part in self.parts)
        if self.args.teacher:
            teacher = EDARestorationPipeline.from_pretrained(self.args.teacher).to(self.device)
            library = self.scenes.library
            with self._autocast():
                labelled = [_taught(teacher.task, stored) for stored in library.photos + library.objects]
            self.scenes.taught = [layers for layers in labelled if layers is not None]

    def pretrained_parameters(self, pipeline: Any) -> Iterable[nn.Parameter]:
        finder = pipeline.task.finder
        return finder.backbone.parameters() if isinstance(finder, ResNetFinder) else ()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=self.args.mixed_precision in ("bf16", "fp16"))

    def _view(self, finder: Any, draws: Draws) -> View:
        labelled = self.scenes.labelled(draws)
        with self._autocast():
            return View.of(labelled, finder.frozen_features(labelled.photo))

    def batch(self, pipeline: Any, draws: Draws) -> ShadowBatch:
        count, finder = self.args.train_batch_size, pipeline.task.finder
        nothing = torch.zeros(0, device=self.device)
        batch = self._to_remove(pipeline, draws) if "remover" in self.parts else ShadowBatch(nothing, nothing)
        for _ in range(_FINDER_PHOTOS * count if "finder" in self.parts else 0):
            if isinstance(finder, ResNetFinder):
                batch.to_find.append(self._view(finder, draws))
            else:
                batch.to_find.append(self.kept_view(finder, draws.integer(0, self.args.finder_views - 1)))
        batch.to_select = [self.scenes.shadowed(draws) for _ in range(count if "selector" in self.parts else 0)]
        return batch

    def _mask_for(self, task: ShadowTask, photo: Tensor, truth: Tensor, draws: Draws) -> tuple[Tensor, bool]:
        """A mask as the remover will meet them, and whether it counts as a user's."""
        source = draws.choice(_MASK_SOURCES)
        if source in ("exact", "rough") or not truth.any():
            return roughen(truth, draws) if source == "rough" else truth, True
        with self._autocast():
            found = task.finder(photo, task.finder.frozen_features(photo)).shadow
            mask = resize(found, truth.shape[2:]).sigmoid()
            if source == "selected":
                hint = random_hint(truth, draws, whole=True).marked
                mask = probability(
                    task.selector(to_log(photo), found, hint, torch.zeros_like(truth[..., :1, :1]).bool())
                )
        # A mask that is mostly wrong would only teach the remover to do too little.
        is_usable = (mask * truth).sum() > 0.5 * mask.maximum(truth).sum()
        return mask if is_usable else truth, source == "selected"

    def _to_remove(self, pipeline: Any, draws: Draws) -> ShadowBatch:
        task, rows = pipeline.task, []
        for _ in range(self.args.train_batch_size):
            is_page = draws.chance(_PAGE_SHARE)
            (clean, degraded, truth, ink), counted = (
                self.scenes.page(draws) if is_page else (self.scenes.pair(draws), 1)
            )
            mask, given = (truth, False) if is_page else self._mask_for(task, degraded, truth, draws)
            flags = (torch.tensor([flag], device=self.device) for flag in (given, is_page))
            # Weighting by brightness makes an error in the logarithm count as it does in the photo.
            weight = counted * (clean.clamp(max=1) + 0.1).square()
            rows.append((clean, degraded, truth, weight, mask, *flags, 0 * clean if ink is None else ink))
        clean, degraded, truth, weight, mask, *settings = map(torch.cat, zip(*rows, strict=True))
        # Away from its shadow a real pair differs by noise and exposure, and deep inside by highlights that the
        # shadowed photo never had. Neither is part of the degradation.
        regions, residual = task.conditions(truth, *settings), to_log(degraded) - to_log(clean)
        residual = blur(residual, 1.0).lerp(residual, regions["edge"]) * regions["support"]
        target, scheduler = to_log(degraded) - residual, pipeline.scheduler
        noise = scheduler.sample_noise(target, draws.generator, residual)
        noise = noise if draws.chance(0.2) else scheduler.mean_noise(target, residual)
        return ShadowBatch(target, noise, task.conditions(mask, *settings), weight)

    def timesteps(self, scheduler: EDAScheduler, count: int, draws: Draws) -> Tensor:
        return self.top_or_one_jump(scheduler, count, draws)

    def objective(self, pipeline: Any, batch: Any, draws: Draws) -> Tensor:
        losses = [super().objective(pipeline, batch, draws)] if len(batch.clean) else []
        losses += [_FINDER_WEIGHT * _finder_loss(pipeline.task, batch.to_find, draws)] if batch.to_find else []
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
def _taught(teacher: ShadowTask, stored: Tensor) -> Tensor | None:
    """A photo with the teacher's mask, which never covers a marked object. Pages have no mask."""
    scene = teacher.read(stored[0, :3], Request())
    if scene.condition["is_page"]:
        return None
    mask = resize(scene.condition["mask"], stored.shape[2:]) * (255 - stored[:, 3:] if stored.shape[1] > 3 else 255)
    return torch.cat([stored[:, :3], mask.round().byte()], dim=1)


def _finder_loss(task: ShadowTask, views: list[View], draws: Draws) -> Tensor:
    layers, features = torch.cat([view.layers for view in views]), torch.cat([view.features for view in views])
    if draws.chance(0.5) and features.ndim == 4:  # Kept features are nearly those of the mirror image, mirrored.
        layers, features = layers.flip(3), features.flip(3)
    photos, masks, known = (layers / 255).split([3, 1, 1], dim=1)
    found = task.finder(photos, features * _FEATURE_STEP)
    masks, known = (functional.avg_pool2d(layer, FOLD) for layer in (masks, known))
    is_page = torch.tensor([float(view.is_page) for view in views], device=photos.device)
    page = functional.binary_cross_entropy_with_logits(found.page, is_page)
    return _mask_loss(found.shadow, masks, known) + _PAGE_WEIGHT * page


def _selector_loss(task: ShadowTask, views: list[Labelled], draws: Draws) -> Tensor:
    photos = torch.cat([view.photo for view in views])
    hints = [random_hint(view.mask, draws) for view in views]
    marked = torch.cat([hint.marked if hint.click is None else click_at(*hint.click, photos) for hint in hints])
    is_click = torch.tensor([hint.click is not None for hint in hints], device=photos.device).view(-1, 1, 1, 1)
    with torch.no_grad():
        found = task.finder(photos, task.finder.frozen_features(photos)).shadow
    torch.clear_autocast_cache()  # It holds copies of the finder's weights that carry no gradient.
    found = _less_sure(found, draws)
    meant = torch.cat([hint.meant for hint in hints])
    return _mask_loss(task.selector(to_log(photos), found, marked, is_click), meant, torch.ones_like(meant))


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
