"""What the subcommands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..io.photo import Photo
from ..io.volume import Volume
from ..pictures import bias_rows, colour, grey, signed
from ..pipelines.restoration import EDARestorationPipeline
from ..tasks import Task
from ..tasks.relight import shrink
from ..tasks.stack import Stack

PREVIEW_TITLES = ("before", "removed", "after")


def load_pipeline(args: argparse.Namespace) -> EDARestorationPipeline:
    pipeline = EDARestorationPipeline.from_pretrained(args.model, dtype=getattr(torch, args.dtype))
    pipeline.set_progress_bar_config(disable=None, delay=2, leave=False)  # Only on a terminal, and for slow inputs.
    pipeline.scheduler.set_timesteps(args.steps)
    if args.threshold is not None:
        if "threshold" not in pipeline.task.config:
            raise ValueError(f"--threshold is for CT models, and {args.model} is not one")
        pipeline.task.register_to_config(threshold=args.threshold)
    if args.compile:
        pipeline.unet.compile()
    try:
        return pipeline.to(args.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"cannot use the device {args.device}: {error}") from error


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists: pass --overwrite to replace it")


def preview_rows(task: Task, before: Any, removed: Any, after: Any) -> list[list[Image.Image]]:
    """Pictures to go under PREVIEW_TITLES."""
    if task.medium == "photo":
        shape = Photo.of(before).pixels.shape[:2]
        size = [max(1, round(n * 512 / max(shape))) for n in shape]
        first, last = (shrink(Photo.of(image), size)[0] for image in (before, after))
        return [[colour(first), signed((first - last).mean(0).numpy(), 0.4), colour(last)]]
    volumes = [Volume.of(image) for image in (before, removed, after)]
    if task.modality == "CT":
        stack = Stack(volumes[0], None, np.inf)
        start, artifact, end = (stack.slices(volume.data)[0].swapaxes(1, 2)[:, ::-1, ::-1] for volume in volumes)
        worst = max(range(len(artifact)), key=lambda index: np.abs(artifact[index]).sum())
        return [[grey(start[worst], -300, 400), signed(artifact[worst], 300), grey(end[worst], -300, 400)]]
    start, field, end = (volume.upright(volume.data)[..., 0] for volume in volumes)
    return bias_rows(start, field, end, [volumes[0].spacing[axis] for axis in volumes[0].orientation[0]])
