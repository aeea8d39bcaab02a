"""Ensembles: how their members differ, and how much they disagree."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch


def mirroring(member: int, axes: Sequence[int]) -> list[int]:
    """The axes that a member mirrors: none for the first, then each combination in turn."""
    return [axis for bit, axis in enumerate(axes) if member >> bit & 1]


def spread(maps: Iterable[Any]) -> Any:
    """The standard deviation of the members' degradations, in their own form. One is held at a time."""
    from ..io.volume import Volume

    members = iter(maps)
    first = next(members)
    plain = isinstance(first, np.ndarray | torch.Tensor) and type(first).__module__ in ("numpy", "torch")

    def values(member: Any) -> np.ndarray:
        return torch.as_tensor(member).numpy(force=True) if plain else Volume.of(member).data

    # Sums of differences from the first member keep their precision in float32.
    origin = values(first)
    count, total, squares = 1, np.zeros_like(origin), np.zeros_like(origin)
    for member in members:
        difference = values(member) - origin
        count += 1
        total += difference
        squares += np.square(difference)
    deviation = np.sqrt(np.maximum(squares - np.square(total) / count, 0) / (count - 1))
    if not plain:
        return Volume.of(first).like(deviation)
    return torch.from_numpy(deviation).to(first.device) if isinstance(first, torch.Tensor) else deviation
