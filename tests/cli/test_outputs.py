"""A series is one output."""

from pathlib import Path

import pydicom
import pytest
from dicom_files import series
from helpers import BIASED, MRI, files_in

from eda_diffusers.io.atomic import Claim


def patients(folder):
    return {pydicom.dcmread(path).PatientID for path in folder.glob("IM*")}


def test_a_series_appears_by_one_rename(cli, tmp_path, monkeypatch):
    source, renames, replace = series(tmp_path / "in"), [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda path, target: renames.append(target) or replace(path, target))
    assert cli(*MRI, source, "-o", tmp_path / "out") == (0, []) and renames == [tmp_path / "out"]


@pytest.mark.parametrize("others", [[], ["notes.txt"]])
def test_overwriting_replaces_the_whole_series_and_nothing_else(cli, tmp_path, others):
    out = tmp_path / "out"
    assert cli(*MRI, series(tmp_path / "a"), "-o", out)[0] == 0
    for name in others:
        (out / name).write_text("mine")
    assert cli(*MRI, series(tmp_path / "b", BIASED[..., :10], PatientID="P2"), "-o", out, "--overwrite") == (0, [])
    assert patients(out) == {"P2"} and files_in(out) == files_in(tmp_path / "b") + others


@pytest.mark.parametrize("name", ["IM{:02}", "other{}"])
def test_someone_elses_series_is_never_mixed_in_or_deleted(cli, tmp_path, name):
    out = series(tmp_path / "out", name=name, PatientID="P2")
    before = files_in(out)
    status, [error] = cli(*MRI, series(tmp_path / "in", BIASED[..., :10]), "-o", out, "--overwrite")
    assert status == 1 and "name another folder" in error and files_in(out) == before


def test_a_failed_move_brings_the_old_series_back(cli, tmp_path, monkeypatch):
    source, out, replace = series(tmp_path / "in"), tmp_path / "out", Path.replace
    assert cli(*MRI, source, "-o", out, "--preview", out / "preview.png")[0] == 0
    before = {name: (out / name).read_bytes() for name in files_in(out)}

    def fail_late(path, target):
        if "new" in path.parts and path.name == "IM09":
            raise OSError("no room")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_late)
    assert cli(*MRI, source, "-o", out, "--overwrite")[0] == 1
    assert "preview.png" in before and {name: (out / name).read_bytes() for name in files_in(out)} == before


@pytest.mark.parametrize("is_folder", [False, True])
def test_two_runs_into_one_place_cannot_both_succeed(tmp_path, is_folder):
    def writer(text):
        def write(path):
            path.mkdir() if is_folder else None
            (path / text if is_folder else path).write_text(text)

        return {tmp_path / "out": write}

    first, second = Claim([tmp_path / "out"]), Claim([tmp_path / "out"])
    first.write(writer("first"))
    with pytest.raises(FileExistsError, match="another run"):
        second.write(writer("second"))
    assert [(tmp_path / name).read_text() for name in files_in(tmp_path)] == ["first"]


def test_a_volumes_name_never_becomes_a_folder(cli, tmp_path):
    series(tmp_path / "in" / "a")
    series(tmp_path / "in" / "b", SeriesInstanceUID="1.2.9", SeriesDescription="localizer")
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "one.nii.gz") == (0, []) and (tmp_path / "one.nii.gz").is_file()
    series(tmp_path / "in" / "c", SeriesInstanceUID="1.2.10")
    status, [error] = cli(*MRI, tmp_path / "in", "-o", tmp_path / "two.nii.gz")
    assert status == 1 and "hold 2" in error and not (tmp_path / "two.nii.gz").exists()
