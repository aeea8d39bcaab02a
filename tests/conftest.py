from functools import cache

import nibabel as nib
import numpy as np
import pytest
import torch

from eda_diffusers import EDARestorationPipeline
from eda_diffusers.cli import main
from eda_diffusers.commands import demo
from eda_diffusers.ops.draws import Draws


@cache
def shipped(name):
    pipeline = EDARestorationPipeline.from_pretrained(name)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture
def mri():
    return shipped("mri-bias")


@pytest.fixture
def ct():
    return shipped("ct-metal")


@pytest.fixture
def shadow():
    return shipped("shadow")


@pytest.fixture(scope="session")
def head():
    return demo.biased_head(Draws(5), spacing=2.5)


@pytest.fixture(scope="session")
def screws():
    return demo.slice_with_screws(Draws(5), size=192)


@pytest.fixture(scope="session")
def photo():
    """An 8-bit photo with a shadow."""
    return (demo.shadowed_photo(Draws(0)).degraded.permute(1, 2, 0) * 255).round().to(torch.uint8).numpy()


@pytest.fixture
def scan_file(head, tmp_path):
    path = tmp_path / "in" / "scan.nii.gz"
    path.parent.mkdir()
    nib.save(nib.Nifti1Image(head.degraded, np.diag([2.5, 2.5, 2.5, 1])), path)
    return path


@pytest.fixture
def cli(capsys):
    """Runs the command, and returns its exit status and its error lines."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, [line for line in capsys.readouterr().err.splitlines() if line.startswith("eda-diffusers")]

    return run
