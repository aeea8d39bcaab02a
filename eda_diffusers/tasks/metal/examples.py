"""Training examples for the CT denoiser: a pair with its priors, its target and its weights, and crops of it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ...ops.draws import Draws
from ...ops.filters import blur, dilate
from ...simulation.metal_pairs import MetalPair
from .priors import priors_of
from .segmentation import find_metal, metal_threshold
from .units import to_state

_NEAR_METAL_PIXELS, _NEAR_METAL_WEIGHT = 24, 2.0
_GIVEN_MASK_SHARE = 0.2
"""Of examples: those that get the true metal, as from a user's mask, in place of what is found."""
_FAINT_METAL = 0.1
"""A pixel with this share of metal looks nothing like the tissue under it."""
_BODY_HU = -500.0
_SOFT_TISSUE_HU = 250.0
_LESIONS, _LESION_RADII, _LESION_HU = 5, (3, 8), (25, 70)
_LESION_DISTANCES = (6, 36)
"""From the metal, in pixels."""
_SITE_STRIDE = 4


def _faint_lesions(hu: Tensor, metal: Tensor, draws: Draws) -> Tensor:
    """Small discs of low contrast, in HU, in the soft tissue around the metal."""
    near, far = (dilate(metal, distance) for distance in _LESION_DISTANCES)
    sites = (far & ~near & (blur(hu, 2.0).abs() < _SOFT_TISSUE_HU)).nonzero().tolist()
    y, x = (torch.arange(float(n), device=hu.device) for n in hu.shape)
    lesions = torch.zeros_like(hu)
    for _ in range(_LESIONS if sites else 0):
        row, column = draws.choice(sites)
        disc = (draws.uniform(*_LESION_RADII) - (y[:, None] - row).hypot(x - column)).clamp(0, 1)
        lesions += draws.choice([-1, 1]) * draws.uniform(*_LESION_HU) * disc
    return lesions * ~metal


@dataclass
class Example:
    layers: Tensor
    """(twin, channel, H, W). The channels are degraded, clean, weight, and the priors. A second twin has lesions."""
    metal_sites: Tensor
    body_sites: Tensor
    """Some of the (row, column) of each, on the CPU, so that no crop waits for a GPU."""

    @classmethod
    def of(cls, pair: MetalPair, with_twin: bool, nmar_iterations: int, draws: Draws) -> Self:
        degraded, clean, share = pair
        voxels, truth = degraded.cpu().numpy()[None], share > 0.5
        metal = torch.from_numpy(find_metal(voxels, metal_threshold(voxels))[0]).to(degraded.device)
        if not metal.any() or (truth.any() and draws.chance(_GIVEN_MASK_SHARE)):
            metal = truth
        # Metal too faint to be found, such as a catheter or most of a shield, must come back as it was.
        unfound = truth | dilate((share > _FAINT_METAL) & ~dilate(metal, 2), 1)
        clean = torch.where(unfound & ~metal, degraded, clean)
        weight = torch.where(dilate(metal, _NEAR_METAL_PIXELS), _NEAR_METAL_WEIGHT, 1) * ~metal
        twins, none = [], torch.zeros_like(clean)
        for lesions in [none, _faint_lesions(clean, metal, draws)] if with_twin else [none]:
            priors = priors_of(degraded + lesions, metal, nmar_iterations)
            twins.append(torch.stack([to_state(degraded + lesions), to_state(clean + lesions), weight, *priors]))
        body = clean[::_SITE_STRIDE, ::_SITE_STRIDE] > _BODY_HU
        sites = metal.nonzero(), _SITE_STRIDE * body.nonzero()
        return cls(torch.stack(twins).half(), *(places.short().cpu() for places in sites))

    def crop(self, size: int, at_metal: bool, draws: Draws) -> Tensor:
        """A turned and mirrored square of the layers, which holds some of the metal, or else some of the body."""
        height, width = self.layers.shape[2:]
        sites = self.metal_sites if at_metal else self.body_sites
        row, column = sites[draws.integer(0, len(sites) - 1)].tolist() if len(sites) else (0, 0)
        top = max(min(row - draws.integer(0, size - 1), height - size), 0)
        left = max(min(column - draws.integer(0, size - 1), width - size), 0)
        crop = self.layers[..., top : top + size, left : left + size].float()
        crop = functional.pad(crop, (0, size - crop.shape[3], 0, size - crop.shape[2]))  # With no weight.
        crop = crop.rot90(draws.integer(0, 3), (2, 3))
        return crop.flip(3) if draws.chance(0.5) else crop
