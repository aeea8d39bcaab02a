"""The data flags, checks and splits that the recipes share."""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import numpy as np
from torch import Tensor

from ..io.pairs import ROLES, Example, find_examples, refuse
from ..ops.draws import Draws

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 32
_LOADING_THREADS = 4
"""Decoding lets other threads run, but the Python around it does not, so more gain little."""


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--train_data_dir", type=Path, help="an imagefolder, paired folders, or clean images")
    source.add_argument("--dataset_name", help="a dataset on the Hub")
    parser.add_argument("--validation_data_dir", type=Path, help="your own cases, in the place of held-out ones")
    for role in ROLES:
        parser.add_argument(f"--{role}_column", default=role, help=f"the column or subfolder of {role} images")


def examples_from(args: argparse.Namespace) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those of --validation_data_dir, if it is given."""
    columns = [getattr(args, f"{role}_column") for role in ROLES]
    training = find_examples(args.train_data_dir, args.dataset_name, columns)
    return training, find_examples(args.validation_data_dir, None, columns, "validation")


def load_all[T](examples: Sequence[Example], load: Callable[[Example], T]) -> list[T]:
    """Loads every example, or names all that cannot be."""

    def attempt(example: Example) -> T | Exception:
        try:
            return load(example)
        except (OSError, ValueError) as error:
            return error

    with ThreadPoolExecutor(_LOADING_THREADS) as pool:
        results = list(pool.map(attempt, examples))
    outcomes = zip(examples, results, strict=True)
    refuse([f"{example['name']}: {result}" for example, result in outcomes if isinstance(result, Exception)])
    return cast(list[T], results)


def hold_out(examples: Sequence[Example], given: Sequence[Example] = ()) -> tuple[list[Example], list[Example]]:
    """Training and validation examples. Unless some are `given`, a few scenes, or clean images, are held out."""
    if given:
        return list(examples), list(given)
    scenes = [example["clean"] if example.get("scene") is None else example["scene"] for example in examples]
    distinct = list(dict.fromkeys(scenes))
    if len(distinct) == 1:
        raise ValueError("training needs at least two scenes, since one is held out; or give --validation_data_dir")
    count = min(max(1, round(_HELD_OUT_SHARE * len(distinct))), _MOST_HELD_OUT)
    held = {distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))[:count]}
    pairs = list(zip(examples, scenes, strict=True))
    return [one for one, scene in pairs if scene not in held], [one for one, scene in pairs if scene in held]


def random_crop(images: Tensor, size: int, draws: Draws) -> Tensor:
    top, left = (draws.integer(0, n - size) for n in images.shape[-2:])
    return images[..., top : top + size, left : left + size]
