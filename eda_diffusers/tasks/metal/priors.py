"""The classical corrections of a slice, between which the network chooses."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.filters import blur
from .hardening import hardening
from .sinogram import Trace
from .units import to_state

_NEARNESS_BLURS = {2.0: 1, 8.0: 3, 40.0: 10}
"""Widths in pixels, and their weights. The log of their sum falls steadily from the metal to 150 pixels away."""


class Priors(NamedTuple):
    """Images of one shape, in model space."""

    guided: Tensor
    """NMAR whose tissue prior comes from the hardening fit: best where bone lies beside the metal."""
    plain: Tensor
    """NMAR that starts from LI: best where the rays through metal are starved."""
    hardening: Tensor
    """The fitted streaks. Subtracting them is best where those rays still carry anatomy."""
    nearness: Tensor
    """From about 1.5 in the metal to -1.3 far from it."""
    metal: Tensor


def priors_of(hu: Tensor, metal: Tensor, nmar_iterations: int) -> Priors:
    """The priors of one slice without padding values."""
    trace = Trace(hu, metal)
    fitted = hu - hardening(hu, metal, trace)
    guided, plain = trace.nmar(trace.without_metal(fitted), trace.li())
    for _ in range(nmar_iterations - 1):
        [plain] = trace.nmar(plain)
    spread = torch.stack([weight * blur(metal, width) for width, weight in _NEARNESS_BLURS.items()]).sum(0)
    nearness = (spread + 1e-3).log() / 3 + 1
    return Priors(to_state(guided), to_state(plain), to_state(hu) - to_state(fitted), nearness, metal.float())
