import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import BIASED, BODY, EVEN, is_corrected, save

from eda_diffusers import __version__
from eda_diffusers.metrics import field_error
from eda_diffusers.ops.draws import Draws
from eda_diffusers.simulation.anatomy import made_up_body


def field_of(pipeline, image, **options):
    return pipeline(image, output_type="np", **options).degradations[0]


def body_of(voxels):
    return voxels > 0.2 * np.percentile(voxels, 99)


def test_a_strong_field_is_removed_and_brightness_kept(mri, head):
    [corrected], [field] = mri(head.degraded, return_dict=False)
    assert head.score(head.degraded) > 0.19 and head.score(corrected) < 0.025
    np.testing.assert_allclose(corrected * field, head.degraded, rtol=1e-5)
    body = body_of(head.degraded)
    assert corrected[body].mean() == pytest.approx(head.degraded[body].mean(), rel=0.02)
    assert all(
        np.abs(np.diff(np.log(field), 2, axis))[body.take(range(1, n - 1), axis)].mean() < 2e-3
        for axis, n in enumerate(field.shape)
    )


def test_other_anatomy(mri):
    draws = Draws(3)
    labels = made_up_body(draws).labels.long()
    y = draws.grid(labels.shape)[1]
    clean = (0.3 + draws.rand(int(labels.max()) + 1))[labels] * (labels > 0) + 0.01 * draws.rand(*labels.shape)
    assert field_error(mri(clean * (0.5 * y).exp()).images[0], clean, labels > 0) < 0.03


def test_a_single_slice(mri, head):
    field = field_of(mri, head.degraded)[:, :, 45]
    plane = head.degraded[:, :, 45]
    assert field_error(field_of(mri, plane), field, body_of(plane)) < 0.5 * np.log(field)[body_of(plane)].std()


@pytest.mark.parametrize("scale", [1e-6, 1e7])
def test_intensity_scale_does_not_matter(mri, head, scale):
    np.testing.assert_allclose(field_of(mri, head.degraded * scale), field_of(mri, head.degraded), rtol=2e-3)


@pytest.mark.parametrize("codes", ["LPS", "SLA", "PIR"])
def test_orientation_does_not_matter(mri, head, codes):
    scan = nib.Nifti1Image(head.degraded[:, :, ::2], np.diag([2.5, 2.5, 5, 1]))
    turn = nib.orientations.ornt_transform(nib.io_orientation(scan.affine), nib.orientations.axcodes2ornt(codes))
    mask = nib.Nifti1Image(body_of(scan.get_fdata()).astype("u1"), scan.affine + 1e-4 * np.eye(4, k=3))
    result = nib.as_closest_canonical(mri(scan.as_reoriented(turn), mask=mask).images[0])
    np.testing.assert_allclose(result.get_fdata(), mri(scan, mask=mask).images[0].get_fdata(), rtol=1e-4)


def test_bad_voxels_stay_and_spoil_nothing(mri, head):
    voxels, rng = head.degraded.copy(), np.random.default_rng(0)
    for value, count in ((np.nan, 3000), (-50, 3000), (0, 3000), (np.inf, 20), (1e9, 20)):
        voxels.flat[rng.integers(voxels.size, size=count)] = value
    [corrected], [field] = mri(voxels, return_dict=False)
    assert (corrected[voxels == 0] == 0).all() and np.array_equal(np.isnan(corrected), np.isnan(voxels))
    assert field_error(field, field_of(mri, head.degraded), body_of(head.degraded)) < 0.015
    assert np.median(field[body_of(head.degraded)]) == pytest.approx(
        np.median(field_of(mri, head.degraded)[body_of(head.degraded)]), rel=0.02
    )


def test_voxels_outside_the_mask_are_not_used(mri, head):
    mask = np.zeros(head.degraded.shape, bool)
    mask[:, :50] = True
    spoiled = np.where(mask, head.degraded, 900)
    np.testing.assert_array_equal(field_of(mri, spoiled, mask=mask * 255), field_of(mri, head.degraded, mask=mask))


def test_a_lesion_keeps_its_contrast(mri, head):
    x, y, z = np.ogrid[tuple(map(slice, head.degraded.shape))]
    ball = (x - 45) ** 2 + (y - 35) ** 2 + (z - 45) ** 2 < 7**2
    change = np.log(field_of(mri, head.degraded * (1 + 0.3 * ball)) / field_of(mri, head.degraded))
    assert change[ball].mean() - np.median(change[body_of(head.degraded)]) < 0.1 * np.log(1.3)


@pytest.mark.parametrize("order", "CF")
def test_one_field_serves_a_series(mri, head, order):
    series = np.array(np.stack([head.degraded, 0.5 * head.degraded], axis=3), order=order)
    [corrected], [field] = mri(series, return_dict=False)
    assert field.shape == head.degraded.shape
    np.testing.assert_allclose(corrected * field[..., None], series, rtol=1e-5)
    assert head.score(corrected[..., 1]) < 0.025


def test_the_header_is_kept_and_names_the_maker(mri, head):
    scan = nib.Nifti1Image(head.degraded.astype(np.int16)[..., None], np.diag([-2.5, 2.5, 2.5, 1]))
    scan.header["descrip"], scan.header["slice_duration"] = "TE=3", 0.25
    scan.set_qform(scan.affine, "scanner")
    result = mri(scan).images[0]
    assert result.shape == scan.shape and result.get_data_dtype() == np.float32
    assert result.header["descrip"].item().decode() == f"eda-diffusers {__version__} mri-bias; TE=3"
    assert (result.header["slice_duration"], result.header["qform_code"]) == (0.25, 1)
    np.testing.assert_array_equal(result.affine, scan.affine)
    assert scan.header["descrip"] == b"TE=3" and not scan.header.extensions


