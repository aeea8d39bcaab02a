import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import ROOT, in_two_processes, run
from huggingface_hub import ModelCard
from PIL import Image

from eda_diffusers import EDAGenerationPipeline, EDARestorationPipeline
from eda_diffusers.tasks.bias_field.recipe import BiasFieldRecipe
from eda_diffusers.tasks.digits.recipe import DigitsRecipe
from eda_diffusers.tasks.metal.recipe import MetalRecipe
from eda_diffusers.tasks.shadow.recipe import ShadowRecipe
from eda_diffusers.training.recipe import Validation


@pytest.mark.parametrize(
    ("recipe", "name", "flags"),
    [
        (BiasFieldRecipe, "mri-bias", ""),
        (MetalRecipe, "ct-metal", "--simulations 2 --train_batch_size 1"),
        (ShadowRecipe, "shadow", "--resolution 64 --train_batch_size 1"),
    ],
)
def test_shipped_models_fine_tune_without_data(recipe, name, flags, tmp_path):
    tuned = run(recipe, tmp_path, f"--pretrained_model_name_or_path {name} --keep last --max_train_steps 2 {flags}")
    parent = EDARestorationPipeline.from_pretrained(name)
    assert 0 < (tuned.unet.conv_out.weight - parent.unet.conv_out.weight).abs().max() < 0.01
    assert ModelCard(tuned.card).data.license == ModelCard(parent.card).data.license
    assert f"Fine-tuned from {name}" in tuned.card and "Its card says" in tuned.card


@pytest.mark.parametrize(("recipe", "flags"), [(BiasFieldRecipe, ""), (ShadowRecipe, "--resolution 64")])
def test_workers_make_the_batches_that_the_trainer_would(recipe, flags, tmp_path):
    class Unscored(recipe):
        def validate(self, pipeline):
            return Validation({"nothing": 0.0}, 0.0)

    flags += " --widths 8 --keep last --max_train_steps 2 --train_batch_size 1 --gradient_accumulation_steps 2"
    alone, helped = (run(Unscored, tmp_path / count, flags, "--dataloader_num_workers", count) for count in "02")
    assert alone.unet.conv_out.weight.any()
    torch.testing.assert_close(helped.unet.conv_out.weight, alone.unet.conv_out.weight, atol=1e-6, rtol=0)


def test_another_tasks_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="BiasFieldTask"):
        run(ShadowRecipe, tmp_path, "--pretrained_model_name_or_path mri-bias")


def test_metal_trains_on_pairs(screws, tmp_path):
    for role, values in (("degraded", screws.degraded), ("clean", screws.degraded.clip(max=900))):
        (tmp_path / role).mkdir()
        for name in "ab":
            nib.save(nib.Nifti1Image(values, np.eye(4)), tmp_path / role / f"{name}.nii")
    tuned = run(MetalRecipe, tmp_path / "out", "--widths 8 --keep last --max_train_steps 2 --train_data_dir", tmp_path)
    assert tuned.unet.conv_out.weight.any()


@pytest.mark.parametrize("variant", ["denoiser", "time", "class"])
def test_digits_train_from_idx_files(variant, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(bytes(16) + rng.bytes(8 * 784))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(bytes(8) + bytes(range(8)))
    run(
        DigitsRecipe, tmp_path / "out", f"--variant {variant} --widths 8 --max_train_steps 2 --train_data_dir", tmp_path
    )
    unet = EDAGenerationPipeline.from_pretrained(tmp_path / "out").unet
    assert unet.conv_out.weight.any() and bool(unet.config.num_class_embeds) == (variant == "class")


def test_two_processes_train_all_three_digit_models(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(bytes(16) + bytes(range(196)) * 32)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(bytes(8) + bytes(range(8)))
    flags = (
        f"--widths 8 --max_train_steps 1 --train_batch_size 2 --train_data_dir {tmp_path} --output_dir {tmp_path}/out"
    )
    in_two_processes(ROOT / "examples" / "train_digits.py", *flags.split())
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/model_index.json")) == ["class", "denoiser", "time"]


def test_a_finder_learns_from_masks_objects_and_a_teacher(photo, tmp_path):
    for folder, role in (("masked", "mask"), ("objects", "object")):
        for name, values in ((role, photo[..., 0] < 70), ("photo", photo)):
            (tmp_path / folder / name).mkdir(parents=True)
            for index in range(2):
                Image.fromarray(values).save(tmp_path / folder / name / f"{index}.png")
    data = f"--masked_dir {tmp_path}/masked --objects_dir {tmp_path}/objects --teacher shadow"
    flags = (
        f"--pretrained_model_name_or_path shadow --parts finder --keep last --resolution 64 --max_train_steps 2 {data}"
    )
    tuned, parent = run(ShadowRecipe, tmp_path / "out", flags), EDARestorationPipeline.from_pretrained("shadow")
    assert not torch.equal(tuned.task.finder.conv_out.weight, parent.task.finder.conv_out.weight)
    assert (
        torch.equal(tuned.unet.conv_out.weight, parent.unet.conv_out.weight) and "overlap of found masks" in tuned.card
    )
