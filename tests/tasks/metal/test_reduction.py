import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage

from eda_diffusers import baselines
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import blur
from eda_diffusers.simulation.ct import Scanner
from eda_diffusers.simulation.trunk import made_up_slice
from eda_diffusers.tasks.metal import sinogram
from eda_diffusers.tasks.metal.hardening import hardening
from eda_diffusers.tasks.metal.segmentation import edge_share, find_metal
from eda_diffusers.tasks.metal.sinogram import Trace

SIZE = 128
Y, X = torch.arange(SIZE)[:, None] - SIZE / 2, torch.arange(SIZE) - SIZE / 2
WATER = torch.where(X.hypot(Y) < 50, 0.0, -1000.0)[None]
QUIET = Scanner(pixel_mm=2, photons=1e12, views=400)


@pytest.mark.parametrize("ceiling", [3071, 1e6])
def test_the_hardening_fit_takes_the_dark_band_and_leaves_the_anatomy_in_it(ceiling):
    rods, lesion = ((X.abs() - 25).hypot(Y) < 5).float()[None], X.hypot(Y) < 4
    scan, clean = (hu[0].clamp(max=ceiling) for hu in QUIET.scan(WATER + 100 * lesion, rods, "titanium", Draws(0)))
    metal = torch.from_numpy(find_metal(scan[None].numpy(), 3000)[0])
    error = blur(scan - hardening(scan, metal, Trace(scan, metal)) - clean, 1.0)
    band = (Y.abs() < 4) & (X.abs() < 12)
    assert (scan - clean)[band].mean() < -100 and error[band].abs().mean() < 20 and error[lesion].mean().abs() < 15


def test_bloom_is_not_metal_but_a_lighter_metal_beside_a_denser_one_is():
    radius, light = X.hypot(Y), (X - 14).hypot(Y) < 2
    hu = torch.where(light, 6000.0, torch.where(radius < 5, 30000.0, torch.where(radius < 11, 3500.0, 0.0)))
    np.testing.assert_array_equal(find_metal(hu[None].numpy(), 3000)[0], light | (radius < 5))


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
    clean[90:100, 90:100] = np.random.default_rng(0).uniform(2000, 2800, (10, 10))  # Enamel.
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


@pytest.mark.parametrize("ceiling", [2500, 2976])
def test_the_threshold_follows_the_level_at_which_a_scan_saturates(ct, screws, ceiling):
    scan = screws.degraded.clip(max=ceiling)
    out = ct(scan, return_masks=True)
    assert screws.score(out.images[0]) > screws.score(scan) + 3
    assert out.reports[0]["threshold"] == round(0.98 * ceiling) and out.reports[0]["metal_slices"] == [0]
    assert out.masks[0][scan == ceiling].all() and out.masks[0].mean() < 0.02
    assert ct(scan, threshold=3000).reports[0]["summary"].startswith("no metal found")


def test_a_rod_has_no_gap_and_a_faint_catheter_is_followed():
    hu = np.zeros((7, 64, 64), "f4")
    hu[:, 10:25, 10:25] = 3071
    hu[3, 10:25, 10:25] = 1900  # Partial volume, in one slice.
    hu[:, 40:60, 10:30] = 1800  # Bone.
    for index in range(7):
        hu[index, 50:52, 45 + index : 47 + index] = 3071 if index == 0 else 1700
    metal = find_metal(hu, 3000)
    assert metal[:, 10:25, 10:25].all() and not metal[:, 40:60, 10:30].any()
    np.testing.assert_array_equal(metal[..., 40:], hu[..., 40:] > 0)


def test_a_thin_catheter_beside_an_implant_survives(ct):
    metal = (X.hypot(Y - 10) < 4).float() + 0.3 * ((X - 25).hypot(Y + 15) < 1.6)
    scan = QUIET.scan(WATER, metal[None], "titanium", Draws(0))[0][0].numpy()
    catheter = (X - 25).hypot(Y + 15).numpy() < 1.2
    assert 1000 < scan[catheter].mean() < 2900
    assert ct(scan).images[0][catheter].mean() > 0.85 * scan[catheter].mean()


def test_the_implants_edge_is_blended():
    hu = torch.where(X.hypot(Y) < 6, 3071.0, torch.where(X.hypot(Y) < 7, 2400.0, 0.0))
    share = edge_share(hu, hu > 3000)
    assert (share[hu > 3000] == 1).all() and (share[hu == 0] == 0).all()
    assert 0 < share[hu == 2400].min() <= share[hu == 2400].max() < 0.6


def test_a_shield_on_the_skin_does_not_shade_the_body(ct):
    body = torch.where(X.hypot(Y) < 42, 0.0, -1000.0)[None]
    sheet = ((X.hypot(Y) - 50).abs() < 1.1) & (Y < -20)
    scan = Scanner(pixel_mm=2, photons=1e6).scan(body, 1.0 * sheet[None], "bismuth rubber", Draws(0))[0][0]
    out = ct(scan.clamp(-1024, 3071))
    assert out.reports[0]["changed"] and blur(out.degradations[0], 2.0)[(X.hypot(Y) < 35) & (Y > 0)].abs().max() < 25


@pytest.mark.parametrize("count", [3, 20])
def test_slices_may_come_first(ct, screws, count):
    last = np.stack([screws.degraded] + [screws.degraded.clip(max=900)] * (count - 1), axis=2)
    np.testing.assert_array_equal(ct(np.moveaxis(last, 2, 0)).images[0], np.moveaxis(ct(last).images[0], 2, 0))


def test_an_array_whose_slices_cannot_be_told_is_refused(ct):
    with pytest.raises(ValueError, match="which axis"):
        ct(np.full((60, 50, 40), -1000.0))


def test_a_thin_coronal_reformat_is_refused(ct, screws):
    coronal = nib.Nifti1Image(np.stack([screws.degraded] * 20, axis=1), np.diag([1, 3, 1, 1]))
    with pytest.raises(ValueError, match="too thin to reslice"):
        ct(coronal)


@pytest.mark.parametrize("columns", [slice(None), slice(31, -40)])
def test_a_slice_finer_than_a_detector_is_restored_as_well_from_a_coarser_sinogram(ct, monkeypatch, columns):
    rods = ((X.abs() - 25).hypot(Y) < 5).float()[None]
    pair = torch.stack(QUIET.scan(WATER + 300 * (X.hypot(Y - 9) < 6), rods, "steel", Draws(0)))
    scan, clean = torch.nn.functional.interpolate(pair, scale_factor=3, mode="bicubic")[:, 0, :, columns]
    tissue = (clean > -500) & (blur(scan > 3000, 3.0) < 0.01)

    def error(hu):
        return (hu - clean)[tissue].abs().mean()

    in_full = error(ct(scan).images[0])
    monkeypatch.setattr(sinogram, "_FINEST_SIDE", 243)
    assert error(ct(scan).images[0]) < min(1.15 * in_full, 0.5 * error(scan))
