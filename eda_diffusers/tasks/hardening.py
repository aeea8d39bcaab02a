"""Fits the streaks that beam hardening makes, so that they go while the anatomy in the metal's trace stays.

A ray's error is mostly a smooth function of its path through metal. A few such functions are reconstructed, and
mixed so as to leave the flattest image, as in empirical beam hardening correction (Kyriakou et al., 2010).
"""

import torch
from torch import Tensor

from ..ops.filters import blur, dilate
from .sinogram import AIR, SliceBeam

_STEP = 3
"""Flatness is judged between samples this far apart, on a grid of every second pixel."""
_EDGE_HU = 15.0
"""A step much larger than this is anatomy, and counts for little."""


def _streak_patterns(hu: Tensor, metal: Tensor) -> Tensor:
    beam, peak = SliceBeam(hu), dilate(hu[None, None], 3)[0, 0].clamp(min=500)
    share = metal * (2 * hu / peak - 0.5).clamp(0, 1)
    paths = beam.project(blur(share, 0.5), 1 - hu.clamp(AIR, 1500) * ~metal / AIR).clamp(min=0)
    path, tissue = (part / part.max().clamp(min=1e-3) for part in (paths[0], blur(paths[1], 8.0)))
    return beam.reconstruct(path, path.square(), (10 * path).log1p(), path * tissue, path.square() * tissue)


def hardening(hu: Tensor, metal: Tensor) -> Tensor:
    """The streaks, in HU, of one slice without padding values."""
    patterns = _streak_patterns(hu, metal)
    clipped = (hu == hu.min()) & (hu.min() > -1030)
    unusable = dilate(metal[None, None].float(), 3) + dilate(clipped[None, None].float(), 1)
    usable = (unusable[0, 0] == 0).float()
    layers = (blur(torch.cat([patterns, hu[None]]) * usable, 1.5) / (blur(usable, 1.5) + 0.05))[:, ::2, ::2]
    pairs = [(layers, usable[::2, ::2]), (layers.mT, usable[::2, ::2].T)]
    steps = [((part[:, _STEP:] - part[:, :-_STEP]) * ok[_STEP:] * ok[:-_STEP]).flatten(1) for part, ok in pairs]
    design, observed = torch.cat(steps, dim=1).double().split([len(patterns), 1])
    scale, weight = design.norm(dim=1, keepdim=True) + 1e-9, torch.ones_like(observed)
    design, ridge = design / scale, 1e-5 * torch.eye(len(design), device=hu.device)
    for _ in range(8):
        mix = torch.linalg.solve((design * weight) @ design.T + ridge * weight.mean(), (design * weight) @ observed.T)
        weight = (1 + ((observed - mix.T @ design) / _EDGE_HU).square()) ** -0.75
    return ((mix / scale).float()[..., None] * patterns).sum(0)
