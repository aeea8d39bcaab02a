"""BIDS trees, and several processes."""

import json

import numpy as np
import pytest
from helpers import BIASED, BODY, MRI, files_in, in_two_processes, is_corrected, python, save, voxels


@pytest.fixture
def bids(tmp_path):
    (root := tmp_path / "bids").mkdir()
    (root / "dataset_description.json").write_text("{}")
    return root


def test_a_bids_tree_gives_a_derivatives_tree(cli, bids, tmp_path):
    save(BIASED, bids / "sub-1/anat/sub-1_T1w.nii.gz")
    (bids / "T1w.json").write_text('{"RepetitionTime": 2}')
    assert cli(*MRI, bids, "-o", tmp_path / "out") == (0, [])
    assert files_in(tmp_path / "out") == ["T1w.json", "dataset_description.json", "sub-1/anat/sub-1_T1w.nii.gz"]
    description = json.loads((tmp_path / "out" / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative" and description["GeneratedBy"][0]["Name"] == "eda-diffusers"


@pytest.mark.parametrize("place", ["bids", "masks"])
def test_brain_masks_are_matched_to_their_scans(cli, mri, bids, tmp_path, place):
    masks = {1: BODY & (np.arange(44) < 25)[:, None], 2: BODY}
    for run, mask in masks.items():
        save(BIASED, bids / f"sub-1/anat/sub-1_run-{run}_T1w.nii")
        save(mask.astype("u1"), tmp_path / place / f"sub-1/anat/sub-1_run-{run}_desc-brain_mask.nii.gz")
    save(BODY[::2].astype("u1"), tmp_path / place / "sub-1/anat/sub-1_run-1_space-MNI_desc-brain_mask.nii.gz")
    assert cli(*MRI, bids, "-o", tmp_path / "out", *(["--mask", tmp_path / place] * (place == "masks"))) == (0, [])
    for run, mask in masks.items():
        expected = mri(BIASED, mask=mask).images[0]
        np.testing.assert_allclose(voxels(tmp_path / f"out/sub-1/anat/sub-1_run-{run}_T1w.nii"), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("names", "flags", "shared"),
    [
        (("echo-1_MEGRE", "echo-2_MEGRE"), [], True),
        (("flip-1_mt-on_MTS", "flip-2_mt-off_MTS"), [], True),
        (("asl", "m0scan"), [], True),
        (("run-1_echo-1_bold", "run-2_echo-2_bold"), [], False),
        (("T1w", "T2w"), [], False),
        (("T1w", "T2w"), ["--shared-field"], True),
        (("inv-1_IRT1", "inv-2_IRT1"), ["--no-shared-field"], False),
    ],
)
def test_files_whose_ratio_matters_share_a_field(cli, bids, tmp_path, names, flags, shared):
    for name, power in zip(names, (1, 1.5), strict=True):
        save(BIASED**power, bids / f"sub-1/anat/sub-1_{name}.nii")
    assert cli(*MRI, bids, "-o", tmp_path / "out", *flags) == (0, [])
    first, second = (voxels(tmp_path / f"out/sub-1/anat/sub-1_{name}.nii")[BODY] for name in names)
    assert np.allclose(second / first, BIASED[BODY] ** 0.5, rtol=1e-4) == shared


def test_two_processes_share_a_cohort_and_give_one_report(tmp_path):
    for index in range(5):
        save(BIASED, tmp_path / "in" / f"{index}.nii")
    printed = in_two_processes(
        "-m", "eda_diffusers", *MRI, tmp_path / "in", "-o", tmp_path / "out", "--report", tmp_path / "r.json"
    )
    assert printed.count(" -> ") == 5 and printed.count("5 restored, 0 unchanged") == 1
    assert len(json.loads((tmp_path / "r.json").read_text())["inputs"]) == 5
    assert all(is_corrected(voxels(tmp_path / "out" / f"{index}.nii")) for index in range(5))


def test_uncertainty_is_written(cli, mri, tmp_path):
    assert cli(*MRI, save(BIASED, tmp_path / "a.nii"), "-o", tmp_path / "b.nii", "--save-uncertainty") == (0, [])
    expected = mri(BIASED, ensemble_size=4).uncertainties[0]
    np.testing.assert_allclose(voxels(tmp_path / "b_uncertainty.nii.gz"), expected, atol=1e-4)


def test_evaluate_reads_an_imagefolder_in_a_process_of_its_own_and_spoils_no_import(pairs, tmp_path):
    (pairs / "metadata.jsonl").write_text(
        json.dumps({"degraded_file_name": "degraded/0.png", "clean_file_name": "clean/0.png"})
    )
    code = "from eda_diffusers.cli import run; assert not run(); "
    code += "import datasets, transformers; datasets.Dataset.from_dict({'a': [1]})"
    assert "Means over 1 pairs" in python(
        "-c", code, "evaluate", "--model", "shadow", "--data", pairs, "-o", tmp_path / "o"
    )
