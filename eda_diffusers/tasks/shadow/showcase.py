"""The shadow demo."""

from functools import partial

from ...io.photo import Photo
from ...metrics import psnr
from ...ops.draws import Draws
from ...simulation.samples import sample_photos
from ...simulation.shadows import Shadow
from ...task import Demo

_SKY_LIT = Shadow(depth=0.75, blue=0.1, softness=0.005)


def shadowed_photo(draws: Draws) -> Demo:
    """A wavy band of shadow across a cat."""
    clean = Photo.of(sample_photos(("chelsea",))[0]).tensor()
    y, x = draws.grid(clean.shape[2:])
    outline = ((x + 0.5 * y + 0.1 * (4 * y).sin() - 0.15).abs() < 0.25).float()
    degraded, _ = _SKY_LIT.cast(clean, outline[None, None], draws)
    return Demo(degraded[0], "PSNR", partial(psnr, reference=clean[0]))
