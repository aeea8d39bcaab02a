"""What version 0.1.0 saved must still open. `stored/first-ct` is a tiny run of its train_metal.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from eda_diffusers import EDARestorationPipeline
from eda_diffusers.tasks.metal import MetalTask
from eda_diffusers.training.loop import train
from eda_diffusers.training.metal import MetalRecipe

FIRST_CT = Path(__file__).parent / "stored" / "first-ct"


@pytest.mark.parametrize("components", [{}, {"task": MetalTask(threshold=2400)}])
def test_a_first_ct_pipeline_gives_what_it_gave(components, tmp_path):
    with np.load(FIRST_CT / "expected.npz") as expected:
        scan, restored = expected["scan"], expected["restored"]
    EDARestorationPipeline.from_pretrained(FIRST_CT, **components).save_pretrained(tmp_path)
    pipeline = EDARestorationPipeline.from_pretrained(tmp_path)
    np.testing.assert_allclose(pipeline(scan, mask=scan > 3000).images[0], restored, atol=0.5)
    assert pipeline.task.config.threshold == (2400 if components else 3000)


def test_a_first_ct_checkpoint_resumes(tmp_path):
    shutil.copytree(FIRST_CT / "checkpoint-3", tmp_path / "checkpoint-3")
    flags = "--widths 8 --simulations 1 --train_batch_size 1 --max_train_steps 4 --resume_from_checkpoint latest"
    resumed = train(MetalRecipe, [*flags.split(), "--output_dir", str(tmp_path)]).unet.conv_out.weight
    stored = torch.load(FIRST_CT / "checkpoint-3" / "state.pt")["average"]["unet.conv_out.weight"]
    assert 0 < (resumed - stored).norm() < 0.5 * stored.norm()
