"""Every example and benchmark, as users run it, at a tiny size."""

import re

import pytest
from helpers import ROOT, files_in, python

EXAMPLES = ROOT / "examples"


def scores(printed):
    """The last PSNR of the input, and of the result."""
    return [float(value) for value in re.findall(r"PSNR of the input ([\d.]+), PSNR ([\d.]+)", printed)[-1]]


def test_the_plain_loop_learns():
    before, after = map(float, re.findall(r"[\d.]{5}", python(EXAMPLES / "plain_training_loop.py", "--steps", 80)))
    assert after < 0.6 * before


@pytest.mark.parametrize(
    ("script", "flags"), [("custom_task", ""), ("custom_network", "--resolution 16 --train_data_dir pairs")]
)
def test_own_classes_train_and_load_once_they_are_imported(pairs, tmp_path, script, flags):
    flags = f"{flags} --max_train_steps 60 --lr_warmup_steps 5 --learning_rate 0.01 --output_dir model"
    before, after = scores(python(EXAMPLES / f"{script}.py", *flags.split(), cwd=tmp_path))
    assert after > before + 2
    code = f"""
from eda_diffusers.cli import main
command = ["restore", "--model", "model", "pairs/degraded/0.png", "-o", "out.png"]
assert main(command) == 1
import {script}
assert main(command + ["--amount", "0.5"] * ("task" in "{script}")) == 0
"""
    assert "1 restored" in python("-c", code, cwd=tmp_path, PYTHONPATH=str(EXAMPLES))


@pytest.mark.parametrize("script", ["train_bias_field", "train_metal", "train_shadow"])
def test_a_training_script_lists_its_flags(script):
    assert "--validation_data_dir" in python(EXAMPLES / f"{script}.py", "--help")


def test_the_scans_of_the_walk_through(tmp_path):
    python(EXAMPLES / "make_scans.py", tmp_path, "--spacing", 8)
    assert len(files_in(tmp_path)) == 20 and (tmp_path / "test" / "degraded" / "head9.nii.gz").exists()
