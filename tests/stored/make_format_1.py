"""Writes format-1.tar.xz: a tiny run of each task, with an input and its result. Run it with de72797 installed."""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from eda_diffusers.commands import demo
from eda_diffusers.simulation.draws import Draws
from eda_diffusers.training.bias_field import BiasFieldRecipe
from eda_diffusers.training.digits import DigitsRecipe
from eda_diffusers.training.metal import MetalRecipe
from eda_diffusers.training.restoration import RestorationRecipe
from eda_diffusers.training.shadow import ShadowRecipe
from PIL import Image

from eda_diffusers.training.loop import train


class CompressibleShadowRecipe(ShadowRecipe):
    def build(self):
        """The finder has 3 million weights. Repeating a few of them lets the archive stay small."""
        pipeline = super().build()
        for weight in pipeline.task.finder.parameters():
            weight.data = weight.data.flatten()[torch.arange(weight.numel()) % 61].view_as(weight)
        return pipeline


def write_runs(folder):
    photo = (demo.shadowed_photo(Draws(0)).degraded.permute(1, 2, 0) * 255).byte().numpy()[::4, ::4]
    for index in range(3):
        clean = photo[10 * index : 10 * index + 32, :32]
        for role, values in (("clean", clean), ("degraded", clean // 2 + 8 * index)):
            (folder / "pairs" / role).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(folder / "pairs" / role / f"{index}.png")
    (folder / "mnist").mkdir()
    (folder / "mnist/images-idx3-ubyte").write_bytes(bytes(16) + bytes(range(196)) * 32)
    (folder / "mnist/labels-idx1-ubyte").write_bytes(bytes(8) + bytes(range(8)))

    pairs = f"--resolution 16 --train_data_dir {folder / 'pairs'}"
    head = demo.biased_head(Draws(0), 8.0).degraded.round()
    scan = demo.slice_with_screws(Draws(0), 256).degraded.round()
    runs = {
        "bias-field": (BiasFieldRecipe, "", head, None),
        "metal": (MetalRecipe, "--simulations 1", scan, scan >= 3000),
        "shadow": (CompressibleShadowRecipe, "--resolution 32 --freeze_finder", photo, photo.mean(2) < 70),
        "patch": (RestorationRecipe, f"{pairs} --basis_eta inf --license research-only", photo, None),
        "pattern": (RestorationRecipe, f"{pairs} --basis smooth", photo, None),
        "digits": (DigitsRecipe, f"--variant class --train_data_dir {folder / 'mnist'}", None, None),
    }
    for name, (recipe, flags, image, mask) in runs.items():
        shared = f"--widths 8 --train_batch_size 1 --max_train_steps 3 --lr_warmup_steps 1 --output_dir {folder / name}"
        pipeline = train(recipe, f"{shared} {flags}".split())
        if image is None:
            case = {"result": pipeline(class_labels=3, generator=torch.manual_seed(0), output_type="np").images[0]}
        else:
            case = {"image": image, "result": pipeline(image, mask=mask).images[0]}
        np.savez(folder / name / "case.npz", **case, **({} if mask is None else {"mask": mask}))


def anonymous(member):
    member.uname, member.gname, member.mtime = "", "", 0
    return None if member.name.endswith("logs") else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(Path(scratch))
        with tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz") as archive:
            archive.add(scratch, ".", filter=anonymous)
