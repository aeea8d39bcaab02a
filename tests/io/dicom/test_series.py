import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import Dataset, uid

from eda_diffusers.io.volume_files import open_volume

COSINES = [1, 0, 0, 0, 0.96, -0.28]  # A tilted gantry.


def make_dataset(values, modality, series, intercept=0, slope=1, bits=12):
    dataset = Dataset()
    dataset.SOPClassUID = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
    dataset.update({"Modality": modality, "PatientID": "P1", "StudyInstanceUID": "1.2.3", "SeriesInstanceUID": series})
    dataset.update({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SeriesNumber": 3, "PixelSpacing": [0.8, 0.9]})
    dataset.update({"ImageOrientationPatient": COSINES, "RescaleSlope": slope, "RescaleIntercept": intercept})
    dataset.set_pixel_data(np.rint((values - intercept) / slope).astype("u2"), "MONOCHROME2", bits)
    return dataset


def write_series(folder, slices, positions, modality="CT", syntax=None, prefix="IM", **options):
    """File names and instance numbers run against the slices' order."""
    folder.mkdir(parents=True, exist_ok=True)
    series = uid.generate_uid()
    for index, (values, z) in enumerate(zip(slices, positions, strict=True)):
        dataset = make_dataset(values, modality, series, **options)
        dataset.ImagePositionPatient, dataset.InstanceNumber = [-50, -60, z], 900 - index
        if syntax:
            dataset.compress(syntax)
        dataset.save_as(folder / f"{prefix}{900 - index}", enforce_file_format=True)


def read_with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def geometry(image):
    return image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection()


@pytest.fixture
def slices(screws):
    with_metal = screws.degraded.T.round()
    return [with_metal.clip(max=1400), with_metal, with_metal.clip(max=1200)]


@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_a_ct_series_becomes_a_derived_series(cli, ct, slices, tmp_path, syntax):
    source, target = tmp_path / "in", tmp_path / "out"
    write_series(source, slices, [0, 2, 7], syntax=syntax, intercept=-1024)
    (source / "notes.txt").write_text("stray")
    assert cli("restore", "--model", "ct-metal", source, "-o", target) == (0, [])
    assert geometry(read_with_itk(target)) == geometry(read_with_itk(source))
    result = sitk.GetArrayFromImage(read_with_itk(target))
    np.testing.assert_array_equal(result[[0, 2]], np.array(slices)[[0, 2]])
    np.testing.assert_allclose(result, ct(source).images[0].get_fdata().T, atol=0.501)
    assert np.abs(result[1] - slices[1]).max() > 100
    old, new = ([pydicom.dcmread(path) for path in sorted(folder.glob("IM*"))] for folder in (source, target))
    assert len({d.SOPInstanceUID for d in old + new}) == 6 and len({d.SeriesInstanceUID for d in old + new}) == 2
    for before, after in zip(old, new, strict=True):
        assert after.ImageType[0] == "DERIVED" and "ct-metal" in after.DerivationDescription
        assert all(after[key] == before[key] for key in ("PatientID", "StudyInstanceUID", "ImagePositionPatient"))


def test_the_affine_places_voxels_where_the_headers_do(slices, tmp_path):
    write_series(tmp_path, slices, [0, 2, 4], intercept=-1024)
    image = open_volume(tmp_path).image
    lps = np.array([-50, -60, 4]) + 10 * 0.9 * np.array(COSINES[:3]) + 20 * 0.8 * np.array(COSINES[3:])
    np.testing.assert_allclose((image.affine @ [10, 20, 2, 1])[:3], lps * [-1, -1, 1], atol=1e-4)
    np.testing.assert_array_equal(image.get_fdata().T, slices)


@pytest.mark.parametrize("bits", [12, 16])
def test_corrected_mri_is_never_clipped_or_wrapped(cli, mri, head, tmp_path, bits):
    voxels = head.degraded[:, :, 30:42].clip(max=120) / 120 * (2**bits - 1)
    write_series(tmp_path / "in", voxels.T, range(12), "MR", bits=bits)
    assert cli("restore", "--model", "mri-bias", tmp_path / "in", "-o", tmp_path / "out") == (0, [])
    expected = mri(tmp_path / "in").images[0].get_fdata().T
    assert expected.max() > 2**bits
    np.testing.assert_allclose(sitk.GetArrayFromImage(read_with_itk(tmp_path / "out")), expected, atol=2)


def test_enhanced_frames_are_ordered_and_rescaled_one_by_one(cli, ct, slices, tmp_path):
    intercepts, depths = np.array([-1024, -2000, -1500]), [4, 0, 2]
    dataset = make_dataset(np.array(slices) - intercepts[:, None, None], "CT", "1.2.4", bits=16)
    dataset.SOPClassUID, dataset.PerFrameFunctionalGroupsSequence = uid.EnhancedCTImageStorage, []
    for intercept, z in zip(intercepts.tolist(), depths, strict=True):
        frame, position, rescale = Dataset(), Dataset(), Dataset()
        position.ImagePositionPatient, rescale.RescaleSlope, rescale.RescaleIntercept = [0, 0, z], 1, intercept
        frame.PlanePositionSequence, frame.PixelValueTransformationSequence = [position], [rescale]
        dataset.PerFrameFunctionalGroupsSequence.append(frame)
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(open_volume(tmp_path / "a.dcm").image.get_fdata().T, np.array(slices)[[1, 2, 0]])
    assert cli("restore", "--model", "ct-metal", tmp_path / "a.dcm", "-o", tmp_path / "b.dcm") == (0, [])
    expected = ct(tmp_path / "a.dcm").images[0].get_fdata()
    np.testing.assert_allclose(open_volume(tmp_path / "b.dcm").image.get_fdata(), expected, atol=0.501)


def test_several_series_in_one_folder_stay_apart(cli, slices, tmp_path):
    for prefix in "AB":
        write_series(tmp_path / "in", slices[::2], [0, 2], prefix=prefix, intercept=-1024)
    write_series(tmp_path / "in", [np.abs(slices[0])], [0], "MR", prefix="C")
    status, errors = cli("restore", "--model", "ct-metal", tmp_path / "in", "-o", tmp_path / "out")
    assert (status, errors) == (0, []) and "of modality MR" in cli.printed
    names = sorted(path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").glob("*/*"))
    assert names == ["series-3/A899", "series-3/A900", "series-3_2/B899", "series-3_2/B900"]


@pytest.mark.parametrize("length", [100, 140, 175, 300, 400, 450, 600, 5000])
def test_a_truncated_slice_fails_its_series(cli, slices, tmp_path, length):
    write_series(tmp_path / "in", slices, [0, 2, 4], intercept=-1024)
    path = tmp_path / "in" / "IM899"
    path.write_bytes(path.read_bytes()[:length])
    status, [error] = cli("restore", "--model", "ct-metal", tmp_path / "in", "-o", tmp_path / "out")
    assert status == 1 and "IM899 is truncated" in error and not (tmp_path / "out").exists()


def test_uneven_slices_are_not_passed_off_as_even(cli, slices, tmp_path):
    write_series(tmp_path / "in", slices, [0, 2, 7], intercept=-1024)
    status, [error] = cli("restore", "--model", "ct-metal", tmp_path / "in", "-o", tmp_path / "out.nii")
    assert status == 1 and "unevenly" in error


def test_overwriting_a_series_keeps_the_folders_other_files(cli, slices, tmp_path):
    write_series(tmp_path / "in", slices[::2], [0, 2], intercept=-1024)
    arguments = "restore", "--model", "ct-metal", tmp_path / "in", "-o", tmp_path / "out"
    assert cli(*arguments)[0] == 0 and cli(*arguments)[0] == 1
    (tmp_path / "out" / "mine.txt").write_text("keep")
    assert cli(*arguments, "--overwrite")[0] == 0 and (tmp_path / "out" / "mine.txt").exists()
