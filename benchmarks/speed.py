"""Times each task in Python and on the command line, beside its peer, on generated inputs. Needs GNU time."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
import torch
from gaussian import gaussian_sampler
from n4 import n4
from PIL import Image

from eda_diffusers import EDARestorationPipeline, baselines
from eda_diffusers.commands.demo import biased_head, shadowed_photo, slice_with_screws
from eda_diffusers.ops.draws import Draws
from eda_diffusers.pictures import colour

COMMAND = [sys.executable, "-m", "eda_diffusers"]


def warm(name: str, call: Callable[[], object], repeats: int = 5) -> float:
    seconds = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[-repeats:])
    print(f"| {name} | {median:.3f} | |", flush=True)
    return median


def cold(name: str, *command: object) -> None:
    """Through GNU time, since a child of this process would inherit its peak memory."""
    result = subprocess.run(["time", "-f", "%e %M", *map(str, command)], capture_output=True, text=True, check=True)
    seconds, kilobytes = result.stderr.split()[-2:]
    print(f"| {name} | {seconds} | {int(kilobytes) * 1024 / 1e9:.2f} |", flush=True)


def restore(name: str, model: str, source: Path) -> None:
    cold(
        f"{name}, command", *COMMAND, "restore", "--model", model, source, "-o", source.with_name(f"out_{source.name}")
    )


def load(name: str, device: str, dtype: torch.dtype = torch.float32) -> EDARestorationPipeline:
    pipe = EDARestorationPipeline.from_pretrained(name, dtype=dtype).to(device)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def options(name: str, model: str, image: object, device: str) -> None:
    """Times half precision and torch.compile, and says how far each result lies from the CPU's in float32."""
    reference = load(model, "cpu")(image, output_type="np").images[0]
    for dtype, compiled in ((torch.float32, False), (torch.bfloat16, False), (torch.bfloat16, True)):
        pipe = load(model, device, dtype)
        if compiled:
            pipe.unet.compile()
        gap = np.abs(pipe(image, output_type="np").images[0] - reference).mean() / np.ptp(reference)
        warm(f"{name}, {dtype}{', compiled' * compiled}, off by {gap:.1e} of the range", partial(pipe, image), 3)


def mri(folder: Path, args: argparse.Namespace) -> None:
    pipe, scans = load("mri-bias", args.device), folder / "scans"
    for mm in (2.0, 1.0, 0.46):
        voxels = biased_head(Draws(1), mm).degraded
        image = sitk.GetImageFromArray(voxels.T)
        image.SetSpacing([mm] * 3)
        warm(f"MRI {mm} mm {voxels.shape}, Python", partial(pipe, voxels))
        warm(f"MRI {mm} mm, N4", partial(n4, image), 1)
        if mm == 1:
            options("MRI 1 mm", "mri-bias", voxels, args.device)
            warm("MRI 1 mm, Gaussian", gaussian_sampler(pipe, voxels), 1)
    scans.mkdir()
    for index in range(args.scans):
        voxels = (10 * biased_head(Draws(index), 1.0).degraded).astype(np.int16)
        nib.save(nib.Nifti1Image(voxels, np.eye(4)), scans / f"{index}.nii.gz")
    nib.save(nib.Nifti1Image(np.pad(voxels, [(0, 256 - n) for n in voxels.shape]), np.eye(4)), folder / "256.nii.gz")
    restore("MRI 256³", "mri-bias", folder / "256.nii.gz")
    restore(f"MRI, {args.scans} files at 1 mm", "mri-bias", scans)
    cold(
        f"MRI, {args.scans} files at 1 mm, N4", sys.executable, Path(__file__).with_name("n4.py"), scans, folder / "n4"
    )


def ct(folder: Path, args: argparse.Namespace) -> None:
    pipe = load("ct-metal", args.device)
    for size in (256, 1620, 512):
        hu = slice_with_screws(Draws(1), size).degraded
        warm(f"CT {size}² with metal, Python", partial(pipe, hu), 3)
        warm(f"CT {size}² with metal, NMAR", partial(baselines.nmar, hu), 3)
    options("CT 512²", "ct-metal", hu, args.device)
    warm("CT 512², Gaussian", gaussian_sampler(pipe, hu), 1)
    warm("CT, 10 slices of 512² with metal, Python", partial(pipe, np.stack([hu] * 10, axis=2)), 1)
    clean = hu.clip(max=1500)
    warm("CT 512² without metal, Python", partial(pipe, clean))
    (folder / "series").mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index in range(500):
        image = sitk.GetImageFromArray((hu if index < args.metal_slices else clean).T.astype(np.int16))
        tags = {"0008|0060": "CT", "0020|000e": "1.2.3", "0008|0018": f"1.2.3.{index}", "0020|0032": f"0\\0\\{index}"}
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / "series" / f"{index}.dcm"))
        writer.Execute(image)
    restore("CT, one DICOM slice with metal", "ct-metal", shutil.copy(folder / "series" / "0.dcm", folder / "one.dcm"))
    restore(f"CT, 500 DICOM slices, {args.metal_slices} with metal", "ct-metal", folder / "series")


def shadow(folder: Path, args: argparse.Namespace) -> None:
    pipe, photo = load("shadow", args.device), colour(shadowed_photo(Draws(0)).degraded)
    for width, height in ((640, 480), (4000, 3000), (12648, 9486)):
        large, name = photo.resize((width, height), Image.Resampling.BICUBIC), f"Shadow {width}×{height}"
        warm(f"{name}, Python", partial(pipe, large), 3)
        if width == 640:
            options(name, "shadow", large, args.device)
            warm(f"{name}, Gaussian", gaussian_sampler(pipe, large), 1)
        large.save(folder / f"{width}.jpg", quality=95)
        restore(name, "shadow", folder / f"{width}.jpg")


def main() -> None:
    tasks = {task.__name__: task for task in (mri, ct, shadow)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--device", default="cpu", help="for the timings in Python")
    parser.add_argument("--scans", type=int, default=20)
    parser.add_argument("--metal_slices", type=int, default=20)
    args = parser.parse_args()
    print("| Case | Seconds | Peak GB |\n|---|---|---|")
    cold("`--help`", *COMMAND, "--help")
    for name in args.tasks:
        with tempfile.TemporaryDirectory() as folder:
            tasks[name](Path(folder), args)


if __name__ == "__main__":
    main()
