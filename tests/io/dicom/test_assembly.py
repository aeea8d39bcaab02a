"""Files make the right volume, however a vendor or an archive lays them out."""

import shutil

import numpy as np
import pydicom
import pytest
from dicom_files import AS_CT, image, item, put, series, stack
from helpers import BIASED, CT, MRI, files_in, is_corrected
from pydicom import uid

from eda_diffusers.io.volume_files import open_volume

SLICES = range(BIASED.shape[2])


def split_over_folders(folder):
    for z in SLICES:
        put(image(BIASED[..., z], z), folder / str(z // 5) / f"IM{z:02}")


def with_a_uid_per_slice(folder):
    for z in SLICES:
        put(image(BIASED[..., z], z, SeriesInstanceUID=f"1.2.{z}"), folder / f"IM{z:02}")


def with_copies(folder):
    shutil.copytree(series(folder / "a"), folder / "backup")
    shutil.copy(folder / "a" / "IM03", folder / "a" / "IM03 (1)")


def without_a_preamble(folder):
    folder.mkdir()
    for z in SLICES:
        dataset = pydicom.Dataset(image(BIASED[..., z], z))
        pydicom.dcmwrite(folder / f"IM{z:02}", dataset, implicit_vr=True, little_endian=True)


def with_raw_data(folder):
    raw = image(BIASED[..., 0], SOPClassUID=uid.RawDataStorage)
    del raw.PixelData
    put(raw, series(folder) / "XX01")


@pytest.mark.parametrize(
    "write", [split_over_folders, with_a_uid_per_slice, with_copies, without_a_preamble, with_raw_data]
)
def test_one_series_is_one_volume(cli, tmp_path, write):
    write(tmp_path / "in")
    np.testing.assert_array_equal(open_volume(tmp_path / "in").image.get_fdata(), BIASED)
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "out") == (0, []) and is_corrected(stack(tmp_path / "out"))


@pytest.mark.parametrize("other", [{"PatientID": "P2"}, {}])
def test_reused_uids_do_not_join_two_scans(cli, tmp_path, other):
    series(tmp_path / "in" / "a")
    series(tmp_path / "in" / "b", BIASED[::-1], **other)
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "out") == (0, []) and "2 restored" in cli.printed
    assert is_corrected(stack(tmp_path / "out" / "a")) and is_corrected(stack(tmp_path / "out" / "b")[::-1])


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("EchoTime", (5, 20)),
        ("TemporalPositionIdentifier", (1, 2)),
        ("TriggerTime", (0, 40)),
        ("AcquisitionTime", ("101500", "101503.5")),
        ("DiffusionBValue", (0, 1000)),
    ],
)
def test_volumes_follow_their_tags_and_not_their_instance_numbers(tmp_path, keyword, values):
    numbers = np.random.default_rng(0).permutation(2 * len(SLICES)).reshape(-1, 2)
    numbers[0].sort()
    for z in SLICES:
        for t in range(2):
            tags = {keyword: values[t], "InstanceNumber": int(numbers[z, t])}
            put(image(BIASED[..., z] // (1 + t), z, **tags), tmp_path / f"IM{numbers[z, t]}")
    np.testing.assert_array_equal(open_volume(tmp_path).image.get_fdata(), np.stack([BIASED, BIASED // 2], axis=3))


def test_overlapping_acquisitions_are_two_series(cli, screws, tmp_path):
    volume = screws.degraded.clip(max=900)[..., None].repeat(3, 2)
    for number in (1, 2):
        series(tmp_path / "in", volume, f"A{number}_{{}}", first=2 * number, AcquisitionNumber=number, **AS_CT)
    assert cli(*CT, tmp_path / "in", "-o", tmp_path / "out") == (0, [])
    assert [name[:-2] for name in files_in(tmp_path / "out")] == ["series-4/A1"] * 3 + ["series-4_2/A2"] * 3


def test_a_time_point_that_lacks_a_slice_fails(cli, tmp_path):
    for number in (1, 2):
        series(tmp_path / "in", name=f"A{number}_{{}}", AcquisitionNumber=number)
    (tmp_path / "in" / "A2_0").unlink()
    status, [error] = cli(*MRI, tmp_path / "in", "-o", tmp_path / "out")
    assert status == 1 and "missing" in error


def test_a_united_imaging_grid_is_unpacked(tmp_path):
    volume = BIASED[..., :11]
    tiles = [volume[..., z] if z < 11 else 0 * volume[..., 0] for z in range(12)]
    grid = image(
        np.hstack([np.vstack(tiles[row : row + 4]) for row in (0, 4, 8)]),
        ImageType=["ORIGINAL", "PRIMARY", "M", "VFRAME"],
    )
    with pytest.raises(ValueError, match="United Imaging"):
        open_volume(put(grid, tmp_path / "bare.dcm"))
    slices = [item(ImagePositionPatient=[0, 0, 5 * z]) for z in range(11)]
    grid.private_block(0x65, "Image Private Header", create=True).add_new(0x51, "SQ", slices)
    np.testing.assert_array_equal(open_volume(put(grid, tmp_path / "a.dcm")).image.get_fdata(), volume)
