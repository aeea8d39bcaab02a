"""Files as other programs save them, and machines that fail."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import MRI, files_in, save
from PIL import Image

from eda_diffusers.io import facts
from eda_diffusers.io.pairs import find_examples


@pytest.mark.parametrize("form", ["255", "trailing axis", "RGB type", "RGB axis", "RGB NRRD", "turned"])
def test_a_volumes_mask_may_be_saved_in_any_way(mri, head, scan_file, tmp_path, form):
    region, path = head.degraded > 60, tmp_path / "mask.nii"
    green = np.stack([0 * region, 255 * region, 0 * region], axis=-1).astype("u1")
    values = {
        "trailing axis": region[..., None].astype("f4"),
        "RGB type": np.ascontiguousarray(green).view([(name, "u1") for name in "RGB"])[..., 0],
        "RGB axis": green,
    }
    save(values.get(form, green[..., 1]), path)
    if form == "RGB NRRD":
        sitk.WriteImage(sitk.Compose(*[sitk.ReadImage(path)] * 3), path := tmp_path / "mask.nrrd")
    if form == "turned":
        sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), "PIL"), path := tmp_path / "mask.mha")
    result, expected = (mri(scan_file, mask=mask).images[0].get_fdata() for mask in (path, region))
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_a_slices_mask_may_be_a_colour_picture(ct, screws, tmp_path, suffix):
    dim, region = screws.degraded.clip(max=2000), screws.degraded > 3000
    red = (region[..., None] * (255, 0, 0)).astype("u1")
    Image.fromarray(red.swapaxes(0, 1)).save(tmp_path / f"mask{suffix}")
    expected = ct(dim, 1, mask=region).images[0]
    for mask in (red, tmp_path / f"mask{suffix}"):
        np.testing.assert_array_equal(ct(dim, 1, mask=mask).images[0], expected)


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        ("mri-bias", "constant.nii", "blank"),
        ("ct-metal", "air.nii", "blank"),
        ("shadow", "blue.png", "blank"),
        ("mri-bias", "ct.nii", "looks like CT"),
        ("ct-metal", "resampled_mri.nii", "not CT"),
        ("mri-bias", "cut.nrrd", "truncated"),
    ],
)
def test_a_useless_file_gets_one_line(cli, head, screws, scan_file, tmp_path, model, name, message):
    save(0 * head.degraded + 7, tmp_path / "constant.nii")
    save(0 * head.degraded - 1000, tmp_path / "air.nii")
    save(screws.degraded, tmp_path / "ct.nii")
    save(40 * head.degraded - 20, tmp_path / "resampled_mri.nii")
    Image.new("RGB", (64, 64), (10, 80, 200)).save(tmp_path / "blue.png")
    sitk.WriteImage(sitk.ReadImage(scan_file), tmp_path / "cut.nrrd")
    os.truncate(tmp_path / "cut.nrrd", 9000)
    status, [error] = cli("restore", "--model", model, tmp_path / name, "-o", tmp_path / "out" / name)
    assert status == 1 and name in error and message in error and not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", [".nii", ".mha"])
def test_a_size_past_the_limit_is_refused(cli, scan_file, tmp_path, monkeypatch, suffix):
    sitk.WriteImage(sitk.ReadImage(scan_file), tmp_path / f"large{suffix}")
    monkeypatch.setattr(facts, "MAX_VOXELS", 1000)
    status, [error] = cli(*MRI, tmp_path / f"large{suffix}", "-o", tmp_path / "out.nii")
    assert status == 1 and "past the limit of 1,000" in error


def test_a_bids_tree_gives_its_raw_scans(cli, scan_file, tmp_path):
    root, raw = tmp_path / "bids", "sub-é 1/anat/sub-1_T1w.NII.GZ"
    for name in (raw, "derivatives/old/sub-1_T1w.nii.gz", "sourcedata/a.nii.gz"):
        (root / name).parent.mkdir(parents=True)
        shutil.copy(scan_file, root / name)
    (root / "dataset_description.json").write_text("{}")
    (root / "sub-2").symlink_to(scan_file.parent)
    (scan_file.parent / "loop").symlink_to(root)
    assert cli(*MRI, root, "-o", root / "derivatives" / "eda") == (0, [])
    assert files_in(root / "derivatives" / "eda") == ["dataset_description.json", "sub-2/scan.nii.gz", raw]
    assert cli(*MRI, root / "sourcedata", "-o", tmp_path / "named") == (0, [])


def test_a_trailing_slash_names_a_folder(cli, scan_file, tmp_path):
    assert cli(*MRI, scan_file, "-o", f"{tmp_path}/new/") == (0, [])
    assert files_in(tmp_path / "new") == ["scan.nii.gz"]


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_a_detached_headers_voxels_are_never_overwritten(cli, scan_file, tmp_path, suffix):
    first, renamed = (tmp_path / f"{stem}{suffix}" for stem in "ab")
    sitk.WriteImage(sitk.ReadImage(scan_file), first, useCompression=True)
    first.rename(renamed)
    assert cli(*MRI, renamed, "-o", first) == (0, [])
    original, kept, restored = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (scan_file, renamed, first))
    assert np.array_equal(kept, original) and not np.allclose(restored, original)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_keeps_the_earlier_output(cli, scan_file, tmp_path, name):
    (output := tmp_path / "out" / name).parent.mkdir()
    output.write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        status, [error] = cli(*MRI, scan_file, "-o", output, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and f"cannot write {output}" in error
    assert files_in(output.parent) == [name] and output.read_text() == "earlier"


def test_a_kill_leaves_no_half_output_and_a_rerun_finishes(cli, scan_file, tmp_path):
    """Past the size limit the kernel kills the process, in the middle of a write."""
    setup = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    code = f"import resource, signal, eda_diffusers.cli as cli; {setup}; cli.run()"
    arguments = *MRI, scan_file.parent, "-o", tmp_path / "out", "--skip-existing"
    killed = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path)
    [partial] = files_in(tmp_path / "out")
    assert killed.returncode == -signal.SIGXFSZ and partial.startswith(".partial-")
    assert cli(*arguments) == (0, []) and nib.load(tmp_path / "out" / "scan.nii.gz").get_fdata().any()


def test_restore_ends_quietly_and_imports_nothing_for_training_or_scoring(scan_file, tmp_path):
    code = "import sys, eda_diffusers.cli as cli; assert not cli.run(); print(*filter(sys.modules.get, sys.modules))"
    command = [sys.executable, "-c", code, *MRI, scan_file, "-o", tmp_path / "a.nii"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert not result.stderr
    loaded = set(result.stdout.split())
    unwanted = {"datasets", "evaluate", "tensorboard", "transformers", "skimage", "xraydb", "SimpleITK", "scipy.stats"}
    assert "torch" in loaded and not loaded & {
        *unwanted,
        "eda_diffusers.training",
        "eda_diffusers.metrics",
        "eda_diffusers.tasks.bias_field.recipe",
        "eda_diffusers.tasks.metal.task",
    }


def test_local_work_looks_up_no_host(cli, photo, tmp_path, monkeypatch):
    asked = []

    def refuse(host, *_, **__):
        asked.append(host)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", True)
    Image.fromarray(photo).save(tmp_path / "a.png")
    (tmp_path / "metadata.jsonl").write_text(json.dumps({"degraded_file_name": "a.png", "clean_file_name": "a.png"}))
    assert len(find_examples(tmp_path)) == 1
    assert cli("evaluate", "--model", "shadow", "--data", tmp_path, "-o", tmp_path / "report") == (0, [])
    assert cli("restore", "--model", "shadow", tmp_path / "a.png", "-o", tmp_path / "b.png") == (0, [])
    assert not asked


def test_half_precision_on_the_command_line(cli, scan_file, tmp_path):
    for name in ("float32", "bfloat16"):
        assert cli(*MRI, scan_file, "-o", tmp_path / f"{name}.nii", "--dtype", name) == (0, [])
    full, half = (nib.load(tmp_path / f"{name}.nii").get_fdata() for name in ("float32", "bfloat16"))
    assert 0 < np.abs(half / full - 1).mean() < 0.01
