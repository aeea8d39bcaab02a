"""A run's batches: made as they are needed, or ahead of time by other processes."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from ..ops.draws import Draws
from ..pipelines.base import EDAPipeline
from .recipe import Batch, Recipe


@dataclass
class Batches(Dataset[Any]):
    """Each batch depends only on the seed, its number and the process that trains on it."""

    recipe: Recipe
    pipeline: EDAPipeline
    """On the recipe's device."""
    process: int

    def seed(self, number: int) -> list[int]:
        step, part = divmod(number, self.recipe.args.gradient_accumulation_steps)
        return [self.recipe.args.seed, step, part, self.process]

    @torch.no_grad()
    def __getitem__(self, number: int) -> Any:
        """The batch's class and its fields, since a loader can pin the tensors of a dict only."""
        batch = self.recipe.batch(self.pipeline, Draws(self.seed(number), self.recipe.device))
        return type(batch), vars(batch)

    def starting_at(self, step: int, device: torch.device) -> Generator[tuple[Batch, Draws]]:
        """Each batch on the training device, with the draws for its loss."""
        args = self.recipe.args
        first, workers = step * args.gradient_accumulation_steps, args.dataloader_num_workers
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=count(first),
            collate_fn=tuple,
            num_workers=workers,
            pin_memory=bool(workers) and device.type == "cuda",
            multiprocessing_context="fork" if workers else None,  # A recipe's data is shared, and not copied.
            worker_init_fn=lambda _: os.setpgrp(),  # Ctrl-C must reach only the trainer, which saves before it ends.
            generator=torch.Generator(),  # Or the loader would draw from the generator that dropout uses.
        )
        for number, (kind, fields) in enumerate(loader, first):
            batch = kind(**send_to_device(fields, device, non_blocking=device.type == "cuda"))
            yield batch, Draws([*self.seed(number), 1], device)
