"""What several test modules share."""

import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from eda_diffusers import EDARestorationPipeline, train
from eda_diffusers.simulation.samples import sample_photos

ROOT = Path(__file__).parents[1]
MRI = "restore", "--model", "mri-bias"
CT = "restore", "--model", "ct-metal"
SHADOW = "restore", "--model", "shadow"
TINY = "--widths 8 8 --resolution 32 --train_batch_size 2 --lr_warmup_steps 2"

_X, _Y, _Z = np.meshgrid(*(np.linspace(-1, 1, n) for n in (40, 44, 16)), indexing="ij")
BODY = (_X / 0.85) ** 2 + (_Y / 0.9) ** 2 + (_Z / 1.2) ** 2 < 1
EVEN = BODY * np.where(np.sin(8 * _X + 1) * np.sin(7 * _Y) * np.cos(4 * _Z) > 0, 1000, 650)
BIASED = np.rint(
    EVEN * np.exp(0.25 * _X - 0.2 * _Y + 0.25 * _Z) + BODY * np.random.default_rng(0).normal(0, 9, BODY.shape)
)
"""A small scan of two tissues, whose field error is 0.18."""


def is_corrected(voxels):
    return np.log(voxels[BODY] / EVEN[BODY]).std() < 0.04


@cache
def shipped(name):
    pipeline = EDARestorationPipeline.from_pretrained(name)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def save(values, path, mm=2.5):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(values.astype("f4") if values.dtype == float else values, np.diag([mm, mm, mm, 1])), path)
    return path


def voxels(path):
    return nib.load(path).get_fdata()


def write_pairs(folder, degrade=lambda clean, rng: 0.6 * clean + 0.3, names=("degraded", "clean"), count=12):
    source, rng = sample_photos(("astronaut",))[0][::3, ::3] / 255, np.random.default_rng(0)
    for index in range(count):
        clean = source[8 * index : 8 * index + 48, 9 * index : 9 * index + 48]
        for name, values in zip(names, (degrade(clean, rng), clean), strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray((values * 255).round().astype("u1")).save(folder / name / f"{index}.png")
    return folder


def run(recipe, output, flags, *more):
    return train(recipe, ["--output_dir", str(output), *flags.split(), *map(str, more)])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def python(*arguments, cwd=None, **variables):
    """Runs Python in a process of its own, and returns what it printed. It must succeed."""
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def in_two_processes(*arguments):
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {free_port()}"
    return python(*launch.split(), *arguments, ACCELERATE_USE_CPU="1")
