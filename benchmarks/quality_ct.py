"""The CT card's figures. Real scans have no ground truth, so what was kept is measured beside what was removed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from eda_diffusers import baselines
from eda_diffusers.metrics import psnr
from eda_diffusers.tasks.metal.showcase import windowed_psnr
from eda_diffusers.tasks.metal.units import WINDOW

METAL_HU = 2900
STREAK_PIXELS, LESION_PIXELS = (6, 80), (14, 40)
"""Ranges of distance from the metal."""
FAR_MM = 50
LESIONS, LESION_HU, LESION_RADIUS = 4, 40, 5


def soft_tissue(hu: np.ndarray) -> np.ndarray:
    body = ndimage.binary_fill_holes(ndimage.gaussian_filter(hu.clip(-1000, 300), 4) > -300)
    return ndimage.binary_erosion(body & (np.abs(ndimage.median_filter(hu, 15)) < 200), iterations=3)


def streakiness(hu: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The slope around the metal less that away from it. Streaks radiate, and anatomy averages to about zero."""
    outward, slope = (
        np.stack(np.gradient(ndimage.gaussian_filter(values, width)), axis=-1) @ [1j, 1]
        for values, width in ((distance, 2), (hu.clip(-300, 300), 0.8))
    )
    turned = slope * np.exp(-1j * np.angle(outward))
    return np.abs(turned.imag) - np.abs(turned.real)


def pairs(folder: Path, pattern: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Each scan, its truth, its metal, and the pixels clear of that."""
    for path in sorted(folder.glob(pattern)):
        case = np.load(path)
        metal = case["mask"] > 0
        yield (
            case["metal"].astype("f4"),
            case["clean"].astype("f4"),
            metal,
            ~ndimage.binary_dilation(metal, iterations=2),
        )


def known_cases(folder: Path) -> Iterator[tuple]:
    for pattern in ("real/paired/*.npz", "eval/*.npz"):
        for scan, clean, _, clear in pairs(folder, pattern):
            yield scan, {}, lambda out, clean=clean: out.images[0].clip(*WINDOW) - clean.clip(*WINDOW), clear


def real_scores(restore, path: Path) -> Iterator[tuple[str, float]]:
    scan, mm = np.load(path)["hu"].astype("f4"), float(np.load(path)["mm"])
    result, soft, distance = restore(scan), soft_tissue(scan), ndimage.distance_transform_edt(scan < METAL_HU)

    def between(bounds: tuple[int, int]) -> np.ndarray:
        return soft & (distance > bounds[0]) & (distance < bounds[1])

    if path.parent.name == "streaked":
        before, after = (streakiness(hu, distance)[between(STREAK_PIXELS)].mean() for hu in (scan, result))
        yield "streaks left", max(after / before, 0)
        yield f"streaks left in {path.stem}", max(after / before, 0)
        centres = np.zeros(scan.shape, bool)
        centres.flat[np.random.default_rng(0).choice(np.flatnonzero(between(LESION_PIXELS)), LESIONS)] = True
        from_centre = ndimage.distance_transform_edt(~centres)
        change = restore(scan + LESION_HU * (from_centre < LESION_RADIUS)) - result
        yield "lesion kept", change[from_centre < LESION_RADIUS - 1].mean() / LESION_HU
        return
    far = soft & (distance * mm > FAR_MM)
    before, after = (np.abs(hu - ndimage.gaussian_filter(hu, 1))[far].mean() for hu in (scan, result))
    yield "least grain kept", after / before
    if path.parent.name == "harmless":
        yield "worst shading, HU", np.percentile(np.abs(ndimage.gaussian_filter(result - scan, 3))[far], 99.5)


def scores(pipe, folder: Path) -> Iterator[tuple[str, float]]:
    methods = {"ours": lambda hu, mask=None: pipe(hu, mask=mask).images[0], "NMAR": baselines.nmar}
    for who, restore in methods.items():
        for kind in ("streaked", "noisy", "harmless"):
            for path in sorted(folder.glob(f"real/{kind}/*.npz")):
                yield from ((f"{name}: {who}", value) for name, value in real_scores(restore, path))
    for who, restore in ({"input": lambda hu, mask=None: hu} | methods).items():
        for scan, clean, _, clear in pairs(folder, "real/paired/*.npz"):
            yield f"PSNR, another simulator: {who}", windowed_psnr(restore(scan), clean, clear)
        for scan, clean, metal, clear in pairs(folder, "eval/*.npz"):
            yield f"PSNR, SynDeepLesion: {who}", windowed_psnr(restore(scan), clean, clear)
            low, high = clean.clip(*WINDOW).min(), clean.clip(*WINDOW).max()
            result, truth = (hu.clip(low, high) * ~metal for hu in (restore(scan, metal), clean))
            yield f"PSNR, near its published protocol: {who}", psnr(result, truth, data_range=high - low)
