"""Nothing is lost between formats, and other programs open what is written."""

import io
import struct

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import series
from helpers import BIASED, MRI, SHADOW, files_in, is_corrected, save, voxels
from PIL import Image


@pytest.mark.parametrize("suffix", [".mgz", ".mha", ".nrrd"])
def test_units_and_repetition_time_survive_there_and_back(cli, tmp_path, suffix):
    scan = nib.Nifti1Image(np.stack([BIASED] * 2, 3).astype("f4"), np.diag([4000, 4000, 5000, 1.0]))
    scan.header.set_xyzt_units("micron", "msec")
    scan.header["pixdim"][4] = 2500
    nib.save(scan, tmp_path / "a.nii")
    assert cli(*MRI, tmp_path / "a.nii", "-o", tmp_path / f"b{suffix}") == (0, [])
    assert cli(*MRI, tmp_path / f"b{suffix}", "-o", tmp_path / "c.nii") == (0, [])
    assert type(nib.load(tmp_path / "c.nii")) is nib.Nifti1Image
    assert sitk.ReadImage(tmp_path / "c.nii").GetSpacing() == pytest.approx((4, 4, 5, 2.5))


def test_a_dicom_series_gives_its_repetition_time(cli, tmp_path):
    for t in range(2):
        series(tmp_path / "in", name=f"T{t}_{{}}", RepetitionTime=1800, TemporalPositionIdentifier=t)
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "a.nii.gz") == (0, [])
    assert sitk.ReadImage(tmp_path / "a.nii.gz").GetSpacing() == pytest.approx((4, 4, 5, 1.8))


def test_a_tilted_series_opens_in_itk_or_is_refused(cli, tmp_path):
    source = series(tmp_path / "in", ImageOrientationPatient=[1, 0, 0, 0, 0.96, -0.28])
    status, [error] = cli(*MRI, source, "-o", tmp_path / "a.nii")
    assert status == 1 and "tilted" in error
    assert cli(*MRI, source, "-o", tmp_path / "a.nrrd") == (0, [])
    corner = sitk.ReadImage(tmp_path / "a.nrrd").TransformIndexToPhysicalPoint((0, 10, 3))
    assert corner == pytest.approx((0, 38.4, 15 - 11.2), abs=1e-3)


def test_a_diffusion_nrrd_keeps_its_whole_header(cli, tmp_path):
    header = {
        "space": "right-anterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), np.diag([4.0, 4, 5])]),
        "kinds": ["list", "domain", "domain", "domain"],
        "measurement frame": np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]),
        "modality": "DWMRI",
        "DWMRI_b-value": "1000",
        "DWMRI_gradient_0000": "0 0.6 0.8",
        "DWMRI_gradient_0001": "0 0 0",
    }
    nrrd.write(str(tmp_path / "a.nrrd"), np.stack([BIASED**2 / 2000, BIASED]).astype("i2"), dict(header))
    assert cli(*MRI, tmp_path / "a.nrrd", "-o", tmp_path / "b.nrrd", "--save-degradation") == (0, [])
    values, written = nrrd.read(str(tmp_path / "b.nrrd"))
    np.testing.assert_equal({key: written[key] for key in header}, header)
    assert is_corrected(values[1])
    status, [error] = cli(*MRI, tmp_path / "a.nrrd", "-o", tmp_path / "b.nii")
    assert status == 1 and "gradient directions" in error


@pytest.mark.parametrize("kind", [nib.AnalyzeImage, nib.Nifti1Pair])
def test_a_pair_of_files_is_one_scan(cli, tmp_path, kind):
    (tmp_path / "in").mkdir()
    nib.save(kind(BIASED.astype("i2"), np.diag([-4, 4, 5, 1])), tmp_path / "in" / "a.img")
    assert (
        cli(*MRI, tmp_path / "in", "-o", tmp_path / "out") == (0, [])
        and "1 restored, 0 unchanged, 0 passed" in cli.printed
    )
    assert files_in(tmp_path / "out") == ["a.hdr", "a.img"] and is_corrected(voxels(tmp_path / "out" / "a.img"))
    np.testing.assert_allclose(*(nib.load(tmp_path / folder / "a.hdr").affine for folder in ("in", "out")))
    status, [error] = cli(*MRI, tmp_path / "in" / "a.hdr", "-o", tmp_path / "in" / "a.img", "--overwrite")
    assert status == 1 and "never overwritten" in error


def test_nifti_2_stays_so_and_sidecars_follow(cli, tmp_path):
    nib.save(nib.Nifti2Image(BIASED, np.eye(4)), tmp_path / "a.nii")
    for suffix, text in ((".json", "{}"), (".bval", "0"), (".bvec", "0\n0\n1")):
        (tmp_path / f"a{suffix}").write_text(text)
    assert cli(*MRI, tmp_path / "a.nii", "-o", tmp_path / "out" / "b.nii.gz") == (0, [])
    assert files_in(tmp_path / "out") == ["b.bval", "b.bvec", "b.json", "b.nii.gz"]
    assert type(nib.load(tmp_path / "out" / "b.nii.gz")) is nib.Nifti2Image


def test_a_photo_loses_its_thumbnail_and_orientation_and_nothing_else(cli, photo, tmp_path):
    Image.fromarray(photo[::8, ::8]).save(small := io.BytesIO(), "JPEG")
    thumbnail = small.getvalue()
    first = struct.pack("<H HHIHH I", 1, 0x112, 3, 1, 6, 0, 26)
    second = struct.pack("<H HHII HHII I", 2, 0x201, 4, 1, 56, 0x202, 4, 1, len(thumbnail), 0)
    xmp = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <rdf:Description xmlns:t="http://ns.adobe.com/tiff/1.0/" t:Artist="Anon"><t:Orientation>6</t:Orientation>
    </rdf:Description></rdf:RDF></x:xmpmeta>"""
    Image.fromarray(np.rot90(photo)).save(
        tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail, xmp=xmp
    )
    assert cli(*SHADOW, tmp_path / "a.jpg", "-o", tmp_path / "b.jpg") == (0, [])
    content = (tmp_path / "b.jpg").read_bytes()
    assert thumbnail not in content and b"Orientation" not in content and b't:Artist="Anon"' in content
    assert Image.open(tmp_path / "b.jpg").size == photo.shape[1::-1]


def test_a_folder_of_masks_serves_a_folder_of_one_scan(cli, tmp_path):
    save(BIASED, tmp_path / "in" / "a.nii.gz")
    save((BIASED > 0).astype("u1"), tmp_path / "masks" / "a.nii")
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "out", "--mask", tmp_path / "masks") == (0, [])
    assert is_corrected(voxels(tmp_path / "out" / "a.nii.gz"))
