"""The data flags, checks and splits that the recipes for 2-D images share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from torch import Tensor

from ..io.pairs import ROLES, Example, find_examples, refuse
from ..ops.draws import Draws

T = TypeVar("T")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--train_data_dir", type=Path, help="an imagefolder, paired folders, or clean images")
    source.add_argument("--dataset_name", help="a dataset on the Hub")
    for role in ROLES:
        parser.add_argument(f"--{role}_column", default=role, help=f"the column or subfolder of {role} images")


def examples_from(args: argparse.Namespace) -> list[Example]:
    return find_examples(args.train_data_dir, args.dataset_name, [getattr(args, f"{role}_column") for role in ROLES])


def load_all(examples: Sequence[Example], load: Callable[[Example], T]) -> list[T]:
    """Loads every example, or names all that cannot be."""
    loaded, problems = [], []
    for example in examples:
        try:
            loaded.append(load(example))
        except (OSError, ValueError) as error:
            problems.append(f"{example['name']}: {error}")
    refuse(problems)
    return loaded


def hold_out(examples: Sequence[Example], share: float = 0.1) -> tuple[list[Example], list[Example]]:
    """Splits into training and validation examples, keeping each scene, or each clean image, on one side."""
    keys = [example["clean"] if example.get("scene") is None else example["scene"] for example in examples]
    groups = list(dict.fromkeys(keys))
    if len(groups) == 1:
        raise ValueError("training needs at least two scenes, since one is held out for validation")
    chosen = {
        groups[i]
        for i in np.random.default_rng(0).permutation(len(groups))[: min(max(1, round(share * len(groups))), 32)]
    }
    return tuple(
        [e for e, key in zip(examples, keys, strict=True) if (key in chosen) == held] for held in (False, True)
    )  # type: ignore[return-value]


def random_crop(images: Tensor, size: int, draws: Draws) -> Tensor:
    top, left = (draws.integer(0, n - size) for n in images.shape[-2:])
    return images[..., top : top + size, left : left + size]
