"""The training recipe for MRI bias fields."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..bases import SmoothBasis
from ..io.pairs import list_images
from ..io.volume import Volume
from ..ops.draws import Draws
from ..pictures import bias_rows, sheet
from ..pipelines.restoration import EDARestorationPipeline
from ..scheduler import EDAScheduler
from ..simulation.anatomy import Anatomy, made_up_body, made_up_head, read_label_map
from ..simulation.mri import SimulatedScan, acquire, add_lesions, coil_field, simulate_scan
from ..tasks.base import Piece
from ..tasks.bias_field import BiasFieldTask
from .recipe import Batch, Recipe

_PLANES_PER_AXIS = 4


class BiasFieldRecipe(Recipe):
    """Trains MRI bias field correction on scans that are simulated from label maps."""

    task_class = BiasFieldTask
    summary = "Removes the bias field from MRI volumes and slices."
    top_share = 0.0
    defaults = {
        "output_dir": Path("runs/mri-bias"),
        "widths": [24, 48, 64],
        "train_batch_size": 1,
        "rollout_steps": 2,
        "sampler_share": 0.9,
        "error_floor": 0.005,
        "learning_rate": 1.5e-3,
    }

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--train_data_dir", type=Path, help="NIfTI label maps; made-up heads if not given")
        parser.add_argument(
            "--scans_dir", type=Path, help="real scans, which the starting model corrects to be targets"
        )

    def __init__(self, args: argparse.Namespace, device: torch.device) -> None:
        super().__init__(args, device)
        heads = []
        if args.train_data_dir:
            heads = [read_label_map(path, device) for path in list_images(args.train_data_dir)]
            if len(heads) < 2:
                raise ValueError(f"{args.train_data_dir} needs at least two label maps, one of them for validation")
        self.heads, self.held_out = heads[:-1], heads[-1:]

    def build(self) -> EDARestorationPipeline:
        task = BiasFieldTask()
        basis = SmoothBasis(decay=2.5, scale=0.5)
        scheduler = EDAScheduler.for_restoration(basis, 0.0, timestep_spacing="karras", sigma_min=0.03)
        return EDARestorationPipeline(task.make_unet(self.args.widths), scheduler, task)

    def start(self, pipeline: EDARestorationPipeline) -> None:
        """A real scan has no known field. Once corrected, it still teaches the model to undo an added one."""
        super().start(pipeline)
        self.scans = []
        for path in list_images(self.args.scans_dir) if self.args.scans_dir else []:
            volume = Volume.of(pipeline(path).images[0])
            voxels = torch.from_numpy(volume.data[..., 0]).nan_to_num(0, 0, 0).clamp(min=0).to(self.device)
            self.scans.append((voxels / voxels[voxels > voxels.mean()].mean(), volume.spacing))

    def _scan(self, draws: Draws) -> SimulatedScan:
        if not self.scans or draws.chance(0.75):
            return simulate_scan(self._anatomy(self.heads, draws), draws)
        voxels, spacing = draws.choice(self.scans)
        voxels = voxels.clone()
        add_lesions(voxels, draws)
        return acquire(voxels, (voxels > 0.35).float(), None, list(spacing), draws, draws.log_uniform(0.002, 0.02))

    def _anatomy(self, heads: list[Anatomy], draws: Draws) -> Anatomy:
        if draws.chance(0.35):
            return made_up_body(draws)
        return draws.choice(heads) if heads and draws.chance(0.95) else made_up_head(draws)

    def batch(self, pipeline: EDARestorationPipeline, draws: Draws) -> Batch:
        assert isinstance(pipeline.task, BiasFieldTask)
        pieces, weights, fields = [], [], []
        for _ in range(self.args.train_batch_size):
            scan = self._scan(draws)
            axes = draws.rng.permutation(3).tolist()
            voxels, spacing = scan.voxels.permute(axes), [scan.spacing[axis] for axis in axes]
            cube, piece = pipeline.task.lay_cube(voxels, None, spacing, [draws.chance(0.5) for _ in axes])
            pieces.append(piece)
            weights.append(cube.sample(scan.importance.permute(axes), None)[0][None, None] * cube.level)
            fields.append(self._noise(pipeline.scheduler, piece, draws))
        clean = Piece.join(pieces)
        offsets = draws.rand(len(pieces), 3, 1)
        clean.condition["places"] = (torch.arange(_PLANES_PER_AXIS, device=self.device) + offsets) / _PLANES_PER_AXIS
        return Batch(clean.state, torch.cat(fields), clean.condition, torch.cat(weights))

    def _noise(self, scheduler: EDAScheduler, piece: Piece, draws: Draws) -> Tensor:
        """N from the basis, or from coils, whose fields it spans only nearly. Weak and absent fields are common."""
        noise = scheduler.sample_noise(piece.state, draws.generator)
        if draws.chance(0.5):
            body, coils = piece.condition["signal"] > 0.5, coil_field(noise.shape[2:], draws)[None, None]
            noise = coils * (0.3 / coils[body].std().nan_to_num(1).clamp(min=0.2))
        return noise * (0 if draws.chance(0.05) else draws.uniform(0.3, 1.4))

    def loss(self, denoised: Tensor, batch: Batch, sigma: Tensor) -> Tensor:
        """Overall brightness cannot be known, so it is no error."""
        error, axes = (denoised - batch.clean) * batch.weight, (1, 2, 3, 4)
        offset = error.sum(axes, keepdim=True) / batch.weight.sum(axes, keepdim=True).clamp(min=1e-6)
        return super().loss(denoised - offset, batch, sigma)

    def validate(self, pipeline: EDARestorationPipeline) -> tuple[dict[str, float], Image.Image]:
        errors: dict[str, list[float]] = {"head field error": [], "body field error": []}
        rows = []
        for index in range(16):
            draws, head = Draws([index, 1], self.device), index % 4 > 0
            anatomy = (self.held_out or [made_up_head(draws)])[0] if head else made_up_body(draws)
            scan = simulate_scan(anatomy, draws)
            region, field = scan.importance > 0.5, coil_field(scan.voxels.shape, draws)
            field = (field - field[region].mean()) * draws.uniform(0, 0.25) / field[region].std()
            biased = (scan.voxels * field.exp()).cpu().numpy()
            [restored], [found] = pipeline(biased, spacing=scan.spacing, return_dict=False)
            error = (np.log(found) - field.cpu().numpy())[region.cpu().numpy()].std()
            errors["head field error" if head else "body field error"].append(float(error))
            rows.append(bias_rows(biased, found, restored, scan.spacing)[0])
        scores = {name: float(np.mean(values)) for name, values in errors.items()}
        return scores, sheet(rows[:4], ["input", "field", "corrected"])
