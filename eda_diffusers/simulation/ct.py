"""A CT scanner: polychromatic fan-beam acquisition and filtered back-projection, with and without metal."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur
from ..ops.radon import ParallelBeam, parallel_beam
from .fan_beam import FanBeam
from .materials import ENERGIES_KEV, attenuation

_FILTER_MM = 6.0
"""Of aluminium, between the tube and the patient."""
_SOFTEST_BONE_HU, _PURE_BONE_HU = 100.0, 1500.0
"""Between these, a pixel turns from all water to all cortical bone."""
_METAL_EDGE_PIXELS = 0.45
"""Metal is blurred this much before it is projected, since a razor edge would ring in the Fourier projector."""
_SHORTEST_PATH_PIXELS = 0.02
"""A shorter path through metal is the projector's own error."""
_FOCAL_SPOT_SPILL = 0.08
"""The share of a ray's intensity that comes from each neighbouring ray."""
_ELECTRONIC_VARIANCE = 9.0
"""In counts squared."""
_DARKEST_EXPONENT = -40.0
"""Darker rays would be denormal numbers, which are very slow on a CPU."""
_MOTION_VIEWS = (6.0, 60.0)
"""The range of views over which the drift of `wobble` and `oblique_share` stays alike."""
_GENTLE_SHARE = 0.3
"""Of random scanners: those with a high dose and a patient who keeps still, whose metal rays still carry anatomy."""


