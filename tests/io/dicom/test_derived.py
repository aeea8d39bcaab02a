"""What a derived series keeps, and what it says of itself."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from dicom_files import AS_CT, enhanced, image, put, series, stack
from helpers import BIASED, BODY, CT, MRI, is_corrected

DEPTH = BIASED.shape[2]


def restored(cli, dataset, tmp_path, command=MRI):
    assert cli(*command, put(dataset, tmp_path / "in.dcm"), "-o", tmp_path / "out.dcm") == (0, [])
    return pydicom.dcmread(tmp_path / "out.dcm")


@pytest.mark.parametrize("peak", [1500, 32767])
def test_other_frames_keep_their_values_even_if_the_range_must_grow(cli, tmp_path, peak):
    volume = np.rint((BIASED / BIASED.max() * 2 * peak).clip(max=peak))
    volume[0, 0, 0] = -5
    result = restored(cli, enhanced(volume, ["MAGNITUDE", "PHASE"]), tmp_path)
    groups = [
        frame.get("PixelValueTransformationSequence", [{}])[0] for frame in result.PerFrameFunctionalGroupsSequence
    ]
    values = result.pixel_array.T * [float(group.get("RescaleSlope", 1)) for group in groups]
    np.testing.assert_array_equal(values[..., DEPTH:], volume)
    assert values[..., :DEPTH].max() > peak


def test_an_enhanced_file_names_its_source_frames(cli, tmp_path):
    source = enhanced(BIASED, ["MAGNITUDE"], DerivationDescription="resampled", LossyImageCompression="01")
    result = restored(cli, source, tmp_path)
    named = [
        frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in result.PerFrameFunctionalGroupsSequence
    ]
    assert [one.ReferencedFrameNumber for one in named] == list(range(1, DEPTH + 1))
    assert {one.ReferencedSOPInstanceUID for one in named} == {source.SOPInstanceUID}
    assert (
        result.SourceImageEvidenceSequence[0].ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    )
    assert result.DerivationDescription.endswith("resampled") and result.LossyImageCompression == "01"


def test_the_header_records_the_threshold_and_the_steps(cli, screws, tmp_path):
    result = restored(cli, image(screws.degraded, **AS_CT), tmp_path, (*CT, "--steps", 2, "--threshold", 2800))
    assert "steps: 2; metal at a threshold of 2800 HU" in result.DerivationDescription


@pytest.mark.parametrize("padding", [4095, -2000])
def test_padding_keeps_its_value(cli, tmp_path, padding):
    for z in range(DEPTH):
        dataset = image(np.where(BODY, BIASED, padding)[..., z], z)
        dataset.add_new("PixelPaddingValue", "SS", padding)
        put(dataset, tmp_path / "in" / f"IM{z:02}")
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "out") == (0, [])
    result = stack(tmp_path / "out")
    assert is_corrected(result) and (result[~BODY] == padding).all()


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("kind", ["classic", "enhanced"])
def test_the_validator_finds_no_new_error(cli, tmp_path, kind):
    source = (
        series(tmp_path / "a") / "IM08" if kind == "classic" else put(enhanced(BIASED, ["MAGNITUDE"]), tmp_path / "b")
    )
    restored(cli, pydicom.dcmread(source), tmp_path)
    before, after = (
        {
            line
            for line in subprocess.run(
                ["dciodvfy", tmp_path / name], capture_output=True, text=True
            ).stderr.splitlines()
            if line.startswith("Error")
        }
        for name in ("in.dcm", "out.dcm")
    )
    assert before and after <= before
