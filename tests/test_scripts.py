"""The scripts that make the shipped models."""

import torch
from helpers import ROOT, python, shipped
from safetensors.torch import load_file

from eda_diffusers import EDARestorationPipeline

SCRIPTS = ROOT / "scripts"


def saved_with_zero_unet(name, folder):
    pipeline = EDARestorationPipeline.from_pretrained(name)
    for weight in pipeline.unet.state_dict().values():
        weight.zero_()
    if name == "shadow":  # What narrows the features for the UNet belongs with it.
        pipeline.task.materials.narrow.weight.data.zero_()
    pipeline.save_pretrained(folder)
    return folder


def test_a_warm_start_keeps_the_weights_and_takes_todays_settings(tmp_path):
    source = EDARestorationPipeline.from_pretrained("mri-bias")
    source.task.register_to_config(follows_state=False)
    source.save_pretrained(tmp_path / "old")
    python(SCRIPTS / "warm_start.py", tmp_path / "old", tmp_path / "new")
    started = EDARestorationPipeline.from_pretrained(tmp_path / "new")
    assert started.task.config.follows_state
    torch.testing.assert_close(started.unet.state_dict(), shipped("mri-bias").unet.state_dict())


def test_a_warm_start_joins_the_parts_of_three_models(tmp_path):
    remover = saved_with_zero_unet("shadow", tmp_path / "remover")
    parts = ["--finder_from", "shadow", "--unet_from", remover]
    python(SCRIPTS / "warm_start.py", "shadow-large", tmp_path / "new", *parts)
    joined = EDARestorationPipeline.from_pretrained(tmp_path / "new")
    assert joined.task.config.backbone == shipped("shadow").task.config.backbone
    torch.testing.assert_close(joined.task.finder.state_dict(), shipped("shadow").task.finder.state_dict())
    assert not any(weight.any() for weight in joined.unet.parameters())
    assert not joined.task.materials.narrow.weight.any()


def test_a_warm_start_can_begin_another_unet(tmp_path):
    python(SCRIPTS / "warm_start.py", "shadow", tmp_path, "--new_unet", "--widths", 8, 16)
    started = EDARestorationPipeline.from_pretrained(tmp_path)
    assert list(started.unet.config.block_out_channels) == [8, 16] and not started.unet.conv_out.weight.any()
    torch.testing.assert_close(started.task.state_dict(), shipped("shadow").task.state_dict())


def test_two_stages_are_shipped_as_their_average_in_half_precision(tmp_path):
    earlier = saved_with_zero_unet("shadow", tmp_path / "earlier")
    run = ROOT / "eda_diffusers" / "pretrained" / "shadow"
    python(SCRIPTS / "ship.py", run, tmp_path / "new", "--average_with", earlier)
    [weights] = (tmp_path / "new" / "unet").glob("*.safetensors")
    expected = {name: (weight / 2).half() for name, weight in shipped("shadow").unet.state_dict().items()}
    torch.testing.assert_close(load_file(weights), expected)
    averaged, task = EDARestorationPipeline.from_pretrained(tmp_path / "new").task, shipped("shadow").task
    torch.testing.assert_close(averaged.materials.narrow.weight, task.materials.narrow.weight / 2)
    torch.testing.assert_close(averaged.finder.state_dict(), task.finder.state_dict())
