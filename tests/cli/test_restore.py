import json
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import MRI, files_in, shipped
from PIL import Image

from eda_diffusers.cli import main


def test_restore_writes_the_scan_the_field_and_a_preview(cli, head, scan_file, tmp_path):
    out = tmp_path / "out"
    assert cli(*MRI, scan_file, "-o", out / "a.nii.gz", "--save-degradation", out / "f.nii", "--preview") == (0, [])
    corrected, field = (nib.load(out / name).get_fdata() for name in ("a.nii.gz", "f.nii"))
    assert head.score(corrected) < 0.025
    np.testing.assert_allclose(corrected * field, head.degraded, rtol=1e-5)
    assert np.asarray(Image.open(out / "a_preview.png")).std() > 20


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".mhd", ".mgz", ".NII.GZ", ".NRRD", ".Nii"])
def test_every_format_gives_the_same_result(cli, mri, scan_file, tmp_path, suffix):
    plain, source, target = (tmp_path / name for name in (f"x{suffix.lower()}", f"scän 1{suffix}", f"out{suffix}"))
    if suffix == ".mgz":
        nib.save(nib.MGHImage.from_image(nib.load(scan_file)), plain)
    else:
        sitk.WriteImage(sitk.ReadImage(scan_file), plain)
    plain.rename(source)
    assert cli(*MRI, source, "-o", target) == (0, [])
    target = target.rename(tmp_path / f"out{suffix.lower()}")
    if suffix != ".mgz":
        sitk.WriteImage(sitk.ReadImage(target), target := tmp_path / "check.nii")
    expected = mri(scan_file).images[0]
    np.testing.assert_allclose(nib.load(target).get_fdata(), expected.get_fdata(), rtol=1e-4)
    np.testing.assert_allclose(nib.load(target).affine, expected.affine, atol=1e-4)


def test_deeplesion_png(cli, ct, screws, tmp_path):
    Image.fromarray((screws.degraded.T + 32768).round().astype("u2")).save(tmp_path / "a.png")
    assert cli("restore", "--model", "ct-metal", tmp_path / "a.png", "-o", tmp_path / "b.png", "--preview") == (0, [])
    restored = np.asarray(Image.open(tmp_path / "b.png")).T - 32768.0
    np.testing.assert_allclose(restored, ct((screws.degraded + 32768).round() - 32768).images[0], atol=0.6)
    assert screws.score(restored) > screws.score(screws.degraded) + 3


def test_a_batch_keeps_names_and_goes_on_past_bad_files(cli, scan_file, tmp_path):
    source, out = scan_file.parent, scan_file.parent / "out"
    (source / "sub").mkdir()
    shutil.copy(scan_file, source / "sub")
    (source / "cut.nii.gz").write_bytes(scan_file.read_bytes()[:5000])
    (source / "empty.nii").touch()
    shutil.copy(scan_file, source / "sub-01_desc-brain_mask.nii.gz")
    (source / "scan.json").write_text("{}")
    (source / "._scan.nii.gz").write_text("left by a Mac")
    status, errors = cli(*MRI, source, "-o", out)
    assert status == 1 and "2 of 4" in errors[0] and "cut.nii.gz" in errors[1] and "empty.nii" in errors[2]
    assert files_in(out) == ["scan.json", "scan.nii.gz", "sub/scan.nii.gz"]
    written = (out / "scan.nii.gz").stat().st_mtime_ns
    assert cli(*MRI, source, "-o", out, "--skip-existing")[1][1:] == errors[1:]
    assert (out / "scan.nii.gz").stat().st_mtime_ns == written


def test_nothing_is_overwritten_by_accident(cli, scan_file, tmp_path):
    original, link, taken = scan_file.read_bytes(), tmp_path / "link.nii.gz", tmp_path / "taken.nii"
    link.symlink_to(scan_file)
    taken.write_text("mine")
    for arguments, message in [
        (("-o", scan_file, "--overwrite"), "never overwritten"),
        (("-o", link, "--overwrite"), "never overwritten"),
        (("-o", scan_file.parent, "--overwrite"), "never overwritten"),
        (("-o", taken), "--overwrite"),
        (("-o", tmp_path / "a.nii", "--save-degradation", tmp_path / "a.nii"), "two outputs"),
    ]:
        status, [error] = cli(*MRI, scan_file, *arguments)
        assert status == 1 and message in error
    assert scan_file.read_bytes() == original and taken.read_text() == "mine"
    assert cli(*MRI, scan_file, "-o", taken, "--overwrite") == (0, [])


def test_a_failed_write_leaves_nothing(cli, scan_file, tmp_path):
    status, [error] = cli(
        *MRI, scan_file, "-o", tmp_path / "out" / "a.nii", "--save-degradation", tmp_path / "out" / "f.txt"
    )
    assert status == 1 and "f.txt" in error and not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        ("ct-metal", "photo.jpg", "not a scan"),
        ("ct-metal", "photo.png", "grey scan"),
        ("mri-bias", "absent.nii", "No such file"),
        ("shadow", "cut.jpg", "truncated"),
        ("shadow", "in/scan.nii.gz", "not a readable"),
    ],
)
def test_bad_input_gets_one_line(cli, photo, scan_file, tmp_path, model, name, message):
    for suffix in ("jpg", "png"):
        Image.fromarray(photo).save(tmp_path / f"photo.{suffix}")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "photo.jpg").read_bytes()[:4000])
    status, [error] = cli("restore", "--model", model, tmp_path / name, "-o", tmp_path / "out.png")
    assert status == 1 and name in error and message in error


def test_demo_improves_every_case(capsys, tmp_path):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    assert files_in(tmp_path) == ["ct-metal.png", "mri-bias.png", "shadow.png"]
    for line in capsys.readouterr().out.splitlines():
        before, after = (float(side.split("(")[0].split()[-1]) for side in line.split("->"))
        assert after < before / 5 if "error" in line else after > before + 3


@pytest.mark.parametrize("model", ["shadow", "mri-bias", "ct-metal"])
def test_evaluate_scores_beside_the_input(cli, head, screws, photo, tmp_path, model):
    degraded = {"shadow": photo, "mri-bias": head.degraded, "ct-metal": screws.degraded}[model]
    for role, values in {"degraded": degraded, "clean": shipped(model)(degraded).images[0]}.items():
        (tmp_path / role).mkdir()
        if model == "shadow":
            Image.fromarray(values).save(tmp_path / role / "a.png")
        else:
            nib.save(nib.Nifti1Image(values, np.eye(4)), tmp_path / role / "a.nii")
    assert cli("evaluate", "--model", model, "--data", tmp_path, "-o", tmp_path / "report") == (0, [])
    [record] = json.loads((tmp_path / "report" / "scores.json").read_text())["images"]
    assert record["name"] == "a" and record["input"]["PSNR"] < 45 and record["restored"]["PSNR"] > 70
    assert (tmp_path / "report" / "best_and_worst.png").exists()


def test_help_imports_nothing_heavy():
    code = (
        "import sys, eda_diffusers.cli as cli; cli.make_parser(); sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
