"""What the subcommands share."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from ..pipelines.restoration import EDARestorationPipeline
from .parser import known_options

PREVIEW_TITLES = ("before", "removed", "after")


def load_pipeline(
    model: str, device: str | None = None, dtype: str = "float32", compiled: bool = False
) -> EDARestorationPipeline:
    pipeline = EDARestorationPipeline.from_pretrained(model, dtype=getattr(torch, dtype))
    pipeline.set_progress_bar_config(disable=None, delay=2, leave=False)  # Only on a terminal, and for slow inputs.
    if compiled:
        pipeline.unet.compile()
    try:
        return pipeline.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))  # type: ignore[no-any-return]
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"cannot use the device {device}: {error}") from error


def call_options(args: argparse.Namespace, pipeline: EDARestorationPipeline) -> dict[str, Any]:
    """The arguments of the pipeline's call that the flags give. They are checked before any input is read."""
    options = {
        "num_inference_steps": args.steps,
        "ensemble_size": 1 if args.ensemble_size is None else args.ensemble_size,
    }
    if args.steps is not None:
        pipeline.scheduler.set_timesteps(args.steps)
    offered = {option.name: option for option in pipeline.task.options}
    for option in known_options():
        if (value := getattr(args, f"option_{option.name}")) is None:
            continue
        if option.name not in offered:
            raise ValueError(f"{args.model} takes no {option.switch}")
        options[option.name] = offered[option.name].checked(value)
    return options


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists: pass --overwrite to replace it")
