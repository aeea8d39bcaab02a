"""A task, a basis and a recipe of your own: `python examples/custom_task.py --max_minutes 1`.

It removes the column stripes of an infrared sensor, whose every column has its own offset. The stripes are the
noise pattern, so the model trains on clean photos alone. To load it again, import this file first:

    import custom_task
    pipe = EDARestorationPipeline.from_pretrained("runs/destripe")
"""

from dataclasses import dataclass
from pathlib import Path

import torch

from eda_diffusers import Basis, EDARestorationPipeline, EDAScheduler, Option, Recipe, Task, train
from eda_diffusers.io.photo import Photo
from eda_diffusers.metrics import psnr
from eda_diffusers.networks import run_network
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.tiles import tiled
from eda_diffusers.simulation.samples import sample_photos
from eda_diffusers.task import Piece, Restored
from eda_diffusers.training.data import random_crop
from eda_diffusers.training.recipe import Batch, Validation

CONTRAST = 8
"""Brings the photo's fine detail to about unit size for the network."""


@dataclass(frozen=True)
class ColumnBasis(Basis):
    """One pattern for each column. Fields are saved with the scheduler."""

    deviation: float = 0.1

    def weight_shape(self, shape):
        return shape[0], 1, 1, shape[3]

    def combine(self, weights, shape, residual=None):
        return self.deviation * weights.expand(shape)


class DestripeTask(Task):
    """The arguments of `__init__` are saved with the pipeline, as `self.config`."""

    in_channels = out_channels = 1
    options = (Option("amount", "how much of the stripes to remove", default=1.0, limits=(0, 1)),)

    def __init__(self, tile=32):
        super().__init__()

    def read(self, image, request):
        return Photo.of(image)

    def encode(self, subject):
        yield Piece(subject.tensor().mean(1, keepdim=True).to(self.device))

    def predict(self, network, x, level, condition):
        def stripes(tiles):
            return run_network(network, CONTRAST * (tiles - tiles.mean((2, 3), keepdim=True)), level.timestep)

        offsets = tiled(stripes, x, self.config.tile, overlap=8).mean(2, keepdim=True) / CONTRAST
        return offsets.expand_as(x) / level.sigma

    def decode(self, subject, states, request):
        stripes = request.options["amount"] * (subject.tensor().mean(1, keepdim=True) - next(states))
        image = subject.like(subject.painted(subject.tensor() - stripes), request.output_type)
        return Restored(image, stripes[0, 0].numpy(), {"summary": f"stripes of {stripes.std():.3f} removed"})


class DestripeRecipe(Recipe):
    """Trains stripe removal on scikit-image's sample photos."""

    task_class = DestripeTask
    summary = "Removes column stripes."
    top_share = 1.0
    defaults = {"output_dir": Path("runs/destripe"), "widths": [16, 24], "max_train_steps": 500, "sampler_share": 0.0}

    def __init__(self, args, device):
        super().__init__(args, device)
        *self.photos, self.held_out = (
            Photo.of(one).tensor().mean(1, keepdim=True).to(device) for one in sample_photos()
        )

    def build(self):
        task, scheduler = DestripeTask(), EDAScheduler.for_restoration(ColumnBasis(), basis_eta=0.0)
        return EDARestorationPipeline(self.make_network(task), scheduler, task, default_num_inference_steps=1)

    def batch(self, pipeline, draws):
        tile = pipeline.task.config.tile
        clean = torch.cat(
            [random_crop(draws.choice(self.photos), tile, draws) for _ in range(self.args.train_batch_size)]
        )
        return Batch(clean, pipeline.scheduler.sample_noise(clean, draws.generator))

    def validate(self, pipeline):
        draws, scheduler = Draws(0, self.device), pipeline.scheduler
        clean = random_crop(self.held_out, 128, draws)
        striped = scheduler.add_noise(clean, scheduler.sample_noise(clean, draws.generator), len(scheduler) - 1)
        before, after = (psnr(image, clean[0]) for image in (striped[0], pipeline(striped[0]).images[0]))
        return Validation({"PSNR of the input": before, "PSNR": after}, merit=after)


if __name__ == "__main__":
    train(DestripeRecipe)
