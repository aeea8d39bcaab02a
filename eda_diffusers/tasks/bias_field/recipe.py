"""The training recipe for MRI bias fields."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...bases import SmoothBasis
from ...io.facts import Unfit
from ...io.pairs import find_examples, list_images
from ...io.volume import Volume
from ...ops.draws import Draws
from ...pictures import sheet
from ...pipelines.restoration import EDARestorationPipeline
from ...scheduler import EDAScheduler, Level
from ...simulation.anatomy import Anatomy, made_up_body, made_up_head, made_up_rodent, read_label_map
from ...simulation.coils import random_field
from ...simulation.mri import Acquisition, SimulatedScan, Tissue
from ...simulation.tissue import tissue_from_ct, tissue_from_labels, tissue_from_scan
from ...task import Piece
from ...training.data import load_all
from ...training.recipe import Batch, Recipe, Validation, log_error
from . import showcase
from .task import BiasFieldTask

_PLANES_PER_AXIS = 4
_EVEN_TWIN_SHARE = 0.35
"""Of twins: those with no field, which is what a second pass meets. They teach the steps to come to rest."""
_VALIDATION_SCANS = 24
_CHURN = 9.0
"""Each step then removes nearly all that it finds, and the next one starts over on the result."""
_LAST_SIGMA = 0.6
_BASIS = SmoothBasis(degree=5, decay=2.5, scale=0.5)
"""Cosines are flat at the cube's faces, where a coil's field is steepest, so more of its functions are polynomials."""

Source = Callable[[Draws], Tissue]


class BiasFieldRecipe(Recipe):
    """Trains MRI bias field correction on simulated coils, over label maps, real scans and CT."""

    task_class = BiasFieldTask
    summary = "Removes the bias field from MRI volumes and slices."
    allows_workers = True
    defaults = {
        "output_dir": Path("runs/mri-bias"),
        "widths": [24, 48, 64],
        "train_batch_size": 1,
        "rollout_steps": 2,
        "sampler_share": 1.0,
        "error_floor": 0.005,
        "learning_rate": 1.5e-3,
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--train_data_dir", type=Path, help="NIfTI label maps; made-up heads if not given")
        add("--bodies_dir", type=Path, help="label maps of other anatomy")
        add("--scans_dir", type=Path, nargs="+", help="real scans, which the starting model corrects to be targets")
        add("--ct_dir", type=Path, help="CT slices, which have no bias field, to be given MRI contrast")
        add("--agreement_weight", type=float, default=0.4, help="in the loss, of one result under two fields")
        add("--validation_data_dir", type=Path, help="your own cases: degraded/ and clean/ scans")

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        heads = self._label_maps(args.train_data_dir)
        if len(heads) == 1:
            raise ValueError(f"{args.train_data_dir} needs at least two label maps, one of them for validation")
        self.heads, self.held_out = heads[:-1], heads[-1:]
        self.bodies = self._label_maps(args.bodies_dir)
        slices = [Volume.of(path).data[:, :, 0, 0] for path in (list_images(args.ct_dir) if args.ct_dir else [])]
        self.ct_slices = [torch.from_numpy(hu).to(device) for hu in slices]
        self.judges = load_all(find_examples(args.validation_data_dir, split="validation"), showcase.judge)

    def _label_maps(self, folder: Path | None) -> list[Anatomy]:
        return [read_label_map(path, self.device) for path in list_images(folder)] if folder else []

    def build(self) -> EDARestorationPipeline:
        task = BiasFieldTask()
        spacing = {"timestep_spacing": "karras", "sigma_min": _LAST_SIGMA, "churn": _CHURN}
        scheduler = EDAScheduler.for_restoration(_BASIS, 0.0, **spacing)
        return EDARestorationPipeline(self.make_network(task), scheduler, task)

    def start(self, pipeline: EDARestorationPipeline) -> None:
        """A real scan has no known field. Once corrected, it still teaches the model to undo an added one."""
        super().start(pipeline)
        self.scans: list[tuple[Tensor, Sequence[float]]] = []
        for path in (path for folder in self.args.scans_dir or () for path in list_images(folder)):
            try:
                volume = Volume.of(pipeline(path).images[0])
            except Unfit as error:
                print(f"{path}: passed over, since it is {error.reason}")
                continue
            self.scans.append((torch.from_numpy(volume.data[..., 0]).to(self.device), volume.spacing))

    def _sources(self, heads: Sequence[Anatomy]) -> list[Source]:
        """Kinds of tissue, each repeated as often as it is drawn."""

        def head(draws: Draws) -> Tissue:
            return tissue_from_labels(draws.choice(heads) if heads else made_up_head(draws), draws)

        def scan(draws: Draws) -> Tissue:
            voxels, spacing = draws.choice(self.scans)
            return tissue_from_scan(voxels, spacing, draws)

        return [
            *[head] * 7,
            *[lambda draws: tissue_from_labels(made_up_body(draws), draws)] * 2,
            lambda draws: tissue_from_labels(made_up_rodent(draws), draws),
            *[lambda draws: tissue_from_labels(draws.choice(self.bodies), draws)] * (2 * bool(self.bodies)),
            *[lambda draws: tissue_from_ct(self.ct_slices, draws)] * (5 * bool(self.ct_slices)),
            *[scan] * (5 * bool(self.scans)),
        ]

    def _scan(self, source: Source, scheduler: EDAScheduler, draws: Draws) -> SimulatedScan:
        tissue = source(draws)
        acquisition = Acquisition.random(tissue, draws)
        tissue = acquisition.slab(tissue)
        return acquisition.scan(tissue, random_field(tissue.importance > 0, tissue.spacing, scheduler, draws), draws)

    def batch(self, pipeline: Any, draws: Draws) -> Batch:
        """Twins: each scan, and after it the same one under another field. The cube is laid on the first, as in use."""
        scheduler, pieces, weights, fields, targets = pipeline.scheduler, [], [], [], []
        for _ in range(self.args.train_batch_size):
            scan = self._scan(draws.choice(self._sources(self.heads)), scheduler, draws)
            axes = draws.rng.permutation(3).tolist()
            spacing, flips = [scan.spacing[axis] for axis in axes], [draws.chance(0.5) for _ in axes]
            cube, piece = pipeline.task.lay_cube(scan.voxels.permute(axes), None, spacing, flips)
            other = random_field(scan.importance > 0, scan.spacing, scheduler, draws)
            if draws.chance(_EVEN_TWIN_SHARE):
                other = torch.zeros_like(other)
            weight, *twin_fields = (
                cube.average(part.permute(axes)) for part in (scan.importance, scan.log_field, other)
            )
            pieces += [piece] * 2
            weights += [weight] * 2
            fields += twin_fields
            targets += [piece.state - twin_fields[0]] * 2
        condition, offsets = Piece.join(pieces).condition, draws.rand(len(pieces), 3, 1)
        condition["places"] = (torch.arange(_PLANES_PER_AXIS, device=self.device) + offsets) / _PLANES_PER_AXIS
        noise = torch.stack(fields)[:, None] / scheduler.top_sigma
        return Batch(torch.cat(targets), noise, condition, torch.stack(weights)[:, None])

    def loss(self, denoised: Tensor, batch: Batch, level: Level) -> Tensor:
        """Twins must also agree, which holds for a real scan even where its target is wrong."""
        assert batch.weight is not None
        floor = self.args.error_floor
        error = _field_error(denoised - batch.clean, batch.weight, floor)
        disagreement = _field_error(denoised[::2] - denoised[1::2], batch.weight[::2], floor)
        return error.lerp(disagreement, self.args.agreement_weight)

    def validate(self, pipeline: EDARestorationPipeline) -> Validation:
        errors, rows = [], []
        for judge in self.judges:
            [restored], [found] = pipeline(judge.degraded, return_dict=False)
            errors.append(judge.score(restored)["field error"])
            rows.append(showcase.preview(judge.degraded, found, restored)[0])
        sources = self._sources(self.held_out)
        for index in range(0 if self.judges else _VALIDATION_SCANS):
            scan = self._scan(sources[index % len(sources)], pipeline.scheduler, Draws([index, 1], self.device))
            [restored], [found] = pipeline(scan.voxels, spacing=scan.spacing, return_dict=False)
            errors.append(float((found.log() - scan.log_field)[scan.importance > 0.5].std()))
            rows.append(showcase.preview(scan.voxels, found, restored)[0])
        typical = float(np.exp(np.log(np.add(errors, 1e-9)).mean()))
        scores = {"field error": float(np.mean(errors)), "its geometric mean": typical}
        return Validation(scores, -typical, sheet(rows[:: len(rows) // 6 + 1], ["input", "field", "corrected"]))


def _field_error(error: Tensor, weight: Tensor, floor: float) -> Tensor:
    """Overall brightness cannot be known, so it is no error."""
    axes = (1, 2, 3, 4)
    offset = (error * weight).sum(axes, keepdim=True) / weight.sum(axes, keepdim=True).clamp(min=1e-6)
    return log_error(error - offset, weight, floor)
