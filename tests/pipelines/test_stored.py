"""What earlier releases saved must still open. `stored/make_format_1.py` says how the samples were made."""

import json
import shutil
import tarfile

import numpy as np
import pytest
import torch
from helpers import ROOT
from huggingface_hub import ModelCard

from eda_diffusers import EDAGenerationPipeline, EDARestorationPipeline, train
from eda_diffusers.networks import make_unet
from eda_diffusers.tasks.bias_field.recipe import BiasFieldRecipe
from eda_diffusers.tasks.digits.recipe import DigitsRecipe
from eda_diffusers.tasks.general.recipe import RestorationRecipe
from eda_diffusers.tasks.metal.recipe import MetalRecipe
from eda_diffusers.tasks.shadow.recipe import ShadowRecipe

RUNS = {
    "bias-field": (BiasFieldRecipe, ""),
    "metal": (MetalRecipe, "--simulations 1"),
    "shadow": (ShadowRecipe, "--resolution 32 --freeze_finder"),
    "patch": (RestorationRecipe, "--train_data_dir {}/pairs"),
    "pattern": (RestorationRecipe, "--train_data_dir {}/pairs"),
    "digits": (DigitsRecipe, "--train_data_dir {}/mnist"),
}


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ROOT / "tests" / "stored" / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def resume(name, stored, folder, flags=""):
    recipe, needed = RUNS[name]
    shared = f"--resume_from_checkpoint {folder}/checkpoint-3 --max_train_steps 4 --train_batch_size 1 --keep last"
    return train(recipe, f"{shared} {needed.format(stored)} {flags}".split())


@pytest.mark.parametrize("name", RUNS)
def test_a_pipeline_gives_what_it_gave_also_once_it_is_saved_again(stored, tmp_path, name):
    kind, case = RUNS[name][0].pipeline_class, dict(np.load(stored / name / "case.npz"))
    kind.from_pretrained(stored / name).save_pretrained(tmp_path)
    for pipeline in (kind.from_pretrained(stored / name), kind.from_pretrained(tmp_path)):
        if kind is EDAGenerationPipeline:
            result = pipeline(class_labels=3, generator=torch.manual_seed(0), output_type="np").images[0]
        else:
            result = pipeline(case["image"], mask=case.get("mask")).images[0]
        difference = np.abs(1.0 * result - case["result"])
        if name == "metal":  # Beam hardening is now fitted at half size.
            assert np.percentile(difference, 90) < 5 < np.median(np.abs(case["image"] - case["result"]))
        else:
            assert difference.max() <= (1 if result.dtype == np.uint8 else 1e-4 * np.ptp(result))


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_with_its_weights_and_its_optimiser(stored, tmp_path, name):
    resume(name, stored, shutil.copytree(stored / name, tmp_path / "run"))
    before, after = (torch.load(tmp_path / "run" / f"checkpoint-{step}" / "state.pt") for step in (3, 4))
    old, new = (state["model"]["unet.conv_out.weight"] for state in (before, after))
    assert 0 < (new[: len(old)] - old).norm() < 0.5 * old.norm()
    assert max(int(moments["step"]) for moments in after["optimizer"]["state"].values()) == 4


def test_a_checkpoint_takes_its_settings_from_the_pipeline_beside_it(stored, tmp_path):
    folder = shutil.copytree(stored / "patch", tmp_path / "run")
    with pytest.raises(ValueError, match="--basis_eta 10.0 contradicts"):
        resume("patch", stored, folder, "--basis_eta 10")
    pipeline = resume("patch", stored, folder)
    assert pipeline.scheduler.config.basis_eta == np.inf and ModelCard(pipeline.card).data.license == "research-only"


def test_a_checkpoint_on_its_own_needs_flags_that_fit(stored, tmp_path):
    shutil.copytree(stored / "patch" / "checkpoint-3", tmp_path / "checkpoint-3")
    with pytest.raises(ValueError, match="does not fit"):
        resume("patch", stored, tmp_path)
    assert resume("patch", stored, tmp_path, "--widths 8 --resolution 16").unet.conv_out.weight.any()


def test_a_layout_from_before_the_first_release_is_refused(stored, tmp_path):
    folder = shutil.copytree(stored / "metal", tmp_path / "model")
    make_unet(24, 4, [8]).save_pretrained(folder / "unet")
    with pytest.raises(ValueError, match="before the first release"):
        EDARestorationPipeline.from_pretrained(folder)


def test_a_saved_task_names_its_layout_and_a_later_one_is_refused(mri, tmp_path):
    mri.save_pretrained(tmp_path)
    config = json.loads((file := tmp_path / "task" / "config.json").read_text())
    file.write_text(json.dumps(config | {"_layout": config["_layout"] + 1}))
    with pytest.raises(ValueError, match="newer"):
        EDARestorationPipeline.from_pretrained(tmp_path)
