"""Times each task in Python and on the command line, beside its peer.

python benchmarks/speed.py                   # on generated inputs
python benchmarks/speed.py --files MY_SCANS  # MRI against N4, on your own 3-D scans
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from n4 import n4
from PIL import Image
from timing import COMMAND, cold, warm, warm_seconds

from eda_diffusers import baselines
from eda_diffusers.cli.common import load_pipeline
from eda_diffusers.io.sorting import Sorter
from eda_diffusers.ops.draws import Draws
from eda_diffusers.pictures import colour
from eda_diffusers.tasks.bias_field.showcase import biased_head
from eda_diffusers.tasks.metal.showcase import slice_with_screws
from eda_diffusers.tasks.shadow.showcase import shadowed_photo

N4 = [sys.executable, Path(__file__).with_name("n4.py")]
SIZES = {
    "usual": {"head mm": (1.0, 0.46), "slice": (512, 1620), "slices": 500, "photo": (640, 4000, 12648)},
    "tiny": {"head mm": (8.0,), "slice": (64,), "slices": 2, "photo": (64,)},
}
"""The last of each kind is ten times the usual input."""
METAL_EVERY = 25


def load(name: str, args: argparse.Namespace):
    pipe = load_pipeline(name, args.device, args.dtype)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def restore(name: str, model: str, output: Path, source: Path, args: argparse.Namespace) -> None:
    if args.command_repeats:
        command = [*COMMAND, "restore", "--model", model, source, "-o", output, "--overwrite"]
        cold(f"{name}, command", *command, "--device", args.device, "--dtype", args.dtype, repeats=args.command_repeats)


def own_scans(folder: Path, args: argparse.Namespace) -> None:
    items = Sorter("volume", "MR").sort([args.files])
    paths = [item.source for item in items if isinstance(item.source, Path) and not (item.passed_over or item.error)]
    pipe, ratios, used = load("mri-bias", args), [], []
    for path in paths:
        image = sitk.ReadImage(path, sitk.sitkFloat32)
        try:
            ours = warm_seconds(partial(pipe, image), 3)
        except ValueError:
            continue
        theirs = warm_seconds(partial(n4, image), 1)
        print(f"| {path.name} {image.GetSize()}, Python; N4 takes {theirs:.2f} | {ours:.3f} | |", flush=True)
        ratios.append(theirs / ours)
        used.append(path)
    ours = cold(
        f"{len(used)} files, command", *COMMAND, "restore", "--model", "mri-bias", *used, "-o", f"{folder}/ours/"
    )
    theirs = cold(f"{len(used)} files, N4", *N4, folder / "n4", *used)
    median = statistics.median(ratios)
    print(f"\nIn Python, {median:.1f}x N4 at the median, from {min(ratios):.1f}x to {max(ratios):.1f}x.")
    print(f"From file to file, {theirs / ours:.1f}x.")


def mri(folder: Path, args: argparse.Namespace) -> None:
    pipe = load("mri-bias", args)
    for mm in SIZES[args.size]["head mm"]:
        voxels, path = (10 * biased_head(Draws(1), mm).degraded).astype(np.int16), folder / f"{mm}.nii.gz"
        nib.save(nib.Nifti1Image(voxels, np.diag([mm, mm, mm, 1])), path)
        warm(f"MRI {voxels.shape}, Python", partial(pipe, voxels))
        restore(f"MRI {voxels.shape}", "mri-bias", folder / f"out_{path.name}", path, args)


def write_series(folder: Path, slices: list[np.ndarray]) -> Path:
    folder.mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index, hu in enumerate(slices):
        image = sitk.GetImageFromArray(hu.T.astype(np.int16))
        tags = {"0008|0060": "CT", "0020|000e": "1.2.3", "0008|0018": f"1.2.3.{index}", "0020|0032": f"0\\0\\{index}"}
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{index}.dcm"))
        writer.Execute(image)
    return folder


def ct(folder: Path, args: argparse.Namespace) -> None:
    pipe, sizes = load("ct-metal", args), SIZES[args.size]
    slices = [slice_with_screws(Draws(1), side).degraded for side in sizes["slice"]]
    for hu in slices:
        warm(f"CT {len(hu)}² with metal, Python", partial(pipe, hu), 5)
        warm(f"CT {len(hu)}² with metal, NMAR", partial(baselines.nmar, hu), 5)
    hu = slices[0]
    warm(f"CT, 10 slices of {len(hu)}² with metal, Python", partial(pipe, np.stack([hu] * 10, axis=2)), 1)
    restore("CT, one DICOM slice with metal", "ct-metal", folder / "a", write_series(folder / "one", [hu]), args)
    series = [hu if index < sizes["slices"] / METAL_EVERY else hu.clip(max=1000) for index in range(sizes["slices"])]
    name = f"CT, {len(series)} DICOM slices, one in {METAL_EVERY} with metal"
    restore(name, "ct-metal", folder / "b", write_series(folder / "series", series), args)


def shadow(folder: Path, args: argparse.Namespace, model: str = "shadow") -> None:
    pipe, photo = load(model, args), colour(shadowed_photo(Draws(0)).degraded)
    for width in SIZES[args.size]["photo"]:
        large, name = (
            photo.resize((width, width * 3 // 4), Image.Resampling.BICUBIC),
            f"`{model}`, {width}×{width * 3 // 4}",
        )
        warm(f"{name}, Python", partial(pipe, large))
        large.save(folder / f"{width}.jpg", quality=95)
        restore(name, model, folder / f"out_{width}.jpg", folder / f"{width}.jpg", args)


def main() -> None:
    tasks = {"mri": mri, "ct": ct, "shadow": shadow, "shadow-large": partial(shadow, model="shadow-large")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=Path, help="a folder of MRI in NIfTI, NRRD or MetaImage")
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--size", choices=SIZES, default="usual")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--command_repeats", type=int, default=1, help="runs of each command; 0 times only Python")
    args = parser.parse_args()
    print("| Case | Seconds | Peak GB |\n|---|---|---|")
    if not args.files and args.command_repeats:
        cold("`--help`", *COMMAND, "--help", repeats=args.command_repeats)
        hidden = "import sys; sys.modules.update(transformers=None, peft=None)"
        cold(
            "Importing `UNet2DModel`, without transformers",
            sys.executable,
            "-c",
            f"{hidden}; from diffusers import UNet2DModel",
            repeats=args.command_repeats,
        )
    for task in [own_scans] if args.files else [tasks[name] for name in args.tasks]:
        with tempfile.TemporaryDirectory() as folder:
            task(Path(folder), args)


if __name__ == "__main__":
    main()
