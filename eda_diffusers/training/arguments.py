"""The flags that every training script takes, named as in diffusers' own examples."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .recipe import Recipe

_FINE_TUNING_RATE = 1 / 16
"""Of the rate for a new model. A quarter spoils a shipped model within tens of steps on a few pairs."""
_PER_LAUNCH = {
    *("output_dir", "resume_from_checkpoint", "max_train_steps", "max_minutes", "keep"),
    *("checkpointing_steps", "checkpoints_total_limit", "validation_steps", "report_to"),
    *("mixed_precision", "compile", "gradient_checkpointing", "dataloader_num_workers"),
    *("push_to_hub", "hub_model_id", "hub_public"),
}
"""Flags that a resumed run may change, since they say how long and where it runs, and not what it learns."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(recipe: type[Recipe]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=recipe.__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--output_dir", type=Path, default=Path("runs/model"), help="for the pipeline, its checkpoints and logs")
    add("--pretrained_model_name_or_path", help="shipped name, folder or Hub id to fine-tune")
    add("--resume_from_checkpoint", help="a checkpoint folder, or 'latest'; the run's other flags come from it")
    add("--max_train_steps", type=positive, default=20_000, help="optimiser steps in the whole run")
    add("--max_minutes", type=float, help="time budget for this launch; the learning rate decays to fit it")
    add("--train_batch_size", type=positive, default=8, help="images per process and forward pass")
    add("--gradient_accumulation_steps", type=positive, default=1, help="batches per optimiser step")
    add("--rollout_steps", type=positive, default=1, help="sampler steps to follow, and learn from, per batch")
    add("--sampler_share", type=float, default=0.4, help="share of batches that reach their level by sampling")
    add("--learning_rate", type=float, default=2e-3, help="peak rate; a sixteenth of it when fine-tuning by default")
    add("--lr_warmup_steps", type=positive, default=50, help="steps over which the rate rises")
    add("--weight_decay", type=float, default=0.02, help="for convolutions")
    add("--max_grad_norm", type=float, default=1.0, help="gradients are clipped to this norm")
    add("--error_floor", type=float, default=0.01, help="error, in model space, below which the loss flattens")
    add("--ema_decay", type=float, default=0.995, help="of the moving average of weights, which is what is saved")
    add("--mixed_precision", choices=["no", "fp16", "bf16"], help="Accelerate's setting if not given")
    add("--gradient_checkpointing", action="store_true", help="save memory by computing activations twice")
    add("--compile", action="store_true", help="run the network through torch.compile")
    add("--widths", type=positive, nargs="+", default=[32, 48, 64], help="a new UNet's channels, in multiples of 8")
    add("--checkpointing_steps", type=positive, default=500, help="steps between checkpoints")
    add("--checkpoints_total_limit", type=positive, default=2, help="checkpoints to keep")
    add("--validation_steps", type=positive, help="steps between validations; a third of a short run, or 500")
    add("--keep", choices=["best", "last"], default="best", help="which weights to save: by validation, or the last")
    add("--report_to", default="tensorboard", help="one of Accelerate's trackers, such as wandb; all; or none")
    add("--seed", type=int, default=0, help="for the first weights and every draw")
    add("--license", help="the weights' licence for the card, such as cc-by-4.0; a fine-tuned model inherits its own")
    add("--data_terms", help="the training data's credit and terms, for the card")
    add("--push_to_hub", action="store_true", help="upload the pipeline and its card, and nothing else")
    add("--hub_model_id", help="the repository; the name of --output_dir if not given")
    add("--hub_public", action="store_true", help="make a new repository public, not private")
    if recipe.allows_workers:
        add("--dataloader_num_workers", type=int, help="processes that make batches ahead, on the CPU")
    recipe.add_arguments(parser)
    parser.set_defaults(**{"dataloader_num_workers": 0} | recipe.defaults)
    return parser


def parse_arguments(
    recipe: type[Recipe], argv: Sequence[str] | None, stored: dict[str, Any] | None = None
) -> argparse.Namespace:
    """The flags. Those that are not given come from `stored`, a resumed run's settings, which none may contradict."""
    parser = make_parser(recipe)
    if parser.parse_args(argv).pretrained_model_name_or_path:
        parser.set_defaults(learning_rate=parser.get_default("learning_rate") * _FINE_TUNING_RATE)
    types = {action.dest: action.type for action in parser._actions}
    earlier = {name: _typed(value, types[name]) for name, value in (stored or {}).items() if name in types}
    args = parser.parse_args(argv, argparse.Namespace(**earlier))
    for name, value in earlier.items():
        moved = isinstance(value, Path) and not value.exists()  # The data may be elsewhere on another machine.
        if name not in _PER_LAUNCH and not moved and _plain(getattr(args, name)) != _plain(value):
            raise ValueError(
                f"--{name} {getattr(args, name)} contradicts the run's {value}: leave it out, or start a new run from "
                "this one with --pretrained_model_name_or_path"
            )
    return args


def settings_of(args: argparse.Namespace) -> dict[str, Any]:
    """The flags as plain values, for a checkpoint."""
    places = ("output_dir", "resume_from_checkpoint")
    return {name: _plain(value) for name, value in vars(args).items() if name not in places}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value.resolve()) if isinstance(value, Path) else value


def _typed(value: Any, kind: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item, kind) for item in value]
    return Path(value) if kind is Path and value is not None else value
