"""MRI of any contrast without a bias field: from a label map, from CT, or from a corrected scan."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur, resize
from .anatomy import CSF, GREY, WHITE, Anatomy
from .mri import Tissue

_SIDE = (85, 115)
"""The range of a volume's longest side, in voxels: enough for the working cube, and quick to make."""
_BRAIN_CONTRASTS = {
    "T1": ((0.1, 0.4), (0.55, 0.85), (1, 1)),
    "T2": ((1.1, 2.2), (0.8, 0.8), (0.45, 0.72)),
    "FLAIR": ((0.05, 0.4), (1, 1), (0.7, 0.92)),
    "any": ((0.1, 1.3), (0.3, 1.2), (0.3, 1.2)),
}
"""The ranges of the intensities of CSF, grey matter and white matter."""
_BRAIN_CONTRAST_DRAWS = ("T1", "T1", "T1", "T2", "T2", "FLAIR", "any")
"""Each stands here as often as it is drawn."""
_MOST_T1_JITTER = 0.07
_PURE_TISSUE_SHARE = 0.15
"""Of heads: those with only CSF, grey and white matter, as in a phantom."""
_T1_SCALP_SHARE, _SCALP_JITTER, _SCALP_GAINS = 0.7, 0.3, (0.6, 1.5)
"""Under most contrasts the scalp and the neck look much as they do under T1."""
_WHITE_TEXTURES, _GREY_ROUGHNESS, _SCALP_ROUGHNESS = (0.004, 0.04), (1, 2.2), 1.7
"""White matter is the most uniform tissue, and nothing outside the brain is very uniform."""
_DIMMEST_BRAIN = 0.03
_LESION_COUNTS, _LESION_RADII, _LESION_CONTRASTS = (0, 0, 1, 1, 2, 4), (0.03, 0.17), (0.1, 0.7)
"""A radius is a share of the longest side, and a contrast a difference of logarithms."""
_LESION_CENTRES, _LESION_STRETCH, _MOST_RAGGEDNESS = (0.25, 0.75), (0.75, 1.3), 0.15
_LESION_OUTLINE = 0.8
"""Its squared radius in its window, which leaves room for the ragged edge."""
_DIMMEST_GREY_T1, _DIMMEST_WHITE_T1 = 70, 133
_PURE_WHITE_T1 = 150
_DARK = 0.1
"""A tissue below this, such as bone, says little about the field, and errors in it do not count."""
_OUTSIDE_BRAIN_IMPORTANCE = 0.15
_EPI_SHARE, _EPI_BRIGHTEST_SCALP, _EPI_DIMMING = 0.15, 0.8, (0.15, 0.4)
"""In this share of heads fat is suppressed and the echo is long, as in EPI, so little but the brain gives a signal."""
_CT_TISSUES = {
    "air": (-1000, (0, 0)),
    "lung": (-400, (0.01, 0.1)),
    "fat": (-105, (0.15, 1.4)),
    "fat's edge": (-70, None),
    "fluid": (5, (0.15, 1.4)),
    "muscle": (55, (0.15, 0.7)),
    "organ": (130, (0.2, 1.2)),
    "marrow": (260, (0.15, 1.1)),
    "cortex": (700, (0.02, 0.15)),
}
"""Each tissue's HU, and the range of its MRI intensity; None repeats the one before."""
_CT_EXTRA_SIDE = 30
"""A stack is thin, so it can afford more voxels across than a volume."""
_CT_SLICES, _CT_THICKNESS, _CT_VIEW = (8, 40), (1, 2.5), (0.6, 1)
"""The thickness is in pixels, and the view is the share of the CT's side that is kept."""
_CT_GRAIN_PIXELS = (0.8, 1.5)
"""A CT's grain is blurred away, since a steep contrast would make speckle of it."""
_ORGAN_DRIFT, _DETAIL_DRIFT = 0.04, 0.012
"""How far anatomy moves between slices, in half sides."""
_CT_TEXTURE, _CT_TEXTURE_VOXELS = (0.005, 0.06), (1.5, 5)
"""MRI shows texture within organs that are flat in CT."""


