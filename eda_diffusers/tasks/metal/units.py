"""Hounsfield units, the window that scores use, and model space."""

from torch import Tensor

AIR = -1000.0
WINDOW = (AIR, 1600.0)
"""From air to cortical bone. Scores are taken within it, so that the implant's bloom does not dominate them."""
HU_PER_UNIT = 1000.0
"""In model space water is 0 and air is -1."""
_STATE_RANGE = (-2000.0, 4000.0)
"""Wide enough for the darkest streaks. Brighter values are metal, which is not restored."""


def to_state(hu: Tensor) -> Tensor:
    return hu.clamp(*_STATE_RANGE) / HU_PER_UNIT
