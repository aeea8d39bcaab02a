"""Images of other toolkits go in with their geometry, and come out as the same kind."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import BIASED, is_corrected

AFFINE = np.array([[0, -4, 0, 30], [0, 0, 5, -20], [3, 0, 0, 10], [0, 0, 0, 1.0]])


@pytest.fixture
def path(tmp_path):
    nib.save(nib.Nifti1Image(BIASED.astype("f4"), AFFINE), tmp_path / "a.nii")
    return str(tmp_path / "a.nii")


@pytest.fixture
def expected(mri, path):
    return pytest.approx(mri(path).images[0].get_fdata(), rel=1e-4)


def test_simpleitk(mri, path, expected):
    image = sitk.ReadImage(path)
    result = mri(image, mask=sitk.DICOMOrient(image >= 0, "LPS")).images[0]
    assert result.IsSameImageGeometryAs(image) and expected == sitk.GetArrayFromImage(result).T


def test_antspy(mri, path, expected):
    ants = pytest.importorskip("ants")
    image = ants.image_read(path)
    result = mri(image).images[0]
    assert ants.image_physical_space_consistency(result, image) and result.numpy() == expected


def test_torchio(mri, path, expected):
    torchio = pytest.importorskip("torchio")
    result = mri(torchio.ScalarImage(path)).images[0]
    assert isinstance(result, torchio.ScalarImage) and result.numpy()[0] == expected
    np.testing.assert_allclose(result.affine, AFFINE)


@pytest.mark.usefixtures("importable_monai")
@pytest.mark.parametrize("channel_first", [False, True])
def test_monai(mri, path, expected, channel_first):
    image = pytest.importorskip("monai").transforms.LoadImage(ensure_channel_first=channel_first)(path)
    result = mri(image).images[0]
    assert type(result) is type(image) and result.shape == image.shape and result.numpy().squeeze() == expected
    np.testing.assert_allclose(result.affine, AFFINE)


def test_one_channel_may_come_first_and_several_are_refused(mri):
    out = mri(torch.from_numpy(BIASED)[None])
    assert is_corrected(out.images[0][0].numpy()) and out.degradations[0].shape == (1, *BIASED.shape)
    with pytest.raises(ValueError, match="channels first"):
        mri(np.stack([BIASED] * 2))