def tissue_from_labels(anatomy: Anatomy, draws: Draws) -> Tissue:
    """A label map with a random pose, contrast, texture and lesions."""
    labels, spacing = _posed(anatomy, draws)
    levels, texture = _body_contrast(anatomy, draws) if anatomy.t1 is None else _head_contrast(anatomy, draws)
    levels[0] = 0
    # Each tissue mixes the two textures in its own way, or their common part would itself be a bias field.
    fine, coarse = (draws.smooth(labels.shape, draws.uniform(*length))[0] for length in ((1.5, 4), (5, 20)))
    grain = _look_up(texture, labels) * fine + _look_up(0.6 * texture * draws.normal(len(texture)), labels) * coarse
    voxels = blur(_with_lesions(_look_up(levels, labels) * grain.exp(), draws), draws.uniform(0.2, 0.75), ndim=3)

    brain = torch.ones_like(levels) if anatomy.brain is None else anatomy.brain.float()
    importance = _look_up(brain.clamp(min=_OUTSIDE_BRAIN_IMPORTANCE) * (levels > _DARK), labels)
    kept = torch.ones_like(voxels)
    if anatomy.brain is not None and draws.chance(0.3):
        kept = _look_up(brain, labels)
    elif draws.chance(0.15):
        kept = blur((labels > 0).float(), 1, ndim=3)
    return Tissue(voxels, [spacing] * 3, importance, kept)


def tissue_from_scan(voxels: Tensor, spacing: Sequence[float], draws: Draws) -> Tissue:
    """A real scan that has been corrected, with another contrast and with lesions."""
    strides = [math.ceil(n / (1.5 * _SIDE[1])) for n in voxels.shape]
    voxels = voxels[:: strides[0], :: strides[1], :: strides[2]].nan_to_num(0, 0, 0).clamp(min=0)
    voxels = (voxels / voxels[voxels > voxels.mean()].mean()) ** draws.log_uniform(0.85, 1.2)
    spacing = [mm * stride for mm, stride in zip(spacing, strides, strict=True)]
    kept = (voxels > 0).float()
    importance = (blur(voxels, 1, ndim=3) > _DARK) * kept
    return Tissue(_with_lesions(voxels, draws), spacing, importance, kept, has_noise=True)


def tissue_from_ct(slices: Sequence[Tensor], draws: Draws) -> Tissue:
    """A CT slice drawn out into a stack whose anatomy drifts, and mapped from HU to a random contrast."""
    hu = max((draws.choice(slices) for _ in range(2)), key=torch.numel)
    side, depth = draws.integer(*_SIDE) + _CT_EXTRA_SIDE, draws.integer(*_CT_SLICES)
    knots = [knot for knot, _ in _CT_TISSUES.values()]
    levels: list[float] = []
    for _, bounds in _CT_TISSUES.values():
        levels.append(levels[-1] if bounds is None else draws.uniform(*bounds))
    smooth = blur(hu.clamp(min=-1000), draws.uniform(*_CT_GRAIN_PIXELS)).cpu().numpy()
    plane = resize(torch.from_numpy(np.interp(smooth, knots, levels)).to(hu)[None, None], (side, side))

    shape = (depth, side, side)
    _, y, x = draws.grid(shape)
    drift = _ORGAN_DRIFT * draws.smooth(shape, side / 5, 2) + _DETAIL_DRIFT * draws.smooth(shape, side / 20, 2)
    grid = torch.stack([x + drift[0], y + drift[1]], dim=-1) * draws.uniform(*_CT_VIEW)
    voxels = functional.grid_sample(plane.expand(depth, -1, -1, -1), grid, align_corners=False)[:, 0]
    voxels = voxels / voxels[voxels > voxels.mean()].mean()
    voxels *= (draws.log_uniform(*_CT_TEXTURE) * draws.smooth(shape, draws.uniform(*_CT_TEXTURE_VOXELS))[0]).exp()
    importance = (voxels > 1.5 * _DARK).float()
    return Tissue(
        _with_lesions(voxels, draws), [draws.uniform(*_CT_THICKNESS), 1, 1], importance, torch.ones_like(voxels)
    )


def _posed(anatomy: Anatomy, draws: Draws) -> tuple[Tensor, float]:
    """The labels turned, stretched and mirrored, and their new spacing."""
    stored = np.array(anatomy.labels.shape)
    step = max(stored.max() / draws.uniform(*_SIDE), 1)
    shape = [round(n / step * draws.uniform(1, 1.08)) for n in stored]
    turn = Rotation.from_rotvec(draws.rng.normal(size=3) * 0.13).as_matrix() * draws.rng.uniform(0.92, 1.1, 3) * step
    turn[:, 0] *= draws.choice([-1, 1])
    offsets = [axis * n / 2 for axis, n in zip(draws.grid(shape), shape, strict=True)]
    padded = functional.pad(anatomy.labels, (1,) * 6)
    index = torch.zeros(shape, dtype=torch.int32, device=draws.device)
    for row, n in zip(turn, padded.shape, strict=True):
        x, y, z = (float(k) * offset for k, offset in zip(row, offsets, strict=True))
        index = index * n + (x + n / 2 + y + z).clamp_(0, n - 1).int()
    return _look_up(padded.flatten(), index).int(), step * anatomy.spacing


