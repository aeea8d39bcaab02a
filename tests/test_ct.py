import numpy as np
import pytest
import torch
from scipy import ndimage

from eda_diffusers import baselines
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import blur
from eda_diffusers.ops.radon import parallel_beam
from eda_diffusers.simulation.ct import FanBeam, Scanner, attenuation
from eda_diffusers.simulation.implants import made_up_slice
from eda_diffusers.tasks.hardening import hardening
from eda_diffusers.tasks.sinogram import find_metal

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


@pytest.mark.parametrize("ceiling", [3071, 1e6])
def test_the_hardening_fit_takes_the_dark_band_and_leaves_the_anatomy_in_it(ceiling):
    rods, lesion = ((X.abs() - 25).hypot(Y) < 5).float()[None], X.hypot(Y) < 4
    scan, clean = (hu[0].clamp(max=ceiling) for hu in QUIET.scan(WATER + 100 * lesion, rods, "titanium", Draws(0)))
    error = blur(scan - hardening(scan, find_metal(scan, 3000)) - clean, 1.0)
    band = (Y.abs() < 4) & (X.abs() < 12)
    assert (scan - clean)[band].mean() < -100 and error[band].abs().mean() < 20 and error[lesion].mean().abs() < 15


def test_bloom_is_not_metal_but_a_lighter_metal_beside_a_denser_one_is():
    radius, light = X.hypot(Y), (X - 14).hypot(Y) < 2
    hu = torch.where(light, 6000.0, torch.where(radius < 5, 30000.0, torch.where(radius < 11, 3500.0, 0.0)))
    assert torch.equal(find_metal(hu, 3000), light | (radius < 5))


def test_the_model_and_the_baselines_remove_streaks(ct, screws):
    [restored], [artifact] = ct(screws.degraded, return_dict=False)
    li, nmar = (screws.score(method(screws.degraded)) for method in (baselines.li, baselines.nmar))
    assert screws.score(restored) > nmar > li > screws.score(screws.degraded) + 1
    np.testing.assert_allclose(restored + artifact, screws.degraded, atol=0.01)
    assert (restored[screws.degraded == 3071] == 3071).all()


def test_the_bloom_goes_and_the_implant_stays(ct):
    metal = (X.hypot(Y - 10) < 5).float()[None]
    scan = QUIET.scan(WATER, metal, "titanium", Draws(0))[0][0].numpy()
    inside, restored = metal[0].numpy() > 0, ct(scan).images[0]
    rim = ndimage.binary_dilation(inside) & ~inside
    np.testing.assert_array_equal(restored[inside], scan[inside])
    assert np.median(restored[rim]) < 0.3 * np.median(scan[rim])


def test_a_faint_lesion_near_the_metal_keeps_its_contrast(ct):
    scan = QUIET.scan(WATER, (X.hypot(Y - 10) < 4).float()[None], "titanium", Draws(0))[0][0]
    lesion = (X - 15).hypot(Y) < 4
    assert (ct(scan + 40 * lesion).images[0] - ct(scan).images[0])[lesion].mean() > 0.8 * 40


def test_a_sharp_scan_keeps_its_grain_away_from_the_metal(ct):
    grain = 40 * Draws(0).normal(256, 256)
    scan = made_up_slice(256, Draws(0)) + grain
    scan[170:174, 126:130] = 3071
    assert (ct(scan).images[0] - scan)[60:100, 90:170].std() < 0.3 * grain.std()


def test_slices_without_metal_are_untouched_and_cost_no_network_call(ct, screws):
    clean = made_up_slice(192, Draws(0)).numpy()
    clean[90:100, 90:100] = 2800  # Dense bone.
    with ct.unet.register_forward_hook(lambda *_: pytest.fail("the network ran")):
        np.testing.assert_array_equal(ct(clean).images[0], clean)
    volume = ct(np.stack([clean, screws.degraded, clean], axis=2)).images[0]
    np.testing.assert_array_equal(volume[..., 2], clean)
    np.testing.assert_allclose(volume[..., 1], ct(screws.degraded).images[0], atol=0.01)


@pytest.mark.parametrize("fill", [-3024, np.nan])
def test_padding_is_kept_and_does_not_leak(ct, screws, fill):
    outside = np.hypot(*np.ogrid[-95.5:96, -95.5:96]) > 96
    padded, plain = (ct(np.where(outside, value, screws.degraded)).images[0] for value in (fill, -1000))
    np.testing.assert_array_equal(padded[outside], np.float32(fill))
    np.testing.assert_allclose(padded[~outside], plain[~outside], atol=0.01)


def test_a_mask_names_metal_below_the_threshold(ct, screws):
    dim, mask = screws.degraded.clip(max=2000), screws.degraded > 3000
    assert np.array_equal(ct(dim).images[0], dim)
    restored = ct(dim, mask=mask).images[0]
    assert screws.score(restored) > screws.score(dim) + 2 and (restored[mask] == 2000).all()


def test_an_image_that_is_not_in_hu_is_refused(ct, photo):
    with pytest.raises(ValueError, match="Hounsfield"):
        ct(photo)
