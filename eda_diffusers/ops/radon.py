"""Parallel-beam projection and filtered back-projection through the Fourier slice theorem.

A projection's spectrum is a line through the image's, read off a twice-oversampled FFT with a Kaiser-Bessel
kernel. That costs O(N² log N) where tracing rays costs O(N³), and it does not blur.
"""

import math
from functools import cache, lru_cache

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor
from torch.nn import functional

_TAPS, _BETA = 4, 9.0
_OFFSETS = np.arange(_TAPS) - (_TAPS // 2 - 1)
"""Of the taps, from the cell that a position lies in."""
_PHASES = 2**16
"""The kernel is tabulated at so many places in a cell, since computing it for each sample is slow."""


def _kaiser_bessel(offset: np.ndarray) -> np.ndarray:
    return special.i0(_BETA * np.sqrt(np.clip(1 - (2 * offset / _TAPS) ** 2, 0, 1))) / special.i0(_BETA)


@cache
def _kernel_table() -> np.ndarray:
    """(phases, taps)."""
    return _kaiser_bessel(_OFFSETS - np.arange(_PHASES)[:, None] / _PHASES).astype(np.float32)


def _taps(positions: np.ndarray, period: int) -> tuple[Tensor, Tensor]:
    """The cells around each position on a circular axis, and their weights, as (positions, taps)."""
    first, phase = np.divmod(np.rint(positions.ravel() * _PHASES).astype(np.int64), _PHASES)
    cells = ((np.arange(period)[:, None] + _OFFSETS) % period).astype(np.int32)
    return torch.from_numpy(cells.take(first, axis=0)), torch.from_numpy(_kernel_table().take(phase, axis=0))


class _Sparse:
    """A real sparse matrix that multiplies batches of complex vectors."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        parts = (matrix.indices, matrix.indptr[:-1], matrix.data)
        self.columns, self.starts, self.values = (torch.from_numpy(part).to(device) for part in parts)

    def __call__(self, vectors: Tensor) -> Tensor:
        table = torch.view_as_real(vectors.T.contiguous()).flatten(1)
        sums = functional.embedding_bag(self.columns, table, self.starts, mode="sum", per_sample_weights=self.values)
        return torch.view_as_complex(sums.unflatten(1, (-1, 2))).T


class ParallelBeam:
    """For square images of an even size. Lengths are in pixels, and the axis passes through pixel size/2.

    A sinogram is (views, 2·size): view v has the angle θ = π·v/views, and bin b the line x·cos θ + y·sin θ = b - size,
    where x counts columns and y rows.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.views, self.bins = size, 3 * size // 2, 2 * size
        angles, radii = np.arange(self.views)[:, None] * np.pi / self.views, np.arange(size + 1)
        (rows, row_weights), (columns, column_weights) = (
            _taps(radii * wave(angles), self.bins) for wave in (np.sin, np.cos)
        )
        cells = ((rows * self.bins)[:, :, None] + columns[:, None]).flatten().numpy()
        values = (row_weights[:, :, None] * column_weights[:, None]).flatten().numpy()
        starts = np.arange(0, len(values) + 1, _TAPS**2, dtype=np.int32)
        matrix = sparse.csr_array((values, cells, starts), shape=(len(starts) - 1, self.bins**2))
        self._read, self._spread = _Sparse(matrix, device), _Sparse(matrix.T.tocsr(), device)

        offsets = (np.arange(400) + 0.5) / 400 * _TAPS - _TAPS / 2
        waves = np.cos(2 * np.pi * (np.arange(size) - size / 2)[:, None] * offsets / self.bins)
        taper = torch.from_numpy(waves @ _kaiser_bessel(offsets) * _TAPS / 400).float().to(device)
        self._taper = taper[:, None] * taper

        # The ramp comes from its kernel in space (Ram-Lak), since a sampled |k| would shift the mean.
        distance = torch.fft.fftfreq(self.bins, 1 / self.bins, device=device).round()
        kernel = torch.where(distance == 0, 0.25, -(distance % 2) / (math.pi * distance).square())
        self._ramp = torch.fft.rfft(kernel).real * (2 * math.pi / self.views / self.bins)
        self._ramp[[0, -1]] /= 2

    def project(self, images: Tensor) -> Tensor:
        """Line integrals of (batch, size, size) images."""
        half = self.size // 2
        padded = functional.pad(images / self._taper, (0, self.size, 0, self.size)).roll((-half, -half), (1, 2))
        lines = self._read(torch.fft.fft2(padded).flatten(1)).unflatten(1, (self.views, -1))
        return torch.fft.irfft(lines).roll(self.size, 2)

    def reconstruct(self, sinograms: Tensor, window: Tensor | float = 1.0) -> Tensor:
        """Filtered back-projection. `window` shapes the ramp, at size + 1 frequencies from zero to Nyquist."""
        half = self.size // 2
        lines = torch.fft.rfft(sinograms.roll(self.size, 2)) * (self._ramp * window)
        spectrum = self._spread(lines.flatten(1)).unflatten(1, (self.bins, self.bins))
        images = torch.fft.ifft2(spectrum, norm="forward").real.roll((half, half), (1, 2))
        return images[:, : self.size, : self.size] / self._taper


@lru_cache(maxsize=6)
def parallel_beam(size: int, device: torch.device) -> ParallelBeam:
    return ParallelBeam(size, device)
