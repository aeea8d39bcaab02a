"""The MRI card's figures. N4 gets each mask that might suit it, and its best is what counts."""

from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
from n4 import n4
from scipy import ndimage

from eda_diffusers.io.itk_files import to_itk, voxels_of
from eda_diffusers.metrics import cjv, field_error

GRID_CELLS = 45
"""Across the body, for N4."""
PHANTOM_T1 = np.array([0, 35, 100, 145, 220, 80, 105, 15, 115, 160, 65, 135], "f4")
"""For BrainWeb's twelve classes, of which 1 to 3 are the brain."""
PHANTOM_NOISE = 4.0
LESION_GAIN, LESION_SHARE = 1.25, 0.008


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    image = nib.load(path)
    return image.get_fdata(dtype=np.float32), image.affine


def body_of(voxels: np.ndarray) -> np.ndarray:
    blurred = ndimage.gaussian_filter(voxels, (1.5, 1.5, 0))
    return (voxels > 0) & (blurred > 0.08 * np.quantile(blurred[voxels > 0], 0.98))


def coil(body: np.ndarray, affine: np.ndarray, loops: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Loops at random points of the body's hull, as a field whose log has this deviation in the body."""
    axes = [np.arange(n) * mm for n, mm in zip(body.shape, nib.affines.voxel_sizes(affine), strict=True)]
    inside = np.column_stack([axis[index] for axis, index in zip(axes, np.nonzero(body), strict=True)])[::7]
    centre, size = inside.mean(0), np.ptp(inside, axis=0).max()
    signal = np.zeros(body.shape)
    for direction in rng.normal(size=(loops, 3)):
        place = centre + 1.15 * (inside[((inside - centre) @ direction).argmax()] - centre)
        x, y, z = np.ix_(*((axis - at) ** 2 for axis, at in zip(axes, place, strict=True)))
        signal += rng.uniform(0.3, 1) / (x + y + z + (0.3 * size) ** 2)
    log = np.log(signal)
    return np.exp((log - log[body].mean()) * spread / log[body].std()).astype("f4")


def corrections(pipe, voxels: np.ndarray, affine: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    voxels = voxels.astype("f4")
    image, region = (
        to_itk(values, np.diag([*nib.affines.voxel_sizes(affine), 1])) for values in (voxels, mask.astype("u1"))
    )
    grid_mm = (np.ptp(np.argwhere(mask), axis=0) * image.GetSpacing()).max() / GRID_CELLS
    return {
        "ours": pipe(nib.Nifti1Image(voxels, affine), output_type="np").images[0],
        "N4, body mask": voxels_of(n4(image, region, grid_mm)),
        "N4, Otsu mask": voxels_of(n4(image, None, grid_mm)),
    }


def phantoms(folder: Path) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """A biased scan, its field and its brain, for three strengths of field."""
    rng = np.random.default_rng(0)
    for path in sorted(folder.glob("eval/phantoms/*.nii*")):
        labels = load(path)[0].astype(int)
        clean, brain = ndimage.gaussian_filter(PHANTOM_T1[labels], 0.6), (labels > 0) & (labels < 4)
        for spread in (0, 0.1, 0.2):
            field = coil(brain, np.eye(4), 8, spread, rng)
            real, imaginary = PHANTOM_NOISE * rng.standard_normal((2, *labels.shape), dtype="f4")
            yield np.hypot(clean * field + real, imaginary), field, brain


def known_cases(folder: Path) -> Iterator[tuple]:
    for biased, field, brain in phantoms(folder):

        def error(out, field=field, brain=brain):
            log = np.log(out.degradations[0] / field)
            return log - log[brain].mean()

        yield biased, {}, error, brain


def scores(pipe, folder: Path) -> Iterator[tuple[str, float]]:
    rng = np.random.default_rng(0)
    for path in sorted(folder.glob("real/scans/*.nii*")):
        voxels, affine = load(path)
        body = body_of(voxels)
        plain = corrections(pipe, voxels, affine, body)
        for name, loops, spread in (("array", 8, 0.2), ("surface coil", 1, 0.5)):
            added = corrections(pipe, voxels * coil(body, affine, loops, spread, rng), affine, body)
            yield from ((f"added {name} left over: {who}", field_error(added[who], plain[who], body)) for who in plain)
        for who, result in plain.items():
            yield f"second pass: {who}", field_error(corrections(pipe, result, affine, body)[who], result, body)
        offsets = np.ix_(
            *(
                (np.arange(n) - at) * mm
                for n, at, mm in zip(
                    body.shape, ndimage.center_of_mass(body), nib.affines.voxel_sizes(affine), strict=True
                )
            )
        )
        distance = offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2
        ball = body & (distance <= np.quantile(distance[body], LESION_SHARE))
        for who, result in corrections(pipe, voxels * np.where(ball, LESION_GAIN, 1), affine, body).items():
            gain = np.log(result[body] / plain[who][body])
            yield f"lesion kept: {who}", (gain[ball[body]].mean() - np.median(gain)) / np.log(LESION_GAIN)

    for path in sorted(folder.glob("real/glioma/FLAIR.nii*")):
        (voxels, affine), tumour = load(path), load(next(path.parent.glob("labels.nii*")))[0] > 0
        mirrored = tumour[::-1] & ~tumour & (voxels > 0)
        results = {"input": voxels} | corrections(pipe, voxels, affine, voxels > 0)
        contrast = {who: np.log(np.median(x[tumour]) / np.median(x[mirrored])) for who, x in results.items()}
        yield from ((f"glioma kept: {who}", contrast[who] / contrast["input"]) for who in list(results)[1:])

    for name, pattern in (("heart", "real/hearts/*_labels.nii*"), ("head", "eval/scans/*_tissue.nii*")):
        for path in sorted(folder.glob(pattern)):
            labels = load(path)[0]
            voxels, affine = load(path.with_name(path.name.replace("_labels", "").replace("_tissue", "_T1")))
            second = np.isin(labels, (1, 3)) if name == "heart" else ndimage.binary_erosion(labels == 3)
            results = {"input": voxels} | corrections(pipe, voxels, affine, body_of(voxels))
            yield from ((f"{name} CJV: {who}", cjv(result, labels == 2, second)) for who, result in results.items())

    for biased, field, brain in phantoms(folder):
        for who, result in corrections(pipe, biased, np.eye(4), brain).items():
            yield f"phantom field error: {who}", field_error(result, biased / field, brain)
