import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from eda_diffusers import EDAGenerationPipeline, EDARestorationPipeline
from eda_diffusers.io.pairs import find_examples
from eda_diffusers.simulation.samples import sample_photos
from eda_diffusers.tasks.general import PatchTask
from eda_diffusers.training.bias_field import BiasFieldRecipe
from eda_diffusers.training.checkpoints import list_checkpoints
from eda_diffusers.training.digits import DigitsRecipe
from eda_diffusers.training.loop import train
from eda_diffusers.training.metal import MetalRecipe
from eda_diffusers.training.restoration import RestorationRecipe
from eda_diffusers.training.shadow import ShadowRecipe

TINY = "--widths 8 8 --resolution 32 --train_batch_size 2 --lr_warmup_steps 2"
Y, X = np.ogrid[-1:1:48j, -1:1:48j]


def write_pairs(folder, degrade=lambda clean, rng: 0.6 * clean + 0.3, names=("degraded", "clean"), count=12):
    source, rng = sample_photos(("astronaut",))[0][::3, ::3] / 255, np.random.default_rng(0)
    for index in range(count):
        clean = source[8 * index : 8 * index + 48, 9 * index : 9 * index + 48]
        for name, values in zip(names, (degrade(clean, rng), clean), strict=True):
            (folder / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray((values * 255).round().astype("u1")).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path / "pairs")


def run(recipe, output, flags, *more):
    return train(recipe, ["--output_dir", str(output), *flags.split(), *map(str, more)])


def state_of(output):
    return torch.load(list_checkpoints(output)[-1] / "state.pt")


def scores_of(output):
    return {
        result.metric_type: result.metric_value for result in ModelCard.load(output / "README.md").data.eval_results
    }


def test_training_learns_and_logs(pairs, tmp_path):
    out = tmp_path / "out"
    run(
        RestorationRecipe,
        out,
        f"{TINY} --widths 16 16 --max_train_steps 80 --learning_rate 0.01 --train_data_dir",
        pairs,
    )
    assert scores_of(out)["PSNR"] > scores_of(out)["PSNR of the input"] + 3
    tags = EventAccumulator(str(out / "logs")).Reload().Tags()
    assert {"loss", "validation/PSNR"} <= set(tags["scalars"]) and tags["images"] == ["validation"]
    state, saved = state_of(out), EDARestorationPipeline.from_pretrained(out).unet.conv_out.weight
    average, latest = (state[part]["unet.conv_out.weight"] for part in ("average", "model"))
    assert torch.equal(saved, average) and average.any() and not torch.equal(average, latest)


def test_a_killed_run_resumes_to_the_same_weights(pairs, tmp_path):
    flags = f"{TINY} --max_train_steps 6 --checkpointing_steps 2 --gradient_accumulation_steps 2 --train_data_dir"
    run(RestorationRecipe, tmp_path / "whole", flags, pairs)

    class Killed(RestorationRecipe):
        left = 7

        def batch(self, *arguments):
            if (left := self.left) == 0:
                raise KeyboardInterrupt
            self.left = left - 1
            return super().batch(*arguments)

    broken = tmp_path / "broken"
    with pytest.raises(KeyboardInterrupt):
        run(Killed, broken, flags, pairs)
    (broken / "checkpoint-4" / ".partial-x").mkdir(parents=True)
    (broken / "checkpoint-4" / ".partial-x" / "state.pt").write_text("half")
    with pytest.raises(FileExistsError, match="resume_from_checkpoint"):
        run(RestorationRecipe, broken, flags, pairs)
    run(RestorationRecipe, broken, flags, pairs, "--resume_from_checkpoint", "latest")
    for part in ("model", "average"):
        torch.testing.assert_close(state_of(broken)[part], state_of(tmp_path / "whole")[part], atol=0, rtol=0)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(pairs, tmp_path):
    class Spoiled(RestorationRecipe):
        def batch(self, *arguments):
            batch = super().batch(*arguments)
            batch.clean[0, 0, 0, 0] = np.nan if list_checkpoints(self.args.output_dir) else 0
            return batch

    with pytest.raises(FloatingPointError, match="step 3: the data holds NaN"):
        run(Spoiled, tmp_path / "out", f"{TINY} --checkpointing_steps 2 --train_data_dir", pairs)
    assert all(weight.isfinite().all() for weight in state_of(tmp_path / "out")["model"].values())


def test_the_time_budget_ends_a_run(pairs, tmp_path):
    run(RestorationRecipe, tmp_path / "out", f"{TINY} --max_minutes 0.01 --train_data_dir", pairs)
    assert state_of(tmp_path / "out")["step"] < 20_000 and (tmp_path / "out" / "model_index.json").exists()


