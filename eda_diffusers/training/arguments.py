"""The flags that every training script takes, named as in diffusers' own examples."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .recipe import Recipe


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments(recipe: type[Recipe], argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=recipe.__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--output_dir", type=Path, help="folder for the pipeline, its checkpoints and TensorBoard logs")
    add("--pretrained_model_name_or_path", help="shipped name, folder or Hub id to fine-tune")
    add("--resume_from_checkpoint", help="a checkpoint folder, or 'latest'")
    add("--max_train_steps", type=_positive, default=20_000, help="optimiser steps in the whole run")
    add("--max_minutes", type=float, help="time budget for this launch; the learning rate decays to fit it")
    add("--train_batch_size", type=_positive, default=8, help="images per process and forward pass")
    add("--gradient_accumulation_steps", type=_positive, default=1, help="batches per optimiser step")
    add("--rollout_steps", type=_positive, default=1, help="sampler steps to follow, and learn from, per batch")
    add("--sampler_share", type=float, default=0.4, help="share of batches that reach their level by sampling")
    add("--learning_rate", type=float, default=2e-3, help="peak rate; a quarter of it when fine-tuning by default")
    add("--lr_warmup_steps", type=_positive, default=50, help="steps over which the rate rises")
    add("--weight_decay", type=float, default=0.02, help="for convolutions")
    add("--max_grad_norm", type=float, default=1.0, help="gradients are clipped to this norm")
    add("--error_floor", type=float, default=0.01, help="error, in model space, below which the loss flattens")
    add("--ema_decay", type=float, default=0.995, help="of the moving average of weights, which is what is saved")
    add("--mixed_precision", choices=["no", "fp16", "bf16"], help="Accelerate's setting if not given")
    add("--compile", action="store_true", help="run the UNet through torch.compile")
    add("--widths", type=_positive, nargs="+", help="channels at each level of a new UNet, in multiples of 8")
    add("--checkpointing_steps", type=_positive, default=500, help="steps between checkpoints")
    add("--checkpoints_total_limit", type=_positive, default=2, help="checkpoints to keep")
    add("--validation_steps", type=_positive, default=500, help="steps between validations")
    add("--seed", type=int, default=0, help="for the first weights and every draw")
    add("--license", help="the weights' licence for the card, such as cc-by-4.0; a fine-tuned model inherits its own")
    add("--data_terms", help="the training data's credit and terms, for the card")
    add("--push_to_hub", action="store_true", help="upload the pipeline and its card, and nothing else")
    add("--hub_model_id", help="the repository; the name of --output_dir if not given")
    add("--hub_public", action="store_true", help="make a new repository public, not private")
    recipe.add_arguments(parser)
    parser.set_defaults(**recipe.defaults)
    if parser.parse_args(argv).pretrained_model_name_or_path:
        parser.set_defaults(learning_rate=parser.get_default("learning_rate") / 4)
    return parser.parse_args(argv)
