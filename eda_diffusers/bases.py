"""Noise patterns: the functions h_m in N = Σ_m w_m · h_m."""

import base64
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import safetensors.torch
import torch
from torch import Tensor

from .ops.filters import contract


@dataclass(frozen=True)
class Basis(ABC):
    """A family of patterns. Its fields are saved in the scheduler's config."""

    kind: ClassVar[str]

    @abstractmethod
    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Shape of the weights w for a batch of images of this shape."""

    @abstractmethod
    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        """Σ_m w_m · h_m, as a batch of images."""

    def project(self, images: Tensor) -> Tensor:
        """The nearest images in the span of a fixed basis, which must be small enough to hold as a matrix."""
        count = self.weight_shape(images.shape)[1]
        matrix = self.combine(torch.eye(count, device=images.device), (count, *images.shape[1:])).flatten(1)
        matrix = matrix / matrix.norm(dim=1, keepdim=True)
        gram = matrix @ matrix.T + 1e-6 * torch.eye(count, device=images.device)
        return (torch.linalg.solve(gram, matrix @ images.flatten(1).T).T @ matrix).view(images.shape)

    def to_config(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


@dataclass(frozen=True)
class PixelBasis(Basis):
    """One function per pixel: the white noise of EDM and DDPM."""

    kind = "pixel"

    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape)

    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        return weights


@dataclass(frozen=True)
class ResidualBasis(Basis):
    """A single function per image: its own degradation."""

    kind = "residual"

    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (shape[0],) + (1,) * (len(shape) - 1)

    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        if residual is None:
            raise ValueError("the residual basis needs residual=degraded - clean")
        return weights * residual


@dataclass(frozen=True)
class SmoothBasis(Basis):
    """Products of one slow function per axis, for images or volumes; all channels share the field.

    Along an axis x in [-1, 1], the function of order k crosses zero k times: it is the Legendre polynomial
    P_k up to `degree`, and cos(kπ(x+1)/2) beyond. Products whose orders sum to at most `order` are kept,
    each weighted by (1 + |k|²)^(-decay/2). `scale` is the root mean square of N at η = 0.
    """

    kind = "smooth"
    degree: int = 3
    order: int = 7
    decay: float = 3.0
    scale: float = 1.0

    def axis_functions(self, size: int) -> Tensor:
        """The (size, order + 1) table of functions at the centres of `size` cells, each of unit mean square."""
        return _axis_functions(size, self.degree, self.order)

    def terms(self, ndim: int) -> tuple[Tensor, Tensor]:
        """Each product's order along every axis, (M, ndim), and its amplitude, (M,)."""
        return _terms(ndim, self.order, self.decay, self.scale)

    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return shape[0], len(self.terms(len(shape) - 2)[1])

    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        sizes = shape[2:]
        orders, amplitudes = (part.to(weights.device) for part in self.terms(len(sizes)))
        core = weights.new_zeros(len(weights), *[self.order + 1] * len(sizes))
        core[:, *orders.T] = weights * amplitudes
        tables = [self.axis_functions(size).to(weights).T for size in sizes]
        return contract(core, tables)[:, None].expand(*shape)


@dataclass(frozen=True)
class FittedBasis(Basis):
    """Patterns found in a user's own residuals. `packed` is their safetensors file in base64, to fit in a config."""

    kind = "fitted"
    packed: str = field(repr=False)

    @classmethod
    def fit(cls, noise: Tensor, rank: int) -> tuple["FittedBasis", float]:
        """The basis and η whose N has the mean and covariance of `noise`, within its first principal components."""
        samples = noise.flatten(1).double()
        _, strengths, directions = torch.linalg.svd(samples, full_matrices=False)
        directions = directions[: min(rank, int((strengths > 1e-4 * strengths[0]).sum()))]
        scores, identity = samples @ directions.T, torch.eye(len(directions), dtype=torch.float64)
        root = torch.linalg.cholesky(scores.T.cov(correction=0) + 1e-4 * scores.square().mean() * identity)
        # N's mean lies along Σh_m. Reflecting the whitened axes aims it at the data's, and keeps the covariance.
        mean = torch.linalg.solve(root, scores.mean(0))
        eta = mean.norm().item() / math.sqrt(len(mean))
        normal = torch.nn.functional.normalize(mean - eta, dim=0, eps=1e-9)
        patterns = (eta + 1) * (root @ (identity - 2 * normal.outer(normal))).T @ directions
        content = safetensors.torch.save({"patterns": patterns.float().view(-1, *noise.shape[1:])})
        return cls(base64.b64encode(content).decode()), eta

    @cached_property
    def patterns(self) -> Tensor:
        return safetensors.torch.load(base64.b64decode(self.packed))["patterns"]

    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return shape[0], len(self.patterns)

    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        if tuple(shape[1:]) != self.patterns.shape[1:]:
            raise ValueError(f"the basis was fitted to images of shape {tuple(self.patterns.shape[1:])}")
        return torch.tensordot(weights, self.patterns.to(weights), dims=1)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _axis_functions(size: int, degree: int, order: int) -> Tensor:
    x = (2 * torch.arange(size) + 1) / size - 1
    columns = [
        math.sqrt(2 * k + 1) * torch.special.legendre_polynomial_p(x, k)
        if k <= degree
        else math.sqrt(2) * torch.cos(k * math.pi * (x + 1) / 2)
        for k in range(order + 1)
    ]
    return torch.stack(columns, 1)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _terms(ndim: int, order: int, decay: float, scale: float) -> tuple[Tensor, Tensor]:
    orders = torch.tensor([k for k in itertools.product(range(order + 1), repeat=ndim) if sum(k) <= order])
    # The constant is weighted as a first-order term: it changes brightness alone, and would otherwise dominate.
    amplitudes = (1 + orders.square().sum(1).clamp(min=1)) ** (-decay / 2)
    return orders, scale * amplitudes / amplitudes.norm()


BASES: dict[str, type[Basis]] = {basis.kind: basis for basis in (PixelBasis, ResidualBasis, SmoothBasis, FittedBasis)}


def make_basis(description: Basis | str | dict[str, Any]) -> Basis:
    """A basis from itself, its kind, or its saved config."""
    if isinstance(description, Basis):
        return description
    options = {"kind": description} if isinstance(description, str) else dict(description)
    kind = options.pop("kind", None)
    if kind not in BASES:
        raise ValueError(f"unknown basis {kind!r}; choose from {', '.join(BASES)}")
    return BASES[kind](**options)
