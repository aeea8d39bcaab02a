import nibabel as nib
import numpy as np
import pytest
import torch
from dicom_files import series
from helpers import BIASED, EVEN, TINY, run, save, voxels, write_pairs
from huggingface_hub import ModelCard
from PIL import Image

from eda_diffusers import EDARestorationPipeline, EDAScheduler
from eda_diffusers.tasks.general import PatchTask
from eda_diffusers.tasks.general.recipe import RestorationRecipe

QUICK = "--widths 24 24 --train_batch_size 4 --max_train_steps 120 --learning_rate 0.01"
Y, X = np.ogrid[-1:1:48j, -1:1:48j]


def scores_of(output):
    return {
        result.metric_type: result.metric_value for result in ModelCard.load(output / "README.md").data.eval_results
    }


@pytest.mark.parametrize("basis", ["smooth", "fitted"])
def test_a_basis_explains_vignetting(tmp_path, basis):
    pairs = write_pairs(
        tmp_path / "pairs", lambda clean, rng: clean * np.exp(-rng.uniform(0.4, 0.6) * (X**2 + Y**2))[..., None]
    )
    out = tmp_path / "out"
    run(
        RestorationRecipe,
        out,
        f"{TINY} --basis {basis} --max_train_steps 60 --learning_rate 0.01 --train_data_dir",
        pairs,
    )
    assert "multiplicative, explains 9" in EDARestorationPipeline.from_pretrained(out).card
    assert scores_of(out)["PSNR"] > scores_of(out)["PSNR of the input"] + 3


@pytest.mark.parametrize("noise", ["poisson", "gaussian"])
def test_noise_needs_clean_images_only(pairs, tmp_path, noise):
    flags = f"{TINY} --widths 24 24 --degradation {noise} --max_train_steps 80 --learning_rate 0.01 --train_data_dir"
    run(RestorationRecipe, tmp_path / "out", flags, pairs / "clean")
    assert scores_of(tmp_path / "out")["PSNR"] > scores_of(tmp_path / "out")["PSNR of the input"] + 1


def test_a_large_image_has_no_seams():
    task = PatchTask(1, tile=64)
    unet = task.make_unet([8])
    torch.nn.init.constant_(unet.conv_out.bias, 0.1)
    pipeline = EDARestorationPipeline(unet, EDAScheduler.for_restoration("residual", 10.0), task)
    image = np.random.default_rng(0).uniform(0.3, 0.9, (70, 2100)).astype("f4")
    np.testing.assert_allclose(pipeline(image, 1).images[0], image - 0.02, atol=1e-5)


def write_scans(folder, degrade, units=lambda values: values):
    rng = np.random.default_rng(0)
    for index in range(4):
        clean = np.roll(EVEN, 3 * index, 0).astype("f4")
        save(units(clean), folder / "clean" / f"{index}.nii")
        save(units(degrade(clean, rng)), folder / "degraded" / f"{index}.nii")
    return folder


@pytest.mark.parametrize("units", [lambda values: 7 * values, lambda values: values - 1000], ids=["MRI", "CT"])
def test_scans_are_denoised_in_their_own_units(cli, tmp_path, units):
    data = write_scans(tmp_path / "data", lambda clean, rng: clean + rng.normal(0, 60, clean.shape), units)
    run(RestorationRecipe, tmp_path / "model", f"{TINY} {QUICK} --train_data_dir", data)
    assert cli("restore", "--model", tmp_path / "model", data / "degraded" / "0.nii", "-o", tmp_path / "a.nii") == (
        0,
        [],
    )
    before, after = (np.std(voxels(path) - units(EVEN)) for path in (data / "degraded" / "0.nii", tmp_path / "a.nii"))
    assert after < 0.8 * before and nib.load(tmp_path / "a.nii").header.get_zooms() == (2.5,) * 3
    assert cli("evaluate", "--model", tmp_path / "model", "--data", data, "-o", tmp_path / "scores") == (0, [])


def test_pairs_of_dicom_series_train(tmp_path):
    for name in "ab":
        series(tmp_path / "clean" / name, EVEN)
        series(tmp_path / "degraded" / name, BIASED)
    assert (
        run(
            RestorationRecipe, tmp_path / "model", f"{TINY} --max_train_steps 1 --train_data_dir", tmp_path
        ).task.modality
        == "MR"
    )


@pytest.mark.parametrize("source", ["pairs", "--degradation downsample"])
def test_super_resolution_gives_the_larger_size(cli, tmp_path, source):
    data = write_pairs(tmp_path / "data", lambda clean, rng: clean.reshape(24, 2, 24, 2, 3).mean((1, 3)))
    flags = f"{TINY} {QUICK} {source.removeprefix('pairs')} --train_data_dir"
    pipeline = run(RestorationRecipe, tmp_path / "model", flags, data if source == "pairs" else data / "clean")
    assert scores_of(tmp_path / "model")["PSNR"] > scores_of(tmp_path / "model")["PSNR of the input"]
    assert pipeline(Image.new("RGBA", (30, 20))).images[0].size == (60, 40)
    assert cli("evaluate", "--model", tmp_path / "model", "--data", data, "-o", tmp_path / "scores") == (0, [])


def test_an_enlarged_scan_covers_the_same_space(cli, tmp_path):
    data = write_scans(tmp_path / "data", lambda clean, rng: clean)
    flags = f"{TINY} --max_train_steps 1 --degradation downsample --train_data_dir"
    run(RestorationRecipe, tmp_path / "model", flags, data / "clean")
    assert (
        cli("restore", "--model", tmp_path / "model", data / "clean" / "0.nii", "-o", tmp_path / "a.nii", "--preview")[
            0
        ]
        == 0
    )
    large = nib.load(tmp_path / "a.nii")
    assert large.shape == (80, 88, 16)
    np.testing.assert_allclose(large.affine @ [-0.5, -0.5, 0, 1], [-1.25, -1.25, 0, 1])
    np.testing.assert_allclose(large.header.get_zooms(), (1.25, 1.25, 2.5))