@dataclass(frozen=True)
class Scanner:
    """A scanner and its protocol.

    Args:
        pixel_mm: The size of a pixel.
        kvp: The tube's voltage.
        photons: Per ray, in air.
        scatter: What is left of scatter after the scanner's own correction, as a share of the smoothed signal.
        smoothing: The kernel is 1 - smoothing·(1 - cos πf), f in Nyquists. 0.46 is Hamming's; below zero it sharpens.
        views: In a full turn.
        source_mm: From the tube to the axis.
        view_stride: 2 reconstructs from every second view, which gives the aliasing streaks of a fast rotation.
        starved_counts: Rays with fewer counts are smoothed with their neighbours, as scanners' adaptive filters do.
        wobble: The relative drift of the path through metal between views, as when an implant ends in the slice.
        jitter_bins: How far the metal's trace moves sideways between views, from motion and helical interpolation.
        jitter_views: The number of views over which that movement stays alike.
        oblique_share: The share of a thick slice in which the metal lies elsewhere, because it runs obliquely.
        oblique_pixels: How far away it lies there, as (rows, columns).

    Example:
        >>> draws = Draws(0)
        >>> water, metal = torch.zeros(1, 64, 64), torch.zeros(1, 64, 64)
        >>> metal[:, 30:34, 30:34] = 1
        >>> scan, clean = Scanner(pixel_mm=2).scan(water, metal, "steel", draws)
    """

    pixel_mm: float = 0.7
    kvp: float = 120.0
    photons: float = 2e6
    scatter: float = 0.0
    smoothing: float = 0.2
    views: int = 900
    source_mm: float = 570.0
    view_stride: int = 1
    starved_counts: float = 0.0
    wobble: float = 0.0
    jitter_bins: float = 0.0
    jitter_views: float = 2.0
    oblique_share: float = 0.0
    oblique_pixels: tuple[int, int] = (0, 0)

    @classmethod
    def random(cls, pixel_mm: float, draws: Draws) -> Self:
        """A clinical scanner, or sometimes a gentle one."""
        gentle = cls(
            pixel_mm=pixel_mm,
            kvp=draws.choice([80, 100, 120, 120, 120, 120, 140]),
            photons=draws.log_uniform(1e6, 5e7),
            scatter=draws.chance(0.4) * draws.log_uniform(5e-4, 0.02),
            smoothing=draws.uniform(-0.7, 0.46),
            views=draws.integer(600, 1100),
            source_mm=pixel_mm * draws.uniform(650, 1400),
            view_stride=draws.choice([1, 2]),
        )
        if draws.chance(_GENTLE_SHARE):
            return gentle
        return replace(
            gentle,
            photons=draws.log_uniform(3e4, 1.5e6),
            smoothing=draws.uniform(-1.2, 0) if draws.chance(0.3) else draws.uniform(0.1, 0.5),
            view_stride=draws.choice([1, 1, 2]),
            starved_counts=draws.chance(0.5) * draws.log_uniform(5, 60),
            wobble=draws.chance(0.4) * draws.log_uniform(0.025, 0.2),
            jitter_bins=draws.chance(0.75) * draws.log_uniform(0.05, 0.7),
            jitter_views=draws.log_uniform(0.6, 12),
            oblique_share=draws.chance(0.6) * draws.uniform(0.1, 0.5),
            oblique_pixels=(draws.integer(-3, 3), draws.integer(-3, 3)),
        )

    def scan(self, hu: Tensor, metal: Tensor, material: str, draws: Draws) -> tuple[Tensor, Tensor]:
        """Scans slices with and without metal.

        Args:
            hu: (batch, N, N) slices without metal, with N even.
            metal: Each pixel's share of metal, in the same shape.
            material: A name in `simulation.materials.MATERIALS`.
            draws: The source of noise and motion.

        Returns:
            The scan, and the same without metal. They share their noise, so they differ by the artifact alone.
        """
        beam = parallel_beam(hu.shape[-1], hu.device)
        fan = FanBeam(beam, max(self.source_mm / self.pixel_mm, beam.size), self.views)
        water, bone = self._paths(fan, torch.cat(_water_and_bone(hu))).split(len(hu))
        plain = self._transmission(water=water, bone=bone)
        shadowed = self._behind_metal(plain, water, bone, self._metal_paths(fan, metal, draws), material, draws)
        counts = self._detect(torch.stack([shadowed, plain]), draws)
        lengths = self._water_length(-(counts / self.photons).log()).flatten(0, 1)
        with_metal, without = self._reconstruct(beam, fan.to_parallel(lengths)).split(len(hu))
        return with_metal, without

    def _paths(self, fan: FanBeam, shares: Tensor) -> Tensor:
        """Each ray's length in mm through maps of a material's share."""
        return fan.from_parallel(fan.beam.project(shares)) * self.pixel_mm

    def _metal_paths(self, fan: FanBeam, metal: Tensor, draws: Draws) -> Tensor:
        """(part of the slice's thickness, batch, views, bins): the main part, then the oblique one if there is any."""
        parts = [metal, metal.roll(self.oblique_pixels, (1, 2))] if self.oblique_share else [metal]
        paths = self._paths(fan, blur(torch.cat(parts), _METAL_EDGE_PIXELS))
        if self.jitter_bins:
            paths = fan.shifted(paths, self.jitter_bins * draws.smooth([fan.views], self.jitter_views)[0])
        if self.wobble:
            paths *= (self.wobble * draws.smooth(paths.shape[1:], draws.log_uniform(*_MOTION_VIEWS))).exp()
        paths = torch.where(paths > _SHORTEST_PATH_PIXELS * self.pixel_mm, paths, 0)
        return paths.unflatten(0, (len(parts), -1))

    def _behind_metal(
        self, plain: Tensor, water: Tensor, bone: Tensor, paths: Tensor, material: str, draws: Draws
    ) -> Tensor:
        """The transmission once metal displaces water. The parts of a thick slice mix as intensities."""
        hit = paths.sum(0) > 0
        parts = plain.expand_as(paths).clone()
        for part, path in zip(parts, paths, strict=True):
            lengths = {"water": (water[hit] - path[hit]).clamp(min=0), "bone": bone[hit], material: path[hit]}
            part[hit] = self._transmission(**lengths)
        if not self.oblique_share:
            return parts[0]
        # In a helical scan, the weight of each part of the slice changes as the tube turns.
        drift = draws.uniform(0, 0.5) * draws.smooth([self.views], draws.log_uniform(*_MOTION_VIEWS))[0]
        return parts[0].lerp(parts[1], (self.oblique_share * (1 + drift[:, None])).clamp(0, 1))

    def _transmission(self, **lengths: Tensor) -> Tensor:
        """The detected share of a filtered Kramers spectrum, behind lengths of each material in mm."""
        kramers = np.clip(self.kvp - ENERGIES_KEV, 0, None)
        spectrum = kramers * np.exp(-_FILTER_MM * attenuation("aluminium").by_energy)
        total = torch.zeros_like(lengths["water"])
        for energy in spectrum.nonzero()[0]:
            exponent = torch.zeros_like(total)
            for material, length in lengths.items():
                exponent.sub_(length, alpha=attenuation(material).by_energy[energy])
            total.add_(exponent.clamp_(min=_DARKEST_EXPONENT).exp_(), alpha=spectrum[energy] / spectrum.sum())
        return total

    def _detect(self, transmission: Tensor, draws: Draws) -> Tensor:
        """Counts for (version, batch, views, bins). All versions share one draw of the noise."""
        # The focal spot mixes intensities, not line integrals, which gives the streaks that graze edges.
        neighbours = transmission.roll(1, -1) + transmission.roll(-1, -1)
        signal = transmission.lerp(neighbours / 2, 2 * _FOCAL_SPOT_SPILL)
        if self.scatter:
            signal += self.scatter * blur(-signal * signal.log(), signal.shape[-1] / 8, ndim=1)
        counts = signal * self.photons
        # Photon noise in its Gaussian limit.
        counts += (counts + _ELECTRONIC_VARIANCE).sqrt() * draws.normal(*counts.shape[1:])
        if self.starved_counts:
            smoothed = functional.avg_pool2d(counts.clamp(max=4 * self.starved_counts), 3, 1, 1)
            counts = counts.lerp(smoothed, (1 - counts / self.starved_counts).clamp(0, 1))
        return counts.clamp(min=1)

    def _water_length(self, line_integrals: Tensor) -> Tensor:
        """The water correction: the length of water that attenuates as much. It cannot undo metal's hardening."""
        lengths_mm = torch.arange(-50.0, 1500)
        curve = -self._transmission(water=lengths_mm).log()
        lowest, highest, step = -1.0, 24.0, 0.01  # Of the table's line integrals.
        table = torch.from_numpy(np.interp(np.arange(lowest, highest, step), curve, lengths_mm)).to(line_integrals)
        position = ((line_integrals - lowest) / step).clamp(0, len(table) - 2)
        return table[position.long()] + position.frac() * table.diff()[position.long()]

    def _reconstruct(self, beam: ParallelBeam, lengths_mm: Tensor) -> Tensor:
        used = torch.arange(beam.views, device=lengths_mm.device)[:, None] % self.view_stride == 0
        frequency = torch.linspace(0, math.pi, beam.size + 1, device=lengths_mm.device)
        window = 1 - self.smoothing * (1 - frequency.cos())
        density = beam.reconstruct(lengths_mm / self.pixel_mm * used * self.view_stride, window)
        return 1000 * (density - 1)


def _water_and_bone(hu: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's share of the two materials that give its HU at the reference energy."""
    density = (1 + hu / 1000).clamp(min=0)
    bony = ((hu - _SOFTEST_BONE_HU) / (_PURE_BONE_HU - _SOFTEST_BONE_HU)).clamp(0, 1)
    water_per_bone = attenuation("bone").at_reference / attenuation("water").at_reference
    return density * (1 - bony), density * bony / water_per_bone
