"""How metal artifact reduction is shown and scored: its preview, its measures and its demo."""

from typing import Any

import numpy as np
from PIL import Image

from ... import metrics
from ...io.pairs import Example, check_same_size
from ...io.volume import Volume
from ...metrics.judges import Judge, Scores
from ...ops.draws import Draws
from ...ops.filters import dilate
from ...pictures import PICTURE_WIDTH, grey, signed, with_scale
from ...simulation.ct import Scanner
from ...simulation.trunk import made_up_slice
from ...task import Demo, Request
from .stack import Slices, Stack
from .units import WINDOW

SHOWN_HU = (-300.0, 400.0)
_SHOWN_ARTIFACT = 300.0
_BLOOM_PIXELS = 2
_TWELVE_BITS = (-1024, 3071)


def windowed_psnr(hu: Any, clean: Any, region: Any) -> float:
    return metrics.psnr(hu.clip(*WINDOW), clean.clip(*WINDOW), region, WINDOW[1] - WINDOW[0])


def _as_slices(image: Any) -> np.ndarray:
    volume = Volume.of(image)
    return Slices.of(volume).view(volume.data)


def preview(before: Any, removed: Any, after: Any) -> list[list[Image.Image]]:
    """The slice that changed most, as radiologists see it."""
    start, artifact, end = (_as_slices(image)[0].swapaxes(1, 2)[:, ::-1, ::-1] for image in (before, removed, after))
    worst = max(range(len(artifact)), key=lambda index: np.abs(artifact[index]).sum())
    size = PICTURE_WIDTH, round(PICTURE_WIDTH * start.shape[1] / start.shape[2])
    change = signed(artifact[worst], _SHOWN_ARTIFACT).resize(size)
    scaled = with_scale(change, f"{-_SHOWN_ARTIFACT:g} HU", f"+{_SHOWN_ARTIFACT:g} HU")
    return [[grey(start[worst], *SHOWN_HU), scaled, grey(end[worst], *SHOWN_HU)]]


def judge(example: Example, threshold: float | None) -> Judge:
    degraded, clean = (
        Stack.of(example["degraded"], Request(options={"threshold": threshold})),
        Volume.of(example["clean"]),
    )
    check_same_size(degraded.metal, _as_slices(clean.source))
    places = degraded.places
    if not places:
        raise ValueError("the degraded image has no metal")

    def with_metal(image: Any) -> list[np.ndarray]:
        slices = _as_slices(image)
        return [np.nan_to_num(slices[place], nan=WINDOW[0]).clip(*WINDOW) for place in places]

    targets, tissue = with_metal(clean.source), [~degraded.metal[place] for place in places]

    def score(image: Any) -> Scores:
        cases = list(zip(with_metal(image), targets, tissue, strict=True))
        measures = {"PSNR": metrics.psnr, "SSIM": metrics.ssim}
        return {name: float(np.mean([f(*one, WINDOW[1] - WINDOW[0]) for one in cases])) for name, f in measures.items()}

    protocol = "each slice with metal at its own size; range {:g} to {:g} HU; all pixels but the metal's".format(
        *WINDOW
    )
    return Judge(degraded.volume.source, clean.source, protocol, score)


def slice_with_screws(draws: Draws, size: int = 384) -> Demo:
    """Two steel screws in a vertebra, in a field of view of 300 mm."""
    y, x = draws.grid((size, size))
    metal = (x.abs() - 0.13).hypot((y - 0.38) / 2) < 0.028
    pair = Scanner(pixel_mm=300 / size).scan(made_up_slice(size, draws)[None], metal[None].float(), "steel", draws)
    # A volume's axes run right and anterior, where a picture's run down and across.
    layers = (pair[0][0].clamp(*_TWELVE_BITS), pair[1][0], ~dilate(metal, _BLOOM_PIXELS))
    degraded, clean, tissue = (layer.T.flip(0, 1).numpy() for layer in layers)
    return Demo(degraded, "PSNR", lambda hu: windowed_psnr(hu, clean, tissue))