def test_two_processes_share_the_work(pairs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    script = Path(__file__).parents[1] / "examples" / "train_restoration.py"
    flags = f"{TINY} --max_train_steps 4 --gradient_accumulation_steps 2 --train_data_dir"
    command = [sys.executable, *launch.split(), script, *flags.split(), pairs, "--output_dir", tmp_path / "two"]
    subprocess.run(
        command, check=True, timeout=300, env={**os.environ, "ACCELERATE_USE_CPU": "1", "OMP_NUM_THREADS": "1"}
    )
    run(RestorationRecipe, tmp_path / "one", flags, pairs)
    two, one = (state_of(tmp_path / name)["average"]["unet.conv_out.weight"] for name in ("two", "one"))
    assert two.any() and not torch.allclose(two, one, atol=1e-5)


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


def test_a_large_image_has_no_seams(mri):
    task = PatchTask(1, tile=64)
    unet = task.make_unet([8])
    torch.nn.init.constant_(unet.conv_out.bias, 0.1)
    pipeline = EDARestorationPipeline(unet, mri.scheduler, task)
    image = np.random.default_rng(0).uniform(0.3, 0.9, (70, 2100)).astype("f4")
    np.testing.assert_allclose(pipeline(image, 1).images[0], image - 0.02, atol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "name", "flags"),
    [
        (BiasFieldRecipe, "mri-bias", ""),
        (MetalRecipe, "ct-metal", "--simulations 2 --train_batch_size 1"),
        (ShadowRecipe, "shadow", "--resolution 64 --train_batch_size 1"),
    ],
)
def test_shipped_models_fine_tune_without_data(recipe, name, flags, tmp_path):
    tuned = run(recipe, tmp_path, f"--pretrained_model_name_or_path {name} --max_train_steps 2 {flags}")
    parent = EDARestorationPipeline.from_pretrained(name)
    assert 0 < (tuned.unet.conv_out.weight - parent.unet.conv_out.weight).abs().max() < 0.01
    assert ModelCard(tuned.card).data.license == ModelCard(parent.card).data.license
    assert f"Fine-tuned from {name}" in tuned.card and "Its card says" in tuned.card


def test_another_tasks_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="BiasFieldTask"):
        run(ShadowRecipe, tmp_path, "--pretrained_model_name_or_path mri-bias")


def test_metal_trains_on_pairs(screws, tmp_path):
    for role, values in (("degraded", screws.degraded), ("clean", screws.degraded.clip(max=900))):
        (tmp_path / role).mkdir()
        for name in "ab":
            nib.save(nib.Nifti1Image(values, np.eye(4)), tmp_path / role / f"{name}.nii")
    tuned = run(MetalRecipe, tmp_path / "out", "--widths 8 --max_train_steps 2 --train_data_dir", tmp_path)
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


def test_bad_pairs_are_all_named_before_training(pairs, tmp_path):
    (pairs / "clean" / "3.png").write_text("not a picture")
    Image.new("RGB", (5, 5)).save(pairs / "degraded" / "5.png")
    with pytest.raises(ValueError, match="3: not a readable.*5: the degraded image has shape"):
        run(RestorationRecipe, tmp_path / "out", "--train_data_dir", pairs)
    (pairs / "clean" / "7.png").unlink()
    with pytest.raises(ValueError, match="7 has no clean image"):
        find_examples(pairs)


def test_istd_and_srd_layouts(tmp_path):
    istd = write_pairs(tmp_path / "ISTD" / "train", names=("train_A", "train_C"), count=2)
    assert [e["clean"] for e in find_examples(istd.parent)] == [istd / "train_C" / f"{i}.png" for i in range(2)]
    srd = write_pairs(tmp_path / "SRD" / "Train", names=("shadow", "shadow_free"), count=1)
    free = (srd / "shadow_free" / "0.png").rename(srd / "shadow_free" / "0_no_shadow.png")
    assert [e["clean"] for e in find_examples(srd.parent)] == [free]


def test_imagefolder_and_named_columns(pairs, tmp_path):
    rows = [{"hazy_file_name": f"degraded/{i}.png", "sharp_file_name": f"clean/{i}.png"} for i in range(12)]
    (pairs / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for source in ({"folder": pairs}, {"folder": None, "dataset_name": str(pairs)}):
        examples = find_examples(**source, columns=("hazy", "sharp", "mask"))
        assert len(examples) == 12 and examples[3]["clean"].read_bytes() == (pairs / "clean" / "3.png").read_bytes()
    with pytest.raises(ValueError, match="no column 'clean'"):
        find_examples(pairs)


def test_the_card_keeps_users_text_as_text_and_holds_no_path(pairs, tmp_path):
    terms = "<b>x</b>\n---\n[a](b)"
    card = run(
        RestorationRecipe,
        tmp_path / "out",
        f"{TINY} --max_train_steps 1 --train_data_dir",
        pairs,
        "--data_terms",
        terms,
        "--license",
        "a: b\nc",
    ).card
    assert r"\<b\>x\</b\> --- \[a\]\(b\)" in card and ModelCard(card).data.license == "a: b\nc"
    assert tmp_path.name not in card
