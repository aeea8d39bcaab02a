"""Random draws from one generator, on its device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .filters import contract


class Draws:
    """Scalars are drawn on the CPU, so that a GPU is never asked for a number; tensors on `device`."""

    def __init__(self, seed: int | Sequence[int], device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(self.device).manual_seed(int(self.rng.integers(2**62)))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.uniform() < probability

    def choice[T](self, items: Sequence[T]) -> T:
        return items[self.integer(0, len(items) - 1)]

    def rand(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def smooth(self, shape: Sequence[int], length: float, count: int = 1) -> Tensor:
        """`count` Gaussian random fields of unit variance, whose blobs are about `length` pixels across."""
        tables = []
        for size in shape:
            knots = torch.arange(-1, size / length + 2, device=self.device)
            distance = knots[:, None] - torch.arange(size, device=self.device) / length
            table = (-distance.square()).clamp(min=-12).exp()
            tables.append(table / table.norm(dim=0))
        return contract(self.normal(count, *[len(table) for table in tables]), tables)

    def grid(self, shape: Sequence[int]) -> list[Tensor]:
        """Coordinates from -1 to 1, one per axis, shaped to broadcast."""
        axes = [(2 * torch.arange(n, device=self.device) + 1) / n - 1 for n in shape]
        return [x.view([-1 if other == axis else 1 for other in range(len(shape))]) for axis, x in enumerate(axes)]
