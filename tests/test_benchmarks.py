"""Every benchmark runs, at a tiny size. Nothing here judges a time."""

import re

import numpy as np
import pytest
from diffusers import DDPMPipeline, DDPMScheduler
from helpers import BIASED, BODY, EVEN, ROOT, python, save, write_pairs
from PIL import Image

from eda_diffusers.networks import make_unet


def rows(script, *arguments):
    """The table that it prints, as each row's first cell and its first number."""
    printed = python(ROOT / "benchmarks" / f"{script}.py", *arguments)
    return {
        name: float(value) for name, value in re.findall(r"^\| (.+?) \|[ |]* (-?[\d.]+(?:e-?\d+)?) \|", printed, re.M)
    }


def test_speed(tmp_path):
    assert len(rows("speed", "--size", "tiny", "--tasks", "mri", "ct", "shadow")) == 11
    save(BIASED, tmp_path / "a.nii")
    assert list(rows("speed", "--files", tmp_path))[1:] == ["1 files, command", "1 files, N4"]


def test_training():
    assert list(rows("training", "--steps", 1, "--widths", 8, "--train_batch_size", 1)) == ["MRI", "CT", "Shadow"]


def test_comparison(tmp_path):
    write_pairs(tmp_path / "train")
    write_pairs(tmp_path / "test", count=1)
    table = rows("comparison", tmp_path, tmp_path / "runs", "--steps", 2, "--widths", 8, "--resolution", 48)
    assert len(table) == 6 and table["Refusion"] == 100


def test_generation(tmp_path):
    (tmp_path / "images-idx3").write_bytes(bytes(16) + bytes(range(196)) * 32)
    (tmp_path / "labels-idx1").write_bytes(bytes(8) + bytes(range(8)))
    DDPMPipeline(make_unet(3, 3, [8], sample_size=8), DDPMScheduler()).save_pretrained(tmp_path / "ddpm")
    flags = "--mnist_dir", tmp_path, "--ddpm", tmp_path / "ddpm", "--digits", 2, "--repeats", 1
    differences = re.findall(r"largest difference (\S+)", python(ROOT / "benchmarks" / "generation.py", *flags))
    assert len(differences) == 2 and max(map(float, differences)) < 1e-3


def write_data(task, folder, screws, photo):
    if task == "mri":
        labels = (BODY * np.where(EVEN > 800, 3, 2)).astype("u1")
        for name, values in {"real/scans/a": BIASED, "eval/phantoms/a": labels}.items():
            save(values[::2, ::2, ::2], folder / f"{name}.nii", mm=5)
        return "added array left over: ours", "added array left over: N4, Otsu mask"
    if task == "ct":
        for name in ("streaked", "paired"):
            (folder / "real" / name).mkdir(parents=True)
        np.savez(folder / "real/streaked/a.npz", hu=screws.degraded, mm=1.5)
        np.savez(
            folder / "real/paired/a.npz", metal=screws.degraded, clean=screws.degraded * 0, mask=screws.degraded > 3000
        )
        return "streaks left: ours", "PSNR, another simulator: NMAR"
    for name in ("everyday", "pairs", "pages", "dark_things"):
        for role, values in {"photo": photo, "clean": photo[::-1], "mask": photo[..., 0] < 80}.items():
            (folder / "real" / name / role).mkdir(parents=True)
            Image.fromarray(values).save(folder / "real" / name / role / "a.png")
    return "everyday: the same after clicks", "pages, PSNR: ours"


@pytest.mark.parametrize("task", ["mri", "ct", "shadow"])
def test_quality(task, screws, photo, tmp_path):
    expected = write_data(task, tmp_path, screws, photo)
    assert rows("quality", task, tmp_path, "--steps", 1).keys() >= set(expected)
    assert len(rows("quality", task, tmp_path, "--steps", 1, "--ensemble_size", 2)) == 2