def _look_up(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index.flatten()).view(index.shape)


def _any_contrast(count: int, roughest: float, draws: Draws) -> tuple[Tensor, Tensor]:
    """Each tissue's intensity, and the relative strength of its texture."""
    levels = 0.08 + 1.3 * draws.rand(count) ** 1.5
    return levels, draws.log_uniform(0.01, roughest) * (0.7 * draws.normal(count)).exp()


def _body_contrast(anatomy: Anatomy, draws: Draws) -> tuple[Tensor, Tensor]:
    """Many labels are of one tissue, such as muscle, so there are only a few distinct intensities."""
    count = int(anatomy.labels.max()) + 1
    levels, texture = _any_contrast(count, 0.2, draws)
    kinds = (draws.rand(count) * min(draws.integer(4, 12), count)).long()
    return (levels[kinds] * (0.04 * draws.normal(count)).exp() if count > 12 else levels), texture


def _head_contrast(anatomy: Anatomy, draws: Draws) -> tuple[Tensor, Tensor]:
    """Each brain tissue lies between CSF, grey and white matter as it does under T1."""
    assert anatomy.t1 is not None and anatomy.brain is not None
    count = len(anatomy.t1)
    levels, texture = _any_contrast(count, 0.12, draws)
    ranges = _BRAIN_CONTRASTS[draws.choice(_BRAIN_CONTRAST_DRAWS)]
    csf, grey, white = (draws.uniform(*bounds) for bounds in ranges)
    t1 = anatomy.t1 * (1 + draws.uniform(0, _MOST_T1_JITTER) * draws.normal(count))
    if draws.chance(_PURE_TISSUE_SHARE):
        t1 = torch.where(anatomy.brain & (t1 > _DIMMEST_GREY_T1), torch.where(t1 > _DIMMEST_WHITE_T1, WHITE, GREY), t1)
    towards_csf, towards_white = (t1 - GREY) / (CSF - GREY), (t1 - GREY) / (WHITE - GREY)
    inside = grey + torch.where(t1 < GREY, towards_csf * (csf - grey), towards_white * (white - grey))
    if draws.chance(_T1_SCALP_SHARE):
        levels = anatomy.t1 / WHITE * (_SCALP_JITTER * draws.normal(count)).exp() * draws.uniform(*_SCALP_GAINS)
    if draws.chance(_EPI_SHARE):
        levels = levels.clamp(max=_EPI_BRIGHTEST_SCALP) * draws.uniform(*_EPI_DIMMING)
    levels = torch.where(anatomy.brain, inside.clamp(min=_DIMMEST_BRAIN), levels)
    white_texture = draws.log_uniform(*_WHITE_TEXTURES)
    brain_texture = white_texture * torch.where(anatomy.t1 > _PURE_WHITE_T1, 1, draws.uniform(*_GREY_ROUGHNESS))
    return levels, torch.where(anatomy.brain, brain_texture, _SCALP_ROUGHNESS * texture)


def _with_lesions(voxels: Tensor, draws: Draws) -> Tensor:
    """Brightens or darkens a few sharp-edged lumps in place, which a correction must leave as they are."""
    for _ in range(draws.choice(_LESION_COUNTS)):
        size = draws.uniform(*_LESION_RADII) * max(voxels.shape)
        window = []
        for n in voxels.shape:
            centre, radius = draws.uniform(*_LESION_CENTRES) * n, size * draws.uniform(*_LESION_STRETCH)
            window.append(slice(max(0, round(centre - radius)), round(centre + radius) + 1))
        lump = voxels[*window]
        x, y, z = draws.grid(lump.shape)
        ragged = draws.uniform(0, _MOST_RAGGEDNESS) * draws.smooth(lump.shape, size)[0]
        inside = x.square() + y.square() + z.square() + ragged < _LESION_OUTLINE
        lump *= 1 + inside * math.expm1(draws.choice([-1, 1]) * draws.log_uniform(*_LESION_CONTRASTS))
    return voxels
