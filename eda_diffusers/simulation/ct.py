"""A CT scanner: polychromatic fan-beam acquisition and filtered back-projection, with and without metal."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..ops.draws import Draws
from ..ops.filters import blur
from ..ops.radon import ParallelBeam, parallel_beam

# Mass fractions, and density in g/cm³. Bone is ICRU 44's cortical bone.
MATERIALS: dict[str, tuple[dict[str, float], float]] = {
    "water": ({"H": 0.112, "O": 0.888}, 1.0),
    "bone": ({"H": 0.034, "C": 0.155, "N": 0.042, "O": 0.441, "P": 0.103, "Ca": 0.225}, 1.92),
    "aluminium": ({"Al": 1.0}, 2.7),
    "titanium": ({"Ti": 0.9, "Al": 0.06, "V": 0.04}, 4.43),
    "steel": ({"Fe": 0.68, "Cr": 0.17, "Ni": 0.125, "Mo": 0.025}, 8.0),
    "cobalt-chrome": ({"Co": 0.66, "Cr": 0.28, "Mo": 0.06}, 8.3),
    "amalgam": ({"Hg": 0.5, "Ag": 0.3, "Sn": 0.13, "Cu": 0.07}, 11.6),
    "gold": ({"Au": 1.0}, 19.3),
}
_ENERGIES = np.arange(25.0, 140, 10)
_REFERENCE_KEV = 70.0
"""The energy at which a clean image's HU are taken to hold."""


@cache
def attenuation(material: str) -> tuple[np.ndarray, float]:
    """Linear attenuation per millimetre: at each energy of the spectrum, and at the reference energy."""
    import xraydb

    fractions, density = MATERIALS[material]
    volts = 1000 * np.append(_ENERGIES, _REFERENCE_KEV)
    values = np.sum([share * xraydb.mu_elam(element, volts) for element, share in fractions.items()], 0) * density / 10
    return values[:-1], float(values[-1])


class FanBeam:
    """Resamples between parallel rays and a full turn of an equiangular fan, as scanners do before FBP."""

    def __init__(self, beam: ParallelBeam, source_distance: float, views: int) -> None:
        self.beam, self.distance, self.views = beam, source_distance, views
        self.half_angle = math.asin(0.72 * beam.size / source_distance)
        self.bins = round(2.4 * self.half_angle * source_distance)

    def from_parallel(self, sinograms: Tensor) -> Tensor:
        turn = torch.arange(self.views, device=sinograms.device)[:, None] / self.views
        fan = torch.linspace(-self.half_angle, self.half_angle, self.bins, device=sinograms.device)
        full_turn = torch.cat([sinograms, sinograms.flip(2).roll(1, 2)], dim=1)
        return _sample_turn(full_turn, turn + fan / (2 * math.pi), self.beam.size + self.distance * fan.sin())

    def to_parallel(self, sinograms: Tensor) -> Tensor:
        beam = self.beam
        turn = torch.arange(2 * beam.views, device=sinograms.device)[:, None] / (2 * beam.views)
        fan = ((torch.arange(beam.bins, device=sinograms.device) - beam.size) / self.distance).clamp(-1, 1).asin()
        full_turn = _sample_turn(
            sinograms, turn - fan / (2 * math.pi), (fan / self.half_angle + 1) / 2 * (self.bins - 1)
        )
        return (full_turn[:, : beam.views] + full_turn[:, beam.views :].flip(2).roll(1, 2)) / 2


def _sample_turn(sinograms: Tensor, turn: Tensor, bins: Tensor) -> Tensor:
    closed = torch.cat([sinograms, sinograms[:, :1]], dim=1)
    grid = torch.stack([(bins / (sinograms.shape[2] - 1)).expand_as(turn), turn % 1], dim=-1) * 2 - 1
    return functional.grid_sample(closed[None], grid[None], align_corners=True)[0]


