"""What X-rays meet: the composition of tissues and metals, and their attenuation."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

ENERGIES_KEV = np.arange(25.0, 140, 10)
"""The bins of the tube's spectrum. Twelve are enough to follow beam hardening."""
REFERENCE_KEV = 70.0
"""The energy at which a clean image's HU are taken to hold."""


class Material(NamedTuple):
    mass_fractions: dict[str, float]
    density: float
    """In g/cm³."""


MATERIALS = {
    "water": Material({"H": 0.112, "O": 0.888}, 1.0),
    # ICRU 44's cortical bone.
    "bone": Material({"H": 0.034, "C": 0.155, "N": 0.042, "O": 0.441, "P": 0.103, "Ca": 0.225}, 1.92),
    "aluminium": Material({"Al": 1.0}, 2.7),
    "titanium": Material({"Ti": 0.9, "Al": 0.06, "V": 0.04}, 4.43),
    "steel": Material({"Fe": 0.68, "Cr": 0.17, "Ni": 0.125, "Mo": 0.025}, 8.0),
    "cobalt-chrome": Material({"Co": 0.66, "Cr": 0.28, "Mo": 0.06}, 8.3),
    "copper": Material({"Cu": 1.0}, 8.96),
    "amalgam": Material({"Hg": 0.5, "Ag": 0.3, "Sn": 0.13, "Cu": 0.07}, 11.6),
    "gold": Material({"Au": 1.0}, 19.3),
    # A breast or thyroid shield.
    "bismuth rubber": Material({"Bi": 0.25, "C": 0.66, "H": 0.09}, 1.2),
    # Undiluted contrast agent, with about 320 mg of iodine in a millilitre.
    "contrast agent": Material({"I": 0.24, "H": 0.085, "O": 0.675}, 1.35),
}


class Attenuation(NamedTuple):
    """Linear attenuation per millimetre."""

    by_energy: np.ndarray
    at_reference: float


@cache
def attenuation(material: str) -> Attenuation:
    """A material's attenuation, from xraydb's tables."""
    with warnings.catch_warnings():  # Importing it would turn on every kind of warning for the whole process.
        import xraydb

    fractions, density = MATERIALS[material]
    volts = 1000 * np.append(ENERGIES_KEV, REFERENCE_KEV)
    per_gram = np.sum([share * xraydb.mu_elam(element, volts) for element, share in fractions.items()], axis=0)
    per_mm = per_gram * density / 10
    return Attenuation(per_mm[:-1], float(per_mm[-1]))
