from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import python

from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.radon import parallel_beam
from eda_diffusers.simulation.ct import Scanner
from eda_diffusers.simulation.fan_beam import FanBeam
from eda_diffusers.simulation.implants import Site
from eda_diffusers.simulation.jaws import with_crowned_teeth
from eda_diffusers.simulation.materials import attenuation

SIZE = 128
BEAM = parallel_beam(SIZE, torch.device("cpu"))
Y, X = torch.arange(SIZE)[:, None] - SIZE / 2, torch.arange(SIZE) - SIZE / 2
BLOB = (-((X - 20) ** 2 + (Y + 10) ** 2) / 50).exp()[None]
WATER = torch.where(X.hypot(Y) < 50, 0.0, -1000.0)[None]
QUIET = Scanner(pixel_mm=2, photons=1e12, views=400)


def blob_integrals(angle, offset):
    return (50 * np.pi) ** 0.5 * (-((offset - 20 * angle.cos() + 10 * angle.sin()) ** 2) / 50).exp()


def test_projection_matches_the_analytic_transform_and_fbp_inverts_it():
    exact = blob_integrals(torch.arange(BEAM.views)[:, None] * np.pi / BEAM.views, torch.arange(BEAM.bins) - SIZE)[None]
    torch.testing.assert_close(BEAM.project(BLOB), exact, atol=0.02, rtol=0)
    torch.testing.assert_close(BEAM.reconstruct(exact), BLOB, atol=0.003, rtol=0)


def test_fan_beam_rays_match_the_analytic_transform():
    fan = FanBeam(BEAM, 200.0, 360)
    source, gamma = torch.arange(360)[:, None] * np.pi / 180, torch.linspace(-fan.half_angle, fan.half_angle, fan.bins)
    exact = blob_integrals(source + gamma, 200 * gamma.sin())[None]
    torch.testing.assert_close(fan.from_parallel(BEAM.project(BLOB)), exact, atol=0.1, rtol=0)
    torch.testing.assert_close(BEAM.reconstruct(fan.to_parallel(exact)), BLOB, atol=0.01, rtol=0)


def test_attenuation_is_nists():
    assert attenuation("water")[1] == pytest.approx(0.01929, rel=0.01)


def test_water_is_flat_and_metal_hardens_the_beam():
    rods = ((X.abs() - 20).hypot(Y) < 4).float()[None]
    with_metal, without = QUIET.scan(WATER.expand(2, -1, -1), torch.cat([rods, 0 * rods]), "steel", Draws(0))
    assert without[0][X.hypot(Y) < 40].abs().max() < 15
    assert with_metal[0, 64, 60:68].mean() < -200 and with_metal[0][rods[0] > 0].mean() > 3000
    torch.testing.assert_close(with_metal[1], without[1], atol=0.5, rtol=0)


def test_noise_is_seeded_and_follows_the_dose():
    def noise(photons, seed=0):
        image = Scanner(pixel_mm=2, photons=photons).scan(WATER, 0 * WATER, "steel", Draws(seed))[0]
        return (image - Scanner(pixel_mm=2, photons=1e12).scan(WATER, 0 * WATER, "steel", Draws(0))[1])[0, 50:78, 50:78]

    assert noise(1e5).std() / noise(1.6e6).std() == pytest.approx(4, rel=0.1)
    assert torch.equal(noise(1e5), noise(1e5)) and not torch.equal(noise(1e5), noise(1e5, 1))


@pytest.mark.parametrize("motion", [{"jitter_bins": 0.5}, {"oblique_share": 0.4, "oblique_pixels": (2, 0)}])
def test_an_implant_that_moves_or_runs_obliquely_streaks_more(motion):
    rod, ring = (X.hypot(Y) < 3).float()[None], (X.hypot(Y) > 10) & (X.hypot(Y) < 40)
    still, moving = (scanner.scan(WATER, rod, "steel", Draws(0)) for scanner in (QUIET, replace(QUIET, **motion)))
    assert (moving[0] - moving[1])[0][ring].std() > 2 * (still[0] - still[1])[0][ring].std()


def test_the_attenuation_tables_turn_no_warnings_on():
    code = "import warnings; from eda_diffusers.simulation.materials import attenuation; attenuation('water')"
    assert python("-c", f"{code}; print(warnings.filters[0][0])").strip() != "once"


@pytest.mark.parametrize("seed", range(5))
def test_crowns_lie_on_some_of_a_row_of_teeth(seed):
    hu, metal = with_crowned_teeth(Site(torch.zeros(256, 256), 0.6, None, Draws(seed)))
    teeth, crowned = hu > 150, metal.share > 0.5
    assert 0 < crowned.sum() < 0.8 * teeth.sum() and teeth[crowned].all()