@dataclass(frozen=True)
class Scanner:
    pixel_mm: float = 0.7
    kvp: float = 120.0
    photons: float = 2e6
    """Per ray, in air."""
    scatter: float = 0.0
    """What is left of scatter after the scanner's own correction, as a share of the smoothed signal."""
    smoothing: float = 0.2
    """The kernel is 1 - smoothing·(1 - cos πf), f in Nyquists: 0.46 is Hamming's, and below zero it sharpens."""
    views: int = 900
    source_mm: float = 570.0
    view_stride: int = 1
    """Reconstructs from every second or third view only, which adds aliasing streaks."""
    wobble: float = 0.0
    """The relative drift of the path through metal between views: motion, and implants that end within the slice."""

    @classmethod
    def random(cls, pixel_mm: float, draws: Draws) -> "Scanner":
        return cls(
            pixel_mm=pixel_mm,
            kvp=draws.choice([80, 100, 120, 120, 120, 140]),
            photons=draws.log_uniform(2e5, 5e7),
            scatter=draws.choice([0, 1]) * draws.log_uniform(5e-4, 0.02),
            smoothing=draws.uniform(-0.7, 0.46),
            views=draws.integer(600, 1100),
            source_mm=pixel_mm * draws.uniform(650, 1400),
            view_stride=draws.choice([1, 1, 2, 2, 3]),
            wobble=draws.choice([0, 1]) * draws.log_uniform(0.025, 0.2),
        )

    def _transmission(self, water: Tensor, bone: Tensor, metal: Tensor, material: str) -> Tensor:
        """The detected share of a filtered Kramers spectrum, behind lengths of each material in mm."""
        spectrum = np.clip(self.kvp - _ENERGIES, 0, None) * np.exp(-6 * attenuation("aluminium")[0])
        total = torch.zeros_like(water)
        tables = (attenuation(name)[0].tolist() for name in ("water", "bone", material))
        for share, in_water, in_bone, in_metal in zip((spectrum / spectrum.sum()).tolist(), *tables, strict=True):
            if share:
                exponent = (water * -in_water).sub_(bone, alpha=in_bone).sub_(metal, alpha=in_metal)
                total.add_(exponent.clamp_(min=-40).exp_(), alpha=share)
        return total

    def _water_length(self, line_integrals: Tensor) -> Tensor:
        """The water correction: the length of water that attenuates as much. It cannot undo metal's hardening."""
        lengths = torch.linspace(-50, 1500, 1551)
        curve = -self._transmission(lengths, 0 * lengths, 0 * lengths, "water").log()
        table = torch.from_numpy(np.interp(np.arange(-1, 24, 0.01), curve, lengths)).to(line_integrals)
        position = ((line_integrals + 1) * 100).clamp(0, len(table) - 1.01)
        return table[position.long()] + position.frac() * table.diff()[position.long()]

    def scan(self, hu: Tensor, metal: Tensor, material: str, draws: Draws) -> tuple[Tensor, Tensor]:
        """Scans (batch, N, N) slices in which `metal` is each pixel's share of metal.

        Returns the scan, and the same without metal. They share their noise, so they differ by the artifact alone.
        """
        count, beam = len(hu), parallel_beam(hu.shape[-1], hu.device)
        fan = FanBeam(beam, max(self.source_mm / self.pixel_mm, beam.size), self.views)
        density, bone_share = (1 + hu / 1000).clamp(min=0), ((hu - 100) / 1400).clamp(0, 1)
        bone = density * bone_share * attenuation("water")[1] / attenuation("bone")[1]
        maps = torch.cat([density * (1 - bone_share), bone, blur(metal, 0.45)])
        water, bone, inside = (fan.from_parallel(beam.project(maps)) * self.pixel_mm).split(count)
        inside = torch.where(inside > 0.02 * self.pixel_mm, inside, 0)
        if self.wobble:
            inside *= (self.wobble * draws.smooth(inside.shape[1:], draws.log_uniform(6, 60), count)).exp()
        both = [self._transmission((water - path).clamp(min=0), bone, path, material) for path in (inside, 0 * inside)]
        signal = torch.stack(both)
        # The focal spot mixes intensities, not line integrals, which gives the streaks that graze edges.
        signal[..., 1:-1] = 0.84 * signal[..., 1:-1] + 0.08 * (signal[..., 2:] + signal[..., :-2])
        if self.scatter:
            signal += self.scatter * blur(-signal * signal.log(), fan.bins / 8, ndim=1)
        counts = signal * self.photons
        # Photon noise in its Gaussian limit, with electronic noise. A starved ray is floored at one count.
        counts = (counts + (counts + 9).sqrt() * draws.normal(*water.shape)).clamp(min=1)
        lengths = fan.to_parallel(self._water_length(-(counts / self.photons).log()).flatten(0, 1)) / self.pixel_mm
        lengths *= self.view_stride * (torch.arange(beam.views, device=hu.device)[:, None] % self.view_stride == 0)
        window = 1 - self.smoothing * (1 - torch.linspace(0, math.pi, beam.size + 1, device=hu.device).cos())
        with_metal, without = (1000 * beam.reconstruct(lengths, window) - 1000).split(count)
        return with_metal, without
