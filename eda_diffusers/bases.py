"""Noise patterns: the functions h_m in N = Σ_m w_m · h_m."""

import base64
import itertools
import math
from abc import ABC, abstractmethod
from annotationlib import Format, get_annotations
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from .lookup import find_class
from .ops.filters import contract

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Basis(ABC):
    """A family of patterns.

    A subclass is a frozen dataclass whose fields JSON can hold. It is saved in the scheduler's config, and loads
    again wherever it has been imported.

    Example:
        >>> class Columns(Basis):
        ...     def weight_shape(self, shape):
        ...         return shape[0], 1, 1, shape[3]
        ...
        ...     def combine(self, weights, shape, residual=None):
        ...         return weights.expand(shape)
    """

    @abstractmethod
    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Shape of the weights w for a batch of images of this shape."""

    @abstractmethod
    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        """Adds up the patterns.

        Args:
            weights: w, of `weight_shape`.
            shape: The batch's.
            residual: degraded - clean, for a basis that is made of it.

        Returns:
            Σ_m w_m · h_m, as a batch of images.
        """

    def project(self, images: Tensor) -> Tensor:
        """The nearest images in the span of a fixed basis, which must be small enough to hold as a matrix."""
        patterns, duals = _projector(self, tuple(images.shape[1:]), images.device)
        return (images.flatten(1) @ duals.T @ patterns).view(images.shape)

    def to_config(self) -> dict[str, Any]:
        """The built-in kind, or else the class's name, and the fields."""
        kind, values = type(self), asdict(self)
        declared = {name for parent in kind.__mro__ for name in get_annotations(parent, format=Format.STRING)}
        assigned = {name for name in vars(self) if not isinstance(getattr(kind, name, None), cached_property)}
        if lost := sorted(name for name in (declared | assigned) - values.keys() if _is_setting(kind, name)):
            raise TypeError(f"{kind.__name__} must be a frozen dataclass, or {', '.join(lost)} would not be saved")
        built_in = next((name for name, known in _KINDS.items() if known is kind), None)
        return {"kind": built_in or f"{kind.__module__}.{kind.__name__}", **values}


def _is_setting(kind: type, name: str) -> bool:
    return not name.startswith("_") and "ClassVar" not in get_annotations(kind, format=Format.STRING).get(name, "")


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _projector(basis: Basis, shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The patterns as rows of unit length, and the rows that give an image's weight for each."""
    identity = torch.eye(basis.weight_shape((1, *shape))[1])
    patterns = torch.nn.functional.normalize(basis.combine(identity, (len(identity), *shape)).flatten(1), dim=1)
    duals = torch.linalg.solve(patterns @ patterns.T + 1e-6 * identity, patterns)
    return patterns.to(device), duals.to(device)


@dataclass(frozen=True)
class PixelBasis(Basis):
    """One function per pixel: the white noise of EDM and DDPM."""

    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape)

    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        return weights


@dataclass(frozen=True)
class ResidualBasis(Basis):
    """A single function per image: its own degradation."""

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

    degree: int = 3
    order: int = 7
    decay: float = 3.0
    scale: float = 1.0

    def axis_functions(self, size: int, device: torch.device = _CPU) -> Tensor:
        """The (size, order + 1) table of functions at the centres of `size` cells, each of unit mean square."""
        return _axis_functions(size, self.degree, self.order, device)

    def terms(self, ndim: int, device: torch.device = _CPU) -> tuple[Tensor, Tensor]:
        """Each product's order along every axis, (M, ndim), and its amplitude, (M,)."""
        return _terms(ndim, self.order, self.decay, self.scale, device)

    def weight_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return shape[0], len(self.terms(len(shape) - 2)[1])

    def combine(self, weights: Tensor, shape: Sequence[int], residual: Tensor | None = None) -> Tensor:
        sizes = shape[2:]
        orders, amplitudes = self.terms(len(sizes), weights.device)
        core = weights.new_zeros(len(weights), *[self.order + 1] * len(sizes))
        core[:, *orders.T] = weights * amplitudes
        tables = [self.axis_functions(size, weights.device).to(weights.dtype).T for size in sizes]
        return contract(core, tables)[:, None].expand(*shape)


@dataclass(frozen=True)
class FittedBasis(Basis):
    """Patterns found in a user's own residuals. `packed` is their safetensors file in base64, to fit in a config."""

    packed: str = field(repr=False)

    @classmethod
    def fit(cls, noise: Tensor, rank: int) -> tuple[FittedBasis, float]:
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
def _axis_functions(size: int, degree: int, order: int, device: torch.device) -> Tensor:
    x = (2 * torch.arange(size) + 1) / size - 1
    columns = [
        math.sqrt(2 * k + 1) * torch.special.legendre_polynomial_p(x, k)
        if k <= degree
        else math.sqrt(2) * torch.cos(k * math.pi * (x + 1) / 2)
        for k in range(order + 1)
    ]
    return torch.stack(columns, 1).to(device)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _terms(ndim: int, order: int, decay: float, scale: float, device: torch.device) -> tuple[Tensor, Tensor]:
    orders = torch.tensor([k for k in itertools.product(range(order + 1), repeat=ndim) if sum(k) <= order])
    # The constant is weighted as a first-order term: it changes brightness alone, and would otherwise dominate.
    amplitudes = (1 + orders.square().sum(1).clamp(min=1)) ** (-decay / 2)
    return orders.to(device), (scale * amplitudes / amplitudes.norm()).to(device)


_KINDS: dict[str, type[Basis]] = {
    "pixel": PixelBasis,
    "residual": ResidualBasis,
    "smooth": SmoothBasis,
    "fitted": FittedBasis,
}


def make_basis(description: Basis | str | dict[str, Any]) -> Basis:
    """A basis from itself, its kind, or its saved config."""
    if isinstance(description, Basis):
        return description
    options = {"kind": description} if isinstance(description, str) else dict(description)
    module, _, name = str(options.pop("kind", None)).rpartition(".")
    if not module and name not in _KINDS:
        raise ValueError(f"unknown basis {name!r}; choose from {', '.join(_KINDS)}")
    kind = find_class(Basis, module, name) if module else _KINDS[name]
    # JSON gives lists for tuples, and a basis must stay hashable.
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in options.items()})
