"""The shadow cards' figures. PSNR is taken at 256×256, as shadow papers take it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.color import rgb2lab

from eda_diffusers.io.pairs import find_examples
from eda_diffusers.metrics import psnr

LIFTED = 1.2
"""A pixel counts as brightened above this gain."""
EDGE_PIXELS, RIM_PIXELS, CLICKS = 6, 20, 3
WIDE_SHARE = 0.03


def cases(folder: Path) -> Iterator[dict[str, np.ndarray]]:
    """Each photo of a set, with its mask and its clean twin where the set has them."""
    for path in sorted(folder.glob("photo/*")):
        files = {twin.parent.name: twin for twin in folder.glob(f"*/{path.stem}.*")}
        yield {role: read(file, role == "mask") for role, file in files.items()}


def read(path: Path, is_mask: bool = False) -> np.ndarray:
    return np.asarray(Image.open(path).convert("1" if is_mask else "RGB", dither=Image.Dither.NONE))


def small(photo: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(photo).resize((256, 256), Image.Resampling.BICUBIC)) / 255


def brightened(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    black = 0.02 * 255
    return after.mean(2) + black > LIFTED * (before.mean(2) + black)


def deepest_points(mask: np.ndarray) -> list[tuple[int, int]]:
    """One in each of the largest shadows."""
    regions, _ = ndimage.label(mask)
    largest = np.argsort(np.bincount(regions.ravel())[1:])[::-1][:CLICKS] + 1
    depths = (ndimage.distance_transform_edt(np.pad(regions == region, 1))[1:-1, 1:-1] for region in largest)
    return [tuple(int(n) for n in np.unravel_index(depth.argmax(), mask.shape)[::-1]) for depth in depths]


def step_across_edge(photo: np.ndarray, mask: np.ndarray) -> float | None:
    """The median LAB distance from just inside the shadow to the nearest pixel that is clear of it."""
    distance, nearest = ndimage.distance_transform_edt(
        ndimage.binary_dilation(mask, iterations=EDGE_PIXELS), return_indices=True
    )
    rim = ndimage.binary_erosion(mask, iterations=EDGE_PIXELS, border_value=1) & (distance < RIM_PIXELS)
    lab = ndimage.gaussian_filter(rgb2lab(photo), 2, axes=(0, 1))
    return float(np.median(np.linalg.norm(lab[rim] - lab[*nearest[:, rim]], axis=1))) if rim.any() else None


def known_cases(folder: Path) -> Iterator[tuple]:
    for case in cases(folder / "real" / "pairs"):
        yield (
            case["photo"],
            {"mask": case["mask"]},
            lambda out, case=case: out.images[0] - case["clean"] / 255,
            case["mask"],
        )


def scores(pipe, folder: Path) -> Iterator[tuple[str, float]]:
    def restore(photo: np.ndarray, **hints) -> np.ndarray:
        return pipe(photo, **hints).images[0]

    for case in cases(folder / "real" / "everyday"):
        photo, mask = case["photo"], case["mask"]
        lifted = brightened(photo, restore(photo))
        yield "everyday: most of the shadow lifted", lifted[mask].mean() > 0.5
        clicked = brightened(photo, restore(photo, points=deepest_points(mask)))
        yield "everyday: the same after clicks", clicked[mask].mean() > 0.5
        yield "everyday: lit area brightened", lifted[~ndimage.binary_dilation(mask, iterations=EDGE_PIXELS)].mean()
        if step_across_edge(photo, mask) is not None:
            yield "everyday: LAB step, input", step_across_edge(photo, mask)
            yield "everyday: LAB step, mask given", step_across_edge(restore(photo, mask=mask), mask)
    for case in cases(folder / "real" / "dark_things"):
        yield "dark things brightened", brightened(case["photo"], restore(case["photo"])).mean() > 0.02

    for case in cases(folder / "real" / "pairs"):
        photo, mask, clean = case["photo"], case["mask"], small(case["clean"])
        wide = ndimage.distance_transform_edt(~mask) < WIDE_SHARE * photo.shape[1]
        rows, columns = (
            np.maximum.accumulate(line) & np.maximum.accumulate(line[::-1])[::-1] for line in (mask.any(1), mask.any(0))
        )
        yield "other camera, PSNR: input", psnr(small(photo), clean)
        for name, hint in (("no mask", None), ("mask", mask), ("wide mask", wide), ("box", rows[:, None] & columns)):
            yield f"other camera, PSNR: {name}", psnr(small(restore(photo, mask=hint)), clean)

    for case in cases(folder / "real" / "pages"):
        photo, clean = small(case["photo"]), small(case["clean"])
        paper = ndimage.median_filter(ndimage.maximum_filter(photo, 5, axes=(0, 1)), 11, axes=(0, 1))
        for name, page in (
            ("input", photo),
            ("dilated median", photo / (paper + 1e-3)),
            ("ours", small(restore(case["photo"]))),
        ):
            yield f"pages, PSNR: {name}", psnr((page * clean.mean((0, 1)) / page.mean((0, 1))).clip(0, 1), clean)

    for example in find_examples(folder / "eval") if (folder / "eval").is_dir() else ():
        photo, clean = read(example["degraded"]), small(read(example["clean"]))
        yield "SRD, PSNR: input", psnr(small(photo), clean)
        for name, hint in (("no mask", None), ("mask", example["mask"])):
            yield f"SRD, PSNR: {name}", psnr(small(restore(photo, mask=hint)), clean)
