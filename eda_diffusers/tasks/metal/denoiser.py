"""The CT denoiser: features, the network, and heads that mix four versions of a slice.

The versions are guided NMAR, plain NMAR, the state without its fitted beam hardening, and the state. Each is split
into bands of frequency, and the network chooses between them in each band and each block of 2×2 pixels. Tensors in
bands are (batch, band, pixel of a block, H / 2, W / 2).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.filters import asinh, blur, split_bands
from .priors import Priors

FOLD = 2
_BANDS = (0.0, 0.05, 0.13, 0.23, 0.32, 0.41)
"""Their centres, in cycles per pixel."""
_SHADING, _MIDDLE, _FINE = slice(0, 2), slice(2, 4), slice(4, 6)
_SMOOTH, _GRAINY = slice(0, 4), slice(3, 6)

# Features pass through asinh, which is linear below 1 / gain and keeps the strongest streaks in range.
_ANATOMY_GAIN = 5.0
_STREAK_GAIN = 20.0
_SHADING_GAIN = 40.0
_GRAIN_GAIN = 300.0
_GRAIN_BLOCKS = 2.5
"""The width over which grain is averaged."""

_STATE_TRUST = 2.5
"""What the state's log odds gain between the top level and σ = 0, where it holds no more artifact."""
_LARGEST_LIFT = 0.6
_CORRECTION_UNIT = 0.03
"""30 HU. The correction is linear up to about this, and exponential beyond, up to 2200 HU."""

_PIXELS = FOLD**2
IN_CHANNELS = 6 * _PIXELS + 16
"""Six features for each pixel of a block, and sixteen for the block."""
_HEAD_CHANNELS = {"choice": 3 * len(_BANDS), "cut": 4, "lift": 3, "correction": _PIXELS}
OUT_CHANNELS = sum(_HEAD_CHANNELS.values())


class Versions(NamedTuple):
    """In bands: guided NMAR, and how each other version differs from it."""

    guided: Tensor
    plain: Tensor
    fitted: Tensor
    state: Tensor


class Heads(NamedTuple):
    """The network's output, by block."""

    choice: Tensor
    """In each band, the log odds of the three other versions against guided NMAR."""
    cut: Tensor
    """For the four finest bands: how much to lower them, where every version is streaked."""
    lift: Tensor
    """For the three middle bands: how much to raise them, so that edges stay as steep as they were."""
    correction: Tensor
    """For each pixel: what all versions get wrong."""


def _whole_blocks(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    return functional.pad(images, (0, width % FOLD, 0, height % FOLD), "replicate")


def _in_bands(images: Tensor) -> Tensor:
    return torch.stack([functional.pixel_unshuffle(band, FOLD) for band in split_bands(images, _BANDS)], dim=1)


def condition_of(priors: Priors) -> dict[str, Tensor]:
    """All that no step changes, from priors of shape (batch, 1, H, W)."""
    guided, plain, hardening, nearness, metal = map(_whole_blocks, priors)
    tissue = 1 - metal  # The metal's own pixels would ring in every band.
    return {
        "guided": guided,
        "tissue": tissue,
        "guided_bands": _in_bands(guided),
        "plain_bands": _in_bands(plain - guided),
        "hardening_bands": _in_bands(hardening * tissue),
        "place": torch.cat([functional.avg_pool2d(nearness, FOLD), functional.pixel_unshuffle(metal, FOLD)], dim=1),
    }


def versions_of(x: Tensor, left: Tensor, condition: dict[str, Tensor]) -> Versions:
    """`left` is the share of the artifact that the state x still holds."""
    state = _in_bands((_whole_blocks(x) - condition["guided"]) * condition["tissue"])
    fitted = state.addcmul(left[..., None], condition["hardening_bands"], value=-1)
    return Versions(condition["guided_bands"], condition["plain_bands"], fitted, state)


def features(versions: Versions, condition: dict[str, Tensor]) -> Tensor:
    """What the network sees. It is never shown the input beside the state, which would give the residual away."""
    guided, plain, fitted, state = versions
    anatomy, fitted_streaks = guided[:, _SMOOTH].sum(1), fitted[:, _SMOOTH].sum(1)
    by_pixel = {
        "guided NMAR": _ANATOMY_GAIN * anatomy,
        "the fitted state": _ANATOMY_GAIN * (anatomy + fitted_streaks),
        "their difference": _STREAK_GAIN * fitted_streaks,
        "edges": _STREAK_GAIN * guided[:, _MIDDLE].sum(1),
        "fine detail": _STREAK_GAIN * guided[:, _FINE].sum(1),
    }
    # The power outside the metal's trace, against that inside it, tells a scan's own grain from fine streaks.
    grainy = [*guided[:, _GRAINY].unbind(1), *state[:, _GRAINY].unbind(1)]
    grain = torch.stack([band.abs().mean(1) for band in grainy], dim=1)
    by_block = {
        "plain NMAR's streaks": _STREAK_GAIN * plain[:, _SMOOTH].mean(2).sum(1, keepdim=True),
        "the state's streaks": _STREAK_GAIN * state[:, _SMOOTH].mean(2).sum(1, keepdim=True),
        "shading": _SHADING_GAIN * torch.cat([other[:, _SHADING].mean(2) for other in versions[1:]], dim=1),
        "tissue level": guided[:, 0].mean(1, keepdim=True),
        "grain": _GRAIN_GAIN * blur(grain, _GRAIN_BLOCKS),
    }
    levels = [asinh(group) / 2 for group in (by_pixel | by_block).values()]
    return torch.cat([*levels, condition["place"]], dim=1)


def estimate(outputs: Tensor, versions: Versions, left: Tensor) -> Tensor:
    """The clean slice, padded to whole blocks."""
    heads = Heads(*outputs.split(list(_HEAD_CHANNELS.values()), dim=1))
    clean, gains = _correction(heads.correction), _band_gains(heads.cut, heads.lift)
    for band in range(len(_BANDS)):  # One at a time, since a large slice's would not fit in a CPU's cache together.
        choice = heads.choice[:, band :: len(_BANDS)]
        clean = clean.addcmul(gains[:, band, None], _mix(choice, [version[:, band] for version in versions], left))
    return functional.pixel_shuffle(clean, FOLD)


def _mix(choice: Tensor, versions: list[Tensor], left: Tensor) -> Tensor:
    """In one band. Zero gives a near even mix at the top level, and more of the state as σ falls."""
    plain, fitted, state = (2 * choice).chunk(3, dim=1)
    trust = _STATE_TRUST * (1 - left)
    odds = torch.stack([torch.zeros_like(plain), plain - 1, fitted + trust, state + trust])
    mixed, *others = versions
    for share, other in zip(odds.softmax(0)[1:], others, strict=True):
        mixed = mixed.addcmul(share, other)
    return mixed


def _band_gains(cut: Tensor, lift: Tensor) -> Tensor:
    """Zero lowers the fine bands by about a tenth. The two bands of shading always keep a gain of one."""
    gains = cut.new_ones(len(cut), len(_BANDS), *cut.shape[2:])
    gains[:, 2:] -= (3 * cut - 2).sigmoid()
    gains[:, 2:-1] += _LARGEST_LIFT * (3 * lift - 3).sigmoid()
    return gains


def _correction(correction: Tensor) -> Tensor:
    """Zero corrects nothing."""
    return _CORRECTION_UNIT * correction.clamp(-5, 5).sinh()
