"""Photos in the logarithm, where a change of light is a sum."""

from torch import Tensor

BLACK = 0.02
"""Added before the logarithm, so that noise in the darkest pixels stays small."""


def to_log(photos: Tensor) -> Tensor:
    return (photos.clamp(min=0) + BLACK).log()


def from_log(states: Tensor) -> Tensor:
    return states.exp() - BLACK
