"""`shadow-large`. Only the last test needs its backbone, and it is skipped where that cannot be had."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import shipped
from PIL import Image

from eda_diffusers.metrics import psnr
from eda_diffusers.simulation.samples import sample_photos


@pytest.mark.parametrize(
    ("setup", "advice"),
    [("pass", "hf download facebook/dinov2-small"), ("sys.modules['transformers'] = None", ".[large]")],
)
def test_without_its_backbone_it_says_what_to_do(photo, tmp_path, setup, advice):
    Image.fromarray(photo).save(tmp_path / "a.png")
    code = f"import sys; {setup}; from eda_diffusers.cli import run; sys.exit(run())"
    command = [sys.executable, "-c", code, "restore", "--model", "shadow-large", "a.png", "-o", "b.png"]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert result.returncode == 1 and advice in result.stderr and not (tmp_path / "b.png").exists()


def test_it_finds_a_shadow_and_spares_a_dark_coat(photo):
    pipeline, (cat, cameraman) = shipped("shadow-large"), sample_photos(("chelsea", "camera"))
    try:
        restored = pipeline(photo).images[0]
    except OSError as error:
        pytest.skip(str(error))
    assert psnr(restored, cat) > psnr(photo, cat) + 5
    np.testing.assert_array_equal(pipeline(cameraman).images[0][150:300, 50:150], cameraman[150:300, 50:150])