def test_a_tensor_comes_back_as_a_tensor(mri, head):
    assert isinstance(mri(torch.from_numpy(head.degraded)).images[0], torch.Tensor)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((20, 20, 20)), "no positive"),
        (np.full((20, 20, 20), 7.0), "constant"),
        (np.ones((20, 20, 20), complex), "magnitude"),
        (np.ones(50), "shape"),
        (np.arange(160.0).reshape(40, 2, 2), "too small"),
    ],
)
def test_unusable_images_are_refused(mri, image, message):
    with pytest.raises(ValueError, match=message):
        mri(image)


def test_a_mask_that_does_not_match_is_refused(mri, head):
    ones, shifted = np.ones(head.degraded.shape, "u1"), np.eye(4) + 3 * np.eye(4, k=3)
    with pytest.raises(ValueError, match="shape"):
        mri(head.degraded, mask=ones[1:])
    with pytest.raises(ValueError, match="3.0 voxels off"):
        mri(nib.Nifti1Image(head.degraded, np.eye(4)), mask=nib.Nifti1Image(ones, shifted))


def test_a_z_scored_scan_is_refused(mri):
    with pytest.raises(ValueError, match="negative"):
        mri(np.where(BODY, (BIASED - BIASED[BODY].mean()) / BIASED[BODY].std(), 0))


def test_a_steep_surface_coil_is_removed_and_a_second_pass_finds_little(mri):
    x, y, z = np.indices(EVEN.shape) * np.array([4, 4, 5])[:, None, None, None]
    coil = ((x - 80) ** 2 + (y + 10) ** 2 + (z - 40) ** 2 + 50**2) ** -1.0
    scan = EVEN * coil / coil.max() + np.random.default_rng(0).rayleigh(2, EVEN.shape)
    once = mri(scan, spacing=(4, 4, 5)).images[0]
    assert field_error(scan, EVEN, BODY) > 0.5 and field_error(once, EVEN, BODY) < 0.05
    assert field_error(mri(once, spacing=(4, 4, 5)).images[0], once, BODY) < 0.02


@pytest.mark.parametrize("argument", ["weights", "mask"])
def test_low_weights_count_for_little(mri, argument):
    """One slab has a second field on top, which only the voxels of low weight show."""
    doubted = np.indices(BODY.shape)[1] % 8 < 4
    scan = BIASED * np.where(doubted, np.exp(np.linspace(-0.3, 0.3, len(BODY)))[:, None, None], 1)
    weighted, plain = (mri(scan, **options).images[0] for options in ({argument: np.where(doubted, 1e-4, 1)}, {}))
    assert field_error(weighted, EVEN, BODY & ~doubted) < 0.5 * field_error(plain, EVEN, BODY & ~doubted)


@pytest.mark.parametrize(("crossings", "looser", "stiffer"), [(9, 0.6, 1), (4, 1, 3)])
def test_smoothness_sets_how_much_detail_the_field_has(mri, head, crossings, looser, stiffer):
    ripple = np.exp(0.12 * np.sin(np.linspace(0, crossings * np.pi, len(head.degraded))))[:, None, None].astype("f4")
    body = body_of(head.degraded)
    left = [
        field_error(
            *(mri(scan, smoothness=smoothness).images[0] for scan in (head.degraded * ripple, head.degraded)), body
        )
        for smoothness in (looser, stiffer)
    ]
    assert left[0] < 0.7 * left[1]


def test_a_shared_field_keeps_ratios_even_on_another_grid(mri):
    first = nib.Nifti1Image(BIASED, np.diag([4, 4, 5, 1.0]))
    second, coarse = nib.Nifti1Image(BIASED**2 / 900, first.affine), first.slicer[::2, ::2]
    fields = mri([first, second, coarse], shared_field=True, output_type="np").degradations
    np.testing.assert_array_equal(fields[0], fields[1])
    np.testing.assert_allclose(fields[2], fields[0][::2, ::2], rtol=1e-5)


def test_a_diffusion_series_is_fitted_on_its_unweighted_volumes(mri, tmp_path):
    weighted = BIASED * np.exp(np.linspace(-1, 0, BODY.shape[1]))[:, None]
    path = save(np.stack([weighted, BIASED, weighted], axis=3), tmp_path / "dwi.nii")
    assert not is_corrected(mri(path).images[0].get_fdata()[..., 1])
    assert is_corrected(mri(path, b_values=np.array([1000, 5, 1000])).images[0].get_fdata()[..., 1])
    (tmp_path / "dwi.bval").write_text("1000 5 1000\n")
    assert is_corrected(mri(path).images[0].get_fdata()[..., 1])
    (tmp_path / "dwi.bval").write_text("1000 5\n")
    with pytest.raises(ValueError, match="2 b-values for 3"):
        mri(path)


def test_a_field_that_bends_across_a_thin_slab_is_removed(mri):
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in (96, 96, 12)), indexing="ij")
    even = np.where(np.sin(9 * x + 1) * np.sin(8 * y + z) > 0, 1000.0, 650.0)
    biased = even * np.exp(0.5 * np.exp(-2 * ((x - 0.5) ** 2 + (z - 0.8) ** 2)))
    corrected = mri(biased + np.random.default_rng(0).normal(0, 5, even.shape), spacing=(2, 2, 4)).images[0]
    assert np.log(corrected / even).std() < 0.02
